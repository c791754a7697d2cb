"""The Arrow types of an Avro schema, so that a sink can keep what Python's values do not show."""

from typing import Any

import pyarrow as pa

_PLAIN = {
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
    "string": pa.string(),
    "enum": pa.string(),
}
_LOGICAL = {
    "date": pa.date32(),
    "time-millis": pa.time32("ms"),
    "time-micros": pa.time64("us"),
    "timestamp-millis": pa.timestamp("ms", "UTC"),
    "timestamp-micros": pa.timestamp("us", "UTC"),
    "local-timestamp-millis": pa.timestamp("ms"),
    "local-timestamp-micros": pa.timestamp("us"),
    "uuid": pa.uuid(),
}


def columns_of(schema: Any) -> pa.Schema:
    """The fields of a schema that fastavro has parsed. One that is not a record has none."""
    is_record = isinstance(schema, dict) and schema["type"] == "record"
    return pa.schema(_arrow_type(schema, {}) if is_record else [])


def _arrow_type(schema: Any, named: dict[str, pa.DataType]) -> pa.DataType:
    """The null type stands for one that Arrow lacks, as of a union or a record inside itself."""
    match schema:
        case str():
            return _PLAIN.get(schema, named.get(schema, pa.null()))
        case list():
            kinds = [_arrow_type(branch, named) for branch in schema if branch != "null"]
            return kinds[0] if len(kinds) == 1 else pa.null()
        case {"logicalType": "decimal", "precision": int(precision)} if 0 < precision <= 38:
            kind = pa.decimal128(precision, schema.get("scale", 0))
        case {"logicalType": str(logical)} if logical in _LOGICAL:
            kind = _LOGICAL[logical]
        case {"type": "record", "fields": fields}:
            kind = pa.struct([(f["name"], _arrow_type(f["type"], named)) for f in fields])
        case {"type": "array", "items": items}:
            kind = pa.list_(_arrow_type(items, named))
        case {"type": "map", "values": values}:
            kind = pa.map_(pa.string(), _arrow_type(values, named))
        case _:
            kind = _arrow_type(schema["type"], named)
    if "name" in schema:
        named[schema["name"]] = kind
    return kind
