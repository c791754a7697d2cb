"""Jobs and plans drawn for a notebook, as HTML that needs no script or widget."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mr_dag.protocol.status import JobStatus
from mr_dag.status.html import render
from mr_dag.status.progress import Update
from mr_dag.status.text import headline


def job_html(status: JobStatus, page: str | None = None) -> str:
    """``page`` is the URL of the job's status page."""
    link = page if page and page.startswith(("http://", "https://", "/")) else None
    return render("notebook_job.html", job=status, state=status.state, details=True, page=link)


def plan_html(text: str) -> str:
    return render("notebook_plan.html", plan=text)


@contextmanager
def live() -> Iterator[Update]:
    """Bars in the running cell's output, replaced at each update."""
    from IPython.display import DisplayHandle

    output: Any = DisplayHandle()  # type: ignore[no-untyped-call]
    last: JobStatus | None = None
    ended = False

    def update(status: JobStatus, state: str | None = None) -> None:
        nonlocal last, ended
        html = render("notebook_job.html", job=status, state=state or status.state, details=False)
        show = output.display if last is None else output.update
        last = status  # An interrupt may come while it is being shown.
        show({"text/html": html, "text/plain": headline(status)}, raw=True)
        ended = status.done

    try:
        yield update
    finally:
        # Otherwise the cell of an interrupted wait would say "running" for ever.
        if last is not None and not ended:
            update(last, None if last.done else "no longer watched")
