"""The versions of the installed packages that a process has imported.

``importlib.metadata`` takes most of a second to say which package a module belongs to, and every
slot would have to ask. So this reads the names of the ``.dist-info`` folders, which hold versions.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

#: Each folder on the import path, with the time at which a package was last put there.
Places = tuple[tuple[str, int], ...]


def installed() -> dict[str, str]:
    """The version of each package on the path, by its name."""
    return {name: version for name, (version, _) in _folders(_path()).items()}


def imported() -> dict[str, str]:
    modules = {name.partition(".")[0] for name in list(sys.modules)} - sys.stdlib_module_names
    return providing(modules)


def providing(modules: Iterable[str]) -> dict[str, str]:
    """The version of each package that these top-level modules come from."""
    return _versions(frozenset(modules), _path())


@lru_cache(maxsize=1)
def _versions(modules: frozenset[str], path: Places) -> dict[str, str]:
    folders = _folders(path)
    named = {m for m in modules if m.lower() in folders and hasattr(sys.modules.get(m), "__file__")}
    # Such as ``yaml``, whose package has another name, or a namespace that several share.
    others = modules - named
    owners = {name for name, (_, folder) in folders.items() if others & _modules(folder)}
    return {name: folders[name][0] for name in sorted({*map(str.lower, named), *owners})}


def _path() -> Places:
    places = (os.path.abspath(place) for place in sys.path)
    return tuple((place, os.stat(place).st_mtime_ns) for place in places if os.path.isdir(place))


@lru_cache(maxsize=1)
def _folders(path: Places) -> dict[str, tuple[str, str]]:
    """The version and the folder of each package. The first on the path wins."""
    found = {}
    for place, _changed in reversed(path):
        with suppress(OSError):
            for entry in sorted(os.listdir(place)):
                if entry.endswith((".dist-info", ".egg-info")):
                    name, _, version = entry.rpartition(".")[0].partition("-")
                    found[name.lower()] = version, os.path.join(place, entry)
    return found


@cache
def _modules(folder: str) -> frozenset[str]:
    with suppress(OSError):
        return frozenset(Path(folder, "top_level.txt").read_text().split())
    with suppress(OSError):
        lines = Path(folder, "RECORD").read_text().splitlines()
        return frozenset(top.partition(".")[0] for top in {n.partition("/")[0] for n in lines})
    return frozenset()
