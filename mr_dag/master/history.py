"""The finished jobs that the master still remembers."""

from collections import deque

from msgspec.structs import replace

from mr_dag.master import status
from mr_dag.master.cluster_state import ClusterState
from mr_dag.master.state import JobState
from mr_dag.protocol.events import DropScratch, JobEnded, JobForgotten
from mr_dag.protocol.status import JobStatus

#: Each task takes over a kilobyte, so only the latest jobs keep theirs, up to so many in all.
MOST_TASKS = 100_000
#: The seconds for which a job keeps its tasks in any case, for whoever has waited for it.
GRACE = 60.0
#: A failure that has given up its id keeps so many attempts; of more, those that went wrong.
_PAST_ATTEMPTS = 100


class History:
    def __init__(self, limit: int) -> None:
        # Those who wait for a job must still find it when it has just ended.
        self._limit = max(limit, 1)
        self.jobs: dict[str, JobState] = {}
        #: The jobs that did not succeed and that no id leads to: replaced, or never started.
        self.past: deque[JobStatus] = deque(maxlen=self._limit)

    def keep_failure(self, job: JobState, now: float) -> None:
        found = status.status(job, now, True)
        if len(found.attempts) > _PAST_ATTEMPTS:
            wrong = [attempt for attempt in found.attempts if attempt.error]
            found = replace(found, attempts=tuple(wrong[-_PAST_ATTEMPTS:]))
        self.past.append(found)

    def add(self, cluster: ClusterState, job: JobState) -> None:
        job.end = cluster.now
        self.jobs[job.spec.id] = job
        cluster.commands.append(JobEnded(job.spec.id))
        if not job.retains:
            _drop(cluster, job)
        if job.state != "succeeded":
            # Nobody will take what a failed collect() had gathered, and so nobody releases it.
            _release(job)
        # Each kind has a limit of its own, so that successes never push out retained output or
        # a failure.
        for kind in ("retained", "succeeded", "failed", "cancelled"):
            alike = [
                o for o in self.jobs.values() if ("retained" if o.retains else o.state) == kind
            ]
            for old in alike[: -self._limit]:
                del self.jobs[old.spec.id]
                if old.retains:
                    _drop(cluster, old)
                cluster.commands.append(JobForgotten(old.spec.id))
        tasks = 0
        for old in reversed(self.jobs.values()):
            tasks += old.size
            recent = old.end is None or cluster.now - old.end < GRACE
            if tasks > MOST_TASKS and not (recent or old.retains or old.summary):
                _condense(old, cluster.now)

    def release(self, cluster: ClusterState, name: str) -> None:
        job = self.jobs.get(name)
        if job is None or job.released:
            return
        if job.retains:
            _drop(cluster, job)
        _release(job)

    def repeat_drops(self, cluster: ClusterState, since: float) -> None:
        """Tell again of the jobs that ended while a worker was out of touch."""
        for job in self.jobs.values():
            if job.end is not None and job.end >= since and not job.retains:
                _drop(cluster, job)


def _release(job: JobState) -> None:
    job.released = True
    if job.summary:
        job.summary = job.summary[0], replace(job.summary[1], results=())
    for stage in job.result_stages:
        for task in stage.counted.values():
            if task.result and task.result.result:
                task.result = replace(task.result, result=b"")


def _condense(job: JobState, now: float) -> None:
    """Keep a job's status and outcome, and let go of its tasks and attempts."""
    job.summary = status.status(job, now, False), status.outcome(job)
    job.spec = replace(job.spec, stages=())
    job.result_stages = []
    job.stages, job.size, job.shown, job.changed = [], 0, {}, {}


def _drop(cluster: ClusterState, job: JobState) -> None:
    cluster.commands.append(DropScratch(job.spec.id, job.spec.epoch))
