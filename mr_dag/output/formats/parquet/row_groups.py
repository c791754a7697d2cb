"""Write rows as the row groups of a Parquet file whose schema may widen on the way."""

import json
import pickle
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from mr_dag.errors import OutputError
from mr_dag.output.formats.base import EncodedChunk, Encoder, PartFile, SourceColumns
from mr_dag.output.formats.compression import borrowed
from mr_dag.output.formats.parquet.arrays import Row, table_of
from mr_dag.output.formats.parquet.casts import fit
from mr_dag.output.formats.parquet.format import (
    ParquetFormat,
    ParquetLayout,
    merged_types,
    serialized,
)
from mr_dag.output.formats.parquet.schemas import EMPTY, extended, file_schema, widen
from mr_dag.output.formats.parquet.source_types import canonical, source_type, typed
from mr_dag.output.formats.part_schemas import Layout
from mr_dag.output.formats.rows import check_names
from mr_dag.output.formats.tempfiles import moved_aside, spool
from mr_dag.records.factorize import repeats
from mr_dag.records.parquet_schema import open_parquet
from mr_dag.records.snapshot import ATOMS, snapshot
from mr_dag.storage.hive import TYPES_KEY, PartitionTypes

#: So many rows show whether a column of one of these types repeats its values.
_TELLING_ROWS = 1 << 14
_SAMPLED = frozenset([pa.string(), pa.binary(), pa.int64(), pa.float64()])


class ParquetEncoder(Encoder):
    """A chunk's data is a table. The ``partition_by`` columns are in the folders' names alone."""

    plain = dict
    buffer_bytes = 32 << 20

    def __init__(self, format: ParquetFormat, partition_by: tuple[str, ...]) -> None:
        self._row = format.row
        self._omit = partition_by
        self._declared = None
        if format.schema is not None:
            fields = [field for field in format.schema if field.name not in partition_by]
            # In the schema of a Spark file, these keys may declare the legacy calendar.
            items = (format.schema.metadata or {}).items()
            metadata = {k: v for k, v in items if not k.startswith(b"org.apache.spark.")}
            self._declared = pa.schema(fields, metadata or None)
        self._source = SourceColumns(pa.schema([]), False)
        #: The schema that holds every chunk so far.
        self._seen = pa.schema([])
        self._partition_types: PartitionTypes = ()
        self._table = pa.schema([])
        self._table_stays = False

    def expect(self, source: SourceColumns) -> None:
        fields = {field.name: canonical(field.type) for field in (*source.schema, *self._table)}
        self._source = source._replace(schema=pa.schema(fields))

    def expect_table(self, table: Layout, stays: bool) -> None:
        assert isinstance(table, ParquetLayout)
        self._table, self._table_stays = table.arrow(), stays
        self.expect(self._source)

    def note_folder(self, column: str, kind: str) -> None:
        self._partition_types = merged_types(self._partition_types, ((column, kind),))

    @property
    def schema(self) -> pa.Schema:
        """The schema of a file that holds every chunk so far."""
        if self._declared is not None:
            return self._declared
        if self._table_stays:  # Written so at once, the part needs no rewrite at the commit.
            return extended(self._table, self._seen, may_add=False)
        source = self._source.schema
        if self._source.unchanged and not self._seen.names:
            return file_schema(source)
        structs = {f.name for f in self._seen if pa.types.is_struct(f.type) and f.type != EMPTY}
        guides = [(name, source_type(source, name, name in structs)) for name in self._seen.names]
        return file_schema(self._seen, pa.schema(guides))

    def layout(self, compression: str | None) -> ParquetLayout:
        declared = self._declared is not None
        seen = None if declared else serialized(self._seen)
        schema = serialized(self.schema)
        return ParquetLayout(schema, compression, self._partition_types, seen, declared)

    def capture(self, record: Any) -> Any:
        row = record if type(record) is dict else dict(self._row(record))
        for value in row.values():
            if type(value) not in ATOMS:
                return snapshot(row, usable=True)
        return row.copy()

    def encode(self, captured: list[Row]) -> EncodedChunk:
        guide = self._source.schema if self._declared is None else self._declared
        mixed: set[str] = set()
        table = table_of(captured, (), self._omit, guide, mixed)
        if self._declared and not table.num_columns:
            table = pa.table({self._declared.names[0]: pa.nulls(len(captured))})
        return self._chunk(table, mixed)

    def encode_column(self, column: pa.Array) -> EncodedChunk:
        if not pa.types.is_struct(column.type) or column.null_count:
            return super().encode_column(column)
        check_names(column.type.names)
        fields = zip(column.type.names, column.flatten(), strict=True)
        return self._chunk(pa.table({k: array for k, array in fields if k not in self._omit}))

    def _chunk(self, table: pa.Table, mixed: Collection[str] = ()) -> EncodedChunk:
        if not table.num_columns:
            raise OutputError("Parquet cannot hold rows that have no columns besides partition_by")
        if self._declared is None:
            table = typed(table, self._source.schema, mixed)
            self._seen = widen(self._seen, table.schema)
        else:
            table = fit(table, self._declared)
        return EncodedChunk(table, table.nbytes)

    def join(self, chunks: list[pa.Table]) -> list[pa.Table]:
        runs = (pa.concat_tables(run) for _, run in groupby(chunks, lambda table: table.schema))
        schema = self.schema
        return [pa.concat_tables([fit(run, schema) for run in runs])]

    def open(self, file: BinaryIO, compression: str | None) -> PartFile:
        return _ParquetFile(self, file, compression)


