"""Choose the columns of a new table, and check a job's arguments against a table's."""

import pyarrow as pa
from pyarrow import types

from mr_dag.errors import OutputError
from mr_dag.output.formats.parquet.source_types import canonical
from mr_dag.tables.base import Definition, PartitionField, Table, Unsupported
from mr_dag.tables.columns import all_fields, inner_fields, map_fields, numbered, plain
from mr_dag.tables.destination import TableDestination

#: Neither format has these, so the next type that holds all of their values stands in.
_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
}
#: Values of these types are equal just when they print alike.
_DISCRETE = (
    *(types.is_integer, types.is_string, types.is_boolean),
    *(types.is_date, types.is_timestamp, types.is_decimal),
)


def table_schema(table: Table, schema: pa.Schema) -> pa.Schema:
    """The schema in which the format holds rows that have these columns."""

    def converted(field: pa.Field) -> pa.Field:
        if inner_fields(field.type):
            return pa.field(field.name, field.type, field.nullable)
        kind = canonical(field.type)
        if types.is_timestamp(kind):
            kind = pa.timestamp("us", kind.tz and "UTC")
        elif types.is_decimal(kind) and kind.precision <= 38:
            kind = pa.decimal128(kind.precision, kind.scale)
        own = table.column_type(_WIDER.get(kind, kind))
        if own is None or types.is_duration(kind) or types.is_decimal256(kind):
            raise OutputError(
                f"{table.format} tables have no type for the column {field.name!r}, which is "
                f"{field.type}; convert its values, as to text or to a number"
            )
        return pa.field(field.name, own, field.nullable)

    result = map_fields(schema, converted)
    return numbered(result) if table.numbers_fields else result


def new_definition(destination: TableDestination, rows: pa.Schema) -> Definition:
    schema = table_schema(destination.table, rows)
    if any(types.is_null(field.type) for field in all_fields(schema)):
        raise OutputError(
            f"{destination.location()} cannot be created, since no row shows the names or types "
            "of its columns; give schema="
        )
    _require_columns(schema, "partition_by", destination.partition_by)
    by = (PartitionField(name, name, schema.field(name).type) for name in destination.partition_by)
    return Definition(schema, tuple(by))


def _require_columns(schema: pa.Schema, argument: str, names: tuple[str, ...]) -> None:
    for name in set(names) - set(schema.names):
        raise OutputError(f"{argument}={name!r}, but the table's columns are {schema.names[:30]}")


def check_arguments(destination: TableDestination, definition: Definition) -> None:
    schema, where = definition.schema, destination.location()
    by = tuple(field.source for field in definition.partitioning)
    if destination.partition_by not in ((), by):
        raise OutputError(
            f"{where} is partitioned by {list(by)}, and not by {list(destination.partition_by)}; "
            "leave out partition_by"
        )
    if destination.mode == "overwrite_partitions" and not by:
        raise OutputError(f'mode="overwrite_partitions" needs partitions, and {where} has none')
    for field in definition.partitioning:
        if field.source not in schema.names:
            raise Unsupported(f"partitions by the nested column {field.source!r}")
        if not any(test(field.type) for test in _DISCRETE):
            raise Unsupported(f"partitions by {field.name!r}, whose values are {field.type}")
    _require_columns(schema, "key", destination.key)
    for name in destination.key:
        kind = schema.field(name).type
        if kind.num_fields or types.is_floating(kind):
            raise OutputError(f"key={name!r} is {kind}; a key cannot be nested or a float")
    if destination.format.schema is not None:
        own = plain(schema)
        for field in plain(table_schema(destination.table, destination.format.schema)):
            if field not in own:
                raise OutputError(
                    f"schema= has {field.name!r} as {field.type}, and {where} has not; "
                    "leave out schema=, or change the table first"
                )


def omitted(table: Table, partitioning: tuple[PartitionField, ...]) -> tuple[str, ...]:
    """The partition fields that are in folders' names and in the log, and not in data files."""
    return tuple(
        field.name
        for field in partitioning
        if not table.stores_partition_columns or field.name != field.source
    )


def file_schema(table: Table, definition: Definition) -> pa.Schema:
    absent = omitted(table, definition.partitioning)
    return pa.schema(field for field in definition.schema if field.name not in absent)
