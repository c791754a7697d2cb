"""Workers that join, fall silent, come back and leave, and what that does to jobs."""

from collections.abc import Collection

from mr_dag.master import attempts, commit, failures, lineage, locality
from mr_dag.master.cluster_state import ClusterState, WorkerState
from mr_dag.master.state import JobState
from mr_dag.protocol.events import Kill
from mr_dag.protocol.reports import Failure
from mr_dag.protocol.status import WorkerFailure


def admit(cluster: ClusterState, jobs: Collection[JobState], worker: WorkerState) -> None:
    """Take in a worker that is new, or back from silence."""
    was_awaited = worker.scratch_id in cluster.awaited
    cluster.add(worker)
    cluster.commands.extend(Kill(attempt, worker.name) for attempt in worker.abandoned)
    worker.abandoned, worker.departure = [], ""
    for job in jobs:
        for stage in job.stages:
            locality.requeue_unavailable(cluster, stage, worker.host)
        if was_awaited:
            lineage.update_runnable(cluster, job)


def dismiss(
    cluster: ClusterState, jobs: Collection[JobState], worker: WorkerState, reason: str
) -> None:
    """Give up a worker's attempts. Its scratch folder is awaited, as a restart keeps the files."""
    cluster.remove(worker)
    if worker.scratch_id not in cluster.scratch_ids:
        cluster.awaited[worker.scratch_id] = cluster.now
        if not worker.retiring:
            cluster.hand_overs.pop(worker.scratch_id, None)
    reason = "was retired" if worker.retiring else reason
    message = worker.departure = f"The worker {worker.name} on {worker.host} {reason}."
    left = WorkerFailure(worker.name, worker.host, cluster.now, reason, worker.retiring)
    for job in jobs:
        job.failed_workers.append(left)
    verdicts = []
    for attempt in list(worker.attempts.values()):
        if attempt.outcome is None and (
            verdict := failures.attempt_lost(cluster, attempt, message)
        ):
            verdicts.append((attempt.task.stage.job, verdict))
        attempts.abandon(cluster, attempt)
    for job, verdict in verdicts:
        commit.stop(cluster, job, verdict)
    for job in jobs:
        if job.commit_state.worker is worker:
            commit.ended(cluster, job, Failure("worker", "ClusterError", message))
        lineage.update_runnable(cluster, job)


def silence(
    cluster: ClusterState, jobs: Collection[JobState], worker: WorkerState, seconds: float
) -> None:
    """Give up a worker that has passed the heartbeat deadline."""
    running = [name for name, attempt in worker.attempts.items() if attempt.outcome is None]
    cluster.commands.extend(Kill(name, worker.name) for name in running)
    dismiss(cluster, jobs, worker, f"sent no heartbeat for {seconds:g} s")
    cluster.silent[worker.name] = worker
    if worker.scratch_id in cluster.awaited and cluster.live:
        # It has had its time already.
        give_up_scratch(cluster, jobs, worker.scratch_id)


def give_up_scratch(cluster: ClusterState, jobs: Collection[JobState], scratch_id: str) -> None:
    del cluster.awaited[scratch_id]
    cluster.disturbed.pop(scratch_id, None)
    for job in jobs:
        if job.state == "running":
            lineage.lose_scratch(cluster, job, scratch_id)
