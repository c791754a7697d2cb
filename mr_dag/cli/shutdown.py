"""Spare a command the garbage collection at exit, unless the job's file has something to finalise.

Python takes every imported library apart as it ends, which is a quarter of a small job's time.
"""

import gc
import sys
from types import ModuleType

from mr_dag.cli.jobfile import MODULE

#: A job's file that reaches more objects than this is not searched to the end.
_MOST_OBJECTS = 50_000


def skip_collection() -> None:
    """Call this at exit."""
    if MODULE in sys.modules and may_need_finalising(sys.modules[MODULE]):
        return
    # Python still clears the globals of each module that is alive, and so closes what they hold.
    alive: list[object] = list(sys.modules.values())
    alive.append(alive)
    gc.freeze()


def may_need_finalising(module: ModuleType) -> bool:
    """Whether it reaches a finaliser, such as a file's, other than through a library's globals."""
    found: list[object] = [vars(module)]
    seen = {id(each) for each in (*found, sys.stdin, sys.stdout, sys.stderr)}
    for each in found:
        referents = [] if _is_library_globals(each) else gc.get_referents(each)
        if hasattr(type(each), "__del__") or len(found) + len(referents) > _MOST_OBJECTS:
            return True
        for referent in referents:
            if id(referent) not in seen:
                seen.add(id(referent))
                found.append(referent)
    return False


def _is_library_globals(value: object) -> bool:
    from mr_dag.shipping.modules import is_installed

    if type(value) is not dict or "__spec__" not in value:
        return False
    file, package = value.get("__file__"), str(value.get("__name__")).partition(".")[0]
    return not isinstance(file, str) or package == "mr_dag" or is_installed(file)
