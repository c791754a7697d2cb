"""Find what a job's code gets by reflection, without naming it: classes, globals and modules."""

import sys
import typing
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from mr_dag.shipping.annotations import get_annotations, iter_forward_names
from mr_dag.shipping.bytecode import iter_referenced_values, outline, variables
from mr_dag.shipping.fingerprint import find_serialization_error
from mr_dag.shipping.modules import Shipment, iter_submodules
from mr_dag.shipping.pickler import NAMED, module_of
from mr_dag.shipping.recipes import is_dispatcher
from mr_dag.shipping.state import hierarchies
from mr_dag.shipping.state.namespaces import ReflectedNamespace, collect_strings

#: Code that uses one of these may read any global of a module that it holds.
MODULE_READERS = frozenset({"getattr", "vars", "__dict__", "getmembers", "getmembers_static"})
#: Code that uses one of these may read any global of any function.
NAMESPACE_ATTRIBUTES = frozenset({"__globals__", "f_globals"})
#: Code that uses one of these may get a module by its name.
_MODULE_LOOKUPS = frozenset({"modules", "import_module", "__import__", "getmodule", "resolve_name"})
_PACKAGE_LISTINGS = frozenset({"iter_modules", "walk_packages"})
_ANNOTATION_LOOKUPS = frozenset({"get_type_hints", "get_annotations", "signature"})


