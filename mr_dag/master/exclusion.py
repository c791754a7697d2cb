"""Keep a job away from workers that fail whatever it gives them.

Workers are excluded job by job, so that one job's bug takes no worker from the others.
"""

from collections.abc import Sequence

from mr_dag.master.cluster_state import ClusterState, WorkerState
from mr_dag.master.state import ExclusionState, JobState, TaskState
from mr_dag.protocol.status import WorkerFailure

#: A worker is excluded when it has failed so many different tasks with no success between.
STRIKES = 3
#: The seconds of the first exclusion. Each further one is twice as long, up to the longest.
FIRST, LONGEST = 10.0, 320.0
#: An attempt that has run for so many seconds is not expected to free its slot soon.
HELD = 5.0


def strike(cluster: ClusterState, worker: WorkerState, task: TaskState, reason: str) -> None:
    job = task.stage.job
    strikes = job.exclusions_by_worker.setdefault(worker.name, ExclusionState()).strikes
    strikes.add((task.stage.index, task.index))
    if len(strikes) >= STRIKES:
        exclude(cluster, job, worker, reason)


def clear_strikes(job: JobState, worker: WorkerState) -> None:
    if state := job.exclusions_by_worker.get(worker.name):
        state.strikes.clear()


def exclude(cluster: ClusterState, job: JobState, worker: WorkerState, reason: str) -> None:
    others = (other for other in cluster.live.values() if other is not worker)
    if not _not_excluded(cluster, job, worker) or not any(
        _not_excluded(cluster, job, other) for other in others
    ):
        return
    state = job.exclusions_by_worker.setdefault(worker.name, ExclusionState())
    seconds = min(FIRST * 2 ** min(state.exclusions, 16), LONGEST)
    state.exclusions += 1
    state.excluded_until = cluster.now + seconds
    cluster.new_work = True
    job.failed_workers.append(
        WorkerFailure(
            worker.name, worker.host, cluster.now, f"excluded for {seconds:g} s: {reason}"
        )
    )


def usable(cluster: ClusterState, job: JobState, worker: WorkerState) -> bool:
    """Whether the job may give the worker more. Exclusions lapse when no other worker is left."""
    if worker.quiet or worker.retiring:
        return False
    return _not_excluded(cluster, job, worker) or not any(
        _not_excluded(cluster, job, other) for other in cluster.live.values()
    )


def among_best(
    cluster: ClusterState,
    job: JobState,
    worker: WorkerState,
    avoided: Sequence[WorkerState],
    patient: bool = True,
) -> bool:
    """Whether no usable worker, busy or not, is further from the ``avoided`` ones.

    A broken worker is always free, so a task that took any free slot would spend all its attempts
    there. Unless it is ``patient``, it does not wait for a worker that other jobs have long held.
    """

    def nearness(candidate: WorkerState) -> tuple[int, int]:
        return sum(other.host == candidate.host for other in avoided), avoided.count(candidate)

    own = nearness(worker)
    return own == (0, 0) or not any(
        nearness(other) < own
        and usable(cluster, job, other)
        and (patient or not _held_by_others(cluster, job, other))
        for other in cluster.live.values()
    )


def _held_by_others(cluster: ClusterState, job: JobState, worker: WorkerState) -> bool:
    running = worker.attempts.values()
    return (
        bool(running)
        and worker.name not in cluster.free
        and all(a.task.stage.job is not job and cluster.now - a.start >= HELD for a in running)
    )


def _not_excluded(cluster: ClusterState, job: JobState, worker: WorkerState) -> bool:
    state = job.exclusions_by_worker.get(worker.name)
    return not (worker.quiet or worker.retiring) and (
        state is None or state.excluded_until <= cluster.now
    )
