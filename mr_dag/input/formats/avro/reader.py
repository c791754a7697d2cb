"""Read Avro container files as a dict a row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from mr_dag.errors import InputError
from mr_dag.input.base import ListBlock, Position, Reading
from mr_dag.input.blocks import Measured
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.formats.schema_reader import SchemaReader
from mr_dag.storage.hive import folder_row
from mr_dag.storage.paths import Piece

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, kw_only=True)
class AvroReader(SchemaReader):
    call = "read_avro"

    def declared(self, handle: InputFile) -> tuple[pa.Schema, Mapping[str, str]]:
        from mr_dag.input.formats.avro.file import AvroFile

        return AvroFile(handle).schema, {}

    def read_piece(
        self, handle: InputFile, piece: Piece, reading: Reading, columnar: bool
    ) -> Iterator[Measured]:
        from mr_dag.input.formats.avro.file import AvroFile

        file, name = AvroFile(handle), piece.file.name
        own = file.schema.names
        # A column that only other files have is None here.
        added = {**dict.fromkeys(dict(self.optional)), **folder_row(piece.file.path, self.keys)}
        wanted = {*(self.columns or dict(self.keys)), *self.expected}
        added = {key: value for key, value in added.items() if key in wanted and key not in own}
        for column in set(self.columns or ()) - {*own, *added}:
            raise InputError(f"{name} has no column named {column!r}. Its columns are {own[:30]}.")
        kept = self.columns
        # fastavro skips a field hardly faster than it reads it, so fields are dropped afterwards.
        if self.needed is not None and own:
            kept = tuple(column for column in kept or (*own, *added) if column in self.needed)
        for run in file.runs(piece.start, piece.end, self.block_size(columnar), kept):
            records: list[Any] = run.records
            if added and own:
                for record in records:
                    record.update(added)
            if kept is not None:
                records = [{column: row[column] for column in kept} for row in records]
            if self.keyed:
                records = [((name, (run.offset, n)), r) for n, r in enumerate(records, run.first)]
            locate = partial(_position, name, run.offset, run.first)
            yield ListBlock(records, locate, run.size), run.content


def _position(name: str, offset: int, first: int, index: int) -> Position:
    return Position(name, f"row {first + index} of the block at byte {offset}")
