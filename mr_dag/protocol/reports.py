"""What an attempt tells the master."""

from typing import Literal

from msgspec import Struct

from mr_dag.protocol.profiles import Profile

Counters = dict[str, int | float]
#: How much of the end of what an attempt printed is kept.
LOG_BYTES = 8 << 10
REUSED = "reused"


class AttemptId(Struct, frozen=True, order=True, array_like=True, gc=False):
    job: str
    epoch: int
    stage: int
    task: int
    attempt: int


class MapOutput(Struct, frozen=True, array_like=True, gc=False):
    """The file that a winning attempt left for later stages."""

    attempt: AttemptId
    #: The scratch folder that holds it. The workers of one host normally share one.
    scratch_id: str
    #: ``Success.digest``, by which the cache knows the input of the tasks that read it.
    digest: int = 0


class Progress(Struct, frozen=True):
    """How far a running attempt has come through its bytes."""

    done: int = 0
    total: int = 0
    #: Changes whenever the attempt does anything. An attempt whose ticks stand still is hung.
    ticks: int = 0
    counters: Counters = {}
    #: As in ``Success``, of the rows that it has sorted so far.
    hot_keys: tuple[tuple[str, int], ...] = ()


class Skipped(Struct, frozen=True):
    """A record or key that was left out under ``max_bad_records``."""

    #: The file, or for a key the stage and partition.
    source: str
    #: Such as ``line 12``.
    position: str
    reason: str
    record: str
    #: The ``mr_dag.errors`` class to raise if the job has too many such records.
    error: str = "UserCodeError"


class KeyKind(Struct, frozen=True, array_like=True):
    """A kind of key, such as ``str`` or ``(number, date)``, that one side of a join has."""

    #: Numbers the joins of a job.
    join: int
    side: Literal["left", "right"]
    name: str


class NamedColumn(Struct, frozen=True, array_like=True):
    """Whether any of a task's rows has a column that a step names."""

    #: Describes the step, and is unique within its stage.
    step: str
    name: str
    is_present: bool


class Success(Struct, frozen=True, tag=True):
    counters: Counters = {}
    #: A digest of the map output; 0 in a durable stage.
    digest: int = 0
    input_bytes: int = 0
    output_bytes: int = 0
    #: The few largest partitions of the map output, as (partition, bytes).
    heavy: tuple[tuple[int, int], ...] = ()
    #: The few keys with the most values in a reduce task, as (key's repr, values).
    hot_keys: tuple[tuple[str, int], ...] = ()
    skipped: tuple[Skipped, ...] = ()
    key_kinds: frozenset[KeyKind] = frozenset()
    #: What the sink's writer returned. Only the destination or the client opens it.
    result: bytes = b""
    #: The end of what the attempt printed.
    log: str = ""
    profile: Profile | None = None
    #: The version of each file that its process has read, beside the input, since its last report.
    side_files: dict[str, str] = {}
    #: With a cache: ``REUSED``, or why the task had to run.
    reuse: str = ""
    #: If one side of a join is split: a bit for each row of the other, set for those that found
    #: a partner. Several tasks may match one row, so a count would not add up.
    matched: bytes = b""
    #: The few keys with the most values before combining, as (key's repr, values, partition).
    combined_keys: tuple[tuple[str, int, int | None], ...] = ()
    #: The values of all keys before combining.
    combined_values: int = 0
    named_columns: tuple[NamedColumn, ...] = ()


Cause = Literal[
    "user",  # user code raised; another attempt may pass
    "fatal",  # no other attempt can pass: a broken rule, malformed or changed input
    "io",  # storage failed
    "disk",  # this worker's scratch folder is full or broken
    "fetch",  # a map output is missing, corrupt or out of reach; see ``Failure.missing``
    "holder",  # no holder of the split answered
    "crash",  # the slot died; see ``Failure.position``
    "memory",  # the slot was killed for its memory
    "timeout",  # the attempt made no progress
    "worker",  # the worker could not run the attempt at all
    "killed",  # the master asked for it
]


class Failure(Struct, frozen=True, tag=True):
    cause: Cause
    #: The name of the ``mr_dag.errors`` class to raise if the job ends with this.
    error: str
    message: str
    traceback: str = ""
    #: The index, within the task, of the record or key at fault.
    position: int | None = None
    #: ``STAGE:TASK:RECORD``, where that record can be replayed.
    record: str = ""
    missing: MapOutput | None = None
    log: str = ""


Report = Success | Failure


class FetchError(Exception):
    """A map output is missing, corrupt or out of reach."""

    def __init__(self, output: MapOutput, reason: str) -> None:
        super().__init__(reason)
        self.output = output


class HolderError(Exception):
    """No holder of a split answered."""
