"""Name the places in a module that hold a value, digest each, and assign to them.

A place is a global, or what lies inside one: an attribute of a class, a function or an object, a
function's defaults, a closure variable, the value of a context variable, the attributes of an
enum's members, or an implementation of a ``singledispatch`` function.
"""

import argparse
import enum
import functools
import sys
import threading
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from mr_dag.shipping.bytecode import closure
from mr_dag.shipping.enums import get_member_attributes
from mr_dag.shipping.fingerprint import ValueDigest, is_plain_data
from mr_dag.shipping.modules import Shipment
from mr_dag.shipping.recipes import CachedFunction, is_dispatcher

#: A module's name, a global's, and the steps into it. A closure variable is written ``<name>``.
Place = tuple[str, ...]

_DEEPEST = 7
_CONTEXT_VALUE = "<value>"
_MEMBER_ATTRIBUTES = "<members>"
#: Plain data that Python keeps in a class, and that depends on line numbers or on earlier calls.
_CLASS_INTERNALS = ("__firstlineno__", "__slotnames__", "__annotations", "__pydantic_")
_WRAPPERS: dict[type, str] = {
    staticmethod: "__func__",
    classmethod: "__func__",
    property: "fget",
    functools.cached_property: "func",
    functools.singledispatchmethod: "dispatcher",
    CachedFunction: "__wrapped__",
}
_NAMESPACES = (SimpleNamespace, argparse.Namespace, threading.local)


class Deleted:
    """Stands for the value of a place that the script has deleted."""


class Content(NamedTuple):
    value: Any
    #: Covers what the places inside it do not.
    digest: bytes
    has_generator: bool = False
    is_opaque: bool = False


def contents(module_globals: Iterable[tuple[str, str]]) -> dict[Place, Content]:
    """The places of these globals, each before those inside it."""
    shipment = Shipment()
    first_place: dict[int, Place] = {}

    def visit(place: Place, value: Any) -> Iterator[tuple[Place, Content]]:
        inner = unwrapped(value)
        parts = _parts(inner, shipment) if len(place) < _DEEPEST else None
        subject = value
        if parts is not None:
            first = first_place.setdefault(id(inner), place)
            if isinstance(inner, FunctionType):
                subject = type(value), inner.__code__
            else:
                # Which names share an object matters, since its attributes are set in place.
                subject = value if isinstance(value, type) else (type(value), first)
            parts = parts if first == place else None
        digest = ValueDigest(subject, shipment)
        yield place, Content(value, digest.digest.digest(), digest.has_generator, digest.is_opaque)
        for step, part in (parts or {}).items():
            yield from visit((*place, step), part)

    found: dict[Place, Content] = {}
    for module, name in module_globals:
        value = vars(sys.modules[module]).get(name, Deleted)
        # A package gains its submodules as attributes whenever they happen to be imported.
        if value is not Deleted and value is not sys.modules.get(f"{module}.{name}", Deleted):
            found.update(visit((module, name), value))
    return found


def unwrapped(value: Any) -> Any:
    """The function inside a method's or a cache's wrapper, or else the value."""
    while attribute := _WRAPPERS.get(type(value)):
        value = getattr(value, attribute)
    return value


def _parts(value: Any, shipment: Shipment) -> dict[str, Any] | None:
    """What is inside a value by name, or ``None`` if it is compared and sent whole."""
    kind = type(value)
    if kind is FunctionType:
        if shipment.travel(value.__module__ or "builtins") != "source":
            return None
        if is_dispatcher(value):
            # Its closure holds a cache, and so differs from that of any other process.
            registry = value.registry.items()
            entries = {f"<{cls.__module__}.{cls.__qualname__}>": (cls, f) for cls, f in registry}
            return {"__wrapped__": value.__wrapped__, **entries}
        cells = {f"<{name}>": cell for name, cell in closure(value).items()}
        defaults = {"__defaults__": value.__defaults__, "__kwdefaults__": value.__kwdefaults__}
        return {**defaults, **cells, **vars(value)}
    if kind is ContextVar:
        return {_CONTEXT_VALUE: value.get(Deleted)}
    if issubclass(kind, type):
        if shipment.travel(value.__module__) != "source":
            return None
        members = {name: part for name, part in vars(value).items() if _is_authored(name, part)}
        if issubclass(kind, enum.EnumType):
            members[_MEMBER_ATTRIBUTES] = get_member_attributes(value)
        return members
    plain_class = shipment.travel(kind.__module__) == "source" and all(
        shipment.travel(base.__module__) == "source" and "__slots__" not in vars(base)
        for base in kind.__mro__
        if base.__module__ not in ("abc", "typing") and base is not object
    )
    return dict(vars(value)) if plain_class or kind in _NAMESPACES else None


def _is_authored(name: str, member: object) -> bool:
    """Whether a member of a class is the user's, and not what Python or a metaclass keeps there."""
    if type(unwrapped(member)) is FunctionType:
        return name != "__annotate_func__"  # Python 3.14 makes it, and it leads to line numbers.
    if name.startswith("__") and is_plain_data([member]):
        return not name.startswith(_CLASS_INTERNALS)
    reserved = name == "_abc_impl" or (name.startswith("_") and name.endswith("_"))
    return not reserved and not hasattr(type(member), "__get__")


def assign(values: dict[Place, Any]) -> None:
    """Set places in the fresh imports of this process."""
    shipment = Shipment()
    for (module, name, *steps), value in values.items():
        owner: Any = sys.modules[module]
        for step in steps:
            parts = vars(owner) if isinstance(owner, ModuleType) else _parts(owner, shipment)
            owner, name = unwrapped((parts or {})[name]), step
        _set(owner, name, value)


def _set(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, ContextVar):
        owner.set(value)
    elif name == _MEMBER_ATTRIBUTES:
        for member_name, attributes in value.items():
            vars(owner[member_name]).update(attributes)
    elif is_dispatcher(owner) and name.startswith("<"):
        if value is not Deleted:
            owner.register(*value)
    elif name.startswith("<"):
        owner.__closure__[owner.__code__.co_freevars.index(name[1:-1])].cell_contents = value
    elif isinstance(owner, type | FunctionType):
        delattr(owner, name) if value is Deleted else setattr(owner, name, value)
    elif value is Deleted:
        del vars(owner)[name]
    else:
        vars(owner)[name] = value  # A frozen class would refuse setattr.
