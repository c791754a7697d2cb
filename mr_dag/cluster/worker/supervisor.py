"""Run a worker's attempts and commit actions in slots, and report on them to the master."""

import asyncio
import contextlib
import itertools
import os
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from distributed import Worker

from mr_dag.cluster.transport import messages as p
from mr_dag.cluster.transport.background import Background
from mr_dag.cluster.worker.scratch import ScratchDir
from mr_dag.cluster.worker.shuffle_client import ShuffleClient
from mr_dag.cluster.worker.slot_handle import SlotHandle
from mr_dag.cluster.worker.slot_pool import SlotPool
from mr_dag.cluster.worker.spooling import JobSpool
from mr_dag.errors import ClusterError
from mr_dag.protocol.reports import AttemptId, Failure, MapOutput, Progress, Report

#: An attempt that ends sooner, on a worker that nobody else wants, needs no Dask task. The task
#: would cost more than the attempt.
_BRIEF_SECONDS = 0.05
#: Other work may hold a thread for hours, or be waiting for this very job. After so long, an
#: attempt runs beside it.
_PATIENCE_SECONDS = 2.0
#: The part of a slot's share of memory that an attempt may fill before it spills.
_SPILL_SHARE = 0.5
_KILLED = Failure("killed", "ClusterError", "The attempt was killed.")


@dataclass
class _Job:
    code: p.Open
    spool: JobSpool
    logs: defaultdict[int, list[MapOutput]] = field(default_factory=lambda: defaultdict(list))
    tasks: Background = field(default_factory=Background)
    sees_files: bool = False


@dataclass
class _Attempt:
    task: asyncio.Task[Report] = field(init=False)
    may_start: asyncio.Event = field(default_factory=asyncio.Event)
    #: It has ended, or it waits for input that Dask needs the thread to compute.
    thread_released: asyncio.Event = field(default_factory=asyncio.Event)
    slot: SlotHandle | None = None
    began: float | None = None


class Supervisor:
    def __init__(
        self,
        worker: Worker,
        info: p.WorkerInfo,
        scratch: ScratchDir,
        pool: SlotPool,
        peers: ShuffleClient,
        send: Callable[[p.WorkerMessage], None],
    ) -> None:
        self._worker = worker
        self._info = info
        self._scratch = scratch
        self._pool = pool
        self._peers = peers
        self._send = send
        self.jobs: dict[p.JobKey, _Job] = {}
        self._attempts: dict[AttemptId, _Attempt] = {}

    def open(self, message: p.Open) -> None:
        spool = JobSpool(self._worker.scheduler, message, self._scratch.folder)
        self.jobs[message.job] = _Job(message, spool)

    def extend(self, message: p.Outputs) -> None:
        self.jobs[message.job].logs[message.stage] += message.entries

    def run(self, message: p.RunAttempt) -> None:
        name = message.launch.attempt
        job = self.jobs[name.job, name.epoch]
        attempt = self._attempts[name] = _Attempt()
        attempt.task = job.tasks.start(self._run_attempt(job, message, attempt))
        attempt.task.add_done_callback(lambda _: self._conclude(name))

    def run_commit_action(self, message: p.RunCommitAction) -> None:
        job = self.jobs[message.job]
        job.tasks.start(self._run_commit_action(job, message))

    def kill(self, name: AttemptId) -> None:
        if (attempt := self._attempts.get(name)) and not attempt.task.cancelling():
            attempt.task.cancel()

    async def occupy(self, name: AttemptId) -> None:
        """The body of an attempt's Dask task, which holds one of the worker's threads for it."""
        if attempt := self._attempts.get(name):
            attempt.may_start.set()
            await attempt.thread_released.wait()

    def running(self) -> tuple[tuple[AttemptId, Progress], ...]:
        return tuple((name, a.slot.progress) for name, a in self._attempts.items() if a.slot)

    async def end(self, key: p.JobKey) -> None:
        """End everything that runs for a job."""
        if job := self.jobs.pop(key, None):
            await job.tasks.stop()
        await self._pool.end(key)

    async def _run_attempt(self, job: _Job, message: p.RunAttempt, attempt: _Attempt) -> Report:
        name = message.launch.attempt
        request = p.ThreadRequest(name, message.phase)
        if self._contested():
            self._send(request)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await attempt.may_start.wait()
        else:
            timer = asyncio.get_running_loop().call_later(_BRIEF_SECONDS, self._send, request)
            attempt.task.add_done_callback(lambda _: timer.cancel())
        share = self._pool.memory_limit / self._info.slots
        memory = int(min(job.code.task_memory or _SPILL_SHARE * share, self._pool.largest_share))
        message = await job.spool.with_split(message)
        start = p.Start(message, self._info.host, self._scratch.id, self._scratch.folder, memory)
        self._scratch.prepare()
        if unshared := await self._unshared(job):
            raise unshared
        try:
            async with self._pool.slot(job.code, job.spool.bundle) as slot:
                attempt.began = time.monotonic()
                slot.catch_up({read.stage: job.logs[read.stage] for read in message.launch.reads})
                attempt.slot = slot
                relay = partial(self._peers.fetch, on_wait=attempt.thread_released.set)
                report: Report = await slot.call(start, relay, self._send)
        except asyncio.CancelledError:
            await self._scratch.discard(name)
            raise
        attempt.slot = None
        if not slot.alive and isinstance(report, Failure):
            await self._scratch.discard(name)
        return await job.spool.without_result(report)

    def _conclude(self, name: AttemptId) -> None:
        attempt = self._attempts.pop(name)
        attempt.thread_released.set()
        if attempt.task.cancelled():
            report: Report = attempt.slot.with_log(_KILLED) if attempt.slot else _KILLED
        elif error := attempt.task.exception():
            report = self._worker_failure(error)
        else:
            report = attempt.task.result()
        seconds = time.monotonic() - attempt.began if attempt.began else 0.0
        self._send(p.Ended(name, report, seconds))

    async def _run_commit_action(self, job: _Job, message: p.RunCommitAction) -> None:
        try:
            self._scratch.prepare()
            # A commit removes what is looked for. So a step that may follow one goes ahead,
            # and its host is blamed only if it finds nothing published.
            unshared = await self._unshared(job)
            if unshared and message.kind not in ("commit", "abort"):
                raise unshared
            async with self._pool.slot(job.code, job.spool.bundle) as slot:
                result = await slot.call(message, self._peers.fetch, self._send)
            if unshared and (isinstance(result, Failure) or not result.files):
                raise unshared
        except Exception as error:
            result = self._worker_failure(error)
        if isinstance(result, Failure):
            result = p.CommitActionDone(message.job, message.number, result)
        self._send(result)

    async def _unshared(self, job: _Job) -> ClusterError | None:
        """A host that joined after the job was set up may not share its files."""
        for path in () if job.sees_files else job.code.unchecked:
            if not await asyncio.to_thread(os.path.exists, path):
                return ClusterError(
                    f"{self._info.host} cannot see {path}. Keep the job's input and output on a "
                    "file system that every worker shares, or at a URL such as s3://bucket/prefix"
                )
        job.sees_files = True
        return None

    def _contested(self) -> bool:
        """Whether other Dask work wants this worker, so that an attempt must wait for its turn."""
        state = self._worker.state
        return any(
            not (task.annotations and p.NAME in task.annotations)
            for task in itertools.chain(state.executing, state.ready)
        )

    def _worker_failure(self, error: BaseException) -> Failure:
        message = f"The worker {self._info.address} cannot run the job: {error}"
        return Failure(
            "worker", "ClusterError", message, "".join(traceback.format_exception(error))
        )
