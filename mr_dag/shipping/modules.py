"""Tell the user's modules from installed ones, and gather those that travel as source."""

import ast
import functools
import importlib.util
import os
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Literal, NamedTuple

from mr_dag.errors import UserCodeError

#: A worker has the module already, gets its source, or gets its functions and classes pickled.
Travel = Literal["installed", "source", "value"]

MAX_DATA_FILE = 64 * 2**20
#: The globals that Python itself sets in a module.
MODULE_ATTRIBUTES = frozenset(
    {"__name__", "__package__", "__file__", "__path__", "__spec__", "__loader__", "__cached__"}
    | {"__builtins__", "__warningregistry__", "__annotate__", "__annotations__"}
    | {"__conditional_annotations__"}
)
_STANDARD_LIBRARY = os.path.realpath(sysconfig.get_path("stdlib"))


class ShippedModule(NamedTuple):
    """A module as it travels. One with no ``filename`` starts empty, and holds by-value code."""

    source: bytes = b""
    filename: str = ""
    is_package: bool = True
    #: The files beside it that it names, by relative path.
    data: tuple[tuple[str, bytes], ...] = ()

    def code(self) -> CodeType:
        return _compiled(self.source, self.filename)


@functools.lru_cache(maxsize=1024)
def _compiled(source: bytes, filename: str) -> CodeType:
    return compile(source, filename, "exec", dont_inherit=True)


class _Location(NamedTuple):
    file: str | None
    #: Where its submodules are, if it is a package.
    folders: tuple[str, ...]


class _Outline(NamedTuple):
    #: The imports that run whenever the module is imported, and those that may ever run.
    certain: tuple[str, ...]
    possible: tuple[str, ...]
    #: Its short strings, if it looks for files beside itself.
    names: tuple[str, ...]


def is_airflow(module: str) -> bool:
    return f"{module}.".startswith(("airflow.", "mr_dag.airflow."))


def is_users(name: str) -> bool:
    """Whether the module exists here, and is neither installed nor ours."""
    top = name.partition(".")[0]
    if top == "__main__":
        return True
    if top == "mr_dag" or top in sys.builtin_module_names:
        return False
    module = sys.modules.get(name)
    if isinstance(getattr(module, "__loader__", None), ExtensionFileLoader):
        return False
    location = _locate(top)
    if location is None:
        # A module made up at run time is the user's, unless it is a library's private one.
        return module is not None and not top.startswith("_")
    places = (location.file,) if location.file else location.folders
    if not places or all(map(is_installed, places)):
        return False
    if top == name:
        return True
    file = getattr(module, "__file__", None)
    return not is_installed(file) if file else _locate(name) is not None


def iter_submodules(package: str) -> Iterator[str]:
    """Yield the name of every module under ``package``, without importing any."""
    location = _locate(package)
    for module in pkgutil.iter_modules(location.folders if location else (), f"{package}."):
        yield module.name
        yield from iter_submodules(module.name)


def imported_names(module: str, level: int, members: tuple[str, ...], package: str) -> list[str]:
    """The modules that one import statement may load."""
    if level:
        if package.count(".") + 1 < level or not package:
            return []
        module = importlib.util.resolve_name("." * level + module, package)
    return [module, *(f"{module}.{member}" for member in members)]


class Shipment:
    """The modules that one job takes along."""

    def __init__(self) -> None:
        self.modules: dict[str, ShippedModule] = {}
        self._travel: dict[str, Travel] = {}

    def travel(self, name: str) -> Travel:
        """How the functions and classes of a module reach a worker."""
        if name not in self._travel:
            if not is_users(name):
                self._travel[name] = "installed"
            else:
                self._travel[name] = "source" if self._importable(name, set()) else "value"
        return self._travel[name]

    def add(self, name: str) -> None:
        """Make the user's module ``name`` importable on workers, with all that it imports."""
        if name in self.modules:
            return
        self.modules[name] = ShippedModule()
        if parent := name.rpartition(".")[0]:
            self.add(parent)
        location = _locate(name)
        if self.travel(name) != "source" or location is None or location.file is None:
            return
        source = Path(location.file).read_bytes()
        outline = _outline(source, location.file, name, bool(location.folders))
        data = tuple(_data_files(Path(location.file).parent, outline.names))
        self.modules[name] = ShippedModule(source, location.file, bool(location.folders), data)
        for imported in outline.possible:
            if self.travel(imported) == "source":
                self.add(imported)

    def certain_imports(self, name: str) -> list[str]:
        """The modules that importing the user's module ``name`` always imports."""
        needs = [name.rpartition(".")[0]] if "." in name else []
        if (location := _locate(name)) and location.file:
            source = Path(location.file).read_bytes()
            needs += _outline(source, location.file, name, bool(location.folders)).certain
        return needs

    def _importable(self, name: str, seen: set[str]) -> bool:
        """Whether importing ``name`` on a worker would do no more than define things."""
        if is_airflow(name):
            return False
        if name in seen or not is_users(name):
            return True
        seen.add(name)
        location = _locate(name)
        if location is None or _is_program(name, location):
            return False
        return all(self._importable(need, seen) for need in self.certain_imports(name))


