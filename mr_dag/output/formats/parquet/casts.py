"""Cast columns to a schema, and refuse where a value would change."""

import numpy as np
import pyarrow as pa
from pyarrow import types

from mr_dag.errors import OutputError
from mr_dag.output.formats.parquet.schemas import EMPTY
from mr_dag.records import compute as pc
from mr_dag.records.nested import child_arrays, children, is_list, lengths, nest


def fit(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table in ``schema``, with nulls for what it lacks."""
    if table.schema == schema:
        return table
    kind = pa.struct(schema)
    rows = (cast("", batch.to_struct_array(), kind) for batch in table.to_batches())
    batches = [pa.RecordBatch.from_arrays(row.flatten(), schema=schema) for row in rows]
    return pa.Table.from_batches(batches, schema)


def cast(name: str, array: pa.Array, kind: pa.DataType) -> pa.Array:
    """``name`` has a dot in front, as every field of a struct does."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        # ``pa.nulls`` would put nulls in the fields that forbid them, but ``pa.array`` cannot
        # make a nested UUID.
        by_value = kind.num_fields and "extension<" not in str(kind)
        return pa.array([None] * len(array), kind) if by_value else pa.nulls(len(array), kind)
    try:
        if types.is_dictionary(array.type):
            return cast(name, array.dictionary_decode(), kind)
        if types.is_struct(array.type) and types.is_struct(kind):
            return _structs(name, array, kind)
        if children(kind).keys() == children(array.type).keys() and children(kind):
            inner = child_arrays(array)
            parts = [cast(name + p, inner[p], child) for p, child in children(kind).items()]
            return nest(lengths(array), parts, array.is_null()).cast(kind)
        if types.is_map(kind) and is_list(array.type) and not len(array.flatten()):
            return pa.array(array.to_pylist(), kind)
        if types.is_map(array.type) and is_list(kind):
            return cast(name, pa.array(array.to_pylist()), kind)
        return _scalars(array, kind)
    except pa.ArrowException as error:
        raise OutputError(
            f"the column {name[1:]!r} does not fit {kind}: {error}. Convert its values, or write "
            "the whole table with a schema= that holds them."
        ) from None


def _structs(name: str, array: pa.Array, kind: pa.DataType) -> pa.Array:
    present = {} if array.type == EMPTY else child_arrays(array)
    for part in present.keys() - children(kind).keys():
        raise OutputError(
            f"a row has the column {(name + part)[1:]!r}, which schema= does not name"
        )
    columns = []
    for field in kind:
        part = f".{field.name}"
        column = cast(name + part, present.get(part, pa.nulls(len(array))), field.type)
        if column.null_count and not field.nullable:
            if column.null_count > array.null_count:
                raise OutputError(
                    f"the column {(name + part)[1:]!r} has nulls, which schema= forbids"
                )
            # Under a null struct any value will do.
            valid = column.is_valid().to_numpy(zero_copy_only=False)
            column = column.take(np.where(valid, np.arange(len(valid)), valid.argmax()))
        columns.append(column)
    mask = array.is_null() if array.null_count else None
    return pa.StructArray.from_arrays(columns, fields=list(kind), mask=mask)


def _scalars(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow's checked cast, and the checks that it leaves out."""
    own = array.type
    if types.is_integer(own) and types.is_decimal(kind):
        # Arrow asks for room for the type's largest value, whatever the column holds.
        return array.cast(pa.decimal128(38, 0)).cast(kind)
    result = array.cast(kind)
    if types.is_floating(own) and types.is_decimal(kind):
        # The last digits of a float are noise: 0.1 + 0.2 is 0.30.
        error = pc.abs(pc.subtract(result.cast(pa.float64()), array.cast(pa.float64())))
        noise = 1e-14 if own == pa.float64() else 1e-7
        changed = pc.greater(error, pc.multiply(pc.abs(array.cast(pa.float64())), noise))
    elif types.is_floating(own) and types.is_floating(kind):
        changed = pc.xor(pc.is_inf(array.cast(pa.float64())), pc.is_inf(result.cast(pa.float64())))
    elif types.is_timestamp(own) and types.is_date(kind):
        changed = pc.not_equal(pc.floor_temporal(array, unit="day"), array)
    elif types.is_boolean(kind) and (types.is_integer(own) or types.is_floating(own)):
        changed = pc.not_equal(result.cast(own), array)
    else:
        return result
    if (index := pc.index(changed, True).as_py()) >= 0:
        raise pa.ArrowInvalid(f"{array[index]} would become {result[index]}")
    return result
