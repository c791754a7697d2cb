"""CSV in UTF-8, with the same header line in every part."""

import csv
import io
import sys
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import chain
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

from msgspec import Struct
from msgspec.structs import replace

from mr_dag.errors import OutputError
from mr_dag.output.formats import compression as codecs
from mr_dag.output.formats.base import (
    EncodedChunk,
    Encoder,
    Format,
    PartFile,
    SourceColumns,
    StreamFile,
)
from mr_dag.output.formats.formulas import escaped
from mr_dag.output.formats.jsonl import JsonlFormat
from mr_dag.output.formats.rows import added_column, as_row, check_names, is_missing, printed
from mr_dag.output.formats.tempfiles import moved_aside
from mr_dag.records.fields import is_typed_row
from mr_dag.records.snapshot import ATOMS

if TYPE_CHECKING:
    import pyarrow as pa

_PRINTED = ATOMS - {bytes}
_TRIAL_ROWS = 64
#: The characters that are held at once while a file is rewritten.
_REWRITTEN_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class CsvFormat(Format):
    delimiter: str = ","
    columns: Sequence[str] | None = None
    excel: bool = False

    name = "csv"

    def __post_init__(self) -> None:
        if len(self.delimiter) != 1 or self.delimiter in '"\r\n':
            raise OutputError(
                f"delimiter={self.delimiter!r} must be one character, and no quote or line break"
            )
        if isinstance(self.columns, str):
            raise OutputError(f"columns={self.columns!r} must be a list of names")
        check_names(self.columns or ())

    def row(self, record: Any) -> dict[str, Any]:
        return as_row(record, self.columns)

    def encoder(self, partition_by: tuple[str, ...]) -> Encoder:
        return _CsvEncoder(self)


class CsvLayout(Struct, frozen=True, tag="csv"):
    columns: tuple[str, ...]
    delimiter: str
    compression: str | None
    #: Where the header came from: the rows, ``columns=``, or the source of a part with no rows.
    origin: Literal["rows", "declared", "source"] = "rows"
    excel: bool = False

    def names(self) -> Sequence[str]:
        """The columns, as the header spells them."""
        names = escaped([self.columns], self.delimiter)[0] if self.excel else self.columns
        if len(set(names)) < len(names):
            raise OutputError(f"with excel=True, two columns get one name in {names}; rename one")
        return names

    def header(self) -> bytes:
        return BOM_UTF8 * self.excel + _lines([self.names()], self.delimiter)

    def written(self) -> CsvLayout:
        """Only what shows in the file."""
        return replace(self, origin="rows")

    def merge(self, other: CsvLayout) -> CsvLayout:
        if "source" in (self.origin, other.origin):
            return other if self.origin == "source" else self
        return replace(other, columns=tuple(dict.fromkeys(self.columns + other.columns)))

    def extend(self, other: CsvLayout) -> CsvLayout:
        """``merge``, where the files that have this layout stay as they are."""
        if self.delimiter != other.delimiter:
            raise OutputError(f"the other partitions have delimiter={self.delimiter!r}")
        if self.excel != other.excel:
            raise OutputError(f"the other partitions have excel={self.excel}")
        added = [name for name in other.columns if name not in self.columns]
        if added and other.origin != "declared":
            raise added_column(added[0], "columns=")
        return self.merge(other)

    def conform(self, source: BinaryIO, target: BinaryIO, names: Sequence[str] = ()) -> None:
        """Copy a file into this layout. ``names`` stand in for a header that its rows outgrew."""
        limit = csv.field_size_limit(sys.maxsize)
        try:
            with (
                codecs.decompressing(source, self.compression) as stored,
                io.TextIOWrapper(stored, "utf-8-sig" if self.excel else "utf-8", newline="") as old,
                codecs.compressing(target, self.compression) as new,
            ):
                rows = csv.reader(old, delimiter=self.delimiter)
                header = next(rows, [])
                names, columns = names or header, self.names()
                new.write(self.header())
                for batch in _batches(rows):
                    named = (dict(zip(names, row, strict=False)) for row in batch)
                    wider = [tuple(map(row.get, columns)) for row in named]
                    new.write(_lines(wider, self.delimiter))
        finally:
            csv.field_size_limit(limit)


