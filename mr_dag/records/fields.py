"""What a row's fields are, for every step that takes column names and every sink of rows.

A row is a mapping or a typed row: a dataclass, a named tuple, a msgspec struct or a pydantic model.
The columns of a typed row are named as its attributes are.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from mr_dag.records.serializers import Serializers, find_serializers

ROW_KINDS = "a dict, a dataclass, a named tuple, a msgspec struct or a pydantic model"


class _Declared(NamedTuple):
    names: tuple[str, ...]
    #: pydantic's serializers and exclusions, which often protect secrets.
    serializers: Serializers | None
    #: An instance may have further fields, as with pydantic's ``extra="allow"``.
    has_extras: bool = False


@lru_cache(maxsize=1024)
def _declared(kind: Any) -> _Declared | None:
    if dataclasses.is_dataclass(kind):
        names = tuple(field.name for field in dataclasses.fields(kind))
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        names = tuple(kind._fields)
    elif hasattr(kind, "__struct_fields__") and not issubclass(kind, Iterator):  # not ``Values``
        names = kind.__struct_fields__
    elif hasattr(kind, "model_computed_fields"):
        names = (*kind.model_fields, *kind.model_computed_fields)
        return _Declared(names, find_serializers(kind), True)
    else:
        return None
    return _Declared(names, find_serializers(kind))


def is_typed_row(kind: type) -> bool:
    return _declared(kind) is not None


def has_serializers(cls: type) -> bool:
    return (declared := _declared(cls)) is not None and declared.serializers is not None


def fields_of(record: Any, hidden: bool = False) -> dict[str, Any] | None:
    """A row's values by name, in a dict that may be the record itself; ``None`` if it is no row.

    Nested rows stay as they are. ``hidden`` bypasses pydantic's serializers and exclusions, for
    values that are never written out.
    """
    kind: type = type(record)
    if kind is dict:
        return record  # type: ignore[no-any-return]
    if (declared := _declared(kind)) is None:
        return dict(record) if isinstance(record, Mapping) else None
    row = {name: getattr(record, name) for name in declared.names}
    if declared.has_extras and record.model_extra:
        row |= record.model_extra
    return declared.serializers.apply(record, row) if declared.serializers and not hidden else row


@lru_cache(maxsize=256)
def getter(*names: str) -> Callable[[Any], Any]:
    """``itemgetter(*names)`` for rows of any kind."""
    by_item, by_attribute = itemgetter(*names), attrgetter(*names)
    #: The classes that declare all of the names.
    known: set[type] = set()

    def get(record: Any) -> Any:
        kind: type = type(record)
        if kind in known:
            return by_attribute(record)
        if (declared := _declared(kind)) is None:
            return by_item(record)
        if set(names) <= set(declared.names):
            known.add(kind)
        return by_item(fields_of(record, hidden=True) or {})

    return get


@lru_cache(maxsize=256)
def split_nested_name(name: str) -> tuple[tuple[str, str], ...]:
    """Each way to read ``name`` as (column, path within the column), shortest column first."""
    return tuple((name[:i], name[i + 1 :]) for i, char in enumerate(name) if char == ".")
