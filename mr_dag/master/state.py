"""The master's data structures: jobs, their stages, tasks and attempts."""

from collections import Counter, deque
from dataclasses import dataclass, field

from mr_dag.master.branches import TIMINGS_KEPT, BranchState, Need
from mr_dag.master.cluster_state import WorkerState
from mr_dag.master.counters import Totals
from mr_dag.master.hot_keys import KeyTotals
from mr_dag.master.masking import Masker
from mr_dag.master.profiles import ProfileTotals
from mr_dag.master.queue import TaskQueue
from mr_dag.protocol.events import CommitKind, Published
from mr_dag.protocol.layouts import Layout
from mr_dag.protocol.logs import LogEntry, LogLimit
from mr_dag.protocol.reports import AttemptId, Failure, MapOutput, Progress, Success
from mr_dag.protocol.specs import BranchSpec, JobSpec, SplitSpec, StageSpec
from mr_dag.protocol.status import (
    AttemptOutcome,
    AttemptStatus,
    JobStatus,
    Locality,
    Outcome,
    State,
    WorkerFailure,
)

NO_SPLIT = SplitSpec()
NO_PROGRESS = Progress()


@dataclass(slots=True, eq=False)
class AttemptState:
    id: AttemptId
    task: TaskState
    worker: WorkerState
    serial: int
    backup: bool
    locality: Locality | None
    #: When it was launched, until it is known when it really started.
    start: float
    started: bool = False
    progress: Progress = NO_PROGRESS
    #: When ``progress`` was reported, when its ticks last changed, and when its bytes did.
    reported: float = 0.0
    ticked: float = 0.0
    advanced: float = 0.0
    end: float | None = None
    outcome: AttemptOutcome | None = None
    input_bytes: int = 0
    total_bytes: int = 0
    output_bytes: int = 0
    error: str = ""
    log: str = ""

    @property
    def fraction(self) -> float:
        total = self.progress.total
        return min(self.progress.done / total, 1.0) if total > 0 else 0.0


@dataclass(slots=True, eq=False)
class FailureHistory:
    """What has gone wrong with a task. Most tasks have none."""

    #: Failures that count towards ``max_attempts``.
    failures: int = 0
    #: Mishaps that were not the task's fault.
    uncounted_failures: int = 0
    failed_on: list[WorkerState] = field(default_factory=list)
    #: The failure to show if the task runs out of attempts.
    reason: Failure | None = None
    #: Streaming its split has failed, so its next attempt must run on a holder.
    pinned: bool = False
    #: This and ``crashed`` go into its next ``Launch``.
    watch: bool = False
    #: The position of each crash that has not been explained yet.
    suspects: list[int | None] = field(default_factory=list)
    crashed: tuple[int, ...] = ()


@dataclass(slots=True, eq=False)
class TaskState:
    """Completed if it has an ``output``, in progress if it has ``running``, and otherwise idle."""

    stage: StageState
    branch: BranchState
    index: int
    split: SplitSpec
    #: The hosts that hold its split, or the one that holds most of its other input.
    hosts: tuple[str, ...]
    queued: bool = False
    running: tuple[AttemptState, ...] = ()
    attempts: int = 0
    backups: int = 0
    output: MapOutput | None = None
    #: ``None`` for a task that was completed in an earlier epoch.
    winner: AttemptState | None = None
    #: Outlives a lost output, since what was made from that output still stands.
    result: Success | None = None
    locality: Locality | None = None
    #: By how many bytes the one of ``hosts`` leads the vote on where its input lies.
    lead: float = 0.0
    failure_history: FailureHistory | None = None

    def ensure_failure_history(self) -> FailureHistory:
        if self.failure_history is None:
            self.failure_history = FailureHistory()
        return self.failure_history

    @property
    def failed_on(self) -> list[WorkerState]:
        return self.failure_history.failed_on if self.failure_history else []

    def __str__(self) -> str:
        label = f" ({self.split.label})" if self.split.label else ""
        return f"{self.branch.phase} task {self.index} of stage {self.stage.index}{label}"


class StageState:
    def __init__(self, job: JobState, index: int, spec: StageSpec) -> None:
        if spec.splits and len(spec.splits) != spec.tasks:
            raise ValueError(f"stage {index} has {spec.tasks} tasks and {len(spec.splits)} splits")
        self.job = job
        self.index = index
        self.spec = spec
        splits = spec.splits or [NO_SPLIT] * spec.tasks
        self.branches: list[BranchState] = []
        self.tasks: list[TaskState] = []
        for number, each in enumerate(spec.branches or [BranchSpec(spec.phase, spec.tasks)]):
            span = range(len(self.tasks), len(self.tasks) + each.tasks)
            self.branches.append(branch := BranchState(self, number, each.phase, span))
            self.tasks += [TaskState(self, branch, i, splits[i], splits[i].hosts) for i in span]
        self.holders = {host for split in spec.splits if split.worker_local for host in split.hosts}
        self.queue = TaskQueue()
        #: Those of all its branches, and those that later stages have of it.
        self.needs: list[Need] = []
        self.readers: list[Need] = []
        self.completed = 0
        #: It is incomplete, and the job cannot end without it.
        self.wanted = False
        self.running: dict[int, TaskState] = {}
        #: The tasks that have a result.
        self.counted: dict[int, TaskState] = {}
        #: The completed tasks whose output lies in each scratch folder.
        self.stored: dict[str, dict[int, TaskState]] = {}
        self.outputs: list[MapOutput] = []
        #: The (seconds, bytes) of recent winners, in any branch.
        self.timings: deque[tuple[float, int]] = deque(maxlen=TIMINGS_KEPT)
        #: Tasks that deserve a backup, the most deserving last.
        self.stragglers: list[TaskState] = []
        #: The workers whose last attempt in this stage was overtaken by a backup.
        self.slow: set[WorkerState] = set()
        self.reduced_keys = KeyTotals()
        self.combined_keys = KeyTotals()
        #: The values that its completed tasks gave to a shuffle, before combining.
        self.keyed_values = 0
        self.reuse: Counter[str] = Counter()
        self.start: float | None = None
        #: ``None`` until the master has chosen one. See ``adaptation``.
        self.layout: Layout | None = None
        #: The last answer of ``adaptation.matched_copies``, until a task's result changes.
        self.matched_copies: Counter[str] | None = None

    def resize(self, tasks: int) -> None:
        """Replace the tasks of a stage that has one branch, no splits, and has not started."""
        (branch,) = self.branches
        self.job.size += tasks - len(self.tasks)
        branch.span = range(tasks)
        self.tasks = [TaskState(self, branch, index, NO_SPLIT, ()) for index in branch.span]
        self.queue = TaskQueue()

    @property
    def complete(self) -> bool:
        return self.completed == len(self.tasks)

    @property
    def needed(self) -> bool:
        """Its output is a result of the job, or has yet to be read."""
        return self in self.job.result_stages or any(need.pending for need in self.readers)


