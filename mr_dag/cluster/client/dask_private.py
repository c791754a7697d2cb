"""The private names of Dask that the client needs."""

import asyncio
from typing import Any

from distributed import Client
from distributed.comm.inproc import global_manager


class TimedClient(Client):
    """A client whose ``timeout`` also bounds the handshake, where Dask would wait for ever."""

    #: For how many seconds the scheduler may be silent during a job's calls.
    patience: float | None = None

    def start(self, **kwargs: Any) -> None:
        try:
            Client.start(self, **kwargs)
        except BaseException:
            self._loop_runner.stop()  # Dask would leave its thread running.
            raise

    async def _ensure_connected(self, timeout: float | None = None) -> None:
        try:
            # A little later than Dask's own limit, so that a closed port is reported as such.
            async with asyncio.timeout(timeout and timeout + 0.5):
                await Client._ensure_connected(self, timeout)
        except TimeoutError:
            raise TimeoutError(
                f"the port did not answer within {timeout:g} s. Either the scheduler is stopped, "
                "or the port is another program's, such as the dashboard's."
            ) from None


def scheduler_identity(client: Client) -> dict[str, Any]:
    """What the client knows of its scheduler. ``scheduler_info()`` would ask it, and block."""
    return client._scheduler_identity


def use_loopback_in_process() -> None:
    """To name an in-process address, Dask would otherwise look for a route to the internet."""
    global_manager._ip = global_manager._ip or "127.0.0.1"
