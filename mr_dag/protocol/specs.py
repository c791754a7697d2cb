"""A planned job, as the master sees it: shapes and sizes, with no code and no data."""

from typing import Literal

from msgspec import Struct

from mr_dag.protocol.layouts import Adaptation, Layout

Phase = Literal["map", "reduce"]
DependencyKind = Literal["shuffle", "broadcast", "narrow", "coalesce"]


class Dependency(Struct, frozen=True):
    """How a branch of a stage reads an earlier stage.

    ``shuffle``: its tasks share out the partitions of every map. ``broadcast``: each reads every
    map. ``narrow``: its task i reads map i. ``coalesce``: each reads consecutive maps, chosen by
    their sizes. The master turns this into each task's ``InputRange``.
    """

    stage: int
    kind: DependencyKind
    branch: int = 0
    #: In a shuffle, how many partitions the maps write for each planned task.
    width: int = 1


class BranchSpec(Struct, frozen=True):
    """The tasks of a stage that give the records of one dataset of a union."""

    phase: Phase
    tasks: int


class SplitSpec(Struct, frozen=True, array_like=True, gc=False):
    """Where one map task's input lies."""

    size: int = 0
    hosts: tuple[str, ...] = ()
    #: Only a worker on one of ``hosts`` can reach the data; other workers stream it from there.
    worker_local: bool = False
    #: Names the files, for errors and the status page.
    label: str = ""


class StageSpec(Struct, frozen=True):
    """A set of tasks with one output. Stages depend on earlier stages only."""

    name: str
    phase: Phase
    tasks: int
    needs: tuple[Dependency, ...] = ()
    #: One for each task of a stage that reads a source; otherwise empty.
    splits: tuple[SplitSpec, ...] = ()
    #: The output is in the sink or in the report, so it survives the host that made it.
    durable: bool = False
    #: They take up the tasks in order. A stage that lists none is a single branch.
    branches: tuple[BranchSpec, ...] = ()
    #: It runs nothing: its output is the parts of the persisted job with this id.
    persisted: str = ""
    #: It copies its input, and each task is to run on another host than its input's.
    replica: bool = False
    #: A step has a ``rate``, so a backup would only take calls away from the other attempts.
    rate_limited: bool = False
    #: The master is to choose its tasks when its input is complete, and ``tasks`` is an estimate.
    adaptation: Adaptation | None = None
    #: In a replay, what the master chose when the job ran.
    layout: Layout | None = None


class OutputSpec(Struct, frozen=True):
    """One of the things that a job makes."""

    #: Its keyword in ``mr.together``. The only output of any other job has no name.
    name: str = ""
    #: Its result stage, as an index into the job's stages.
    stage: int = -1
    #: Its path or URL, without credentials.
    location: str = ""


class JobSpec(Struct, frozen=True):
    """A job. It has done its work when every task of its result stages is completed."""

    id: str
    #: Rises with each submission that starts or resumes this id.
    epoch: int
    name: str
    #: A digest of the code and the input.
    fingerprint: str
    stages: tuple[StageSpec, ...]
    #: The job has destinations, to be checkpointed and then committed or aborted.
    commits: bool = False
    outputs: tuple[OutputSpec, ...] = (OutputSpec(),)
    #: Keep the result stages' map output after success, until the client releases the job.
    retain: bool = False
    #: Later jobs may read the retained output, and what is lost of it is made again.
    persist: bool = False
    backups: bool = True
    max_attempts: int = 4
    #: A count if it is an int, and a fraction of the input records if it is a float.
    max_bad_records: int | float = 0
    task_memory: int | None = None
    task_timeout: float = 600.0
    locality_wait: float = 3.0
    #: Seconds after submission at which the job is cancelled.
    deadline: float | None = None
    #: Seconds without a renewal after which the job is cancelled.
    lease: float | None = None
    #: It was started by a blocking call, and has no id that anyone could attach by.
    ends_with_caller: bool = False
    #: Whose job it is, in the submitter's own words.
    owner: str = ""
    #: Text to mask in all that the job reports.
    secrets: tuple[str, ...] = ()
    #: The size of the cluster that it was planned for, which decided its splits.
    slots: int = 0
    #: The commands, as words, that replay a record once it is appended to the last of them.
    replay: tuple[tuple[str, ...], ...] = ()

    @property
    def output(self) -> str:
        """The outputs' paths or URLs, for people to read."""
        return ", ".join(output.location for output in self.outputs if output.location)
