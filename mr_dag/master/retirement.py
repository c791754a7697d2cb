"""A worker that has notice of its end takes no new work, and hands its map output to another host.

When every worker of a scratch folder is retiring, one other worker, the *heir*, copies the files
that are still to be read. They keep their names and digests, so no task runs again. There is one
heir for the whole folder, since a reducer that is already running asks for files by folder.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from mr_dag.master import lineage
from mr_dag.master.cluster_state import ClusterState, HandOver, WorkerState
from mr_dag.master.state import JobState, StageState
from mr_dag.protocol.events import CopyOutputs, OutputsCopied
from mr_dag.protocol.reports import MapOutput

#: When so many heirs have failed, the fault most likely lies with the files.
_MOST_HEIRS = 3


def begin(cluster: ClusterState, worker: WorkerState, notice: float) -> None:
    if worker.leaves_by is None:
        worker.leaves_by = cluster.now + notice
        cluster.recount(worker)
        cluster.hand_overs.setdefault(worker.scratch_id, HandOver())
        cluster.new_work = True


def call_off(cluster: ClusterState, worker: WorkerState) -> None:
    worker.leaves_by = None
    cluster.recount(worker)
    if not any(each.retiring for each in cluster.scratch_ids[worker.scratch_id]):
        cluster.hand_overs.pop(worker.scratch_id, None)
    cluster.new_work = True


def advance(cluster: ClusterState, needed: Sequence[StageState]) -> None:
    """Order copies of what is new in the folders that are about to lose their last worker."""
    for scratch_id, hand_over in list(cluster.hand_overs.items()):
        if scratch_id not in cluster.scratch_ids:
            if not needed and scratch_id not in cluster.awaited:  # Nobody can ask for its files.
                del cluster.hand_overs[scratch_id]
        elif _is_closing(cluster, scratch_id) and (heir := _heir(cluster, hand_over)):
            by_job = defaultdict[tuple[str, int], list[MapOutput]](list)
            for stage, output in _stored(needed, scratch_id):
                if output not in hand_over.ordered:
                    hand_over.ordered.add(output)
                    by_job[stage.job.spec.id, stage.job.spec.epoch].append(output)
            for (job, epoch), outputs in by_job.items():
                cluster.commands.append(CopyOutputs(job, epoch, heir.name, tuple(outputs)))


def copied(cluster: ClusterState, jobs: Iterable[JobState], event: OutputsCopied) -> None:
    """Point the tasks at the copies. An output that has been replaced meanwhile stays replaced."""
    heir = cluster.live.get(event.worker)
    if heir is None:
        return
    for output in event.failed:
        if hand_over := cluster.hand_overs.get(output.scratch_id):
            hand_over.failed_on.add(heir.scratch_id)
    for job in jobs:
        moved = False
        for stage in job.stages:
            for output in event.copied:
                task = stage.stored.get(output.scratch_id, {}).get(output.attempt.task)
                if task and task.output == output:
                    lineage.move(task, heir.scratch_id)
                    moved = True
        if moved:
            lineage.update_runnable(cluster, job)
    for output in event.copied:
        if hand_over := cluster.hand_overs.get(output.scratch_id):
            hand_over.moved_to = heir.scratch_id
            hand_over.ordered.discard(output)


def may_leave(cluster: ClusterState, worker: WorkerState, needed: Sequence[StageState]) -> bool:
    """Whether it has nothing left to save, no time left, or nobody to carry on."""
    if worker.leaves_by is None:
        return False
    if cluster.now >= worker.leaves_by or all(each.retiring for each in cluster.live.values()):
        return True
    if worker.attempts:
        return False
    scratch_id = worker.scratch_id
    return not (
        _is_closing(cluster, scratch_id)
        and any(_stored(needed, scratch_id))
        and _candidates(cluster, cluster.hand_overs[scratch_id])
    )


def servers(cluster: ClusterState, scratch_id: str) -> list[str]:
    """The workers of a scratch folder or, once it has none, those that have its files now."""
    for _ in range(len(cluster.hand_overs)):
        if scratch_id in cluster.scratch_ids or scratch_id not in cluster.hand_overs:
            break
        scratch_id = cluster.hand_overs[scratch_id].moved_to
    return cluster.scratch_workers(scratch_id)


def _is_closing(cluster: ClusterState, scratch_id: str) -> bool:
    return all(worker.retiring for worker in cluster.scratch_ids[scratch_id])


def _stored(
    stages: Sequence[StageState], scratch_id: str
) -> Iterable[tuple[StageState, MapOutput]]:
    # A mirror's files belong to the persisted job, and must be dropped with that job's.
    for stage in (stage for stage in stages if not stage.spec.persisted):
        for task in stage.stored.get(scratch_id, {}).values():
            if task.output:
                yield stage, task.output


def _candidates(cluster: ClusterState, hand_over: HandOver) -> list[WorkerState]:
    if len(hand_over.failed_on) >= _MOST_HEIRS:
        return []
    staying = (each for each in cluster.live.values() if not (each.retiring or each.quiet))
    return [each for each in staying if each.scratch_id not in hand_over.failed_on]


def _heir(cluster: ClusterState, hand_over: HandOver) -> WorkerState | None:
    """The same as before if it is still fit, and else the one that is heir to fewest others."""
    candidates = _candidates(cluster, hand_over)
    if hand_over.heir not in candidates:
        taken = [other.heir.scratch_id for other in cluster.hand_overs.values() if other.heir]
        hand_over.heir = min(candidates, key=lambda w: taken.count(w.scratch_id), default=None)
        hand_over.ordered.clear()
    return hand_over.heir
