"""The state of a job, as plain data that every view draws."""

from typing import Literal, NamedTuple

from msgspec import Struct

from mr_dag.protocol.counters import of_output
from mr_dag.protocol.profiles import Profile
from mr_dag.protocol.reports import Counters, Failure, KeyKind, Skipped
from mr_dag.protocol.specs import OutputSpec, Phase

State = Literal["running", "committing", "aborting", "succeeded", "failed", "cancelled"]
Locality = Literal["host", "rack", "remote"]
AttemptOutcome = Literal["won", "failed", "killed", "lost", "retired"]


class AttemptStatus(Struct, frozen=True, array_like=True, gc=False):
    stage: int
    phase: Phase
    task: int
    attempt: int
    host: str
    worker: str
    start: float
    end: float | None
    backup: bool
    locality: Locality | None
    #: ``None`` while it runs. A winner whose output was lost or withdrawn becomes ``lost``.
    #: Work that a retiring worker had no time to finish or hand over is ``retired`` instead.
    outcome: AttemptOutcome | None
    input_bytes: int = 0
    output_bytes: int = 0
    #: Why it failed, with the traceback, or why it was lost.
    error: str = ""
    log: str = ""
    #: All of its input, as far as it is known. Until it has won, ``input_bytes`` is a part of this.
    total_bytes: int = 0


class HotKey(NamedTuple):
    key: str
    values: int
    #: The number of the task that reduces it.
    partition: int | None = None
    #: ``values`` were counted before they were combined, so far fewer reach that task.
    combined: bool = False
    #: The master has shared them out among several tasks, so it has no one ``partition``.
    split: bool = False

    @property
    def burdens_one_task(self) -> bool:
        return not (self.combined or self.split)


class StageStatus(Struct, frozen=True):
    name: str
    phase: Phase
    tasks: int
    running: int
    completed: int
    #: From 0 to 1, with the progress of running attempts.
    fraction: float
    seconds_left: float | None
    reads_source: bool
    durable: bool
    hot_keys: tuple[HotKey, ...] = ()
    #: The values of all its keys, before combining: the whole of which a hot key is a share.
    keyed_values: int = 0
    #: Each ``Success.reuse`` of its tasks, with their number.
    reuse: tuple[tuple[str, int], ...] = ()
    #: What the master has changed of its plan, from the size of its input. One sentence a choice.
    adapted: tuple[str, ...] = ()


class WorkerFailure(Struct, frozen=True):
    worker: str
    host: str
    time: float
    reason: str
    #: It was told to leave, and so has not failed.
    retired: bool = False


class JobStatus(Struct, frozen=True):
    id: str
    epoch: int
    name: str
    fingerprint: str
    output: str
    state: State
    start: float
    end: float | None
    now: float
    stages: tuple[StageStatus, ...]
    #: Live while the job runs, and exact once it has succeeded.
    counters: Counters
    failure: Failure | None = None
    failed_workers: tuple[WorkerFailure, ...] = ()
    #: Empty unless they were asked for.
    attempts: tuple[AttemptStatus, ...] = ()
    owner: str = ""
    #: The size of the cluster that it was planned for, which decided its splits.
    slots: int = 0
    #: Those of ``mr.together``, which have names. ``output`` then lists their locations.
    outputs: tuple[OutputSpec, ...] = ()
    #: What the commit has found. ``status.advice`` adds what the numbers show.
    advice: tuple[str, ...] = ()
    #: How many warnings and errors the master keeps for the submitter.
    logged: int = 0
    #: With ``profile=True``, that of the tasks that have been completed.
    profile: Profile | None = None
    #: The first few, without their text. Empty unless the attempts were asked for.
    skipped: tuple[Skipped, ...] = ()
    #: The shell command that runs the record of ``failure``, if a command can.
    replay: str = ""
    #: An earlier run committed its output. This one ran nothing, and has no times of its own.
    committed_earlier: bool = False

    @property
    def done(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")


class OutputOutcome(Struct, frozen=True):
    """One output's share of an ``Outcome``."""

    name: str
    #: How many of the ``results`` are its own.
    tasks: int = 0
    files: tuple[str, ...] = ()


class Outcome(Struct, frozen=True):
    """What a job has made."""

    counters: Counters
    skipped: tuple[Skipped, ...] = ()
    #: ``Success.result`` of each task of each result stage, in order.
    results: tuple[bytes, ...] = ()
    #: The published files, once the job has committed.
    files: tuple[str, ...] = ()
    #: Those of all the tasks together.
    key_kinds: frozenset[KeyKind] = frozenset()
    outputs: tuple[OutputOutcome, ...] = ()
    #: The version of each side file that the tasks have read. Only a commit is given them.
    side_files: dict[str, str] = {}

    def of(self, name: str) -> Outcome:
        """What one output's gate and commit see."""
        index = [output.name for output in self.outputs].index(name)
        output, start = self.outputs[index], sum(each.tasks for each in self.outputs[:index])
        results = self.results[start : start + output.tasks]
        counters = of_output(self.counters, name)
        return Outcome(counters, self.skipped, results, output.files, side_files=self.side_files)


#: What a checkpoint, a prepare, a commit and an abort are given, in that order.
CommitPayload = bytes | tuple[Outcome, bytes] | Outcome | None