@dataclass(slots=True)
class ExclusionState:
    """How a worker has served one job."""

    #: The (stage, task) pairs that it has failed since its last success.
    strikes: set[tuple[int, int]] = field(default_factory=set)
    exclusions: int = 0
    excluded_until: float = 0.0


@dataclass(slots=True)
class CommitState:
    """The state of a job's commit actions. It has at most one under way."""

    number: int = 0
    kind: CommitKind = "checkpoint"
    #: Where the commit action is running, if one is.
    worker: WorkerState | None = None
    #: When the last one started or ended, or the job last changed its state.
    since: float = 0.0
    failed_on: list[WorkerState] = field(default_factory=list)


class JobState:
    def __init__(self, spec: JobSpec, now: float) -> None:
        self.spec = spec
        self.state: State = "running"
        #: The state that it takes once it has been aborted.
        self.abort_state: State = "failed"
        self.failure: Failure | None = None
        self.start = self.renewed = now
        self.end: float | None = None
        self.masker = Masker(spec.secrets)
        #: The clients that it is tied to, and since when it has had none. See ``callers``.
        self.callers: set[str] = set()
        self.orphaned_at: float | None = None
        self.caller_grace = 0.0
        self.stages: list[StageState] = []
        for index, stage_spec in enumerate(spec.stages):
            self._add(StageState(self, index, stage_spec))
        #: One for each of its outputs.
        self.result_stages = [self.stages[out.stage] for out in spec.outputs if self.stages]
        #: The stages that stand for persisted jobs. See ``persistence``.
        self.mirrors = [stage for stage in self.stages if stage.spec.persisted]
        self.size = sum(len(stage.tasks) for stage in self.stages)
        #: The wanted stages whose input is all available.
        self.runnable: list[StageState] = []
        #: Every attempt by its serial, as it was last shown, and those that have changed since.
        self.shown: dict[int, AttemptStatus] = {}
        self.changed: dict[int, AttemptState] = {}
        #: The attempts that hold a slot.
        self.active: dict[AttemptId, AttemptState] = {}
        #: The serial of its last launch.
        self.served = 0
        #: For each step with a rate, the first time that has not been given to a call.
        self.next_permit: dict[int, float] = {}
        self.totals = Totals()
        #: The version of each file that its code has read; ``""`` if it has read two.
        self.side_files: dict[str, str] = {}
        self.profile: ProfileTotals | None = None
        #: The warnings and errors for the submitter. The list only ever grows.
        self.logs: list[LogEntry] = []
        self.log_limit = LogLimit()
        self.exclusions_by_worker: dict[str, ExclusionState] = {}
        #: How often each scratch folder has failed to give a map output.
        self.fetch_failures: dict[str, int] = {}
        self.failed_workers: deque[WorkerFailure] = deque(maxlen=1000)
        self.commit_state = CommitState(since=now)
        #: It has changed since its last checkpoint.
        self.unsaved = False
        #: A commit has been ordered, so only the destination knows whether the job is published.
        self.commit_begun = False
        #: Its several outputs have passed their gates, so it is never aborted. See ``commit``.
        self.prepared = False
        self.files: Published = ()
        self.released = False
        #: When the files of a persisted job were dropped, if it has made none since.
        self.dropped: float | None = None
        #: Those that a persisted job had read when it first succeeded.
        self.first_side_files: dict[str, str] = {}
        #: What stands for its stages, once the history has no room for them.
        self.summary: tuple[JobStatus, Outcome] | None = None

    def _add(self, stage: StageState) -> None:
        for need in stage.spec.needs:
            if not 0 <= need.stage < stage.index:
                raise ValueError(f"stage {stage.index} needs {need.stage}, which is not earlier")
            source, branch = self.stages[need.stage], stage.branches[need.branch]
            if need.kind == "narrow" and len(source.tasks) != len(branch.span):
                raise ValueError(f"stages {need.stage} and {stage.index} differ in size")
            edge = Need(source, branch, need.kind, need.width, need.width * len(branch.span))
            for needs in (branch.needs, stage.needs, source.readers):
                needs.append(edge)
        self.stages.append(stage)

    @property
    def retains(self) -> bool:
        """Its map output must stay although it has ended."""
        return self.state == "succeeded" and self.spec.retain and not self.released

    @property
    def done(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")
