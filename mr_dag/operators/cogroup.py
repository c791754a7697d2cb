"""``cogroup``: each key with the records that either side has for it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mr_dag.input.base import Block
from mr_dag.operators.matches import Matches
from mr_dag.operators.merge_join import SIDES, grouped_sides
from mr_dag.records.columns import Column, Ints, concat_rows, tuples
from mr_dag.shuffle.groups import Groups
from mr_dag.task.context import TaskContext
from mr_dag.task.pipeline.blocks import column_blocks
from mr_dag.task.program import StageInput


@dataclass(frozen=True)
class CoGroupInput(StageInput):
    def blocks(self, context: TaskContext, columnar: bool) -> Iterator[Block]:
        return column_blocks(context, self._triples(context))

    def _triples(self, context: TaskContext) -> Iterator[Column]:
        matches = Matches(context)
        sides = {side: context.fetch_shuffled(need) for need, side in enumerate(SIDES)}
        for group in grouped_sides(context, sides):
            if not isinstance(group, Groups):
                rows = concat_rows(list(group.chunks))
                group = Groups(group.keys, rows, np.array([0, len(rows)]))
            is_left = group.rows["is_left"].to_numpy(zero_copy_only=False)
            lefts = np.add.reduceat(is_left, group.edges[:-1], dtype=np.int64)
            rights = np.diff(group.edges) - lefts
            matches.add(lefts, rights, (lefts > 0) & (rights > 0))
            left = _lists(group.rows["left"].filter(is_left), lefts)
            yield tuples([group.keys, left, _lists(group.rows["right"].filter(~is_left), rights)])


def _lists(records: Column, lengths: Ints) -> Column:
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype(np.int32), records)
