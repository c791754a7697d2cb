"""Choose the type of each column that is written: its source's, where the values fit that.

A value that has been through Python has lost its width. Each batch of rows is typed by itself, so
the rules here are such that ``schemas.widen`` of any two batches gives what they would get as one.
"""

from collections.abc import Collection

import pyarrow as pa
from pyarrow import types

from mr_dag.output.formats.buffers import is_binary, is_string
from mr_dag.output.formats.parquet.casts import fit
from mr_dag.output.formats.parquet.schemas import EMPTY
from mr_dag.records import compute as pc
from mr_dag.records.nested import child_arrays, children, with_children

_KINDS = (
    *(types.is_integer, types.is_floating, types.is_decimal),
    *(types.is_timestamp, types.is_time, types.is_duration, is_binary),
)


def canonical(kind: pa.DataType, keep_nanoseconds: bool = False) -> pa.DataType:
    """One type for all that differ only in how they lie in memory."""
    if types.is_dictionary(kind):
        return canonical(kind.value_type)
    if is_string(kind):
        return pa.string()
    if is_binary(kind) and not types.is_fixed_size_binary(kind):
        return pa.binary()
    if types.is_timestamp(kind) and (
        kind.unit == "s" or (kind.unit == "ns" and not keep_nanoseconds)
    ):
        # Parquet has no seconds. Spark reads no nanoseconds, so only values can ask for them.
        return pa.timestamp("us", kind.tz)
    if inner := children(kind):
        return with_children(kind, [canonical(child, keep_nanoseconds) for child in inner.values()])
    return EMPTY if types.is_struct(kind) else kind


def source_type(source: pa.Schema, name: str, holds_rows: bool) -> pa.DataType:
    """The source's type for a column. One of dicts, as each side of a join is, may hold rows."""
    kind = source.field(name).type if name in source.names else pa.null()
    return pa.struct(source) if holds_rows and source.names and not kind.num_fields else kind


def typed(table: pa.Table, source: pa.Schema, mixed: Collection[str] = ()) -> pa.Table:
    """``mixed`` names the columns in which Arrow has made floats or decimals of some integers."""

    def choose(name: str, array: pa.Array, wanted: pa.DataType) -> pa.DataType:
        if types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if not children(array.type):
            return _scalar_type(array, wanted, name in mixed)
        inner = children(wanted)
        parts = child_arrays(array).items()
        chosen = [choose(name + part, child, inner.get(part, pa.null())) for part, child in parts]
        return with_children(array.type, chosen)

    fields = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        wanted = source_type(source, name, types.is_struct(column.type))
        array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        fields.append((name, choose(name, array, wanted)))
    return fit(table, pa.schema(fields))


def _scalar_type(array: pa.Array, wanted: pa.DataType, mixed: bool) -> pa.DataType:
    own = array.type
    if own == wanted or (not mixed and _fits(array, wanted)):
        return pa.decimal128(38, own.scale) if mixed and types.is_decimal128(own) else wanted
    if types.is_decimal128(own):
        return pa.decimal128(38, max(own.scale, wanted.scale if types.is_decimal(wanted) else 0))
    if types.is_timestamp(own):
        coarse = pa.timestamp("us", own.tz and "UTC")
        return coarse if own.unit != "ns" or _fits(array, coarse) else pa.timestamp("ns", coarse.tz)
    return canonical(own)


def _fits(array: pa.Array, wanted: pa.DataType) -> bool:
    """Whether the values are of the kind of ``wanted``, and it holds each one exactly."""
    own = array.type
    if not any(is_kind(own) and is_kind(wanted) for is_kind in _KINDS):
        return False
    if types.is_timestamp(own) and bool(own.tz) != bool(wanted.tz):
        return False
    if types.is_decimal(own) and own.scale > wanted.scale:
        return False
    try:
        narrow = array.cast(wanted)
    except pa.ArrowException:
        return False
    if not types.is_floating(own):
        return True
    exact = array.cast(pa.float64())  # Arrow's cast rounds floats without a word.
    same = pc.or_(pc.equal(narrow.cast(pa.float64()), exact), pc.is_nan(exact))
    return bool(pc.all(same, min_count=0).as_py())
