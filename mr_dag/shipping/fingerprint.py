"""Digest a job's code and data, the same in every process, and name what cannot travel.

A pickle will not do as the digest: it changes with the hash seed, with which equal strings happen
to be one object, with line numbers and with the name under which a DAG file was loaded.

Nor may the digest change when mr_dag's own classes are moved or renamed, since it is stored with a
job's output. So it holds only the values of their fields, in order, and the words of ``_KIND``.
"""

import dataclasses
import enum
import gc
import hashlib
import io
import marshal
import re
import sys
from collections.abc import Collection, Iterable
from pickle import PickleBuffer
from types import CodeType, FunctionType, ModuleType
from typing import Any

from mr_dag.errors import UserCodeError
from mr_dag.shipping.annotations import get_annotations
from mr_dag.shipping.bytecode import closure, variables
from mr_dag.shipping.enums import get_member_attributes
from mr_dag.shipping.modules import Shipment
from mr_dag.shipping.pickler import NAMED, ValuePickler, module_members, module_of, refuse_airflow
from mr_dag.shipping.recipes import recipe
from mr_dag.shipping.state.random_streams import is_generator, is_global_generator, starting_point

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, type(Ellipsis)})
_PLAIN = _ATOMS | {tuple, list, dict, set, frozenset}
#: Marshal's last format without back references, so equal data gives equal bytes.
_MARSHAL = 2
#: The class attributes in which our readers and formats say what the user calls them, such as
#: "read_csv" and "csv". Two classes that can stand in one place need one if their fields match.
_KIND = ("call", "name")
_DAG_FILE_PREFIX = re.compile(r"unusual_prefix_[0-9a-f]+_")
#: What a class holds that says where it was defined, or that Python fills in later.
_INCIDENTAL = frozenset(
    {"__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__"}
    | {"_abc_impl", "_value2member_map_", "__annotations__", "__annotations_cache__"}
    | {"__annotate_func__", "__pydantic_parent_namespace__", "__pydantic_setattr_handlers__"}
    | {"__msgspec_cache__"}
)
#: What pydantic compiles from a model's other attributes. It holds the ids of objects.
_COMPILED_SCHEMA = ("__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__")


def is_plain_data(items: Iterable[object]) -> bool:
    """Whether these are shallow built-in data, which marshal digests at C speed."""
    for _ in range(5):
        kinds = set(map(type, items))
        if kinds <= _ATOMS:
            return True
        if not kinds <= _PLAIN:
            return False
        items = gc.get_referents(*items)
    return False


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "mr_dag"


def _fields(kind: type) -> tuple[str, ...]:
    """The fields of a dataclass or a msgspec struct."""
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "__struct_fields__", ())


