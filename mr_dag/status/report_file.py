"""Save a job's page as a file."""

import os
from contextlib import suppress
from pathlib import Path

from mr_dag.protocol.status import JobStatus
from mr_dag.status import page


def save(status: JobStatus | str, path: str | os.PathLike[str]) -> None:
    """For a job with no status, pass a sentence: it replaces the page of an earlier run."""
    file = Path(path)
    if isinstance(status, str):
        html = page.notice(status)
    else:
        html = (status.committed_earlier and _earlier_report(status, file)) or page.report(status)
    file.write_text(html, "utf-8")


def _earlier_report(status: JobStatus, file: Path) -> str:
    """The file, if it is the report of the run that committed, with a note of this run shown."""
    with suppress(OSError, UnicodeError):
        html, note = file.read_text("utf-8") if file.is_file() else "", page.rerun_attribute(status)
        if note in html:
            return html.replace(f"{note} hidden", note)
    return ""
