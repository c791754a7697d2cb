"""Run a segment's steps ahead of its fused loop, as far as the last that has ``concurrency``.

The loop still takes one input record after another, and its first step hands it what has been made
from that record: outputs, counts and any error. So errors, skipping and counters need no other
rules than those of the plain loop.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from mr_dag.input.base import Block
from mr_dag.records.object_sizes import size_of
from mr_dag.task.calls.items import Failed, Item, Marker, Origin, copied, move, outputs_of
from mr_dag.task.calls.serial import is_concurrent, serial
from mr_dag.task.calls.window import CallWindow
from mr_dag.task.context import TaskContext
from mr_dag.task.pipeline.collector import EmitSpec, OutputCollector
from mr_dag.task.pipeline.outputs import Batch
from mr_dag.task.program import Step

#: About what a marker and its origin take.
_MARKER_BYTES = 500


@dataclass(slots=True)
class _BlockStart(Marker):
    block: Block
    records: list[Any]


class _RecordEnd(Marker):
    __slots__ = ()


class LookaheadCollector(OutputCollector):
    def __init__(
        self, context: TaskContext, segment: int, steps: Sequence[Step], emit_spec: EmitSpec
    ) -> None:
        #: How many of the steps run ahead.
        self._ahead = max(n for n, step in enumerate(steps, 1) if is_concurrent(context, step))
        self._origin = Origin()
        self._failed_step = 0
        super().__init__(context, segment, steps, emit_spec)

    def run(self, blocks: Iterator[tuple[Block, list[Any]]]) -> Iterator[Batch]:
        items = self._inputs(blocks)
        for index, step in enumerate(self._steps[: self._ahead]):
            if is_concurrent(self._context, step):
                items = CallWindow(self._context, step, index).through(items)
            else:
                items = self._through(serial(self._context, step), index, items)
        # The loop pulls these from within a step, but what the input raises is not that step's.
        self._items = self._context.unhidden(item for item in items if not item.origin.skipped)
        for _, start in self._items:
            yield from self.feed(start.block, start.records)
        yield from self.flush()

    def failed(self, error: BaseException, mark: int) -> None:
        super().failed(error, mark)
        self._origin.skipped = True

    def _fusable(self, steps: Sequence[Step]) -> list[Step]:
        return [Step("flat_map", self._made_from), *super()._fusable(steps[self._ahead :])]

    def _step_at(self, fused_index: int) -> int:
        if fused_index == 0:
            return self._failed_step
        return fused_index if fused_index < 0 else fused_index - 1 + self._ahead

    def _inputs(self, blocks: Iterator[tuple[Block, list[Any]]]) -> Iterator[Item]:
        positions = count(self.first)
        # A reducer's values are a stream, which cannot be measured and is used up at once.
        keyed = self._steps[0].role == "reducer"
        for block, records in blocks:
            self.settle()  # What an earlier segment has counted belongs to none of these records.
            yield Item(Origin(), _BlockStart(_MARKER_BYTES, block, records))
            for record, position in zip(records, positions, strict=False):
                if position not in self.avoid:
                    size = _MARKER_BYTES + size_of(record[0] if keyed else record)
                    yield Item(origin := Origin(), record)
                    yield Item(origin, _RecordEnd(size))

    def _through(self, step: Step, index: int, items: Iterator[Item]) -> Iterator[Item]:
        """A step that makes one call at a time, in the task's own thread."""
        for item in items:
            origin, record = item
            if isinstance(record, Marker):
                yield item
                continue
            try:
                arguments = record if step.role == "reducer" else (record,)
                for value in outputs_of(step.role, record, step.function(*arguments)):
                    move(self.counts, origin.counts)
                    yield Item(origin, copied(value))
                    if origin.skipped:
                        break
            except (Exception, SystemExit) as error:
                move(self.counts, origin.counts)
                yield Item(origin, Failed(_MARKER_BYTES, error, index))
            move(self.counts, origin.counts)

    def _made_from(self, record: Any) -> Iterator[Any]:
        for origin, value in self._items:
            self._origin = origin
            move(origin.counts, self.counts)
            if isinstance(value, _RecordEnd):
                return
            if isinstance(value, Failed):
                self._failed_step = value.step
                raise value.error
            yield value
            # The next pull may run steps for later records, whose counts must stay apart.
            move(self.counts, origin.counts)
