"""Compute once the records that several steps read, and leave each reader's share on disk.

A reader's first steps run right here, while the records are still Python objects. So only what
they give is converted to Arrow and back, which after a filter or a mapper is far less.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from mr_dag.input.base import Block, ListBlock
from mr_dag.records import frames
from mr_dag.records.columns import Column, is_plain, rows_of, tuples, values_of
from mr_dag.records.map_file import MapFileWriter
from mr_dag.records.snapshot import Pickled, restore, snapshot
from mr_dag.task.context import REPLAYED, TaskContext
from mr_dag.task.pipeline.blocks import ColumnBlock, numbered
from mr_dag.task.pipeline.collector import EmitSpec, OutputCollector
from mr_dag.task.pipeline.outputs import Batch
from mr_dag.task.pipeline.pipeline import StepPipeline
from mr_dag.task.program import StageInput, StageOutput, Step

#: A batch is read once for each reader, so it should stay in the processor's cache.
_BATCH_RECORDS = 2048
#: The name of a frame's one column says whether its records have been Python objects.
_OBJECTS, _ARROW = "objects", "arrow"


@dataclass(frozen=True)
class FanOutOutput(StageOutput):
    #: For each partition, the steps whose output it holds. A mapper's output is its pairs.
    forks: tuple[tuple[Step, ...], ...]

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        file = context.open_output(len(self.forks))
        forks = [
            _Fork(context, pipeline.segment + 1 + partition, steps, file, partition)
            for partition, steps in enumerate(self.forks)
        ]
        spec = EmitSpec(most=_BATCH_RECORDS)
        if all(step.role == "filter" for step in pipeline.steps):
            # The loop takes no snapshot of a source's own records, unless it is given a function.
            spec = spec._replace(snapshot=partial(snapshot))
        for item in pipeline.emit_or_columns(spec):
            for fork in forks:
                fork.feed(item, is_last=fork is forks[-1])
        for fork in forks:
            fork.flush()


class _Fork:
    """Runs one reader's first steps, as a segment of the task, and writes what they give."""

    def __init__(
        self,
        context: TaskContext,
        segment: int,
        steps: tuple[Step, ...],
        file: MapFileWriter,
        partition: int,
    ) -> None:
        self._context, self._file, self._partition = context, file, partition
        self._has_steps = bool(steps)
        spec = EmitSpec("pairs" if steps and steps[-1].role == "mapper" else "records")
        self._collector = OutputCollector(context, segment, steps, spec)
        self._replayed = context.replayed_index(segment)
        self._given = 0

    def feed(self, item: Batch | Column, is_last: bool) -> None:
        if not self._has_steps:
            self._write(item)
            return
        # Each reader gets objects of its own, since its functions may change them.
        if not isinstance(item, Batch):
            records = values_of(item)
        else:
            records = item.objects() if is_last else _copies(item.values)
        first, self._given = self._given, self._given + len(records)
        if self._replayed is not None:
            if not first <= self._replayed < self._given:
                return
            self._context.count(REPLAYED, 1)
            records, first = [records[self._replayed - first]], self._replayed
            self._collector.first += first
        locate = numbered(f"the shared records of {self._context.input_name}", first)
        for batch in self._collector.feed(ListBlock(records, locate), records):
            self._write(batch)

    def flush(self) -> None:
        for batch in self._collector.flush():
            self._write(batch)

    def _write(self, item: Batch | Column) -> None:
        if not isinstance(item, Batch):
            rows = rows_of(**{_ARROW: item})
        elif item.keys:
            rows = rows_of(**{_OBJECTS: tuples([item.key_column(), item.value_column()])})
        else:
            rows = rows_of(**{_OBJECTS: item.value_column()})
        self._context.count_in_phase("output_records", len(rows))
        frames.write(self._file, self._partition, rows)


def _copies(snapshots: list[Any]) -> list[Any]:
    kinds = set(map(type, snapshots))
    if kinds == {dict}:
        return list(map(dict.copy, snapshots))
    if kinds.isdisjoint((dict, list, Pickled)):
        return snapshots
    return restore([each.copy() if type(each) in (dict, list) else each for each in snapshots])


@dataclass(frozen=True)
class ForkInput(StageInput):
    partition: int

    def blocks(self, context: TaskContext, columnar: bool) -> Iterator[Block]:
        given = 0
        for rows in context.fetch(0, self.partition, share=1.0):
            records, locate = rows[0], numbered(context.input_name, given)
            given += len(records)
            # An object that a sink cannot hold may be skipped, but not as part of a column.
            may_skip = context.program.max_bad_records and rows.schema.names == [_OBJECTS]
            if may_skip and is_plain(records.type):
                yield ListBlock(values_of(records), locate)
            else:
                yield ColumnBlock(records, locate)
