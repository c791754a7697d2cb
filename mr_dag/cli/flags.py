"""The options that several commands share."""

from collections.abc import Callable
from dataclasses import Field
from pathlib import Path
from typing import Any

import click

from mr_dag.api.options import FLAGS

as_json = click.option("--json", "as_json", is_flag=True, help="Print the answer as JSON.")


def scheduler[Command: Callable[..., Any]](required: bool) -> Callable[[Command], Command]:
    otherwise = "" if required else " By default, this machine does the work."
    return click.option(
        "--scheduler",
        envvar="DASK_SCHEDULER_ADDRESS",
        show_envvar=True,
        metavar="ADDRESS",
        required=required,
        help=f"The Dask scheduler.{otherwise}",
    )


def _in_a_folder(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    # Checked now, and not after the job has run for an hour.
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}")
    return path


report = click.option(
    "--report",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    callback=_in_a_folder,
    help="Save the status page as one HTML file.",
)


def job_file[Command: Callable[..., Any]](command: Command) -> Command:
    command = click.option(
        "--param",
        "params",
        multiple=True,
        metavar="NAME=VALUE",
        help="An argument for the function that returns the job. May be repeated.",
    )(command)
    return click.argument("target", metavar="FILE.py[:NAME]")(command)


def _run_option[Command: Callable[..., Any]](option: Field[Any]) -> Callable[[Command], Command]:
    """A flag that is not given is ``None``, and keeps the API's default."""
    name = option.name.replace("_", "-")
    if option.metadata["type"] is not bool:
        return click.option(f"--{name}", **option.metadata)
    switch = f"--{name}" if option.default is False else f"--{name}/--no-{name}"
    return click.option(switch, is_flag=True, default=None, help=option.metadata["help"])


def running[Command: Callable[..., Any]](command: Command) -> Command:
    options = [
        scheduler(required=False),
        click.option("--detach", is_flag=True, help="Submit the job, print its id and return."),
        *map(_run_option, FLAGS.values()),
        report,
        as_json,
    ]
    for option in reversed(options):
        command = option(command)
    return command
