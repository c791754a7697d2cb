"""How the fields of a CSV file are delimited, quoted and escaped."""

import csv
from collections.abc import Iterable, Iterator
from typing import NamedTuple

QUOTING_HINTS = (
    "If the file does not quote its values, pass quoting=csv.QUOTE_NONE; "
    'if it writes a quote as \\", pass escapechar="\\\\"'
)


class Dialect(NamedTuple):
    """The options of ``read_csv`` that shape a row, under their names in pandas."""

    #: Empty until a file's header has settled it.
    delimiter: str = ""
    quotechar: str = '"'
    #: ``None`` if the user has not said whether the file quotes its values.
    quoting: int | None = None
    escapechar: str | None = None
    comment: str | None = None
    skipinitialspace: bool | None = None

    @property
    def quote(self) -> str:
        """Empty if quoting is off."""
        return "" if self.quoting == csv.QUOTE_NONE else self.quotechar

    @property
    def can_cut(self) -> bool:
        """Whether the quotes alone tell where rows end. Escapes and comments can disarm one."""
        return not self.escapechar and not (self.comment and self.quote)

    def parse(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escapechar,
            skipinitialspace=bool(self.skipinitialspace),
            strict=True,
        )
