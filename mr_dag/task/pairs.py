"""The functions from which the steps on ``(key, value)`` records are composed."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from mr_dag.errors import UserCodeError
from mr_dag.nodes import Function
from mr_dag.records.display import format_record

Pair = tuple[Any, Any]


def pair(record: Pair) -> list[Pair]:
    if type(record) is not tuple:
        _check_pair(record)
    return [record]


def on_value(function: Function, record: Pair) -> Pair:
    if type(record) is not tuple:
        _check_pair(record)
    key, value = record
    return key, function(value)


def folded(function: Function, key: Any, values: Iterable[Any]) -> list[Pair]:
    return [(key, reduce(function, values))]


def listed(key: Any, values: Iterable[Any]) -> list[Pair]:
    return [(key, list(values))]


def _check_pair(record: object) -> None:
    """A dict or a string of length two would unpack too."""
    if not isinstance(record, tuple | list):
        raise UserCodeError(f"it takes (key, value) records, and got {format_record(record):.100}")
