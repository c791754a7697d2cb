"""The warnings and errors that tasks log, and which of them go on to the submitter."""

import logging
from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

#: Different messages from one line of code.
MOST_FROM_A_LINE = 5
#: Warnings from one job. As many errors may pass, so that warnings cannot crowd them out.
MOST_FROM_A_JOB = 100


class LogEntry(Struct, frozen=True):
    """A ``logging.LogRecord`` as plain data."""

    time: float
    level: int
    logger: str
    file: str
    line: int
    function: str
    message: str
    traceback: str = ""
    #: Such as ``map task 3 on host-1``. Empty outside a task, as during a commit.
    origin: str = ""


class LogLimit:
    """Drops repeats, and whatever passes the limits. Each slot has one, and so has the master."""

    def __init__(self) -> None:
        self._seen: set[tuple[object, ...]] = set()
        self._by_line: Counter[tuple[str, int]] = Counter()
        self._by_kind: Counter[str] = Counter()

    def admit(self, entry: LogEntry) -> LogEntry | None:
        """The entry, or nothing. The first one past a limit becomes a notice of that."""
        line = entry.file, entry.line
        kind = "errors" if entry.level >= logging.ERROR else "warnings"
        key = line, entry.logger, entry.level, entry.message, entry.traceback
        from_line, from_job = self._by_line[line], self._by_kind[kind]
        if key in self._seen or from_line > MOST_FROM_A_LINE or from_job > MOST_FROM_A_JOB:
            return None
        self._seen.add(key)
        self._by_line[line] += 1
        self._by_kind[kind] += 1
        if from_job == MOST_FROM_A_JOB:
            rest = f"The job's further {kind}"
        elif from_line == MOST_FROM_A_LINE:
            rest = f"Further messages from {entry.file}:{entry.line}"
        else:
            return entry
        return replace(entry, message=f"{rest} go only to the attempts' logs.", traceback="")
