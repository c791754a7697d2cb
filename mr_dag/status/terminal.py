"""Jobs drawn for a terminal."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from mr_dag.protocol.status import JobStatus
from mr_dag.status import text
from mr_dag.status.advice import advise
from mr_dag.status.profile import profile_text
from mr_dag.status.progress import ERASERS, Update

_NAME_WIDTH = 50
_STATE_STYLES = {"succeeded": "green", "failed": "red", "cancelled": "yellow"}


@contextmanager
def live() -> Iterator[Update]:
    """Bars on standard error, redrawn in place."""
    # Without redirection, a debugger in a local run keeps its terminal.
    with Live(
        console=Console(stderr=True),
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as screen:

        def erase() -> None:
            screen.update("", refresh=True)

        ERASERS.append(erase)
        try:
            yield lambda status: screen.update(bars(status), refresh=True)
        finally:
            ERASERS.remove(erase)


def bars(status: JobStatus) -> RenderableType:
    stages = Table.grid("", "", Column(justify="right"), Column(justify="right"), padding=(0, 2))
    for label, stage in text.labelled(status):
        stages.add_row(
            _cell(label),
            ProgressBar(1, stage.fraction, width=24, complete_style="blue"),
            _cell(text.percent(stage.fraction)),
            _cell(text.tasks_done(stage)),
            _cell(text.outlook(stage, status), "dim"),
        )
    name = _cell(status.name or status.id, "bold")
    name.truncate(_NAME_WIDTH, overflow="ellipsis")
    title = [name, _state(status), _cell(text.elapsed(status))]
    if crashes := text.crashes(status):
        title.append(_cell(f"workers failed: {crashes}", "yellow"))
    return Group(Text("  ").join(title), stages)


def job_table(statuses: Iterable[JobStatus]) -> RenderableType:
    table = Table(box=None, pad_edge=False)
    for heading in ("ID", "NAME", "STATE", "DONE", "TIME", "OUTPUT"):
        table.add_column(heading, overflow="fold", no_wrap=heading not in ("NAME", "OUTPUT"))
    for status in statuses:
        table.add_row(
            _cell(status.id),
            _cell(status.name),
            _state(status),
            _cell(text.percent(text.fraction_done(status))),
            _cell(text.elapsed(status)),
            _cell(status.output),
        )
    return table


def details(status: JobStatus, page: str | None) -> RenderableType:
    counters = Table.grid(Column(overflow="fold"), Column(justify="right"), padding=(0, 2))
    for name, value in text.shown_counters(status):
        counters.add_row(_cell(name), _cell(text.number(value)))
    outputs = [(f"Output {output.name}", output.location) for output in status.outputs]
    facts = [("Job", status.id), *(outputs or [("Output", status.output)]), ("Page", page)]
    facts += [(label.capitalize(), stage.name) for label, stage in text.labelled(status)]
    facts += [
        ("Retired worker" if lost.retired else "Failed worker", f"{lost.worker}: {lost.reason}")
        for lost in status.failed_workers
    ]
    facts += [
        ("Adapted", f"{label}: {line}")
        for label, stage in text.labelled(status)
        for line in stage.adapted
    ]
    facts += [("Advice", line) for line in advise(status)]
    parts = [bars(status), "", counters, ""]
    parts += [_cell(f"{name}: {value}") for name, value in facts if value]
    parts += map(_cell, text.reuse_lines(status))
    if status.profile:
        parts.append(Text(profile_text(status.profile)))
    if failure := status.failure:
        message = f"{failure.error}: {failure.message}\n{failure.traceback}"
        parts.append(Text(text.plain(message.rstrip())))
    return Group(*parts)


def show(drawing: RenderableType) -> None:
    """Print to standard output. In a pipe, no line is folded."""
    Console(width=None if sys.stdout.isatty() else 100_000).print(drawing)


def _state(status: JobStatus) -> Text:
    return _cell(status.state, _STATE_STYLES.get(status.state, "blue"))


def _cell(content: str, style: str = "") -> Text:
    """Rich reads markup in a ``str``, and none in a ``Text``."""
    return Text(text.one_line(content), style)
