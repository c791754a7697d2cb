"""The event loop on which the user's coroutines run, and the ways to it from a task's thread."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import Any

LOOP_THREAD = "mr_dag event loop"


@cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    """One loop serves all of a process's tasks, since a client that they share is bound to it."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            with suppress(SystemExit):  # A coroutine's sys.exit() stops the loop too.
                loop.run_forever()

    threading.Thread(target=run, name=LOOP_THREAD, daemon=True).start()
    return loop


def raisable(error: BaseException) -> BaseException:
    """A ``CancelledError`` is no ``Exception``, so it would end the process and name no record."""
    if not isinstance(error, asyncio.CancelledError):
        return error
    return RuntimeError("the call was cancelled").with_traceback(error.__traceback__)


class LoopExecutor:
    """Runs coroutines as a ``ThreadPoolExecutor`` runs functions."""

    def __init__(self) -> None:
        self.loop = _loop_of(os.getpid())
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """The coroutine gets a copy of the caller's context variables."""

        def start() -> None:
            self._tasks.add(task := self.loop.create_task(function()))
            task.add_done_callback(self._tasks.discard)

        self.loop.call_soon_threadsafe(start)

    def shutdown(self) -> None:
        """Cancel the coroutines, and wait until they have ended."""

        async def cancel() -> None:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(cancel(), self.loop).result()


class Portal:
    """Awaits things for a thread, all in one asyncio task, as timeouts and task groups require."""

    def __init__(self) -> None:
        self._requests: asyncio.Queue[tuple[Awaitable[Any], Future[Any]]] = asyncio.Queue()
        self._closed = False
        self._executor = LoopExecutor()
        self._executor.submit(self._serve)

    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        result: Future[Any] = Future()
        self._executor.loop.call_soon_threadsafe(self._requests.put_nowait, (awaitable, result))
        return result.result()

    def iterate(self, generator: Any) -> Iterator[Any]:
        end = object()
        try:
            while (value := self.wait_for(anext(generator, end))) is not end:
                yield value
        finally:
            if not self._closed:
                self.wait_for(generator.aclose())

    def close(self) -> None:
        self._closed = True
        self._executor.shutdown()

    async def _serve(self) -> None:
        while not self._closed:
            # A timeout that user code has left running cancels this task, which must live on.
            with suppress(asyncio.CancelledError):
                awaitable, result = await self._requests.get()
                try:
                    result.set_result(await awaitable)
                except BaseException as error:
                    result.set_exception(raisable(error))


@contextmanager
def entered_on_loop(manager: Any) -> Iterator[None]:
    """As ``async with manager``."""
    with closing(Portal()) as portal:
        portal.wait_for(manager.__aenter__())
        try:
            yield
        except BaseException as error:
            portal.wait_for(manager.__aexit__(type(error), error, error.__traceback__))
            raise
        portal.wait_for(manager.__aexit__(None, None, None))
