"""Check the options of ``read_csv``, and group them as its reader takes them."""

import csv
import re
from collections.abc import Iterable, Mapping

from mr_dag.api.arguments import flag
from mr_dag.input.formats.csv.dialect import Dialect
from mr_dag.input.formats.csv.notation import Notation

#: The texts that stand for no value: in every column, or for each column by name.
NullMarkers = str | Iterable[str] | Mapping[str, str | Iterable[str]]


def csv_dialect(
    delimiter: str | None,
    quotechar: str,
    quoting: int | None,
    escapechar: str | None,
    comment: str | None,
    skipinitialspace: bool | None,
) -> Dialect:
    # False equals QUOTE_MINIMAL, the opposite of what it says.
    known = (None, csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONE)
    if isinstance(quoting, bool) or quoting not in known:
        raise ValueError(f"quoting must be csv.QUOTE_MINIMAL or csv.QUOTE_NONE, not {quoting!r}")
    if not quotechar:
        raise ValueError("quotechar must be a character; for none, pass quoting=csv.QUOTE_NONE")
    if delimiter is not None and not re.fullmatch(r"(?![\r\n])[\x01-\x7f]", delimiter):
        raise ValueError(f"delimiter must be one ASCII character, not {delimiter!r}")
    special = {"quotechar": quotechar, "escapechar": escapechar, "comment": comment}
    for name, mark in special.items():
        if mark is not None and not re.fullmatch("[!-~]", mark):
            raise ValueError(f"{name} must be one visible ASCII character, not {mark!r}")
    if escapechar == quotechar:  # A doubled quote is always read as one.
        escapechar = None
    marks = [mark for mark in (delimiter, quotechar, escapechar, comment) if mark]
    if len(set(marks)) < len(marks):
        raise ValueError("delimiter, quotechar, escapechar and comment must differ")
    spaces = None if skipinitialspace is None else flag("skipinitialspace", skipinitialspace)
    return Dialect(delimiter or "", quotechar, quoting, escapechar, comment, spaces)


def csv_notation(decimal: str | None, thousands: str | None, dayfirst: bool | None) -> Notation:
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}')
    if thousands is not None and (not re.fullmatch(r"\W", thousands) or thousands == decimal):
        raise ValueError(f"thousands must be one mark that is not decimal, not {thousands!r}")
    return Notation(decimal, thousands, None if dayfirst is None else flag("dayfirst", dayfirst))


def null_markers(given: NullMarkers | None) -> tuple[tuple[str | None, tuple[str, ...]], ...]:
    if given is None:
        return ()
    found = []
    for column, value in given.items() if isinstance(given, Mapping) else [(None, given)]:
        one = isinstance(value, str) or not isinstance(value, Iterable)
        markers = [value] if one else list(value)
        if not all(isinstance(marker, str) for marker in markers):
            raise TypeError(f"na_values must be texts, as the file spells them, not {value!r}")
        found.append((column, tuple(sorted(map(str, markers)))))
    return tuple(found)
