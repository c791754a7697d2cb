"""Which outputs exist, which must be made again, and what a changed one takes with it."""

from collections import defaultdict

from msgspec.structs import replace

from mr_dag.master import adaptation, attempts
from mr_dag.master.cluster_state import ClusterState
from mr_dag.master.state import JobState, StageState, TaskState
from mr_dag.protocol.counters import SHUFFLE_RECORDS
from mr_dag.protocol.reports import MapOutput, Success
from mr_dag.protocol.status import Locality


def outputs_available(cluster: ClusterState, stage: StageState) -> bool:
    """Every output of the stage exists, and has a worker to serve it."""
    return stage.complete and not any(
        stage.stored.get(scratch_id) for scratch_id in cluster.awaited
    )


def update_runnable(cluster: ClusterState, job: JobState) -> None:
    """Work out which stages may run, after a branch has become complete or ceased to be.

    A task starts only when all its input is available, so a reducer never holds a slot waiting for
    a map. A lost output is made again only while something still has to read it.
    """
    if job.state != "running":
        return
    for stage in reversed(job.stages):
        stage.wanted = stage.needed and not stage.complete
        if not stage.wanted:
            for task in list(stage.running.values()):
                attempts.kill_all(cluster, task)
                attempts.requeue(cluster, task)
    job.runnable = [
        stage
        for stage in job.stages
        if stage.wanted
        and all(outputs_available(cluster, need.source) for need in stage.needs if need.pending)
    ]
    for stage in job.runnable:
        adaptation.adapt(cluster, stage)
    cluster.new_work = True


def count(task: TaskState, result: Success, locality: Locality | None) -> None:
    """Make ``result`` the one that stands for the task."""
    stage = task.stage
    _uncount(task)
    heavy = adaptation.kept_sizes(stage, result)
    # The log stays with the attempt: what a user printed does not belong in a checkpoint.
    task.result, task.locality = (
        replace(result, heavy=heavy, log="", profile=None, side_files={}),
        locality,
    )
    stage.counted[task.index] = task
    _tally(task, result, 1)


def publish(task: TaskState, output: MapOutput) -> None:
    """Complete a task."""
    stage = task.stage
    task.output = output
    stage.completed += 1
    task.branch.completed += 1
    stage.outputs.append(output)
    if not stage.spec.durable:
        stage.stored.setdefault(output.scratch_id, {})[task.index] = task


def move(task: TaskState, scratch_id: str) -> None:
    """Have later readers take a completed task's output from its copy in another folder."""
    stage, output = task.stage, task.output
    assert output is not None
    del stage.stored[output.scratch_id][task.index]
    stage.stored.setdefault(scratch_id, {})[task.index] = task
    task.output = replace(output, scratch_id=scratch_id)
    stage.outputs.append(task.output)
    stage.job.unsaved = True


def withdraw(cluster: ClusterState, task: TaskState, why: str = "") -> None:
    """Make a task idle, since its output is gone or stale. Call ``update_runnable`` afterwards."""
    stage = task.stage
    if task.output:
        stage.stored.get(task.output.scratch_id, {}).pop(task.index, None)
        stage.completed -= 1
        task.branch.completed -= 1
        stage.job.unsaved = True
        if task.winner:
            task.winner.outcome = "lost"
            task.winner.error = (
                why or f"Its output was lost. {task.winner.worker.departure}".strip()
            )
            stage.job.changed[task.winner.serial] = task.winner
        task.output = task.winner = None
    attempts.requeue(cluster, task)


def lose_scratch(cluster: ClusterState, job: JobState, scratch_id: str) -> None:
    for stage in job.stages:
        for task in stage.stored.pop(scratch_id, {}).values():
            if task.winner and scratch_id in cluster.hand_overs:
                if stage.needed:  # Otherwise it was left behind on purpose, and nothing is lost.
                    task.winner.outcome = "retired"
                    task.winner.error = "Its worker was retired before its output was handed over."
                    job.changed[task.winner.serial] = task.winner
                task.winner = None
            withdraw(cluster, task)
    update_runnable(cluster, job)


def invalidate_readers(cluster: ClusterState, changed: TaskState) -> None:
    """Discard all that was made from a task's earlier output, however indirectly.

    A reducer that read the old output beside one that reads the new would lose or repeat rows.
    Waiting to see whether each reader's output changes too would not do: a stage with two paths
    to the changed task could then see one version on each.
    """
    #: The indices of each stage's stale tasks.
    stale = defaultdict[StageState, set[range]](set)
    stale[changed.stage].add(range(changed.index, changed.index + 1))
    for stage in changed.stage.job.stages[changed.stage.index :]:
        for span in filter(None, stale.get(stage, ())):
            for need in stage.readers:
                stale[need.branch.stage].add(need.readers_of_maps(span))
            if stage is not changed.stage:
                for task in _started(stage, span):
                    discard(cluster, task)


def _started(stage: StageState, span: range) -> list[TaskState]:
    """The tasks of a span that may have read something. Finding them must not scan the stage."""
    if len(span) == 1:
        return [stage.tasks[span.start]]
    tasks = [*stage.counted.values(), *stage.running.values(), *stage.queue.retries]
    return [task for task in tasks if task.index in span]


def discard(cluster: ClusterState, task: TaskState) -> None:
    """Take back a task's result and counters, as well as its output."""
    attempts.kill_all(cluster, task)
    _uncount(task)
    _forget_positions(task)
    withdraw(cluster, task, "A task whose output it had read ran again, and gave other output.")


def _forget_positions(task: TaskState) -> None:
    """In new input, the positions that crashed would name other records."""
    if task.failure_history:
        task.failure_history.crashed = ()
        task.failure_history.suspects = [None] * len(task.failure_history.suspects)


def _uncount(task: TaskState) -> None:
    if task.result:
        _tally(task, task.result, -1)
        del task.stage.counted[task.index]
        task.result = None


def _tally(task: TaskState, result: Success, sign: int) -> None:
    stage, totals = task.stage, task.stage.job.totals
    values = result.combined_values or result.counters.get(SHUFFLE_RECORDS, 0)
    stage.keyed_values += sign * int(values)
    stage.reduced_keys.set_reduced(task.index, result.hot_keys if sign > 0 else ())
    stage.combined_keys.set(task.index, result.combined_keys if sign > 0 else ())
    totals.add(result.counters, sign)
    stage.matched_copies = None
    if result.reuse:
        stage.reuse[result.reuse] += sign
    if task.locality:
        totals.add(_LOCALITY[task.locality], sign)


_LOCALITY: dict[str, dict[str, int | float]] = {
    level: {f"mr.locality.{other}": int(other == level) for other in ("host", "rack", "remote")}
    for level in ("host", "rack", "remote")
}
