"""Hand the warnings and errors of a job's tasks to the submitter's own logging."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from mr_dag.protocol.logs import LogEntry
from mr_dag.status import progress
from mr_dag.status.text import one_line, plain


def log_here(entry: LogEntry) -> None:
    """Give the entry to the logger of its name, as if it had been logged in this process."""
    logger = logging.getLogger(one_line(entry.logger))
    if not logger.isEnabledFor(entry.level):
        return
    file, message = one_line(entry.file), plain(entry.message)
    record = logger.makeRecord(
        logger.name, entry.level, file, entry.line, message, (), None, one_line(entry.function)
    )
    record.created, record.msecs = entry.time, entry.time % 1 * 1000
    record.exc_text = plain(entry.traceback) or None
    record.mr_origin = one_line(entry.origin)
    progress.make_room()
    logger.handle(record)


def as_text(entry: LogEntry) -> str:
    """For a log that shows no more of a record than its level and message."""
    source = ", ".join(filter(None, (entry.logger, entry.origin)))
    return plain(f"{source}: {entry.message}\n{entry.traceback}".rstrip())


@dataclass
class LogReader:
    """Where a job's entries go, and how many have gone there."""

    show: Callable[[LogEntry], object] = log_here
    shown: int = 0
