"""A worker that is closed, or gets SIGTERM, stays until the master lets it go."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Callable

from distributed import Worker
from distributed.core import Status

from mr_dag.cluster.transport import rpc
from mr_dag.cluster.transport.background import Background
from mr_dag.cluster.transport.transfers import RETIREMENT_POLL
from mr_dag.errors import ClusterError

#: A scheduler that takes longer to answer is taken for gone, and holds up the worker no more.
_ANSWER_SECONDS = 3


class Retirement:
    def __init__(self, worker: Worker, address: str, has_work: Callable[[], bool]) -> None:
        self._worker = worker
        self._address = address
        self._has_work = has_work
        self._background = Background()
        self._loop = asyncio.get_running_loop()
        self._watch = asyncio.create_task(_finish_if_interrupted(worker))
        # Without a Nanny, SIGTERM ends the event loop before Dask tears down any plugin. A worker
        # on another thread is a guest in the user's process, whose signals are the user's.
        self._previous = None
        if threading.current_thread() is threading.main_thread():
            self._previous = signal.signal(signal.SIGTERM, self._on_signal)

    async def hand_over(self) -> None:
        with contextlib.suppress(OSError, ClusterError):
            while self._has_work() and not self._worker.batched_stream.closed():
                async with asyncio.timeout(_ANSWER_SECONDS):
                    if await rpc.ask(self._worker.scheduler, "retire", self._address):
                        return
                await asyncio.sleep(RETIREMENT_POLL)

    def close(self) -> None:
        if self._worker.status is not Status.closing:
            self._watch.cancel()
        if signal.getsignal(signal.SIGTERM) == self._on_signal:
            signal.signal(signal.SIGTERM, self._previous)

    def _on_signal(self, *_: object) -> None:
        signal.signal(signal.SIGTERM, self._previous)  # So a second signal does not wait.
        self._loop.call_soon_threadsafe(self._background.start, self._terminate())

    async def _terminate(self) -> None:
        await self.hand_over()
        if self._worker.status is Status.closing:  # As when its scheduler has had the signal too.
            await self._worker.finished()
        signal.raise_signal(signal.SIGTERM)


async def _finish_if_interrupted(worker: Worker) -> None:
    """Keep a signal that ends the event loop from hanging a worker that is already closing.

    The loop cancels every task, ``Worker.close`` among them, and waits for them all. But Dask's
    other tasks answer by waiting for that ``close`` to finish, which it now never will.
    """
    try:
        await worker.finished()
    except asyncio.CancelledError:
        if worker.status is Status.closing:
            worker._event_finished.set()
        raise
