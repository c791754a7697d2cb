"""Pickle the user's code by value where a worker could not import it."""

import enum
import importlib
import inspect
import itertools
import linecache
import marshal
import os
import pickle
import sys
import threading
import typing
from annotationlib import ForwardRef
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from mr_dag.shipping import enums, importer
from mr_dag.shipping.annotations import TYPE_PARAMETERS, get_annotations, reduce_forward_ref
from mr_dag.shipping.bytecode import imports_of, outline, variables
from mr_dag.shipping.importer import fill_class, known_class, make_class, shared_classes, token_of
from mr_dag.shipping.modules import Shipment, is_airflow
from mr_dag.shipping.recipes import CachedFunction, complete_model, recipe
from mr_dag.shipping.state.random_streams import is_numpys_global, numpy_generator, python_generator

#: The kinds of object that pickle saves as a module's name and their own.
NAMED = (type, FunctionType, CachedFunction, typing.NewType, typing.TypeAliasType, *TYPE_PARAMETERS)

_FUNCTION_SLOTS = (
    *("__name__", "__qualname__", "__module__", "__doc__"),
    *("__defaults__", "__kwdefaults__", "__type_params__"),
)
_registry_lock = threading.RLock()


def _environ() -> object:
    return os.environ


#: By id, objects that a worker looks up instead of copying. A copy of the generator behind ``from
#: random import random`` would not be seeded for each task; one of ``os.environ`` holds secrets.
_PER_PROCESS = {id(find()): find for find in (python_generator, _environ)}


def module_of(obj: object) -> str:
    """The module that a worker must import to load ``obj`` itself."""
    if isinstance(obj, ModuleType):
        return obj.__name__
    name = getattr(obj if isinstance(obj, NAMED) else type(obj), "__module__", None)
    return name if isinstance(name, str) else "builtins"


def has_name(obj: Any) -> bool:
    """Whether its module and qualified name lead back to ``obj``."""
    found: object = sys.modules.get(module_of(obj))
    for part in getattr(obj, "__qualname__", getattr(obj, "__name__", "")).split("."):
        found = getattr(found, part, None)
    return found is obj


def refuse_airflow(module: str) -> None:
    if is_airflow(module):
        raise pickle.PicklingError(
            "it belongs to Airflow, which workers do not run. Read what you need in the task, "
            "and give the function plain values"
        )


def module_members(function: FunctionType, shipment: Shipment) -> list[tuple[str, str, object]]:
    """Ship the modules that a by-value function imports or holds.

    Returns (module, name, value) for what it may use of those that cannot travel as source.
    """
    code, pending = outline(function.__code__), imports_of(function)
    pending += [value.__name__ for *_, value in variables(function) if type(value) is ModuleType]
    members = []
    for module in pending:
        refuse_airflow(module)
        if shipment.travel(module) == "installed":
            continue
        shipment.add(module)
        # ``import a.b`` binds only ``a``, and the function reaches ``b`` as an attribute.
        inner = (f"{module}.{name}" for name in code.names)
        pending += [name for name in inner if name in sys.modules and name not in pending]
        if shipment.travel(module) == "value":
            namespace = vars(importlib.import_module(module))
            members += [(module, name, namespace[name]) for name in code.names if name in namespace]
    return members


@dataclass
class Definitions:
    """The user's classes and modules in one bundle. A bundle that holds this object has them too.

    Pickled records name their classes, so a job that reads an earlier job's needs those.
    """

    classes: list[type] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)


class ValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles data that may refer to the user's code."""

    def __init__(self, file: IO[bytes], referenced: set[object] | None = None) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.shipment = Shipment()
        #: Functions that the script patched into a module. A worker's import has the old ones.
        self.patches: Collection[object] = ()
        self._referenced = referenced

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, NAMED):
            return self._reduce_named(obj)
        if isinstance(obj, ModuleType) and sys.modules.get(obj.__name__) is obj:
            self._note(obj, obj.__name__)
            return importlib.import_module, (obj.__name__,)
        if type(obj) is CodeType:  # cloudpickle drops the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(obj),)
        if type(obj) is ForwardRef:
            return reduce_forward_ref(obj)
        if find := _PER_PROCESS.get(id(obj)):
            return find, ()
        if is_numpys_global(obj):
            return numpy_generator, ()
        # Before Airflow's own code runs: a proxy such as ``var`` would fetch what pickle asks for.
        refuse_airflow(module_of(obj))
        return NotImplemented

    def reduce_instance(self, obj: Any) -> Any:
        """What pickling would make of an object that is no function, class or module."""
        reduced = ValuePickler.reducer_override(self, obj)
        if reduced is NotImplemented:
            reduce = self.dispatch_table.get(type(obj))
            reduced = reduce(obj) if reduce else obj.__reduce_ex__(4)
        if isinstance(reduced, str):
            return reduced
        # The fourth and fifth parts are iterators over a list's items and a dict's.
        return (*reduced[:3], *(list(part or ()) for part in reduced[3:5]))

    def by_value(self, obj: object) -> bool:
        travel = self.shipment.travel(module_of(obj))
        return travel == "value" or not has_name(obj) or any(obj is p for p in self.patches)

    def _note(self, obj: object, module: str) -> None:
        refuse_airflow(module)
        if self._referenced is not None and self.shipment.travel(module) != "installed":
            self._referenced.add(obj)

    def _reduce_named(self, obj: Any) -> Any:
        if isinstance(obj, type) and (token := shared_classes.get(obj)):
            return known_class, (token,)
        module = module_of(obj)
        self._note(obj, module)
        if not self.by_value(obj):
            return super().reducer_override(obj)
        reduced = recipe(obj)
        if isinstance(obj, type):
            return self._reduce_class(obj, reduced)
        if isinstance(obj, FunctionType) and not reduced:
            return self._reduce_function(obj)
        with _registered_by_value(module if has_name(obj) else None):
            return reduced or self.dispatch_table[typing.TypeVar](obj)

    def _reduce_function(self, function: FunctionType) -> Any:
        # cloudpickle reads ``__annotations__``, which raises if a name is undefined. So it is
        # given a copy, which it also cannot pickle by name.
        copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        reduced = super().reducer_override(copy)
        attributes, slots = reduced[2]
        attributes.update(vars(function))
        slots.update({name: getattr(function, name) for name in _FUNCTION_SLOTS})
        slots["__annotations__"] = get_annotations(function)
        # cloudpickle misses the globals that a class body inside the function reads.
        slots["__globals__"] = {k: v for scope, k, v in variables(function) if scope == "global"}
        module = function.__globals__.get("__name__", "")
        if outline(function.__code__).uses_namespace() and self.shipment.travel(module) == "source":
            # A closure or a lambda needs the globals of its module, and not a copy of some.
            code, _, *arguments = reduced[1]
            slots["__globals__"] = {}
            namespace = _Call(vars, sys.modules[module])
            return reduced[0], (code, namespace, *arguments), *reduced[2:]
        return reduced

    def _reduce_class(self, cls: type, reduced: Any) -> Any:
        state: tuple[Any, ...] = None, None
        if not reduced:
            complete_model(cls)
            with _registered_by_value(module_of(cls) if has_name(cls) else None):
                reduced = super().reducer_override(cls)
            if reduced is NotImplemented or len(reduced) < 6:
                return reduced
            _, arguments, members, _, _, fill = reduced
            state = fill, members
            members[0].pop("__msgspec_cache__", None)  # Decoding adds it, and can add it again.
            if members[0].get("__pydantic_parent_namespace__"):
                # These are all the variables of the function that defined the model.
                members[0]["__pydantic_parent_namespace__"] = None
            is_named_tuple = typing.NamedTuple in vars(cls).get("__orig_bases__", ())
            if isinstance(cls, enum.EnumType):
                reduced = enums.create_enum, enums.get_skeleton_arguments(cls)
                state = enums.fill_enum, (fill, *enums.get_state(cls, members[0]))
            elif "__slots__" in vars(cls) and not is_named_tuple:
                # cloudpickle's copy would keep a __dict__, and its instances would not load here.
                class_body(arguments)["__slots__"] = vars(cls)["__slots__"]
        # cloudpickle drops the annotations of a class unless something has evaluated them.
        if annotations := get_annotations(cls):
            state += (annotations,)
        hooks = [(base, "__init_subclass__") for base in cls.__mro__[1:]]
        hooks += itertools.product(
            inspect.getmro(type(cls)), ("__new__", "__init__", "__prepare__")
        )
        hooks = [
            (owner, name)
            for owner, name in hooks
            if name in vars(owner) and self.shipment.travel(module_of(owner)) != "installed"
        ]
        return make_class, (token_of(cls), *reduced[:2], hooks), state, None, None, fill_class


