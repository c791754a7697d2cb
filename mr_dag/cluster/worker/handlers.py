"""What a worker answers: map output and local input for its peers, listings for the planner."""

import asyncio
import importlib.util
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, cast

import cloudpickle
from distributed import Worker

from mr_dag.cache import packages
from mr_dag.cluster.transport import compression, shuffle_batches
from mr_dag.cluster.transport.messages import (
    Codec,
    FutureValue,
    Packed,
    Pull,
    SchedulerMessage,
    ShuffleBatch,
    WorkerFileRange,
)
from mr_dag.cluster.transport.ordered_channel import Inbox
from mr_dag.cluster.transport.rpc import ask
from mr_dag.cluster.transport.transfers import MapFileRange
from mr_dag.cluster.worker.scratch import ScratchDir
from mr_dag.errors import ClusterError
from mr_dag.input.files import worker_local
from mr_dag.protocol import dask_keys
from mr_dag.protocol.planning import WorkerLocalFile
from mr_dag.records import map_file
from mr_dag.storage.file_versions import versions_of

#: How many batches are read at once. The rest wait, and take no memory meanwhile.
_READERS = 4


class WorkerHandlers:
    def __init__(
        self,
        worker: Worker,
        host: str,
        scratch: ScratchDir,
        dispatch: Callable[[SchedulerMessage], None],
    ) -> None:
        self._worker = worker
        self._host = host
        self._scratch = scratch
        self._dispatch = dispatch
        self.inbox = Inbox()
        self._readers = asyncio.Semaphore(_READERS)
        #: For each job, the paths and Dask keys that the scheduler has said are its input.
        self.allowed: defaultdict[str, set[str]] = defaultdict(set)

    def receive_messages(self, first: int, messages: Sequence[SchedulerMessage]) -> None:
        for message in self.inbox.fresh(first, messages):
            self._dispatch(message)

    async def pull(self, pull: Pull, codec: Codec) -> tuple[ShuffleBatch, float]:
        """The batch, and how long it took to make, which is no fault of the link."""
        began = time.monotonic()
        batch = await self._read(shuffle_batches.read_batch, self._scratch.folder, pull, codec)
        return batch, time.monotonic() - began

    async def read_worker_file(
        self, request: WorkerFileRange, codec: Codec
    ) -> tuple[tuple[Packed, int, int], float]:
        began = time.monotonic()
        await self._permit(request.job, request.path)
        answer = await self._read(_packed_range, request.path, request.start, request.length, codec)
        return answer, time.monotonic() - began

    async def read_map_file(
        self, request: MapFileRange, codec: Codec
    ) -> tuple[tuple[Packed, int, int], float]:
        began, file = time.monotonic(), map_file.path(self._scratch.folder, request.attempt)
        answer = await self._read(_packed_range, file, request.start, request.length, codec)
        return answer, time.monotonic() - began

    async def read_future(self, request: FutureValue) -> Any:
        await self._permit(request.job, request.name)
        key = dask_keys.key_of(request.name)
        if key not in self._worker.data:
            raise ClusterError(f"it no longer has {key}")
        return await self._read(cloudpickle.dumps, self._worker.data[key])

    async def list_worker_files(self, pattern: str) -> list[WorkerLocalFile]:
        return cast(
            list[WorkerLocalFile], await self._read(worker_local.list_files, self._host, pattern)
        )

    async def exists(self, path: str) -> bool:
        return await asyncio.to_thread(os.path.exists, path)

    async def inventory(self, modules: str) -> tuple[list[str], dict[str, str]]:
        """Those of these top-level modules that are missing, and all packages' versions."""

        def look() -> tuple[list[str], dict[str, str]]:
            importlib.invalidate_caches()
            names = (name for name in modules.split() if name not in sys.modules)
            return [n for n in names if not importlib.util.find_spec(n)], packages.installed()

        return await asyncio.to_thread(look)

    async def file_versions(self, paths: str) -> list[str]:
        """``paths`` have a NUL between them."""
        return await asyncio.to_thread(versions_of, paths.split("\0"))

    async def _permit(self, job: str, name: str) -> None:
        if name not in self.allowed.get(job, ()):
            if not await ask(self._worker.scheduler, "is_input", job, name):
                raise ClusterError(f"{name} is not an input of the job {job}")
            self.allowed[job].add(name)

    async def _read(self, function: Callable[..., Any], *arguments: object) -> Any:
        async with self._readers:
            try:
                return await asyncio.to_thread(function, *arguments)
            except Exception as error:
                raise ClusterError(f"{type(error).__name__}: {error}") from error


def _packed_range(path: str, start: int, length: int, codec: Codec) -> tuple[Packed, int, int]:
    data, size, modified = worker_local.read_range(path, start, length)
    return compression.pack(data, codec), size, modified
