"""The reduce side of a shuffle: sort rows stably, through runs on disk if they outgrow memory."""

from collections.abc import Iterable, Iterator
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mr_dag.records import frames
from mr_dag.records.columns import Column, Ints, Rows, concat_rows
from mr_dag.records.row_sizes import cuts, row_bytes
from mr_dag.records.sort_keys import Reverse, directed_ranks, ranks, stable_order, then_by
from mr_dag.records.take import RowBuffer, joined, take_rows, with_views
from mr_dag.shuffle import key_lists
from mr_dag.shuffle.buffer import BatchBuffer
from mr_dag.task.context import FETCH_SHARE, TaskContext

_MOST_FAN_IN = 128
_GOOD_FRAME = 1 << 18
_CHUNK_ROWS = 65_536
_CHUNK_BYTES = 1 << 22
_LEAST_FRAME = 1 << 10


class SortedChunk(NamedTuple):
    """The next rows in sorted order, which are few enough to turn into Python objects."""

    #: They lie among these, so that a reader copies only the columns that it needs.
    rows: RowBuffer
    keys: Column
    key_ranks: Ints
    order: Ints

    def take(self, names: list[str]) -> Rows:
        return take_rows(self.rows.select(names), self.order)


class _RunCursor:
    """The rows of a run that are in memory, and the rest."""

    def __init__(self, path: Path, size: int) -> None:
        self._rest = frames.read(str(path))
        self._size = size
        self.rows = next(self._rest)
        self.advance(0)

    def advance(self, count: int) -> None:
        """Drop some rows, and read on if few are left."""
        rows = self.rows.slice(count)
        while not len(rows) or rows.nbytes < self._size // 2:
            if (more := next(self._rest, None)) is None:
                break
            rows = concat_rows([rows, more]) if len(rows) else more
        self.rows = rows
        if len(rows):
            #: What the first and last rows sort by. Most runs sit out a step, and cost only this.
            self.ends = rows.select(_sort_names(rows)).take(np.array([0, len(rows) - 1]))


def _sort_names(rows: RowBuffer) -> list[str]:
    return [name for name in ("key", "order") if name in rows.schema.names]


def _row_bytes(rows: RowBuffer) -> Ints:
    batches = rows.to_batches() if isinstance(rows, pa.Table) else [rows]
    return np.concatenate([row_bytes(batch.to_struct_array()) for batch in batches])


def _fan_in(context: TaskContext) -> int:
    return max(4, min(_MOST_FAN_IN, context.buffer_bytes // _GOOD_FRAME // 2))


def frame_bytes(context: TaskContext) -> int:
    """How much of each run a merge reads at a time."""
    return max(_LEAST_FRAME, context.buffer_bytes // _fan_in(context) // 2)


class Sorter:
    """Sorts by the column ``key``, then by ``order`` if there is one, then by arrival."""

    def __init__(
        self, context: TaskContext, reverse: Reverse = False, counts_keys: bool = False
    ) -> None:
        """``counts_keys``: nothing was combined, so the rows show which keys are hottest."""
        self._counts_keys = counts_keys
        self._context = context
        self._reverse = reverse
        self._fan_in = _fan_in(context)
        self._frame = frame_bytes(context)
        self._buffer = BatchBuffer()
        self._runs: list[Path] = []
        self._count = 0

    def sort(
        self, batches: Iterable[Rows], share: float = 1 - FETCH_SHARE
    ) -> Iterator[SortedChunk]:
        """``share`` is how much of the task's progress the sorted rows stand for."""
        for rows in batches:
            self._count += len(rows)
            if self._buffer.add(rows) >= self._context.buffer_bytes:
                self._runs.append(self.spill(self._sorted_buffer()))
        if self._runs and self._buffer.batches:
            self._runs.append(self.spill(self._sorted_buffer()))
        runs = self._runs
        while len(runs) > self._fan_in:
            groups = [
                runs[start : start + self._fan_in] for start in range(0, len(runs), self._fan_in)
            ]
            runs = [self.spill(self._merged(group)) for group in groups]
        each = self._context.input_bytes * share / max(self._count, 1)
        for chunk in self._merged(runs) if runs else self._sorted_buffer():
            self._context.meter.advance(each * len(chunk.order))
            yield chunk

    def _sorted_buffer(self) -> Iterator[SortedChunk]:
        if self._buffer.batches:
            rows = joined(self._buffer.pop_batches())
            whole, views = self._sorted(rows), with_views(rows)
            if self._counts_keys:
                self._context.reduced_keys.add(whole.keys, whole.key_ranks, key_lists.lengths(rows))
            yield from (chunk._replace(rows=views) for chunk in self._cut(whole))

    def _sorted(self, rows: RowBuffer) -> SortedChunk:
        names = _sort_names(rows)
        columns = [
            rows[n].combine_chunks() if isinstance(rows, pa.Table) else rows[n] for n in names
        ]
        keys = directed_ranks(columns[0], self._reverse)
        order = stable_order(*reduce(then_by, map(ranks, columns[1:]), keys))
        return SortedChunk(rows, columns[0], keys[0], order)

    def _cut(self, whole: SortedChunk) -> Iterator[SortedChunk]:
        size = min(_CHUNK_BYTES, self._context.buffer_bytes)
        sizes = _row_bytes(whole.rows)
        # If all rows are nearly as large as the largest, a random read for each is spared.
        even = sizes.max() <= 2 * sizes.mean()
        sizes = np.full(len(whole.order), sizes.max()) if even else sizes.take(whole.order)
        for part in cuts(sizes, size, _CHUNK_ROWS):
            yield whole._replace(order=whole.order[part])

    def spill(self, chunks: Iterable[SortedChunk]) -> Path:
        path, file = self._context.open_spill()
        for chunk in chunks:
            frames.write(file, 0, chunk.take(chunk.rows.schema.names), self._frame)
            self._context.meter.beat()
        file.finish()
        return path

    def _merged(self, runs: list[Path]) -> Iterator[SortedChunk]:
        cursors = [_RunCursor(path, self._frame) for path in runs]
        while cursors := [cursor for cursor in cursors if len(cursor.rows)]:
            yield from self._step(*self._due(cursors))
        for path in runs:
            path.unlink()

    def _due(self, cursors: list[_RunCursor]) -> tuple[list[_RunCursor], _RunCursor]:
        """The run whose rows in memory end first, after those that have rows before that end."""
        order = self._sorted(concat_rows([cursor.ends for cursor in cursors])).order.tolist()
        stop = next(place for place, row in enumerate(order) if row % 2)
        return [cursors[row // 2] for row in sorted(order[:stop])], cursors[order[stop] // 2]

    def _step(self, cursors: list[_RunCursor], limit: _RunCursor) -> Iterator[SortedChunk]:
        """Every row up to the last of ``limit``. No row that is still on disk comes before it."""
        rows = concat_rows([cursor.rows for cursor in cursors])
        edges = np.cumsum([len(cursor.rows) for cursor in cursors])
        last = next(edge for edge, c in zip(edges, cursors, strict=True) if c is limit) - 1
        whole = self._sorted(rows)
        order = whole.order[: np.flatnonzero(whole.order == last)[0] + 1]
        taken = np.bincount(np.searchsorted(edges, order, side="right"), minlength=len(cursors))
        for cursor, count in zip(cursors, taken.tolist(), strict=True):
            cursor.advance(count)
        return self._cut(whole._replace(order=order))
