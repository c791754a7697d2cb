"""Locality (section 3.4 of the paper): choose the task whose input is nearest to a worker.

A worker that holds none of a stage's queued splits stands by for half of ``locality_wait`` before
it takes one from its rack, and for all of it before it takes any. The clock is the worker's, so
the wait is paid once, however many splits lie on one busy host. Tasks that read map output never
wait: they only prefer the host with most of it.
"""

from itertools import islice

from mr_dag.master import attempts, exclusion
from mr_dag.master.branches import BranchState, Need
from mr_dag.master.cluster_state import ClusterState, WorkerState
from mr_dag.master.state import StageState, TaskState
from mr_dag.protocol.reports import Failure, Success
from mr_dag.protocol.status import Locality

#: How many queued tasks are weighed for one slot.
_CHOICES = 16
#: A slot is stuck when it has been taken for so many times as long as the last winner ran.
_STUCK = 3
_NAMED_SPLITS = 10


def level(cluster: ClusterState, task: TaskState, worker: WorkerState) -> Locality | None:
    hosts = task.split.hosts
    if not hosts:
        return None
    if worker.host in hosts:
        return "host"
    in_rack = any(cluster.rack_of.get(host) == worker.rack for host in hosts)
    return "rack" if in_rack else "remote"


def choose(
    cluster: ClusterState, stage: StageState, worker: WorkerState
) -> tuple[TaskState, WorkerState] | None:
    """A queued task for a free worker, and where to run it: there, or on a free holder."""
    queue = stage.queue
    while queue.size:
        task = (
            _retry(cluster, stage, worker)
            or _local(stage, worker)
            or _without_preference(cluster, stage)
            or _distant(cluster, stage, worker)
        )
        if task is None:
            break
        if readable(cluster, task):
            return task, nearest(cluster, task, worker, task.failed_on)
        queue.take(task)
        queue.unavailable[task] = cluster.now
    return None


def preferred(task: TaskState) -> tuple[str, ...]:
    branch = task.branch
    if not task.hosts and 3 * branch.input_at.get(branch.main_host, 0) > 2 * branch.input_bytes:
        return (branch.main_host,)
    return task.hosts


def nearest(
    cluster: ClusterState, task: TaskState, worker: WorkerState, avoided: list[WorkerState]
) -> WorkerState:
    """A free worker that is nearer to the task's input than ``worker``, or else ``worker``."""
    stage = task.stage
    hosts = preferred(task)
    if worker.host in hosts:
        return worker
    for host in hosts:
        for other in cluster.hosts.get(host, ()):
            if (
                other.name in cluster.free
                and exclusion.usable(cluster, stage.job, other)
                and exclusion.among_best(cluster, stage.job, other, avoided)
            ):
                return other
    return worker


def readable(cluster: ClusterState, task: TaskState) -> bool:
    return not task.split.worker_local or _has_holder(cluster, task)


def attract_readers(task: TaskState, result: Success, host: str) -> None:
    """Draw the tasks that will read a new map output towards its host."""
    for need in task.stage.readers:
        branch, readers = need.branch, need.branch.stage.tasks
        if need.kind == "narrow":
            for index in need.readers_of_maps(range(task.index, task.index + 1)):
                _vote(readers[index], host, readers[index].lead + 1)
        elif need.kind == "shuffle" and branch.span:
            here = branch.input_at[host] = branch.input_at.get(host, 0) + result.output_bytes
            branch.input_bytes += result.output_bytes
            if here > branch.input_at.get(branch.main_host, 0):
                branch.main_host = host
            _attract_by_partition(need, result, host)


def attract_again(cluster: ClusterState, branch: BranchState) -> None:
    """Draw the new tasks of a branch that has just been laid out towards their input."""
    for need in branch.needs:
        for task in need.source.tasks:
            if task.result and (host := _host_of(cluster, task)):
                _attract_by_partition(need, task.result, host)
    for reader, (_, maps, group) in zip(branch.tasks, branch.shares, strict=True):
        if maps and (host := _host_of(cluster, branch.needs[group.side].source.tasks[maps[0]])):
            _vote(reader, host, 1)


def _host_of(cluster: ClusterState, task: TaskState) -> str:
    workers = cluster.scratch_ids.get(task.output.scratch_id) if task.output else None
    return workers[0].host if workers else ""


def _attract_by_partition(need: Need, result: Success, host: str) -> None:
    even = result.output_bytes / need.partitions
    for partition, size in result.heavy:
        # The tasks that share a split partition each go to their own maps.
        if size > 1.5 * even and len(readers := need.readers_of_partition(partition)) == 1:
            _vote(need.branch.stage.tasks[readers[0]], host, size - even)


