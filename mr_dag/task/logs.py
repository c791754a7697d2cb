"""Take what a task logs to its attempt's log, and its warnings and errors to the submitter too."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple

from mr_dag.protocol.logs import LogEntry, LogLimit
from mr_dag.task.failures import clean
from mr_dag.task.user_context import scope

_LONGEST_TEXT = 4000
_FORMATTER = logging.Formatter()


class LogLevels(NamedTuple):
    by_logger: dict[str, int]
    #: What ``logging.disable`` was given.
    disabled: int

    @classmethod
    def here(cls) -> LogLevels:
        levels = {logger.name: logger.level for logger in _loggers() if logger.level}
        return cls({"root": logging.NOTSET} | levels, logging.root.manager.disable)

    def adopt(self) -> None:
        for name, level in self.by_logger.items():
            logging.getLogger(name).setLevel(level)
        logging.disable(self.disabled)


class TaskLogHandler(logging.Handler):
    """Gives each record to ``write`` as text, and each new warning or error to ``forward``."""

    def __init__(
        self, write: Callable[[str], object], forward: Callable[[LogEntry], object]
    ) -> None:
        super().__init__()
        self._write = write
        self._forward = forward
        self._limit = LogLimit()
        self._pid = os.getpid()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = _FORMATTER.format(record)
            time = datetime.fromtimestamp(record.created, UTC).isoformat(" ", "milliseconds")
            self._write(f"{time} {record.levelname} {record.name}: {text}\n")
            # A process that user code has forked must not write into the slot's pipe.
            is_wanted = record.levelno >= logging.WARNING and os.getpid() == self._pid
            if is_wanted and (entry := self._limit.admit(_entry(record, text))):
                self._forward(entry)
        except Exception:
            self.handleError(record)


def capture_in_slot(levels: LogLevels, forward: Callable[[LogEntry], object]) -> None:
    """Call this once the job's modules are imported: the script may have changed their levels."""
    levels.adopt()
    handler = TaskLogHandler(sys.stderr.write, forward)
    for logger in _loggers():
        for other in list(logger.handlers):
            # It would put each record in the attempt's log a second time.
            if getattr(other, "stream", None) in (sys.stdout, sys.stderr):
                logger.removeHandler(other)
    for logger in _last_loggers():
        logger.addHandler(handler)


class LocalCapture(TaskLogHandler):
    """For tasks that run in the submitter's process, where its own handlers see every record.

    Those handlers get a task's warnings and errors from ``forward`` alone, as from a cluster.
    They get its other records directly, once ``mask`` has taken the job's secrets out.
    """

    def __init__(
        self,
        write: Callable[[str], object],
        forward: Callable[[LogEntry], object],
        mask: Callable[[str], str],
    ) -> None:
        super().__init__(write, forward)
        self._mask = mask
        self._bystanders: Collection[int | None] = ()

    @contextmanager
    def attached(self, bystanders: Collection[int | None]) -> Iterator[None]:
        """``bystanders`` are the threads that have nothing to do with the job."""
        self._bystanders = bystanders
        with ExitStack() as stack:
            for handler in {handler for logger in _loggers() for handler in logger.handlers}:
                handler.addFilter(self._goes_directly)
                stack.callback(handler.removeFilter, self._goes_directly)
            for logger in _last_loggers():
                logger.addHandler(self)
                stack.callback(logger.removeHandler, self)
            yield

    def handle(self, record: logging.LogRecord) -> bool:
        if self._is_from_task(record):
            return bool(super().handle(record))
        # Python prints a warning that finds no handler, and this one must not stand in the way.
        fallback = logging.lastResort
        if fallback and record.levelno >= fallback.level and self._is_alone(record):
            fallback.handle(record)
        return False

    def _is_from_task(self, record: logging.LogRecord) -> bool:
        return not hasattr(record, "mr_origin") and threading.get_ident() not in self._bystanders

    def _goes_directly(self, record: logging.LogRecord) -> bool:
        if not self._is_from_task(record):
            return True
        if record.levelno >= logging.WARNING:
            return False
        with suppress(Exception):  # The handler reports a message that cannot be formatted.
            if (text := _FORMATTER.format(record)) != (masked := self._mask(text)):
                record.msg, record.args = masked, ()
                record.exc_info = record.exc_text = record.stack_info = None
        return True

    def _is_alone(self, record: logging.LogRecord) -> bool:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger and all(handler is self for handler in logger.handlers):
            logger = logger.parent if logger.propagate else None
        return logger is None


def _loggers() -> list[logging.Logger]:
    known = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(logger for logger in known if isinstance(logger, logging.Logger))]


def _last_loggers() -> list[logging.Logger]:
    """Every record ends its way at exactly one of these."""
    return [logger for logger in _loggers() if logger is logging.root or not logger.propagate]


def _entry(record: logging.LogRecord, text: str) -> LogEntry:
    """``text`` is the formatted record: its message, and then any traceback."""
    origin = ""
    if running := scope():
        origin = f"{running.context.phase} task {running.context.task} on {running.context.host}"
    return LogEntry(
        record.created,
        # An enum would not pass between processes.
        int(record.levelno),
        clean(record.name),
        clean(record.pathname),
        record.lineno,
        record.funcName or "",
        clean(record.message, _LONGEST_TEXT),
        clean(text.removeprefix(record.message).strip("\n"), _LONGEST_TEXT),
        origin,
    )
