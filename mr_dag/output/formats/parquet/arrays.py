"""Turn Python rows into Arrow columns, refusing what Arrow would convert silently."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import reduce
from itertools import chain, repeat
from operator import countOf, iadd, is_, itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from mr_dag.errors import OutputError
from mr_dag.output.formats.parquet.schemas import NO_ITEMS
from mr_dag.output.formats.parquet.source_types import source_type
from mr_dag.output.formats.rows import MISSING, as_row, check_names
from mr_dag.records.fields import is_typed_row
from mr_dag.records.nested import children, is_list, nest

Row = dict[str, Any] | tuple[Any, ...]

#: Classes that may share a column. The first match counts: a bool is an int, a datetime a date.
_FAMILIES: dict[str, Any] = {
    "bool": bool | np.bool_,
    "number": int | float | np.number,
    "str": str,
    "bytes": bytes | bytearray,
    "datetime": datetime,
    "date": date,
    "time": time,
    "timedelta": timedelta,
    "dict": Mapping,
    "list": list | tuple | set | np.ndarray,
}
#: Arrow infers these for a column of just that class, and is faster if it is told.
_PLAIN = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
#: The levels of structs and lists in a column that Arrow can serialize.
_MAX_DEPTH = 62


def table_of(
    rows: list[Row], names: Sequence[str], omit: Sequence[str], guide: pa.Schema, mixed: set[str]
) -> pa.Table:
    """``names`` are those of the rows that are tuples. The rest is as for ``strict_array``."""
    columns = {}
    for name, values in _columns(rows, names).items():
        if name not in omit:
            first = next((value for value in values if value is not None), None)
            kind = source_type(guide, name, _family(type(first)) == "dict")
            columns[name] = strict_array(name, values, kind, mixed)
            if _exceeds_depth(columns[name].type, _MAX_DEPTH):
                raise OutputError(
                    f"the column {name!r} is nested deeper than Arrow's limit of {_MAX_DEPTH} "
                    "levels; flatten it, or convert it with json.dumps"
                )
    return pa.table(columns)


def _exceeds_depth(data_type: pa.DataType, max_depth: int) -> bool:
    child_types = children(data_type).values()
    return any(not max_depth or _exceeds_depth(child, max_depth - 1) for child in child_types)


def strict_array(
    name: str, values: list[Any], guide: pa.DataType | None = None, mixed: set[str] | None = None
) -> pa.Array:
    """Raises ``OutputError`` unless one type holds the values as they are.

    ``guide`` settles what values cannot: that pairs are a map, and the type of an integer past 63
    bits. Nothing else is cast to it, since ``pa.array(values, type)`` cuts 1.5 to 1 and drops
    unknown fields. ``mixed`` gets the names of the columns that hold integers and other numbers.
    """
    try:
        return _array(
            name, values, pa.null() if guide is None else guide, set() if mixed is None else mixed
        )
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise OutputError(
            f"the column {name!r} does not fit an Arrow type: {error}; "
            "convert its values, or give write_parquet a schema="
        ) from None


def _columns(rows: list[Row], names: Sequence[str]) -> dict[str, list[Any]]:
    if countOf(map(type, rows), tuple) == len(rows):
        check_names(names)
        flat: list[Any] = reduce(iadd, rows, [])
        return {name: flat[index :: len(names)] for index, name in enumerate(names)}
    if countOf(map(type, rows), dict) == countOf(map(len, rows), len(rows[0])) == len(rows):
        with suppress(KeyError):  # Rows of one length that all have the first one's names.
            columns = {name: list(map(itemgetter(name), rows)) for name in rows[0]}
            check_names(list(columns))
            return columns
    dicts = [row if isinstance(row, dict) else dict(zip(names, row, strict=True)) for row in rows]
    names = list(dict.fromkeys(chain.from_iterable(dicts)))
    check_names(names)
    return {name: list(map(dict.get, dicts, repeat(name))) for name in names}


def _family(kind: type) -> str:
    if is_typed_row(kind):
        return "dict"
    return next((name for name, of in _FAMILIES.items() if issubclass(kind, of)), kind.__name__)


def _array(name: str, values: list[Any], guide: pa.DataType, mixed: set[str]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if missing := {kind for kind in kinds if kind.__name__ in MISSING}:
        values = [None if type(value) in missing else value for value in values]
        kinds -= missing
    if not kinds:
        return pa.nulls(len(values))
    if any(issubclass(kind, Enum) for kind in kinds):
        plain = [value.value if isinstance(value, Enum) else value for value in values]
        return _array(name, plain, guide, mixed)
    families = set(map(_family, kinds))
    if families <= {"dict", "list"} and pa.types.is_map(guide):
        if (maps := _maps(name, values, guide, mixed)) is not None:
            return maps
    elif is_list(guide) and all(issubclass(kind, tuple | list) for kind in kinds):
        families = {"list"}
    if len(families) > 1 and kinds != {int, Decimal}:
        found = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise OutputError(f"the column {name!r} mixes {found}; a column has one type")
    if "dict" in families:
        return _structs(name, values, kinds, guide, mixed)
    if "list" in families:
        return _lists(name, values, kinds, guide, mixed)
    if families & {"datetime", "timedelta", "time"}:
        return _times(name, values, kinds, *families)
    if len({issubclass(kind, int | np.integer) for kind in kinds}) > 1:
        mixed.add(name)
    try:
        return pa.array(values, _PLAIN.get(*kinds) if len(kinds) == 1 else None)
    except OverflowError:
        if kinds == {int} and (guide == pa.uint64() or pa.types.is_decimal(guide)):
            return pa.array(values, guide)
        raise


def _nulls(values: list[Any]) -> pa.Array:
    return pa.array(np.fromiter(map(is_, values, repeat(None)), bool, len(values)))


def _structs(
    name: str, values: list[Any], kinds: set[type], guide: pa.DataType, mixed: set[str]
) -> pa.Array:
    if kinds == {dict}:
        rows = [value or {} for value in values]
    else:
        rows = [{} if value is None else as_row(value, None) for value in values]
    guides = children(guide)
    fields = {
        field: _array(f"{name}.{field}", column, guides.get(f".{field}", pa.null()), mixed)
        for field, column in _columns(list(rows), ()).items()
    }
    if not fields:
        return pa.array([None if value is None else {} for value in values], pa.struct([]))
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=_nulls(values))


def _lists(
    name: str, values: list[Any], kinds: set[type], guide: pa.DataType, mixed: set[str]
) -> pa.Array:
    lists = [() if value is None else value for value in values]
    if kinds == {np.ndarray} and all(v is None or v.dtype.kind in "biuf" for v in values):
        return pa.array(values)
    inner = children(guide).get("[]", pa.null())
    items = _array(f"{name}[]", list(chain.from_iterable(lists)), inner, mixed)
    return nest(list(map(len, lists)), [items], _nulls(values))


def _maps(name: str, values: list[Any], guide: pa.DataType, mixed: set[str]) -> pa.Array | None:
    """``None`` unless each value is a dict or a list of pairs."""
    maps = [() if v is None else v.items() if isinstance(v, Mapping) else v for v in values]
    if not all(hasattr(pairs, "__len__") for pairs in maps):
        return None
    pairs: list[Any] = list(chain.from_iterable(maps))
    if not pairs:
        return pa.array([None if value is None else [] for value in values], NO_ITEMS)
    if set(map(type, pairs)) == {dict} and all(pair.keys() == {"key", "value"} for pair in pairs):
        pairs = list(map(itemgetter("key", "value"), pairs))
    if not set(map(type, pairs)) <= {tuple, list} or set(map(len, pairs)) != {2}:
        return None
    inner = [
        _array(name + part, list(map(itemgetter(index), pairs)), kind, mixed)
        for index, (part, kind) in enumerate(children(guide).items())
    ]
    if inner[0].null_count:
        raise OutputError(f"the column {name!r} is a map, whose keys cannot be None")
    return nest(list(map(len, maps)), inner, _nulls(values))


def _times(name: str, values: list[Any], kinds: set[type], family: str) -> pa.Array:
    present = [value for value in values if value is not None]
    if family == "time" and any(value.tzinfo for value in present):
        raise OutputError(
            f"the column {name!r} holds a time of day with a time zone, which Arrow would "
            "drop; use a datetime or a str"
        )
    if family == "datetime" and len({value.tzinfo is None for value in present}) > 1:
        raise OutputError(f"the column {name!r} mixes datetimes with and without a time zone")
    array = pa.array(values)
    # Arrow cuts off the nanoseconds of pandas's classes.
    attribute = "nanosecond" if family == "datetime" else "nanoseconds"
    if kinds - {datetime, timedelta, time} and any(getattr(v, attribute, 0) for v in present):
        finer = pa.timestamp("ns", array.type.tz) if family == "datetime" else pa.duration("ns")
        return pa.array(values, finer)
    return array
