"""Run a job for ``mr-dag run`` and ``mr-dag streaming``, and say how it went."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mr_dag.api.job_defaults import JobDefaults
from mr_dag.api.options import Options
from mr_dag.cli.exit import ErrorReporter, Signalled, print_json
from mr_dag.errors import Error
from mr_dag.protocol.counters import OUTPUT_RECORDS, PREFIX, SKIPPED

if TYPE_CHECKING:
    from mr_dag.api.job import Job
    from mr_dag.api.result import Result
    from mr_dag.master.masking import Masker
    from mr_dag.protocol.status import JobStatus


def run_job(
    build: Callable[[], Job],
    reporter: ErrorReporter,
    scheduler: str | None,
    detach: bool,
    report: Path | None,
    **flags: Any,
) -> None:
    options = {name: value for name, value in flags.items() if value is not None}
    if options.get("local"):
        source = click.get_current_context().get_parameter_source("scheduler")
        if source is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError("Give --local or --scheduler, not both.")
        scheduler = None
    if detach and (scheduler is None or report):
        raise click.UsageError("--detach needs --scheduler, and cannot save a --report.")
    try:
        Options(**options)
    except (TypeError, ValueError) as error:
        raise click.UsageError(str(error)) from None

    build = JobDefaults(lambda: scheduler, options.get("local", False)).applied()(build)
    if detach:
        with reporter.guard():
            handle = build().submit(scheduler, **options)
            answer = {"state": "submitted", "job_id": handle.id, "page": handle.page}
            handle.close()
        if reporter.as_json:
            print_json(answer)
        else:
            click.echo(handle.id)
        return

    with reporter.guard():
        try:
            result = build().run(scheduler, **options)
        except (Error, Signalled) as error:
            if report and isinstance(error, Error):
                message = reporter.masker.text(f"{type(error).__name__}: {error}")
                save_report(error.status or message, report)
            elif report:
                save_report("The command was stopped by a signal.", report)
            raise
    if report:
        save_report(result.status, report)
    if reporter.as_json:
        print_json(_as_data(result, reporter.masker))
        return
    if sys.stderr.isatty():
        _summarise(result, reporter.masker)
    if result.profile:
        click.echo(result.profile, err=True)


def save_report(status: JobStatus | str, path: Path) -> None:
    """A report that cannot be saved does not change how the job went."""
    from mr_dag.status import report_file

    try:
        report_file.save(status, path)
    except OSError as error:
        click.echo(f"The report was not saved: {error}", err=True)


def _as_data(result: Result, masker: Masker) -> dict[str, Any]:
    status = result.status
    return {
        "state": status.state,
        "job_id": result.job_id,
        **({"committed_earlier": True} if status.committed_earlier else {}),
        "seconds": (status.end or status.now) - status.start,
        "output": result.output,
        "files": result.files,
        **({"outputs": result.outputs} if result.outputs else {}),
        "counters": masker.counters(result.counters),
        "skipped": result.skipped,
        "advice": result.advice,
        **({"profile": result.profile} if result.profile else {}),
    }


def _summarise(result: Result, masker: Masker) -> None:
    from mr_dag.status import text

    counters = masker.counters(result.counters)
    lines = [text.COMMITTED_EARLIER] if result.status.committed_earlier else []
    for name in result.outputs or [""]:
        own = result.outputs.get(name) or result
        records, where = text.number(own.counters.get(OUTPUT_RECORDS, 0)), own.output or name
        lines.append(f"Wrote {records} records" + (f" to {where}" if where else ""))
    if skipped := counters.get(SKIPPED):
        lines.append(f"Bad records skipped: {text.number(skipped)}")
    lines += [
        f"  {name}: {text.number(value)}"
        for name, value in sorted(counters.items())
        if not name.startswith(PREFIX)
    ]
    lines += text.reuse_lines(result.status)
    lines += [f"Advice: {line}" for line in result.advice]
    click.echo("\n".join(map(text.one_line, lines)), err=True)