class GraphDigest:
    """Digests all that an object leads to. Only ``strict`` includes credentials, which rotate."""

    def __init__(self, strict: bool = False, patches: Collection[object] = ()) -> None:
        self.digest = hashlib.sha256()
        self.pickler = ValuePickler(io.BytesIO())
        self.pickler.patches = patches
        self.has_generator = False
        self._strict = strict
        #: The objects are kept, so that their ids are not used again.
        self._seen: dict[int, tuple[int, object]] = {}
        #: The variables that lead to the current object.
        self._trail: list[str] = []
        self._current: object = None

    def run(self, obj: object, name: str = "") -> None:
        """Digest ``obj``, and raise ``UserCodeError`` for whatever cannot be sent to workers."""
        self._trail = [name] if name else []
        try:
            self.visit(obj)
        except UserCodeError:
            raise
        except Exception as error:
            raise UserCodeError(self._error_message(error)) from None

    def finish(self) -> str:
        """The digest of all that was run, and of the source of the modules behind it."""
        modules = sorted(self.pickler.shipment.modules.items())
        self.write([(name, m.source, m.data) for name, m in modules if m.source])
        return self.digest.hexdigest()[:32]

    def write(self, plain: Any) -> None:
        self.digest.update(marshal.dumps(plain, _MARSHAL))

    def _error_message(self, error: Exception) -> str:
        obj = self._current
        if isinstance(obj, (*NAMED, ModuleType)):
            what = getattr(obj, "__qualname__", None) or getattr(obj, "__name__", "")
            what += ", with what it imports," if isinstance(obj, FunctionType) else ""
        else:
            what = f"a {type(obj).__qualname__} object"
        path = ", in ".join(reversed(self._trail[-4:]))
        return f"cannot send {what} to the workers{f' ({path})' if path else ''}: {error}"

    def visit(self, obj: Any) -> None:
        kind = type(obj)
        self._current = obj
        if kind is str:
            self.write(_DAG_FILE_PREFIX.sub("", obj))
        elif kind is bytes or kind is PickleBuffer:
            # As marshal would write it, but without a copy of what may be a large broadcast.
            data = PickleBuffer(obj).raw()
            self.digest.update(b"s" + (len(data) % 2**32).to_bytes(4, "little"))
            self.digest.update(data)
        elif kind in _ATOMS:
            self.write(obj)
        elif kind is tuple:
            self._visit_items(obj)
        elif kind is CodeType:
            self._visit_code(obj)
        elif isinstance(obj, set | frozenset):
            self._visit_set(obj)
        elif id(obj) in self._seen:
            self.write(("again", self._seen[id(obj)][0]))
        else:
            self._seen[id(obj)] = len(self._seen), obj
            if kind is list or kind is dict:
                self._visit_items(obj)
            elif isinstance(obj, (*NAMED, ModuleType)):
                self._visit_named(obj)
            else:
                self._visit_instance(obj)

    def _follow(self, step: str, obj: object) -> None:
        self._trail.append(step)
        self.visit(obj)
        self._trail.pop()

    def _visit_items(self, items: Any) -> None:
        self.write((type(items).__name__, len(items)))
        if len(items) > 16 and is_plain_data([items]):
            self.write(items)
        elif type(items) is dict:
            for key, value in items.items():
                self.visit(key)
                if self._strict or not (type(key) is str and key == "storage_options"):
                    self.visit(value)
        else:
            for item in items:
                self.visit(item)

    def _visit_set(self, items: set[object] | frozenset[object]) -> None:
        self.visit(type(items))
        if is_plain_data(items):
            self.write(frozenset(items))  # marshal sorts it
            return
        # Each member is digested as if it came first, since their order is the hash seed's.
        outer, seen, digests = self.digest, self._seen, []
        for item in items:
            self.digest, self._seen = hashlib.sha256(), dict(seen)
            self.visit(item)
            digests.append(self.digest.digest())
        self.digest, self._seen = outer, seen
        self.write(sorted(digests))

    def _visit_code(self, code: CodeType) -> None:
        self.write((code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames))
        self.write((code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_freevars))
        self._visit_items(code.co_consts)

    def _visit_named(self, obj: Any) -> None:
        module, shipment = module_of(obj), self.pickler.shipment
        refuse_airflow(module)
        if _is_ours(module) and not self._strict:
            self._visit_ours(obj)
            return
        name = getattr(obj, "__qualname__", None) or getattr(obj, "__name__", "")
        self.visit(name)
        travel = shipment.travel(module)
        # Types such as that of a function have no name in their module, and are not the user's.
        built_in = isinstance(obj, type) and module == "builtins"
        if isinstance(obj, ModuleType) or built_in or not self.pickler.by_value(obj):
            self.visit(module)
            if travel == "source":
                shipment.add(module)
        elif made := recipe(obj):
            self.visit(made[1])
            for state in made[2:3]:
                self.visit(state)
            if isinstance(obj, type):
                self._visit_annotations(obj)
        elif isinstance(obj, FunctionType):
            self._visit_function(obj)
        elif isinstance(obj, type):
            self.visit((type(obj), obj.__bases__))
            for member, value in sorted(vars(obj).items()):
                if member not in _INCIDENTAL and (self._strict or member not in _COMPILED_SCHEMA):
                    self.write(member)
                    self._follow(f"the attribute {member!r} of the class {name}", value)
            if isinstance(obj, enum.EnumType) and (attributes := get_member_attributes(obj)):
                self._follow(f"a member of the enum {name}", attributes)
            if "__dataclass_fields__" not in vars(obj):  # Its fields hold the annotations.
                self._visit_annotations(obj)

    def _visit_annotations(self, cls: type) -> None:
        """Libraries such as msgspec and pydantic convert values by a class's annotations."""
        if annotations := get_annotations(cls):
            self._follow(f"an annotation of the class {cls.__qualname__}", annotations)

    def _visit_ours(self, obj: Any) -> None:
        self.write("mr_dag")
        if isinstance(obj, type):
            self.write([word for name in _KIND if type(word := getattr(obj, name, None)) is str])
        elif isinstance(obj, FunctionType):
            self.visit((obj.__name__, obj.__defaults__, list(closure(obj).values())))

    def _visit_function(self, function: FunctionType) -> None:
        name = f"{function.__qualname__}()"
        self._visit_code(function.__code__)
        self._follow(f"a default of {name}", (function.__defaults__, function.__kwdefaults__))
        self._follow(f"an attribute of {name}", vars(function))
        if self._strict:
            self._follow(f"an annotation of {name}", get_annotations(function))
        for kind, variable, value in variables(function):
            if variable != "__file__":
                self._follow(f"the {kind} {variable!r} of {name}", value)
        self._current = function
        for module, member, value in module_members(function, self.pickler.shipment):
            self._follow(f"{module}.{member}, which {name} uses", value)

    def _visit_instance(self, obj: Any) -> None:
        kind: type = type(obj)
        refuse_airflow(module_of(obj))
        reduced: Any
        np = sys.modules.get("numpy")  # Until it is imported, there are no arrays.
        if is_generator(obj) and not is_global_generator(obj):
            self.has_generator = True
            reduced = kind, starting_point(obj)
        elif not self._strict and _is_ours(kind.__module__) and (fields := _fields(kind)):
            reduced = kind, [getattr(obj, name) for name in fields if name != "storage_options"]
        elif not self._strict and hasattr(kind, "fsid"):  # an fsspec file system is all options
            reduced = (kind,)
        elif kind.__module__.startswith("pydantic.") and "cls_ref" in _fields(kind):
            # That field of a validator's record holds the id of its class.
            reduced = kind, [getattr(obj, name) for name in _fields(kind) if name != "cls_ref"]
        elif dataclasses.is_dataclass(kind) and not hasattr(obj, "__dict__"):
            reduced = kind, {name: getattr(obj, name) for name in _fields(kind)}
        elif np and kind is np.ndarray and obj.flags.forc and obj.dtype.kind in "biufc":
            # As NumPy would reduce it, but without a copy.
            state = 1, obj.shape, obj.dtype, obj.flags.fnc, PickleBuffer(obj)
            reduced = *np.empty(0).__reduce__()[:2], state
        else:
            reduced = self.pickler.reduce_instance(obj)
        self.visit((getattr(obj, "__module__", None), reduced) if type(reduced) is str else reduced)


