"""Backup tasks (section 3.6 of the paper): duplicate the attempts that hold up a stage's end.

An attempt is judged by its pace through its own bytes, so a large split or a hot key is not taken
for a slow machine.
"""

from statistics import median_low

from mr_dag.master import exclusion, locality
from mr_dag.master.branches import BranchState
from mr_dag.master.cluster_state import ClusterState, WorkerState
from mr_dag.master.state import AttemptState, StageState, TaskState
from mr_dag.protocol.reports import Success

#: An attempt must lag by so many seconds, and by this share of its expected time.
_LEAST_LAG, _LAG_SHARE = 1.0, 0.2
#: Its time left must be so many times what a new attempt would take.
_GAIN = 1.2
#: The seconds that a worker may take to start an attempt.
_START_UP = 3.0
_BACKUPS_A_TASK = 2


def cap(stage: StageState) -> int:
    """How many backups a stage may run at once."""
    return max(4, len(stage.tasks) // 10)


def note_win(attempt: AttemptState, result: Success, seconds: float) -> None:
    """Learn the stage's pace from a winner, and which workers it overtook."""
    stage = attempt.task.stage
    for timings in (stage.timings, attempt.task.branch.timings):
        timings.append((seconds, _size(attempt, result.input_bytes)))
    stage.slow.discard(attempt.worker)
    if attempt.backup:
        stage.slow.update(other.worker for other in attempt.task.running if not other.backup)


def find_stragglers(stage: StageState, now: float) -> None:
    """List the tasks to back up, once the stage has no others to start."""
    stage.stragglers = []
    if stage.queue.size:
        return
    alone = [task.running[0] for task in stage.running.values() if len(task.running) == 1]
    room = cap(stage) - (len(stage.running) - len(alone))
    if room <= 0:
        return
    paces = {branch: Pace.of(branch) for branch in {attempt.task.branch for attempt in alone}}
    late = []
    for attempt in alone:
        if (pace := paces[attempt.task.branch]) and attempt.task.backups < _BACKUPS_A_TASK:
            expected = pace.expected(attempt)
            lag = _age(attempt, now) - attempt.fraction * expected
            if lag > max(_LEAST_LAG, _LAG_SHARE * expected):
                left = seconds_left(attempt, now)
                if left > _GAIN * expected:
                    late.append((left, attempt.task))
    late.sort(key=lambda item: item[0])
    stage.stragglers = [task for _, task in late[-room:]]


def choose(
    cluster: ClusterState, stage: StageState, worker: WorkerState
) -> tuple[TaskState, WorkerState] | None:
    """A straggler for a free worker, and where to run its backup."""
    for task in reversed(stage.stragglers):
        if len(task.running) != 1 or not locality.readable(cluster, task):
            continue
        avoided = [task.running[0].worker, *task.failed_on]
        if worker in stage.slow:
            avoided.append(worker)
        if exclusion.among_best(cluster, stage.job, worker, avoided):
            stage.stragglers.remove(task)
            nearer = locality.nearest(cluster, task, worker, avoided)
            return task, worker if nearer in stage.slow else nearer
    return None


class Pace:
    """How long a healthy attempt of a branch takes."""

    def __init__(self, timings: list[tuple[float, int]]) -> None:
        self._per_byte = median_low(seconds / size for seconds, size in timings)
        self._shortest = min(seconds for seconds, _ in timings)
        self._usual = median_low(seconds for seconds, _ in timings)

    @classmethod
    def of(cls, branch: BranchState) -> Pace | None:
        """The pace of its recent winners, or else of its stage's, or of the running attempts."""
        stage = branch.stage
        timings = list(branch.timings or stage.timings) or [
            ((attempt.reported - attempt.start) / attempt.fraction, _size(attempt))
            for task in stage.running.values()
            for attempt in task.running
            if attempt.fraction
        ]
        return cls(timings) if timings else None

    def expected(self, attempt: AttemptState) -> float:
        if not (attempt.task.split.size or attempt.progress.total):
            return self._usual
        # Every task has a fixed cost, which the bytes of a small one do not show.
        return max(self._per_byte * _size(attempt), self._shortest)


def seconds_left(attempt: AttemptState, now: float) -> float:
    """At its pace so far; and if it stands still, at least as long again as it has done so."""
    if not attempt.started:
        return _age(attempt, now)
    stalled = now - attempt.advanced
    fraction = attempt.fraction
    if not fraction:
        return stalled
    return max((attempt.advanced - attempt.start) * (1 - fraction) / fraction, stalled)


def _age(attempt: AttemptState, now: float) -> float:
    return now - attempt.start - (0 if attempt.started else _START_UP)


def _size(attempt: AttemptState, otherwise: int = 0) -> int:
    return attempt.task.split.size or attempt.progress.total or otherwise or 1
