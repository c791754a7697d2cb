"""How to make again the kinds of function and class that cloudpickle cannot send by value."""

import functools
import typing
from collections.abc import Callable
from types import FunctionType
from typing import Any

import msgspec

from mr_dag.shipping.annotations import TYPE_PARAMETERS, get_annotations, reduce_lazy_type

CachedFunction = type(functools.cache(len))
#: A reduce tuple, as ``__reduce__`` returns.
Recipe = tuple[Any, ...]

_DISPATCHER = functools.singledispatch(len).__code__  # type: ignore[attr-defined]
_STRUCT_OPTIONS = (
    *("frozen", "eq", "order", "array_like", "gc", "repr_omit_defaults", "omit_defaults"),
    *("forbid_unknown_fields", "tag", "tag_field", "weakref", "dict", "cache_hash"),
)
#: What msgspec puts in a struct's class.
_STRUCT_MEMBERS = ("__struct_", "__msgspec_", "__slots__", "__match_args__", "__annotat")


def recipe(obj: Any) -> Recipe | None:
    """A function and the arguments from which it makes a copy of ``obj``."""
    if isinstance(obj, CachedFunction):
        return _cached, (obj.__wrapped__, obj.cache_parameters())
    if isinstance(obj, typing.NewType):
        return typing.NewType, (obj.__name__, obj.__supertype__)
    if is_dispatcher(obj):
        return _dispatcher, (dict(vars(obj)["registry"]),)
    if isinstance(obj, type) and issubclass(obj, msgspec.Struct):
        return _struct_recipe(obj)
    # cloudpickle handles ``TypeVar("T")``, and keeps its variance.
    is_declared = isinstance(obj, typing.TypeVar) and not obj.__infer_variance__
    if isinstance(obj, (*TYPE_PARAMETERS, typing.TypeAliasType)) and not is_declared:
        return reduce_lazy_type(obj)
    return None


def complete_model(cls: Any) -> None:
    """Build a pydantic model that refers to a later class, as its first use would.

    Otherwise pickling its placeholder validator would build it, and change the class meanwhile.
    """
    if vars(cls).get("__pydantic_complete__") is False and hasattr(cls, "model_rebuild"):
        cls.model_rebuild(raise_errors=False, _parent_namespace_depth=0)


def is_dispatcher(obj: object) -> bool:
    """Whether ``functools.singledispatch`` returned ``obj``."""
    return type(obj) is FunctionType and obj.__code__ is _DISPATCHER


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _dispatcher(registry: dict[type, Callable[..., Any]]) -> Any:
    dispatcher = functools.singledispatch(registry[object])
    for kind, function in registry.items():
        dispatcher.register(kind, function)
    return dispatcher


def _struct_recipe(cls: type[msgspec.Struct]) -> Recipe:
    inherited = {name for base in cls.__bases__ for name in getattr(base, "__struct_fields__", ())}
    # ``msgspec.structs.fields`` would evaluate the annotations, which are set after creation.
    annotated, names = get_annotations(cls), cls.__struct_fields__
    defaults = dict(zip(reversed(names), reversed(cls.__struct_defaults__), strict=False))
    fields = [
        (name, encoded_name, *_split_default(defaults.get(name, msgspec.NODEFAULT)))
        for name, encoded_name in zip(names, cls.__struct_encode_fields__, strict=True)
        if name in annotated or name not in inherited
    ]
    options = {name: getattr(cls.__struct_config__, name) for name in _STRUCT_OPTIONS}
    options["kw_only"] = any(name not in cls.__match_args__ for name, *_ in fields)
    members = {
        name: value
        for name, value in vars(cls).items()
        if name not in (*cls.__struct_fields__, "__dict__", "__weakref__", "__firstlineno__")
        and not name.startswith(_STRUCT_MEMBERS)
    }
    members["__qualname__"] = cls.__qualname__
    return _struct, (cls.__name__, cls.__bases__, fields, members, options)


def _split_default(default: Any) -> tuple[Any, Any]:
    """Return a field's (default, default_factory)."""
    if type(default).__module__ == "msgspec._core" and hasattr(default, "factory"):
        return msgspec.NODEFAULT, default.factory
    return default, msgspec.NODEFAULT


def _struct(
    name: str,
    bases: tuple[type, ...],
    fields: list[tuple[Any, ...]],
    members: dict[str, Any],
    options: dict[str, Any],
) -> type:
    described = [
        (field, Any, msgspec.field(name=key, default=default, default_factory=factory))  # type: ignore[call-overload]
        for field, key, default, factory in fields
    ]
    module = members["__module__"]
    return msgspec.defstruct(
        name, described, bases=bases, module=module, namespace=members, **options
    )
