"""Persisted datasets: jobs whose output later jobs read, and that run again when it is lost.

A later job has a *mirror*: a stage that runs nothing, and lists the persisted job's parts as its
own output. So a job's size does not depend on how many came before it, and a lost part is made by
the code, seeds and options that made it first. A job's files go once it is released and no
running job reads it. Its tasks stay for as long as another persisted job stems from it.

A *replicated* job ends that lineage. It has each part on two hosts, and never runs again.
"""

from msgspec.structs import replace

from mr_dag.master import attempts, commit, lineage, locality
from mr_dag.master.cluster_state import ClusterState
from mr_dag.master.history import History
from mr_dag.master.state import JobState, StageState
from mr_dag.protocol.counters import INPUT_BYTES, INPUT_RECORDS
from mr_dag.protocol.events import DropScratch, JobEnded
from mr_dag.protocol.reports import Failure, Success

_UNKNOWN = Failure(
    "fatal",
    "ClusterError",
    "The job reads a persisted dataset that this cluster does not have: it was persisted "
    "elsewhere, or its client has closed. Give persist() and the job the same client.",
)
_BEYOND_REPAIR = Failure(
    "fatal",
    "ClusterError",
    "A persisted dataset cannot be computed again, since its long lineage was replaced by two "
    "copies. Both are lost, or a dataset that it was made from has been computed again with "
    "other records. Persist it again from its source.",
)


def changed_side_file(job: JobState) -> Failure | None:
    """The error to end with, if a part that is made again would not fit the others."""
    for path, version in job.first_side_files.items():
        if job.side_files[path] != version:
            message = (
                f"A lost part of a persisted dataset cannot be computed again, since {path} has "
                "changed. Persist the dataset again."
            )
            return Failure("fatal", "InputError", message)
    return None


