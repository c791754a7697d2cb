"""Fault tolerance (section 3.3 of the paper): what a failed attempt or a lost worker leads to.

Each function returns the failure that ends the job, or ``None`` if the job goes on.
"""

from msgspec.structs import replace

from mr_dag.master import adaptation, attempts, exclusion, lineage, skipping
from mr_dag.master.cluster_state import ClusterState
from mr_dag.master.state import AttemptState, TaskState
from mr_dag.protocol.reports import Failure, MapOutput

#: Mishaps that spend none of a task's attempts are limited too. Otherwise a task that brings down
#: its worker, or a network that passes only heartbeats, would keep a job going for ever.
MAX_UNCOUNTED_FAILURES = 20


def attempt_failed(
    cluster: ClusterState, attempt: AttemptState, failure: Failure
) -> Failure | None:
    """Deal with an attempt that has just been closed."""
    attempt.error = "\n".join(filter(None, (failure.message, failure.traceback)))
    attempt.log = failure.log
    failure = adaptation.with_layouts(attempt.task.stage.job, failure, attempt.id.stage)
    verdict = _handle_failure(cluster, attempt, failure)
    attempts.requeue(cluster, attempt.task)
    return verdict


def hung(attempt: AttemptState) -> Failure:
    seconds = attempt.task.stage.job.spec.task_timeout
    message = (
        f"The {attempt.task} made no progress for {seconds:g} s on {attempt.worker.host}. "
        "If one call may take that long, raise task_timeout."
    )
    return Failure("timeout", "UserCodeError", message)


def attempt_lost(cluster: ClusterState, attempt: AttemptState, reason: str) -> Failure | None:
    """Deal with an attempt that went with its worker."""
    attempts.close(cluster, attempt, "retired" if attempt.worker.retiring else "lost")
    return attempt_failed(cluster, attempt, Failure("killed", "ClusterError", reason))


def _handle_failure(
    cluster: ClusterState, attempt: AttemptState, failure: Failure
) -> Failure | None:
    task, worker = attempt.task, attempt.worker
    job, history = task.stage.job, task.ensure_failure_history()
    cause = failure.cause
    history.pinned = False
    if cause == "fatal":
        return failure
    if cause == "fetch" and failure.missing:
        return _fetch_failed(cluster, attempt, failure.missing, failure)
    if cause == "killed":
        return _uncounted_failure(task, replace(failure, error="ClusterError"))
    if cause == "holder":
        if attempt.locality != "host" and task.split.worker_local:
            history.pinned = True
            return _uncounted_failure(task, failure)
        others = tuple(host for host in task.split.hosts if host != worker.host)
        if task.split.worker_local and any(host in cluster.hosts for host in others):
            # This host has lost its replica, so stop placing the task there.
            task.split, task.hosts = replace(task.split, hosts=others), others
            return _uncounted_failure(task, failure)
        if task.split.label not in failure.message:
            failure = replace(failure, message=f"{task.split.label}: {failure.message}")

    history.failed_on.append(worker)
    del history.failed_on[:-MAX_UNCOUNTED_FAILURES]
    if cause in ("disk", "worker"):
        exclusion.exclude(cluster, job, worker, failure.message)
        if not exclusion.usable(cluster, job, worker):
            return _uncounted_failure(task, failure)
    elif cause != "crash" or failure.position is None:
        exclusion.strike(cluster, worker, task, failure.message)

    limit = job.spec.max_attempts
    if cause in ("crash", "memory", "timeout"):
        history.watch = True
    if cause == "crash":
        if skipping.mark_bad_record(task, failure.position):
            return None
        if job.spec.max_bad_records:
            limit += skipping.CRASHES_TO_SKIP - 1
    history.failures += 1
    # What the user's code raised says more than a later accident does.
    if history.reason is None or cause == "user" or history.reason.cause != "user":
        history.reason = failure
    return history.reason if history.failures >= limit and not task.running else None


def _uncounted_failure(task: TaskState, failure: Failure) -> Failure | None:
    history = task.ensure_failure_history()
    history.uncounted_failures += 1
    if history.uncounted_failures < MAX_UNCOUNTED_FAILURES:
        return None
    message = (
        f"The {task} was set back {MAX_UNCOUNTED_FAILURES} times. The last time: {failure.message}"
    )
    return replace(failure, message=message)


def _fetch_failed(
    cluster: ClusterState, reader: AttemptState, missing: MapOutput, failure: Failure
) -> Failure | None:
    job, scratch_id = reader.task.stage.job, missing.scratch_id
    stored = (stage.stored.get(scratch_id, {}).get(missing.attempt.task) for stage in job.stages)
    source = next((task for task in stored if task and task.output == missing), None)
    # The output may have been replaced already. Or the reader may have asked a worker that has
    # since left, while the file is still there for that worker's successor to serve.
    if source is None or cluster.disturbed.get(scratch_id, 0) > reader.serial:
        return None
    # The fault may as well lie in the reader's own network.
    exclusion.strike(cluster, reader.worker, source, failure.message)
    fetch_failures = job.fetch_failures[scratch_id] = job.fetch_failures.get(scratch_id, 0) + 1
    if fetch_failures == 1:
        lineage.withdraw(cluster, source, f"Its output could not be fetched. {failure.message}")
        lineage.update_runnable(cluster, job)
    else:
        # A wiped disk would otherwise be found out one file, and one round of reducers, at a time.
        lineage.lose_scratch(cluster, job, scratch_id)
    if fetch_failures > 2:
        for worker in cluster.scratch_ids.get(scratch_id, ()):
            exclusion.exclude(cluster, job, worker, failure.message)
    return _uncounted_failure(source, failure)
