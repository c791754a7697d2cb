"""Read the top of a CSV file: its delimiter, its columns and where its rows begin."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, tee
from typing import NamedTuple

from mr_dag.errors import InputError
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.formats.chunks import ByteChunks
from mr_dag.input.formats.csv.dialect import QUOTING_HINTS, Dialect
from mr_dag.input.formats.encoding import Encoding
from mr_dag.input.formats.record_boundaries import Lines
from mr_dag.input.limits import KB, LINES_TO_HEADER, LONGEST_CSV_ROW, MB
from mr_dag.storage.paths import Piece

DELIMITERS = ",;\t|"
TITLE = "If there is a title above the header, pass skip_rows="
#: ``#`` and ``#id`` are names of columns. ``# made by`` is more likely a comment.
_LIKE_A_COMMENT = re.compile(r"#(?![\w.-]*(?:[,;\t|\r\n]|\Z))")


class Header(NamedTuple):
    dialect: Dialect
    names: tuple[str, ...]
    #: Fields in a row. Spreadsheets add empty columns after those that have names.
    width: int
    #: The offset after the header.
    end: int


class _Line(NamedTuple):
    text: str
    decoded: bool
    number: int
    start: int
    end: int


@dataclass(frozen=True)
class HeaderSearch:
    """Finds the header of one file."""

    handle: InputFile
    encoding: Encoding
    dialect: Dialect
    skip_rows: int | None
    names: Sequence[str] | None
    #: Named in an option, such as ``types``. A column that differs in case or spaces is renamed.
    typed: Collection[str]
    #: Those of them that only the header can supply, so that a line without them is a title.
    required: Collection[str]

    def find(self) -> Header | None:
        """``None`` for a file with no rows at all."""
        # The limit is global, and its default is below that on a row.
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CSV_ROW))
        titles: list[_TitleError] = []
        tries = LINES_TO_HEADER if self.required and not self.names else 1
        for dialect, first, below in islice(self._candidates(), tries):
            try:
                header = self._named(self._parse(dialect, first, below), first)
            except _TitleError as title:
                titles.append(title)
                continue
            # Below two lines that are as wide, this is data whose values happen to be those names.
            if sum(title.width >= len(header.names) > 1 for title in titles) < 2:
                return header
        if titles:
            raise InputError(str(titles[0]))
        return None

    def _candidates(self) -> Iterator[tuple[Dialect, _Line, Iterator[_Line]]]:
        """Each line with content, and the lines below it."""
        dialect, lines, top = self.dialect, self._lines(), True
        blank = (dialect.delimiter or DELIMITERS) + " \r\n"
        while line := next(lines, None):
            if not line.text.strip(blank) or line.text[0] == dialect.comment:
                continue
            if top and (declared := re.fullmatch(r"sep=([ -~\t])[\r\n]*", line.text)):  # Excel's
                dialect = dialect._replace(delimiter=dialect.delimiter or declared[1])
            else:
                lines, below = tee(lines)
                yield dialect, line, below
            top = False

    def _lines(self) -> Iterator[_Line]:
        number, file = 0, self.handle.file
        whole = Piece(file, 0, file.size)
        for chunk in ByteChunks(self.handle, whole, _HeaderLines(), self.encoding, 4 * KB):
            at = chunk.offset
            for line in chunk.data.splitlines(keepends=True):
                number += 1
                if number > (self.skip_rows or 0):
                    try:
                        text, decoded = self.encoding.decode(line), True
                    except UnicodeDecodeError:
                        text, decoded = line.decode(self.encoding.codec, "replace"), False
                    yield _Line(text, decoded, number, at, at + len(line))
                at += len(line)

    def _parse(self, dialect: Dialect, first: _Line, below: Iterator[_Line]) -> Header:
        where = self._where(first)
        row = _whole_row(dialect, first, below, where)
        text = "".join(line.text for line in row)
        if not self.names:
            if "\0" in text or not all(line.decoded for line in row):
                raise _TitleError(f"{where}: {self.encoding.advice()}.")
            if self.skip_rows is None and _LIKE_A_COMMENT.match(text):
                raise _TitleError(
                    f'{where}: this looks like a comment. Pass comment="#" to leave out such '
                    "lines, or skip_rows=0 if it is the header."
                )
        if not dialect.delimiter:
            dialect = dialect._replace(delimiter=_delimiter(dialect, text, below, where))
        if self.names:
            return Header(dialect, tuple(self.names), len(self.names), first.start)
        fields = _fields(dialect, text, where)
        if dialect.skipinitialspace is None and self._is_spaced(fields):
            dialect = dialect._replace(skipinitialspace=True)
            fields = _fields(dialect, text, where)
        width = len(fields)
        while len(fields) > 1 and not fields[-1]:
            fields.pop()
        if len(set(fields)) < len(fields):
            name, count = Counter(fields).most_common(1)[0]
            raise _TitleError(
                f"{where}: the header has {count} columns named {name!r}. Rename them, or pass "
                f"names=[...] and skip_rows={first.number}. {TITLE}."
            )
        return Header(dialect, tuple(fields), width, row[-1].end)

    def _is_spaced(self, fields: list[str]) -> bool:
        """Whether a space follows each delimiter, and ``types`` shows that it is not in a name."""
        if not all(field.startswith(" ") for field in fields[1:]):
            return False
        spaced = {_loosely(field.strip().strip(self.dialect.quote)) for field in fields[1:]}
        return any(name not in fields and _loosely(name) in spaced for name in self.typed)

    def _named(self, header: Header, first: _Line) -> Header:
        names = list(header.names)
        for name in self.typed:
            if name in names:
                continue
            alike = [n for n in names if n not in self.typed and _loosely(n) == _loosely(name)]
            if len(alike) == 1:
                names[names.index(alike[0])] = name
            elif alike:
                raise InputError(
                    f"{self._where(first)}: the column {name!r} could be "
                    f"{alike[0]!r} or {alike[1]!r}. Spell it as the header does."
                )
            elif name in self.required:
                raise _TitleError(
                    f"{self._where(first)}: columns=, types= or na_values= names the column "
                    f"{name!r}, but the header has "
                    f"{', '.join(repr(n[:80]) for n in header.names[:30])}. "
                    f"{TITLE}; to rename columns, pass names= and count the header in skip_rows.",
                    len(names),
                )
        return header._replace(names=tuple(names))

    def _where(self, line: _Line) -> str:
        return f"{self.handle.file.name}, line {line.number}"


class _TitleError(Exception):
    """A line is not the header, though one below it may be."""

    def __init__(self, message: str, width: int = 0) -> None:
        super().__init__(message)
        self.width = width


class _HeaderLines(Lines):
    limit = LONGEST_CSV_ROW


def _loosely(name: str) -> str:
    return name.strip().casefold()


@lru_cache(maxsize=64)
def _quoted(dialect: Dialect) -> re.Pattern[str]:
    """Matches a quoted value, also before the delimiter is known."""
    if not dialect.quote:
        return re.compile("(?!)")
    quote, escape = re.escape(dialect.quote), re.escape(dialect.escapechar or "")
    start = f"(?<![^{re.escape(dialect.delimiter or DELIMITERS)}])"
    start += " *" if dialect.skipinitialspace else ""
    inside = f"[^{quote}{escape}]|{quote}{quote}" + (f"|{escape}." if escape else "")
    return re.compile(rf"{start}{quote}(?:{inside})*+(?:{quote}|\Z)", re.DOTALL)


def _whole_row(dialect: Dialect, first: _Line, below: Iterator[_Line], where: str) -> list[_Line]:
    """A column's name may hold a quoted line break."""
    row, quote, unquote = [first], dialect.quote, _quoted(dialect).sub
    inside = quote in first.text and not unquote("", first.text + "\0").endswith("\0")
    while inside and (line := next(below, None)):
        row.append(line)
        inside = not unquote("", f"{quote}{line.text}\0").endswith("\0")
        if line.end - first.start > LONGEST_CSV_ROW:
            raise _TitleError(
                f"{where}: the header is longer than the limit of {LONGEST_CSV_ROW // MB} MB. "
                "Look there for a quote that is never closed."
            )
    return row


def _fields(dialect: Dialect, header: str, where: str) -> list[str]:
    try:
        return next(dialect.parse([header]))
    except csv.Error as error:
        raise _TitleError(
            f"{where}: the header's quotes are broken ({error}). {TITLE}. {QUOTING_HINTS}."
        ) from None


def _delimiter(dialect: Dialect, header: str, below: Iterator[_Line], where: str) -> str:
    unquote = _quoted(dialect).sub
    bare = unquote("", header)
    *_, (fewer, second), (most, best) = sorted((bare.count(mark), mark) for mark in DELIMITERS)
    if most > fewer:
        return best
    if most:
        raise _TitleError(
            f"{where}: the header could be cut at {best!r} or at {second!r}. Pass delimiter=."
        )
    # One column. Were this a title over a file with semicolons, no row would look ragged.
    rows = (line.text for line in islice(below, 10) if line.text[:1] != dialect.comment)
    bare = unquote("", ",".join(rows))
    for other in DELIMITERS[1:]:
        if other in bare:
            raise _TitleError(
                f"{where}: the header is one column, but the lines below it hold {other!r}. "
                f'{TITLE}; if the file has one column, pass delimiter=",".'
            )
    return ","
