"""Measure each row of Arrow data, so that batches can be cut by their real bytes."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from mr_dag.records import compute as pc
from mr_dag.records.nested import leaves

Sizes = NDArray[np.int64]
#: What is counted for a number, a date, or the offset of a string or a list.
_FIXED = 8


def row_bytes(array: pa.Array) -> Sizes:
    """About the bytes of each value, with all that is nested in it."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return row_bytes(array.storage)
    if types.is_struct(kind):
        fields = (row_bytes(array.field(index)) for index in range(kind.num_fields))
        return sum(fields, np.ones(len(array), np.int64))
    if types.is_dictionary(kind):
        value_sizes: Sizes = np.append(row_bytes(array.dictionary), 0)
        return value_sizes[_filled(array.indices)]
    if types.is_list(kind) or types.is_large_list(kind) or types.is_map(kind):
        offsets = array.offsets.to_numpy() if len(array) else np.zeros(1, np.int64)
        if types.is_primitive(array.values.type):
            lengths: Sizes = np.diff(offsets).astype(np.int64)
            return (lengths + 1) * _FIXED
        ends = np.append(0, np.cumsum(row_bytes(array.values[offsets[0] : offsets[-1]])))
        sizes: Sizes = np.diff(ends[offsets - offsets[0]])
        return sizes + _FIXED
    if kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        return _filled(pc.binary_length(array)) + _FIXED
    # The other types have one width, or are too rare to be worth more than their mean.
    return np.full(len(array), max(_FIXED, array.nbytes // max(len(array), 1)), np.int64)


def _filled(numbers: pa.Array) -> Sizes:
    return numbers.cast(pa.int64()).fill_null(0).to_numpy()  # type: ignore[no-any-return]


def cuts(sizes: Sizes, most_bytes: int, most_rows: int) -> Iterator[slice]:
    """Consecutive runs of rows, each within both bounds or of one row."""
    ends = np.cumsum(sizes)
    start = 0
    while start < len(sizes):
        fitting = int(np.searchsorted(ends, ends[start] - sizes[start] + most_bytes, side="right"))
        end = min(max(fitting, start + 1), start + most_rows)
        yield slice(start, end)
        start = end


def bounded[Data: (pa.Array, pa.RecordBatch)](
    data: Data, most_bytes: int
) -> Iterator[tuple[Data, int]]:
    """Slices of at most ``most_bytes`` or of one row, each with its bytes once decoded."""
    array = data.to_struct_array() if isinstance(data, pa.RecordBatch) else data
    # Arrow counts a dictionary's values once, however many rows repeat them.
    if array.nbytes <= most_bytes and not any(map(types.is_dictionary, leaves(array.type))):
        yield data, array.nbytes
        return
    sizes = row_bytes(array)
    for rows in cuts(sizes, most_bytes, len(sizes)):
        yield data[rows], int(sizes[rows].sum())


def small_parts(array: pa.Array) -> Iterator[pa.Array]:
    """Slices that are small enough to turn into Python objects."""
    return (array[rows] for rows in cuts(row_bytes(array), 1 << 22, 8192))
