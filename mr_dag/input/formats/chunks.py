"""Read a piece of a file as runs of whole records, and say where each record lies."""

from bisect import bisect_right, insort
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

from mr_dag.errors import InputError
from mr_dag.input.base import ListBlock, Position, Reading
from mr_dag.input.files.binary import SIGNATURE_BYTES, refuse_binary
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.formats.encoding import Encoding
from mr_dag.input.formats.record_boundaries import Framing, count_lines
from mr_dag.input.limits import MB
from mr_dag.storage.paths import Piece

#: A line's number takes reading all that comes before it. Further in, messages give the offset.
NUMBERED = 256 * MB


@dataclass(eq=False)
class ByteChunk:
    """Whole records, still as bytes."""

    source: ByteChunks
    data: bytes
    #: Where ``data`` starts in the file's decompressed content.
    offset: int
    #: The stored bytes that it stands for.
    size: int
    #: The number of its first line, once that is known.
    line: int | None
    #: The records that parsing has kept, if it left any out.
    kept: Sequence[int] | None = None
    _counted = (0, 0)

    @cached_property
    def starts(self) -> list[int]:
        return self.source.framing.starts(self.data)

    def place(self, start: int) -> Position:
        """Where ``data[start]`` lies."""
        name, order = self.source.piece.file.name, (self.offset + start,)
        if self.line is None and self.offset + start > NUMBERED:
            return Position(name, f"byte {self.offset + start}", order)
        if self.line is None:
            self.line = self.source.line_at(self.offset)
        at, lines = self._counted if self._counted[0] <= start else (0, 0)
        self._counted = start, lines + count_lines(self.data[at:start])
        return Position(name, f"line {self.line + self._counted[1]}", order)

    def position(self, index: int) -> Position:
        """Where a kept record lies."""
        return self.place(self.starts[index if self.kept is None else self.kept[index]])

    def reject(self, reading: Reading, index: int, text: bytes, reason: str) -> None:
        """Report a record, counted among all of the chunk's."""
        self.source.require_text()
        reading.bad_record(self.place(self.starts[index]), text, reason)

    def failure(self, index: int, reason: str) -> InputError:
        """For a record that may not be skipped, counted among all of the chunk's."""
        self.source.require_text()
        return InputError(f"{self.place(self.starts[index])}: {reason}")

    def block(self, records: list[Any], keyed: bool) -> ListBlock:
        """The kept records as a block."""
        if keyed:
            name, offset, starts = self.source.piece.file.name, self.offset, self.starts
            kept = starts if self.kept is None else [starts[index] for index in self.kept]
            records = [((name, offset + at), r) for at, r in zip(kept, records, strict=True)]
        return ListBlock(records, self.position, self.size)


@dataclass(eq=False)
class ByteChunks:
    """The chunks of one piece, each of about ``size`` bytes. A header ends at ``begin``."""

    handle: InputFile
    piece: Piece
    framing: Framing
    encoding: Encoding
    size: int
    begin: int = 0
    #: The offsets whose line numbers are known, with those numbers.
    _lines: list[tuple[int, int]] = field(default_factory=lambda: [(0, 1)])
    _is_text = False

    def __iter__(self) -> Iterator[ByteChunk]:
        handle, (_, start, end), begin = self.handle, self.piece, self.begin
        if handle.file.compression or not self.encoding.can_cut:
            return self._streamed()
        if not start and end == handle.file.size <= min(self.size, self.framing.limit):
            data = handle.read(0, end)  # A small file is one chunk, with no end to look for.
            self.require_text(data)
            begin = begin or self._bom_length(data)
            if not handle.appended:
                chunk = ByteChunk(self, data[begin:], begin, end, None)
                return iter([chunk] if chunk.data else [])
        if not begin and start <= len(BOM_UTF8):
            self.require_text(head := handle.read(0, SIGNATURE_BYTES))
            begin = self._bom_length(head)
        start = begin if start <= begin else self.framing.start_at(handle, start, end)
        return self._cut(handle.counted(start, end, self.size), start, None)

    def require_text(self, head: bytes | None = None) -> None:
        """A task that starts inside a file reads its ``head`` only once it meets a bad record."""
        if not self._is_text:
            head = self.handle.read(0, SIGNATURE_BYTES) if head is None else head
            refuse_binary(self.piece.file, head)
            self._is_text = True

    def _bom_length(self, head: bytes) -> int:
        return len(BOM_UTF8) * (self.encoding.codec == "utf-8" and head.startswith(BOM_UTF8))

    def _streamed(self) -> Iterator[ByteChunk]:
        parts = self.handle.content(self.size)
        data, used = _head(parts, SIGNATURE_BYTES)
        self.require_text(data)
        parts = chain([(data, used)], parts)
        if not self.encoding.can_cut:
            parts = self.encoding.transcode(self.piece.file.name, parts)
        data, used = _head(parts, max(self.begin, len(BOM_UTF8)))
        begin = self.begin or self._bom_length(data)
        return self._cut(chain([(data[begin:], used)], parts), begin, 1 + count_lines(data[:begin]))

    def line_at(self, offset: int) -> int:
        """The number of the line at ``offset`` of a plain file."""
        at, line = self._lines[bisect_right(self._lines, offset, key=lambda known: known[0]) - 1]
        last = b""
        with self.handle as handle:
            for part in handle.stream(at, offset, MB):
                line += count_lines(part) - (last + part[:1] == b"\r\n")
                last = part[-1:]
        insort(self._lines, (offset, line))
        return line

    def _cut(
        self, parts: Iterator[tuple[bytes, int]], offset: int, line: int | None
    ) -> Iterator[ByteChunk]:
        """``line`` is that of the first byte, where lines must be counted on the way."""
        # A piece stands for all its bytes, also those that it skips to reach its first record.
        counted = self.piece.start - offset if line is None else 0
        for data, used in self._runs(parts):
            if data is None:
                raise InputError(
                    f"{ByteChunk(self, b'', offset, 0, line).place(0)}: "
                    f"the record is longer than the limit of {self.framing.limit // MB} MB. "
                    f"{self.framing.hint}"
                )
            yield ByteChunk(self, data, offset, used - counted, line)
            offset += len(data)
            counted = used
            line = line and line + count_lines(data)

    def _runs(self, parts: Iterator[tuple[bytes, int]]) -> Iterator[tuple[bytes | None, int]]:
        """Whole records, or ``None`` on meeting one that is past the limit."""
        framing, (file, _, end) = self.framing, self.piece
        pending = bytearray()

        def take(length: int) -> bytes | None:
            if length > framing.limit and (framing.first_end(pending) or length) > framing.limit:
                return None
            data = bytes(memoryview(pending)[:length])
            del pending[:length]
            return data

        searched = used = 0
        for part, used in parts:
            pending += part
            # A long record is searched again only when it has doubled.
            if len(pending) >= min(2 * searched, framing.limit):
                cut = framing.last_end(pending)
                searched = 0 if cut else len(pending)
                if cut or searched > framing.limit:
                    yield take(cut or searched), used
        if pending and (cut := framing.last_end(pending)):
            yield take(cut), used
        if pending:
            framing.finish(self.handle, pending, end, file.size)
            appended = self.handle.appended
            if cut := framing.first_end(pending) or framing.close_tail(pending, appended):
                yield take(cut), used


def _head(parts: Iterator[tuple[bytes, int]], least: int) -> tuple[bytes, int]:
    """Take parts until they hold ``least`` bytes, and join them."""
    head, used = bytearray(), 0
    for part, used in parts:  # noqa: B007
        head += part
        if len(head) >= least:
            break
    return bytes(head), used
