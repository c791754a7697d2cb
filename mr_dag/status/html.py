"""The templates of the page and the notebook, in which every value is escaped."""

from datetime import UTC, datetime

import jinja2
from markupsafe import Markup

from mr_dag.protocol import counters
from mr_dag.status import text
from mr_dag.status.advice import advise
from mr_dag.status.findings import CURES, findings
from mr_dag.status.profile import profile_rows, profile_summary, profile_text


def _as_text(value: object) -> object:
    return text.plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _clock(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_FILTERS = (
    *(text.bytes_moved, text.duration, text.elapsed, text.fraction_done, text.labelled),
    *(text.number, text.outlook, text.percent, text.shown_counters, text.size, text.tasks_done),
    *(profile_rows, profile_summary, profile_text, text.reuse_text),
    *(text.ago, text.broad_state, text.counted, text.crashes, findings),
)
_templates.filters.update({f.__name__: f for f in _FILTERS}, advice=advise, clock=_clock)
_templates.globals.update(counters=counters, cures=CURES, committed_earlier=text.COMMITTED_EARLIER)


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)
