"""Status information (section 4.8 of the paper): a job's state as plain data."""

import shlex
from itertools import islice

from msgspec.structs import replace

from mr_dag.master import adaptation, backups, hot_keys, skipping
from mr_dag.master.state import AttemptState, JobState, StageState, TaskState
from mr_dag.protocol.reports import Counters, Skipped
from mr_dag.protocol.status import AttemptStatus, JobStatus, Outcome, OutputOutcome, StageStatus

_SKIPPED_SHOWN = 100


def status(job: JobState, now: float, with_attempts: bool) -> JobStatus:
    if job.summary:
        return replace(job.summary[0], now=now)
    spec = job.spec
    return JobStatus(
        id=spec.id,
        epoch=spec.epoch,
        name=job.masker.text(spec.name),
        fingerprint=spec.fingerprint,
        output=spec.output,
        state=job.state,
        start=job.start,
        end=job.end,
        now=now,
        stages=tuple(_stage(stage, now) for stage in job.stages),
        counters=job.masker.counters(_live_counters(job)),
        failure=job.failure,
        failed_workers=tuple(job.failed_workers),
        attempts=_attempts(job) if with_attempts else (),
        owner=spec.owner,
        slots=spec.slots,
        outputs=tuple(output for output in spec.outputs if output.name),
        advice=tuple(line for output in job.files for line in output.advice),
        logged=len(job.logs),
        profile=job.profile.read() if job.profile else None,
        skipped=_skipped(job) if with_attempts else (),
        replay=_replay(job),
    )


def _skipped(job: JobState) -> tuple[Skipped, ...]:
    """A record's text is the user's data, which the page does not show."""
    first = islice(skipping.skipped(job), _SKIPPED_SHOWN)
    return tuple(replace(each, record="") for each in first)


def _replay(job: JobState) -> str:
    if not (job.failure and job.failure.record and job.spec.replay):
        return ""
    commands = (shlex.join(map(job.masker.text, words)) for words in job.spec.replay)
    return f"{' && '.join(commands)} {job.failure.record}"


def outcome(job: JobState) -> Outcome:
    if job.summary:
        return job.summary[1]
    tasks = [] if job.released else [task for stage in job.result_stages for task in stage.tasks]
    results = tuple(task.result.result for task in tasks if task.result)
    outputs = tuple(
        OutputOutcome(spec.name, len(stage.tasks), job.files[n].files if job.files else ())
        for n, (spec, stage) in enumerate(zip(job.spec.outputs, job.result_stages, strict=False))
    )
    files = tuple(file for own in job.files for file in own.files)
    reports = (task.result for stage in job.stages for task in stage.counted.values())
    kinds = frozenset(kind for report in reports if report for kind in report.key_kinds)
    return Outcome(_counters(job), tuple(skipping.skipped(job)), results, files, kinds, outputs)


def _leader(task: TaskState) -> AttemptState:
    return max(task.running, key=lambda attempt: attempt.fraction)


def _counters(job: JobState) -> Counters:
    counters = job.totals.read()
    for stage in job.stages:
        for name, matched in adaptation.matched_copies(stage).items():
            counters[name] = counters.get(name, 0) + matched
    return counters


def _live_counters(job: JobState) -> Counters:
    """The winners' counters, and those of one attempt of each task that has had no winner."""
    counters = _counters(job)
    for stage in job.stages:
        for task in stage.running.values():
            if task.result is None:
                for name, value in _leader(task).progress.counters.items():
                    counters[name] = counters.get(name, 0) + value
    return counters


def _stage(stage: StageState, now: float) -> StageStatus:
    spec, tasks = stage.spec, len(stage.tasks)
    leaders = [_leader(task) for task in stage.running.values()]
    # An output that is lost after its last reader has finished leaves nothing to do.
    completed = stage.completed if stage.wanted else len(stage.counted)
    done = completed + sum(attempt.fraction for attempt in leaders)
    fraction = done / tasks if tasks else 1.0
    left: float | None = None
    if completed == tasks:
        left = 0.0
    elif leaders and fraction and stage.start is not None:
        if stage.queue.size or not all(attempt.fraction for attempt in leaders):
            left = (now - stage.start) * (1 - fraction) / fraction
        else:
            left = max(backups.seconds_left(attempt, now) for attempt in leaders)
    return StageStatus(
        name=stage.job.masker.text(spec.name),
        phase=spec.phase,
        tasks=tasks,
        running=len(leaders),
        completed=completed,
        fraction=fraction,
        seconds_left=left,
        reads_source=bool(spec.splits),
        durable=spec.durable,
        hot_keys=hot_keys.hottest(stage),
        keyed_values=hot_keys.values_of(stage),
        reuse=tuple((+stage.reuse).items()),
        adapted=adaptation.described(stage),
    )


def _attempts(job: JobState) -> tuple[AttemptStatus, ...]:
    job.shown.update({serial: _attempt(attempt) for serial, attempt in job.changed.items()})
    job.changed = {attempt.serial: attempt for attempt in job.active.values()}
    return tuple(job.shown.values())


def _attempt(attempt: AttemptState) -> AttemptStatus:
    return AttemptStatus(
        stage=attempt.id.stage,
        phase=attempt.task.branch.phase,
        task=attempt.id.task,
        attempt=attempt.id.attempt,
        host=attempt.worker.host,
        worker=attempt.worker.name,
        start=attempt.start,
        end=attempt.end,
        backup=attempt.backup,
        locality=attempt.locality,
        outcome=attempt.outcome,
        input_bytes=attempt.input_bytes,
        output_bytes=attempt.output_bytes,
        error=attempt.error,
        log=attempt.log,
        total_bytes=attempt.total_bytes,
    )
