"""The progress display of a running job, chosen to suit where the program runs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from mr_dag.protocol.status import JobStatus
from mr_dag.status.text import headline

Update = Callable[[JobStatus], None]

#: Seconds between two lines of a log, while the job's state stays the same.
LOG_INTERVAL = 10.0
#: For each display that is redrawn in place, what erases it until its next update.
ERASERS: list[Callable[[], None]] = []


def make_room() -> None:
    """Call this before writing to the terminal, or the next redraw would wipe the text out."""
    for erase in ERASERS:
        erase()


def display(enabled: bool | None) -> AbstractContextManager[Update]:
    """A context that gives ``update(status)``. ``None`` shows only what someone is watching."""
    if enabled is not False:
        if _in_notebook():
            from mr_dag.status import notebook

            return notebook.live()
        if sys.stderr is not None and sys.stderr.isatty():
            from mr_dag.status import terminal

            return terminal.live()
    return _log_lines() if enabled else nullcontext(lambda status: None)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def _log_lines() -> Iterator[Update]:
    last: JobStatus | None = None

    def update(status: JobStatus) -> None:
        nonlocal last
        if last is None or status.state != last.state or status.now - last.now >= LOG_INTERVAL:
            last = status
            print(headline(status), file=sys.stderr, flush=True)

    yield update
