"""Calls to a scheduler, which end with an error if it dies, freezes or is cut off."""

import asyncio
import concurrent.futures
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Client

from mr_dag.cluster.client.dask_private import TimedClient
from mr_dag.errors import ClusterError

_TICK_SECONDS = 0.2
#: After one call has met silence, those that clean up behind it wait only so long.
_SECOND_SILENCE_SECONDS = 2.0
_RESUME = "If the scheduler has died, run the job again with the same job_id to resume it."


def open_client(address: Any, patience: float | None = None, **options: Any) -> Client:
    """A client that is not Dask's default. ``options`` are those of ``Client``.

    ``patience`` replaces the setting ``scheduler-timeout`` for the jobs that use this client.
    """
    try:
        client = TimedClient(address, set_as_default=False, **options)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        reason = error.__cause__ or error
        raise ClusterError(f"No Dask scheduler can be reached at {address}: {reason}") from error
    client.patience = patience
    return client


class SchedulerCalls:
    def __init__(self, client: Client) -> None:
        self.address: str = getattr(client.scheduler, "address", "a closed client")
        self._client = client
        setting = dask.config.get("mr_dag.scheduler-timeout", "120s")
        self._patience: float = getattr(client, "patience", None) or parse_timedelta(setting)
        self._was_silent = False

    def wait(self, call: Callable[[], Awaitable[Any]], seconds: float) -> Any:
        """Run ``call`` on the client's event loop, for ``seconds`` at most.

        A long call is told from a frozen scheduler by pinging the scheduler meanwhile.
        """
        patience = min(self._patience, _SECOND_SILENCE_SECONDS if self._was_silent else seconds)
        # Counted in ticks, so that the time for which this process was suspended is left out.
        waited = silent = 0.0
        ping = None
        with contextlib.ExitStack() as started:
            answer = self._start(call, started)
            while not concurrent.futures.wait([answer], _TICK_SECONDS).done:
                # A client that has lost its scheduler stops its loop, and the answer never comes.
                self._require_connection()
                waited, silent = waited + _TICK_SECONDS, silent + _TICK_SECONDS
                if ping is not None and ping.done():
                    self._result(ping)
                    ping, silent = None, 0.0
                if ping is None and silent >= patience / 4:
                    ping = self._start(lambda: self._client.scheduler.echo(data=1), started)  # type: ignore[union-attr]
                if silent >= patience or waited >= seconds:
                    self._was_silent = True
                    raise ClusterError(
                        f"The scheduler at {self.address} has not answered for "
                        f"{patience if silent >= patience else seconds:g} s: it is stopped, "
                        f"overloaded or cut off. {_RESUME}"
                    )
            self._was_silent = False
            return self._result(answer)

    def _start(
        self, call: Callable[[], Awaitable[Any]], started: contextlib.ExitStack
    ) -> concurrent.futures.Future[Any]:
        async def run() -> Any:
            return await call()

        def cancel() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                future.cancel()

        self._require_connection()
        future = asyncio.run_coroutine_threadsafe(run(), self._client.loop.asyncio_loop)  # type: ignore[union-attr]
        started.callback(cancel)
        return future

    def _result(self, future: concurrent.futures.Future[Any]) -> Any:
        try:
            return future.result()
        except (OSError, RuntimeError, concurrent.futures.CancelledError) as error:
            raise self._lost() from error

    def _require_connection(self) -> None:
        if self._client.status != "running":
            raise self._lost()

    def _lost(self) -> ClusterError:
        return ClusterError(f"The connection to the scheduler at {self.address} is lost. {_RESUME}")
