"""A stage's idle tasks, indexed so that finding one for a worker never scans them all."""

from collections import OrderedDict, defaultdict, deque
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mr_dag.master.state import TaskState


class TaskQueue:
    """A task is in several deques. ``take`` only clears ``queued``; a later search removes it."""

    def __init__(self) -> None:
        self.size = 0
        self.everything: deque[TaskState] = deque()
        #: Tasks whose split may have no holder to wait for.
        self.no_preference: deque[TaskState] = deque()
        self.by_host: defaultdict[str, deque[TaskState]] = defaultdict(deque)
        #: How many queued splits each host holds.
        self.load: defaultdict[str, int] = defaultdict(int)
        #: Tasks that have failed, and so avoid some workers.
        self.retries: OrderedDict[TaskState, None] = OrderedDict()
        #: Worker-local splits with no live replica, and since when. They are not counted as queued.
        self.unavailable: dict[TaskState, float] = {}
        #: Since when each worker has found no task here whose split it holds.
        self.passed_over: dict[str, float] = {}

    def put(self, task: TaskState) -> None:
        """Queue a task ahead of the others."""
        task.queued = True
        self.size += 1
        for host in task.split.hosts:
            self.load[host] += 1
        if task.failure_history and (task.failure_history.failed_on or task.failure_history.pinned):
            self.retries[task] = None
            return
        self.everything.appendleft(task)
        self.no_preference.appendleft(task)
        for host in task.hosts:
            self.by_host[host].appendleft(task)

    def take(self, task: TaskState) -> None:
        task.queued = False
        self.size -= 1
        for host in task.split.hosts:
            self.load[host] -= 1
        self.retries.pop(task, None)
        if not self.size:
            self.passed_over.clear()

    def first(self, tasks: deque[TaskState]) -> TaskState | None:
        while tasks:
            if tasks[0].queued and tasks[0] not in self.retries:
                return tasks[0]
            tasks.popleft()
        return None

    def near(self, host: str, limit: int) -> list[TaskState]:
        """The first few tasks whose input lies on a host."""
        tasks = self.by_host.get(host)
        if not tasks:
            return []
        found: list[TaskState] = []
        while tasks and len(found) < limit:
            task = tasks.popleft()
            if task.queued and host in task.hosts and task not in self.retries:
                found.append(task)
        tasks.extendleft(reversed(found))
        return found
