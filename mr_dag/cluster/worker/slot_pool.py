"""A worker's slots: forked for one job, used again by that job only, and held to a memory limit."""

import asyncio
import contextlib
import os
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable

import psutil
from dask.utils import format_bytes

from mr_dag.cluster.transport.background import Background
from mr_dag.cluster.transport.messages import JobKey, Open, Setup, WorkerInfo
from mr_dag.cluster.worker.forkserver_client import ForkServerClient, environment, search_path
from mr_dag.cluster.worker.slot_handle import SlotHandle
from mr_dag.errors import ClusterError
from mr_dag.protocol.reports import Failure
from mr_dag.protocol.spool import Extent
from mr_dag.records import map_file

_IDLE_SECONDS = 60
#: Memory grows between two patrols, and a container is killed whole at its limit.
_USABLE = 0.95
#: About what a worker, its Nanny and its fork server take.
_OVERHEAD = 256 << 20
#: The slots keep this share of the limit however large the worker is, as in a user's own process.
_LEAST = 0.25
_CURE = "Give the workers more memory or fewer threads, or use a join in place of the broadcast."


class SlotPool:
    def __init__(
        self,
        fork_server: ForkServerClient,
        worker: WorkerInfo,
        scratch: str,
        memory_limit: int,
        has_nanny: bool,
    ) -> None:
        self._address = worker.address
        self._fork_server = fork_server
        self._scratch = scratch
        self._most_idle = worker.slots + 2
        self.memory_limit = memory_limit
        #: The most ``task_memory``. It shapes map output, so it must not follow what is measured.
        self.largest_share = max(memory_limit - _OVERHEAD, memory_limit / 2) / worker.slots
        self._has_nanny = has_nanny
        self._busy: set[SlotHandle] = set()
        #: With the time since which each has waited, oldest first.
        self._idle: dict[SlotHandle, float] = {}
        self._closing = Background()

    @contextlib.asynccontextmanager
    async def slot(
        self, job: Open, bundle: Callable[[], Awaitable[bytes | str]]
    ) -> AsyncIterator[SlotHandle]:
        """A slot of this job. Leaving by an exception, such as a cancellation, kills it."""
        waiting = (slot for slot in reversed(self._idle) if slot.job == job.job and slot.alive)
        slot = next((slot for slot in waiting if os.path.isdir(slot.folder)), None)
        try:
            if slot is None:
                self._check_fit(job)
                code = await bundle()
                folder = map_file.job_folder(self._scratch, job.job[0]) / str(job.job[1])
                # Short, because a Unix socket's whole path must fit in about 100 bytes.
                slot = SlotHandle(job.job, str(folder / f"t{uuid.uuid4().hex[:8]}"), _size(job))
                await self._start(slot, code)
            self._idle.pop(slot, None)
            self._busy.add(slot)
            yield slot
        except BaseException:
            if slot is not None:
                await slot.close()
            raise
        finally:
            self._busy.discard(slot)
        self._idle[slot] = time.monotonic()
        if not slot.alive:
            self._retire(slot)
        elif len(self._idle) > self._most_idle:
            self._retire(next(iter(self._idle)))

    def patrol(self) -> None:
        """End the slots that have waited too long, or that take the worker past its memory."""
        for slot, since in list(self._idle.items()):
            if not slot.alive or time.monotonic() - since > _IDLE_SECONDS:
                self._retire(slot)
        if not self._busy:
            return
        shared = _private_memory(self._fork_server.pid)
        used = {
            slot: max(0, _private_memory(slot.child.pid) - shared)
            for slot in (*self._busy, *self._idle)
            if slot.alive and slot.child is not None
        }
        if sum(used.values()) <= (room := self._room()):
            return
        if self._idle:
            for slot in list(self._idle):
                self._retire(slot)
            return
        largest = max(used, key=used.__getitem__)
        message = (
            f"The task was killed for using {format_bytes(used[largest])} of memory. "
            f"{self._describe(room)}"
        )
        if largest.bundle_size:
            message += (
                " Each task's process holds its own copy of the job's code and broadcast values, "
                f"which are {format_bytes(largest.bundle_size)} pickled. {_CURE}"
            )
        largest.kill(Failure("memory", "UserCodeError", message))

    async def end(self, job: JobKey) -> None:
        """End a job's idle slots."""
        slots = [slot for slot in self._idle if slot.job == job]
        for slot in slots:
            del self._idle[slot]
        await asyncio.gather(*(slot.close() for slot in slots))
        if retiring := set(self._closing.tasks):
            await asyncio.wait(retiring)

    async def close(self) -> None:
        for job in {slot.job for slot in self._idle}:
            await self.end(job)
        self._fork_server.close()

    def _room(self) -> int:
        """What the limit leaves for the slots, beside the processes that support them."""
        others = [os.getpid(), self._fork_server.pid, *([os.getppid()] if self._has_nanny else [])]
        left = _USABLE * self.memory_limit - sum(map(_private_memory, others))
        return int(max(left, _LEAST * self.memory_limit))

    def _describe(self, room: int) -> str:
        return (
            f"The worker's memory limit of {format_bytes(self.memory_limit)} leaves "
            f"{format_bytes(room)} for all of its tasks."
        )

    def _check_fit(self, job: Open) -> None:
        if _size(job) and _size(job) > (room := self._room()):
            raise ClusterError(
                f"its code and broadcast values need {format_bytes(_size(job))} of memory. "
                f"{self._describe(room)} {_CURE}"
            )

    async def _start(self, slot: SlotHandle, bundle: bytes | str) -> None:
        if self._fork_server.closed:
            self._fork_server = ForkServerClient()
        await slot.start(self._fork_server)
        surroundings = environment(), _directory(), search_path()
        slot.send(Setup(self._address, bundle, slot.folder, *surroundings))

    def _retire(self, slot: SlotHandle) -> None:
        del self._idle[slot]
        self._closing.start(slot.close())


def _size(job: Open) -> int:
    """That of its bundle, or 0 if that is too small to matter."""
    return job.bundle.size if isinstance(job.bundle, Extent) else 0


def _directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # It was removed under the worker.
        return "/"


def _private_memory(pid: int) -> int:
    """Resident bytes, less mapped files, which the system can take back."""
    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))
