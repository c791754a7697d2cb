"""Skipping bad records (section 4.6 of the paper): pin crashes on records, and keep the budget."""

from collections.abc import Iterator

from mr_dag.master.state import JobState, TaskState
from mr_dag.protocol.counters import INPUT_RECORDS, SKIPPED
from mr_dag.protocol.reports import Failure, Skipped
from mr_dag.protocol.skip_reasons import summarize_reasons

#: It takes one crash to have a task watched, and two more at one position to skip a record.
CRASHES_TO_SKIP = 3


def mark_bad_record(task: TaskState, position: int | None) -> bool:
    """Note a crash. True if it is its record's second, so that no later attempt will run it."""
    history = task.ensure_failure_history()
    if position is not None and position < 0:
        position = None
    if position is None or position in history.crashed or position not in history.suspects:
        history.suspects.append(position)
        return False
    history.crashed = tuple(sorted((*history.crashed, position)))
    # The record explains these crashes. Without a refund, a few bad records would end the job.
    history.failures -= len(history.suspects)
    history.suspects = []
    return True


def over_budget(job: JobState) -> Failure | None:
    """The error to end with, if the winners have skipped more than ``max_bad_records``."""
    count = job.totals.get(SKIPPED)
    limit = job.spec.max_bad_records
    if not count:
        return None
    if isinstance(limit, float):
        # A share can be judged only when all the input has been counted.
        if any(len(stage.counted) < len(stage.spec.splits) for stage in job.stages):
            return None
        records = job.totals.get(INPUT_RECORDS)
        if records and count / records <= limit:
            return None
        message = f"{count} of {records} records are bad, and max_bad_records is {limit}."
    elif count <= limit:
        return None
    else:
        message = f"{count} records are bad, and max_bad_records is {limit}."
    if not (first := next(skipped(job), None)):
        return Failure("fatal", "UserCodeError", message)
    message += f" By reason:\n{summarize_reasons(skipped(job))}"
    return Failure("fatal", first.error, message)


def skipped(job: JobState) -> Iterator[Skipped]:
    """What the winners left out, in input order."""
    if not job.totals.get(SKIPPED):
        return iter(())
    results = (task.result for stage in job.stages for task in stage.tasks)
    return (record for result in results if result for record in result.skipped)
