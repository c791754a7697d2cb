"""The commands. Each imports what it needs when it runs, so that ``--help`` answers at once."""

import atexit
import gc
import sys
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any

import click

from mr_dag import errors
from mr_dag.api.job_defaults import JobDefaults
from mr_dag.cli import flags
from mr_dag.cli.cache import cache_command
from mr_dag.cli.exit import ErrorReporter, exit_code, print_json
from mr_dag.cli.jobfile import JobFile
from mr_dag.cli.masking import find_secrets
from mr_dag.cli.running import run_job, save_report
from mr_dag.cli.shutdown import skip_collection

_COLLECT_AFTER = 200_000


@click.group()
@click.version_option(package_name="mr-dag", message="mr-dag %(version)s")
def main() -> None:
    """MapReduce in Python, on Dask.

    \b
    Exit codes:
      0  success               4  the output cannot be written
      1  your code failed      5  the cluster failed
      2  a wrong command line  6  the job was cancelled
      3  the input is bad      130, 143  stopped by SIGINT, SIGTERM
    """
    # Importing Dask and Arrow makes many objects and no garbage. Collecting among them as they
    # load would be a large share of a small job's time.
    gc.set_threshold(_COLLECT_AFTER)
    atexit.register(skip_collection)


@main.command()
@flags.job_file
@flags.running
def run(target: str, params: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Run a job.

    NAME, by default "job", is a Job in the file, or a function that returns one. Off a terminal, a
    job that succeeds prints nothing. SIGINT and SIGTERM cancel it.
    """
    file = JobFile(target, params)
    options["name"] = options["name"] or Path(target).name
    run_job(file.load, file.create_reporter(as_json), **file.run_options(), **options)


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("hadoop_options", nargs=-1, required=True, type=click.UNPROCESSED)
@flags.running
def streaming(hadoop_options: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Run Hadoop Streaming programs.

    \b
    For example:
      mr-dag streaming -input logs -output counts -mapper map.py -reducer sum.py

    It also takes -combiner, -numReduceTasks, -files, -cmdenv and the key-field settings. An option
    of Hadoop's that it lacks is refused by name.
    """
    from mr_dag import Job
    from mr_dag.streaming.command import build_job
    from mr_dag.streaming.options import UsageError

    def build() -> Job:
        try:
            return build_job(hadoop_options)
        except UsageError as error:
            raise click.UsageError(str(error)) from None

    variables = (word for option, word in pairwise(hadoop_options) if option == "-cmdenv")
    run_job(build, ErrorReporter(as_json, secrets=find_secrets(variables)), **options)


@main.command()
@flags.job_file
@flags.scheduler(required=False)
@click.option("--cache", metavar="PATH", help="Say what this cache would spare.")
@flags.as_json
def explain(
    target: str, params: tuple[str, ...], scheduler: str | None, cache: str | None, as_json: bool
) -> None:
    """Show a job's plan without running it."""
    from mr_dag.status.text import plain

    file = JobFile(target, params)
    reporter = file.create_reporter(as_json, suggests_replay=False)
    with reporter.guard(), JobDefaults(lambda: scheduler).applied():
        plan = reporter.masker.text(str(file.load().explain(scheduler, cache or None)))
    if as_json:
        print_json({"plan": plan})
    else:
        click.echo(plain(plan))


@main.command()
@flags.job_file
@flags.as_json
def check(target: str, params: tuple[str, ...], as_json: bool) -> None:
    """Test that a job's answer does not depend on how it is run.

    A sample of the real input runs in this process, with different splits and with the combiner
    applied zero, one and several times. Nothing is written.
    """
    file = JobFile(target, params)
    with file.create_reporter(as_json).guard():
        file.load().check()
    if as_json:
        print_json({"state": "succeeded"})
    elif sys.stderr.isatty():
        click.echo("The answers agree.", err=True)


@main.command()
@flags.job_file
@click.argument("record")
@click.option("--pdb", is_flag=True, help="Open the debugger where the record fails.")
def replay(target: str, params: tuple[str, ...], record: str, pdb: bool) -> None:
    """Run one record or key in this process.

    An error about a record prints this command, with RECORD filled in.
    """
    from mr_dag.protocol.record_id import RecordId

    file = JobFile(target, params)
    with file.create_reporter(as_json=False, suggests_replay=False).guard():
        try:
            # Persisted datasets must be cut as they were on the record's cluster.
            with JobDefaults(local=True, slots=RecordId.parse(record).slots).applied():
                job = file.load()
            job.replay(record, pdb=pdb)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="RECORD") from None
    click.echo("The record ran without an error.", err=True)


main.add_command(cache_command)


@main.command()
@flags.scheduler(required=True)
@flags.as_json
def jobs(scheduler: str, as_json: bool) -> None:
    """List a cluster's running and recent jobs."""
    from mr_dag.cluster.client.connect import connect
    from mr_dag.status import terminal

    with ErrorReporter(as_json).guard(), closing(connect(scheduler)) as runner:
        statuses = sorted(runner.jobs(), key=lambda status: status.start)
    if as_json:
        print_json(statuses)
    else:
        terminal.show(terminal.job_table(statuses))


@main.command()
@click.argument("job_id")
@flags.scheduler(required=True)
@click.option("--wait", is_flag=True, help="Wait for the end, and exit with the job's own code.")
@flags.report
@flags.as_json
def status(job_id: str, scheduler: str, wait: bool, report: Path | None, as_json: bool) -> None:
    """Show a job's progress, counters and failure."""
    from mr_dag import attach
    from mr_dag.status import progress, terminal

    with ErrorReporter(as_json).guard(), closing(attach(scheduler, job_id)) as handle:
        found = handle.status()
        if wait and not found.done:
            with progress.display(None) as update:
                while not found.done:
                    update(found := handle.wait(0.5))
        if report:
            save_report(handle.status(attempts=True), report)
        page = handle.page
    if as_json:
        print_json(found)
    else:
        terminal.show(terminal.details(found, page))
    if wait and found.state != "succeeded":
        name = found.failure.error if found.failure else "JobCancelled"
        raise SystemExit(exit_code(errors.BY_NAME.get(name, errors.Error)))


@main.command()
@click.argument("job_id")
@flags.scheduler(required=True)
@flags.as_json
def cancel(job_id: str, scheduler: str, as_json: bool) -> None:
    """Cancel a job, and wait until it has ended."""
    from mr_dag import attach
    from mr_dag.status.text import headline

    with ErrorReporter(as_json).guard(), closing(attach(scheduler, job_id)) as handle:
        handle.cancel()
        found = handle.status()
    if as_json:
        print_json(found)
    elif found.state != "cancelled" or sys.stderr.isatty():
        click.echo(headline(found), err=True)
