"""Write rows by partition, so that a small partition costs no frame of its own.

A frame takes hundreds of bytes and some microseconds, however few its rows. So where partitions
are small, neighbours share a bucket of frames, and a last column gives each row's partition.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mr_dag.records import frames, map_file
from mr_dag.records.columns import Column, Ints, Rows
from mr_dag.records.map_file import MapFileWriter
from mr_dag.records.sort_keys import stable_order

_PARTITION = "\x1fpartition"
#: About the bytes of a shared bucket. A partition of half as many is a bucket by itself.
BUCKET_BYTES = 1 << 14
_FEWEST_PARTITIONS = 8


def bucket_starts(sizes: NDArray[Any]) -> list[int]:
    """The first partition of each bucket and then their number, given each partition's bytes."""
    offsets = np.cumsum(sizes) - sizes
    opens = (np.diff(offsets // BUCKET_BYTES, prepend=-1) > 0) | (sizes >= BUCKET_BYTES // 2)
    return [*np.flatnonzero(opens).tolist(), len(sizes)]


def worth_sharing(size: int, partitions: int) -> bool:
    """Whether so many bytes are better written in shared buckets."""
    return partitions >= _FEWEST_PARTITIONS and size < partitions * BUCKET_BYTES // 2


def partition_bytes(rows: Rows, chosen: Ints, partitions: int) -> Ints:
    """Estimated as if all rows were of one size."""
    return np.bincount(chosen, minlength=partitions) * int(rows.nbytes) // len(rows)


def write(file: MapFileWriter, rows: Rows, chosen: Ints) -> None:
    """Add each row to the partition chosen for it. Each partition keeps their order."""
    partitions, before = len(file.sizes), np.array(file.sizes)
    counts = np.bincount(chosen, minlength=partitions)
    if (chosen[1:] < chosen[:-1]).any():
        rows = rows.take(as_column(stable_order(chosen, partitions)))
    if file.shared:
        numbers = np.arange(partitions, dtype=np.min_scalar_type(partitions))
        rows = rows.append_column(_PARTITION, as_column(numbers.repeat(counts)))
    starts = np.array(file.starts)
    edges = np.append(0, np.cumsum(counts))[starts]
    lengths, head = np.diff(edges), frames.head_of(rows)
    for first, start, length in zip(file.starts, edges.tolist(), lengths.tolist(), strict=False):
        if length:
            frames.append(file, first, head, rows.slice(start, length))
    if file.shared:  # The file has charged each frame to the first partition of its bucket.
        row_bytes = (np.array(file.sizes) - before)[starts[:-1]] / np.maximum(lengths, 1)
        file.sizes = (before + (counts * row_bytes.repeat(np.diff(starts))).astype(int)).tolist()


def write_to_all(file: MapFileWriter, rows: Rows) -> None:
    """Rows for every reader. One may get them more than once, or once for several maps."""
    head = frames.head_of(rows)
    for first in file.starts[:-1]:
        frames.append(file, first, head, rows)


def partitions_of(rows: Rows) -> NDArray[Any] | None:
    """The partition of each of a frame's rows, or ``None`` if all are for each of its readers."""
    shared = rows.schema.get_field_index(_PARTITION) >= 0
    return as_numbers(rows.column(_PARTITION)) if shared else None


def without_partitions(rows: Rows) -> Rows:
    return rows.remove_column(rows.num_columns - 1)


def within(rows: Rows, partitions: range) -> Rows | None:
    """What a frame's rows hold for a reader of these partitions, if anything."""
    if (numbers := partitions_of(rows)) is None:
        return rows
    rows = _slice(rows, numbers, partitions)
    return without_partitions(rows) if len(rows) else None


def trimmed(frame: bytes, partitions: range) -> bytes:
    """A frame without the rows of other partitions, so that they need not cross the network."""
    rows = frames.decode(frame)
    if (numbers := partitions_of(rows)) is None:
        return frame
    return map_file.framed(frames.head_of(rows), _slice(rows, numbers, partitions).serialize())


def _slice(rows: Rows, numbers: NDArray[Any], partitions: range) -> Rows:
    start, end = numbers.searchsorted([partitions.start, partitions.stop]).tolist()
    return rows.slice(start, end - start)


def as_column(numbers: NDArray[Any]) -> Column:
    """``pa.array`` would import pandas, for which a worker's own process has no other use."""
    kind, data = pa.from_numpy_dtype(numbers.dtype), pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(kind, len(numbers), [None, data])


def as_numbers(column: Column) -> NDArray[Any]:
    """The reverse of ``as_column``. ``to_numpy`` would import pandas too."""
    return np.from_dlpack(column)