def find_serialization_error(
    value: object, name: str = "", patches: Collection[object] = ()
) -> str | None:
    """Return why ``value`` cannot be sent to workers, or ``None`` if it can."""
    try:
        GraphDigest(strict=True, patches=patches).run(value, name)
    except UserCodeError as error:
        return str(error)
    return None


class ValueDigest(GraphDigest):
    """The digest of one value in a module, to compare with that in another import of the module."""

    def __init__(self, value: object, shipment: Shipment) -> None:
        super().__init__(strict=True)
        self.pickler.shipment = shipment
        self._inside_library_object = False
        #: Whether some of the value could not be looked into.
        self.is_opaque = False
        try:
            self.visit(value)
        except Exception:
            self._write_opaque(value)

    def _write_opaque(self, obj: object) -> None:
        self.write(type(obj).__qualname__)
        self.is_opaque = True

    def _visit_function(self, function: FunctionType) -> None:
        # The globals of the user's modules are compared one by one, and a library's not at all.
        self._visit_code(function.__code__)
        self.visit((function.__defaults__, function.__kwdefaults__, closure(function)))

    def _visit_instance(self, obj: Any) -> None:
        """A library's object that cannot be pickled, such as a lock, counts by its type alone."""
        users = self.pickler.shipment.travel(module_of(obj)) != "installed"
        if users or self._inside_library_object or issubclass(type(obj), dict | list):
            super()._visit_instance(obj)
            return
        before = self.digest.copy(), len(self._seen), self.has_generator
        self._inside_library_object = True
        try:
            super()._visit_instance(obj)
        except Exception:
            self.digest, seen, self.has_generator = before
            self._seen = dict(list(self._seen.items())[:seen])
            self._write_opaque(obj)
        self._inside_library_object = False
