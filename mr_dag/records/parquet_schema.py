"""Open a Parquet file, and get the Arrow types of its columns."""

import base64
import inspect
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mr_dag.records.nested import children, leaves, with_children

#: A list takes two levels of a Parquet schema, so Arrow's default of 100 is less than it writes.
_DEPTH_OPTION = (
    {"schema_depth_limit": 130}
    if "schema_depth_limit" in inspect.signature(pq.ParquetFile).parameters
    else {}
)


def open_parquet(source: Any, **options: Any) -> Any:
    return pq.ParquetFile(source, **_DEPTH_OPTION, **options)


def schema_of(file: Any) -> pa.Schema:
    """Spark's INT96 timestamps are instants in UTC, but Arrow gives them no time zone."""
    layout = file.metadata.schema
    zoned = [layout.column(n).physical_type == "INT96" for n in range(len(layout))]
    if not any(zoned):
        return file.schema_arrow
    if arrow_schema := (file.metadata.metadata or {}).get(b"ARROW:schema"):
        # Arrow wrote the file, and says there which of them had a zone.
        written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(arrow_schema)))
        kinds = leaves(pa.struct(written))
        zoned = [z and bool(getattr(k, "tz", None)) for z, k in zip(zoned, kinds, strict=False)]
    marks = iter(zoned)

    def marked(kind: pa.DataType) -> pa.DataType:
        if inner := children(kind):
            return with_children(kind, [marked(child) for child in inner.values()])
        return pa.timestamp("us", "UTC") if next(marks, False) else kind

    return pa.schema(marked(pa.struct(file.schema_arrow)))
