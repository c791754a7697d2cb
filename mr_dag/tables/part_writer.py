"""Write one attempt's rows into a table's staged data files.

Rows first take the table's types, since a partition is a matter of the stored value. The writer of
folders then sorts them into files.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa

from mr_dag.errors import OutputError
from mr_dag.output.base import PartWriter
from mr_dag.output.folder.destination import Folder
from mr_dag.output.folder.part_writer import MAX_ENCODED, FolderWriter, Part
from mr_dag.output.formats.base import EncodedChunk, Encoder, SourceColumns
from mr_dag.output.formats.parquet.format import ParquetFormat, ParquetLayout
from mr_dag.output.formats.parquet.row_groups import ParquetEncoder
from mr_dag.records.row_sizes import bounded
from mr_dag.tables.base import Definition, PartitionField, Table
from mr_dag.tables.definitions import file_schema, omitted, table_schema
from mr_dag.tables.destination import TableDestination


class TablePart(msgspec.Struct, array_like=True):
    """What an attempt has staged."""

    files: Part | None
    #: The columns that its rows had.
    names: list[str]
    #: Their types, if there is no table yet.
    layout: ParquetLayout | None


class _RowEncoder(ParquetEncoder):
    def __init__(self, format: ParquetFormat) -> None:
        super().__init__(format, ())
        self.names: set[str] = set()

    def _chunk(self, table: pa.Table, mixed: Collection[str] = ()) -> EncodedChunk:
        self.names.update(table.column_names)
        if self._declared is None:
            return super()._chunk(table, mixed)
        for name in self.names.difference(self._declared.names):
            raise OutputError(
                f"a row has the column {name!r}, and the table has only {self._declared.names[:30]}"
                "; leave it out, or add it to the table first"
            )
        try:
            return super()._chunk(table, mixed)
        except OutputError as error:
            why = str(error).partition(". Convert")[0].replace("schema=", "the table")
            raise OutputError(why) from None


class _NewTableEncoder(ParquetEncoder):
    """Writes the schema that the table will have, unless another task's rows widen it."""

    def __init__(self, format: _DataFormat) -> None:
        super().__init__(format, format.omit)
        self._target = format.table

    @property
    def schema(self) -> pa.Schema:
        return table_schema(self._target, super().schema)


@dataclass(frozen=True, kw_only=True)
class _DataFormat(ParquetFormat):
    table: Table
    omit: tuple[str, ...]

    def encoder(self, partition_by: tuple[str, ...]) -> Encoder:
        return _NewTableEncoder(self) if self.schema is None else ParquetEncoder(self, self.omit)


class TableWriter(PartWriter):
    def __init__(
        self,
        destination: TableDestination,
        definition: Definition | None,
        open_folder: Callable[[Folder], FolderWriter],
    ) -> None:
        """With no ``definition``, the rows' own types will be the table's."""
        table = destination.table
        by = tuple(PartitionField(name, name, pa.null()) for name in destination.partition_by)
        by = definition.partitioning if definition else by
        self._derived = [field for field in by if field.name != field.source]
        self._rows = _RowEncoder(ParquetFormat(definition.schema if definition else None))
        self._is_new = definition is None
        stored = file_schema(table, definition) if definition else None
        folder = Folder(
            table.location(),
            _DataFormat(stored, table=table, omit=omitted(table, by)),
            partition_by=[field.name for field in by],
            compression=destination.compression,
        )
        self._files = open_folder(folder)
        self._is_empty = True
        self.plain = self._rows.plain
        # This is called for each record, so it gets no frame of its own.
        self.capture = self._rows.capture  # type: ignore[method-assign]

    def expect(self, source: SourceColumns) -> None:
        self._rows.expect(source)
        self._files.expect(source)

    def capture(self, record: Any) -> Any:
        return self._rows.capture(record)

    def write(self, captured: list[Any]) -> None:
        if captured:
            self._add(self._rows.encode(captured).data)

    def write_column(self, column: pa.Array) -> None:
        for piece, _ in bounded(column, MAX_ENCODED) if len(column) else ():
            self._add(self._rows.encode_column(piece).data)

    def _add(self, rows: pa.Table) -> None:
        for batch in rows.to_batches():
            for field in self._derived:
                batch = batch.append_column(field.name, _transformed(batch[field.source], field))
            self._files.write_column(batch.to_struct_array())
        self._is_empty = False
        self.bytes_written = self._files.bytes_written

    def close(self) -> bytes:
        # With no rows the folder's writer would stage a file, for which a log has no use.
        files = None if self._is_empty else msgspec.msgpack.decode(self._files.close(), type=Part)
        self.bytes_written = self._files.bytes_written
        self.files_written = self._files.files_written
        layout = self._rows.layout(None) if self._is_new else None
        return msgspec.msgpack.encode(TablePart(files, sorted(self._rows.names), layout))

    def discard(self) -> None:
        self._files.discard()


def _transformed(column: pa.Array, field: PartitionField) -> pa.Array:
    if field.transform == "identity":
        return column
    from mr_dag.tables.iceberg.entries import transformed  # Only Iceberg has transforms.

    return transformed(column, field)
