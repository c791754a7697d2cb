"""Let a client watch and cancel the jobs of every version of mr_dag that is on its scheduler.

Each version has a master of its own, and runs only the jobs that its own clients submit. This
module calls into releases that were written before it or after it. So ``Version``, and the
signatures of the handlers that it names, may gain optional arguments and must not change otherwise.
"""

import inspect
from typing import Any, Protocol, runtime_checkable

import msgspec
from distributed import Scheduler

from mr_dag.cluster.scheduler.handlers import SchedulerHandlers
from mr_dag.errors import ClusterError
from mr_dag.plan.submission import Submission
from mr_dag.protocol.logs import LogEntry
from mr_dag.protocol.status import JobStatus, Outcome

#: Each version keeps a fork server on every worker. Past so many, idle ones are removed.
KEPT_VERSIONS = 3
#: The handlers whose first argument is a job's id, and the types of their answers.
_BY_JOB: dict[str, Any] = {
    "status": JobStatus | None,
    "wait": JobStatus | None,
    "logs": list[LogEntry],
    "outcome": Outcome,
    "read_result": bytes,
    "tie": None,
    "release": None,
    "cancel": None,
}


@runtime_checkable
class Version(Protocol):
    """The scheduler's plugin of any version."""

    #: Has ``jobs``, and the methods in ``_BY_JOB``.
    handlers: Any

    def peek(self, job: str, attempts: bool, epoch: int | None = None) -> Any:
        """A job's status or ``None``, without renewing its lease.

        ``epoch`` asks for a run that was refused, or has been replaced, if there is one.
        """

    def is_idle(self) -> bool:
        """It has no running job and no persisted dataset."""

    async def uninstall(self) -> None: ...


class AllVersions:
    """``SchedulerHandlers``, with each call about a job passed to the version that has the job."""

    def __init__(self, scheduler: Scheduler, own: Version) -> None:
        self._scheduler = scheduler
        self._own = own
        self._handlers: SchedulerHandlers = own.handlers

    def __getattr__(self, method: str) -> Any:
        if method not in _BY_JOB:
            return getattr(self._handlers, method)

        async def forward(job: str, *arguments: object) -> Any:
            owner = self._owner(job)
            try:
                answer = getattr(owner.handlers, method)(job, *arguments)
                answer = await answer if inspect.isawaitable(answer) else answer
            except Exception as error:
                if owner is self._own:
                    raise
                raise ClusterError(str(error)) from error  # Its errors are other classes.
            return self._translated(owner, answer, _BY_JOB[method])

        return forward

    async def submit(self, submission: Submission, *arguments: Any) -> None:
        job = submission.spec.id
        if any((found := other.peek(job, False)) and not found.done for other in self._others()):
            raise ClusterError(
                f"Another version of mr_dag is running a job with the id {job!r}. "
                "Attach to it, cancel it, or use another id."
            )
        await self._handlers.submit(submission, *arguments)

    def jobs(self) -> list[JobStatus]:
        found: list[JobStatus] = self._handlers.jobs()
        for other in self._others():
            found += self._translated(other, other.handlers.jobs(), list[JobStatus])
        # A failure stays listed whatever has come after it.
        failed = [status for status in found if status.done and status.failure]
        others = [status for status in found if not (status.done and status.failure)]
        latest = {status.id: status for status in sorted(others, key=lambda status: status.epoch)}
        return sorted([*failed, *latest.values()], key=lambda status: status.start)

    def run(self, job: str, epoch: int | None) -> JobStatus | None:
        """With its attempts: the job's run of that epoch, or else its latest."""
        versions = [self._own, *self._others()] if epoch else []
        having = (v for v in versions if (run := v.peek(job, False, epoch)) and run.epoch == epoch)
        owner = next(having, None) or self._owner(job)
        found: JobStatus | None = self._translated(
            owner, owner.peek(job, True, epoch), JobStatus | None
        )
        return found

    async def remove_idle(self) -> None:
        """Oldest first. A client whose version is removed installs it again."""
        for other in self._others():
            others = self._others()
            if len(others) >= KEPT_VERSIONS and other in others and other.is_idle():
                await other.uninstall()

    def _others(self) -> list[Version]:
        plugins: dict[str, Any] = self._scheduler.plugins
        named = (plugin for name, plugin in plugins.items() if name.startswith("mr_dag"))
        return [p for p in named if isinstance(p, Version) and p is not self._own]

    def _owner(self, job: str) -> Version:
        def epoch(version: Version) -> int:
            status = version.peek(job, False)
            return status.epoch if status else -1

        others = self._others()
        return max([self._own, *others], key=epoch) if others else self._own

    def _translated(self, owner: Version, answer: Any, kind: Any) -> Any:
        """By field name: a field that this version lacks is dropped, and a new one is defaulted."""
        if owner is self._own:
            return answer
        try:
            return msgspec.convert(msgspec.to_builtins(answer), kind)
        except msgspec.ValidationError as error:
            raise ClusterError(
                f"A job is run by a version of mr_dag whose answer this one cannot read: {error}"
            ) from None
