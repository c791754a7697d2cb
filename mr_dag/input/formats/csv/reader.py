"""Read CSV files as a dict a row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from mr_dag.errors import InputError
from mr_dag.input.base import Reading
from mr_dag.input.blocks import Measured
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.formats.csv.dialect import Dialect
from mr_dag.input.formats.csv.header import Header, HeaderSearch
from mr_dag.input.formats.csv.notation import Convert, Notation
from mr_dag.input.formats.encoding import Encoding
from mr_dag.input.formats.text import RowReader
from mr_dag.protocol.planning import Split
from mr_dag.protocol.rewriting import Rewriter
from mr_dag.storage.hive import folder_row
from mr_dag.storage.paths import File, Piece


@dataclass(frozen=True, kw_only=True)
class CsvReader(RowReader):
    call = "read_csv"

    dialect: Dialect = field(default_factory=Dialect)
    notation: Notation = field(default_factory=Notation)
    types: tuple[tuple[str, Convert], ...] = ()
    #: A column, or ``None`` for all of them, and the texts that stand for no value in it.
    na_values: tuple[tuple[str | None, tuple[str, ...]], ...] = ()
    skip_rows: int | None = None
    names: tuple[str, ...] | None = None
    #: The first file's columns. Rows list theirs in this order, whatever their own file's.
    order: tuple[str, ...] = ()

    def rewritten(self, rewriter: Rewriter) -> Self:
        reader = super().rewritten(rewriter)
        return replace(reader, types=tuple((name, rewriter.function(f)) for name, f in self.types))

    def can_cut(self, file: File) -> bool:
        return super().can_cut(file) and self.dialect.can_cut

    def settle(self, files: Sequence[File]) -> dict[str, Any]:
        found = super().settle(files)
        for file in files:
            if file.size and not file.replica_hosts:
                try:
                    with self.open(file, self.filesystem) as handle:
                        header = replace(self, **found)._header(handle)
                except OSError as error:
                    raise InputError(f"Cannot read {file.name}: {error}") from None
                if header:
                    return {**found, "order": header.names}
        return found

    def get_column_names(self, splits: Sequence[Split]) -> tuple[str, ...]:
        header = splits[0].data[0].get("order") or self.names or ()
        return self.columns or tuple(dict.fromkeys([*header, *super().get_column_names(splits)]))

    def read_piece(
        self, handle: InputFile, piece: Piece, reading: Reading, columnar: bool
    ) -> Iterator[Measured]:
        from mr_dag.input.formats.csv.blocks import CsvBlocks

        if header := self._header(handle):
            row = folder_row(piece.file.path, self.keys)
            folders = {key: value for key, value in row.items() if key not in header.names}
            blocks = CsvBlocks(self, header, self._wanted(header.names), folders, reading)
            yield from blocks.read(handle, piece, columnar)

    def _header(self, handle: InputFile) -> Header | None:
        encoding = Encoding(self.encoding, self.errors)
        typed = [name for name, _ in (*self.types, *self.na_values) if name is not None]
        typed += self.columns or ()
        required = set(typed).difference(dict(self.keys))
        return HeaderSearch(
            handle, encoding, self.dialect, self.skip_rows, self.names, typed, required
        ).find()

    def _wanted(self, names: Sequence[str]) -> list[str]:
        """The columns to parse. There is always one, to count the rows by."""
        rank = {name: index for index, name in enumerate(self.order)}
        wanted = sorted(names, key=lambda name: rank.get(name, len(rank)))
        if self.decoded is None:
            return wanted
        # A value of the wrong type is a bad record whether or not its column is used.
        kept = {*self.decoded, *dict(self.types)}
        return [name for name in wanted if name in kept] or wanted[:1]
