"""The messages between client, scheduler, worker and slot."""

from typing import Literal

from msgspec import Struct

from mr_dag.cluster.transport.transfers import Copied
from mr_dag.protocol.calls import PermitRequest
from mr_dag.protocol.events import (
    CommitKind,
    CopyOutputs,
    DropScratch,
    Kill,
    Launch,
    Published,
)
from mr_dag.protocol.logs import LogEntry
from mr_dag.protocol.reports import AttemptId, Failure, MapOutput, Progress, Report
from mr_dag.protocol.spool import Extent
from mr_dag.protocol.status import CommitPayload

#: The name of both plugins, of their handlers and of their event topic. It is the name under
#: which this version was imported: see ``client.bootstrap``.
NAME = __name__.partition(".")[0]
#: A job's id and epoch.
JobKey = tuple[str, int]
Codec = Literal["none", "lz4", "zstd"]


class RpcError(Struct, frozen=True):
    """The answer to a request that has failed."""

    reason: str


class Request(Struct, frozen=True):
    """Calls the method of this name in ``SchedulerHandlers`` or ``WorkerHandlers``."""

    method: str
    arguments: tuple[object, ...] = ()


class WorkerInfo(Struct, frozen=True):
    address: str
    host: str
    rack: str
    scratch_id: str
    slots: int


# From the scheduler to a worker, in order.


class Open(Struct, frozen=True):
    """A job's code. It goes once to each worker that runs a part of the job."""

    job: JobKey
    bundle: bytes | Extent
    task_memory: int | None
    #: Local paths that every host must see, and that this one was not there to be asked about.
    unchecked: tuple[str, ...] = ()
    #: Where large results go, unless they are for a commit.
    results_spool: str = ""


class Outputs(Struct, frozen=True):
    """The next entries in the log of a stage's map outputs."""

    job: JobKey
    stage: int
    entries: tuple[MapOutput, ...]


class RunAttempt(Struct, frozen=True):
    launch: Launch
    #: The stage's phase, which names its Dask tasks.
    phase: str
    split: bytes | Extent | None


class RunCommitAction(Struct, frozen=True):
    job: JobKey
    number: int
    kind: CommitKind
    #: From ``Master.commit_payload``.
    payload: CommitPayload


class Keep(Struct, frozen=True):
    """These jobs' scratch files are not abandoned."""

    jobs: tuple[str, ...]


SchedulerMessage = (
    Open | Outputs | RunAttempt | Kill | RunCommitAction | CopyOutputs | Keep | DropScratch
)

# From a worker to the scheduler, in order. A ``WorkerInfo`` comes first.


class WorkerHeartbeat(Struct, frozen=True):
    running: tuple[tuple[AttemptId, Progress], ...]


class ThreadRequest(Struct, frozen=True):
    """Submit this attempt's Dask task."""

    attempt: AttemptId
    phase: str


class Ended(Struct, frozen=True):
    attempt: AttemptId
    report: Report
    seconds: float


class CommitActionDone(Struct, frozen=True):
    job: JobKey
    number: int
    failure: Failure | None
    files: Published = ()


class Logged(Struct, frozen=True):
    job: JobKey
    entry: LogEntry


class Dropped(Struct, frozen=True):
    """The job's slots and scratch files are gone."""

    job: str


WorkerMessage = (
    WorkerInfo
    | WorkerHeartbeat
    | ThreadRequest
    | Ended
    | CommitActionDone
    | Logged
    | Copied
    | Dropped
)

# Between a worker and its slot, beside ``Outputs``, ``RunCommitAction`` and the reports.


class Setup(Struct, frozen=True):
    """A slot's first message: its job, and the worker's surroundings as they are now."""

    worker: str
    #: Or the name of its file.
    bundle: bytes | str
    #: The slot's own, for temporary files and the modules that came with the job.
    folder: str
    environment: dict[str, str]
    directory: str
    path: list[str]


class Start(Struct, frozen=True):
    run: RunAttempt
    host: str
    scratch_id: str
    scratch: str
    memory: int


class Relay(Struct, frozen=True):
    """A slot's request for other processes. The answer comes back as ``Relayed``."""

    number: int
    request: Pull | WorkerFileRange | FutureValue | PermitRequest


class Relayed(Struct, frozen=True):
    number: int
    answer: object


# Between workers.


class Pull(Struct, frozen=True):
    """Asks for a range of partitions of the first attempt's output, then of the second, and on."""

    scratch_id: str
    #: ``Page.attempts``.
    attempts: bytes
    partitions: tuple[int, int]
    #: The output, and the frame of it, to start with.
    start: tuple[int, int]
    #: Stop at the first frame that passes so many bytes.
    limit: int


class Packed(Struct, frozen=True):
    codec: Codec
    size: int
    data: bytes


class ShuffleBatch(Struct, frozen=True):
    #: For each frame, the place of its output among those asked for, and its length.
    lengths: list[tuple[int, int]]
    #: The ``start`` of the next request.
    after: tuple[int, int]
    frames: Packed
    #: Why that output cannot be read.
    error: str = ""


class WorkerFileRange(Struct, frozen=True):
    job: str
    holders: tuple[str, ...]
    path: str
    start: int
    length: int


class FutureValue(Struct, frozen=True):
    job: str
    name: str
