"""The worker's plugin: it joins the master, runs its commands and keeps up the heartbeat."""

import asyncio
import contextlib
import functools
import logging
import os
import time

from distributed import Worker, WorkerPlugin
from distributed.core import Status
from distributed.system import MEMORY_LIMIT

from mr_dag.cluster.transport import messages as p
from mr_dag.cluster.transport import rpc, settings
from mr_dag.cluster.transport.background import Background
from mr_dag.cluster.transport.ordered_channel import Outbox
from mr_dag.cluster.worker.download import Heir
from mr_dag.cluster.worker.forkserver_client import ForkServerClient
from mr_dag.cluster.worker.handlers import WorkerHandlers
from mr_dag.cluster.worker.retirement import Retirement
from mr_dag.cluster.worker.scratch import ScratchDir
from mr_dag.cluster.worker.shuffle_client import ShuffleClient
from mr_dag.cluster.worker.slot_pool import SlotPool
from mr_dag.cluster.worker.supervisor import Supervisor
from mr_dag.errors import ClusterError
from mr_dag.protocol.events import CopyOutputs, DropScratch, Kill

logger = logging.getLogger(__name__)
_BEAT_SECONDS = 0.2
_IDLE_HEARTBEAT_SECONDS = 0.7


class SlotsPlugin(WorkerPlugin):
    name = p.NAME

    def __init__(
        self, fork_server: ForkServerClient | None = None, root: str | None = None
    ) -> None:
        """The embedded cluster brings a fork server, and the ``root`` of its scratch folder."""
        self._root = root
        self._fork_server = fork_server

    def setup(self, worker: Worker) -> None:
        self._settings = settings.read()
        host, threads = self._settings.host, worker.state.nthreads
        # The worker's own folder, <--local-directory>/dask-scratch-space/worker-*, goes with it.
        local = os.path.dirname(os.path.dirname(worker.local_directory))
        self.scratch = ScratchDir(self._root or self._settings.scratch or local, host)
        address = worker.contact_address or worker.address
        info = p.WorkerInfo(address, host, self._settings.rack, self.scratch.id, threads)
        memory = worker.memory_manager.memory_limit or MEMORY_LIMIT
        self._pool = SlotPool(
            self._fork_server or ForkServerClient(),
            info,
            self.scratch.folder,
            memory,
            bool(worker.nanny),
        )
        self.peers = ShuffleClient(worker, self._settings)
        self._outbox: Outbox[p.WorkerMessage] = Outbox(
            functools.partial(self._report, worker, address)
        )
        self._heir = Heir(self.peers, self.scratch.folder, self._outbox.put)
        self.supervisor = Supervisor(
            worker, info, self.scratch, self._pool, self.peers, self._outbox.put
        )
        self._handlers = WorkerHandlers(worker, host, self.scratch, self._dispatch)
        rpc.set_handler(worker, p.NAME, rpc.handler(self._handlers))
        self._retirement = Retirement(
            worker, address, lambda: bool(self._jobs()) or self.scratch.has_jobs()
        )
        self.cleaning = Background()
        self._heartbeats = asyncio.create_task(self._beat())
        self._outbox.put(info)

    async def teardown(self, worker: Worker) -> None:
        if worker.status is Status.closing:  # Otherwise only the plugin goes.
            await self._retirement.hand_over()
        self._retirement.close()
        # Map output stays: the worker, or the job, may be started again.
        rpc.set_handler(worker, p.NAME, None)
        self._heartbeats.cancel()
        self._outbox.close()
        for job in self._jobs():
            await self._end(job)
        await asyncio.gather(*self.cleaning.tasks, return_exceptions=True)
        await self._pool.close()
        self.scratch.close()

    async def _report(
        self, worker: Worker, address: str, first: int, messages: list[p.WorkerMessage]
    ) -> None:
        received = self._handlers.inbox.received
        if replies := await rpc.ask(
            worker.scheduler, "exchange_messages", address, first, messages, received
        ):
            self._handlers.receive_messages(*replies)

    def _dispatch(self, message: p.SchedulerMessage) -> None:
        match message:
            case p.Open():
                self.supervisor.open(message)
            case p.Outputs():
                self.supervisor.extend(message)
            case p.RunAttempt():
                self.supervisor.run(message)
            case Kill():
                self.supervisor.kill(message.attempt)
            case p.RunCommitAction():
                self.supervisor.run_commit_action(message)
            case CopyOutputs():
                self._heir.add(message)
            case p.Keep():
                self.scratch.keep(message.jobs)
                self.cleaning.start(self.scratch.sweep(self._settings.abandoned_after))
            case DropScratch():
                self.cleaning.start(self._drop(message))

    async def _drop(self, message: DropScratch) -> None:
        for job in self._jobs():
            if job[0] == message.job and job[1] <= message.epoch:
                await self._end(job)
        self._handlers.allowed.pop(message.job, None)
        if not self._jobs():
            self.peers.forget()
        await self.scratch.drop(message.job, message.epoch)
        self._outbox.put(p.Dropped(message.job))

    async def _end(self, job: p.JobKey) -> None:
        await self._heir.end(job)
        await self.supervisor.end(job)

    def _jobs(self) -> set[p.JobKey]:
        return {*self.supervisor.jobs, *self._heir.jobs}

    async def _beat(self) -> None:
        last = time.monotonic()
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            try:
                self._pool.patrol()
            except Exception:
                logger.exception("mr_dag could not check its slots")
            if running := self.supervisor.running():
                with contextlib.suppress(OSError, ClusterError):  # The next attempt reports it.
                    self.scratch.prepare()
            due = running or time.monotonic() - last > _IDLE_HEARTBEAT_SECONDS
            # Stale heartbeats must not pile up while the scheduler is out of reach.
            if due and not self._outbox.holds(p.WorkerHeartbeat):
                last = time.monotonic()
                self._outbox.put(p.WorkerHeartbeat(running))
