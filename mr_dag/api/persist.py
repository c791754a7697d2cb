"""Run a dataset now, and read its parts in later jobs for as long as its object lives."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from itertools import islice

import pyarrow as pa

from mr_dag.api import actions, job_defaults
from mr_dag.api.options import Options
from mr_dag.api.result import Result
from mr_dag.api.submit import Action
from mr_dag.errors import ClusterError
from mr_dag.input.base import Block, Reader, Reading
from mr_dag.nodes import Node, Persisted, in_order
from mr_dag.operators.materialize import MaterializeOutput, kept_columns
from mr_dag.plan.compiler import Target
from mr_dag.plan.stages import Plan
from mr_dag.plan.submission import Runner
from mr_dag.protocol.planning import ClusterInfo, Split
from mr_dag.records.columns import Column
from mr_dag.shipping.pickler import Definitions
from mr_dag.task.context import TaskContext
from mr_dag.task.pipeline.blocks import ColumnBlock, numbered
from mr_dag.task.pipeline.pipeline import StepPipeline
from mr_dag.task.program import StageOutput

#: A dataset that ends so long a chain of persisted ones is replicated, and its lineage dropped.
MOST_GENERATIONS = 50
_SAMPLED_RECORDS = 500


class _LocalParts:
    """Parts in a file with no name, which goes with this process however that ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._extents: dict[int, list[tuple[int, int]]] = {}
        self.close = self._file.close

    def write(self, part: int, columns: Iterable[Column]) -> int:
        """Gives the part's bytes."""
        extents = self._extents[part] = []
        for records in columns:
            extents.append((self._file.tell(), self._file.write(_pickled(records))))
        self._file.flush()
        return sum(length for _, length in extents)

    def read(self, part: int) -> Iterator[Column]:
        for offset, length in self._extents[part]:
            yield pickle.loads(os.pread(self._file.fileno(), length, offset))


class _Parts:
    """A persisted job's output, which is freed with this object."""

    def __init__(
        self, job_id: str, sizes: tuple[int, ...], home: Runner | _LocalParts, plan: Plan
    ) -> None:
        self.job_id = job_id
        self.sizes = sizes
        self.home = home
        #: What the job has read, also through earlier persisted datasets.
        self.files = list(dict.fromkeys(plan.files))
        self.input_digest = plan.input_digest

    def __deepcopy__(self, _: object) -> _Parts:
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """It counts in no fingerprint, so a script that is run again finds its earlier job."""
        return tuple, ()


#: By job id, which is all that a split can hold.
_held: weakref.WeakValueDictionary[str, _Parts] = weakref.WeakValueDictionary()


def persist(node: Node, client: object, options: Options) -> tuple[Persisted, Result]:
    if options.job_id is not None:
        raise ValueError("persist takes no job_id, since its records go with this process's object")
    earlier = (each.generation for each in in_order(node) if isinstance(each, Persisted))
    generation = (1 + max(earlier, default=0)) % MOST_GENERATIONS
    with ExitStack() as undo:
        runner = undo.enter_context(closing(actions.runner_for(client, options)))
        home: Runner | _LocalParts = runner
        output: StageOutput = MaterializeOutput()
        if options.local:
            home = undo.enter_context(closing(_LocalParts()))
            output = _LocalOutput(home)
        target = Target(node, output, "persist()", cacheable=not options.local, is_persisted=True)
        action = Action((target,), target.label, persists=True)
        plan = action.plan_to_run(runner, options, job_defaults.current().slots)
        if not generation and not options.local:
            plan.replicate()
        with actions.finished(action, plan, runner, options) as (result, _):
            won = (a for a in result.attempts if a.stage == plan.results[0] and a.outcome == "won")
            sizes = tuple(size for _, size in sorted((a.task, a.output_bytes) for a in won))
        undo.pop_all()
    parts = _held[result.job_id] = _Parts(result.job_id, sizes, home, plan)
    weakref.finalize(parts, _release, home, result.job_id, os.getpid()).atexit = False
    reader = PartsReader(result.status.fingerprint, plan.definitions, parts)
    persisted = Persisted(reader, plan.columns, generation, plan.properties, plan.max_origin_tasks)
    return persisted, result


