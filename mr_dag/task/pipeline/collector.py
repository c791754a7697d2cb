"""Drive a fused loop over blocks: buffer what it emits, and deal with the records that fail."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from operator import length_hint
from typing import Any, NamedTuple

from msgspec.structs import replace

from mr_dag.errors import Error
from mr_dag.input.base import Block
from mr_dag.nodes import name_of
from mr_dag.protocol.reports import Failure
from mr_dag.records.display import format_record, redact_message
from mr_dag.records.object_sizes import OBJECT_BYTES
from mr_dag.records.snapshot import ATOMS, snapshot
from mr_dag.task import pairs
from mr_dag.task.calls.serial import serial
from mr_dag.task.context import SEGMENT_SHIFT, TaskContext
from mr_dag.task.failures import Fault, user_failure
from mr_dag.task.pipeline import codegen, fast_path
from mr_dag.task.pipeline.error_location import explained
from mr_dag.task.pipeline.outputs import Batch
from mr_dag.task.program import Step
from mr_dag.task.skipping import Restart, RestartWhole, is_skippable, skip

#: Python reads a batch of this many records back faster, since it is in the processor's cache.
CACHED_RECORDS = 2048
_BATCH_BYTES = 1 << 22
#: What a record is taken to cost beyond the parts that the loop measures.
_RECORD_BYTES = OBJECT_BYTES * 3 // 2
#: A fast path takes milliseconds to compile. So it is for more records than this, and is replaced
#: only so often.
_FEW_RECORDS, _MOST_FAST_PATHS = 128, 4


class EmitSpec(NamedTuple):
    """What a loop does with the records that come out of its last step."""

    shape: codegen.Shape = "records"
    #: The key function or ``order_by``.
    last: Callable[[Any], Any] | None = None
    #: Fixes a record as it is now.
    snapshot: Callable[[Any], Any] = snapshot
    #: The classes that need no snapshot. For ``dict``, see ``PartWriter.plain``.
    atoms: frozenset[type] = ATOMS
    #: The most records in a batch.
    most: int = 32_768
    #: About the most memory that they take.
    size: int = _BATCH_BYTES


class OutputCollector:
    def __init__(
        self, context: TaskContext, segment: int, steps: Sequence[Step], emit_spec: EmitSpec
    ) -> None:
        self._context = context
        self._segment = segment
        self._steps = steps
        self._emit_spec = emit_spec
        self._careful = context.is_careful
        #: The steps as the loop calls them.
        self._fused = self._fusable(steps)
        #: Every record that comes out is one of a block's own, which no user code holds.
        self._filters_only = all(step.role == "filter" for step in steps)
        self._copier: codegen.Copier = "nobody" if self._filters_only else "snapshot"
        if emit_spec.snapshot is not snapshot:
            self._copier = "dict sink" if dict in emit_spec.atoms else "sink"
        self._paired = emit_spec.shape in codegen.PAIRED
        self._usual = fast_path.Usual()
        self._fast_paths = 0
        #: Some of the latest outputs took no fast path.
        self._missed = True

        # The generated loop reads these.
        self.keys: list[Any] = []
        self.orders: list[Any] = []
        self.values: list[Any] = []
        #: A batch is full when its large parts have used up ``room``, or has ``limit`` records.
        self.budget = self.room = min(emit_spec.size, context.buffer_bytes)
        self.limit = max(1, min(emit_spec.most, self.budget // _RECORD_BYTES))
        self.atoms, self.snapshot = emit_spec.atoms, emit_spec.snapshot
        #: The list that has an item for each output.
        self.tally = self.values if emit_spec.shape == "records" else self.keys
        #: As in ``Batch``.
        self.starts: list[int] = []
        #: All of the batch so far has taken the fast path.
        self.alike = False
        self.first = segment << SEGMENT_SHIFT
        self.position = context.fetcher.position
        self.avoid = context.avoid
        self.counts, self.settle = context.scope.counts, context.settle
        context.meter.moving.append(self.tally)

    def run(self, blocks: Iterator[tuple[Block, list[Any]]]) -> Iterator[Batch]:
        """Run all of these blocks, each given with its records."""
        for block, records in blocks:
            yield from self.feed(block, records)
        yield from self.flush()

    def flush_before_error[T](self, batches: Iterator[T]) -> Iterator[T | Batch]:
        """Yield ``batches``. If they raise, an output that stops early first gets the buffer."""
        try:
            yield from batches
        except Fault, Error:
            if self._context.stage.output.stops_early():
                self.alike = False  # The loop has not saved it.
                yield from self.flush()
            raise

    def feed(self, block: Block, records: list[Any]) -> Iterator[Batch]:
        """Run a block's records, and give the batches that fill meanwhile."""
        self._block, self._records, self._cursor = block, records, iter(records)
        if not self._segment:
            self._context.meter.follow(self._cursor, len(records))
        # The reader has measured its own records already, and in bulk.
        content = block.content if self._filters_only else None
        measures = content is None or self._paired
        if self._missed and self._fast_paths < _MOST_FAST_PATHS and len(records) > _FEW_RECORDS:
            yield from self._run_loop(islice(self._cursor, 2 * fast_path.SAMPLE), measures)
            self._choose_fast_path(measures)
        yield from self._run_loop(self._cursor, measures)
        self.settle()
        self.first += len(records)
        self.room -= content or 0
        if self.room <= 0:
            yield from self.flush()

    def _run_loop(self, records: Iterator[Any], measures: bool) -> Iterator[Batch]:
        roles, shape = tuple(map(_loop_role, self._fused)), self._emit_spec.shape
        self._loop = codegen.fuse(roles, shape, self._copier, self._careful, measures, self._usual)
        functions = (step.function for step in self._fused)
        for _ in self._loop.function(records, self, self._emit_spec.last, *functions):
            in_hand, self.position[0] = self.position[0], -1
            yield from self.flush()
            self.position[0] = in_hand
        self.position[0] = -1

    def _choose_fast_path(self, measures: bool) -> None:
        names = codegen.measured(self._emit_spec.shape, measures)
        if not names or len(self.tally) < fast_path.SAMPLE:
            return
        self.values[:] = self._batch().snapshots()
        lists = {"key": self.keys, "order": self.orders, "value": self.values}
        usual = fast_path.usual_of({name: lists[name] for name in names}, self._paired)
        if usual != self._usual:
            self._usual, self.alike = usual, False
            self._fast_paths += 1
        self.starts[:] = range(len(self.values)) if usual.runs else ()
        self._missed = False

    def latest_position(self) -> int:
        """That of the record which the loop took last."""
        return self.first + self._index()

    def flush(self) -> Iterator[Batch]:
        batch, self.room = self._batch(), self.budget
        if self.tally:
            self._context.meter.beat()
            yield batch
            self._missed, self.alike = not batch.known, True
            self._drop_from(0)

    def _batch(self) -> Batch:
        size = self.budget - self.room + len(self.tally) * _RECORD_BYTES
        known = dict(self._usual.signatures) if self.alike else {}
        return Batch(self.keys, self.orders, self.values, size, known, self.starts)

    def failed(self, error: BaseException, mark: int) -> None:
        """Skip the record in hand, whose outputs start at ``mark``, or raise."""
        self._context.raise_hidden()
        failure = self._failure(error)
        replayed = self._context.replayed_index(self._segment) is not None
        whole_task = any(step.role == "map_partitions" for step in self._steps)
        if (
            not self._context.program.max_bad_records
            or whole_task
            or replayed
            or not is_skippable(error)
        ):
            raise Fault(failure) from error
        if mark < 0:
            raise Restart(self.latest_position(), failure)
        self._drop_from(mark)
        self.counts.clear()
        self._skip(failure)

    def leave_out(self) -> None:
        """Skip the record in hand, which is known to be bad."""
        position = self.latest_position()
        names = ", ".join(name_of(step.function) for step in self._steps)
        crash = f"{self._block.position(self._index())} crashed the process twice, in {names}."
        self._skip(
            self._context.avoid[position] or self._placed(Failure("fatal", "UserCodeError", crash))
        )

    def _fusable(self, steps: Sequence[Step]) -> list[Step]:
        return [serial(self._context, step) for step in steps]

    def _step_at(self, fused_index: int) -> int:
        """The index among the segment's steps of what failed at this index of the loop's."""
        return fused_index

    def _skip(self, failure: Failure) -> None:
        if self._context.partial_rows and self._context.program.max_bad_records:
            raise RestartWhole
        index = self._index()
        record = self._records[index]
        if self._steps and self._steps[0].role == "reducer":
            record = record[0]
        text = record if isinstance(record, str) else format_record(record)
        skip(self._context, self._block.position(index), text, failure)

    def _index(self) -> int:
        return len(self._records) - length_hint(self._cursor) - 1

    def _drop_from(self, mark: int) -> None:
        kept = bisect_left(self.starts, mark) if self._usual.runs else mark
        del self.keys[mark:], self.orders[mark:], self.values[kept:], self.starts[kept:]

    def _placed(self, failure: Failure) -> Failure:
        position = self.latest_position()
        return replace(failure, position=position, record=self._context.record_id(position))

    def _failure(self, error: BaseException) -> Failure:
        assert error.__traceback__
        step_index = self._step_at(self._loop.steps_by_line[error.__traceback__.tb_lineno])
        last = (
            "order_by" if self._emit_spec.shape == "ordered pairs" else "key",
            self._emit_spec.last,
        )
        error, who = explained(error, step_index, self._steps, last)
        failure = user_failure(error, who, str(self._block.position(self._index())))
        record = self._records[self._index()]
        message, trace = (redact_message(t, record) for t in (failure.message, failure.traceback))
        return self._placed(replace(failure, message=message, traceback=trace))


def _loop_role(step: Step) -> codegen.LoopRole:
    return "pair" if step.function is pairs.pair else step.role
