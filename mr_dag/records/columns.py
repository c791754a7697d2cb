"""Turn Python values into Arrow columns and back, with their exact types.

Arrow converts silently (``[1, 2.5]`` to floats, a tuple to a list), so a column is typed only when
all of its values have one exact class. Anything else is pickled value by value. What Arrow has no
exact type for, such as tuples and pickles, is a struct whose field names open with a mark. Any
other struct holds dicts.
"""

import pickle
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import lru_cache, reduce
from itertools import chain, pairwise
from operator import attrgetter, countOf, iadd
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mr_dag.records.snapshot import Pickled, dumps
from mr_dag.records.to_python import to_list

type Column = pa.Array
type Rows = pa.RecordBatch
type Ints = NDArray[np.int64]

_MARK = "\x1f"
PICKLED = pa.struct([(f"{_MARK}pickle", pa.binary())])
_DECIMALS = pa.struct([(f"{_MARK}decimal", pa.string())])
#: Types whose one field holds bytes that only Python can compare.
OPAQUE = (PICKLED, _DECIMALS)
#: The one field of a column of ``Items``.
_ITEMS = f"{_MARK}items"
#: With the offset in minutes, the field of datetimes that have one fixed zone.
_ZONE = f"{_MARK}zone"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TYPED = {
    str: pa.string(),
    bytes: pa.binary(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
}
_MOST_FIELDS = 256
_DEEPEST = 8


class Items(tuple[Any, ...]):
    """A list as a part of a key, for ``distinct``. A column of them is as compact as the lists."""

    __slots__ = ()


def column(values: Sequence[Any], depth: int = 0, alike: bool = False) -> Column:
    """The column of values or snapshots.

    ``alike`` says that they have one class, and if they have parts, as many, each of one class
    or ``None``.
    """
    if not values:
        return pa.nulls(0)
    kind = type(values[0])
    has_none = False
    if values[0] is None or (not alike and countOf(map(type, values), kind) != len(values)):
        kinds = set(map(type, values))
        has_none = type(None) in kinds
        kinds.discard(type(None))
        if not kinds:
            return pa.nulls(len(values))
        kind = kinds.pop() if len(kinds) == 1 else object
    if kind in _TYPED and not (kind is datetime and _has_zone_or_fold(values)):
        try:
            return pa.array(values, _TYPED[kind])
        except OverflowError, UnicodeEncodeError:  # beyond 64 bits; a lone surrogate
            pass
    if has_none or (alike and depth and None in values):
        present = np.array([value is not None for value in values])
        packed = column([value for value in values if value is not None], depth)
        return packed.take(pa.array(np.cumsum(present) - 1, mask=~present))
    if kind is Decimal:
        return pa.StructArray.from_arrays([pa.array(list(map(str, values)))], _DECIMALS.names)
    if kind is UUID:
        return pa.array([value.bytes for value in values], pa.binary(16)).view(pa.uuid())
    if kind is datetime and (zoned := _zoned(values)) is not None:
        return zoned
    nested = _nested(values, kind, depth + 1, alike) if depth < _DEEPEST else None
    if nested is not None:
        return nested
    if issubclass(kind, Enum):  # A few members stand in all the rows.
        known = {id(member): dumps(member) for member in {id(v): v for v in values}.values()}
        pickles = [known[id(member)] for member in values]
    else:
        pickles = [value if type(value) is Pickled else dumps(value) for value in values]
    return pa.StructArray.from_arrays([pa.array(pickles, pa.binary())], fields=list(PICKLED))


def _has_zone_or_fold(moments: Sequence[datetime | None]) -> bool:
    return any(map(any, map(attrgetter("tzinfo", "fold"), filter(None, moments))))


def _zoned(moments: Sequence[datetime]) -> Column | None:
    """Datetimes that all have one fixed offset from UTC, in whole minutes and with no name."""
    zone, offset = moments[0].tzinfo, moments[0].utcoffset()
    if (
        offset is None
        or offset.seconds % 60
        or offset.microseconds
        or repr(zone) != repr(timezone(offset))
    ):
        return None
    # A fixed zone equals no other kind of zone.
    if countOf(map(attrgetter("tzinfo", "fold"), moments), (zone, 0)) != len(moments):
        return None
    micros = [(moment - _EPOCH) // timedelta.resolution for moment in moments]
    name = f"{_ZONE}{offset // timedelta(minutes=1)}"
    return pa.StructArray.from_arrays([pa.array(micros, pa.timestamp("us", "UTC"))], [name])


def _in_zone(array: Column) -> list[datetime]:
    offset = timedelta(minutes=int(array.type.names[0].removeprefix(_ZONE)))
    spans = array.field(0).view(pa.duration("us")).to_numpy().tolist()
    return list(map(_EPOCH.astimezone(timezone(offset)).__add__, spans))


def holds_zoned(kind: pa.DataType) -> bool:
    return bool(kind.num_fields == 1 and kind.field(0).name.startswith(_ZONE))


def _nested(values: Sequence[Any], kind: type, depth: int, alike: bool = False) -> Column | None:
    """Lists, or tuples or dicts of one shape, as columns of their parts."""
    if kind is list:
        offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
        return pa.ListArray.from_arrays(offsets, column(list(chain.from_iterable(values)), depth))
    if kind is Items:
        return items(_nested(values, list, depth))
    if kind not in (tuple, dict) or not 0 < len(values[0]) <= _MOST_FIELDS:
        return None
    if kind is tuple:
        if not alike and countOf(map(len, values), len(values[0])) != len(values):
            return None
        return tuples(_fields(reduce(iadd, values, []), len(values[0]), depth, alike))
    names = list(values[0])
    if not all(type(name) is str and name.isprintable() for name in names):
        return None
    if list(chain.from_iterable(values)) != names * len(values):
        return None
    flat = list(chain.from_iterable(map(dict.values, values)))
    return pa.StructArray.from_arrays(_fields(flat, len(names), depth, alike), names)


def _fields(flat: list[Any], width: int, depth: int, alike: bool) -> list[Column]:
    return [column(flat[index::width], depth, alike) for index in range(width)]


def tuples(fields: Sequence[Column], nulls: Column | None = None) -> Column:
    """The column of tuples with these fields. ``nulls`` is true where there is ``None`` instead."""
    names = [f"{_MARK}{index}" for index in range(len(fields))]
    return pa.StructArray.from_arrays(fields, names, mask=nulls)


def holds_tuples(kind: pa.DataType) -> bool:
    return bool(kind.num_fields and kind.field(0).name == f"{_MARK}0")


def items(lists: Column) -> Column:
    """The column of ``Items`` with what these lists hold."""
    return pa.StructArray.from_arrays([lists], [_ITEMS], mask=lists.is_null())


def holds_items(kind: pa.DataType) -> bool:
    return bool(kind.num_fields and kind.field(0).name == _ITEMS)


def holds_dicts(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) and kind.num_fields and _MARK not in kind.names[0][:1])


@lru_cache(maxsize=1024)
def is_plain(kind: pa.DataType) -> bool:
    """Whether Arrow's own reading of this type gives the values: it has no marked field."""
    fields = [kind.field(index) for index in range(kind.num_fields)]
    return all(not field.name.startswith(_MARK) and is_plain(field.type) for field in fields)


def values_of(array: Column) -> list[Any]:
    """The values of a column, each a new object."""
    if is_plain(array.type):
        return to_list(array)
    if array.null_count:
        present = iter(values_of(without_nulls(array)))
        return [next(present) if valid else None for valid in to_list(array.is_valid())]
    if array.type == PICKLED:
        return list(map(pickle.loads, to_list(array.field(0))))
    if array.type == _DECIMALS:
        return list(map(Decimal, to_list(array.field(0))))
    if holds_zoned(array.type):
        return _in_zone(array)
    if holds_items(array.type):
        return list(map(Items, values_of(array.field(0))))
    if pa.types.is_list(array.type):
        offsets = array.offsets.to_numpy()
        return cut(values_of(array.flatten()), (offsets - offsets[0]).tolist())
    rows = zip(*map(values_of, array.flatten()), strict=True)
    if holds_tuples(array.type):
        return list(rows)
    names = array.type.names
    return [dict(zip(names, row, strict=True)) for row in rows]


def without_nulls(array: Column) -> Column:
    """Arrow's ``drop_null`` fails if nothing is left of a column that holds UUIDs."""
    return array.filter(array.is_valid()) if array.null_count else array


def cut(values: list[Any], edges: list[int]) -> list[list[Any]]:
    return [values[start:end] for start, end in pairwise(edges)]


def concat(arrays: Sequence[Column]) -> Column:
    """The values of several columns in one, whatever their types."""
    kinds = {array.type for array in arrays if array.null_count < len(array)}
    if len(kinds) <= 1:
        kind = kinds.pop() if kinds else arrays[0].type
        return pa.concat_arrays([a if a.type == kind else pa.nulls(len(a), kind) for a in arrays])
    if all(map(pa.types.is_struct, kinds)) and len({tuple(k.names) for k in kinds}) == 1:
        kind = next(iter(kinds))
        structs = [a if a.type in kinds else pa.nulls(len(a), kind) for a in arrays]
        fields = [concat(parts) for parts in zip(*(a.flatten() for a in structs), strict=True)]
        mask = pa.concat_arrays([array.is_null() for array in structs])
        return pa.StructArray.from_arrays(fields, kind.names, mask=mask)
    return column(list(chain.from_iterable(map(values_of, arrays))))


def coalesced(first: Column, second: Column) -> Column:
    """The values of ``first``, and where that is null those of ``second``."""
    if first.null_count in (0, len(first)):
        return second if first.null_count else first
    missing = first.is_null().to_numpy(zero_copy_only=False)
    return concat([first, second]).take(np.arange(len(first)) + missing * len(first))


def rows_of(**columns: Column) -> Rows:
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def concat_rows(batches: Sequence[Rows]) -> Rows:
    if len(batches) == 1:
        return batches[0]
    try:
        return pa.concat_batches(batches)
    except pa.ArrowInvalid:  # their types differ
        names = batches[0].schema.names
        return rows_of(**{name: concat([batch[name] for batch in batches]) for name in names})


def portable(array: Column) -> Column:
    """A column from a file or a user, in types that can be shuffled, sorted and grouped."""
    # Arrow cannot decode a dictionary of string views, as Polars makes them, in one step.
    return array.cast(_portable_type(array.type, False)).cast(_portable_type(array.type, True))


@lru_cache(maxsize=1024)
def _portable_type(kind: pa.DataType, decoded: bool) -> pa.DataType:
    types = pa.types
    if types.is_dictionary(kind):
        values = _portable_type(kind.value_type, decoded)
        return values if decoded else pa.dictionary(kind.index_type, values, kind.ordered)
    if types.is_large_string(kind) or types.is_string_view(kind):
        return pa.string()
    if types.is_large_binary(kind) or types.is_binary_view(kind):
        return pa.binary()
    if types.is_struct(kind):
        return pa.struct([(field.name, _portable_type(field.type, decoded)) for field in kind])
    if types.is_list(kind) or types.is_large_list(kind):
        return pa.list_(_portable_type(kind.value_type, decoded))
    return kind
