"""Follow, wait for or cancel a job that has been submitted."""

import math
import os
import time
from typing import TYPE_CHECKING, Any

from mr_dag.api.arguments import flag
from mr_dag.api.result import OutputResult, Result
from mr_dag.errors import BY_NAME, Error, JobCancelled, UnknownJob

if TYPE_CHECKING:
    from mr_dag.plan.stages import Plan
    from mr_dag.plan.submission import Runner
    from mr_dag.protocol.status import JobStatus, Outcome

_POLL_SECONDS = 0.25
_LOG_SECONDS = 1.0
_CANCEL_SECONDS = 60.0


class JobHandle:
    def __init__(
        self, runner: "Runner", job_id: str, ended: "tuple[JobStatus, Outcome] | None" = None
    ) -> None:
        """``ended`` is given for a job that has committed already, perhaps on another cluster."""
        from mr_dag.status.logs import LogReader

        self.id = job_id
        self._log_reader = LogReader()
        self._runner = runner
        self._ended = ended
        self._plan: Plan | None = None

    def _keeping(self, plan: Plan) -> JobHandle:
        """Keep what the plan's splits hold open, such as a snapshot, until the job is done."""
        self._plan = plan
        return self

    @property
    def page(self) -> str | None:
        """The URL of the job's status page, if the cluster has a dashboard."""
        return self._runner.page(self.id)

    def status(self, attempts: bool = False) -> "JobStatus":
        if self._ended:
            return self._ended[0]
        return self._known(self._runner.status(self.id, attempts))

    def wait(self, seconds: float) -> "JobStatus":
        """The status, as soon as the job is done or ``seconds`` have passed.

        Meanwhile the tasks' warnings and errors reach this process's logging.
        """
        if self._ended:
            return self._ended[0]
        end, reader = time.monotonic() + seconds, self._log_reader
        while True:
            pause = max(0.0, min(_LOG_SECONDS, end - time.monotonic()))
            status = self._known(self._runner.wait(self.id, pause))
            if status.logged > reader.shown:
                for entry in self._runner.logs(self.id, reader.shown):
                    reader.shown += 1
                    reader.show(entry)
            if status.done or time.monotonic() >= end:
                return status

    def result(self, timeout: float | None = None, progress: bool | None = False) -> Result:
        """Wait, and raise the job's error if it fails. It goes on after a ``TimeoutError``."""
        if progress is not None:
            flag("progress", progress)
        status, outcome = self._wait_for_success(timeout, progress)
        files, skipped = list(outcome.files), list(outcome.skipped)
        outputs = {}
        for spec in status.outputs:
            own = outcome.of(spec.name)
            outputs[spec.name] = OutputResult(spec.location, list(own.files), own.counters)
        output = "" if outputs else status.output
        return Result(self.id, output, files, dict(outcome.counters), skipped, status, outputs)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the job's status page, as it is now, as one HTML file."""
        from mr_dag.status import report_file

        report_file.save(self.status(attempts=True), path)

    def cancel(self) -> None:
        """Stop the job and wait until it has cleaned up. A job that is committing still ends."""
        if not self._ended:
            self._runner.cancel(self.id)
            self._runner.wait(self.id, _CANCEL_SECONDS)

    def close(self) -> None:
        """Drop a connection that was opened from an address. The job goes on."""
        self._runner.close()

    def __repr__(self) -> str:
        return f"JobHandle({self.id!r})"

    def _repr_html_(self) -> str:
        from mr_dag.status.notebook import job_html

        return job_html(self.status(), self.page)

    def _known(self, status: JobStatus | None) -> JobStatus:
        if status is None:
            raise UnknownJob(f"The cluster has no job with the id {self.id!r}.")
        if status.done:
            self._plan = None
        return status

    def _wait_for_success(
        self, timeout: float | None = None, progress: bool | None = False
    ) -> tuple[JobStatus, Outcome]:
        from mr_dag.status.progress import display

        if self._ended:
            return self._ended
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        with display(progress) as update:
            while True:
                status = self.wait(max(0.0, min(_POLL_SECONDS, end - time.monotonic())))
                update(status)
                if status.done:
                    break
                if time.monotonic() >= end:
                    raise TimeoutError(f"The job {self.id} is still running after {timeout} s.")
        status = self.status(attempts=True)
        if status.state != "succeeded":
            raise _error_of(status) from getattr(self._runner, "cause", None)
        self._ended = status, self._runner.outcome(self.id)
        return self._ended


def _error_of(status: JobStatus) -> Error:
    error: Error = JobCancelled("The job was cancelled.")
    if failure := status.failure:
        error = BY_NAME[failure.error](failure.message)
        error.remote_traceback, error.record = failure.traceback, failure.record
        if failure.traceback:
            error.add_note(f"\n{failure.traceback.rstrip()}")
    error.status = status
    return error


def attach(client: Any, job_id: str) -> JobHandle:
    """The handle of a job that was submitted earlier, from this process or any other."""
    from mr_dag.cluster.client.connect import connect

    handle = JobHandle(connect(client), job_id)
    try:
        handle.status()
    except BaseException:
        handle.close()
        raise
    return handle
