"""Find what a job's code can reach: module globals, random generators, environment variables."""

import datetime
import enum
import functools
import gc
import importlib
import sys
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from mr_dag.shipping.annotations import get_annotations
from mr_dag.shipping.bytecode import closure, imports_of, outline, variables
from mr_dag.shipping.enums import get_member_attributes
from mr_dag.shipping.modules import MODULE_ATTRIBUTES, is_airflow
from mr_dag.shipping.pickler import NAMED, ValuePickler, module_members, module_of
from mr_dag.shipping.recipes import CachedFunction, complete_model, is_dispatcher
from mr_dag.shipping.state import discovery
from mr_dag.shipping.state.process_settings import assigned_variables
from mr_dag.shipping.state.random_streams import is_generator, numpy_generator, python_generator

#: What ``reducer_override`` returns so that pickle does not look inside an object.
_NOTHING = (tuple, ())
_TIMES = frozenset({datetime.date, datetime.datetime, datetime.time, datetime.timedelta})


class _TextSearch:
    """Stands for a pickle's file, and notes which of some short strings the pickle holds."""

    def __init__(self, strings: list[str]) -> None:
        encoded = {text: text.encode(errors="surrogatepass")[:255] for text in strings}
        self._wanted = {text: bytes([len(data)]) + data for text, data in encoded.items()}
        self.found: set[str] = set()

    def write(self, data: object) -> None:
        if isinstance(data, bytes):
            self.found.update(text for text, pickled in self._wanted.items() if pickled in data)


