"""The workers as the scheduler's plugin knows them, and what each has been sent."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from distributed import Scheduler

from mr_dag.cluster.transport import messages as p
from mr_dag.cluster.transport.ordered_channel import Inbox, Outbox
from mr_dag.cluster.transport.rpc import ask
from mr_dag.errors import ClusterError
from mr_dag.plan.submission import Submission
from mr_dag.protocol.reports import MapOutput

#: How long a client waits for a worker that is still installing the plugin.
_JOIN_SECONDS = 10
#: How long one worker of a host may be silent before another is asked too.
_SECOND_OPINION_SECONDS = 2
_BULKY_BYTES = 256 << 10


@dataclass
class WorkerConnection:
    info: p.WorkerInfo
    outbox: Outbox[p.SchedulerMessage]
    inbox: Inbox = field(default_factory=Inbox)
    #: For each job that it has opened, how much of each stage's log it has.
    sent: dict[p.JobKey, Counter[int]] = field(default_factory=dict)

    def open(self, submission: Submission) -> p.JobKey:
        spec = submission.spec
        job = spec.id, spec.epoch
        if job not in self.sent:
            self.sent[job] = Counter()
            unchecked = tuple(
                path for path, hosts in submission.shared if self.info.host not in hosts
            )
            results = "" if spec.commits else submission.spool
            self.outbox.put(
                p.Open(
                    job,
                    submission.bundle,
                    spec.task_memory,
                    unchecked=unchecked,
                    results_spool=results,
                )
            )
        return job

    def catch_up(self, job: p.JobKey, stage: int, log: Sequence[MapOutput], version: int) -> None:
        sent = self.sent[job]
        if sent[stage] < version:
            self.outbox.put(p.Outputs(job, stage, tuple(log[sent[stage] : version])))
            sent[stage] = version


class WorkerRegistry:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.connections: dict[str, WorkerConnection] = {}
        #: Why each of the workers that could not install the plugin could not.
        self.refusals: dict[str, str] = {}
        self._expected = dict.fromkeys(scheduler.workers, time.monotonic())

    def expect(self, address: str) -> None:
        self._expected[address] = time.monotonic()

    def join(self, info: p.WorkerInfo) -> WorkerConnection:
        peer = self._scheduler.rpc(info.address)
        outbox = Outbox(lambda first, sent: ask(peer, "receive_messages", first, sent), _bulky)
        self._expected.pop(info.address, None)
        self.connections[info.address] = WorkerConnection(info, outbox)
        return self.connections[info.address]

    def refuse(self, address: str, reason: str) -> None:
        self._expected.pop(address, None)
        self.refusals[address] = f"The worker {self.describe(address)} cannot run mr_dag: {reason}"

    def leave(self, address: str) -> None:
        self._expected.pop(address, None)
        self.refusals.pop(address, None)
        if connection := self.connections.pop(address, None):
            connection.outbox.close()

    def send(self, address: str, message: p.SchedulerMessage) -> None:
        if connection := self.connections.get(address):
            connection.outbox.put(message)

    def broadcast(self, message: p.SchedulerMessage) -> None:
        for connection in self.connections.values():
            connection.outbox.put(message)

    def describe(self, address: str) -> str:
        state = self._scheduler.workers.get(address)
        return f"{state.name} ({address})" if state and state.name != address else address

    @property
    def joining(self) -> bool:
        return any(time.monotonic() - since < _JOIN_SECONDS for since in self._expected.values())

    def check(self, python: str) -> None:
        """Refuse a cluster on which a job from this Python could not run everywhere."""
        for address, state in self._scheduler.workers.items():
            theirs = ".".join(state.versions.get("host", {}).get("python", python).split(".")[:2])
            if theirs != python:
                raise ClusterError(
                    f"The worker {self.describe(address)} runs Python {theirs}, and this process "
                    f"Python {python}. Functions can only be sent between equal minor versions."
                )
        if self.refusals:
            raise ClusterError(next(iter(self.refusals.values())))

    async def ask_one(self, addresses: Sequence[str], method: str, argument: str) -> Any:
        """The first answer from any of one host's workers. Raises ``OSError`` if all fail."""
        untried = list(addresses)
        calls: set[asyncio.Task[Any]] = set()
        try:
            while True:
                if untried:
                    peer = self._scheduler.rpc(untried.pop(0))
                    calls.add(asyncio.create_task(ask(peer, method, argument)))
                done, calls = await asyncio.wait(
                    calls, timeout=_SECOND_OPINION_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for call in done:
                    if not (isinstance(call.exception(), OSError) and (untried or calls)):
                        return call.result()
        finally:
            for call in calls:
                call.cancel()


def _bulky(message: p.SchedulerMessage) -> bool:
    match message:
        case p.Open(bundle=bytes(data)) | p.RunCommitAction(payload=bytes(data)):
            return len(data) > _BULKY_BYTES
    return False
