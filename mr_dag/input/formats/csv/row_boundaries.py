"""Where CSV rows end, exactly, from any byte of a file.

Take the quotes in runs. An even run changes nothing: it is an empty field or escaped quotes. An
odd run after a separator opens a quoted field, or closes one. An odd run after any other byte
closes a field, or is a plain character as in ``5" nails``, and either way what follows it is
outside quotes. So the state at any byte comes from looking back to the last run of that kind.
"""

import re
from collections import deque
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate

import numpy as np

from mr_dag.input.files.input_file import InputFile
from mr_dag.input.formats.csv.dialect import Dialect
from mr_dag.input.formats.record_boundaries import Lines
from mr_dag.input.limits import KB, LONGEST_CSV_ROW, MB


class CsvFraming(Lines):
    """Records end at the line breaks outside quotes. The first starts at the offset ``begin``."""

    limit = LONGEST_CSV_ROW
    hint = "Look there for a quote that is never closed."

    def __init__(self, dialect: Dialect, begin: int) -> None:
        self._dialect = dialect
        self._begin = begin
        self._delimiter = dialect.delimiter.encode()
        self._quote = dialect.quote.encode()
        self._escape = (dialect.escapechar or "").encode()
        self._comment = (dialect.comment or "").encode()
        self._space = b" " if dialect.skipinitialspace else b""
        self._blank = self._delimiter + b"\r\n" + self._space

    @cached_property
    def _separates(self) -> np.ndarray:
        table = np.zeros(256, bool)
        table[list(self._delimiter + b"\r\n")] = True
        return table

    @cached_property
    def field(self) -> re.Pattern[bytes]:
        """Matches a field as it is written, broken or not."""
        quote, escape, delimiter = map(re.escape, (self._quote, self._escape, self._delimiter))
        escaped = rb"|%b.?" % escape if escape else b""
        pattern = b" *+" if self._space else b""
        if quote:
            inside = rb"(?:[^%b%b]++|%b%b%b)*+" % (quote, escape, quote, quote, escaped)
            pattern += rb"(?:%b%b(?:%b|\Z))?+" % (quote, inside, quote)
        bare = rb"[^\r\n%b%b]" % (delimiter, escape)
        pattern += rb"(?:%b++%b)*+" % (bare, escaped) if escape else bare + b"*+"
        return re.compile(pattern, re.DOTALL)

    @cached_property
    def _row(self) -> re.Pattern[bytes]:
        field = self.field.pattern
        row = rb"%b(?:%b%b)*+" % (field, re.escape(self._delimiter), field)
        if self._comment:
            row = rb"%b[^\r\n]*+|%b" % (re.escape(self._comment), row)
        return re.compile(rb"(?!\Z)(?:%b)(\r\n?|\n|\Z)" % row, re.DOTALL)

    def first_end(self, data: bytes | bytearray) -> int:
        return _whole(self._row.match(data))

    def last_end(self, data: bytes | bytearray) -> int:
        end = super().last_end(data)
        if not self._may_span_lines(data):
            return end
        if not self._dialect.can_cut:
            return max(map(_whole, deque(self._row.finditer(data), maxlen=2)))
        while end and (quote := self._open_quote(lambda a, b: bytes(data[a:b]), end)) >= 0:
            end = super().last_end(data[: quote + 1])
        return end

    def starts(self, data: bytes) -> list[int]:
        rows = self._all(data)
        starts = accumulate(map(len, rows), initial=0)
        return [at for at, row in zip(starts, rows, strict=False) if self._is_record(row)]

    def texts(self, data: bytes) -> list[bytes]:
        """The records, each with its line end."""
        return list(filter(self._is_record, self._all(data)))

    def _is_record(self, row: bytes) -> bool:
        """A comment is not one, nor is a row with nothing but delimiters."""
        return bool(row.strip(self._blank)) and row[:1] != self._comment

    def _may_span_lines(self, data: bytes | bytearray) -> bool:
        return any(mark and mark in data for mark in (self._quote, self._escape))

    def _all(self, data: bytes) -> list[bytes]:
        if not self._may_span_lines(data):
            return data.splitlines(keepends=True)
        return [row[0] for row in self._row.finditer(data)]

    def start_at(self, handle: InputFile, start: int, end: int) -> int:
        at, begin = Lines().start_at(handle, start, end), self._begin
        if (
            at >= end
            or not self._quote
            or self._open_quote(lambda a, b: handle.read(begin + a, begin + b), at - begin) < 0
        ):
            return at
        return self.skip(handle, self._quote, at, end)

    def well_quoted(self, data: bytes) -> bool:
        """Whether quotes only enclose whole fields, as RFC 4180 has it. Parsers agree on that."""
        if not self._quote or self._quote not in data:
            return True
        quote = ord(self._quote)
        padded = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        quotes = np.flatnonzero(padded == quote)
        beside = np.concatenate([padded[quotes[::2] - 1], padded[quotes[1::2] + 1]])
        return not len(quotes) % 2 and bool((self._separates[beside] | (beside == quote)).all())

    def _open_quote(self, read: Callable[[int, int], bytes], end: int) -> int:
        """Where the quoted field around ``end``, the offset after a line break, opens; or -1."""
        latest, toggles = -1, 0
        at, step = end, KB // 2
        carried = b""
        # A field that was opened further back than the limit fails the split in which it starts.
        while at and (latest >= 0 or end - at <= self.limit) and len(carried) <= self.limit:
            base = max(0, at - step)
            window = read(base, at) + carried
            at, step = base, min(8 * step, 4 * MB)
            if not base:
                window, base = b"\n" + window, -1
            # A run at the start, or the spaces before one, may go on in the next window.
            rest = window.lstrip(self._quote + self._space)
            carried = window[: len(window) - len(rest)]
            if self._quote not in rest:
                continue
            runs, toggling = self._odd_runs(rest)
            if latest < 0 and len(runs):
                latest = base + len(carried) + int(runs[-1])
            resets = np.flatnonzero(~toggling)
            if len(resets):
                toggles += len(runs) - 1 - int(resets[-1])
                break
            toggles += len(runs)
        return latest if toggles % 2 else -1

    def _odd_runs(self, window: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Where each odd run starts, and whether a separator comes before it."""
        data = np.frombuffer(window + b"\n", np.uint8)
        quoted = data == ord(self._quote)
        edges = np.flatnonzero(quoted[1:] != quoted[:-1]) + 1
        starts, ends = edges[::2], edges[1::2]
        starts = starts[(ends - starts) % 2 == 1]
        before = starts - 1
        if self._space and self._space != self._delimiter:
            solid = np.flatnonzero(data != ord(self._space))
            before = solid[np.searchsorted(solid, starts) - 1]
        return starts, self._separates[data[before]]


def _whole(row: re.Match[bytes] | None) -> int:
    """The offset after a row, or 0 if more bytes could move it."""
    if not row or not row[1] or (row[1] == b"\r" and row.end() == len(row.string)):
        return 0
    return row.end()
