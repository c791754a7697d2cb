"""The text of a record, without the values that its pydantic objects exclude or mask."""

import dataclasses
import marshal
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from mr_dag.records.fields import fields_of, has_serializers
from mr_dag.records.snapshot import ATOMS


def format_record(record: Any) -> str:
    """``repr(record)`` for an error message or a skipped record."""
    return redact_message(repr(record), record)


def redact_message(message: str, record: Any) -> str:
    """As ``redact_fields``, but a failing serializer does not replace the error in ``message``."""
    return redact_fields(message, record, strict=False)


def redact_fields(text: str, record: Any, strict: bool = True) -> str:
    """Replace the default ``repr`` of each pydantic object in ``record`` with a serialized one.

    Substitution preserves the format of the containers, and any ``__str__`` of the user's.
    """
    if "pydantic_core" not in sys.modules:
        return text
    with suppress(ValueError):
        marshal.dumps(record)  # Raises unless the record consists of built-in types.
        return text
    for model in _iter_models(record):
        shown = _get_repr_fields(model)
        hidden = (fields_of(model, hidden=True) or {}).keys() - shown.keys()
        try:
            row = {name: v for name, v in (fields_of(model) or {}).items() if name not in hidden}
        except Exception:
            if strict:
                raise
            row = {}
        old, new = ([f"{name}={v!r}" for name, v in fields.items()] for fields in (shown, row))
        name = type(model).__name__
        text = text.replace(f"{name}({', '.join(old)})", f"{name}({', '.join(new)})")
        if old and model is record:
            text = text.replace(" ".join(old), " ".join(new))  # The format of ``str(model)``.
    return text


def _get_repr_fields(model: Any) -> dict[str, Any]:
    if hasattr(model, "__repr_args__"):
        return dict(model.__repr_args__())
    return {f.name: getattr(model, f.name) for f in dataclasses.fields(model) if f.repr}


def _iter_models(record: Any) -> Iterator[Any]:
    """The objects that have serializers or exclusions, each before those that it contains."""
    pending = deque([record])
    visited: dict[int, Any] = {}
    while pending:
        value = pending.popleft()
        if id(value) not in visited:
            visited[id(value)] = value
            if has_serializers(type(value)):
                yield value
            pending.extend(child for child in _get_children(value) if type(child) not in ATOMS)


def _get_children(value: Any) -> Iterable[Any]:
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return value
    if isinstance(value, SimpleNamespace):
        return vars(value).values()
    return (fields_of(value, hidden=True) or {}).values()
