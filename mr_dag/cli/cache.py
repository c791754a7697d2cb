"""``mr-dag cache``: list the entries of a cache, or remove those that are no longer used."""

import os
import time

import click

from mr_dag.cli import flags
from mr_dag.cli.exit import ErrorReporter, print_json
from mr_dag.storage.paths import is_url, local_path


def _days(context: click.Context, option: click.Parameter, days: float | None) -> float | None:
    if days is not None and not days >= 0:
        raise click.BadParameter("it is a number of days, from 0")
    return days


@click.command("cache")
@click.argument("path")
@click.option(
    "--prune",
    type=float,
    callback=_days,
    metavar="DAYS",
    help="Remove the entries that have not been used for so long. Jobs may run meanwhile.",
)
@flags.as_json
def cache_command(path: str, prune: float | None, as_json: bool) -> None:
    """List the entries of a cache, from the one that was used longest ago."""
    from mr_dag.cache.store import Store
    from mr_dag.status.text import one_line, size

    if not is_url(path) and not os.path.isdir(local_path(path)):
        raise click.BadParameter(f"there is no folder {path}", param_hint="PATH")
    store = Store.at(path)
    with ErrorReporter(as_json).guard(), store.reported():
        if prune is None:
            entries = store.entries()
            answer: object = [entry._asdict() for entry in entries]
            lines = [
                f"{time.strftime('%Y-%m-%d %H:%M', time.localtime(entry.used))}  "
                f"{size(entry.size):>7}  {one_line(entry.input)}  {one_line(entry.stage)}"
                for entry in entries
            ]
            lines.append(f"Entries: {len(entries):,}, with {size(sum(e.size for e in entries))}")
        else:
            count, freed = store.prune(prune)
            answer = {"removed": count, "bytes": freed}
            lines = [f"Entries removed: {count:,}, with {size(freed)}"]
    if as_json:
        print_json(answer)
    else:
        click.echo("\n".join(lines))
