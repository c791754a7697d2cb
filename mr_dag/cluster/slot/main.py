"""What runs inside a slot: the attempts and commit actions of one job, one after another."""

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import io
import mmap
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from msgspec.structs import replace

from mr_dag.cluster.slot import preloading
from mr_dag.cluster.slot.fetcher import SlotFetcher
from mr_dag.cluster.transport.messages import (
    CommitActionDone,
    Outputs,
    RunCommitAction,
    Setup,
    Start,
)
from mr_dag.cluster.transport.serialization import MessagePipe
from mr_dag.errors import Error
from mr_dag.protocol.reports import Failure, Report
from mr_dag.task.assignment import Assignment
from mr_dag.task.map_outputs import Inputs

if TYPE_CHECKING:
    from mr_dag.task.attempt import Attempt
    from mr_dag.task.program import Program

_PROGRESS_SECONDS = 0.2
_PR_SET_PDEATHSIG = 1
_PINNED: list[bytes] = []


def warm_up() -> None:
    # Collecting cycles among a batch's many small objects costs more than making them.
    gc.set_threshold(200_000, 10, 10)
    preloading.import_engine()
    # Python unmaps an arena of small objects once it is empty, as after each batch, and then faults
    # in a new one. One live object in each keeps 16 MB of them.
    _PINNED[:] = [bytes(400) for _ in range(40_000)][::2000]


def main(server: int, problem: str, pipe: int, log: int, position: int) -> None:
    """Serve until the pipe closes. ``problem`` is what kept the fork server from warming up."""
    if sys.platform == "linux":
        # Even a slot that is stuck in C code must not outlive a killed fork server.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != server:
        return
    _print_to(log)
    word = memoryview(mmap.mmap(position, 8)).cast("q")
    os.close(position)
    try:
        _Slot(MessagePipe(pipe), word, problem).serve()
    except EOFError, ConnectionError:
        pass
    except BaseException:
        traceback.print_exc()


def _print_to(log: int) -> None:
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(log, descriptor)
        # Line by line, so that the last words before a crash arrive.
        stream = open(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        setattr(sys, name, stream)
    os.close(log)
    faulthandler.enable(all_threads=False)


def _adopt(setup: Setup) -> None:
    if os.environ != setup.environment:
        os.environ.clear()
        os.environ.update(setup.environment)
        time.tzset()
    # A killed attempt cannot remove its temporary files, but its worker removes this folder.
    tempfile.tempdir = os.environ["TMPDIR"] = setup.folder
    os.chdir(setup.directory)
    sys.path[:] = setup.path
    importlib.invalidate_caches()
    # Every fork would otherwise draw the same numbers outside its tasks, as when it imports code.
    if generator := sys.modules.get("numpy.random"):
        generator.seed()


def _opened(bundle: bytes | str) -> IO[bytes]:
    return io.BytesIO(bundle) if isinstance(bundle, bytes) else open(bundle, "rb")


def _unfit(reason: str, trace: str) -> Failure:
    return Failure("worker", "ClusterError", f"The worker {reason}", trace)


class _Slot:
    def __init__(self, pipe: MessagePipe, position: memoryview, problem: str) -> None:
        self._pipe = pipe
        setup: Setup = pipe.receive()
        self._fetcher = SlotFetcher(pipe, position, setup.directory)
        self._inputs = Inputs()
        self._attempt: Attempt | None = None
        # Keeps one attempt's progress from arriving after its report.
        self._reporting = threading.Lock()
        self._program = self._load(setup, problem)

    def serve(self) -> None:
        threading.Thread(target=self._report_progress, daemon=True).start()
        slot = os.getpid()
        while True:
            result: Report | CommitActionDone
            match self._pipe.receive():
                case Outputs(stage=stage, entries=entries):
                    self._inputs.extend(stage, entries)
                    continue
                case Start() as start:
                    result = self._run(start)
                case RunCommitAction() as action:
                    result = self._run_commit_action(action)
                case _:  # An answer that the last attempt did not wait for.
                    continue
            if os.getpid() != slot:  # User code forked, and its child has come back here.
                return
            preloading.note_used()
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            with self._reporting:
                self._attempt = None
                self._pipe.send(result)

    def _load(self, setup: Setup, problem: str) -> Program | Failure:
        if problem:
            return _unfit(f"{setup.worker} cannot load mr_dag: {problem.splitlines()[-1]}", problem)
        from mr_dag.shipping.bundle import unpack
        from mr_dag.task.logs import capture_in_slot
        from mr_dag.task.side_files import SideFiles

        try:
            _adopt(setup)
            # The slot's folder is <scratch>/<job>/<epoch>/<slot>.
            self._side_files = SideFiles(str(Path(setup.folder).parents[2]))
            with _opened(setup.bundle) as bundle, self._side_files.watching():
                program, self._settings = unpack(bundle, setup.folder)
        except Exception as error:
            reason = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            trace = traceback.format_exc()
            return _unfit(f"{setup.worker} cannot load the job's code: {reason}", trace)
        capture_in_slot(program.log_levels, self._pipe.send)
        return cast("Program", program)

    def _run(self, start: Start) -> Report:
        if isinstance(self._program, Failure):
            return self._program
        from mr_dag.task.attempt import Attempt
        from mr_dag.task.profiler import profiled

        run, split = start.run, cast(bytes | None, start.run.split)  # The worker has read it.
        inputs = self._inputs.select(run.launch.reads)
        assignment = Assignment(
            run.launch, start.host, start.scratch_id, start.scratch, start.memory, split, inputs
        )
        self._fetcher.begin(start)
        self._attempt = Attempt(
            self._program, self._settings, assignment, self._fetcher, self._side_files
        )
        return profiled(self._attempt.run) if self._program.profile else self._attempt.run()

    def _run_commit_action(self, action: RunCommitAction) -> CommitActionDone:
        if isinstance(self._program, Failure):
            return CommitActionDone(action.job, action.number, self._program)
        from mr_dag.task import commit

        result = commit.run(self._program, action.kind, action.payload)
        return CommitActionDone(action.job, action.number, *result)

    def _report_progress(self) -> None:
        waits = 0
        with contextlib.suppress(ConnectionError):
            while True:
                time.sleep(_PROGRESS_SECONDS)
                with self._reporting:
                    if self._attempt is not None:
                        # An attempt that waits for a peer is not hung: the fetch has a deadline.
                        waits += self._fetcher.waiting
                        progress = self._attempt.progress()
                        self._pipe.send(replace(progress, ticks=progress.ticks + waits))
