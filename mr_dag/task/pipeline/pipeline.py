"""A task's records on their way through its steps, in the form that the stage's output asks for.

Steps that take whole batches or partitions cut the way into segments. Within a segment the
per-record steps run as one fused loop.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from mr_dag.errors import OutputError, UserCodeError
from mr_dag.input.base import Block, ListBlock, Position
from mr_dag.nodes import name_of
from mr_dag.output.formats.parquet.arrays import strict_array
from mr_dag.records.columns import Column, Rows, portable
from mr_dag.records.row_sizes import small_parts
from mr_dag.task.calls.lookahead import LookaheadCollector
from mr_dag.task.calls.serial import is_concurrent
from mr_dag.task.context import REPLAYED, TaskContext
from mr_dag.task.pipeline.batches import mapped
from mr_dag.task.pipeline.blocks import ColumnBlock, as_batch, column_blocks, numbered
from mr_dag.task.pipeline.collector import CACHED_RECORDS, EmitSpec, OutputCollector
from mr_dag.task.pipeline.outputs import Batch
from mr_dag.task.program import Step

_BATCH_ROWS = 1 << 16
#: Python refuses a function with more than twenty nested blocks.
MAX_FUSED_STEPS = 14


class StepPipeline(NamedTuple):
    context: TaskContext
    #: Gives the blocks, told whether they will be asked for Arrow data.
    open: Callable[[bool], Iterator[Block]]
    steps: tuple[Step, ...] = ()
    segment: int = 0

    def then(self, *steps: Step) -> StepPipeline:
        pipeline = self
        for step in steps:
            if step.role == "map_batches":
                pipeline = pipeline._through_batches(step)
            elif step.role == "map_partitions":
                pipeline = pipeline._through_partition(step)
            elif step.role == "columns":
                pipeline = pipeline._through_columns(step)
            else:
                pipeline = pipeline._cut() if len(pipeline.steps) == MAX_FUSED_STEPS else pipeline
                pipeline = pipeline._replace(steps=(*pipeline.steps, step))
        return pipeline

    def emit(self, emit_spec: EmitSpec) -> Iterator[Batch]:
        """Batches of Python objects. Each is emptied when the next is asked for."""
        concurrent = any(is_concurrent(self.context, step) for step in self.steps)
        collector = LookaheadCollector if concurrent else OutputCollector
        run = collector(self.context, self.segment, self.steps, emit_spec)
        blocks = self._blocks(run, columnar=False)
        batches = run.run((block, self._counted(block.records())) for block in blocks)
        return run.flush_before_error(batches)

    def emit_or_columns(
        self,
        emit_spec: EmitSpec,
        convert: Callable[[Block], Any] = lambda block: block.column(),
        fallback: Step | None = None,
    ) -> Iterator[Batch | Any]:
        """As ``emit``, but a block that no step must see comes as Arrow data, if it has any.

        ``fallback`` is one more step, for the records that do not come that way.
        """
        extra = (fallback,) if fallback else ()
        if self.steps or self.context.replayed_index(self.segment) is not None:
            yield from self.then(*extra).emit(emit_spec)
            return
        run = OutputCollector(self.context, self.segment, extra, emit_spec)
        yield from run.flush_before_error(self._iter_batches_or_columns(run, convert))

    def _iter_batches_or_columns(
        self, run: OutputCollector, convert: Callable[[Block], Any]
    ) -> Iterator[Batch | Any]:
        for block in self._blocks(run, columnar=True):
            data = convert(block)
            if data is None:
                yield from run.feed(block, self._counted(block.records()))
                continue
            yield from run.flush()
            run.first += len(self._counted(data))
            if len(data):
                yield data if isinstance(data, pa.RecordBatch) else portable(data)
        yield from run.flush()

    def columns(self, wanted: int | None = None) -> Iterator[Column]:
        """``wanted`` keeps the steps from running far ahead of a reader that stops early."""
        for item in self.emit_or_columns(EmitSpec(most=wanted) if wanted else EmitSpec()):
            yield item.value_column() if isinstance(item, Batch) else item

    def _blocks(self, run: OutputCollector, columnar: bool) -> Iterator[Block]:
        wanted = self.context.replayed_index(self.segment)
        if wanted is None:
            yield from self.open(columnar)
            return
        for block in self.open(columnar):
            records = block.records()
            if wanted < len(records):
                run.first += wanted
                self.context.count(REPLAYED, 1)
                position = block.position(wanted)
                yield ListBlock(records[wanted : wanted + 1], lambda _: position)  # noqa: B023
                return
            wanted -= len(records)
            run.first += len(records)

    def _counted(self, records: Any) -> Any:
        if not self.segment:
            for name in self.context.stage.input.counters:
                self.context.count(name, len(records))
        return records

    def _through_batches(self, step: Step) -> StepPipeline:
        def blocks(columnar: bool) -> Iterator[Block]:
            made = 0
            for array in mapped(self.context, step, self._batches(step)):
                for part in [array] if columnar else small_parts(array):
                    yield ColumnBlock(part, numbered(self._output_of(step), made))
                    made += len(part)

        return StepPipeline(self.context, blocks, (), self.segment + 1)

    def _batches(self, step: Step) -> Iterator[Rows]:
        emit_spec = EmitSpec(most=_BATCH_ROWS)
        for item in self.emit_or_columns(emit_spec, lambda block: block.batch()):
            if isinstance(item, Batch):
                item = as_batch(_inferred(item.objects(), step.source_type))
            yield item

    def _through_partition(self, step: Step) -> StepPipeline:
        def whole(columnar: bool) -> Iterator[Block]:
            batches = self.context.unhidden(self.emit(EmitSpec(most=CACHED_RECORDS)))
            records = chain.from_iterable(map(Batch.objects, batches))
            yield ListBlock([records], lambda _: Position(self.context.input_name, "as a whole"))

        return StepPipeline(self.context, whole, (step,), self.segment + 1)._cut()

    def _through_columns(self, step: Step) -> StepPipeline:
        def blocks(columnar: bool) -> Iterator[Block]:
            return column_blocks(self.context, step.function(self))

        return StepPipeline(self.context, blocks, (), self.segment + 1)

    def _cut(self) -> StepPipeline:
        """The same records, at the start of a new segment."""

        def blocks(columnar: bool) -> Iterator[Block]:
            made = 0
            for batch in self.emit(EmitSpec()):
                locate = numbered(self._output_of(self.steps[-1]), made)
                block = ListBlock(batch.objects()[:], locate)
                block.content = batch.size
                yield block
                made += len(batch.values)

        return StepPipeline(self.context, blocks, (), self.segment + 1)

    def _output_of(self, step: Step) -> str:
        return f"the output of {name_of(step.function)} for {self.context.input_name}"


def _inferred(records: list[Any], source_type: pa.DataType | None) -> Column:
    try:
        return strict_array("record", records, source_type)
    except OutputError as error:
        raise UserCodeError(f"The records for map_batches make no Arrow table: {error}") from None
