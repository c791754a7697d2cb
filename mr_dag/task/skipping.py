"""Skip bad records, within ``max_bad_records``, or fail and name them."""

from msgspec.structs import replace

from mr_dag.errors import UserCodeError
from mr_dag.input.base import Position
from mr_dag.protocol.counters import SKIPPED
from mr_dag.protocol.reports import Failure, Skipped
from mr_dag.protocol.skip_reasons import summarize_reasons
from mr_dag.task.context import TaskContext
from mr_dag.task.failures import Fault, clean

MOST_SKIPPED = 100_000


class Restart(Exception):
    """A bad record's first outputs have left the buffer, so the task must start over without it."""

    def __init__(self, position: int, failure: Failure) -> None:
        super().__init__(position, failure)
        self.position = position
        self.failure = failure


class RestartWhole(Exception):
    """A row is to be shown, so the task must start over with the fields that it had left out."""


def is_skippable(error: BaseException) -> bool:
    """Whether an exception says something about the record, and not the machine or the job."""
    return not isinstance(error, OSError | MemoryError | SystemExit | UserCodeError)


def skip(context: TaskContext, position: Position, text: str, failure: Failure) -> None:
    """Leave a record out, or raise its failure if the task may skip no more."""
    allowed = context.program.max_bad_records
    if not allowed:
        raise Fault(failure)
    # A fraction is of the whole job's input, so only the master can judge it.
    most = min(allowed, MOST_SKIPPED) if isinstance(allowed, int) else MOST_SKIPPED
    source, place = clean(position.source), clean(position.place)
    record = Skipped(source, place, failure.message, clean(text), failure.error)
    if len(context.skipped) >= most:
        limit = f"max_bad_records={allowed}" if most == allowed else f"{most:,} in one task"
        message = (
            f"There are more bad records than {limit}. {failure.message}\n"
            f"This task's bad records so far, by reason:\n"
            f"{summarize_reasons([*context.skipped, record])}"
        )
        raise Fault(replace(failure, cause="fatal", message=message))
    context.skipped.append(record)
    context.count(SKIPPED, 1)
