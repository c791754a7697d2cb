"""What the parts of one attempt share: its input, scratch files, counters and results."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from operator import itemgetter
from pathlib import Path

from mr_dag.errors import UserCodeError
from mr_dag.protocol.counters import UNCOMBINED_KEYS, UNCOMBINED_OUTPUT_BYTES
from mr_dag.protocol.record_id import RecordId
from mr_dag.protocol.reports import Counters, Failure, FetchError, KeyKind, Skipped, Success
from mr_dag.records import buckets, frames, map_file, merged_file
from mr_dag.records.columns import Column, Ints, Rows, concat
from mr_dag.shipping import withheld
from mr_dag.task.assignment import Assignment, Fetcher
from mr_dag.task.failures import Fault
from mr_dag.task.key_counts import KeyCounts
from mr_dag.task.pipeline.column_picker import ColumnPicker
from mr_dag.task.program import Program
from mr_dag.task.progress import ProgressMeter
from mr_dag.task.user_context import Context, Scope

MOST_COUNTERS = 10_000
#: A position is a record's index among the inputs of one of the task's segments, above which
#: lies the segment's number.
SEGMENT_SHIFT = 40
#: The counter that shows that a replay has found its record.
REPLAYED = "mr.replayed"
_FEW = 5
#: The share of a reduce task's progress that fetching stands for.
FETCH_SHARE = 0.2


class TaskContext:
    def __init__(
        self,
        program: Program,
        assignment: Assignment,
        fetcher: Fetcher,
        avoid: dict[int, Failure | None],
        whole_rows: bool = False,
    ) -> None:
        self.program = program
        #: The source must give every field, since a record is to be shown or debugged.
        self.whole_rows = whole_rows or program.replay is not None
        #: The source is leaving out the fields that the job does not read.
        self.partial_rows = False
        #: The positions of records that are known to fail, with how; ``None`` for a crash.
        self.avoid = avoid
        self.is_careful = bool(program.max_bad_records or avoid or assignment.launch.watch)
        self.assignment = assignment
        self.fetcher = fetcher
        self.id = assignment.launch.attempt
        self.stage = program.stages[self.id.stage].branches[assignment.launch.branch]
        self.replaying = bool(program.replay and program.replay.stage == self.id.stage)
        #: Names the task's input in errors.
        self.input_name = f"partition {self.id.task} of stage {self.id.stage}"
        self.scope = Scope(
            Context(
                self.stage.phase,
                program.first_task + self.id.task,
                self.id.attempt,
                assignment.host,
                assignment.launch.worker,
            )
        )
        #: What one buffer may hold. Sorting it takes a copy and indices, and others fill meanwhile.
        self.buffer_bytes = min(assignment.memory // 4, 1 << 29)
        self.meter = ProgressMeter()
        self.cleanup = ExitStack()
        #: Tears down the user's functions, after whatever is added later to end their calls.
        self.set_ups = ExitStack()
        self.counters: defaultdict[str, int | float] = defaultdict(int)
        self.skipped: list[Skipped] = []
        self.key_kinds: set[KeyKind] = set()
        self.column_pickers: list[ColumnPicker] = []
        self.input_bytes = 0
        self.output_bytes = 0
        self.result = b""
        self.matched = b""
        self.reduced_keys = KeyCounts()
        self.combined_keys = KeyCounts()
        #: That of each of the hottest ``combined_keys``.
        self.key_partitions: dict[str, int] = {}
        self._output: map_file.MapFileWriter | None = None
        self._spills = 0
        self._hidden: BaseException | None = None
        self.path = Path(map_file.path(assignment.scratch, self.id))
        #: Holds the body of the task's entry in the cache, unless its map output does.
        self.copy_path = Path(f"{self.path}.copy")
        #: The sink is to copy its files there.
        self.copies_parts = False
        #: What the task makes depends on its place among the tasks of its stage.
        self.asked_place = False

    def count(self, name: str, amount: int | float) -> None:
        self.counters[name] += amount

    def count_in_phase(self, name: str, amount: int) -> None:
        self.counters[f"mr.{self.stage.phase}.{name}"] += amount

    def settle(self) -> None:
        """Accept what user code has counted so far."""
        counts = self.scope.counts
        while counts:
            name, amount = counts.popitem()
            self.counters[name] += amount
        if len(self.counters) > MOST_COUNTERS:
            raise UserCodeError(f"A task may have at most {MOST_COUNTERS:,} counters.")

    def live_counters(self) -> Counters:
        counters = dict(self.counters)
        for name, amount in dict(self.scope.counts).items():
            counters[name] = counters.get(name, 0) + amount
        return counters

    def create_picker(self, step: str, names: tuple[str, ...]) -> ColumnPicker:
        """The task reports which of ``names`` its rows have, unless it replays a single record."""
        picker = ColumnPicker(step, names)
        if not self.program.replay:
            self.column_pickers.append(picker)
        return picker

    def record_id(self, position: int) -> str:
        program = self.program
        task, cached = program.first_task + self.id.task, int(program.cache is not None)
        numbers = program.slots, self.id.stage, task, position, cached
        return str(RecordId(*numbers, program.input_digest))

    def replayed_index(self, segment: int) -> int | None:
        """The index of the one record that this segment is to run, if there is one."""
        replay = self.program.replay
        if self.replaying and replay and replay.position >> SEGMENT_SHIFT == segment:
            return replay.position - (segment << SEGMENT_SHIFT)
        return None

    def locate_combined_keys(self, partition_of: Callable[[Column], Ints]) -> None:
        def locate(names: list[str]) -> None:
            keys = concat([self.combined_keys.keys[name] for name in names])
            self.key_partitions.update(zip(names, partition_of(keys).tolist(), strict=True))

        names = [name for name, _ in self.combined_keys.hottest]
        try:
            if names:
                locate(names)
        except Fault:  # A combiner may have dropped a key, which a partitioner need not know.
            for name in names:
                with suppress(Fault):
                    locate([name])

    def fetch(self, need: int, partition: int, share: float = 0.0) -> Iterator[Rows]:
        """A partition of the outputs that a need names, in task order.

        ``share`` is how much of the task's progress the bytes stand for.
        """
        return self._fetch(need, range(partition, partition + 1), share)

    def fetch_shuffled(self, need: int = 0, share: float = FETCH_SHARE) -> Iterator[Rows]:
        """The partitions that the master has given this task. Each one's rows come in map order."""
        return self._fetch(need, range(*self.assignment.launch.reads[need].partitions), share)

    def _fetch(self, need: int, partitions: range, share: float) -> Iterator[Rows]:
        for rows in merged_file.in_map_order(self._arrivals(need, partitions, share)):
            if rows.schema.names != ["name"]:  # A join's column names are no records.
                self.count_in_phase("input_records", len(rows))
            yield rows
        self.meter.total = self.input_bytes

    def _arrivals(self, need: int, partitions: range, share: float) -> Iterator[tuple[int, Rows]]:
        outputs, before = self.assignment.inputs[need], self.input_bytes
        for output, frame in self.fetcher.fetch(outputs, partitions):
            try:
                whole = frames.decode(frame)
            except OSError as error:
                raise FetchError(output, str(error)) from error
            if (rows := buckets.within(whole, partitions)) is None:
                self.meter.beat()
                continue
            size = len(frame) if rows is whole else len(frame) * len(rows) // len(whole)
            self.input_bytes += size
            reached = output.attempt.task - outputs[0].attempt.task + 1
            self.meter.total = before + (self.input_bytes - before) * len(outputs) // reached
            self.meter.advance(size * share)
            yield output.attempt.task, rows

    def first_map(self, need: int) -> int:
        """The number, in its own stage, of the first map that this task reads."""
        self.asked_place = True
        return self.assignment.launch.reads[need].maps[0]

    def open_output(self, partitions: int) -> map_file.MapFileWriter:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._output = map_file.MapFileWriter(str(self.path), partitions)
        self.cleanup.callback(self._output.close)
        return self._output

    def open_spill(self) -> tuple[Path, map_file.MapFileWriter]:
        """A scratch file of one partition, which is removed when the attempt ends."""
        self._spills += 1
        self.count_in_phase("spills", 1)
        path = Path(f"{self.path}.{self._spills}")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.cleanup.callback(path.unlink, missing_ok=True)
        file = map_file.MapFileWriter(str(path), 1)
        self.cleanup.callback(file.close)
        return path, file

    def unhidden[T](self, items: Iterator[T]) -> Iterator[T]:
        """Items for user code to pull, whose errors fail the attempt even if it catches them."""
        try:
            yield from items
        except Exception as error:
            self._hidden = error
            raise

    def raise_hidden(self) -> None:
        if self._hidden:
            raise self._hidden

    def success(self) -> Success:
        self.raise_hidden()
        withheld.raise_if_used()
        self.settle()
        digest, heavy = 0, []
        if self._output:
            digest = self._output.finish()
            self.output_bytes = self._output.size
            heavy = heapq.nlargest(_FEW, enumerate(self._output.sizes), key=itemgetter(1))
        self.count_in_phase("input_bytes", self.input_bytes)
        self.count_in_phase("output_bytes", self.output_bytes)
        self.count_in_phase("spills", 0)
        if UNCOMBINED_KEYS in self.counters:
            self.count(UNCOMBINED_OUTPUT_BYTES, self.output_bytes)
        return Success(
            counters=dict(self.counters),
            digest=digest,
            input_bytes=self.input_bytes,
            output_bytes=self.output_bytes,
            heavy=tuple(heavy),
            hot_keys=self.reduced_keys.hottest,
            combined_keys=tuple(
                (key, values, self.key_partitions.get(key))
                for key, values in self.combined_keys.hottest
            ),
            combined_values=self.combined_keys.total,
            skipped=tuple(self.skipped),
            key_kinds=frozenset(self.key_kinds),
            result=self.result,
            matched=self.matched,
            named_columns=tuple(c for p in self.column_pickers for c in p.get_named_columns()),
        )
