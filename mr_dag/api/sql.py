"""Check the arguments of ``read_sql`` and ``write_sql``."""

from collections.abc import Sequence
from typing import Any

from mr_dag.input.sql import SqlReader
from mr_dag.output.sql.destination import SqlDestination, SqlMode
from mr_dag.storage.sql.database import quoted


def reader(query: str, uri: str, split_on: str | None, params: Sequence[Any]) -> SqlReader:
    if not isinstance(query, str) or len(query.split()) < 2:
        raise ValueError('query must be a str such as "select * from orders", and comes first')
    if split_on is not None and not isinstance(split_on, str):
        raise TypeError(f"split_on must be the name of one column, not {split_on!r}")
    if not isinstance(params, list | tuple):
        raise TypeError("params must be a list, with the values of $1, $2 and so on")
    return SqlReader(query, uri, split_on, tuple(params))


def destination(
    table: str | Sequence[str], uri: str, mode: SqlMode, key: str | Sequence[str] | None
) -> SqlDestination:
    if isinstance(table, str) and "://" in table:
        raise ValueError("write_sql takes the table first, and then the uri")
    name = table if isinstance(table, str) else _names("table", table)
    sink = SqlDestination(name, uri, mode, _names("key", key or ()))
    if "{" not in name:  # A template is checked once it is rendered.
        quoted(*sink.names)
    return sink


def _names(argument: str, given: str | Sequence[str]) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must be a name or a list of names, not {given!r}")
    return tuple(names)
