"""The scheduler's plugin: Dask's hooks, passed on to the master's adapter."""

import asyncio
import contextlib
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.scheduler import WorkerState

from mr_dag.cluster.scheduler.handlers import SchedulerHandlers
from mr_dag.cluster.scheduler.master_adapter import MasterAdapter
from mr_dag.cluster.scheduler.versions import AllVersions
from mr_dag.cluster.transport import rpc, settings
from mr_dag.cluster.transport.background import Background
from mr_dag.cluster.transport.messages import NAME
from mr_dag.protocol.events import CallerLeft
from mr_dag.protocol.status import JobStatus
from mr_dag.status import web

_TICK_SECONDS = 0.1


class MasterPlugin(SchedulerPlugin):
    name = NAME

    def __init__(self, scheduler: Scheduler, digest: str = "", workers: bytes = b"") -> None:
        """Install the plugin. It awaits nothing, so two clients cannot both do so.

        ``digest`` names the source that it runs. ``workers`` is the workers' plugin, pickled.
        """
        self.digest = digest
        self.adapter = adapter = MasterAdapter(scheduler, settings.read())
        self.handlers = SchedulerHandlers(scheduler, adapter)
        self._scheduler = scheduler
        versions = AllVersions(scheduler, self)
        web.install(scheduler, versions.jobs, versions.run)
        rpc.set_handler(scheduler, NAME, rpc.handler(versions))
        scheduler.add_plugin(self, name=NAME)
        self._background = Background()
        self._background.start(self._tick())
        if workers:
            self._background.start(_register(scheduler, workers))
            self._background.start(versions.remove_idle())

    def peek(self, job: str, attempts: bool, epoch: int | None = None) -> JobStatus | None:
        master, now = self.adapter.master, self.adapter.now
        return master.past(job, epoch, now) or master.status(job, now, attempts)

    def is_idle(self) -> bool:
        return not self.adapter.jobs

    async def uninstall(self) -> None:
        rpc.set_handler(self._scheduler, NAME, None)
        self._scheduler.remove_plugin(NAME)
        await self.before_close()
        with contextlib.suppress(OSError):  # A worker has left meanwhile.
            await self._scheduler.unregister_worker_plugin(None, NAME)

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self.adapter.registry.expect(worker)

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        with self.adapter.guard():
            self.adapter.leave(worker)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        # Later, because the adapter itself removes a client in the middle of the master's commands.
        asyncio.get_running_loop().call_soon(self._client_left, client)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == NAME:
            self.adapter.registry.refuse(msg["worker"], msg["refusal"])

    def valid_workers_downscaling(
        self, scheduler: Scheduler, workers: list[WorkerState]
    ) -> list[WorkerState]:
        needed = self.adapter.master.needed_workers()
        return [worker for worker in workers if worker.address not in needed]

    async def before_close(self) -> None:
        self._background.cancel()
        for connection in self.adapter.registry.connections.values():
            connection.outbox.close()
        await self.adapter.proxy_tasks.close()

    def _client_left(self, client: str) -> None:
        with self.adapter.guard():
            self.adapter.handle(CallerLeft(self.adapter.now, client))

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            with self.adapter.guard():
                self.adapter.tick()


async def _register(scheduler: Scheduler, plugin: bytes) -> None:
    # A worker may leave meanwhile. The others get the plugin all the same.
    with contextlib.suppress(OSError):
        await scheduler.register_worker_plugin(None, plugin, NAME, idempotent=False)
