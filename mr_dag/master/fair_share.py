"""Share the free slots among jobs: the next one goes to the job that holds fewest."""

from collections import deque
from collections.abc import Iterable

from mr_dag.master import attempts, backups, exclusion, locality
from mr_dag.master.cluster_state import ClusterState, WorkerState
from mr_dag.master.state import JobState


def fill(cluster: ClusterState, jobs: Iterable[JobState], workers: Iterable[WorkerState]) -> None:
    """Offer the workers' slots in rounds, so that a few tasks spread over many workers."""
    waiting = [job for job in jobs if _has_work(job)]
    line = deque(workers if waiting else ())
    while line and waiting:
        worker = line.popleft()
        if worker.name not in cluster.free:
            continue
        waiting.sort(key=lambda job: (len(job.active), job.served))
        for job in waiting:
            if _offer(cluster, job, worker):
                line.append(worker)
                if not _has_work(job):
                    waiting.remove(job)
                break


def _has_work(job: JobState) -> bool:
    return any(stage.queue.size or stage.stragglers for stage in job.runnable)


def _offer(cluster: ClusterState, job: JobState, worker: WorkerState) -> bool:
    if not exclusion.usable(cluster, job, worker):
        return False
    for choose in (locality.choose, backups.choose):
        for stage in job.runnable:
            if choice := choose(cluster, stage, worker):
                task, target = choice
                attempts.launch(cluster, task, target, locality.level(cluster, task, target))
                return True
    return False
