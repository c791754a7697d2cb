"""Keep a key's values out of memory, for the reducers that need all of them.

No row of the shuffle holds a long list, and the reduce side sorts a hot key's values on disk.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from mr_dag.records import frames
from mr_dag.records.columns import Column, Rows, rows_of, tuples
from mr_dag.records.row_sizes import cuts, row_bytes
from mr_dag.shuffle.external_sort import Sorter, frame_bytes
from mr_dag.task.context import TaskContext


def in_short_rows(context: TaskContext, rows: Rows, places: Sequence[int]) -> Iterator[Rows]:
    """The same partial results, with each long list at these places cut into rows of its own.

    A merge of sorted runs holds a row from each run, so a row must be no larger than its frames.
    """
    most = frame_bytes(context)
    partials = rows["value"].flatten()
    for place in places:
        lists = partials[place]
        long = row_bytes(lists) > most
        if not long.any():
            continue
        partials[place] = lists.take(pa.array(np.arange(len(lists)), mask=long))
        for row in np.flatnonzero(long):
            values = lists.slice(row, 1).flatten()
            starts = [part.start for part in cuts(row_bytes(values), most, len(values))]
            pieces = [pa.nulls(len(starts), partial.type) for partial in partials]
            pieces[place] = pa.ListArray.from_arrays([*starts, len(values)], values)
            yield rows_of(key=rows["key"].take(np.full(len(starts), row)), value=tuples(pieces))
    yield rows_of(key=rows["key"], value=tuples(partials))


class SpilledValues:
    """The values of one key, on disk. Add them all, read them sorted any number of times, close."""

    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self._path, self._file = context.open_spill()
        self.count = 0

    def add(self, values: Column) -> None:
        if len(values):
            self.count += len(values)
            frames.write(self._file, 0, rows_of(key=values), frame_bytes(self._context))

    def sorted(self) -> Iterator[Column]:
        for rows in frames.read(str(self._sorted_path)):
            self._context.meter.beat()
            yield rows["key"]

    def close(self) -> None:
        self._sorted_path.unlink()

    @cached_property
    def _sorted_path(self) -> Path:
        self._file.finish()
        sorter = Sorter(self._context)
        path = sorter.spill(sorter.sort(frames.read(str(self._path)), share=0))
        self._path.unlink()
        return path
