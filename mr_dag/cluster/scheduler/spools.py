"""The scheduler's spools: nameless files, which go with the process. See ``protocol.spool``."""

import asyncio
import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import IO

from mr_dag.errors import ClusterError
from mr_dag.protocol.specs import JobSpec
from mr_dag.protocol.spool import Extent

#: An upload that stands still for so long, and has no job yet, has been given up.
_UPLOAD_SECONDS = 600


@dataclass
class _Spool:
    #: The Dask client that uploads to it, until it has a job.
    client: str = ""
    job: str = ""
    holds_results: bool = False
    file: IO[bytes] | None = None
    size: int = 0
    used: float = field(default_factory=time.monotonic)


class Spools:
    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        self._spools: dict[str, _Spool] = {}

    def open(self, name: str, client: str) -> None:
        self._spools[name] = _Spool(client)

    def assign(self, name: str, spec: JobSpec) -> None:
        """Keep a spool for as long as this job needs it, in place of an earlier epoch's."""
        self._close([old for old, spool in self._spools.items() if spool.job == spec.id])
        spool = self._spools.setdefault(name, _Spool())
        spool.job, spool.holds_results = spec.id, not spec.commits

    def reserve(self, name: str, size: int) -> Extent:
        with self._using(name) as spool:
            if spool.file is None:
                os.makedirs(self._folder or tempfile.gettempdir(), exist_ok=True)
                spool.file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            spool.size += size
            return Extent(name, spool.size - size, size)

    async def write(self, extent: Extent, data: bytes) -> None:
        def write(descriptor: int) -> bytes:
            written = 0
            while written < len(data):  # A write that fills the disk is short, and raises nothing.
                written += os.pwrite(descriptor, data[written:], extent.start + written)
            return b""

        await self._off_loop(extent, write)

    async def read(self, extent: Extent) -> bytes:
        return await self._off_loop(extent, lambda file: os.pread(file, extent.size, extent.start))

    def sweep(
        self, clients: Container[str], jobs: Container[str], is_released: Callable[[str], bool]
    ) -> None:
        """Close those that nobody can ask for. ``jobs`` are those that may still run tasks."""

        def is_needed(spool: _Spool) -> bool:
            if not spool.job:
                return spool.client in clients and time.monotonic() - spool.used < _UPLOAD_SECONDS
            return spool.job in jobs or (spool.holds_results and not is_released(spool.job))

        self._close([name for name, spool in self._spools.items() if not is_needed(spool)])

    def _close(self, names: list[str]) -> None:
        for name in names:
            if file := self._spools.pop(name).file:
                threading.Thread(target=file.close).start()  # Freeing gigabytes takes a while.

    async def _off_loop(self, extent: Extent, call: Callable[[int], bytes]) -> bytes:
        def call_and_close(descriptor: int) -> bytes:
            with open(descriptor, "rb", 0):
                return call(descriptor)

        with self._using(extent.spool) as spool:
            assert spool.file is not None
            # A descriptor of its own, since the spool may be closed meanwhile.
            done = asyncio.to_thread(call_and_close, os.dup(spool.file.fileno()))
            return await asyncio.shield(done)

    @contextlib.contextmanager
    def _using(self, name: str) -> Iterator[_Spool]:
        if (spool := self._spools.get(name)) is None:
            raise ClusterError("The scheduler no longer has the job's data.")
        spool.used = time.monotonic()
        try:
            yield spool
        except OSError as error:
            raise ClusterError(
                f"The scheduler cannot keep the job's data in "
                f"{self._folder or tempfile.gettempdir()}: {error.strerror}. "
                "Set mr_dag.scratch there to a disk with room."
            ) from error
