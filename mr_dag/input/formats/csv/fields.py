"""Cut CSV rows into columns of text, and report the rows that do not fit the header."""

import csv
import io
from codecs import BOM_UTF8
from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.csv as arrow_csv

from mr_dag.input.base import Reading
from mr_dag.input.formats.chunks import ByteChunk
from mr_dag.input.formats.csv.column_types import Column
from mr_dag.input.formats.csv.dialect import QUOTING_HINTS
from mr_dag.input.formats.csv.header import TITLE, Header
from mr_dag.input.formats.csv.row_boundaries import CsvFraming
from mr_dag.input.formats.encoding import Encoding
from mr_dag.input.formats.record_boundaries import count_lines
from mr_dag.input.limits import WORTH_ARROW
from mr_dag.records import compute as pc


class FieldParser:
    """Turns the chunks of one file into the columns ``wanted``."""

    def __init__(
        self,
        header: Header,
        wanted: Sequence[str],
        markers: Collection[str],
        encoding: Encoding,
        reading: Reading,
    ) -> None:
        self.rows = CsvFraming(header.dialect, header.end)
        self._header = header
        self._dialect = header.dialect
        self._encoding = encoding
        self._reading = reading
        place = {name: index for index, name in enumerate(header.names)}
        self._places = [place[name] for name in wanted]
        # MySQL writes a null as \N, which must outlive the removal of escapes.
        escape = (header.dialect.escapechar or "").encode()
        self._protected = {
            raw: raw.replace(escape, 2 * escape)
            for marker in markers
            if escape and escape in (raw := marker.encode(encoding.codec, "replace"))
        }

    def is_small(self, chunk: ByteChunk) -> bool:
        return len(chunk.data) < WORTH_ARROW

    def columns(self, chunk: ByteChunk) -> list[Column]:
        data, dialect = chunk.data, self._dialect
        if dialect.comment and dialect.comment.encode() in data:
            data = b"".join(self.rows.texts(data))
        data = self._protect(data)
        # Arrow has no option for the spaces, and reads escapes in a way of its own.
        escaped = dialect.escapechar and dialect.escapechar.encode() in data
        slow = self.is_small(chunk) or escaped or dialect.skipinitialspace
        columns = (self._by_python if slow else self._by_arrow)(data) or self._row_by_row(chunk)
        # Files with tabs or bars often have no quoting, and then two stray quotes join rows.
        if (
            dialect.quoting is None
            and dialect.delimiter not in ",;"
            and dialect.quote.encode() in data
            and len(columns[0]) <= count_lines(data.rstrip(b"\r\n"))
        ):
            self._refuse_joined_rows(chunk)
        return columns

    def reject(self, chunk: ByteChunk, index: int, raw: bytes, reason: str, broken: bool) -> None:
        """Report a bad row, unless skipping it could hide the rows that a stray quote took in."""
        others = raw.rstrip(b"\r\n").splitlines()[1:]
        if others and (broken or any(map(self._could_be_a_row, others))):
            raise chunk.failure(
                index,
                f"{reason}. The record runs over {len(others) + 1:,} lines, which may be rows, so "
                "max_bad_records does not skip it. Close its quote, or turn quoting off with "
                "quoting=csv.QUOTE_NONE.",
            )
        chunk.reject(self._reading, index, raw.rstrip(b"\r\n"), reason)

    def _could_be_a_row(self, line: bytes) -> bool:
        return line.count(self._dialect.delimiter.encode()) + 1 >= len(self._header.names)

    def _refuse_joined_rows(self, chunk: ByteChunk) -> None:
        for index, raw in enumerate(self.rows.texts(chunk.data)):
            lines = raw.splitlines()
            if (
                len(lines) > 1
                and self._dialect.quote.encode() in lines[0]
                and self._could_be_a_row(lines[0])
                and self._could_be_a_row(lines[-1])
            ):
                raise chunk.failure(
                    index,
                    f"a quote joins {len(lines):,} lines that could be rows of their own. If the "
                    "file does not quote its values, pass quoting=csv.QUOTE_NONE; if it does, "
                    "pass quoting=csv.QUOTE_MINIMAL.",
                )

    def _protect(self, data: bytes) -> bytes:
        if not self._protected or not any(marker in data for marker in self._protected):
            return data
        spaces, known = b" " if self._dialect.skipinitialspace else b"", self._protected
        return self.rows.field.sub(lambda field: known.get(field[0].lstrip(spaces), field[0]), data)

    def _by_arrow(self, data: bytes) -> list[Column] | None:
        """``None`` wherever Arrow might read the rows differently from Python, or not at all."""
        header, delimiter = self._header, self._dialect.delimiter
        if data.startswith(BOM_UTF8) or not self.rows.well_quoted(data):
            return None
        unnamed = range(len(header.names), header.width)
        included = [str(place) for place in (*self._places, *unnamed)]
        try:
            if not data.isascii():
                text = data.decode(self._encoding.codec)
                data = data if self._encoding.codec == "utf-8" else text.encode()
            table = arrow_csv.read_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(
                    use_threads=False,
                    block_size=len(data) + 1,
                    column_names=list(map(str, range(header.width))),
                ),
                arrow_csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char=self._dialect.quote or False,
                    newlines_in_values=True,
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(included, pa.string()),
                    include_columns=included,
                    null_values=[],
                ),
            )
        except UnicodeDecodeError, pa.ArrowInvalid:
            return None
        columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
        if not len(table) or any(
            pc.max(pc.binary_length(column)).as_py() for column in columns[len(self._places) :]
        ):
            return None
        if not pc.min(pc.binary_length(columns[0])).as_py() and header.width > 1:
            empty = b"\n%b\n" % (delimiter.encode() * (header.width - 1))
            if empty in b"\n%b\n" % data.replace(b"\r", b"\n"):
                return None
        return columns[: len(self._places)]

    def _by_python(self, data: bytes) -> list[Column] | None:
        """``None`` unless every row is whole and has a value."""
        try:
            text = io.StringIO(data.decode(self._encoding.codec), newline="")
            rows = list(self._dialect.parse(text))
        except UnicodeDecodeError, csv.Error:
            return None
        if set(map(len, rows)) != {len(self._header.names)} or not all(map(any, rows)):
            return None
        columns = list(zip(*rows, strict=True))
        return [list(columns[place]) for place in self._places]

    def _row_by_row(self, chunk: ByteChunk) -> list[Column]:
        named, width = len(self._header.names), self._header.width
        rows, kept = [], []
        for index, raw in enumerate(self.rows.texts(chunk.data)):
            broken = False
            try:
                text = self._encoding.decode(self._protect(raw))
                fields = next(self._dialect.parse([text]))
            except UnicodeDecodeError:
                reason = self._encoding.advice()
            except csv.Error as error:
                broken, quote = True, self._dialect.quotechar
                reason = (
                    f"the quotes are broken ({error}). Inside quotes, a quote is written "
                    f"{quote}{quote}. {QUOTING_HINTS}"
                )
            else:
                if named <= len(fields) <= width and not any(fields[named:]):
                    rows.append(fields)
                    kept.append(index)
                    continue
                if not text.strip():
                    continue
                reason = (
                    f"the row has {len(fields)} fields, but the header names {named} "
                    f"(cut at {self._dialect.delimiter!r}). {self._ragged_hint(text)}"
                )
            self.reject(chunk, index, raw, reason, broken)
        chunk.kept = kept
        return [[row[place] for row in rows] for place in self._places]

    def _ragged_hint(self, row: str) -> str:
        dialect = self._dialect
        if row.startswith("#"):
            return 'If it is a comment, pass comment="#"'
        if f"{dialect.delimiter} {dialect.quotechar}" in row and not dialect.skipinitialspace:
            return "If a space follows each delimiter, pass skipinitialspace=True"
        return (
            f"{TITLE}; put quotes around a value that holds the delimiter; "
            "or allow such rows to be skipped with max_bad_records="
        )
