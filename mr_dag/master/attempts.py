"""The life of an attempt: launched, heard from, and ended or killed."""

from mr_dag.master.cluster_state import ClusterState, WorkerState
from mr_dag.master.state import NO_PROGRESS, AttemptState, TaskState
from mr_dag.protocol.events import Kill, Launch
from mr_dag.protocol.reports import AttemptId, Progress
from mr_dag.protocol.status import AttemptOutcome, Locality

#: Seconds for which a killed attempt may hold its slot, and hold up its job's commit or abort.
KILL_WAIT = 2.0


def launch(
    cluster: ClusterState, task: TaskState, worker: WorkerState, locality: Locality | None
) -> None:
    stage, job = task.stage, task.stage.job
    name = AttemptId(job.spec.id, job.spec.epoch, stage.index, task.index, task.attempts)
    job.served = cluster.serial()
    attempt = AttemptState(
        name, task, worker, job.served, bool(task.running), locality, cluster.now
    )
    if task.queued:
        stage.queue.take(task)
    if stage.start is None:
        stage.start = cluster.now
    task.attempts += 1
    task.backups += attempt.backup
    task.running += (attempt,)
    stage.running[task.index] = task
    job.changed[attempt.serial] = job.active[name] = worker.attempts[name] = attempt
    cluster.recount(worker)

    holders: tuple[str, ...] = ()
    if task.split.worker_local and locality != "host":
        peers = [peer for host in task.split.hosts for peer in cluster.hosts.get(host, ())]
        peers.sort(key=lambda peer: (peer.quiet, peer.rack != worker.rack))
        holders = tuple(peer.name for peer in peers)
    reads = tuple([need.range_for(task) for need in task.branch.needs])
    history = task.failure_history
    watch, crashed = (history.watch, history.crashed) if history else (False, ())
    isolate = bool(history and history.suspects)
    cluster.commands.append(
        Launch(
            name,
            worker.name,
            reads,
            holders,
            watch,
            crashed,
            task.branch.index,
            isolate,
        )
    )


def observe(attempt: AttemptState, progress: Progress, now: float) -> None:
    """Take in what a heartbeat says of an attempt."""
    if not attempt.started:
        attempt.started = True
        attempt.start = attempt.advanced = max(attempt.start, attempt.worker.beat)
        attempt.ticked = now
    if progress.done != attempt.progress.done:
        attempt.advanced = attempt.ticked = now
    elif progress.ticks != attempt.progress.ticks:
        attempt.ticked = now
    if progress.hot_keys != attempt.progress.hot_keys:
        stage = attempt.task.stage
        stage.reduced_keys.set_reduced(attempt.task.index, stage.job.masker.keys(progress.hot_keys))
    attempt.progress = progress
    attempt.input_bytes, attempt.total_bytes = progress.done, progress.total
    attempt.reported = now


def close(cluster: ClusterState, attempt: AttemptState, outcome: AttemptOutcome) -> None:
    """Settle an attempt's outcome. Whatever it reports from now on is ignored."""
    task = attempt.task
    attempt.outcome = outcome
    attempt.end = cluster.now
    attempt.progress = NO_PROGRESS
    task.running = tuple([other for other in task.running if other is not attempt])
    if not task.running:
        del task.stage.running[task.index]


def vacate(cluster: ClusterState, attempt: AttemptState) -> None:
    """Free an attempt's slot."""
    del attempt.worker.attempts[attempt.id]
    del attempt.task.stage.job.active[attempt.id]
    cluster.dying.pop(attempt.id, None)
    cluster.recount(attempt.worker)


def kill(cluster: ClusterState, attempt: AttemptState, outcome: AttemptOutcome = "killed") -> None:
    close(cluster, attempt, outcome)
    cluster.dying[attempt.id] = attempt
    cluster.commands.append(Kill(attempt.id, attempt.worker.name))


def kill_all(cluster: ClusterState, task: TaskState) -> None:
    for attempt in task.running:
        kill(cluster, attempt)


def abandon(cluster: ClusterState, attempt: AttemptState) -> None:
    """Stop waiting for word of an attempt's end."""
    vacate(cluster, attempt)
    worker = attempt.worker
    worker.abandoned = [*worker.abandoned[-4 * worker.slots :], attempt.id]


def abandon_overdue(cluster: ClusterState) -> None:
    for attempt in list(cluster.dying.values()):
        if attempt.end is not None and cluster.now - attempt.end < KILL_WAIT:
            break
        abandon(cluster, attempt)


def requeue(cluster: ClusterState, task: TaskState) -> None:
    """Queue a task, if it is idle and not waiting already."""
    queue = task.stage.queue
    if task.stage.spec.persisted:
        return
    if not (task.output or task.running or task.queued or task in queue.unavailable):
        queue.put(task)
        cluster.new_work = True
