"""Read Parquet files as a dict a row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from mr_dag.input.base import Reading
from mr_dag.input.blocks import Measured
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.formats.parquet.filters import Alternatives
from mr_dag.input.formats.schema_reader import SchemaReader
from mr_dag.storage.paths import Piece

if TYPE_CHECKING:
    import pyarrow as pa

    from mr_dag.input.formats.parquet.row_groups import StoredFile


@dataclass(frozen=True, kw_only=True)
class ParquetReader(SchemaReader):
    call = "read_parquet"

    @cached_property
    def bound_filters(self) -> dict[str, Alternatives]:
        """A task's cache of ``filters``, by the column types to which they are bound."""
        return {}

    def open_file(self, handle: InputFile) -> StoredFile:
        from mr_dag.input.formats.parquet.file import ParquetFile

        return ParquetFile(handle)

    def declared(self, handle: InputFile) -> tuple[pa.Schema, Mapping[str, str]]:
        import pyarrow as pa

        from mr_dag.output.formats.parquet.schemas import NO_COLUMNS

        file = self.open_file(handle)
        empty = not file.row_count and file.schema.names == NO_COLUMNS.names
        return pa.schema([]) if empty else file.schema, file.partition_types

    def read_piece(
        self, handle: InputFile, piece: Piece, reading: Reading, columnar: bool
    ) -> Iterator[Measured]:
        from mr_dag.input.formats.parquet.row_groups import read_row_groups

        return read_row_groups(self, handle, piece, columnar)
