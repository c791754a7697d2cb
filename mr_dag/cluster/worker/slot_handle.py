"""One slot process, as its worker sees it."""

import asyncio
import contextlib
import os
import shutil
import signal
import socket
import sys
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from mr_dag.cluster.transport import serialization
from mr_dag.cluster.transport.background import Background
from mr_dag.cluster.transport.messages import JobKey, Logged, Outputs, Relay, Relayed, RpcError
from mr_dag.cluster.worker.forkserver_client import Child, ForkServerClient
from mr_dag.cluster.worker.scratch import off_loop
from mr_dag.protocol.logs import LogEntry
from mr_dag.protocol.reports import LOG_BYTES, Failure, MapOutput, Progress, Report, Success

_NO_POSITION = (-1).to_bytes(8, sys.byteorder, signed=True)


class SlotHandle:
    def __init__(self, job: JobKey, folder: str, bundle_size: int) -> None:
        self.bundle_size = bundle_size
        self.job = job
        self.folder = folder
        self.child: Child | None = None
        self.progress = Progress()
        #: Why the worker killed it, if it did.
        self.kill_reason: Failure | None = None
        self._sent: Counter[int] = Counter()
        self._printed = b""
        self._resources = contextlib.ExitStack()

    @property
    def alive(self) -> bool:
        return self.child is not None and not self.child.exit.done() and self.kill_reason is None

    async def start(self, fork_server: ForkServerClient) -> None:
        loop = asyncio.get_running_loop()
        os.makedirs(self.folder)
        self._position = _shared_word()
        self._resources.callback(os.close, self._position)
        with contextlib.ExitStack() as theirs:
            ours, pipe = socket.socketpair()
            theirs.enter_context(pipe)
            self._resources.enter_context(ours)
            self._log, log = os.pipe()
            theirs.callback(os.close, log)
            self._resources.callback(os.close, self._log)
            forked = fork_server.fork([pipe.fileno(), log, self._position])
        self.child = await forked
        os.set_blocking(self._log, False)
        loop.add_reader(self._log, self._read_log)
        self._resources.callback(loop.remove_reader, self._log)
        self._reader, self._writer = await asyncio.open_unix_connection(sock=ours.dup())
        self._resources.callback(self._writer.transport.abort)
        # A process that user code forked may hold the pipe open after the slot has died.
        self.child.exit.add_done_callback(lambda _: self._writer.transport.abort())

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            data = serialization.encode(message)
            self._writer.write(serialization.LENGTH.pack(len(data)) + data)

    def catch_up(self, logs: Mapping[int, Sequence[MapOutput]]) -> None:
        """Send the entries of these stages' logs that the slot has not seen."""
        for stage, log in logs.items():
            if self._sent[stage] < len(log):
                self.send(Outputs(self.job, stage, tuple(log[self._sent[stage] :])))
                self._sent[stage] = len(log)

    async def call(
        self,
        request: object,
        relay: Callable[[Any], Awaitable[object]],
        forward: Callable[[Logged], None],
    ) -> Any:
        """Have the slot do one thing. If it dies instead, the result is a ``Failure``."""
        os.pwrite(self._position, _NO_POSITION, 0)
        self.progress = Progress()
        self.send(request)
        relays = Background()
        try:
            while True:
                (length,) = serialization.LENGTH.unpack(
                    await self._reader.readexactly(serialization.LENGTH.size)
                )
                result = serialization.decode(await self._reader.readexactly(length))
                if isinstance(result, Progress):
                    self.progress = result
                elif isinstance(result, LogEntry):
                    forward(Logged(self.job, result))
                elif isinstance(result, Relay):
                    relays.start(self._relay(result, relay))
                else:
                    break
        except EOFError, ConnectionError:
            result = await self._exit_failure()
        finally:
            relays.cancel()
        self._read_log()
        if isinstance(result, Success | Failure):
            result = self.with_log(result)
        self._printed = b""
        return result

    def with_log(self, report: Report) -> Report:
        """The report, with the end of what the current attempt has printed."""
        return replace(report, log=self._printed.decode(errors="replace") + report.log)

    def kill(self, kill_reason: Failure) -> None:
        self.kill_reason = self.kill_reason or kill_reason
        if self.child is not None:
            self.child.kill()

    async def close(self) -> None:
        """Kill the process, wait until it can write nothing more, and remove its folder."""
        self._resources.close()
        if self.child is not None:
            self.child.kill()
            await asyncio.shield(self.child.exit)
        await off_loop(shutil.rmtree, self.folder, True)

    async def _relay(self, asked: Relay, relay: Callable[[Any], Awaitable[object]]) -> None:
        try:
            answer = await relay(asked.request)
        except Exception as error:
            answer = RpcError(str(error) or repr(error))
        self.send(Relayed(asked.number, answer))

    async def _exit_failure(self) -> Failure:
        assert self.child is not None
        # The pipe closes a moment before the exit code is known, or because user code closed it.
        await asyncio.wait([self.child.exit], timeout=1)
        self.child.kill()
        code = await asyncio.shield(self.child.exit)
        position = int.from_bytes(os.pread(self._position, 8, 0), sys.byteorder, signed=True)
        failure = self.kill_reason or _failure_of(code)
        return replace(failure, position=position if position >= 0 else None)

    def _read_log(self) -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(self._log, 1 << 20)
            if not data:
                asyncio.get_running_loop().remove_reader(self._log)
            self._printed = (self._printed + data)[-LOG_BYTES:]


def _failure_of(code: int) -> Failure:
    if code == -signal.SIGKILL:
        # No record is to blame for a signal from outside, so none may be skipped for it.
        message = "The task's process got SIGKILL, most likely because its host ran out of memory."
        return Failure("memory", "UserCodeError", message)
    if code >= 0:
        return Failure("crash", "UserCodeError", f"The task's process exited with code {code}.")
    names = {known.value: known.name for known in signal.Signals}
    cause = f"{names.get(-code, -code)} ({signal.strsignal(-code)})"
    return Failure("crash", "UserCodeError", f"The task's process crashed with {cause}.")


def _shared_word() -> int:
    if hasattr(os, "memfd_create"):  # conda-forge's Python lacks it, even on Linux.
        descriptor = os.memfd_create("position")
    else:
        descriptor, name = tempfile.mkstemp()
        os.unlink(name)
    os.write(descriptor, _NO_POSITION)
    return descriptor
