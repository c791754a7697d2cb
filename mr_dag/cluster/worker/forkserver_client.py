"""The worker's end of the fork server."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import mr_dag
from mr_dag.cluster.slot.forkserver import FORKED, NOTICE, kill_group

_MAIN = (
    "import sys; descriptor, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from mr_dag.cluster.slot.forkserver import serve; serve(int(descriptor))"
)
# Slots are the parallelism. A Nanny sets the same for its worker.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# A task frees and takes megabytes at each batch. glibc would give them back and fault them in
# again, and always does under the low threshold that a Nanny sets.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 25), "MALLOC_TRIM_THRESHOLD_": str(1 << 26)}


def environment() -> dict[str, str]:
    return _ONE_THREAD | dict(os.environ)


def search_path() -> list[str]:
    # Dask and the bootstrap may both have changed sys.path since the package was imported.
    home = os.path.dirname(os.path.dirname(mr_dag.__file__))
    path = [os.fspath(entry) for entry in sys.path]
    if mr_dag.__name__ != "mr_dag":  # The path leads to another version.
        return [home, *path]
    return path if home in path else [*path, home]


@dataclass
class Child:
    pid: int
    #: Its exit code, or minus its signal.
    exit: asyncio.Future[int]

    def kill(self) -> None:
        if not self.exit.done():
            kill_group(self.pid)


class ForkServerClient:
    """Starts a fork server at once, and needs an event loop only from the first ``fork`` on."""

    def __init__(self) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            self._server = subprocess.Popen(
                [sys.executable, "-c", _MAIN, str(theirs.fileno()), *search_path()],
                env=environment() | _KEEP_MEMORY,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # Ctrl-C is for the user's process, which then cancels its job in good order.
                start_new_session=True,
            )
        self.pid = self._server.pid
        self.closed = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._forking: deque[asyncio.Future[Child]] = deque()
        self._children: dict[int, Child] = {}

    def fork(self, descriptors: Sequence[int]) -> asyncio.Future[Child]:
        if self._loop is None:
            self._loop = asyncio.get_running_loop()
            self._loop.add_reader(self._control, self._read)
        forked = self._loop.create_future()
        self._forking.append(forked)
        try:
            socket.send_fds(self._control, [b"f"], descriptors)
        except OSError:
            self.close()
        return forked

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        if self._loop is not None:
            self._loop.remove_reader(self._control)
        self._control.close()
        for child in self._children.values():
            child.kill()
            child.exit.set_result(-signal.SIGKILL)
        # A server with slots reaps them and exits. One without may still be importing.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._server.wait(1 if self._children else 0)
        self._server.kill()
        self._server.wait()
        for forked in self._forking:
            if not forked.cancelled():
                forked.set_exception(OSError("its fork server has died; see the worker's log"))

    def _read(self) -> None:
        assert self._loop is not None
        try:
            pid, code = NOTICE.unpack(self._control.recv(NOTICE.size, socket.MSG_WAITALL))
        except Exception:
            self.close()
            return
        if code != FORKED:
            self._children.pop(pid).exit.set_result(code)
            return
        child = self._children[pid] = Child(pid, self._loop.create_future())
        forked = self._forking.popleft()
        if forked.cancelled():
            child.kill()
        else:
            forked.set_result(child)