class _ParquetFile(PartFile):
    """Tables that outgrow the file's schema wait in a spool, so it is rewritten once at most."""

    def __init__(self, encoder: ParquetEncoder, file: BinaryIO, compression: str | None) -> None:
        self._encoder = encoder
        self._file = file
        self._compression = compression
        self._schema = encoder.schema
        self._open = ExitStack()
        self._writer: pq.ParquetWriter | None = None
        self._late: BinaryIO | None = None

    def write(self, data: pa.Table) -> None:
        if data.schema == self._schema:
            self._opened(data).write_table(data)
            return
        self._late = self._late or spool()
        with borrowed(self._late, "wb") as late:
            pickle.dump(data, late, protocol=5)

    def _opened(self, first: pa.Table | None = None) -> pq.ParquetWriter:
        if self._writer is None:
            writer = _writer(self._file, self._schema, self._compression, first)
            self._writer = self._open.enter_context(writer)
        return self._writer

    def close(self) -> ParquetLayout:
        layout = self._encoder.layout(self._compression)
        _record_types(self._opened(), layout)
        self._open.close()
        if self._late or layout.arrow() != self._schema:
            with moved_aside(self._file) as source:
                tables = chain(row_groups(source), self._late_tables())
                write_all(tables, self._file, layout)
        return layout

    def _late_tables(self) -> Iterator[pa.Table]:
        if self._late:
            end = self._late.tell()
            self._late.seek(0)
            with self._late, borrowed(self._late, "rb") as late:
                while late.tell() < end:
                    yield pickle.load(late)

    def discard(self) -> None:
        if self._late:
            self._late.close()
        self._open.close()


@contextmanager
def _writer(
    file: BinaryIO, schema: pa.Schema, codec: str | None, first: pa.Table | None = None
) -> Iterator[pq.ParquetWriter]:
    """The columns' encodings are chosen to suit the ``first`` rows."""
    dictionaries = first is None or _worth_a_dictionary(first)
    options = {"compression": codec or "snappy", "use_dictionary": dictionaries}
    with borrowed(file, "wb") as target:
        try:
            writer = pq.ParquetWriter(target, schema, **options)
        except pa.ArrowNotImplementedError as error:
            raise OutputError(f"Parquet cannot hold these columns: {error}") from None
        with writer:
            yield writer


def _worth_a_dictionary(table: pa.Table) -> list[str] | bool:
    """The columns, or all. For values that seldom repeat it doubles the time, and saves no room."""
    if len(table) < _TELLING_ROWS or any(kind.num_fields for kind in table.schema.types):
        return True
    columns = zip(table.column_names, table.columns, strict=True)
    return [name for name, each in columns if each.type not in _SAMPLED or repeats(each)]


def row_groups(source: BinaryIO) -> Iterator[pa.Table]:
    with open_parquet(source, pre_buffer=False) as file:
        if file.metadata.num_rows:
            for index in range(file.num_row_groups):
                yield file.read_row_group(index, use_threads=False)


def _record_types(writer: pq.ParquetWriter, layout: ParquetLayout) -> None:
    if layout.partition_types:
        writer.add_key_value_metadata({TYPES_KEY: json.dumps(dict(layout.partition_types))})


def write_all(tables: Iterable[pa.Table], file: BinaryIO, layout: ParquetLayout) -> None:
    schema = layout.arrow()
    with _writer(file, schema, layout.compression) as writer:
        for table in tables:
            writer.write_table(fit(table, schema))
        _record_types(writer, layout)
