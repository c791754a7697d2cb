"""Recognise Delta Lake, Iceberg and Hudi tables, where only a log says which files count."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from mr_dag.output.filesystems.select import filesystem_on
from mr_dag.output.folder.contents import is_hidden
from mr_dag.storage.filesystems import Folders, connect
from mr_dag.storage.paths import is_url, redacted

#: The endings of the files in which these tables keep rows.
DATA_ENDINGS = (".parquet", ".orc", ".avro")
_FORMATS = {"_delta_log": "Delta Lake", ".hoodie": "Apache Hudi", "metadata": "Apache Iceberg"}
_LOG_FILE = re.compile(r"/(_delta_log|\.hoodie|metadata(?=/[^/]+\.metadata\.json(?:\.gz)?\Z))/")


class LoggedTable(NamedTuple):
    root: str
    format: str

    def function(self, verb: str) -> str | None:
        """The function that reads or writes such a table, if mr_dag has one."""
        name = {"Delta Lake": "delta", "Apache Iceberg": "iceberg"}.get(self.format)
        return name and f"{verb}_{name}"


def table_among(paths: Iterable[str], start: int = 0) -> LoggedTable | None:
    """A table whose log is among these files, past their first ``start`` characters."""
    for path in paths:
        if match := _LOG_FILE.search(path, start):
            return LoggedTable(path[: match.start()], _FORMATS[match[1]])
    return None


def table_around(folders: Folders, paths: Iterable[str]) -> LoggedTable | None:
    """A table that has one of these files or folders below its root."""
    steps = {step for path in paths for step in _steps_up(path)}
    above = sorted({folder for folder, _ in steps})
    above_data = sorted({folder for folder, name in steps if name in ("data", "metadata")})
    for log in _FORMATS:
        roots = above_data if log == "metadata" else above
        if table := next(filter(None, folders.ask(partial(_table_at, log=log), roots)), None):
            return table
    return None


def table_above(address: str, options: Mapping[str, Any] | None) -> LoggedTable | None:
    """The table in which an output folder would lie, with its root as a path or URL."""
    fs, path = connect(address, options) if is_url(address) else (None, address)
    path = path.rstrip("/")
    if table := table_around(Folders(fs, path), [path]):
        return table._replace(root=redacted(address).removesuffix(path.removeprefix(table.root)))
    return None


def _steps_up(path: str) -> Iterator[tuple[str, str]]:
    """Each folder above ``path``, with its entry on the way. Tables ignore what is hidden."""
    folder, name = posixpath.split(path)
    while folder.strip("/") and not folder.endswith(":") and not is_hidden(name):
        yield folder, name
        folder, name = posixpath.split(folder)


def _table_at(fs: Any, root: str, log: str) -> LoggedTable | None:
    with suppress(NotADirectoryError):
        names = filesystem_on(fs, root, root).files(f"{log}/")
        if table := table_among(f"/{name}" for name in names):
            return LoggedTable(root, table.format)
    return None
