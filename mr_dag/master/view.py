"""What the master knows, and its answers to questions about it. No answer changes anything."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from mr_dag.master import (
    checkpoint,
    retirement,
    status,
)
from mr_dag.master.cluster_state import ClusterState
from mr_dag.master.history import History
from mr_dag.master.persistence import PersistedJobs
from mr_dag.master.state import JobState, StageState
from mr_dag.protocol import events as m
from mr_dag.protocol.logs import LogEntry
from mr_dag.protocol.reports import MapOutput
from mr_dag.protocol.status import CommitPayload, JobStatus, Outcome


class MasterView:
    """``Master`` adds the events that change this state."""

    def __init__(self, history: int) -> None:
        self._cluster = ClusterState()
        self._active: dict[str, JobState] = {}
        self._history = History(history)
        self._persisted = PersistedJobs(self._cluster, self._active, self._history)

    def status(self, job: str, now: float, attempts: bool = False) -> JobStatus | None:
        found = self._find(job)
        return status.status(found, now, attempts) if found else None

    def jobs(self, now: float) -> list[JobStatus]:
        """Every job that is remembered, oldest first."""
        jobs = [status.status(job, now, False) for job in self._remembered()]
        jobs += [replace(job, now=now, attempts=(), skipped=()) for job in self._history.past]
        return sorted(jobs, key=lambda job: job.start)

    def past(self, job: str, epoch: int | None, now: float) -> JobStatus | None:
        """A run that was refused, or that failed and has been replaced under its id."""
        runs = (run for run in self._history.past if (run.id, run.epoch) == (job, epoch))
        return next((replace(run, now=now) for run in runs), None)

    def outcome(self, job: str) -> Outcome:
        return status.outcome(self._job(job))

    def logs(self, job: str, start: int) -> list[LogEntry]:
        found = self._find(job)
        return found.logs[start:] if found else []

    def checkpoint(self, job: str) -> bytes:
        return checkpoint.save(self._job(job))

    def commit_payload(self, action: m.CommitAction) -> CommitPayload:
        """What the action writes to the destination."""
        if action.kind == "abort":
            return None
        if action.kind == "checkpoint":
            return self.checkpoint(action.job)
        job, outcome = self._job(action.job), self.outcome(action.job)
        counters = job.masker.counters(outcome.counters)
        outcome = replace(outcome, counters=counters, side_files=job.side_files)
        return outcome if action.kind == "commit" else (outcome, self.checkpoint(action.job))

    def outputs(self, job: str, stage: int) -> Sequence[MapOutput]:
        """The stage's winners, in the order in which they won. The log only ever grows."""
        return self._job(job).stages[stage].outputs

    def retained(self, job: str) -> list[MapOutput]:
        """The last winner of each task of the result stages, in order."""
        logs = (stage.outputs for stage in self._job(job).result_stages)
        latest = [{output.attempt.task: output for output in log} for log in logs]
        return [outputs[task] for outputs in latest for task in sorted(outputs)]

    def scratch_workers(self, scratch_id: str) -> list[str]:
        return retirement.servers(self._cluster, scratch_id)

    def may_leave(self, name: str) -> bool:
        """Whether there is no reason to wait any longer for a retiring worker."""
        worker = self._cluster.live.get(name)
        if worker is None:
            return True
        if any(job.commit_state.worker is worker for job in self._active.values()):
            return self._cluster.now >= (worker.leaves_by or math.inf)
        return retirement.may_leave(self._cluster, worker, self._needed_stages())

    def backlog(self) -> int:
        """How many tasks are ready and have no slot. A commit with no worker counts as one."""
        jobs = self._active.values()
        commit_actions = 0 if self._cluster.live else sum(not job.runnable for job in jobs)
        return commit_actions + sum(stage.queue.size for job in jobs for stage in job.runnable)

    def needed_workers(self) -> set[str]:
        """The workers that are busy, and one for each host whose input or output is needed."""
        cluster = self._cluster
        needed = {name for name, worker in cluster.live.items() if worker.attempts}
        needed.update(
            job.commit_state.worker.name for job in self._active.values() if job.commit_state.worker
        )
        for stage in self._needed_stages():
            groups = [cluster.scratch_ids.get(key) for key, tasks in stage.stored.items() if tasks]
            for group in groups + [cluster.hosts.get(host) for host in stage.holders]:
                if group and not any(worker.name in needed for worker in group):
                    needed.add(group[0].name)
        return needed

    def is_released(self, job: str) -> bool:
        """Nobody can ask for the job's results any more."""
        found = self._find(job)
        return found is None or found.released

    def _needed_stages(self) -> list[StageState]:
        """Those whose output somebody may still read."""
        retaining = (job for job in self._history.jobs.values() if job.retains)
        stages = [stage for job in retaining for stage in job.result_stages]
        stages += self._persisted.needed_stages()
        for job in self._active.values():
            stages += [stage for stage in job.stages if stage.needed]
        return stages

    def _find(self, job: str) -> JobState | None:
        return self._active.get(job) or self._persisted.jobs.get(job) or self._history.jobs.get(job)

    def _job(self, job: str) -> JobState:
        return self._find(job) or self._history.jobs[job]

    def _remembered(self) -> list[JobState]:
        return list({**self._history.jobs, **self._persisted.jobs, **self._active}.values())
