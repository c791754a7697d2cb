"""Arrow tables from and to the data frames of other libraries, and as bytes."""

from typing import Any

import pyarrow as pa


def as_table(data: Any) -> pa.Table | None:
    """Arrow, Polars or pandas data, or a dict of columns; ``None`` for anything else."""
    if type(data).__module__.startswith("pandas") and hasattr(data, "columns"):
        # A named index is data, such as the key of a group-by.
        named = any(name is not None and name not in data.columns for name in data.index.names)
        return pa.Table.from_pandas(data, preserve_index=named)
    if hasattr(data, "__arrow_c_stream__") or isinstance(data, dict):
        return pa.table(data)
    return None


def as_frame(table: pa.Table) -> Any:
    """A pandas frame. Integers and bools beside nulls get nullable types, and are not rounded."""
    import pandas as pd

    def nullable(kind: pa.DataType) -> Any:
        if pa.types.is_integer(kind):
            return pd.api.types.pandas_dtype(str(kind).capitalize().replace("Ui", "UI"))
        return pd.BooleanDtype() if pa.types.is_boolean(kind) else None

    def series(column: pa.ChunkedArray) -> Any:
        # Arrow cannot convert a list of UUIDs to pandas.
        if "arrow.uuid" in str(column.type):
            return pd.Series(column.to_pylist(), dtype=object)
        mapper = nullable if column.null_count else None
        return column.to_pandas(types_mapper=mapper, integer_object_nulls=True)

    return pd.DataFrame({name: series(table[name]) for name in table.column_names}, copy=False)


def to_stream(table: pa.Table) -> bytes:
    """Unlike the pickle of a slice, this holds only the table's own rows."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def from_stream(stream: bytes) -> pa.Table:
    return pa.ipc.open_stream(stream).read_all()