class Reach(ValuePickler):
    """What a job can reach. It is a pickler since pickle passes over plain data at C speed.

    A global of a module that travels as source counts as reached if any reached code has its name.
    """

    def __init__(self, job: object) -> None:
        self._assigned_variables = assigned_variables()
        self._search = _TextSearch(list(self._assigned_variables))
        super().__init__(self._search)  # type: ignore[arg-type]
        self.generators: list[Any] = []
        #: (module, name) for each global of the modules that travel as source.
        self.module_globals: set[tuple[str, str]] = set()
        self.code: set[CodeType] = set()
        self._names = {"__getattr__"}
        self._module_objects: set[str] = set()
        self._fully_reached: set[str] = set()
        self.discovery = discovery.Discovery(self.shipment, self._names, self._module_objects)
        self._pending: list[object] = [python_generator(), numpy_generator(), job]
        while self._pending:
            with suppress(RecursionError):  # Such data cannot be sent, but a local job may hold it.
                self.dump(self._pending.pop())
            if not self._pending:
                self._follow_globals()
            if not self._pending:
                self._follow_reflection()

    def environment(self) -> tuple[dict[str, str | None], set[str]]:
        """The variables that the script set and the job names; and all that it reads by name."""
        read = {name for code in self.code for name, _ in outline(code).environment}
        for module in self.shipment.modules.values():
            if b"environ" in module.source or b"getenv" in module.source:
                top = outline(module.code())
                targets = {None, *self._names}
                read.update(name for name, target in top.environment if target in targets)
        named = read | (self._search.found if self._names & {"environ", "getenv"} else set())
        return {k: v for k, v in self._assigned_variables.items() if k in named}, read

    def reducer_override(self, obj: Any) -> Any:
        if obj is tuple:
            return NotImplemented
        kind = type(obj)
        if kind in _TIMES or (kind is np.ndarray and not obj.dtype.hasobject):
            return _NOTHING
        # What cannot be sent is for ``pack`` to refuse. A local job may hold anything.
        with suppress(Exception):
            if is_generator(obj):
                self.generators.append(obj)
            elif issubclass(kind, (*NAMED, ModuleType)):
                self._visit_named(obj)
            elif not is_airflow(kind.__module__) and not kind.__module__.startswith("pyarrow"):
                return self._reduce_instance(obj)
        return _NOTHING

    def _reduce_instance(self, obj: Any) -> Any:
        kind = type(obj)
        if issubclass(kind, functools.partial):
            self.discovery.bound_values.append(obj)
        elif self.shipment.travel(kind.__module__) != "installed":
            self.discovery.bound_values.append(getattr(obj, "__dict__", None))
        try:
            reduced = self.reduce_instance(obj)
        except Exception:
            # An open connection leads to all of its library, of which nothing is the job's.
            if self.shipment.travel(kind.__module__) == "installed":
                return _NOTHING
            reduced = (kind, gc.get_referents(obj))
        return _NOTHING if isinstance(reduced, str) else (tuple, (), [kind, *reduced])

    def _visit_named(self, obj: Any) -> None:
        module = module_of(obj)
        travel = self.shipment.travel(module)
        if travel == "source":
            self.shipment.add(module)
        if isinstance(obj, ModuleType):
            self._module_objects.add(module)
        elif travel == "source":
            self._names.add(getattr(obj, "__qualname__", obj.__name__).partition(".")[0])
        elif is_dispatcher(obj):
            self.discovery.bound_values.append(obj)
        if isinstance(obj, FunctionType) and (travel != "installed" or self.by_value(obj)):
            self._visit_function(obj)
        elif travel != "installed" and isinstance(obj, CachedFunction):
            self._pending.append(obj.__wrapped__)
        elif travel != "installed" and isinstance(obj, type):
            self._visit_class(obj)

    def _visit_class(self, cls: type) -> None:
        complete_model(cls)
        self._pending.append((type(cls), cls.__bases__, list(vars(cls).values())))
        self.discovery.classes.append(cls)
        self.discovery.bound_values += [v for k, v in vars(cls).items() if not k.startswith("__")]
        if isinstance(cls, enum.EnumType):
            self._pending.append(get_member_attributes(cls))
        if self.by_value(cls):
            self._pending.append(get_annotations(cls))

    def _visit_function(self, function: FunctionType) -> None:
        defaults = function.__defaults__, function.__kwdefaults__
        self._pending.append((*defaults, vars(function), closure(function)))
        # A decorator gives its wrapper the ``__module__`` of what it wraps, but not the globals.
        module = function.__globals__.get("__name__", "")
        travel = self.shipment.travel(module)
        if travel == "installed" and module in sys.modules:
            return
        code = outline(function.__code__)
        self.code.add(function.__code__)
        self.discovery.functions.append(function)
        self._names.update(code.names, code.names_in_strings())
        self._pending.append(code.strings)
        if travel == "source":
            self.shipment.add(module)
            if code.uses_namespace():
                self._fully_reached.add(module)
        else:
            self._pending.append([value for *_, value in variables(function)])
            self._pending.append([value for *_, value in module_members(function, self.shipment)])
        for name in imports_of(function):
            if self.shipment.travel(name) == "source":
                self._visit_import(name)
            elif self.shipment.travel(name) == "value":
                self._module_objects.add(name)

    def _visit_import(self, name: str) -> None:
        self._module_objects.add(name)
        self.shipment.add(name)
        # A module that a task imported first would make, or seed, the same generator in each slot.
        if b"random" in self.shipment.modules[name].source:
            with suppress(ImportError):  # It may need what only the workers have.
                importlib.import_module(name)

    def _follow_reflection(self) -> None:
        modules = self.discovery.find_plugin_modules()
        self._module_objects.update(modules)
        for name in modules:  # Never import them: one may be a script that the job does not run.
            self.shipment.add(name)
        if (objects := self.discovery.find_objects()) or modules:
            self._pending.append(objects)

    def _follow_globals(self) -> None:
        if self._names & discovery.MODULE_READERS:
            self._fully_reached |= self._module_objects
        if self._names & discovery.NAMESPACE_ATTRIBUTES:
            self._fully_reached.update(self.shipment.modules)
        for module, shipped in self.shipment.modules.items():
            if not shipped.filename or module not in sys.modules:
                continue
            # The names in its source include those that the script has deleted.
            names = dict.fromkeys(shipped.code().co_names) | vars(sys.modules[module])
            for name, value in names.items():
                reached = name in self._names or module in self._fully_reached
                is_new = (module, name) not in self.module_globals
                if reached and is_new and name not in MODULE_ATTRIBUTES:
                    self.module_globals.add((module, name))
                    self._pending.append(value)
