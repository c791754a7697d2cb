"""Keep what a task builds from a broadcast input, for the stage's next tasks in the same slot."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast
from weakref import WeakKeyDictionary

from mr_dag.task.assignment import Assignment, Fetcher
from mr_dag.task.context import TaskContext


@dataclass(frozen=True)
class _Entry:
    stage: tuple[str, int, int]
    #: The attempts whose output it was built from.
    source: object
    value: Any
    #: What reading that output counted.
    counters: Counter[str]
    input_bytes: int


#: At most one for each slot, which has one fetcher for all its attempts.
_entries: WeakKeyDictionary[Fetcher, _Entry] = WeakKeyDictionary()


def built_once[T](context: TaskContext, need: int, build: Callable[[], T]) -> T:
    """``build()``, which reads only this need. Every task is counted as if it had read it."""
    assignment = context.assignment
    made_by = [output.attempt for output in assignment.inputs[need]]
    source = made_by, assignment.launch.reads[need].partitions
    if (entry := _entries.pop(context.fetcher, None)) and entry.source == source:
        for name, amount in entry.counters.items():
            context.count(name, amount)
        context.input_bytes += entry.input_bytes
    else:
        entry = None  # Frees the old one first.
        before, read = Counter(context.counters), context.input_bytes
        value = build()
        counted = Counter(context.counters) - before
        entry = _Entry(_stage(assignment), source, value, counted, context.input_bytes - read)
    _entries[context.fetcher] = entry
    return cast(T, entry.value)


def drop_other_stages(fetcher: Fetcher, assignment: Assignment) -> None:
    if fetcher in _entries and _entries[fetcher].stage != _stage(assignment):
        del _entries[fetcher]


def _stage(assignment: Assignment) -> tuple[str, int, int]:
    attempt = assignment.launch.attempt
    return attempt.job, attempt.epoch, attempt.stage
