"""The status page: whole HTML documents that load nothing from anywhere.

A live document refreshes itself by fetching its own URL, so any one route can serve it.
"""

import base64
import functools
import hashlib
import zlib
from collections.abc import Sequence
from importlib import resources

import msgspec
from markupsafe import Markup

from mr_dag.protocol.status import AttemptStatus, JobStatus
from mr_dag.status.html import render
from mr_dag.status.text import labelled, plain

#: For the response that carries a live document.
HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
#: The characters of printed output that one document holds, shared evenly by the attempts.
LOG_BUDGET = 16_000_000

_SCRIPTS = ("drawing", "updating", "timeline", "charts", "attempts", "jobs", "page")


def report(status: JobStatus) -> str:
    """A job, with its attempts, as a file to keep."""
    return _job(status, refreshes=False, listed=False, live=False)


def live(status: JobStatus, listed: bool = False, warning: str = "") -> str:
    """A job, with its attempts, refreshing until it is done. ``listed`` links to the index.

    ``warning`` says why the status may be out of date.
    """
    return _job(status, refreshes=not status.done, listed=listed, warning=warning, live=True)


def index(statuses: Sequence[JobStatus]) -> str:
    """The list of jobs, each linked as ``?job=ID``."""
    jobs = sorted(statuses, key=lambda status: (status.done, -status.start))
    return _document("index", jobs=jobs, refreshes=True, listed=False)


def notice(message: str, refreshes: bool = False, listed: bool = False) -> str:
    """A sentence in place of a job. If it refreshes, it gives way when the URL has one."""
    return _document("notice", message=message, refreshes=refreshes, listed=listed)


def rerun_attribute(status: JobStatus) -> Markup:
    """Marks the page of the run that committed this id, with this code and input."""
    digest = hashlib.sha256(ascii((status.id, status.fingerprint)).encode()).hexdigest()
    return Markup(f'data-committed="{digest}"')


def _job(status: JobStatus, **values: object) -> str:
    marks = {"data": _chart_data(status), "rerun_attribute": rerun_attribute(status)}
    return _document("job", job=status, **marks, **values)


def _chart_data(status: JobStatus) -> Markup:
    """What the scripts draw. As base64 it is inert in HTML, and deflated it is small."""
    printed = sum(1 for attempt in status.attempts if attempt.log)
    share = max(LOG_BUDGET // max(printed, 1), 1)
    data = {
        "start": status.start,
        "end": status.now if status.end is None else status.end,
        "stages": [
            {
                "name": label,
                "phase": stage.phase,
                "tasks": stage.tasks,
                "readsSource": stage.reads_source,
                "durable": stage.durable,
            }
            for label, stage in labelled(status)
        ],
        "departures": [(left.worker, left.time, left.retired) for left in status.failed_workers],
        "fields": AttemptStatus.__struct_fields__,
        "attempts": [
            _printable(attempt, share) if attempt.log or attempt.error else attempt
            for attempt in status.attempts
        ],
    }
    return Markup(base64.b64encode(zlib.compress(msgspec.json.encode(data), 1)).decode())


def _printable(attempt: AttemptStatus, share: int) -> AttemptStatus:
    log = attempt.log
    if len(log) > share and not attempt.error:
        log = "[earlier output left out]\n" + log[-share:]
    return msgspec.structs.replace(attempt, log=plain(log), error=plain(attempt.error))


def _document(view: str, **values: object) -> str:
    return render(f"{view}.html", view=view, **_assets(), **{"warning": ""} | values)


@functools.cache
def _assets() -> dict[str, Markup]:
    folder = resources.files(__package__) / "static"
    script = "\n".join((folder / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return {
        "style": Markup((folder / "page.css").read_text("utf-8")),
        "script": Markup(script),
        "script_digest": Markup(digest),
    }
