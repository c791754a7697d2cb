"""A job's code, stage by stage: where records come from, their steps, and where they go."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from mr_dag.protocol.calls import PLAIN, Calls
from mr_dag.protocol.record_id import RecordId
from mr_dag.task.logs import LogLevels

if TYPE_CHECKING:
    import pyarrow as pa

    from mr_dag.input.base import Block
    from mr_dag.output.committers import Committers
    from mr_dag.protocol.reports import Success
    from mr_dag.protocol.specs import Phase
    from mr_dag.protocol.status import Outcome
    from mr_dag.task.context import TaskContext
    from mr_dag.task.pipeline.pipeline import StepPipeline
    from mr_dag.task.side_files import SideFiles

#: A ``"pick"`` is a map by a ``ColumnPicker``.
Role = Literal[
    "map",
    "flat_map",
    "filter",
    "map_batches",
    "map_partitions",
    "mapper",
    "reducer",
    "columns",
    "pick",
]


#: Raises if what a job has made must not be published.
PreCommitCheck = Callable[["Outcome"], None]


class Step(NamedTuple):
    role: Role
    function: Callable[..., Any]
    #: For ``map_batches``, the source's rows as a struct. It tells which lists of pairs are maps.
    source_type: pa.DataType | None = None
    calls: Calls = PLAIN


class ColumnStep(ABC):
    """The function of a step with the role ``columns``. Subclasses are frozen dataclasses."""

    @abstractmethod
    def __call__(self, pipeline: StepPipeline) -> Iterator[pa.Array]:
        """Takes all of a task's records so far, and gives columns of records."""


class StageInput(ABC):
    """Gives a task its records. Subclasses are frozen dataclasses."""

    #: The counters of the records that it gives.
    counters: ClassVar[tuple[str, ...]] = ()

    def counts_tasks(self) -> bool:
        """Whether it holds the planned number of its stage's tasks."""
        return False

    @abstractmethod
    def blocks(self, context: TaskContext, columnar: bool) -> Iterator[Block]:
        """``columnar`` says that they will be asked for Arrow data."""


class StageOutput(ABC):
    """Takes all of a task's records. Subclasses are frozen dataclasses."""

    def counts_tasks(self) -> bool:
        """Whether it holds the planned number of its stage's tasks."""
        return False

    def stops_early(self) -> bool:
        """Whether ``drain`` may return before the end of the input, as for ``take``.

        An error is then raised only after the records that precede it have been emitted.
        """
        return False

    @abstractmethod
    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None: ...


@dataclass(frozen=True)
class Stage:
    phase: Phase
    input: StageInput
    steps: tuple[Step, ...]
    output: StageOutput

    @property
    def branches(self) -> tuple[Stage, ...]:
        return (self,)


@dataclass(frozen=True)
class UnionStage:
    """Each task runs one of the branches. They end in the same steps, and the same output."""

    branches: tuple[Stage, ...]
    #: The number of tasks in each. It tells apart jobs that give the same splits to other branches.
    tasks: tuple[int, ...]


class TaskCache(ABC):
    @abstractmethod
    def run(self, context: TaskContext, record: SideFiles, task: Callable[[], Success]) -> Success:
        """Give the task the output of an earlier run; or call ``task``, and keep what it makes."""


@dataclass(frozen=True)
class Program:
    stages: tuple[Stage | UnionStage, ...]
    slots: int
    committers: Committers | None = None
    checks: tuple[PreCommitCheck, ...] = ()
    max_bad_records: int | float = 0
    #: Run this record alone in its stage.
    replay: RecordId | None = None
    profile: bool = False
    cache: TaskCache | None = None
    #: The strings in its code that may name side files, if it may be resumed or is persisted.
    names: tuple[str, ...] | None = None
    #: As in ``Plan``. They are part of each ``RecordId``.
    input_digest: str = ""
    first_task: int = 0
    #: The submitter's, at the time of submission.
    log_levels: LogLevels = field(default_factory=LogLevels.here)


@dataclass(frozen=True)
class NoInput(StageInput):
    """For a stage that runs no user code, and whose output fetches what it needs."""

    def blocks(self, context: TaskContext, columnar: bool) -> Iterator[Block]:
        return iter(())
