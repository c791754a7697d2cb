"""The embedded cluster: a scheduler and one worker on a thread of the user's own process.

User code still runs in slot processes. Nothing imports ``__main__`` again, and the two talk
through memory, so the only open port is the status page's. That is on loopback, which every user of
the machine can reach, so it answers only paths that start with a random token.
"""

import asyncio
import atexit
import contextlib
import logging
import os
import secrets
import threading
from typing import TYPE_CHECKING

from mr_dag.cluster.client.importing import collector_paused
from mr_dag.cluster.worker.forkserver_client import ForkServerClient

if TYPE_CHECKING:
    from mr_dag.cluster.client.runner import DaskRunner

_CLOSING_SECONDS = 15
_QUIET = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    # These would end the cluster under a process that means to use it again.
    "distributed.scheduler.idle-timeout": None,
    "distributed.scheduler.worker-ttl": None,
}
_starting = threading.Lock()
#: By process id, since a forked child has none of its parent's threads.
_clusters: dict[int, _Cluster] = {}


def runner() -> DaskRunner:
    with _starting:
        if os.getpid() not in _clusters:
            # The fork server imports Arrow on one core while this process imports Dask on another.
            fork_server = ForkServerClient()
            try:
                with collector_paused():
                    _clusters[os.getpid()] = cluster = _Cluster(fork_server)
            except BaseException:
                fork_server.close()
                raise
            atexit.register(cluster.close)
    from mr_dag.cluster.client.runner import DaskRunner

    cluster = _clusters[os.getpid()]
    return DaskRunner(cluster.client, token=cluster.token)


class _Cluster:
    def __init__(self, fork_server: ForkServerClient) -> None:
        from distributed import Client
        from distributed.utils import LoopRunner

        self._pid = os.getpid()
        self.token = secrets.token_hex(16)
        logger = logging.getLogger("distributed")
        if logger.level == logging.INFO:  # Dask's default, which narrates every step.
            logger.setLevel(logging.ERROR)
        self._thread = LoopRunner(asynchronous=False)
        self._thread.start()
        self._loop = self._thread.loop.asyncio_loop
        asyncio.run_coroutine_threadsafe(self._start(fork_server), self._loop).result()
        self.client = Client(self._scheduler.address, loop=self._thread.loop, set_as_default=False)

    def close(self) -> None:
        if os.getpid() == self._pid:
            # Python has stopped its thread pools, so a task that is on its way in will fail.
            logging.getLogger("distributed.scheduler").setLevel(logging.CRITICAL)
            with contextlib.suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result(_CLOSING_SECONDS)

    async def _start(self, fork_server: ForkServerClient) -> None:
        import dask
        from dask.system import CPU_COUNT
        from distributed import Scheduler, Worker
        from tornado.routing import PathMatches, Rule, RuleRouter

        from mr_dag.cluster.client.dask_private import use_loopback_in_process
        from mr_dag.cluster.scheduler.plugin import MasterPlugin
        from mr_dag.cluster.transport import settings
        from mr_dag.cluster.worker.plugin import SlotsPlugin
        from mr_dag.cluster.worker.scratch import ScratchDir

        use_loopback_in_process()
        chosen = settings.read()
        # Dask's own folders go in the scratch folder too, and so go with it.
        self._scratch = ScratchDir(
            chosen.scratch or dask.config.get("temporary-directory", None), chosen.host
        )
        private = {"dashboard": False, "dashboard_address": "127.0.0.1:0", "protocol": "inproc"}
        with dask.config.set({**_QUIET, "temporary-directory": self._scratch.folder}):
            self._scheduler = Scheduler(**private)  # type: ignore[arg-type]
        # Before the first await, so before any request is accepted.
        self._scheduler.http_server.request_callback = RuleRouter(
            [Rule(PathMatches(f"/{self.token}/.*"), self._scheduler.http_application)]
        )
        await self._scheduler
        self._master = MasterPlugin(self._scheduler)
        with dask.config.set(_QUIET):
            self._worker = await Worker(
                self._scheduler.address,
                nthreads=CPU_COUNT,
                # Dask would count the user's own memory, and pause.
                memory_limit=0,
                local_directory=self._scratch.folder,
                **private,  # type: ignore[arg-type]
            )
        # Dask cannot start a worker without an HTTP server, though this one has nothing to show.
        self._worker.http_server.stop()
        root = os.path.dirname(self._scratch.folder)
        await self._worker.plugin_add(SlotsPlugin(fork_server, root), catch_errors=False)

    async def _stop(self) -> None:
        adapter, handlers = self._master.adapter, self._master.handlers
        for job in list(adapter.jobs):
            handlers.cancel(job)
        for job in list(adapter.jobs):
            await handlers.wait(job, _CLOSING_SECONDS / 3)
            handlers.release(job)
        while adapter.cleaning:
            await asyncio.sleep(0.002)
        await self.client.close()
        await self._worker.close()
        await self._scheduler.close()
        self._scratch.close()
