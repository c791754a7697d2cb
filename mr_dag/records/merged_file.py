"""Merge small map outputs into one map file, and put the rows of such files back in map order.

A merged file is sorted by partition. Its maps need not be neighbours, since other hosts ran those
between them, so each row carries its *origin*: the number of its map, above that of its frame.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mr_dag.records import buckets, frames
from mr_dag.records.columns import Ints, Rows
from mr_dag.records.map_file import MapFile, MapFileWriter

_ORIGIN = "\x1forigin"
_MAP_SHIFT = 32
#: How many bytes are gathered before they are put in order.
_GATHERED = 1 << 22


def merge(sources: Iterable[tuple[int, str]], partitions: int, target: str) -> None:
    """``sources`` are the number and the file of each map, in order."""
    alike: defaultdict[pa.Schema, list[tuple[int, Rows]]] = defaultdict(list)
    for_all: dict[bytes, Rows] = {}
    for task, source in sources:
        with closing(MapFile(source)) as file:
            if not file.shared or file.starts[-1] != partitions:
                raise OSError(f"{source} is not partitioned as the others are")
            for origin, frame in enumerate(file.frames(range(partitions)), task << _MAP_SHIFT):
                rows = frames.decode(frame)
                if buckets.partitions_of(rows) is not None:
                    alike[rows.schema].append((origin, rows))
                elif frame not in for_all:
                    for_all[frame] = _with_origin(rows, np.full(len(rows), origin))
    parts = [_joined(alike.pop(schema)) for schema in list(alike)]
    sizes = sum(
        (buckets.partition_bytes(*part, partitions) for part in parts), np.zeros(partitions, int)
    )
    with closing(MapFileWriter(target, partitions)) as writer:
        writer.share(buckets.bucket_starts(sizes))
        for part in parts:
            buckets.write(writer, *part)
        for rows in for_all.values():
            buckets.write_to_all(writer, rows)
        writer.finish()


def _joined(batches: list[tuple[int, Rows]]) -> tuple[Rows, Ints]:
    """Frames of one schema as one batch with origins, and the partition of each row."""
    origins, parts = zip(*batches, strict=True)
    rows = pa.concat_batches(parts)
    chosen = np.asarray(buckets.partitions_of(rows), np.int64)
    each = np.repeat(origins, list(map(len, parts)))
    return _with_origin(buckets.without_partitions(rows), each), chosen


def _with_origin(rows: Rows, origins: Ints) -> Rows:
    return rows.append_column(_ORIGIN, buckets.as_column(origins))


def in_map_order(batches: Iterable[tuple[int, Rows]]) -> Iterator[Rows]:
    """Each batch comes with its map's number, or that of the first map of its merged file.

    These numbers must not fall. Batches pass untouched unless merged rows wait for their turn.
    """
    waiting: list[Rows] = []
    latest, due, size = -1, _GATHERED, 0
    for number, (task, rows) in enumerate(batches):
        merged = rows.schema.get_field_index(_ORIGIN) >= 0
        # No row of this batch or of a later one has a lower origin.
        least = task << _MAP_SHIFT | (0 if merged else number)
        if waiting and (least > latest or size > due):
            ready, waiting = _before(waiting, least)
            size = sum(rest.nbytes for rest in waiting)
            due = 2 * size + _GATHERED  # So that what is left is not sorted again and again.
            yield from ready
        if not merged and not waiting:
            yield rows
        elif len(rows):
            waiting.append(rows if merged else _with_origin(rows, np.full(len(rows), least)))
            latest = max(latest, int(_origins(waiting[-1]).max()))
            size += rows.nbytes
    if waiting:
        yield from _before(waiting, latest + 1)[0]


def _origins(rows: Rows) -> Ints:
    return buckets.as_numbers(rows.column(_ORIGIN))


def _before(batches: list[Rows], bound: int) -> tuple[list[Rows], list[Rows]]:
    """The rows with a lower origin, in order and without it; and the rest. No type changes."""
    alike = defaultdict(list)
    for rows in batches:
        alike[rows.schema].append(rows)
    parts, origins, rest = [], [], []
    for rows in map(pa.concat_batches, alike.values()):
        rows = rows.take(np.argsort(_origins(rows), kind="stable"))
        count = int(_origins(rows).searchsorted(bound))
        parts.append(rows.drop_columns(_ORIGIN))
        origins.append(_origins(rows)[:count])
        if count < len(rows):
            rest.append(rows.slice(count))
    owners = np.repeat(np.arange(len(parts)), list(map(len, origins)))
    owners = owners[np.argsort(np.concatenate(origins), kind="stable")]
    ready = []
    for start, end in pairwise([*np.flatnonzero(np.diff(owners, prepend=-1)), len(owners)]):
        rows = parts[owners[start]]
        ready.append(rows.slice(0, end - start))
        parts[owners[start]] = rows.slice(end - start)
    return ready, rest
