"""A shuffled join, laid out by the master. A small side is held as a table, and nothing is sorted.

The master may split a partition among several tasks. Each of those reads some maps of one side, and
a copy of the other. Taken in their order, the tasks give each key's pairs as one task would: by
left record, and then by right record.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from mr_dag.nodes import How
from mr_dag.operators.join_table import JoinTable
from mr_dag.operators.matches import report_copies
from mr_dag.operators.merge_join import SIDES, MergeJoinInput, Side
from mr_dag.operators.merged_rows import ColumnNames
from mr_dag.protocol.counters import JOIN_MATCHED
from mr_dag.protocol.layouts import LEFT, RIGHT
from mr_dag.records.columns import Column, Ints, Rows, rows_of, tuples
from mr_dag.shuffle.buffer import gathered
from mr_dag.task.context import TaskContext
from mr_dag.task.slot_cache import built_once

#: The sides that may be split. A task with part of the left side cannot tell that a right record
#: has no partner; tasks with parts of the right would each give a semi join's left record.
SPLITTABLE: Mapping[How, tuple[int, ...]] = {
    "inner": (LEFT, RIGHT),
    "left": (LEFT, RIGHT),
    "right": (RIGHT,),
    "outer": (RIGHT,),
    "semi": (LEFT,),
    "anti": (LEFT,),
}
_LOOKUP_BYTES = 1 << 20


@dataclass(frozen=True)
class SplitJoinInput(MergeJoinInput):
    def _joined(self, context: TaskContext, names: Mapping[Side, ColumnNames]) -> Iterator[Column]:
        reads = context.assignment.launch.reads
        if not any(read.small for read in reads):
            return super()._joined(context, names)
        held, streamed = (LEFT, RIGHT) if reads[LEFT].small else (RIGHT, LEFT)
        table = built_once(context, held, lambda: JoinTable(context.fetch_shuffled(held, 0)))
        names[SIDES[held]].names |= table.names.names
        batches = names[SIDES[streamed]].taken_from(context.fetch_shuffled(streamed, 1))
        lookups = _Lookups(context, table, batches)
        if streamed == LEFT:
            return self._left_maps(context, table, lookups)
        if reads[RIGHT].copied:
            return self._other_keys(context, table, lookups)
        return self._right_maps(context, table, lookups)

    def _left_maps(
        self, context: TaskContext, right: JoinTable, lefts: _Lookups
    ) -> Iterator[Column]:
        for rows, found in lefts:
            context.count(JOIN_MATCHED["left"], int((found >= 0).sum()))
            yield from right.joined(rows["value"], found, self.how)

    def _right_maps(
        self, context: TaskContext, left: JoinTable, rights: _Lookups
    ) -> Iterator[Column]:
        """The keys that have one left record, or none."""
        mirrored: How = "left" if self.how in ("right", "outer") else "inner"
        for rows, found in rights:
            own = left.counts[found] <= 1
            context.count(JOIN_MATCHED["right"], int((found[own] >= 0).sum()))
            for pairs in left.joined(rows["value"].filter(own), found[own], mirrored):
                yield tuples(pairs.flatten()[::-1])

    def _other_keys(
        self, context: TaskContext, left: JoinTable, rights: _Lookups
    ) -> Iterator[Column]:
        """The keys that cannot be joined with only some of the right maps.

        A key with several left records would give its pairs in another order. And only a task
        that has seen every right map can tell that a left record has no partner.
        """
        repeated, outer = left.counts > 1, self.how in ("left", "outer")
        groups = np.repeat(np.arange(len(left.counts)), left.counts)

        def own_lefts() -> Iterator[Rows]:
            own = np.where(rights.seen, repeated, outer)[groups]
            yield rows_of(key=left.keys.take(groups[own]), value=left.records.filter(own))

        if outer or repeated.any():
            own_rights = (rows.filter(repeated[found]) for rows, found in rights)
            yield from self._merged(context, filter(len, own_lefts()), filter(len, own_rights))


class _Lookups:
    """Batches of one side, each with the group that its rows find in the table of the other."""

    def __init__(self, context: TaskContext, table: JoinTable, batches: Iterable[Rows]) -> None:
        self._context, self._table, self._batches = context, table, batches
        #: Whether each group has been found so far.
        self.seen = np.zeros(len(table.counts), bool)
        for name in JOIN_MATCHED.values():
            context.count(name, 0)

    def __iter__(self) -> Iterator[tuple[Rows, Ints]]:
        context, table = self._context, self._table
        reads = context.assignment.launch.reads
        # The task with all of the right side would count the other tasks' keys again.
        has_all = all(read.copied for read in reads)
        for rows in self._gathered():
            found = table.find(rows["key"], None if has_all else context.reduced_keys)
            self.seen[found] = True
            yield rows, found
        if any(read.copied for read in reads):
            report_copies(context, self.seen[table.groups])
        else:
            context.count(JOIN_MATCHED["right"], int(table.counts[self.seen].sum()))

    def _gathered(self) -> Iterator[Rows]:
        """A lookup may go through all of the table's keys, so it needs many more of its own."""
        size = max(_LOOKUP_BYTES, 8 * self._table.keys.nbytes)
        return gathered(self._batches, min(size, self._context.buffer_bytes))