def _release(home: Runner | _LocalParts, job_id: str, owner: int) -> None:
    def release(runner: Runner) -> None:
        with closing(runner), suppress(ClusterError):
            runner.release(job_id)

    if isinstance(home, _LocalParts):
        home.close()
    elif os.getpid() == owner:
        # The garbage collector may have interrupted the very thread that talks to the scheduler.
        threading.Thread(target=release, args=[home], daemon=True).start()


@dataclass(frozen=True)
class PartsReader(Reader):
    """Only a job in this process calls ``blocks``. On a cluster, the master hands over parts."""

    #: Of the code and input that made the parts.
    fingerprint: str
    #: What a task needs to unpickle the records.
    definitions: Definitions
    #: ``None`` in a task.
    parts: _Parts | None = None
    #: Only the first few records of each part are wanted.
    sampled: bool = False
    #: The parts that a local job has brought from the cluster.
    fetched: list[bytes] = field(default_factory=list)

    def describe(self) -> str:
        return f"persisted({self.parts.job_id if self.parts else ''})"

    def plan(self, cluster: ClusterInfo) -> list[Split]:
        if not self.parts:
            raise ClusterError("A persisted dataset cannot be pickled; persist it in this process.")
        return [
            Split(part, size, label=f"persisted part {part}", persisted=self.parts.job_id)
            for part, size in enumerate(self.parts.sizes)
        ]

    def files(self, splits: Sequence[Split]) -> list[str]:
        """A sink must know if its own rows are among the job's input, however they got there."""
        return self.parts.files if self.parts else []

    def get_version(self, splits: Sequence[Split]) -> object:
        return len(splits), self.parts and self.parts.input_digest

    def for_sample(self) -> Reader:
        return replace(self, sampled=True, fetched=[])

    def shipped(self) -> Reader:
        return PartsReader(self.fingerprint, self.definitions)

    def blocks(self, split: Split, reading: Reading, columnar: bool) -> Iterator[Block]:
        parts = _held[split.persisted]
        if isinstance(home := parts.home, _LocalParts):
            columns = home.read(split.data)
        else:
            if not self.fetched:
                # One job brings them all: between two jobs, a lost part could be made differently.
                self.fetched.extend(_fetch(replace(self, parts=parts), home))
            columns = map(pickle.loads, pickle.loads(self.fetched[split.data]))
        given = 0
        for records in filter(len, columns):
            yield ColumnBlock(records, numbered(split.label, given))
            given += len(records)


def _fetch(reader: PartsReader, runner: Runner) -> tuple[bytes, ...]:
    action = Action.of(Persisted(reader, None, 0), _FetchedOutput(reader.sampled), "fetch")
    options = Options(progress=False)
    with actions.finished(action, action.plan(runner), runner, options) as (_, outcome):
        return outcome.results


def _pickled(records: Column) -> bytes:
    return pickle.dumps(pa.concat_arrays([records]))  # A slice would take its whole buffer along.


class _LocalOutput(StageOutput):
    def __init__(self, parts: _LocalParts) -> None:
        self._write = parts.write

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        context.output_bytes = self._write(context.id.task, kept_columns(pipeline))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """In a fingerprint it stands for what a cluster would run."""
        return MaterializeOutput, ()


@dataclass(frozen=True)
class _FetchedOutput(StageOutput):
    sampled: bool

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        columns = pipeline.columns()
        if self.sampled:
            columns = (first[:_SAMPLED_RECORDS] for first in islice(columns, 1))
        context.result = pickle.dumps(list(map(_pickled, columns)))
