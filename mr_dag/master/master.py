"""The master: events go in and commands come out, with the time inside each event."""

import traceback

from msgspec.structs import replace

from mr_dag.master import (
    adaptation,
    attempts,
    backups,
    callers,
    checkpoint,
    commit,
    completion,
    failures,
    fair_share,
    lineage,
    locality,
    membership,
    rates,
    retirement,
)
from mr_dag.master.cluster_state import WorkerState
from mr_dag.master.state import JobState
from mr_dag.master.view import MasterView
from mr_dag.protocol import events as m
from mr_dag.protocol.calls import Grant, PermitRequest
from mr_dag.protocol.reports import Failure

#: Seconds between searches for stragglers.
_BACKUP_INTERVAL = 0.2


class Master(MasterView):
    """Runs any number of jobs on one set of workers. All durations are in seconds.

    A worker is given up after ``heartbeat_deadline`` of silence. When the last worker of a scratch
    folder leaves, its map output is kept for ``restart_wait``; when the last that can read a split
    does, the job fails after ``holder_wait``. The last ``history`` finished jobs are remembered.
    """

    def __init__(
        self,
        heartbeat_deadline: float = 15.0,
        history: int = 100,
        restart_wait: float = 10.0,
        holder_wait: float = 20.0,
        checkpoint_interval: float = 2.0,
    ) -> None:
        super().__init__(history)
        self._deadline = heartbeat_deadline
        self._restart_wait = restart_wait
        self._holder_wait = holder_wait
        self._checkpoint_interval = checkpoint_interval
        self._searched = 0.0

    def handle(self, event: m.Event) -> list[m.Command]:
        cluster = self._cluster
        commands = cluster.commands = []
        self._keep_time(event.now)
        try:
            worker = self._apply(event)
            while self._persisted.jobs and (stopped := self._persisted.reconcile()):
                for job in stopped:
                    self._advance(job)
            if cluster.new_work:
                cluster.new_work = False
                # A worker that has just ended a task has a process with that job's code loaded.
                workers = sorted(cluster.free.values(), key=lambda other: other is not worker)
                fair_share.fill(cluster, self._active.values(), workers)
            elif worker:
                fair_share.fill(cluster, self._active.values(), [worker])
        except Exception as error:
            self._break_down(event, error)
        return commands

    def permits(self, request: PermitRequest, now: float) -> Grant | None:
        job = self._active.get(request.job)
        return rates.grant(job, request, now) if job else None

    def _keep_time(self, now: float) -> None:
        cluster = self._cluster
        gap, cluster.now = now - cluster.now, now
        if gap > self._deadline / 3:
            # The master itself was stalled or idle. That says nothing about the workers.
            for worker in cluster.live.values():
                worker.heard = min(worker.heard + gap, now)

    def _apply(self, event: m.Event) -> WorkerState | None:
        """Take in an event, and return the worker to which it may have given a free slot."""
        cluster = self._cluster
        match event:
            case m.Heartbeat():
                self._heartbeat(event)
            case m.AttemptEnded():
                return self._attempt_ended(event)
            case m.Tick():
                self._tick()
            case m.WorkerJoined():
                return self._worker_joined(event)
            case m.WorkerLeft():
                self._worker_left(event.worker)
            case m.WorkerRetiring() if worker := cluster.live.get(event.worker):
                retirement.begin(cluster, worker, event.notice)
            case m.WorkerReinstated() if worker := cluster.live.get(event.worker):
                retirement.call_off(cluster, worker)
            case m.OutputsCopied():
                retirement.copied(cluster, self._remembered(), event)
                self._advance_all()
            case m.JobSubmitted():
                self._submit(event)
            case m.JobRefused():
                refused = JobState(event.spec, cluster.now)
                refused.state, refused.end = "failed", cluster.now
                refused.failure = refused.masker.failure(event.failure)
                self._history.keep_failure(refused, cluster.now)
            case m.JobCancelRequested() if job := self._active.get(event.job):
                # A persisted job has ended for its caller. It runs again only for its readers.
                if event.job not in self._persisted.jobs:
                    self._cancel(job, event.reason)
            case m.JobFailed() if job := self._active.get(event.job):
                self._advance(job, event.failure)
            case m.LeaseRenewed() if job := self._active.get(event.job):
                job.renewed = cluster.now
            case m.CallerJoined() if job := self._find(event.job):
                callers.join(job, event.caller, event.grace)
                self._advance(job)
            case m.CallerLeft():
                for job in self._remembered():
                    callers.leave(job, event.caller, cluster.now)
                    self._end_if_orphaned(job)
            case m.Logged() if (job := self._find(event.job)) and job.spec.epoch == event.epoch:
                if entry := job.log_limit.admit(job.masker.entry(event.entry)):
                    job.logs.append(entry)
            case m.JobReleased():
                self._release(event.job)
            case m.CommitActionEnded() if job := self._active.get(event.job):
                if job.commit_state.worker and job.commit_state.number == event.number:
                    failure = event.failure and job.masker.failure(event.failure)
                    commit.ended(cluster, job, failure, event.files)
                    self._advance(job)
        return None

    def _advance(self, job: JobState, failure: Failure | None = None) -> None:
        if self._active.get(job.spec.id) is not job:
            return
        if failure:
            commit.stop(self._cluster, job, failure)
        if not job.done:
            commit.advance(self._cluster, job, self._checkpoint_interval)
        if job.done:
            self._persisted.ended(self._active.pop(job.spec.id))
            self._end_if_orphaned(job)

    def _end_if_orphaned(self, job: JobState) -> None:
        if job.done or job.spec.id in self._persisted.jobs:
            if job.orphaned_at is not None:
                self._release(job.spec.id)
        elif callers.overdue(job, self._cluster.now):
            self._cancel(job, "The process that was waiting for the job has gone.")

    def _release(self, name: str) -> None:
        if job := self._persisted.jobs.get(name):
            self._persisted.release(job)
        else:
            self._history.release(self._cluster, name)

    def _advance_all(self) -> None:
        for job in list(self._active.values()):
            self._advance(job)

    def _cancel(self, job: JobState, reason: str) -> None:
        commit.stop(self._cluster, job, Failure("killed", "JobCancelled", reason), "cancelled")
        self._advance(job)

    def _submit(self, event: m.JobSubmitted) -> None:
        cluster, spec = self._cluster, event.spec
        if earlier := self._find(spec.id):
            if spec.epoch <= earlier.spec.epoch:
                return
            if earlier.done and earlier.failure:
                self._history.keep_failure(earlier, cluster.now)
            # The new epoch owns the destination and the scratch files, so nothing is cleaned up.
            commit.wind_down(cluster, earlier, "cancelled")
            self._history.jobs.pop(spec.id, None)
            self._persisted.detach(earlier)
        # If the plan proves malformed, this is the job that fails.
        self._active[spec.id] = JobState(replace(spec, stages=()), cluster.now)
        job = self._active[spec.id] = JobState(spec, cluster.now)
        for stage in job.stages:
            if stage.spec.layout:
                adaptation.lay_out(stage, stage.spec.layout)
        if event.checkpoint:
            checkpoint.restore(cluster, job, event.checkpoint)
        for stage in job.stages:
            # Much larger splits go first, or one of them would be left to run alone at the end.
            for task in sorted(stage.tasks, key=lambda t: (t.split.size.bit_length(), -t.index)):
                attempts.requeue(cluster, task)
        lineage.update_runnable(cluster, job)
        self._advance(job, self._persisted.attach(job))

    def _attempt_ended(self, event: m.AttemptEnded) -> WorkerState | None:
        cluster = self._cluster
        job = self._active.get(event.attempt.job)
        attempt = (job and job.active.get(event.attempt)) or cluster.dying.get(event.attempt)
        if not attempt:
            return None
        cluster.hear(attempt.worker)
        report = attempt.task.stage.job.masker.report(event.report)
        failure = completion.attempt_ended(cluster, attempt, report, event.seconds)
        self._advance(attempt.task.stage.job, failure)
        return attempt.worker

    def _heartbeat(self, event: m.Heartbeat) -> None:
        cluster = self._cluster
        worker = cluster.live.get(event.worker) or self._revive(event.worker)
        if worker is None:
            return
        cluster.hear(worker)
        for name, progress in event.running:
            attempt = worker.attempts.get(name)
            if attempt is None:
                if name in worker.abandoned:
                    cluster.commands.append(m.Kill(name, worker.name))
            elif attempt.outcome is None:
                attempts.observe(attempt, progress, cluster.now)
                job = attempt.task.stage.job
                if cluster.now - attempt.ticked > job.spec.task_timeout:
                    attempts.kill(cluster, attempt, "failed")
                    failure = failures.hung(attempt)
                    self._advance(job, failures.attempt_failed(cluster, attempt, failure))
        worker.beat = cluster.now

    def _revive(self, name: str) -> WorkerState | None:
        worker = self._cluster.silent.pop(name, None)
        if worker:
            self._history.repeat_drops(self._cluster, since=worker.heard)
            self._persisted.repeat_drops(since=worker.heard)
            membership.admit(self._cluster, self._active.values(), worker)
            self._advance_all()
        return worker

    def _worker_joined(self, event: m.WorkerJoined) -> WorkerState:
        cluster = self._cluster
        known = cluster.live.get(event.worker) or self._revive(event.worker)
        if known and (known.host, known.scratch_id) == (event.host, event.scratch_id):
            return known
        self._worker_left(event.worker)
        worker = WorkerState(
            event.worker, event.host, event.rack, event.scratch_id, event.slots, cluster.now
        )
        membership.admit(cluster, self._active.values(), worker)
        self._advance_all()
        return worker

    def _worker_left(self, name: str) -> None:
        self._cluster.silent.pop(name, None)
        if worker := self._cluster.live.get(name):
            membership.dismiss(self._cluster, self._active.values(), worker, "left the cluster")
            self._advance_all()

    def _tick(self) -> None:
        cluster, jobs = self._cluster, self._active.values()
        for worker in cluster.unheard(self._deadline / 3):
            worker.quiet = True
            if cluster.now - worker.heard >= self._deadline:
                membership.silence(cluster, jobs, worker, self._deadline)
        for scratch_id, since in list(cluster.awaited.items()):
            if cluster.live and cluster.now - since >= self._restart_wait:
                membership.give_up_scratch(cluster, jobs, scratch_id)
        attempts.abandon_overdue(cluster)
        search = cluster.now - self._searched >= _BACKUP_INTERVAL
        if search:
            self._searched = cluster.now
        for job in list(jobs):
            self._tick_job(job, search)
        if cluster.hand_overs:
            retirement.advance(cluster, self._needed_stages())
        cluster.new_work = True

    def _tick_job(self, job: JobState, search: bool) -> None:
        cluster, spec = self._cluster, job.spec
        failure = None
        for stage in job.runnable:
            failure = failure or locality.lost_input(cluster, stage, self._holder_wait)
            if search and spec.backups and not stage.spec.rate_limited:
                backups.find_stragglers(stage, cluster.now)
        self._advance(job, failure)
        self._end_if_orphaned(job)
        if spec.deadline is not None and cluster.now - job.start >= spec.deadline:
            self._cancel(job, f"The job passed its deadline of {spec.deadline:g} s.")
        elif spec.lease is not None and cluster.now - job.renewed >= spec.lease:
            self._cancel(job, f"Nobody has asked after the job for its lease of {spec.lease:g} s.")

    def _break_down(self, event: m.Event, error: Exception) -> None:
        """A bug in the master must fail the jobs that it may have touched, not hang them."""
        message = f"The master failed on {type(event).__name__}: {error!r}"
        failure = Failure("fatal", "ClusterError", message, traceback.format_exc())
        jobs = list(self._active.values())
        if isinstance(event, m.JobSubmitted | m.AttemptEnded):
            name = event.spec.id if isinstance(event, m.JobSubmitted) else event.attempt.job
            jobs = [job for job in jobs if job.spec.id == name] or jobs
        for job in jobs:
            try:
                if job.state == "running":
                    self._advance(job, failure)
                    continue
            except Exception:
                pass  # Its state is too broken for an orderly abort.
            job.state, job.failure, job.runnable = "failed", job.failure or failure, []
            self._advance(job)
