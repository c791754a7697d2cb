"""A worker's requests to other workers, each with a deadline."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from distributed import Worker

from mr_dag.cluster.transport.compression import LinkSpeed, unpack
from mr_dag.cluster.transport.messages import FutureValue, Pull, ShuffleBatch, WorkerFileRange
from mr_dag.cluster.transport.rpc import ask
from mr_dag.cluster.transport.settings import Settings
from mr_dag.cluster.transport.transfers import MapFileRange
from mr_dag.errors import ClusterError
from mr_dag.protocol.calls import PermitRequest

#: The first and the longest pause between checks that a silent peer is still alive.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 2.0
_RECOMPUTE_POLL = 0.1


class ShuffleClient:
    def __init__(self, worker: Worker, settings: Settings) -> None:
        self._worker = worker
        self._settings = settings
        self._servers: dict[str, list[str]] = {}
        #: By scratch id, or for workers' input files by the first worker that has them.
        self._speeds: defaultdict[str, LinkSpeed] = defaultdict(LinkSpeed)

    async def fetch(
        self,
        request: Pull | WorkerFileRange | FutureValue | PermitRequest,
        on_wait: Callable[[], None] = lambda: None,
    ) -> object:
        """Answer a slot's request."""
        match request:
            case Pull():
                return await self.pull(request)
            case WorkerFileRange(holders=holders):
                return await self._transfer(holders, holders[0], "read_worker_file", request)
            case FutureValue():
                return await self._read_future(request, on_wait)
            case PermitRequest():
                return await ask(self._worker.scheduler, "permits", request)

    async def pull(self, pull: Pull) -> ShuffleBatch:
        batch: ShuffleBatch = await self._ask_scratch(pull.scratch_id, "pull", pull)
        return batch

    async def read_map_file(self, scratch_id: str, request: MapFileRange) -> tuple[bytes, int]:
        """The bytes, and the size of the whole file."""
        packed, size, _ = await self._ask_scratch(scratch_id, "read_map_file", request)
        return await asyncio.to_thread(unpack, packed), size

    async def _ask_scratch(self, scratch_id: str, method: str, request: object) -> Any:
        """Raises ``ClusterError`` if no worker of that scratch folder answers."""
        known = self._servers.get(scratch_id, [])
        try:
            return await self._transfer(known, scratch_id, method, request)
        except ClusterError:
            # The worker may have been restarted, at a new address, or have handed over its files.
            current = await ask(self._worker.scheduler, "scratch_workers", scratch_id)
            self._servers[scratch_id] = current
            if not (untried := [address for address in current if address not in known]):
                raise
            return await self._transfer(untried, scratch_id, method, request)

    async def _read_future(self, request: FutureValue, on_wait: Callable[[], None]) -> Any:
        """A future's value, from wherever it is now. Waits while Dask computes a lost one again."""
        tried, failure = None, None
        while (holders := await ask(self._worker.scheduler, "who_has", request.name)) is not None:
            if failure and holders == tried:
                raise failure
            if holders:
                nearest = sorted(holders, key=lambda address: address != self._worker.address)
                try:
                    return await self._first(nearest, "read_future", request)
                except ClusterError as error:
                    failure = error
            tried = holders or None
            on_wait()
            await asyncio.sleep(_RECOMPUTE_POLL)
        raise ClusterError("it was lost with its worker, and Dask cannot compute it again")

    def forget(self) -> None:
        """Addresses come and go, so what is known of them lasts only as long as there are jobs."""
        self._servers.clear()
        self._speeds.clear()

    async def _transfer(
        self, addresses: Sequence[str], link: str, method: str, request: object
    ) -> Any:
        speed = self._speeds[link]
        began = time.monotonic()
        answer, working = await self._first(
            addresses, method, request, self._settings.compression or speed.codec()
        )
        packed = answer.frames if isinstance(answer, ShuffleBatch) else answer[0]
        speed.measure(len(packed.data), time.monotonic() - began - working)
        return answer

    async def _first(self, addresses: Sequence[str], method: str, *arguments: object) -> Any:
        reasons = []
        for address in addresses:
            try:
                return await self._call(address, method, *arguments)
            except (OSError, ClusterError) as error:
                reasons.append(f"{address}: {error}")
        raise ClusterError("; ".join(reasons) or "no live worker has it")

    async def _call(self, address: str, method: str, *arguments: object) -> Any:
        # Dask would try a dead peer for 30 s, and wait for a frozen one for ever.
        call = asyncio.create_task(ask(self._worker.rpc(address), method, *arguments))
        peer_lost = asyncio.create_task(self._until_lost(address))
        try:
            await asyncio.wait(
                [call, peer_lost],
                timeout=self._settings.fetch_timeout,
                return_when=asyncio.FIRST_COMPLETED,
            )
            if call.done():
                return call.result()
            if peer_lost.done():
                peer_lost.result()
                raise OSError("the master has given it up")
            raise OSError(f"no answer within {self._settings.fetch_timeout:g} s")
        finally:
            call.cancel()
            peer_lost.cancel()

    async def _until_lost(self, address: str) -> None:
        pause = _FIRST_PAUSE
        while True:
            await asyncio.sleep(pause)
            if not await ask(self._worker.scheduler, "alive", address):
                return
            pause = min(2 * pause, _LONGEST_PAUSE)