class PersistedJobs:
    def __init__(
        self, cluster: ClusterState, active: dict[str, JobState], history: History
    ) -> None:
        self._cluster = cluster
        self._active = active
        self._history = history
        #: Those that have succeeded once. One that is making a lost part is active too.
        self.jobs: dict[str, JobState] = {}
        #: For each, its mirrors in active jobs and in other persisted jobs.
        self._mirrors: dict[str, list[StageState]] = {}
        #: For each replicated job, the digests of the parts of the jobs that it stems from.
        self._made_from: dict[str, dict[str, list[int | None]]] = {}

    def attach(self, job: JobState) -> Failure | None:
        """Give a new job the parts that it reads."""
        for mirror in job.mirrors:
            source = self.jobs.get(mirror.spec.persisted)
            if source is None or source.released:
                return _UNKNOWN
            self._mirrors[source.spec.id].append(mirror)
            self._refresh(mirror)
        return None

    def detach(self, job: JobState) -> None:
        """A job will never run again."""
        for source in self._unlink(job):
            self._free(source)

    def needed_stages(self) -> list[StageState]:
        """Those whose output somebody may still read."""
        kept = (job for job in self.jobs.values() if job.dropped is None)
        return [stage for job in kept for stage in job.result_stages]

    def repeat_drops(self, since: float) -> None:
        """Tell again of the files that were dropped while a worker was out of touch."""
        for name, job in self.jobs.items():
            if job.dropped is not None and job.dropped >= since:
                self._cluster.commands.append(DropScratch(name, job.spec.epoch - 1, keep_code=True))

    def ended(self, job: JobState) -> None:
        """Take a job that has just ceased to be active."""
        name = job.spec.id
        if name in self.jobs:
            self._recomputed(job)
        elif job.spec.persist and job.state == "succeeded":
            job.end, job.spec = self._cluster.now, replace(job.spec, deadline=None, lease=None)
            job.first_side_files = dict(job.side_files)
            self.jobs[name], self._mirrors[name] = job, []
            self._cluster.commands.append(JobEnded(name))
            if job.stages[-1].spec.replica:
                self._made_from[name] = self._ancestors(job)
                self.detach(job)
        else:
            self._history.add(self._cluster, job)
            self.detach(job)
            return
        for each in [job, *(self.jobs[mirror.spec.persisted] for mirror in job.mirrors)]:
            self._free(each)

    def release(self, job: JobState) -> None:
        job.released, job.callers, job.orphaned_at = True, set(), None
        self._free(job)

    def reconcile(self) -> list[JobState]:
        """Run the persisted jobs that others wait for, and no more. Gives the jobs that stopped."""
        waiting = list(self._active.values())
        wanted, stopped = set(), []
        while waiting:
            job = waiting.pop()
            for mirror in job.mirrors if job.state == "running" else ():
                source = self.jobs[mirror.spec.persisted]
                if mirror.wanted and source.done:
                    self._refresh(mirror)
                    if not mirror.complete and source.spec.id in self._made_from:
                        commit.stop(self._cluster, job, _BEYOND_REPAIR)
                        stopped.append(job)
                    elif not mirror.complete:
                        self._reopen(source)
                        waiting.append(source)
                if mirror.wanted:
                    wanted.add(source)
        recomputing = [job for name, job in self._active.items() if name in self.jobs]
        for job in recomputing:
            if job not in wanted and job.state == "running":
                commit.wind_down(self._cluster, job, "committing")
        return stopped + [job for job in recomputing if job.state != "running"]

    def _ancestors(self, job: JobState) -> dict[str, list[int | None]]:
        found: dict[str, list[int | None]] = {}
        mirrors = list(job.mirrors)
        while mirrors:
            if (name := (mirror := mirrors.pop()).spec.persisted) not in found:
                found[name] = _digests(mirror)
                found |= self._made_from.get(name, {})
                mirrors += self.jobs[name].mirrors
        return {name: digests for name, digests in found.items() if name in self.jobs}

    def _reopen(self, job: JobState) -> None:
        job.state, job.end, job.dropped = "running", None, None
        job.fetch_failures.clear()
        self._active[job.spec.id] = job
        for stage in job.stages:
            self._withdraw_unreachable(stage)
            for task in stage.tasks:
                if history := task.failure_history:
                    history.failures = history.uncounted_failures = 0
                    history.reason = None
                attempts.requeue(self._cluster, task)
        for mirror in job.mirrors:
            self._refresh(mirror)
        lineage.update_runnable(self._cluster, job)

    def _recomputed(self, job: JobState) -> None:
        """Hand on the new parts, or the failure. After a failure, a later job may try again."""
        failure, job.failure = job.failure, None
        job.state, job.end = "succeeded", self._cluster.now
        for mirror in self._mirrors[job.spec.id]:
            if failure and mirror.wanted and mirror.job.state == "running":
                # Its record is one of the persisted job's, which the reader cannot replay.
                commit.stop(self._cluster, mirror.job, replace(failure, record=""))
        changed = [job]
        for name, made_from in self._made_from.items():
            pairs = zip(
                made_from.get(job.spec.id, ()), _digests(job.result_stages[0]), strict=False
            )
            if any(now not in (None, then) for then, now in pairs):
                changed.append(self.jobs[name])
                for stage in changed[-1].result_stages:
                    for task in stage.tasks:
                        lineage.discard(self._cluster, task)
        while changed:
            for mirror in self._mirrors.get(changed.pop().spec.id, ()):
                if mirror.job.state in ("running", "succeeded") and self._refresh(mirror):
                    changed.append(mirror.job)

    def _refresh(self, mirror: StageState) -> bool:
        """Bring a mirror up to date. True if what its job has made from it is stale."""
        cluster, source = self._cluster, self.jobs[mirror.spec.persisted]
        for stage in source.result_stages:
            self._withdraw_unreachable(stage)
        seen, stale = set(mirror.outputs), False
        parts = zip(*(stage.tasks for stage in source.result_stages), strict=True)
        for copy, replicas in zip(mirror.tasks, parts, strict=True):
            for part in replicas:
                if copy.output is None and part.output in seen:  # The reader could not fetch it.
                    lineage.withdraw(cluster, part)
            result = replicas[0].result
            output = next((part.output for part in replicas if part.output), None)
            if copy.result and (result is None or result.digest != copy.result.digest):
                lineage.invalidate_readers(cluster, copy)
                lineage.discard(cluster, copy)
                stale = True
            if copy.output != output:
                lineage.withdraw(cluster, copy)
                if output and result:
                    lineage.count(copy, _as_input(result, replicas[0].stage), None)
                    lineage.publish(copy, output)
                    for worker in cluster.scratch_ids.get(output.scratch_id, [])[:1]:
                        locality.attract_readers(copy, result, worker.host)
        lineage.update_runnable(cluster, source)
        lineage.update_runnable(cluster, mirror.job)
        return stale

    def _withdraw_unreachable(self, stage: StageState) -> None:
        """Only active jobs are told of a lost host, so the others look when they are needed."""
        cluster = self._cluster
        for scratch_id in stage.stored.keys() - cluster.scratch_ids.keys() - cluster.awaited.keys():
            for task in stage.stored.pop(scratch_id).values():
                lineage.withdraw(cluster, task)

    def _free(self, job: JobState) -> None:
        """Let go of what nobody needs of a job, and then of those that it stems from."""
        jobs = [job]
        while jobs:
            job = jobs.pop()
            name = job.spec.id
            if name not in self.jobs or not job.released or not job.done:
                continue
            if not self._mirrors[name]:
                del self.jobs[name], self._mirrors[name]
                self._made_from.pop(name, None)
                self._history.add(self._cluster, job)
                jobs += self._unlink(job)
            elif job.dropped is None and name not in self._made_from and not self._is_read(name):
                self._drop_files(job)

    def _is_read(self, name: str) -> bool:
        return not all(mirror.job.done for mirror in self._mirrors[name])

    def _drop_files(self, job: JobState) -> None:
        cluster, spec = self._cluster, job.spec
        cluster.commands.append(DropScratch(spec.id, spec.epoch, keep_code=True))
        # A worker may get to the order late, and must not delete what has been made again by then.
        job.spec, job.dropped = replace(spec, epoch=spec.epoch + 1), cluster.now
        for stage in job.stages:
            for task in stage.tasks if not stage.spec.persisted else ():
                task.winner = None  # Its attempt is not to be shown as lost.
                lineage.withdraw(cluster, task)

    def _unlink(self, job: JobState) -> list[JobState]:
        sources = []
        for mirror in job.mirrors:
            if mirror in (mirrors := self._mirrors.get(mirror.spec.persisted, [])):
                mirrors.remove(mirror)
                sources.append(self.jobs[mirror.spec.persisted])
        job.mirrors = []
        return sources


def _digests(stage: StageState) -> list[int | None]:
    return [task.result.digest if task.result else None for task in stage.tasks]


def _as_input(part: Success, stage: StageState) -> Success:
    """To its reader, a part is input. The counters and skips of its making stay behind."""
    records = part.counters.get(f"mr.{stage.spec.phase}.output_records", 0)
    return Success({INPUT_RECORDS: records, INPUT_BYTES: part.output_bytes}, part.digest)
