"""The bytes of Arrow string and binary arrays, with no work for each record."""

import numpy as np
import pyarrow as pa

from mr_dag.records import compute as pc


def is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_binary(kind: pa.DataType) -> bool:
    variable = (pa.binary(), pa.large_binary(), pa.binary_view())
    return kind in variable or pa.types.is_fixed_size_binary(kind)


def contents(column: pa.Array) -> memoryview:
    """The values of a string or binary array that has no nulls, end to end."""
    if pa.types.is_fixed_size_binary(column.type):
        width = column.type.byte_width
        start, stop = column.offset * width, (column.offset + len(column)) * width
    else:
        column = column.cast(pa.large_binary())
        offsets = np.frombuffer(column.buffers()[1], np.int64, column.offset + len(column) + 1)
        start, stop = int(offsets[column.offset]), int(offsets[-1])
    return memoryview(column.buffers()[-1] or b"").cast("B")[start:stop]


def concatenate(*pieces: pa.Array | str) -> pa.Array:
    """For each row, its pieces as one string."""
    text = pa.large_string()
    cast = [pa.scalar(p, text) if isinstance(p, str) else p.cast(text) for p in (*pieces, "")]
    return pc.binary_join_element_wise(*cast)


def delimited(column: pa.Array, delimiter: str, end: str = "\n") -> memoryview | None:
    """A line for each string or row, or ``None`` unless Arrow prints it all as Python does."""
    fields = column.flatten() if pa.types.is_struct(column.type) else [column]
    if not fields or any(
        field.null_count or not (is_string(field.type) or pa.types.is_integer(field.type))
        for field in fields
    ):
        return None
    pieces = [piece for field in fields for piece in (field, delimiter)]
    return contents(concatenate(*pieces[:-1], end))


def count(data: memoryview, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def never_empty(column: pa.Array) -> bool:
    if not is_string(column.type):
        return True
    return bool(pc.min(pc.binary_length(column.cast(pa.large_string()))).as_py())
