"""Read text as lines, or as the records between delimiters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mr_dag.input.base import Reader, Reading
from mr_dag.input.blocks import ArrowBlock, FileBlock, Measured, SmallBlock
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.files.reader import FileReader
from mr_dag.input.formats.chunks import ByteChunk, ByteChunks
from mr_dag.input.formats.encoding import Encoding
from mr_dag.input.formats.record_boundaries import Delimited, Lines
from mr_dag.input.limits import WORTH_ARROW, block_size
from mr_dag.protocol.planning import Split
from mr_dag.storage.hive import PartitionTypes, folder_types
from mr_dag.storage.paths import File, Piece

#: ``str.splitlines`` cuts at these too, and ``open()`` does not.
_NOT_LINE_BREAKS = "\x0b\x0c\x1c\x1d\x1e\x85\u2028\u2029"


@dataclass(frozen=True, kw_only=True)
class EncodedReader(FileReader):
    encoding: str = "utf-8"
    errors: str = "strict"

    def can_cut(self, file: File) -> bool:
        return super().can_cut(file) and Encoding(self.encoding).can_cut

    def can_grow(self, file: File) -> bool:
        return not file.compression and Encoding(self.encoding).can_cut


@dataclass(frozen=True, kw_only=True)
class RowReader(EncodedReader):
    """Its rows get a column for each ``key=value`` folder, unless they have it."""

    keys: PartitionTypes = ()
    #: The columns of the rows, if the user has named them.
    columns: tuple[str, ...] | None = None
    #: The columns that the job reads, if that is known.
    needed: tuple[str, ...] | None = None

    def only(self, columns: Sequence[str]) -> Reader:
        if self.keyed:
            return self
        named = self.columns and (
            tuple(c for c in self.columns if c in columns) or self.columns[:1]
        )
        return replace(self, columns=named, needed=tuple(columns))

    def get_column_names(self, splits: Sequence[Split]) -> tuple[str, ...]:
        return self.columns or tuple(name for name, _ in splits[0].data[0]["keys"])

    def block_size(self, columnar: bool) -> int:
        """Few columns make few objects, so more rows fit in the processor's cache."""
        return block_size(columnar) * (1 if columnar or self.decoded is None else 4)

    @property
    def decoded(self) -> tuple[str, ...] | None:
        """The columns that must be decoded, or ``None`` for all."""
        return self.needed if self.columns is None else self.columns

    def settle(self, files: Sequence[File]) -> dict[str, Any]:
        return {"keys": folder_types(file.path for file in files)}


@dataclass(frozen=True, kw_only=True)
class TextReader(EncodedReader):
    call = "read_text"

    delimiter: str | None = None

    def read_piece(
        self, handle: InputFile, piece: Piece, reading: Reading, columnar: bool
    ) -> Iterator[Measured]:
        encoding = Encoding(self.encoding, self.errors)
        framing = Delimited(self.delimiter.encode(encoding.codec)) if self.delimiter else Lines()
        for chunk in ByteChunks(handle, piece, framing, encoding, block_size(columnar)):
            if columnar:
                block = self._arrow(chunk, encoding, reading)
            else:
                block = chunk.block(self._lines(chunk, encoding, reading), self.keyed)
            yield block, len(chunk.data)

    def _arrow(self, chunk: ByteChunk, encoding: Encoding, reading: Reading) -> FileBlock:
        from mr_dag.input.formats.text_column import SCHEMA, to_batch

        if len(chunk.data) >= WORTH_ARROW:
            batch = to_batch(chunk.data, self.delimiter, encoding.codec)
            if batch is not None:
                return ArrowBlock(batch, chunk.position, chunk.size, bare=True)
        lines = self._lines(chunk, encoding, reading)
        # An Arrow string cannot hold what these handlers make of a bad byte.
        if self.errors.startswith("surrogate") and chunk.kept is not None:
            return chunk.block(lines, keyed=False)
        return SmallBlock(lines, chunk.position, chunk.size, schema=SCHEMA, bare=True)

    def _lines(self, chunk: ByteChunk, encoding: Encoding, reading: Reading) -> list[str]:
        try:
            return _split(chunk.data.decode(encoding.codec), self.delimiter)
        except UnicodeDecodeError:
            mark = (self.delimiter or "").encode(encoding.codec)
            records = chunk.data.split(mark) if mark else chunk.data.splitlines()
        lines, kept = [], []
        for index, record in enumerate(records[: len(chunk.starts)]):
            try:
                lines.append(encoding.decode(record))
                kept.append(index)
            except UnicodeDecodeError:
                chunk.reject(reading, index, record, encoding.advice())
        chunk.kept = kept
        return lines


def _split(text: str, delimiter: str | None) -> list[str]:
    if not delimiter and "\r" in text:
        if not any(other in text for other in _NOT_LINE_BREAKS):
            return text.splitlines()
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split(delimiter or "\n")
    if not lines[-1]:
        lines.pop()
    return lines