class _Call:
    """Unpickles as the result of ``function(argument)``."""

    def __init__(self, function: Callable[[Any], object], argument: object) -> None:
        self._reduced = function, (argument,)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class BundlePickler(ValuePickler):
    """Also gathers the modules and source lines that must go with the pickle."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._bindings: list[tuple[str, str, object]] = []
        self._code: list[CodeType] = []
        self.classes: list[type] = []
        #: The modules that loading the pickle will import.
        self.imports: set[str] = set()
        #: By id, the module and name of each ``MISSING = object()``, which must not be copied.
        self.sentinels: dict[int, tuple[str, ...]] = {}

    def reducer_override(self, obj: Any) -> Any:
        if place := self.sentinels.get(id(obj)):
            return getattr, (sys.modules[place[0]], place[1])
        if type(obj) is Definitions:
            for module in obj.modules:
                self.shipment.add(module)
        return super().reducer_override(obj)

    def share_namespace(self, namespace: dict[str, Any]) -> object:
        """Return an object that unpickles as the globals of the functions in ``namespace``.

        Those are also its module's ``__dict__``. Call this before any of the functions is pickled.
        """
        name = namespace.get("__name__", "")
        shared: object = {}
        if getattr(sys.modules.get(name), "__dict__", None) is namespace:
            self.shipment.add(name)
            shared = _Call(importer.get_namespace, name)
        self.globals_ref[id(namespace)] = shared
        return shared

    def add_binding(self, module: str, name: str, value: object) -> None:
        """Set a global of a by-value module on the workers."""
        self.shipment.add(module)
        self._bindings.append((module, name, value))

    def take_bindings(self) -> list[tuple[str, str, object]]:
        """The by-value objects pickled since the last call that must be set on their modules."""
        bindings, self._bindings = self._bindings, []
        return bindings

    def source_texts(self) -> dict[str, str]:
        """The files and notebook cells that by-value functions came from, for tracebacks.

        The lines of other code are blank, since they may hold a password.
        """
        shown: defaultdict[str, set[int]] = defaultdict(set)
        for code in self._code:
            last = max((end or 0 for _, end, _, _ in code.co_positions()), default=0)
            shown[code.co_filename].update(range(code.co_firstlineno, last + 1))
        source_texts = {}
        for name, numbers in shown.items():
            linecache.checkcache(name)
            lines = enumerate(linecache.getlines(name), 1)
            if text := "".join(line if number in numbers else "\n" for number, line in lines):
                source_texts[name] = text
        return source_texts

    def _note(self, obj: Any, module: str) -> None:
        refuse_airflow(module)
        travel = self.shipment.travel(module)
        if isinstance(obj, ModuleType) or not self.by_value(obj):
            self.imports.add(module)
        if isinstance(obj, type) and self.by_value(obj) and travel != "installed":
            self.classes.append(obj)
        if isinstance(obj, FunctionType) and self.by_value(obj):
            self._bindings += module_members(obj, self.shipment)
            if travel != "installed" or module not in sys.modules:
                self._code.append(obj.__code__)
        elif travel == "source" or (travel == "value" and isinstance(obj, ModuleType)):
            self.shipment.add(module)
        elif travel == "value" and isinstance(obj, type) and has_name(obj):
            self.shipment.add(module)
            if "." not in obj.__qualname__:
                self._bindings.append((module, obj.__qualname__, obj))


def class_body(arguments: tuple[Any, ...]) -> dict[str, Any]:
    """The first members of a class, among the arguments from which cloudpickle makes it.

    Their order is private to cloudpickle: it is that of its ``_make_skeleton_class``.
    """
    body: dict[str, Any] = arguments[3]
    return body


@contextmanager
def _registered_by_value(name: str | None) -> Iterator[None]:
    """cloudpickle's registry is global, so a module stays in it for one object only."""
    with _registry_lock:
        if name is None or name in cloudpickle.list_registry_pickle_by_value():
            yield
            return
        cloudpickle.register_pickle_by_value(sys.modules[name])
        try:
            yield
        finally:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])
