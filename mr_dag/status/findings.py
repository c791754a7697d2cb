"""What is wrong with a job and what to do about it, for the top of its page."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median, median_low
from typing import NamedTuple

from mr_dag.protocol.status import AttemptStatus, JobStatus
from mr_dag.status import advice
from mr_dag.status.text import counted, duration, labelled

#: A slow attempt takes so many times as long as the usual one, and so many seconds more.
_SLOW_FACTOR, _SLOW_SECONDS = 3.0, 1.0
_IDLE_SECONDS = 10.0
_NAMED = 3

#: By the name of the error.
CURES = {
    "UserCodeError": "Mend the code, or leave out the records that fail with max_bad_records.",
    "MissingColumnError": "Correct the column's name, or check the step's input.",
    "InputError": "Check the input's path and contents, then run the job again.",
    "OutputError": "Check the destination, then run the job again.",
    "ClusterError": "Check the workers, then run the job again.",
}


class Finding(NamedTuple):
    title: str
    text: str
    #: It tells of something that needs no action.
    harmless: bool = False


def findings(status: JobStatus) -> list[Finding]:
    """The most urgent first."""
    running = status.state == "running"
    found = [
        *(_idle(status) if running else ()),
        *(_retries(status) if running else ()),
        *_hot_keys(status),
        *_slow_workers(status),
        *_departures(status),
        *(Finding("Advice", line) for line in advice.advise(status, hot_keys=False)),
    ]
    return sorted(found, key=lambda finding: finding.harmless)


def _idle(status: JobStatus) -> Iterator[Finding]:
    last = max((attempt.end or status.now for attempt in status.attempts), default=status.start)
    if status.now - last >= _IDLE_SECONDS and not any(stage.running for stage in status.stages):
        yield Finding(
            "Waiting",
            f"No task has run for {duration(status.now - last)}. Check that the cluster has "
            "workers, and that other jobs do not fill them.",
        )


def _retries(status: JobStatus) -> Iterator[Finding]:
    if failed := [attempt for attempt in status.attempts if attempt.outcome == "failed"]:
        last = max(failed, key=lambda attempt: attempt.end or 0)
        reason = last.error.partition("\n")[0]
        yield Finding("Retrying", f"{counted(len(failed), 'attempt')} failed. The last: {reason}")


def _hot_keys(status: JobStatus) -> Iterator[Finding]:
    for key, sentence in advice.dominant_keys(status):
        yield Finding("Hot key", sentence, harmless=not key.burdens_one_task)


def _departures(status: JobStatus) -> Iterator[Finding]:
    lost = counted(sum(attempt.outcome == "lost" for attempt in status.attempts), "attempt")
    if failed := [worker for worker in status.failed_workers if not worker.retired]:
        last = failed[-1]
        yield Finding(
            f"{counted(len(failed), 'worker')} failed",
            f"The worker {last.worker} on {last.host} {last.reason}, "
            f"{duration(last.time - status.start)} into the job. The job has lost {lost}. "
            "Look at that host's log and memory.",
        )
    if retired := len(status.failed_workers) - len(failed):
        redone = counted(sum(each.outcome == "retired" for each in status.attempts), "attempt")
        text = f"That was asked for, and is no failure. It cost {redone}."
        yield Finding(f"{counted(retired, 'worker')} retired", text, harmless=True)


def _slow_workers(status: JobStatus) -> Iterator[Finding]:
    stages = defaultdict(list)
    for attempt in status.attempts:
        if attempt.outcome in ("won", "killed", None):
            stages[attempt.stage].append(attempt)
    labels = labelled(status)
    slow = {
        worker: (factor, labels[stage][0])
        for stage, attempts in stages.items()
        for worker, factor in _slowness(attempts, status.now)
    }
    ranked = sorted(slow.items(), key=lambda item: -item[1][0])
    for (worker, host), (factor, label) in ranked[:_NAMED]:
        yield Finding(
            "Slow worker",
            f"The worker {worker} on {host} took {factor:,.0f} times as long as the others in "
            f"{label}, for the bytes that it read. Check that host's load and disk, or retire it.",
        )


def _slowness(attempts: list[AttemptStatus], now: float) -> Iterator[tuple[tuple[str, str], float]]:
    """The workers that are slow in one stage. One slow task alone may have slow records."""

    def took(attempt: AttemptStatus) -> float:
        return max((attempt.end or now) - attempt.start, 0.001)

    won = [attempt for attempt in attempts if attempt.outcome == "won"]
    if not won:
        return
    pace = median_low(took(attempt) / max(attempt.input_bytes, 1) for attempt in won)
    usual = median_low(map(took, won))
    overtaken = {attempt.task for attempt in won if attempt.backup}
    workers = defaultdict(list)
    for attempt in attempts:
        workers[attempt.worker, attempt.host].append(attempt)
    for worker, own in workers.items() if len(workers) > 1 else ():
        times = [(a, took(a), max(pace * max(a.input_bytes, a.total_bytes), usual)) for a in own]
        slow = [
            (attempt, seconds / due)
            for attempt, seconds, due in times
            if seconds >= max(_SLOW_FACTOR * due, due + _SLOW_SECONDS)
        ]
        proven = len(slow) > 1 or any(a.task in overtaken and not a.backup for a, _ in slow)
        if proven and 2 * len(slow) > len(own):
            yield worker, median(factor for _, factor in slow)
