"""Make blocks of typed rows from the chunks of a CSV file."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from mr_dag.errors import InputError
from mr_dag.input.base import Reading
from mr_dag.input.blocks import ArrowBlock, FileBlock, Measured, SmallBlock
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.formats.chunks import ByteChunk, ByteChunks
from mr_dag.input.formats.csv.column_types import (
    ARROW,
    Column,
    as_arrow,
    as_list,
    constant_like,
    typed,
    with_nulls,
)
from mr_dag.input.formats.csv.fields import FieldParser
from mr_dag.input.formats.csv.header import Header
from mr_dag.input.formats.csv.notation import Convert
from mr_dag.input.formats.encoding import Encoding
from mr_dag.input.limits import block_size
from mr_dag.records.to_python import zip_rows
from mr_dag.storage.hive import folder_values
from mr_dag.storage.paths import Piece

if TYPE_CHECKING:
    from mr_dag.input.formats.csv.reader import CsvReader


class CsvBlocks:
    """The blocks of one piece, with the columns ``wanted`` and then those of its folders."""

    def __init__(
        self,
        reader: CsvReader,
        header: Header,
        wanted: Sequence[str],
        folders: Mapping[str, Any],
        reading: Reading,
    ) -> None:
        self._reader = reader
        self._header = header
        self._wanted = wanted
        self._folders = dict(folders)
        parsed = [*wanted, *folders]
        self._names = reader.columns or tuple(parsed)
        self._places = list(map(parsed.index, self._names))
        self._types = dict(reader.types)
        self._notation = reader.notation._replace(semicolons=header.dialect.delimiter == ";")
        self._encoding = Encoding(reader.encoding, reader.errors)
        self._markers: dict[str, frozenset[str]] = {
            name: frozenset(markers)
            for column, markers in reader.na_values
            for name in (wanted if column is None else [column])
        }
        every = frozenset().union(*(markers for _, markers in reader.na_values))
        self._parser = FieldParser(header, wanted, every, self._encoding, reading)
        kinds: dict[str, Any]
        kinds = {key: int for key, kind in reader.keys if key in folders and kind == "int"}
        kinds |= self._types
        self._folder_kinds = [kinds.get(name, str) for name in folders]
        self._kinds = tuple([kinds.get(name, str) for name in self._names])

    def read(self, handle: InputFile, piece: Piece, columnar: bool) -> Iterator[Measured]:
        for name in self._folders.keys() & self._types.keys():
            self._folders[name] = self._typed_folder(name, piece)
        # Each call of Arrow's parser has a cost, and the columns left out make no objects.
        share = 2 * self._header.width // len(self._wanted) - 1
        size = min(block_size(columnar) * share, block_size(columnar=True))
        size, begin = max(size, self._reader.block_size(columnar)), self._header.end
        for chunk in ByteChunks(handle, piece, self._parser.rows, self._encoding, size, begin):
            yield self._block(chunk, columnar), len(chunk.data)

    def _typed_folder(self, name: str, piece: Piece) -> Any:
        def fail(_: int, reason: str) -> None:
            raise InputError(f"{piece.file.name}: its folder for {name!r} {reason}")

        text, kind = folder_values(piece.file.path).get(name), self._types[name]
        return text if kind is str else typed([text], kind, self._reader.notation, fail)[0]

    def _block(self, chunk: ByteChunk, columnar: bool) -> FileBlock:
        columns, keyed = self._columns(chunk), self._reader.keyed
        for value, kind in zip(self._folders.values(), self._folder_kinds, strict=True):
            columns.append(constant_like(columns[0], value, kind))
        columns = [columns[place] for place in self._places]
        # An Arrow string cannot hold what these handlers make of a bad byte.
        small = self._parser.is_small(chunk) and not self._reader.errors.startswith("surrogate")
        if columnar:
            if small and (schema := _schema(self._names, self._kinds)):
                rows = zip_rows(self._names, columns)
                return SmallBlock(rows, chunk.position, chunk.size, schema=schema)
            columns = list(map(as_arrow, columns, self._kinds, strict=True))
        if not keyed and not any(isinstance(column, list) for column in columns):
            batch = pa.RecordBatch.from_arrays(columns, self._names)
            return ArrowBlock(batch, chunk.position, chunk.size)
        return chunk.block(zip_rows(self._names, list(map(as_list, columns))), keyed)

    def _columns(self, chunk: ByteChunk) -> list[Column]:
        columns = self._parser.columns(chunk)
        faults: dict[int, str] = {}

        def fault(name: str, row: int, reason: str) -> None:
            faults.setdefault(row, f"column {name!r} {reason}")

        for index, name in enumerate(self._wanted):
            if markers := self._markers.get(name):
                columns[index] = with_nulls(columns[index], markers)
            if (kind := self._types.get(name, str)) is not str:
                columns[index] = typed(columns[index], kind, self._notation, partial(fault, name))
        return self._without(faults, columns, chunk) if faults else columns

    def _without(
        self, faults: dict[int, str], columns: list[Column], chunk: ByteChunk
    ) -> list[Column]:
        texts = self._parser.rows.texts(chunk.data)
        before = range(len(texts)) if chunk.kept is None else chunk.kept
        for row, reason in sorted(faults.items()):
            self._parser.reject(chunk, before[row], texts[before[row]], reason, broken=False)
        good = [row for row in range(len(before)) if row not in faults]
        chunk.kept = [before[row] for row in good]
        return [[values[row] for row in good] for values in map(as_list, columns)]


@lru_cache(maxsize=64)
def _schema(names: tuple[str, ...], kinds: tuple[Convert, ...]) -> pa.Schema | None:
    if not all(kind in ARROW for kind in kinds):
        return None
    return pa.schema([(name, ARROW[kind]) for name, kind in zip(names, kinds, strict=True)])
