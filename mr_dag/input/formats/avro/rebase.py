"""Make fastavro rebase the dates and timestamps that Spark wrote in its legacy calendar.

That must precede their conversion to Python's types, which cannot hold the Julian 0001-01-01.
"""

from collections.abc import Collection
from functools import partial
from typing import Any

from fastavro.read import LOGICAL_READERS

from mr_dag.input.formats.spark_calendar import RebaseError, SparkCalendar, rebase_days

#: The custom logical type. Several versions of this package may register one in a process.
_LOGICAL_TYPE = __name__
_UNITS_PER_SECOND = {"timestamp-millis": 10**3, "timestamp-micros": 10**6}


def install_rebase(schema: Any, calendar: SparkCalendar, columns: Collection[str] | None) -> None:
    """Modify a parsed writer schema. Fields outside ``columns`` stay integers, and never fail."""
    is_record = isinstance(schema, dict) and schema["type"] == "record"
    fields = schema["fields"] if is_record else [{"name": "value", "type": schema}]
    named_types: dict[str, list[Any]] = {}
    nodes = [
        (f["name"], node) for f in fields for node in _find_temporal_nodes(f["type"], named_types)
    ]
    for column, node in nodes:
        convert = LOGICAL_READERS.get(f"{node['type']}-{node['logicalType']}")
        if convert and "decode" not in node and (columns is None or column in columns):
            node["decode"] = partial(_decode_value, convert, node["logicalType"], column, calendar)
    for _, node in nodes:
        node["logicalType"] = _LOGICAL_TYPE if "decode" in node else None


def _find_temporal_nodes(schema: Any, named_types: dict[str, list[Any]]) -> list[Any]:
    """``named_types`` holds the result for each record so far, which later fields may share."""
    match schema:
        case str():
            return named_types.get(schema, [])
        case list():
            return [node for branch in schema for node in _find_temporal_nodes(branch, named_types)]
        case {"logicalType": "date" | "timestamp-millis" | "timestamp-micros"}:
            return [schema]
        case {"type": "record", "name": name, "fields": fields}:
            named_types[name] = _find_temporal_nodes([f["type"] for f in fields], named_types)
            return named_types[name]
        case {"type": "array", "items": child} | {"type": "map", "values": child}:
            return _find_temporal_nodes(child, named_types)
    return []


def _decode_value(
    convert: Any, logical_type: str, column: str, calendar: SparkCalendar, value: int
) -> Any:
    if logical_type == "date":
        return convert(rebase_days(value), None, None)
    units = _UNITS_PER_SECOND[logical_type]
    try:
        if calendar.needs_rebase(value, units):
            value = calendar.rebase_timestamps(value, units)
    except RebaseError as error:
        raise RebaseError(f"the column {column!r} holds {error}") from None
    return convert(value, None, None)


def _read_logical_value(value: int, writer_schema: Any, reader_schema: Any) -> Any:
    return writer_schema["decode"](value)


LOGICAL_READERS[f"int-{_LOGICAL_TYPE}"] = _read_logical_value
LOGICAL_READERS[f"long-{_LOGICAL_TYPE}"] = _read_logical_value
