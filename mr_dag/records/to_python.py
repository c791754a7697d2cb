"""Turn Arrow data into Python objects: what ``to_pylist`` gives, a column at a time."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import pairwise, repeat
from operator import add
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
from pyarrow import types

_EXACT = frozenset(
    [
        *(pa.int8(), pa.int16(), pa.int32(), pa.int64()),
        *(pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()),
        *(pa.bool_(), pa.float32(), pa.float64()),
    ]
)
_OBJECTS = frozenset([pa.string(), pa.large_string(), pa.binary(), pa.large_binary()])
_TIMES = frozenset([pa.date32(), pa.timestamp("s"), pa.timestamp("ms"), pa.timestamp("us")])
_FIRST_DAY, _LAST_DAY = np.datetime64("0001-01-01"), np.datetime64("9999-12-31")
_INSTANTS = frozenset([pa.timestamp("ms", "UTC"), pa.timestamp("us", "UTC")])
#: What a value raises that Python cannot hold, such as a date past the year 9999.
UNCONVERTIBLE = (ValueError, OverflowError, pa.ArrowException)


def to_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """``batch.to_pylist()``."""
    if not batch.num_columns:
        return [{} for _ in range(batch.num_rows)]
    return zip_rows(batch.schema.names, [to_list(column) for column in batch.columns])


def to_list(column: pa.Array) -> list[Any]:
    """``column.to_pylist()``."""
    convert = _converter(column.type) if isinstance(column, pa.Array) and len(column) else None
    values: list[Any] = convert(column) if convert else column.to_pylist()
    return values


def first_unconvertible(batch: pa.RecordBatch) -> tuple[str, int]:
    """The column and the row of a value for which ``to_rows`` has raised."""

    def fails(column: pa.Array, last: int) -> bool:
        try:
            to_list(column[: last + 1])
        except UNCONVERTIBLE:
            return True
        return False

    rows = [bisect_left(range(len(batch)), True, key=partial(fails, c)) for c in batch.columns]
    return batch.schema.names[rows.index(min(rows))], min(rows)


def zip_rows(names: Sequence[str], columns: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
    """A dict for each row of ``columns``."""
    return _row_builder(len(names))(columns, *names)


@lru_cache(maxsize=256)
def _row_builder(width: int) -> Callable[..., list[dict[str, Any]]]:
    # A dict display is over twice as fast as dict(zip(...)). Only the width shapes the code:
    # the names are arguments.
    keys = "".join(f"k{i}," for i in range(width))
    values = "".join(f"v{i}," for i in range(width))
    pairs = ",".join(f"k{i}:v{i}" for i in range(width))
    builder: Callable[..., list[dict[str, Any]]] = eval(
        f"lambda columns, {keys}: [{{{pairs}}} for {values} in zip(*columns)]"
    )
    return builder


def _converter(kind: pa.DataType) -> Callable[[pa.Array], list[Any]] | None:
    if isinstance(kind, pa.BaseExtensionType):
        return _uuids if kind == pa.uuid() else None
    if types.is_struct(kind):
        names = {field.name for field in kind}
        return _structs if 0 < kind.num_fields == len(names) else None
    if types.is_list(kind) or types.is_large_list(kind):
        return _lists
    if types.is_dictionary(kind):
        return _decoded if kind.value_type in _OBJECTS else None
    if types.is_nested(kind):
        return None
    if kind in _OBJECTS:
        return _objects
    if kind in _EXACT:
        return _numbers
    if kind in _INSTANTS:
        return _instants
    return _times if kind in _TIMES else None


def _objects(column: pa.Array) -> list[Any]:
    values: list[Any] = column.to_numpy(zero_copy_only=False).tolist()
    return values


def _numbers(column: pa.Array) -> list[Any]:
    if not column.null_count:
        return _objects(column)
    # NumPy would make floats of integers beside a null.
    values = np.full(len(column), None, object)
    present = column.is_valid().to_numpy(zero_copy_only=False)
    values[present] = column.drop_null().to_numpy(zero_copy_only=False)
    result: list[Any] = values.tolist()
    return result


def _times(column: pa.Array) -> list[Any]:
    moments = column.to_numpy(zero_copy_only=False)
    # Outside Python's years NumPy gives integers, where Arrow raises.
    outside = ((moments < _FIRST_DAY) | (moments > _LAST_DAY)).any()
    exact = not outside and np.isnat(moments).sum() == column.null_count
    values: list[Any] = moments.tolist() if exact else column.to_pylist()
    return values


def _instants(column: pa.Array) -> list[Any]:
    epoch = pa.scalar(0, column.type).as_py()
    spans = column.view(pa.int64()).fill_null(0).to_numpy().view(f"m8[{column.type.unit}]")
    try:
        return _with_nulls(column, list(map(add, repeat(epoch), spans.tolist())))
    except TypeError:  # Outside the range of a timedelta NumPy gives integers, where Arrow raises.
        values: list[Any] = column.to_pylist()
        return values


def _uuids(column: pa.Array) -> list[Any]:
    return [data and UUID(bytes=data) for data in _objects(column.storage.cast(pa.binary()))]


def _decoded(column: pa.Array) -> list[Any]:
    return to_list(column.dictionary_decode())


def _structs(column: pa.Array) -> list[Any]:
    names = [field.name for field in column.type]
    return _with_nulls(column, zip_rows(names, [to_list(field) for field in column.flatten()]))


def _lists(column: pa.Array) -> list[Any]:
    offsets = column.offsets.to_numpy()
    items = to_list(column.values[offsets[0] : offsets[-1]])
    spans = pairwise((offsets - offsets[0]).tolist())
    return _with_nulls(column, [items[start:end] for start, end in spans])


def _with_nulls(column: pa.Array, values: list[Any]) -> list[Any]:
    if column.null_count:
        for index in np.flatnonzero(column.is_null().to_numpy(zero_copy_only=False)).tolist():
            values[index] = None
    return values