def _batches(rows: Iterable[list[str]]) -> Iterator[list[list[str]]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(map(len, row), 8 * len(row))
        if size >= _REWRITTEN_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _text(rows: Sequence[Sequence[Any]], delimiter: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def _unquoted(rows: Sequence[Sequence[Any]], delimiter: str) -> str | None:
    """``_text`` of rows of one width, in half the time; or ``None`` if a field needs quotes."""
    count, width = len(rows), len(rows[0])
    layout = (delimiter.replace("%", "%%").join(["%s"] * width) + "\r\n") * count
    cells = tuple(chain.from_iterable(rows))
    if "None" in (text := layout % cells):
        text = layout % tuple(["" if cell is None else cell for cell in cells])
    data = memoryview(text.encode(errors="surrogatepass"))
    return text if _needs_no_quotes(data, count, width, delimiter) else None


def _needs_no_quotes(lines: memoryview, rows: int, width: int, delimiter: str) -> bool:
    from mr_dag.output.formats.buffers import count

    expected = {'"': 0, "\r": rows, "\n": rows, delimiter: rows * (width - 1)}
    counts = (count(lines, character) == times for character, times in expected.items())
    return width > 1 and delimiter.isascii() and all(counts)


def _lines(rows: Sequence[Sequence[Any]], delimiter: str) -> bytes:
    promising = len(rows) > _TRIAL_ROWS and _unquoted(rows[:_TRIAL_ROWS], delimiter)
    text = (promising and _unquoted(rows, delimiter)) or _text(rows, delimiter)
    # Readers take a line of bare delimiters for a spreadsheet's empty row, and drop it.
    bare = delimiter * (len(rows[0]) - 1) + "\r\n"
    if text.startswith(bare) or f"\n{bare}" in text:
        lines = (_text([row], delimiter) for row in rows)
        text = "".join(f'""{line}' if line == bare else line for line in lines)
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        near = error.object[max(0, error.start - 30) : error.end + 30]
        raise OutputError(f"UTF-8 cannot encode the lone surrogate in {near!r}") from None


class _CsvEncoder(Encoder):
    """A chunk's data is (lines, width). New columns join at the end, so a width names them."""

    def __init__(self, format: CsvFormat) -> None:
        self._format = format
        self.delimiter = format.delimiter
        self.columns = tuple(format.columns or ())
        self._json = JsonlFormat().encoder(()).capture
        self.origin: Literal["rows", "declared", "source"] = "declared" if self.columns else "rows"
        self._source: tuple[str, ...] = ()

    def expect(self, source: SourceColumns) -> None:
        self._source = tuple(source.schema.names) if source.unchanged else ()

    def capture(self, record: Any) -> tuple[Any, ...]:
        row = record if type(record) is dict else self._format.row(record)
        if tuple(row) == self.columns:
            values = tuple(row.values())
        else:
            self._add_columns(row)
            values = tuple(map(row.get, self.columns))
        for value in values:
            if type(value) not in _PRINTED:
                return tuple(map(self._cell, values))
        return values

    def _add_columns(self, names: Iterable[str]) -> None:
        known = set(self.columns)
        if new := tuple(name for name in names if name not in known):
            if self._format.columns:
                raise OutputError(f"a row has the column {new[0]!r}, which columns= does not name")
            check_names(new)
            self.columns += new

    def _cell(self, value: Any) -> Any:
        if type(value) in _PRINTED:
            return value
        if isinstance(value, Enum):
            return self._cell(value.value)
        if isinstance(value, bytes | bytearray):
            raise OutputError(f"CSV holds text; decode the bytes {bytes(value[:30])!r}")
        is_nested = isinstance(value, dict | list | tuple | set) or is_typed_row(type(value))
        if is_nested or getattr(value, "ndim", None):
            return self._json(value).decode()
        return None if is_missing(value) else printed(value)

    def encode(self, captured: list[tuple[Any, ...]]) -> EncodedChunk:
        width = len(self.columns)
        if min(map(len, captured)) < width:
            captured = [row + (None,) * (width - len(row)) for row in captured]
        return self._chunk(captured)

    def _chunk(self, rows: Sequence[Sequence[Any]]) -> EncodedChunk:
        data = _lines(escaped(rows, self.delimiter) if self._format.excel else rows, self.delimiter)
        return EncodedChunk((data, len(self.columns)), len(data))

    def encode_column(self, column: pa.Array) -> EncodedChunk:
        import pyarrow as pa

        from mr_dag.output.formats import buffers

        if not pa.types.is_struct(column.type) or column.null_count or not column.type.num_fields:
            return super().encode_column(column)
        names, rows = tuple(column.type.names), len(column)
        self._add_columns(names)
        width = len(self.columns)
        if names == self.columns and not self._format.excel:
            lines = buffers.delimited(column, self.delimiter, "\r\n")
            if (
                lines
                and _needs_no_quotes(lines, rows, width, self.delimiter)
                and any(map(buffers.never_empty, column.flatten()))
            ):
                return EncodedChunk((lines, width), len(lines))
        fields = dict(zip(names, column.flatten(), strict=True))
        cells = [self._cells(fields.get(name, pa.nulls(rows)).to_pylist()) for name in self.columns]
        return self._chunk(list(zip(*cells, strict=True)))

    def _cells(self, values: list[Any]) -> Iterable[Any]:
        return values if _PRINTED.issuperset(map(type, values)) else map(self._cell, values)

    def open(self, file: BinaryIO, compression: str | None) -> PartFile:
        if self._source and not self.columns:  # The part has no rows.
            self.columns, self.origin = self._source, "source"
        self.header = self.layout(compression).header() if self.columns else b""
        return _CsvFile(self, file, compression)

    def layout(self, compression: str | None) -> CsvLayout:
        return CsvLayout(self.columns, self.delimiter, compression, self.origin, self._format.excel)


class _CsvFile(StreamFile):
    """It is rewritten at the end if columns were added after its header."""

    def __init__(self, encoder: _CsvEncoder, file: BinaryIO, compression: str | None) -> None:
        super().__init__(encoder, file, compression)
        self._file = file
        self._widths = {len(encoder.columns)}

    def write(self, data: tuple[bytes, int]) -> None:
        lines, width = data
        if not width:
            raise OutputError("write_csv got rows with no columns; name them with columns=")
        self._widths.add(width)
        super().write(lines)

    def close(self) -> CsvLayout:
        layout = super().close()
        assert isinstance(layout, CsvLayout)
        if self._widths != {len(layout.columns)}:
            with moved_aside(self._file) as source:
                layout.conform(source, self._file, layout.names())
        return layout
