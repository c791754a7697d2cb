"""Turn what went wrong in an attempt into the failure that its report carries."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mr_dag.errors import BY_NAME, Error
from mr_dag.nodes import name_of
from mr_dag.protocol.reports import Cause, Failure, FetchError, HolderError

_OWN_FILES = (f"{Path(__file__).parents[1]}/", "<mr_dag", contextmanager.__code__.co_filename)
_LONGEST_TEXT = 20_000


class Fault(Exception):
    """A failure that has been explained. Its ``__cause__`` is the original exception."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def describe(error: BaseException) -> str:
    if isinstance(error, Error):
        return clean(str(error))
    return clean("".join(traceback.format_exception_only(error)).strip())


def clean(text: str, longest: int = _LONGEST_TEXT) -> str:
    """Text of a bounded length that any message can carry."""
    if len(text) > longest:
        text = f"{text[: longest // 2]} ... {text[-longest // 2 :]}"
    return text.encode("utf-8", "backslashreplace").decode()


def user_traceback(error: BaseException) -> str:
    """The traceback without mr_dag's own frames, or nothing if those are all that it has."""
    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = [f for f in summary.stack if not f.filename.startswith(_OWN_FILES)]
    return clean("".join(summary.format())) if summary.stack else ""


def user_failure(error: BaseException, who: str, where: str) -> Failure:
    """The failure of a user's function, such as ``the mapper words``, on some input."""
    # One of mr_dag's own errors reports a broken rule, which no other attempt would keep.
    cause: Cause = "fatal" if isinstance(error, Error) else "user"
    kind = type(error).__name__ if type(error).__name__ in BY_NAME else "UserCodeError"
    message = f"{who[0].upper()}{who[1:]} failed on {where}: {describe(error)}"
    return Failure(cause, kind, clean(message), user_traceback(error))


@contextmanager
def blamed(role: str, function: Any, where: Callable[[], str]) -> Iterator[None]:
    """Put what is raised inside down to a user's function."""
    try:
        yield
    except Fault, FetchError, HolderError:
        raise
    except (Exception, SystemExit) as error:
        raise Fault(user_failure(error, f"the {role} {name_of(function)}", where())) from error


@contextmanager
def storage(kind: str, what: str) -> Iterator[None]:
    """Put an ``OSError`` inside down to the job's input or output, not the scratch disk."""
    try:
        yield
    except OSError as error:
        raise Fault(Failure("io", kind, clean(f"Cannot {what}: {describe(error)}"))) from error


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, Fault):
        return error.failure
    text = describe(error)
    if isinstance(error, FetchError):
        message = f"A map output cannot be read: {text}"
        return Failure("fetch", "ClusterError", message, missing=error.output)
    if isinstance(error, HolderError):
        return Failure("holder", "InputError", clean(str(error)))
    if isinstance(error, Error):
        kind = next((name for name, cls in BY_NAME.items() if isinstance(error, cls)), "")
        return Failure("fatal", kind or "UserCodeError", text, error.remote_traceback)
    if isinstance(error, OSError):
        return Failure("disk", "ClusterError", f"The scratch folder failed: {text}")
    if isinstance(error, MemoryError):
        return Failure("memory", "UserCodeError", f"The task ran out of memory: {text}")
    if frames := user_traceback(error):  # a user's Source, Sink or pickling hook
        return Failure("user", "UserCodeError", f"The task failed: {text}", frames)
    whole = clean("".join(traceback.format_exception(error)))
    return Failure("user", "ClusterError", f"The task failed: {text}", whole)
