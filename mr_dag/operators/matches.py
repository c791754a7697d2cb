"""Count the records of a join that find a partner."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mr_dag.protocol.counters import JOIN_MATCHED
from mr_dag.records.columns import Ints
from mr_dag.task.context import TaskContext


class Matches:
    """Of a merge. Where a side is split, the records of the other are counted by the master."""

    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self._left_copied, self._right_copied = (r.copied for r in context.assignment.launch.reads)
        self._bits: list[NDArray[Any]] = []
        for name in JOIN_MATCHED.values():
            context.count(name, 0)

    def add(self, lefts: Ints, rights: Ints, matched: NDArray[Any]) -> None:
        """For each of the next keys: how many records each side has, and whether they match."""
        if not self._left_copied:
            self._context.count(JOIN_MATCHED["left"], int(lefts[matched].sum()))
        if self._right_copied and not self._left_copied:
            self._bits.append(np.repeat(matched, rights))
        else:
            self._context.count(JOIN_MATCHED["right"], int(rights[matched].sum()))

    def report(self) -> None:
        if self._bits:
            report_copies(self._context, np.concatenate(self._bits))


def report_copies(context: TaskContext, matched: NDArray[Any]) -> None:
    """Tell the master which of the records that other tasks have too found a partner here."""
    context.matched = zlib.compress(np.packbits(matched, bitorder="little").tobytes(), 1)
