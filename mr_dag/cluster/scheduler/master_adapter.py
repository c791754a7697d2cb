"""Drive the master: workers' messages become its events, and its commands become messages."""

import asyncio
import contextlib
import logging
import time
import traceback
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from distributed import Scheduler
from msgspec.structs import replace

from mr_dag.cluster.scheduler.proxy_tasks import ProxyTasks
from mr_dag.cluster.scheduler.spools import Spools
from mr_dag.cluster.scheduler.worker_registry import WorkerRegistry
from mr_dag.cluster.transport import messages as p
from mr_dag.cluster.transport.settings import Settings
from mr_dag.cluster.transport.transfers import Copied
from mr_dag.master.master import Master
from mr_dag.plan.submission import Submission
from mr_dag.protocol import dask_keys
from mr_dag.protocol import events as m
from mr_dag.protocol.reports import Failure

logger = logging.getLogger(__name__)
_KEEP_SECONDS = 30
#: How many ended jobs a worker that joins is told of, in case its host still has their files.
_REMEMBERED_DROPS = 200


@dataclass
class SubmittedJob:
    """A job that may have scratch files."""

    submission: Submission
    #: The paths and Dask keys that workers may serve to each other for this job.
    input_names: frozenset[str]
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class MasterAdapter:
    def __init__(self, scheduler: Scheduler, settings: Settings) -> None:
        self.master = Master(
            settings.heartbeat_deadline,
            restart_wait=settings.restart_wait,
        )
        self.retire_wait = settings.retire_wait
        self.spools = Spools(settings.scratch)
        self._clients = scheduler.clients
        self.registry = WorkerRegistry(scheduler)
        self.proxy_tasks = ProxyTasks(scheduler)
        self.jobs: dict[str, SubmittedJob] = {}
        #: For each job, the workers that have yet to say that they have cleaned up after it.
        self.cleaning: dict[str, set[str]] = {}
        self._drops: OrderedDict[str, m.DropScratch] = OrderedDict()
        self._epoch = time.time() - time.monotonic()
        self._kept = 0.0

    @property
    def now(self) -> float:
        return self._epoch + time.monotonic()

    def handle(self, event: m.Event) -> None:
        for command in self.master.handle(event):
            try:
                self._execute(command)
            except Exception as error:
                failure = self._break_down(error, [_job_of(command)])
                if isinstance(command, m.CommitAction):  # The job cannot end before this does.
                    asyncio.get_running_loop().call_soon(self._fail_commit_action, command, failure)

    def submit(self, submission: Submission) -> None:
        spec = submission.spec
        known = self.master.status(spec.id, self.now)
        if known is not None and known.epoch >= spec.epoch:
            return
        if earlier := self.jobs.get(spec.id):
            earlier.ended.set()
        self.jobs[spec.id] = SubmittedJob(submission, frozenset(submission.worker_local))
        self.spools.assign(submission.spool, spec)
        self._drops.pop(spec.id, None)
        self.proxy_tasks.retain_inputs(
            spec.id, {dask_keys.key_of(name) for name in submission.worker_local} - {None}
        )
        self.handle(m.JobSubmitted(self.now, spec, submission.checkpoint))

    def join(self, info: p.WorkerInfo) -> None:
        connection = self.registry.join(info)
        for drop in self._drops.values():
            connection.outbox.put(drop)
        connection.outbox.put(p.Keep(tuple(self.jobs)))

    def leave(self, worker: str) -> None:
        self.registry.leave(worker)
        self.proxy_tasks.worker_left(worker)
        for job in list(self.cleaning):
            self._cleaned(job, worker)
        self.handle(m.WorkerLeft(self.now, worker))

    def receive(self, worker: str, message: p.WorkerMessage) -> None:
        now = self.now
        match message:
            case p.WorkerHeartbeat():
                self.handle(m.Heartbeat(now, worker, message.running))
            case p.Ended():
                self.proxy_tasks.finish(message.attempt)
                self.handle(m.AttemptEnded(now, message.attempt, message.report, message.seconds))
            case p.ThreadRequest():
                self.proxy_tasks.submit(worker, message)
            case p.CommitActionDone():
                job, number = message.job[0], message.number
                self.handle(m.CommitActionEnded(now, job, number, message.failure, message.files))
            case p.Logged():
                self.handle(m.Logged(now, *message.job, message.entry))
            case Copied():
                self.handle(m.OutputsCopied(now, worker, message.copied, message.failed))
            case p.Dropped():
                self._cleaned(message.job, worker)
            case p.WorkerInfo():
                self.handle(
                    m.WorkerJoined(
                        now, worker, message.host, message.rack, message.scratch_id, message.slots
                    )
                )

    def tick(self) -> None:
        self.handle(m.Tick(self.now))
        self.proxy_tasks.tick(self.master.backlog)
        self.spools.sweep(self._clients, self.jobs, self.master.is_released)
        registry = self.registry
        if registry.refusals and not registry.connections and not registry.joining:
            reason = next(iter(registry.refusals.values()))
            self._fail(self.jobs, Failure("fatal", "ClusterError", reason))
        if self.now - self._kept >= _KEEP_SECONDS:
            self._kept = self.now
            registry.broadcast(p.Keep(tuple(self.jobs)))

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """Fail every job if the block raises."""
        try:
            yield
        except Exception as error:
            self._break_down(error, self.jobs)

    def _break_down(self, error: Exception, jobs: Iterable[str]) -> Failure:
        """Dask would swallow the error, and leave the jobs to hang."""
        logger.error("mr_dag's scheduler plugin failed", exc_info=error)
        message = f"The scheduler's plugin failed: {error!r}"
        trace = "".join(traceback.format_exception(error))
        failure = Failure("fatal", "ClusterError", message, trace)
        # Later, because the rest of the master's commands come first.
        asyncio.get_running_loop().call_soon(self._fail, list(jobs), failure)
        return failure

    def _fail(self, jobs: Iterable[str], failure: Failure) -> None:
        for job in list(jobs):
            self.handle(m.JobFailed(self.now, job, failure))

    def _fail_commit_action(self, action: m.CommitAction, failure: Failure) -> None:
        self.handle(m.CommitActionEnded(self.now, action.job, action.number, failure))

    def _execute(self, command: m.Command) -> None:
        match command:
            case m.Launch():
                self._launch(command)
            case m.Kill() | m.CopyOutputs():
                self.registry.send(command.worker, command)
            case m.CommitAction():
                self._send_commit_action(command)
            case m.JobEnded():
                if not self.jobs[command.job].submission.spec.persist:
                    self.proxy_tasks.release_inputs(command.job)
                self.jobs[command.job].ended.set()
            case m.DropScratch():
                self._drop(command)
            case m.JobForgotten():
                self.cleaning.pop(command.job, None)

    def _launch(self, launch: m.Launch) -> None:
        attempt, connection = launch.attempt, self.registry.connections[launch.worker]
        job = self.jobs[attempt.job]
        stage = job.submission.spec.stages[attempt.stage]
        key = connection.open(job.submission)
        for read in launch.reads:
            log = self.master.outputs(attempt.job, read.stage)
            connection.catch_up(key, read.stage, log, read.version)
        splits = job.submission.splits[attempt.stage]
        split = splits[attempt.task] if splits else None
        connection.outbox.put(p.RunAttempt(launch, stage.phase, split))

    def _send_commit_action(self, action: m.CommitAction) -> None:
        connection = self.registry.connections[action.worker]
        key = connection.open(self.jobs[action.job].submission)
        payload = self.master.commit_payload(action)
        connection.outbox.put(p.RunCommitAction(key, action.number, action.kind, payload))

    def _drop(self, drop: m.DropScratch) -> None:
        job = self.jobs.get(drop.job)
        if job is not None and job.submission.spec.epoch <= drop.epoch:
            if drop.keep_code:
                spec = replace(job.submission.spec, epoch=drop.epoch + 1)
                job.submission = replace(job.submission, spec=spec)
            else:
                del self.jobs[drop.job]
                self.proxy_tasks.release_inputs(drop.job)
        self._drops[drop.job] = drop
        if len(self._drops) > _REMEMBERED_DROPS:
            self._drops.popitem(last=False)
        for connection in self.registry.connections.values():
            for key in [
                key for key in connection.sent if key[0] == drop.job and key[1] <= drop.epoch
            ]:
                del connection.sent[key]
                self.cleaning.setdefault(drop.job, set()).add(connection.info.address)
        self.registry.broadcast(drop)

    def _cleaned(self, job: str, worker: str) -> None:
        if workers := self.cleaning.get(job):
            workers.discard(worker)
            if not workers:
                del self.cleaning[job]


def _job_of(command: m.Command) -> str:
    return command.attempt.job if isinstance(command, m.Launch | m.Kill) else command.job