def _is_program(name: str, location: _Location) -> bool:
    """Whether the module was run, as a script, a DAG file or a test is, and not just imported."""
    if location.file is None:
        return False
    file = Path(location.file)
    stem = file.parent.name if location.folders else file.stem
    if name == "__main__" or stem != name.rpartition(".")[2] or not file.is_file():
        return True
    if name not in sys.modules:
        return False
    spec = getattr(sys.modules[name], "__spec__", None)
    # A module that submits a job while it is being imported would do so again on every worker.
    return (
        spec is None
        or not isinstance(spec.loader, SourceFileLoader)
        or getattr(spec, "_initializing", False)
    )


def _locate(name: str) -> _Location | None:
    """Find a module without importing it or its packages."""
    if (module := sys.modules.get(name)) is not None:
        members = getattr(module, "__dict__", {})
        file, folders = members.get("__file__"), tuple(members.get("__path__") or ())
        return _Location(file, folders) if file or folders or members.get("__spec__") else None
    parent, _, last = name.rpartition(".")
    if not parent:
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
        if spec is None:
            return None
        file = spec.origin if spec.has_location else None
        return _Location(file, tuple(spec.submodule_search_locations or ()))
    package = _locate(parent) if last else None
    for folder in package.folders if package else ():
        path = os.path.join(folder, last)
        if os.path.isfile(file := os.path.join(path, "__init__.py")):
            return _Location(file, (path,))
        if os.path.isfile(f"{path}.py"):
            return _Location(f"{path}.py", ())
        if os.path.isdir(path):
            return _Location(None, (path,))
    return None


@functools.lru_cache(maxsize=4096)
def is_installed(path: str) -> bool:
    real = Path(os.path.realpath(path))
    return (
        not {"site-packages", "dist-packages"}.isdisjoint((*Path(path).parts, *real.parts))
        or real.is_relative_to(_STANDARD_LIBRARY)
        or real.suffix in (".so", ".pyd")
    )


@functools.lru_cache(maxsize=1024)
def _outline(source: bytes, filename: str, name: str, is_package: bool) -> _Outline:
    package = name if is_package else name.rpartition(".")[0]
    try:
        tree = ast.parse(source, filename)
    except SyntaxError as error:
        raise UserCodeError(f"cannot send {filename} to the workers: {error}") from None

    def imports(node: ast.AST) -> list[str]:
        match node:
            case ast.Import(names=names):
                return [alias.name for alias in names]
            case ast.ImportFrom(module=module, names=names, level=level):
                return imported_names(module or "", level, tuple(a.name for a in names), package)
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(module)), *_],
            ):
                relative = module.lstrip(".")
                return imported_names(relative, len(module) - len(relative), (), package)
        return []

    nodes = list(ast.walk(tree))
    strings = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    looks_beside = b"__file__" in source or b"resources" in source
    return _Outline(
        certain=tuple(name for node in tree.body for name in imports(node)),
        possible=tuple(name for node in nodes for name in imports(node)),
        names=tuple(sorted(filter(_is_relative_path, strings))) if looks_beside else (),
    )


def _is_relative_path(text: str) -> bool:
    return len(text) < 100 and text.isprintable() and not {"", ".", ".."} & set(text.split("/"))


def _data_files(folder: Path, names: tuple[str, ...]) -> Iterator[tuple[str, bytes]]:
    """The files that ``Path(__file__).parent / "data" / "stop.txt"`` and the like would open."""
    subfolders = [name for name in names if os.path.isdir(folder / name)]
    for name in (*names, *(f"{sub}/{name}" for sub in subfolders for name in names)):
        file = folder / name
        if os.path.isfile(file) and file.suffix != ".py" and file.stat().st_size <= MAX_DATA_FILE:
            yield name, file.read_bytes()