class Discovery:
    """``Reach`` adds what the job names, and follows what ``find_objects`` returns."""

    def __init__(self, shipment: Shipment, names: set[str], module_objects: set[str]) -> None:
        """``names`` are those in the job's code; ``module_objects`` are the modules it holds."""
        self._shipment, self._names, self._module_objects = shipment, names, module_objects
        #: The user's functions and classes that the job reaches.
        self.functions: list[FunctionType] = []
        self.classes: list[type] = []
        #: The user's partials, the attributes of their objects, and libraries' dispatchers.
        self.bound_values: list[object] = []

        #: By the id of their dict, the globals that by-value code may read by reflection.
        self.namespaces: dict[int, ReflectedNamespace] = {}
        #: By (module, name), each global of a by-value module that a class's annotation quotes.
        self.bindings: dict[tuple[str, str], object] = {}
        self.relations = hierarchies.ClassRelations([], [])
        #: The modules that the job may import by a computed name.
        self.plugin_modules: set[str] = set()
        self._returned: dict[int, object] = {}

    def find_objects(self) -> list[object]:
        """Return the objects that reflection may lead to, and that no earlier call returned."""
        self.classes.sort(key=lambda cls: (module_of(cls), cls.__qualname__))
        searches = self._iter_modules(), self._iter_related_objects(), self._iter_globals()
        objects = {id(obj): obj for search in searches for obj in search}
        new_objects = [obj for key, obj in objects.items() if key not in self._returned]
        self._returned |= objects
        return new_objects

    def list_fingerprint_values(self) -> list[object]:
        """Return what is sent only because of reflection. Most jobs have nothing."""
        namespaces = sorted(self.namespaces.values(), key=lambda each: sorted(each.selected))
        values: list[object] = [*self.relations, sorted(self.bindings.items())]
        values += [namespace.get_fingerprint_values() for namespace in namespaces]
        values.append([self._shipment.modules[name].source for name in sorted(self.plugin_modules)])
        return list(filter(None, values))

    def find_plugin_modules(self) -> list[str]:
        """Return the new modules that the job may list with ``pkgutil`` or import by a prefix."""
        modules = self._shipment.modules
        names = self._names.union(*(m.code().co_names for m in modules.values() if m.source))
        packages, candidates = [], set()
        if names & _PACKAGE_LISTINGS:
            packages += [name for name, module in modules.items() if module.is_package]
        if names & {"import_module", "__import__"}:
            strings = {text for f in self.functions for text in outline(f.__code__).strings}
            prefixes = tuple(t for t in strings if t.endswith(("_", ".")) and t[0].isalpha())
            packages += [prefix.rpartition(".")[0] for prefix in prefixes]
            candidates = {name for name in list(sys.modules) if name.startswith(prefixes)}
        for package in filter(self._is_source, packages):
            candidates.update(iter_submodules(package))
        new_modules = sorted(filter(self._is_source, candidates - self.plugin_modules))
        self.plugin_modules.update(new_modules)
        return new_modules

    def _iter_modules(self) -> Iterator[ModuleType]:
        """Yield the user's modules that the job may get from ``sys.modules``."""
        for function in self.functions:
            code = outline(function.__code__)
            if _MODULE_LOOKUPS.isdisjoint(code.names):
                continue
            names = code.strings + [v for *_, v in variables(function) if type(v) is str]
            if not {"__module__", "getmodule"}.isdisjoint(code.names):
                names += map(module_of, [*self.classes, *self.functions])
            for name in names:
                if name in sys.modules and self._shipment.travel(name) != "installed":
                    yield sys.modules[name]

    def _iter_related_objects(self) -> Iterator[object]:
        """Yield the classes that ``__subclasses__()`` returns, and what was registered."""
        referenced = [value for f in self.functions for value in iter_referenced_values(f)]
        extensible: Iterator[Any] = filter(self._is_extensible, referenced + self.bound_values)
        library_objects = sorted(set(extensible), key=lambda o: (module_of(o), o.__qualname__))
        library_classes = [obj for obj in library_objects if isinstance(obj, type)]
        roots = {c for c in library_classes if hierarchies.tracks_subclasses(c, self._shipment)}
        for function in self.functions:
            for receiver in outline(function.__code__).subclass_receivers:
                cls = next((v for _, name, v in variables(function) if name == receiver), None)
                roots.update([cls] if isinstance(cls, type) else self.classes + library_classes)
        for name, module in self._shipment.modules.items():
            if name not in sys.modules and b"__subclasses__" in module.source:
                roots.update(self.classes)  # Only tasks import it, so it has no functions here.
        dispatchers = filter(is_dispatcher, library_objects)
        self.relations = hierarchies.ClassRelations(
            hierarchies.list_subclasses(roots, self._shipment),
            [
                *hierarchies.iter_abc_registrations(self.classes, library_classes),
                *hierarchies.iter_dispatch_registrations(dispatchers, self._shipment),
            ],
        )
        for group in (*self.relations.subclass_lists, *self.relations.registrations):
            yield from group

    def _iter_globals(self) -> Iterator[object]:
        """Yield the globals of by-value code that are looked up by a computed or quoted name."""
        for cls in self.classes:
            if self._shipment.travel(module := module_of(cls)) == "value" and module in sys.modules:
                quoted = _get_quoted_types(cls, vars(sys.modules[module]))
                self.bindings |= {(module, name): value for name, value in quoted.items()}
        yield from self.bindings.values()

        inspectors = self._list_functions_using(NAMESPACE_ATTRIBUTES)
        for function in self.functions:
            members = function.__globals__
            if self._is_source(members.get("__name__", "")):
                continue
            if outline(function.__code__).uses_namespace():
                self._get_namespace(members).readers.add(function)
            if inspectors:
                self._get_namespace(members).readers.update(inspectors)
            if self._names & _ANNOTATION_LOOKUPS and (
                quoted := _get_quoted_types(function, members)
            ):
                self._get_namespace(members).selected |= quoted
        for name in sorted(self._module_objects & sys.modules.keys()):
            if self._shipment.travel(name) == "value":
                namespace = self._get_namespace(vars(sys.modules[name]))
                namespace.readers.update(self._list_module_readers(sys.modules[name]))
                # Any function may be given the module, and name one of its attributes.
                namespace.select_names(self._names)

        for namespace in self.namespaces.values():
            if namespace.readers:
                strings = collect_strings(self.functions, self.bound_values)
                namespace.select_reflected_globals(strings, self.classes)
            yield from namespace.selected.values()

    def _list_module_readers(self, module: ModuleType) -> list[FunctionType]:
        """Return the functions that are most likely to use reflection on ``module``."""
        readers = self._list_functions_using(MODULE_READERS)
        return [
            function
            for function in readers
            if _MODULE_LOOKUPS.intersection(outline(function.__code__).names)
            or any(value is module for value in iter_referenced_values(function))
        ] or readers

    def _list_functions_using(self, names: frozenset[str]) -> list[FunctionType]:
        return [f for f in self.functions if names.intersection(outline(f.__code__).names)]

    def _get_namespace(self, members: dict[str, Any]) -> ReflectedNamespace:
        return self.namespaces.setdefault(id(members), ReflectedNamespace(members))

    def _is_source(self, module: str) -> bool:
        return self._shipment.travel(module) == "source"

    def _is_extensible(self, obj: Any) -> bool:
        """Whether ``obj`` is a library's class or dispatcher, which the user may have extended."""
        if not (issubclass(type(obj), type) or is_dispatcher(obj)):
            return False
        package = module_of(obj).partition(".")[0]
        is_excluded = package in sys.stdlib_module_names or package in ("mr_dag", "airflow")
        return not is_excluded and self._shipment.travel(module_of(obj)) == "installed"


def _get_quoted_types(owner: object, members: dict[str, Any]) -> dict[str, Any]:
    """Return the types among ``members`` that quoted annotations of ``owner`` name."""
    names = dict.fromkeys(iter_forward_names(get_annotations(owner).values()))
    return {
        name: value
        for name in names
        if isinstance(value := members.get(name), (*NAMED, ModuleType))
        or typing.get_origin(value)
        or module_of(value) == "typing"
        if not find_serialization_error(value)
    }
