"""A planned job as it is handed over, and the runner that takes it."""

from typing import IO, Protocol

from msgspec import Struct

from mr_dag.protocol.logs import LogEntry
from mr_dag.protocol.planning import ClusterInfo
from mr_dag.protocol.reports import Failure
from mr_dag.protocol.specs import JobSpec
from mr_dag.protocol.spool import Extent
from mr_dag.protocol.status import JobStatus, Outcome


class Submission(Struct, frozen=True):
    spec: JobSpec
    #: The packed ``task.program.Program``. It may hold secrets, and only a slot opens it.
    bundle: bytes | Extent
    #: For each stage, each task's pickled split.
    splits: tuple[tuple[bytes | Extent, ...], ...]
    #: The paths and Dask keys that holders may serve for this job.
    worker_local: tuple[str, ...] = ()
    checkpoint: bytes | None = None
    #: The top-level modules that workers must have.
    imports: tuple[str, ...] = ()
    #: Each local path that all hosts must share, with the hosts that are known to see it.
    shared: tuple[tuple[str, frozenset[str]], ...] = ()
    #: The name of the job's spool.
    spool: str = ""


class Runner(ClusterInfo, Protocol):
    """A master and its workers: a Dask cluster, or this process."""

    #: It runs the tasks in the calling process.
    is_local: bool

    def submit(self, submission: Submission, bundle: IO[bytes]) -> None:
        """``bundle`` may be too large to hold twice, so the runner fills it in from a file."""

    def refuse(self, spec: JobSpec, failure: Failure) -> None:
        """List a job that could not be submitted among those that failed."""

    def status(self, job_id: str, attempts: bool = False) -> JobStatus | None:
        """The job's state, or ``None`` if it is unknown. Asking renews the job's lease."""

    def wait(self, job_id: str, seconds: float) -> JobStatus | None:
        """``status``, as soon as the job is done or ``seconds`` have passed."""

    def logs(self, job_id: str, start: int) -> list[LogEntry]:
        """The job's warnings and errors, without the first ``start``."""

    def outcome(self, job_id: str) -> Outcome: ...

    def release(self, job_id: str) -> None:
        """Let the master drop the job's results and retained output."""

    def cancel(self, job_id: str) -> None: ...

    def jobs(self) -> list[JobStatus]: ...

    def page(self, job_id: str) -> str | None:
        """The URL of the job's status page, if there is one."""

    def close(self) -> None:
        """Drop a connection that this runner opened. Jobs go on."""
