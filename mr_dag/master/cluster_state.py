"""The workers, hosts and scratch folders that the master knows, and which of them are alive."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mr_dag.protocol.events import Command
from mr_dag.protocol.reports import AttemptId, MapOutput

if TYPE_CHECKING:
    from mr_dag.master.state import AttemptState


@dataclass(slots=True, eq=False)
class WorkerState:
    name: str
    host: str
    rack: str
    scratch_id: str
    slots: int
    heard: float
    #: The time of its last heartbeat, before which no attempt that it omitted can have started.
    beat: float = 0.0
    #: It has missed a few heartbeats. It keeps its attempts, and gets no more.
    quiet: bool = False
    #: The attempts that hold its slots, with the killed ones that have yet to end.
    attempts: dict[AttemptId, AttemptState] = field(default_factory=dict)
    #: Attempts that were given up without word of their end. They may still be running.
    abandoned: list[AttemptId] = field(default_factory=list)
    #: When its notice ends, if it is retiring.
    leaves_by: float | None = None
    #: The sentence that says how it went, while it is gone.
    departure: str = ""

    @property
    def retiring(self) -> bool:
        return self.leaves_by is not None


@dataclass(slots=True, eq=False)
class HandOver:
    """Where a retiring worker's scratch folder is copied to. See ``retirement``."""

    heir: WorkerState | None = None
    #: The outputs that the heir has been told to copy, and has yet to.
    ordered: set[MapOutput] = field(default_factory=set)
    #: The scratch folder that took the last copy, and those that have failed to take one.
    moved_to: str = ""
    failed_on: set[str] = field(default_factory=set)


class ClusterState:
    """What all jobs share: the workers, the time, and the commands for the current event."""

    def __init__(self) -> None:
        self.now = 0.0
        self.commands: list[Command] = []
        #: The live workers, from the one that has been silent longest.
        self.live: OrderedDict[str, WorkerState] = OrderedDict()
        #: Workers that have passed the heartbeat deadline, and may come back.
        self.silent: dict[str, WorkerState] = {}
        #: Live workers with a spare slot.
        self.free: OrderedDict[str, WorkerState] = OrderedDict()
        self.hosts: dict[str, list[WorkerState]] = {}
        self.scratch_ids: dict[str, list[WorkerState]] = {}
        #: The rack of each host that has been seen, and the hosts of each rack.
        self.rack_of: dict[str, str] = {}
        self.racks: dict[str, list[str]] = {}
        #: Scratch folders that have no worker, with the time since which one has been awaited.
        self.awaited: dict[str, float] = {}
        #: For each scratch folder, the ``serial`` at which it last lost a worker.
        self.disturbed: dict[str, int] = {}
        #: By scratch folder. One outlasts its workers, for the attempts that still ask for it.
        self.hand_overs: dict[str, HandOver] = {}
        #: Killed attempts that still hold a slot, oldest first.
        self.dying: dict[AttemptId, AttemptState] = {}
        #: Some task may fit a worker that has already turned work down.
        self.new_work = False
        self._serial = 0

    def serial(self) -> int:
        """A number above all earlier ones. Times cannot order events, since they may be equal."""
        self._serial += 1
        return self._serial

    def add(self, worker: WorkerState) -> None:
        if not self.live:
            # Nothing could have run meanwhile, and this worker's peers are likely on their way.
            self.awaited = dict.fromkeys(self.awaited, self.now)
        self.live[worker.name] = worker
        self.hosts.setdefault(worker.host, []).append(worker)
        self.scratch_ids.setdefault(worker.scratch_id, []).append(worker)
        self.awaited.pop(worker.scratch_id, None)
        if worker.retiring:
            self.hand_overs.setdefault(worker.scratch_id, HandOver())
        elif len(self.scratch_ids[worker.scratch_id]) == 1:
            self.hand_overs.pop(worker.scratch_id, None)
        if worker.rack and worker.host not in self.rack_of:
            self.rack_of[worker.host] = worker.rack
            self.racks.setdefault(worker.rack, []).append(worker.host)
        self.hear(worker)
        self.recount(worker)

    def remove(self, worker: WorkerState) -> None:
        del self.live[worker.name]
        self.free.pop(worker.name, None)
        self.disturbed[worker.scratch_id] = self.serial()
        for index, key in ((self.hosts, worker.host), (self.scratch_ids, worker.scratch_id)):
            index[key].remove(worker)
            if not index[key]:
                del index[key]
        self.new_work = True

    def hear(self, worker: WorkerState) -> None:
        worker.heard = self.now
        self.live.move_to_end(worker.name)
        if worker.quiet:
            worker.quiet = False
            self.new_work = True

    def recount(self, worker: WorkerState) -> None:
        """Bring ``free`` up to date after a change in the worker's attempts."""
        has_room = len(worker.attempts) < worker.slots and not worker.retiring
        if has_room and self.live.get(worker.name) is worker:
            self.free[worker.name] = worker
        else:
            self.free.pop(worker.name, None)

    def scratch_workers(self, scratch_id: str) -> list[str]:
        """The live workers that can serve a scratch folder, with the quiet ones last."""
        workers = self.scratch_ids.get(scratch_id, ())
        return [worker.name for worker in sorted(workers, key=lambda worker: worker.quiet)]

    def unheard(self, seconds: float) -> list[WorkerState]:
        """The live workers that have said nothing for so long."""
        found = []
        for worker in self.live.values():
            if self.now - worker.heard < seconds:
                break
            found.append(worker)
        return found
