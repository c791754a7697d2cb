"""Choose the values that must travel with a module, because importing it would give others."""

import functools
import os
import sys
import tempfile
import traceback
from collections.abc import Collection
from types import FunctionType
from typing import Any, NamedTuple

from mr_dag.errors import UserCodeError
from mr_dag.shipping.bytecode import assigned_attributes, outline
from mr_dag.shipping.fingerprint import find_serialization_error
from mr_dag.shipping.state.fresh_import import fresh_digests
from mr_dag.shipping.state.places import Content, Deleted, Place, contents, unwrapped
from mr_dag.shipping.state.process_settings import assigned_variables
from mr_dag.shipping.state.reachable import Reach


class ModuleChanges(NamedTuple):
    #: The modules that were compared with a fresh import.
    modules: list[str]
    values: dict[Place, Any]
    #: Those of the values that count in a fingerprint.
    fingerprinted: dict[Place, Any]
    #: Functions that have taken the name of the one they replace, and so cannot travel by name.
    patches: list[object]
    #: By id, the place of each ``MISSING = object()``. A copy would not be what its module returns.
    sentinels: dict[int, Place]


def module_changes(reach: Reach, variables: Collection[str]) -> ModuleChanges:
    """``variables`` are the environment variables that travel with the job."""
    wanted = tuple(sorted(reach.module_globals))
    changes = ModuleChanges(sorted({module for module, _ in wanted}), {}, {}, [], {})
    if not wanted:
        return changes
    fresh = functools.cache(functools.partial(_fresh_import, reach, variables))
    here = contents(wanted)
    gone = (p for p in fresh(1) if p not in here and (len(p) == 2 or p[:-1] in here))
    places = here | dict.fromkeys(gone, Content(Deleted, b""))
    replaced: set[Place] = set()
    #: The modules and objects that hold a client which each slot makes for itself.
    lazy_owners: set[Place] = set()
    for place, (value, digest, has_generator, is_opaque) in places.items():
        differs = digest != fresh(1).get(place) or (is_opaque and _script_assigns(place, reach))
        if place[:-1] in replaced:
            replaced.add(place)
            continue
        if not differs and not has_generator:
            if type(value) is object and len(place) == 2:
                changes.sentinels[id(value)] = place
            continue
        replaced.add(place)
        # It differs in every import, as a timestamp does: it is sent, but not fingerprinted.
        volatile = differs and fresh(1).get(place) != fresh(2).get(place)
        if volatile and _is_temporary(value):
            continue
        function = unwrapped(value)
        if isinstance(function, FunctionType) and differs:
            _refuse_edited(place, function)
            if function.__qualname__ == ".".join(place[1:]):
                changes.patches.extend((function, value))
        if error := _send_error(place, value, changes.patches):
            if _job_fills(place, value, reach):
                lazy_owners.add(place[:-1])
            elif has_generator or not volatile:
                raise error
            continue
        changes.values[place] = value
        if differs and not volatile and not _is_private_cache(place, value, reach):
            changes.fingerprinted[place] = value
    for place, value in list(changes.values.items()):
        # A flag that says "set up already" is true of this process only.
        if value is True and (
            _is_private_cache(place, value, reach)
            or (place[:-1] in lazy_owners and _job_fills(place, value, reach))
        ):
            del changes.values[place]
            changes.fingerprinted.pop(place, None)
    return changes


def _fresh_import(reach: Reach, variables: Collection[str], trial: int) -> dict[Place, bytes]:
    modules, wanted = tuple(reach.shipment.modules.items()), tuple(sorted(reach.module_globals))
    everything = frozenset(os.environ.items())
    not_sent = assigned_variables().keys() - variables
    as_on_workers = frozenset(item for item in everything if item[0] not in not_sent)
    try:
        return fresh_digests(modules, wanted, as_on_workers, trial)
    except UserCodeError:
        if not not_sent:
            raise
        # The import may need a variable that the workers have of their own.
        return fresh_digests(modules, wanted, everything, trial)


def _script_assigns(place: Place, reach: Reach) -> bool:
    """Whether the code that is submitting the job assigns to a global, or calls one that does.

    That is the only sign that one connection has replaced another, as they cannot be compared.
    """
    if len(place) > 2:
        return False
    module, name = sys.modules[place[0]], place[1]
    setters = {
        f.__name__ for f in _unreached(place[0], reach) if name in outline(f.__code__).assigned
    }
    return any(
        not setters.isdisjoint(frame.f_code.co_names)
        or any(owner is module and stored == name for owner, stored in assigned_attributes(frame))
        for frame, _ in traceback.walk_stack(sys._getframe())
        if reach.shipment.travel(frame.f_globals.get("__name__") or "builtins") != "installed"
    )


def _unreached(module: str, reach: Reach) -> list[FunctionType]:
    """The functions in a module that the job does not call."""
    members = map(unwrapped, vars(sys.modules[module]).values())
    return [f for f in members if type(f) is FunctionType and f.__code__ not in reach.code]


def _is_temporary(value: object) -> bool:
    """Whether it is a temporary file or folder, of which each process needs its own."""
    path = value if isinstance(value, str | os.PathLike) else getattr(value, "name", "")
    return str(path).startswith(tempfile.gettempdir() + os.sep)


def _refuse_edited(place: Place, function: FunctionType) -> None:
    code, file = function.__code__, sys.modules[place[0]].__file__
    if code.co_filename == file and code.co_qualname == ".".join(place[1:]):
        raise UserCodeError(
            f"cannot send {'.'.join(place)} to the workers: {file} has been edited since it was "
            "imported. Reload the module, or start Python again"
        )


def _send_error(place: Place, value: object, patches: list[object]) -> UserCodeError | None:
    """Why the value cannot travel, if it cannot."""
    name = f"{'.'.join(place)}, as the script left it"
    if error := find_serialization_error(value, name, patches):
        return UserCodeError(
            f"{error}. Make it when the module is imported, or in the function that first needs it"
        )
    return None


def _job_fills(place: Place, value: object, reach: Reach) -> bool:
    """Whether the job's own code assigns to the place, or adds to the container in it."""
    name = place[-1]
    if name.startswith("<") or name in ("__defaults__", "__kwdefaults__"):
        return True
    outlines = [outline(code) for code in reach.code if code.co_name != "__init__"]
    return any(
        name in code.assigned
        or (isinstance(value, Collection) and code.insertions and name in code.names)
        for code in outlines
    )


def _is_private_cache(place: Place, value: object, reach: Reach) -> bool:
    """Whether it is a private global that the job's code fills, and that no other code uses."""
    module, name, *steps = place
    if steps or not name.startswith("_") or not _job_fills(place, value, reach):
        return False
    return not any(name in outline(f.__code__).globals for f in _unreached(module, reach))
