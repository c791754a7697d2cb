"""Put rows into the frames of a map file, and take them out again."""

from collections.abc import Iterator
from functools import lru_cache

import pyarrow as pa

from mr_dag.records.columns import Rows
from mr_dag.records.map_file import MapFileWriter, payload, read_frames

#: About the most that a frame holds, so that its reader can work in little memory.
FRAME_BYTES = 1 << 21
_LENGTH = 8


def head_of(rows: Rows) -> bytes:
    """What opens each frame of such rows: their schema, after its length."""
    schema: bytes = rows.schema.serialize().to_pybytes()
    return len(schema).to_bytes(_LENGTH) + schema


def append(
    file: MapFileWriter, partition: int, head: bytes, rows: Rows, size: int = FRAME_BYTES
) -> None:
    """Write rows as frames of at most about ``size`` bytes, or of one row."""
    needed = pa.ipc.get_record_batch_size(rows)
    if needed <= size + size // 2 or len(rows) == 1:
        file.append(partition, head, rows.serialize())
        return
    step = max(1, len(rows) * size // needed)
    for start in range(0, len(rows), step):
        append(file, partition, head, rows.slice(start, step), size)


def write(file: MapFileWriter, partition: int, rows: Rows, size: int = FRAME_BYTES) -> None:
    append(file, partition, head_of(rows), rows, size)


def decode(frame: bytes) -> Rows:
    content = payload(frame)
    end = _LENGTH + int.from_bytes(content[:_LENGTH])
    return pa.ipc.read_record_batch(
        pa.py_buffer(content[end:]), _schema(bytes(content[_LENGTH:end]))
    )


def read(file: str, partitions: range = range(1)) -> Iterator[Rows]:
    return map(decode, read_frames(file, partitions))


@lru_cache(maxsize=256)
def _schema(serialized: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(serialized))
