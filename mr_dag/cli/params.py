"""Turn ``--param NAME=VALUE`` into the typed arguments of a function."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from pathlib import PurePath
from types import NoneType
from typing import Any, Union, get_args, get_origin

import click

from mr_dag.cli.masking import mask_assignment

#: msgspec reads these as JSON has them: it refuses the hour 08, and takes 20270102 for a timestamp.
_PARSERS: dict[Any, Callable[[str], Any]] = {
    int: int,
    float: float,
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
    time: time.fromisoformat,
}


def arguments_for(
    function: Callable[..., Any], name: str, params: Sequence[str], namespace: dict[str, Any]
) -> dict[str, Any]:
    """``namespace`` is where annotations that are still text are looked up."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    given: dict[str, list[str]] = {}
    for param in params:
        key, equals, value = param.partition("=")
        if not equals:
            raise click.UsageError(f"--param takes NAME=VALUE, not {param!r}.")
        given.setdefault(key, []).append(value)
    try:
        signature.bind_partial(**given)  # first, since a misspelt name also leaves one missing
        signature.bind(**given)
    except TypeError as error:
        names = ", ".join(signature.parameters)
        raise click.UsageError(f"--param does not fit {name}({names}): {error}.") from None
    arguments = {}
    for key, values in given.items():
        try:
            arguments[key] = _convert(values, _type_of(signature.parameters.get(key), namespace))
        except (ValueError, NameError, TypeError) as error:
            assignment = f"{key}={' '.join(values)}"
            masked = mask_assignment(assignment)
            reason = error if masked == assignment else "the value does not have the expected type"
            raise click.UsageError(f"--param {masked}: {reason}.") from None
    return arguments


def _type_of(parameter: inspect.Parameter | None, namespace: dict[str, Any]) -> Any:
    """The type of the annotation, or else of the default. ``X | None`` counts as ``X``."""
    if parameter is None:
        return str
    kind, default = parameter.annotation, parameter.default
    if kind is parameter.empty:
        if isinstance(default, list) and default:
            return list[type(default[0])]  # type: ignore[misc]
        return str if default is parameter.empty or default is None else type(default)
    if isinstance(kind, str):
        kind = eval(kind, namespace)
    if get_origin(kind) is Union:
        choices = [choice for choice in get_args(kind) if choice is not NoneType]
        return choices[0] if len(choices) == 1 else kind
    return kind


def _convert(values: list[str], kind: Any) -> Any:
    """A list takes every value, and any other type the last."""
    import msgspec

    if list in (kind, get_origin(kind)):
        (item,) = get_args(kind) or (str,)
        return [_convert([value], item) for value in values]
    if parse := _PARSERS.get(kind):
        return parse(values[-1])
    return msgspec.convert(values[-1], kind, strict=False, dec_hook=_as_path)


def _as_path(kind: type, value: str) -> PurePath:
    if not issubclass(kind, PurePath):
        raise TypeError(f"text cannot be turned into a {kind.__name__}")
    return kind(value)
