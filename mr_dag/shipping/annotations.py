"""Serialize lazily evaluated annotations, type parameters and ``type`` aliases.

They may name what exists only under ``TYPE_CHECKING``. Such a name becomes a ``ForwardRef``.
"""

import annotationlib
import re
import typing
from annotationlib import Format, ForwardRef
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, ParamSpec, TypeAliasType, TypeVar, TypeVarTuple

TYPE_PARAMETERS = (TypeVar, ParamSpec, TypeVarTuple)
_DECLARATION_PREFIXES = {TypeVar: "", ParamSpec: "**", TypeVarTuple: "*"}


def get_annotations(owner: Any) -> dict[str, Any]:
    with suppress(Exception):
        return annotationlib.get_annotations(owner, format=Format.FORWARDREF)
    return annotationlib.get_annotations(owner, format=Format.STRING)


def iter_forward_names(annotations: Iterable[object]) -> Iterator[str]:
    """Yield the names that ``get_type_hints`` looks up to evaluate quoted ``annotations``."""
    for annotation in annotations:
        if isinstance(annotation, ForwardRef):
            annotation = annotation.__forward_arg__
        if isinstance(annotation, str):
            yield from re.findall(r"\w+", annotation)
        elif typing.get_origin(annotation) not in (None, typing.Literal):
            yield from iter_forward_names(getattr(annotation, "__args__", ()))


def reduce_forward_ref(reference: Any) -> tuple[Any, ...]:
    """Omit the reference's scope, which holds every global of its module, secrets included."""
    module = reference.__forward_module__ or getattr(reference.__owner__, "__module__", None)
    state = {
        "__forward_module__": module,
        "__forward_is_class__": reference.__forward_is_class__,
        "__extra_names__": reference.__extra_names__,
    }
    return ForwardRef, (reference.__forward_arg__,), (None, state)


def reduce_lazy_type(obj: Any) -> tuple[Any, ...]:
    """Return the reduce tuple of a type parameter or an alias, which may refer to itself.

    Only the ``type`` statement creates such objects before their values exist, so one is executed.
    It reads the values from its globals, which the state fills later.
    """
    values: dict[str, Any] = {}
    is_alias = isinstance(obj, TypeAliasType)
    parameters = obj.__type_params__ if is_alias else (obj,)
    declarations = ", ".join(_declare_parameter(parameter, values) for parameter in parameters)
    statement = f"type {obj.__name__}" + (f"[{declarations}]" if parameters else "")
    if is_alias:
        arguments = "".join(f"{parameter.__name__}, " for parameter in parameters)
        value = _store_value(obj.evaluate_value, values)
        statement += f" = _substitute({value}, _parameters, ({arguments}))"
        values |= {"_substitute": _substitute_parameters, "_parameters": parameters}
    else:
        statement += " = None"
    namespace = {"__name__": obj.__module__}
    skeleton = statement, obj.__name__, is_alias, namespace
    return _create_lazy_type, skeleton, (namespace, values), None, None, _fill_lazy_type


def _declare_parameter(parameter: Any, values: dict[str, Any]) -> str:
    declaration: str = _DECLARATION_PREFIXES[type(parameter)] + parameter.__name__
    if evaluate := getattr(parameter, "evaluate_bound", None):
        declaration += f": {_store_value(evaluate, values)}"
    elif evaluate := getattr(parameter, "evaluate_constraints", None):
        declaration += f": (*{_store_value(evaluate, values)},)"
    if parameter.has_default():
        declaration += f" = {_store_value(parameter.evaluate_default, values)}"
    return declaration


def _store_value(evaluate: Any, values: dict[str, Any]) -> str:
    """Add the result of ``evaluate`` to ``values``, and return its name."""
    name = f"_value_{len(values)}"
    values[name] = annotationlib.call_evaluate_function(evaluate, Format.FORWARDREF)
    return name


def _substitute_parameters(value: Any, old: tuple[Any, ...], new: tuple[Any, ...]) -> Any:
    replacements = dict(zip(old, new, strict=True))
    if isinstance(value, TYPE_PARAMETERS):
        return replacements.get(value, value)
    if not old or typing.get_origin(value) is None or not value.__parameters__:
        return value
    used = (replacements.get(parameter, parameter) for parameter in value.__parameters__)
    return value[tuple(typing.Unpack[p] if isinstance(p, TypeVarTuple) else p for p in used)]


def _create_lazy_type(statement: str, name: str, is_alias: bool, namespace: dict[str, Any]) -> Any:
    exec(statement, namespace)
    return namespace[name] if is_alias else namespace[name].__type_params__[0]


def _fill_lazy_type(_: object, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    namespace, values = state
    namespace.update(values)
