"""The events that the master takes and the commands that it gives."""

from typing import Literal

from msgspec import Struct

from mr_dag.protocol.logs import LogEntry
from mr_dag.protocol.reports import AttemptId, Failure, MapOutput, Progress, Report
from mr_dag.protocol.specs import JobSpec

#: Save the finished tasks to the journal; make sure that several outputs can all be published;
#: publish them; remove all that the job staged.
CommitKind = Literal["checkpoint", "prepare", "commit", "abort"]


class PublishedOutput(Struct, frozen=True):
    files: tuple[str, ...]
    #: What its commit has found that the job's owner should know.
    advice: tuple[str, ...] = ()


#: One for each of a job's outputs.
Published = tuple[PublishedOutput, ...]


class Event(Struct, frozen=True):
    #: Seconds since the Unix epoch. It never runs backwards.
    now: float


class Tick(Event, frozen=True):
    """Time has passed. About ten come each second while there are jobs."""


class WorkerJoined(Event, frozen=True):
    worker: str
    host: str
    rack: str
    scratch_id: str
    slots: int


class WorkerLeft(Event, frozen=True):
    worker: str


class WorkerRetiring(Event, frozen=True):
    """A worker is going to leave, and can stay for at most ``notice`` seconds."""

    worker: str
    notice: float


class WorkerReinstated(Event, frozen=True):
    """A retirement has been called off."""

    worker: str


class OutputsCopied(Event, frozen=True):
    """A worker's answer to ``CopyOutputs``, or a part of it."""

    worker: str
    copied: tuple[MapOutput, ...]
    failed: tuple[MapOutput, ...] = ()


class Heartbeat(Event, frozen=True):
    """A worker is alive. It sends one at least every second."""

    worker: str
    #: The attempts that have really started there.
    running: tuple[tuple[AttemptId, Progress], ...] = ()


class JobSubmitted(Event, frozen=True):
    spec: JobSpec
    #: What ``Master.checkpoint`` gave in an earlier epoch with the same fingerprint.
    checkpoint: bytes | None = None


class JobRefused(Event, frozen=True):
    """A client could not plan a job, or claim its destinations. It has no stages."""

    spec: JobSpec
    failure: Failure


class JobCancelRequested(Event, frozen=True):
    job: str
    reason: str = "The job was cancelled."


class JobFailed(Event, frozen=True):
    """The code that runs the master's commands cannot go on with the job."""

    job: str
    failure: Failure


class LeaseRenewed(Event, frozen=True):
    job: str


class CallerJoined(Event, frozen=True):
    """A client waits for the job, and the job is of no use without such a client."""

    job: str
    caller: str
    #: The seconds for which the job goes on once its last caller has left.
    grace: float


class CallerLeft(Event, frozen=True):
    """A client's connection has closed."""

    caller: str


class JobReleased(Event, frozen=True):
    """The client has taken the results and the retained output."""

    job: str


class AttemptEnded(Event, frozen=True):
    attempt: AttemptId
    report: Report
    #: How long it really ran, without the wait on its worker.
    seconds: float


class Logged(Event, frozen=True):
    """The job's code has logged a warning or an error."""

    job: str
    epoch: int
    entry: LogEntry


class CommitActionEnded(Event, frozen=True):
    job: str
    #: That of the ``CommitAction``.
    number: int
    failure: Failure | None = None
    #: The files that a commit published. An abort gives them if it came too late to undo that.
    files: Published = ()


class InputRange(Struct, frozen=True, array_like=True, gc=False):
    """What a task reads of an earlier stage: a range of partitions, from a range of maps."""

    stage: int
    #: How many entries of ``Master.outputs`` to take. The last entry for each map wins.
    version: int
    #: Each is (first, one past the last).
    maps: tuple[int, int]
    partitions: tuple[int, int]
    #: Other tasks read these same rows, since they are in a split partition of a join.
    copied: bool = False
    #: They are copied, and few enough to hold in memory.
    small: bool = False


class Launch(Struct, frozen=True):
    attempt: AttemptId
    worker: str
    #: One for each dependency of the task's branch.
    reads: tuple[InputRange, ...] = ()
    #: For a worker-local split that runs on another host: the workers that can serve it.
    holders: tuple[str, ...] = ()
    #: The task has crashed before, so keep the record position up to date.
    watch: bool = False
    #: Positions that have crashed the process twice: skip them, or fail and name them.
    crashed: tuple[int, ...] = ()
    #: The branch of its stage whose code the task runs.
    branch: int = 0
    #: No record is yet known to have caused the task's last crash, so run one record at a time.
    isolate: bool = False


class Kill(Struct, frozen=True):
    attempt: AttemptId
    worker: str


class CommitAction(Struct, frozen=True):
    """Work on a job's destination. It runs on a worker, and takes no slot."""

    job: str
    number: int
    worker: str
    kind: CommitKind


class CopyOutputs(Struct, frozen=True):
    """Copy these outputs whole to the worker's scratch folder, since their own is going away."""

    job: str
    epoch: int
    worker: str
    outputs: tuple[MapOutput, ...]


class JobEnded(Struct, frozen=True):
    """The job has its final state: wake those who wait for it."""

    job: str


class DropScratch(Struct, frozen=True):
    """Every worker may end the job's slots and delete its scratch files up to this epoch."""

    job: str
    epoch: int
    #: The job is a persisted one that may run again, in the next epoch.
    keep_code: bool = False


class JobForgotten(Struct, frozen=True):
    """The job has left the master's history."""

    job: str


Command = Launch | Kill | CommitAction | CopyOutputs | JobEnded | DropScratch | JobForgotten