def keep_apart(replica: TaskState, original: WorkerState) -> None:
    """Make a task wait for another host than this worker's, as if it had failed there."""
    replica.ensure_failure_history().failed_on = [original]
    if replica.queued:
        replica.stage.queue.take(replica)
        replica.stage.queue.put(replica)


def requeue_unavailable(cluster: ClusterState, stage: StageState, host: str) -> None:
    """Queue the splits that had no live replica, and have one on a host that has joined."""
    for task in [task for task in stage.queue.unavailable if host in task.split.hosts]:
        del stage.queue.unavailable[task]
        attempts.requeue(cluster, task)


def lost_input(cluster: ClusterState, stage: StageState, wait: float) -> Failure | None:
    """The error to end with, once a split has had no holder for ``wait`` seconds."""
    unavailable = stage.queue.unavailable
    if not unavailable or cluster.now - next(iter(unavailable.values())) < wait:
        return None
    labels = list(dict.fromkeys(task.split.label or str(task) for task in unavailable))
    hosts = sorted({host for task in unavailable for host in task.split.hosts})
    more = len(labels) - _NAMED_SPLITS
    names = ", ".join(labels[:_NAMED_SPLITS]) + (f" and {more} more" if more > 0 else "")
    message = f"The input {names} is lost: no worker is left on {', '.join(hosts)}, which held it."
    return Failure("holder", "InputError", message)


def _vote(task: TaskState, host: str, weight: float) -> None:
    """A weighted Boyer-Moore vote, which finds the host with a majority in constant space."""
    if host in task.hosts:
        task.lead += weight
        return
    task.lead -= weight
    if task.lead < 0:
        task.hosts, task.lead = (host,), -task.lead
        task.stage.queue.by_host[host].append(task)


def _has_holder(cluster: ClusterState, task: TaskState) -> bool:
    return any(host in cluster.hosts for host in task.split.hosts)


def _retry(cluster: ClusterState, stage: StageState, worker: WorkerState) -> TaskState | None:
    for task in islice(stage.queue.retries, _CHOICES):
        history = task.ensure_failure_history()
        if history.pinned:
            if worker.host in task.split.hosts or not _has_holder(cluster, task):
                return task
            continue
        # What the user's code raised is seldom the host's fault, so its retry waits only so long.
        raised = history.reason is not None and history.reason.cause == "user"
        if exclusion.among_best(cluster, stage.job, worker, history.failed_on, patient=not raised):
            return task
    return None


def _local(stage: StageState, worker: WorkerState) -> TaskState | None:
    queue = stage.queue
    tasks = queue.near(worker.host, _CHOICES)
    if not tasks:
        return None
    queue.passed_over.pop(worker.name, None)
    # Take the split that its other holders are least likely to reach, and leave them the rest.
    best, longest = tasks[0], -1
    for task in tasks:
        loads = [queue.load[host] for host in task.split.hosts if host != worker.host]
        if not loads:
            return task
        if min(loads) > longest:
            best, longest = task, min(loads)
    return best


def _without_preference(cluster: ClusterState, stage: StageState) -> TaskState | None:
    queue = stage.queue
    # Looking through a whole stage for one slot would stall the scheduler.
    for _ in range(1024):
        task = queue.first(queue.no_preference)
        if task is None or not _has_holder(cluster, task):
            return task
        queue.no_preference.popleft()
    return None


def _distant(cluster: ClusterState, stage: StageState, worker: WorkerState) -> TaskState | None:
    queue = stage.queue
    waited = cluster.now - queue.passed_over.setdefault(worker.name, cluster.now)
    wait = stage.job.spec.locality_wait
    first = queue.first(queue.everything)
    if first and waited < wait and _holders_are_stuck(cluster, first):
        waited = wait
    if waited < wait / 2:
        return None
    if worker.rack:
        busiest = max(cluster.racks.get(worker.rack, [""]), key=queue.load.__getitem__)
        if tasks := queue.near(busiest, 1):
            return tasks[0]
    return first if waited >= wait else None


def _holders_are_stuck(cluster: ClusterState, task: TaskState) -> bool:
    """Every slot of every holder has been taken for far longer than a task lasts."""
    stage = task.stage
    if not (timings := task.branch.timings or stage.timings):
        return False
    since = cluster.now - max(stage.job.spec.locality_wait, _STUCK * timings[-1][0])
    return all(
        holder.name not in cluster.free and all(a.start < since for a in holder.attempts.values())
        for host in task.split.hosts
        for holder in cluster.hosts.get(host, ())
    )
