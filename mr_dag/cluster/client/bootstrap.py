"""What runs first on a scheduler or worker, where mr_dag may not be installed.

It travels as source text, which any Python can run, and so imports nothing of mr_dag at the top.

A cluster's first version of mr_dag is imported as ``mr_dag``. Each later one is imported beside it
as ``mr_dag_<digest>``, and its plugins and handlers have that name too.
"""

import builtins
import hashlib
import importlib
import importlib.util
import io
import os
import sys
import zipfile
from collections.abc import Iterable, Mapping
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from distributed import WorkerPlugin

NAME = "mr_dag"
#: What must be installed besides ``distributed``. A test holds the manual to these lists.
SCHEDULER_NEEDS = ("jinja2", "msgspec")
WORKER_NEEDS = ("cloudpickle", "fsspec", "isal", "msgspec", "numpy", "psutil", "pyarrow", "xxhash")
#: The digest of mr_dag's source, and all of its files as a zip.
Package = tuple[str, bytes]


def read_package(package: Path) -> dict[str, bytes]:
    files = {}
    for entry in sorted(os.scandir(package), key=lambda entry: entry.name):
        if entry.is_file():
            with open(entry, "rb", buffering=0) as file:
                files[entry.name] = file.read()
        elif entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__":
            inner = read_package(package / entry.name)
            files |= {f"{entry.name}/{name}": content for name, content in inner.items()}
    return files


def digest_of(files: Mapping[str, bytes]) -> str:
    """Names the source. What else an editor or an installer leaves beside it does not count."""
    hasher = hashlib.sha256()
    for name, content in files.items():
        if name.endswith(".py"):
            hasher.update(os.fsencode(name) + hashlib.sha256(content).digest())
    return hasher.hexdigest()[:16]


def installed_name(digest: str, dask_scheduler: Any) -> str | None:
    """The name under which this version is installed, if it is."""
    names = (NAME, f"{NAME}_{digest}")
    plugins = dask_scheduler.plugins
    return next((n for n in names if getattr(plugins.get(n), "digest", None) == digest), None)


def install(package: Package, workers: Mapping[str, bytes], dask_scheduler: Any) -> str:
    """Install the scheduler's plugin. Returns why that cannot be done, or else ``""``.

    ``workers`` has the pickled ``Starter`` for each name that the version may get.
    """
    digest = package[0]
    if installed_name(digest, dask_scheduler):
        return ""
    try:
        taken = NAME in dask_scheduler.plugins or (NAME in sys.modules and not _is_found(digest))
        name = f"{NAME}_{digest}" if taken else NAME
        _load(name, *package, dask_scheduler.local_directory, SCHEDULER_NEEDS)
        module = importlib.import_module(f"{name}.cluster.scheduler.plugin")
        module.MasterPlugin(dask_scheduler, digest, workers[name])
    except Exception as error:
        return str(error)
    return ""


def stop_when_idle(seconds: float, dask_scheduler: Any) -> None:
    """As ``dask scheduler --idle-timeout`` does, unless the scheduler has a shorter one."""
    dask_scheduler.idle_timeout = min(seconds, dask_scheduler.idle_timeout or seconds)


class Starter(WorkerPlugin):
    """Makes mr_dag importable on a worker, and then gives way to its real plugin."""

    def __init__(self, name: str, package: Package) -> None:
        self.name = name
        self._package = package

    def setup(self, worker: Any) -> None:
        try:
            _load(self.name, *self._package, worker.local_directory, WORKER_NEEDS)
            plugin = importlib.import_module(f"{self.name}.cluster.worker.plugin").SlotsPlugin()
            plugin.setup(worker)
            worker.plugins[self.name] = plugin
        except Exception as error:
            worker.log_event(self.name, {"refusal": str(error)})


class _Renamed:
    """Finds the package under another name, and points its imports of ``mr_dag`` at that name."""

    def __init__(self, name: str, folder: str) -> None:
        self._name = name
        self._folder = folder

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != self._name:
            return None
        if name == self._name:
            file = os.path.join(self._folder, "__init__.py")
        elif (found := PathFinder.find_spec(name, path)) and found.origin:
            file = found.origin
        else:
            return None
        return importlib.util.spec_from_file_location(name, file, loader=_Loader(name, file))


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        package = self.name.partition(".")[0]

        def renaming(name: str, *arguments: Any, **keywords: Any) -> ModuleType:
            top, dot, rest = name.partition(".")
            return __import__(package + dot + rest if top == NAME else name, *arguments, **keywords)

        vars(module)["__builtins__"] = vars(builtins) | {"__import__": renaming}
        super().exec_module(module)


def _is_found(digest: str) -> bool:
    """Whether ``import mr_dag`` gives this version."""
    found = importlib.util.find_spec(NAME)
    return bool(
        found and found.origin and digest_of(read_package(Path(found.origin).parent)) == digest
    )


def _load(name: str, digest: str, archive: bytes, folder: str, needs: Iterable[str]) -> None:
    if sys.version_info < (3, 14):  # noqa: UP036
        raise RuntimeError(f"it runs Python {sys.version.split()[0]}, and 3.14 or later is needed.")
    if missing := [need for need in needs if importlib.util.find_spec(need) is None]:
        raise RuntimeError(f"it lacks {', '.join(missing)}. Run: pip install {' '.join(missing)}")
    if _is_found(digest) if name == NAME else name in sys.modules:
        return
    if name in sys.modules:
        raise RuntimeError(
            f"it has imported another version of mr_dag, from {sys.modules[name].__file__}. "
            "Restart it, or use that version here."
        )
    target = os.path.join(folder, f"{NAME}-{digest}")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(os.path.join(target, NAME))
    if name == NAME:
        sys.path.insert(0, target)
    else:
        sys.meta_path.insert(0, _Renamed(name, os.path.join(target, NAME)))
    importlib.invalidate_caches()
