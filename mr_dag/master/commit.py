"""Take a job through its checkpoints to its commit or abort, one commit action at a time.

One output's commit is atomic. Several outputs commit in two phases: a prepare passes every gate
and saves the last checkpoint, and after it nothing is aborted, so that a retry can finish them all.
"""

from msgspec.structs import replace

from mr_dag.master import attempts, exclusion, lineage, skipping
from mr_dag.master.cluster_state import ClusterState
from mr_dag.master.state import JobState
from mr_dag.protocol.events import CommitAction, CommitKind, Published
from mr_dag.protocol.reports import Failure
from mr_dag.protocol.status import State

TRIES = 4
#: The seconds after which a commit action is taken for hung, unless ``task_timeout`` is longer.
TIMEOUT = 1800.0
#: The seconds for which an abort waits for a worker to run on, if no commit has begun.
ABORT_WAIT = 5.0
#: A checkpoint's cost grows with the job, so each task adds so many seconds to the interval.
_INTERVAL_A_TASK = 0.0005


def stop(
    cluster: ClusterState, job: JobState, failure: Failure, abort_state: State = "failed"
) -> None:
    """Give up a job. Once its commit may have published files, only the commit decides."""
    irrevocable = job.commit_begun and cluster.live
    if job.state == "running" or (job.state == "committing" and not irrevocable):
        job.failure, job.abort_state = failure, abort_state
        wind_down(cluster, job, "aborting")


def wind_down(cluster: ClusterState, job: JobState, state: State) -> None:
    job.state = state
    job.runnable = []
    job.commit_state.failed_on = []
    if job.commit_state.worker is None:
        job.commit_state.since = cluster.now
    for attempt in list(job.active.values()):
        if attempt.outcome is None:
            attempts.kill(cluster, attempt)


def advance(cluster: ClusterState, job: JobState, checkpoint_interval: float) -> None:
    """Start the commit action that is due, if any."""
    action = job.commit_state
    available = (lineage.outputs_available(cluster, stage) for stage in job.result_stages)
    if job.state == "running" and all(available):
        if failure := skipping.over_budget(job):
            stop(cluster, job, failure)
        else:
            wind_down(cluster, job, "committing")
    if not job.spec.commits:
        if job.state != "running":
            _conclude(job)
        return
    idle = cluster.now - action.since
    if action.worker:
        if idle > max(TIMEOUT, job.spec.task_timeout):
            message = f"The {action.kind} did not end within {idle:.0f} s."
            ended(cluster, job, Failure("timeout", "OutputError", message))
    elif job.state == "running":
        if job.unsaved and idle >= checkpoint_interval + job.size * _INTERVAL_A_TASK:
            _start(cluster, job, "checkpoint")
    # A killed attempt that is still writing would leave its file behind after the clean-up.
    elif not job.active and idle >= _pause(len(action.failed_on)):
        if job.state == "committing":
            if len(job.result_stages) > 1 and not job.prepared:
                if job.orphaned_at is None:
                    _start(cluster, job, "prepare")
            elif job.commit_begun or job.orphaned_at is None:
                job.commit_begun |= _start(cluster, job, "commit")
        elif job.state == "aborting" and job.prepared:
            _leave_for_retry(job)
        elif job.state == "aborting":
            started = _start(cluster, job, "abort")
            if not started and not job.commit_begun and idle > ABORT_WAIT:
                _conclude(job)


def ended(
    cluster: ClusterState, job: JobState, failure: Failure | None, files: Published = ()
) -> None:
    """The job's commit action has ended, or will never be heard of again."""
    action = job.commit_state
    worker, action.worker, action.since = action.worker, None, cluster.now
    if action.kind == "checkpoint":
        if failure and failure.cause == "fatal":
            # A later epoch has taken the destination, so nothing that this one does can count.
            stop(cluster, job, failure)
        elif job.state == "running":
            job.unsaved |= failure is not None
            action.failed_on = [*action.failed_on[-TRIES:], worker] if failure and worker else []
        return
    if action.kind == "prepare" and job.state != "committing":
        return
    if action.kind == "prepare" and not failure:
        job.prepared = job.commit_begun = True
        action.failed_on = []
        return
    if failure and worker:
        action.failed_on.append(worker)
        if failure.cause != "fatal" and len(action.failed_on) < TRIES:
            return
    if failure and job.state == "committing":
        job.failure = failure
        wind_down(cluster, job, "aborting")
        return
    if files:  # From an abort, they say that the commit had gone through.
        job.state, job.failure = "committing", None
    elif failure and job.failure and job.commit_begun:
        message = (
            f"{job.failure.message} Its commit had begun and could not be undone, so the output "
            f"may be published all the same: {failure.message}"
        )
        job.failure = replace(job.failure, message=message)
    job.files = files
    _conclude(job)


def _leave_for_retry(job: JobState) -> None:
    if job.failure:
        message = (
            f"{job.failure.message} Some outputs may be published, and the others stay staged. "
            f"To finish them all, run the job again with job_id={job.spec.id!r}."
        )
        job.failure = replace(job.failure, message=message)
    _conclude(job)


def _conclude(job: JobState) -> None:
    job.state = "succeeded" if job.state == "committing" else job.abort_state


def _pause(failures: int) -> float:
    """The seconds before the next try: none at first, then enough for storage to recover."""
    return 0.0 if failures < 2 else failures - 1.0


def _start(cluster: ClusterState, job: JobState, kind: CommitKind) -> bool:
    action = job.commit_state
    # The worker that spoke last is the likeliest to be alive.
    for worker in reversed(cluster.live.values()):
        if exclusion.usable(cluster, job, worker) and exclusion.among_best(
            cluster, job, worker, action.failed_on
        ):
            action.number, action.kind = cluster.serial(), kind
            action.worker, action.since = worker, cluster.now
            job.unsaved = False
            cluster.commands.append(CommitAction(job.spec.id, action.number, worker.name, kind))
            return True
    return False
