"""``to_arrow``: bring the rows to the client as Arrow data, with the types of their source."""

import pickle
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import pyarrow as pa

from mr_dag.operators.source_sink import SinkOutput
from mr_dag.output.base import PartWriter
from mr_dag.output.formats.base import SourceColumns
from mr_dag.output.formats.parquet.casts import fit
from mr_dag.output.formats.parquet.format import ParquetFormat
from mr_dag.output.formats.parquet.schemas import widen
from mr_dag.output.formats.parquet.source_types import canonical, typed
from mr_dag.output.formats.rows import check_names
from mr_dag.records.tables import from_stream, to_stream
from mr_dag.task.context import TaskContext


@dataclass(frozen=True)
class ArrowOutput(SinkOutput):
    """Puts the rows in the task's report. Python's values get their types as for Parquet."""

    format: ParquetFormat = field(kw_only=True)

    def _open(self, context: TaskContext) -> PartWriter:
        return _TableWriter(self.format)


class _TableWriter(PartWriter):
    def __init__(self, format: ParquetFormat) -> None:
        self._declared = format.schema is not None
        self._encoder = format.encoder(())
        self.plain = self._encoder.plain
        self._source: dict[str, pa.DataType] = {}
        self._streams: list[bytes] = []

    def expect(self, source: SourceColumns) -> None:
        self._encoder.expect(source)
        self._source = {each.name: canonical(each.type) for each in source.schema}

    def capture(self, record: Any) -> Any:
        return self._encoder.capture(record)

    def write(self, captured: list[Any]) -> None:
        self._add(self._encoder.encode(captured).data)

    def write_column(self, column: pa.Array) -> None:
        if self._declared or not pa.types.is_struct(column.type) or column.null_count:
            self._add(self._encoder.encode_column(column).data)
            return
        check_names(column.type.names)
        table = pa.Table.from_struct_array(column)
        for place, (name, kind) in enumerate(
            zip(table.column_names, table.schema.types, strict=True)
        ):
            # Values that went through Python before a shuffle have lost their width.
            if name in self._source and self._source[name] != canonical(kind):
                narrow = typed(table.select([name]), pa.schema(self._source))
                table = table.set_column(place, name, narrow[name])
        self._add(table)

    def _add(self, table: pa.Table) -> None:
        self._streams.append(to_stream(table))
        self.bytes_written += len(self._streams[-1])

    def close(self) -> bytes:
        return pickle.dumps(self._streams)

    def discard(self) -> None:
        self._streams.clear()


def collected_table(
    results: Iterable[bytes], source: SourceColumns | None, declared: pa.Schema | None
) -> pa.Table:
    """One table from the reports of ``ArrowOutput``."""
    tables = [from_stream(stream) for result in results for stream in pickle.loads(result)]
    if declared is not None:
        return pa.concat_tables(tables or [_no_rows(declared)])
    if not tables:
        return _no_rows(source.schema if source and source.unchanged else pa.schema([]))
    schema = reduce(widen, (table.schema for table in tables))
    whole = pa.concat_tables([fit(table, schema) for table in tables])
    wanted = {each.name: each.type for each in source.schema} if source else {}
    return pa.table({name: _restored(whole[name], wanted.get(name)) for name in schema.names})


def _no_rows(schema: pa.Schema) -> pa.Table:
    """``Schema.empty_table`` fails on nested UUIDs."""
    return pa.Table.from_batches([], schema)


def _restored(column: pa.ChunkedArray, wanted: pa.DataType | None) -> pa.ChunkedArray:
    """A column in its source's layout, such as a dictionary or nanoseconds, if it fits that."""
    # The order of a dictionary's values is lost, so a new one must not claim to be ordered.
    if wanted is None or "ordered=1" in str(wanted):
        return column
    if pa.types.is_null(column.type):
        return pa.chunked_array([pa.nulls(len(column), wanted)])
    if column.type != wanted and canonical(column.type) == canonical(wanted):
        with suppress(pa.ArrowException):
            encoded = column.dictionary_encode() if pa.types.is_dictionary(wanted) else column
            column = encoded.cast(wanted)
    return column
