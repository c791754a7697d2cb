"""What the scheduler answers, to clients and to workers."""

import asyncio
import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from distributed import Scheduler

from mr_dag.cluster.scheduler import retirement
from mr_dag.cluster.scheduler.master_adapter import MasterAdapter
from mr_dag.cluster.transport import messages as p
from mr_dag.errors import ClusterError
from mr_dag.plan.submission import Submission
from mr_dag.protocol import dask_keys
from mr_dag.protocol import events as m
from mr_dag.protocol.calls import Grant, PermitRequest
from mr_dag.protocol.logs import LogEntry
from mr_dag.protocol.reports import Failure, MapOutput
from mr_dag.protocol.specs import JobSpec
from mr_dag.protocol.spool import Extent
from mr_dag.protocol.status import JobStatus, Outcome

#: How long ``wait`` delays the status of a job that did not succeed, for the workers to clean up.
_CLEANING_SECONDS = 3


class SchedulerHandlers:
    def __init__(self, scheduler: Scheduler, adapter: MasterAdapter) -> None:
        self._scheduler = scheduler
        self._adapter = adapter
        self._master = adapter.master
        self._registry = adapter.registry
        # For clients and workers alike.
        self.open_spool, self.reserve_spool = adapter.spools.open, adapter.spools.reserve
        self.write_spool, self.read_spool = adapter.spools.write, adapter.spools.read
        retirement.install(scheduler, self.retire, self.reinstate)

    # For clients.

    async def workers(self, python: str) -> list[p.WorkerInfo]:
        """The live workers, once those that are joining have. Refuses a cluster that is unfit."""
        await _until(lambda: not self._registry.joining)
        self._registry.check(python)
        return self._live_workers()

    async def submit(self, submission: Submission, python: str, client: str) -> None:
        await self.workers(python)
        self._adapter.submit(submission)
        if submission.spec.ends_with_caller:
            self.tie(submission.spec.id, client, 0.0)
        else:
            self._keep_records_for(submission.spec, client)

    def refuse(self, spec: JobSpec, failure: Failure) -> None:
        self._adapter.handle(m.JobRefused(self._adapter.now, spec, failure))

    def tie(self, job: str, client: str, grace: float) -> None:
        """Make a Dask client one of the job's callers. See ``master.callers``."""
        self._adapter.handle(m.CallerJoined(self._adapter.now, job, client, grace))
        if client not in self._scheduler.clients:  # It has died since it asked.
            self._adapter.handle(m.CallerLeft(self._adapter.now, client))

    def status(self, job: str, attempts: bool = False) -> JobStatus | None:
        self._adapter.handle(m.LeaseRenewed(self._adapter.now, job))
        return self._master.status(job, self._adapter.now, attempts)

    async def wait(self, job: str, seconds: float, client: str = "") -> JobStatus | None:
        adapter = self._adapter
        if client and job in adapter.jobs:
            self._keep_records_for(adapter.jobs[job].submission.spec, client)
        deadline = adapter.now + seconds
        while (running := adapter.jobs.get(job)) and not running.ended.is_set():
            if adapter.now >= deadline:
                break
            # A client that waits keeps the job's lease, however short that is.
            adapter.handle(m.LeaseRenewed(adapter.now, job))
            pause = min(deadline - adapter.now, (running.submission.spec.lease or 3 * seconds) / 3)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(running.ended.wait(), pause)
        status = self.status(job)
        if status is not None and status.state in ("failed", "cancelled"):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(
                    _until(lambda: not any(map(self.alive, adapter.cleaning.get(job, ())))),
                    _CLEANING_SECONDS,
                )
        return status

    def logs(self, job: str, start: int) -> list[LogEntry]:
        return self._master.logs(job, start)

    def outcome(self, job: str) -> Outcome:
        self._require(job)
        return self._master.outcome(job)

    async def read_result(self, job: str, chunk: Extent) -> bytes:
        return await self.read_spool(chunk)

    def retained(self, job: str) -> list[tuple[MapOutput, list[str]]]:
        """The map output of a job's result stages, each with the workers that have it."""
        self._require(job)
        outputs = self._master.retained(job)
        return [(output, self.scratch_workers(output.scratch_id)) for output in outputs]

    def release(self, job: str) -> None:
        self._adapter.handle(m.JobReleased(self._adapter.now, job))

    def cancel(self, job: str) -> None:
        self._adapter.handle(m.JobCancelRequested(self._adapter.now, job))

    def jobs(self) -> list[JobStatus]:
        return self._master.jobs(self._adapter.now)

    async def ask_hosts(self, method: str, argument: str) -> dict[str, Any]:
        """One answer from each host, or ``None`` from one that is lost before it gives it."""
        hosts = defaultdict(list)
        for worker in self._live_workers():
            hosts[worker.host].append(worker.address)
        answers: dict[str, Any] = {}

        async def ask_host(host: str, addresses: list[str]) -> None:
            call = asyncio.create_task(self._registry.ask_one(addresses, method, argument))
            try:
                while not call.done() and any(map(self.alive, addresses)):
                    await asyncio.wait([call], timeout=0.1)
                answers[host] = call.result() if call.done() else None
            except OSError:
                answers[host] = None
            except ClusterError as error:
                raise ClusterError(f"{host} cannot read {argument}: {error}") from None
            finally:
                call.cancel()

        await asyncio.gather(*(ask_host(*item) for item in hosts.items()))
        return answers

    def locate_keys(self, names: Sequence[str]) -> list[tuple[int, list[str]]]:
        """For each Dask key, its size and the hosts that have it."""
        connections = self._registry.connections
        tasks = (self._scheduler.tasks.get(dask_keys.key_of(name)) for name in names)
        hosts = ({connections[w].info.host for w in self.who_has(name) or ()} for name in names)
        return [(t.get_nbytes() if t else 0, sorted(h)) for t, h in zip(tasks, hosts, strict=True)]

    # For workers.

    def exchange_messages(
        self, worker: str, first: int, messages: Sequence[p.WorkerMessage], received: int
    ) -> tuple[int, list[p.SchedulerMessage]] | None:
        """Take a worker's messages, and answer with those that are waiting to go to it."""
        if worker not in self._scheduler.workers:
            return None
        if worker not in self._registry.connections and isinstance(messages[0], p.WorkerInfo):
            self._adapter.join(messages[0])
        connection = self._registry.connections[worker]
        for message in connection.inbox.fresh(first, messages):
            with self._adapter.guard():
                self._adapter.receive(worker, message)
        first, replies = connection.outbox.piggyback(received)
        return (first, replies) if replies else None

    def retire(self, worker: str) -> bool:
        """Begin a worker's retirement, if it has not begun. True once the worker may leave."""
        self._adapter.handle(m.WorkerRetiring(self._adapter.now, worker, self._adapter.retire_wait))
        return self._master.may_leave(worker)

    def reinstate(self, worker: str) -> None:
        self._adapter.handle(m.WorkerReinstated(self._adapter.now, worker))

    def permits(self, request: PermitRequest) -> Grant | None:
        return self._master.permits(request, self._adapter.now)

    def scratch_workers(self, scratch_id: str) -> list[str]:
        return self._master.scratch_workers(scratch_id)

    def alive(self, worker: str) -> bool:
        connection = self._registry.connections.get(worker)
        return connection is not None and worker in self.scratch_workers(connection.info.scratch_id)

    def who_has(self, name: str) -> list[str] | None:
        """The live workers that have a future's value, or ``None`` if Dask cannot make it again."""
        task = self._scheduler.tasks.get(dask_keys.key_of(name))
        if task is None or task.state not in ("memory", "waiting", "queued", "processing"):
            return None
        return sorted(filter(self.alive, (state.address for state in task.who_has or ())))

    def is_input(self, job: str, name: str) -> bool:
        return job in self._adapter.jobs and name in self._adapter.jobs[job].input_names

    def _keep_records_for(self, spec: JobSpec, client: str) -> None:
        """A ``collect()`` with an id outlives its caller, but drops its records if none waits."""
        if not spec.commits and not spec.ends_with_caller:
            self.tie(spec.id, client, math.inf)

    def _live_workers(self) -> list[p.WorkerInfo]:
        connections = self._registry.connections
        return [
            connection.info for address, connection in connections.items() if self.alive(address)
        ]

    def _require(self, job: str) -> JobStatus:
        if (status := self._master.status(job, self._adapter.now)) is None:
            raise ClusterError(f"The cluster no longer remembers the job {job}.")
        return status


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await asyncio.sleep(0.005)
