"""A join whose right side is sent whole to every task, so that the left is not shuffled."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mr_dag.errors import UserCodeError
from mr_dag.operators.join_table import JoinTable
from mr_dag.operators.merge_join import JoinInput, Side, alone
from mr_dag.operators.merged_rows import ColumnNames
from mr_dag.protocol.counters import JOIN_MATCHED
from mr_dag.records import frames
from mr_dag.records.columns import Column, Rows, rows_of
from mr_dag.task.context import TaskContext
from mr_dag.task.pipeline.pipeline import StepPipeline
from mr_dag.task.program import StageOutput
from mr_dag.task.slot_cache import built_once


def _table(context: TaskContext) -> JoinTable:
    return built_once(context, 1, lambda: JoinTable(_right_side(context)))


def _right_side(context: TaskContext) -> Iterator[Rows]:
    before = context.input_bytes
    for rows in context.fetch(1, 0):
        if context.input_bytes - before > 2 * context.buffer_bytes:
            raise UserCodeError(
                f"The right side of a broadcast join is over {2 * context.buffer_bytes:,} bytes. "
                "Drop broadcast=True, or raise task_memory."
            )
        yield rows


@dataclass(frozen=True)
class MatchesOutput(StageOutput):
    """Notes which groups of the broadcast side this task's left records match."""

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        table, left_names = _table(context), ColumnNames()
        matched = np.zeros(len(table.counts), bool)
        for rows in left_names.taken_from(context.fetch(0, 0, share=1.0)):
            matched[table.find(rows["key"])] = True
        file = context.open_output(1)
        frames.write(file, 0, rows_of(matched=pa.array(matched)))
        frames.write(file, 0, left_names.rows())


@dataclass(frozen=True)
class BroadcastJoinInput(JoinInput):
    """Needs the left records, the right side and, to keep unmatched right records, the matches."""

    #: The left side's last task, whose reader gives the unmatched right records.
    last_task: int

    def counts_tasks(self) -> bool:
        return self.how in ("right", "outer")

    def _joined(self, context: TaskContext, names: Mapping[Side, ColumnNames]) -> Iterator[Column]:
        table = _table(context)
        names["right"].names |= table.names.names
        context.count(JOIN_MATCHED["left"], 0)
        # This task's own names must not come before those of earlier tasks, which follow below.
        for rows in ColumnNames().taken_from(context.fetch(0, 0, share=1.0)):
            found = table.find(rows["key"])
            context.count(JOIN_MATCHED["left"], int((found >= 0).sum()))
            yield from table.joined(rows["value"], found, self.how)
        if self.how in ("right", "outer") and context.first_map(0) == self.last_task:
            matched = np.zeros(len(table.counts), bool)
            for rows in names["left"].taken_from(context.fetch(2, 0)):
                matched |= rows["matched"].to_numpy(zero_copy_only=False)
            yield from alone(table.records.filter(np.repeat(~matched, table.counts)), "right")
