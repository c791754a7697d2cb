"""Cut text into an Arrow column, with no Python object for any line."""

import numpy as np
import pyarrow as pa

from mr_dag.records import compute as pc

SCHEMA = pa.schema({"line": pa.string()})
LF, CR = 10, 13


def to_batch(data: bytes, delimiter: str | None, codec: str) -> pa.RecordBatch | None:
    """The records as strings, or ``None`` if one of them is not valid text."""
    plain = data.isascii()
    try:
        if not plain and codec != "utf-8":
            data = data.decode(codec).encode()
        column = _delimited(data, delimiter.encode()) if delimiter else _lines(data)
        column.validate(full=not plain)
    except UnicodeDecodeError, pa.ArrowInvalid:
        return None
    return pa.RecordBatch.from_arrays([column], schema=SCHEMA)


def _delimited(data: bytes, delimiter: bytes) -> pa.Array:
    column = pc.split_pattern(pa.array([data], pa.binary()), delimiter).values
    return (column if column[-1].as_buffer().size else column[:-1]).view(pa.string())


def _lines(data: bytes) -> pa.Array:
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == LF)
    # Each line and each line break is a value over the same buffer, and every other one is taken.
    offsets = np.empty(2 * len(ends) + 2, np.int32)
    offsets[0], offsets[-1] = 0, len(data)
    offsets[1:-1:2], offsets[2::2] = ends, ends + 1
    if b"\r" in data:
        paired = codes[np.maximum(ends - 1, 0)] == CR
        if np.count_nonzero(paired) != np.count_nonzero(codes == CR):
            return _lines(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
        offsets[1:-1:2] -= paired
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    both = pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)
    count = len(ends) + (offsets[-2] < len(data))
    return pc.take(both, np.arange(0, 2 * count, 2, dtype=np.int32), boundscheck=False)
