"""Number a dataset's records across its tasks, for ``limit``, ``sample`` and ``shuffle``.

A record's number does not depend on how the input was split, so neither does what these choose.
The records wait on their hosts' disks while one task adds up how many each task has.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mr_dag.input.base import Block
from mr_dag.records import frames
from mr_dag.records.columns import Column, Ints, rows_of
from mr_dag.task.context import TaskContext
from mr_dag.task.pipeline.blocks import column_blocks
from mr_dag.task.pipeline.pipeline import StepPipeline
from mr_dag.task.program import StageInput, StageOutput

_RECORDS, _COUNT = 0, 1


@dataclass(frozen=True)
class CountedOutput(StageOutput):
    """Leaves a task's records on disk, and their count. It stops once it has ``limit``."""

    limit: int | None

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        file = context.open_output(2)
        count = 0
        for records in pipeline.columns(self.limit) if self.limit != 0 else ():
            records = records if self.limit is None else records[: self.limit - count]
            frames.write(file, _RECORDS, rows_of(value=records))
            count += len(records)
            if count == self.limit:
                break
        context.count_in_phase("output_records", count)
        frames.write(file, _COUNT, rows_of(count=pa.array([count])))


@dataclass(frozen=True)
class OffsetsOutput(StageOutput):
    """The number of each task's first record, and last the number of all records."""

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        counts = [rows["count"][0].as_py() for rows in context.fetch(0, _COUNT)]
        frames.write(context.open_output(1), 0, rows_of(offset=pa.array(np.cumsum([0, *counts]))))


class NumberedRecords:
    """A task's records. It needs its ``CountedOutput``, and then the ``OffsetsOutput``."""

    def __init__(self, context: TaskContext) -> None:
        self._context = context
        offsets = np.concatenate([rows["offset"] for rows in context.fetch(1, 0)])
        self.first, self.total = int(offsets[context.first_map(0)]), int(offsets[-1])

    def __iter__(self) -> Iterator[tuple[Ints, Column]]:
        first = self.first
        for rows in self._context.fetch(0, _RECORDS, share=1.0):
            yield np.arange(first, first + len(rows)), rows["value"]
            first += len(rows)


@dataclass(frozen=True)
class LimitInput(StageInput):
    limit: int

    def blocks(self, context: TaskContext, columnar: bool) -> Iterator[Block]:
        numbered = NumberedRecords(context)
        batches = numbered if numbered.first < self.limit else ()
        kept = (records[: max(0, self.limit - numbers[0])] for numbers, records in batches)
        return column_blocks(context, kept)
