"""Make shipped modules importable, and rebuild classes, in the process that unpacks a bundle."""

import importlib
import linecache
import sys
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from mr_dag.shipping.modules import ShippedModule

#: By-value classes have no importable name, so a token stands for one in every process.
_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_unfilled: weakref.WeakSet[type] = weakref.WeakSet()
#: The classes that came in the bundle. Every slot of the job, and its client, has them.
shared_classes: dict[type, str] = {}


def token_of(cls: type) -> str:
    token = _tokens.setdefault(cls, uuid.uuid4().hex)
    _classes[token] = cls
    return token


def known_class(token: str) -> type:
    return _classes[token]


def make_class(
    token: str,
    make: Callable[..., type],
    arguments: tuple[Any, ...],
    hooks: Iterable[tuple[type, str]] = (),
) -> type:
    """``hooks`` are the user's methods that creating the class would call, as (owner, name).

    They are disabled, since the class has no attributes yet, and their effects are serialized.
    """
    cls = _classes.get(token)
    if cls is None:
        with ExitStack() as stack:
            for owner, name in hooks:
                if name in vars(owner):  # An owner that is still being loaded lacks it.
                    stack.callback(setattr, owner, name, vars(owner)[name])
                    delattr(owner, name)
            cls = _classes[token] = make(*arguments)
        _tokens[cls] = token
        _unfilled.add(cls)
    return cls


def fill_class(cls: type, state: tuple[Any, ...]) -> None:
    # Filling a class again would swap the user's own methods for copies with other globals.
    if cls in _unfilled:
        _unfilled.discard(cls)
        fill, members, *annotations = state
        if fill:
            fill(cls, members)
        if annotations:
            (cls.__annotations__,) = annotations


def get_namespace(name: str) -> dict[str, Any]:
    """Return the globals for the by-value functions of a module that the job inspects."""
    finders = (finder for finder in sys.meta_path if isinstance(finder, _Finder))
    if any(name in finder.modules for finder in finders):
        return vars(importlib.import_module(name))
    return {}  # This process packed the job, and its own module must not change.


def share_classes() -> None:
    shared_classes.update(_tokens)


def install(modules: dict[str, ShippedModule], texts: dict[str, str], folder: Path | None) -> None:
    """Make ``modules`` importable, in place of any that this process has under their names.

    Their files are written under ``folder``. With none, the original files are used.
    """
    texts = texts | {m.filename: decode_source(m.source) for m in modules.values() if m.source}
    for filename, text in texts.items():
        # With no modification time, tracebacks keep these lines whatever is on this disk.
        lines = [f"{line}\n" for line in text.split("\n")]
        linecache.cache[filename] = (len(text), None, lines, filename)
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]
    sys.meta_path.insert(0, _Finder(modules, folder))
    for name in modules:
        if name == "__main__":
            sys.modules[name] = ModuleType(name)
        else:
            sys.modules.pop(name, None)


class _Finder(MetaPathFinder):
    def __init__(self, modules: dict[str, ShippedModule], folder: Path | None) -> None:
        self.modules = modules
        self._worker_paths: dict[str, list[str]] = {}
        sources = {name: module for name, module in modules.items() if module.filename}
        self._files = {name: Path(module.filename) for name, module in sources.items()}
        if sources and folder:
            folder.mkdir(parents=True, exist_ok=True)
            # Several slots may be given one folder.
            root = Path(tempfile.mkdtemp(prefix="code-", dir=folder))
            for name, module in sources.items():
                self._files[name] = _write(root.joinpath(*name.split(".")), module)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        module = self.modules.get(name)
        # The worker's own copy of a package may hold what cannot travel: compiled modules. It is
        # not in the package's ``__path__``, where code that lists plugins would find stale ones.
        worker_path = self._worker_paths.get(name.rpartition(".")[0])
        if module is None:
            return PathFinder.find_spec(name, worker_path) if worker_path else None
        spec: ModuleSpec | None = ModuleSpec(name, None, is_package=True)
        if file := self._files.get(name):
            spec = spec_from_file_location(name, file, loader=_Loader(name, file, module))
        elif spec:
            spec.submodule_search_locations = self._list_namespace_directories(name)
        if spec and spec.submodule_search_locations is not None:
            worker_spec = PathFinder.find_spec(name, path if worker_path is None else worker_path)
            locations = worker_spec.submodule_search_locations if worker_spec else None
            self._worker_paths[name] = list(locations or ())
        return spec

    def _list_namespace_directories(self, package: str) -> list[str]:
        """The directories with the shipped modules of a package that has no ``__init__.py``."""
        directories = (
            file.parents[name.count(".") - package.count(".") - 1 + self.modules[name].is_package]
            for name, file in self._files.items()
            if name.startswith(f"{package}.")
        )
        return sorted(set(map(str, directories)))


class _Loader(SourceFileLoader):
    """Compiles a module under its path on the submitter's machine, for tracebacks."""

    def __init__(self, name: str, file: Path, module: ShippedModule) -> None:
        super().__init__(name, str(file))
        self._module = module

    def get_code(self, fullname: str) -> CodeType:
        return self._module.code()


def _write(stem: Path, module: ShippedModule) -> Path:
    file = stem / "__init__.py" if module.is_package else stem.with_name(f"{stem.name}.py")
    for name, content in ((file.name, module.source), *module.data):
        path = file.parent / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return file
