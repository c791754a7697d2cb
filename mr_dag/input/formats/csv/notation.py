"""Read numbers, dates and times as people write them, and refuse those that have two readings."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

Convert = Callable[[str], Any]

_TRUTH = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0"], False),
}
_STANDARD: dict[Any, Convert] = {
    bool: lambda text: _TRUTH[text.strip().lower()],
    date: lambda text: date.fromisoformat(text.strip()),
    time: lambda text: time.fromisoformat(text.strip()),
    datetime: lambda text: datetime.fromisoformat(text.strip()),
}
_NUMBERS = (int, float, Decimal)

#: The mark could be a decimal one, or stand between thousands.
TWO_READINGS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
#: Not ``1.234,5``: in its file ``1.234`` is over a thousand, and would be misread unnoticed.
_PLAINLY_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?:(?:,\d{3})+(?:\.\d+)?|(?:\s\d{3})+(?:[.,]\d+)?)"
)
_MARKED_NUMBER = re.compile(r"[-+]?\d*(?:[.,'\u2019\s]\d+)+")

# Not ``calendar.month_name``, which follows each host's locale.
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTHS = {name[:n]: m for m, name in enumerate(_MONTH_NAMES, 1) for n in (3, 4, len(name))}
_DATE = re.compile(r"(\d+|[a-z]+)[-/., ]+(\d+|[a-z]+)[-/., ]+(\d+)(?:[t, ]+(.+))?", re.IGNORECASE)
_CLOCK = re.compile(r"(\d\d?)(:[\d:.]+)\s*(?:([ap])m)?\s*(.*)", re.IGNORECASE)


class UnreadableError(Exception):
    """Its text goes on from "column 'a' holds '1,234',", and says what to do."""


class Notation(NamedTuple):
    """How a file writes numbers and dates. Each ``None`` is an option that was not given."""

    decimal: str | None = None
    thousands: str | None = None
    dayfirst: bool | None = None
    #: Spreadsheets put semicolons between fields where the comma is the decimal mark.
    semicolons: bool = False

    def is_pythons(self, kind: Convert) -> bool:
        """Whether a field that Python's own parser takes means what that makes of it."""
        return kind not in _NUMBERS or (self.decimal != "," and self.thousands != ".")

    def has_ambiguous_point(self, kind: Convert) -> bool:
        """Whether ``1,50`` is read as 1.5 by default, so that ``1.234`` may be over a thousand."""
        return self.semicolons and kind in (float, Decimal) and not (self.decimal or self.thousands)

    def parser(self, kind: Convert) -> Convert:
        """Reads the usual spelling quickly. What it refuses goes to ``second_try``."""
        if self.has_ambiguous_point(kind):
            return partial(_parse_unambiguous, kind)
        return _STANDARD.get(kind, kind) if self.is_pythons(kind) else partial(self._number, kind)

    def second_try(self, kind: Any, field: str, error: Exception) -> Any:
        text = field.strip()
        if not text and (kind in _NUMBERS or kind in _STANDARD):
            return None
        with suppress(ValueError, ArithmeticError):
            if kind in _NUMBERS:
                return self._number(kind, text)
            if kind is time:
                return _time(text)
            if kind is datetime:
                return self._moment(text)
            if kind is date and (moment := self._moment(text)).timetz() == time():
                return moment.date()
        if (
            kind in _NUMBERS
            and TWO_READINGS.fullmatch(text)
            and not (self.decimal or self.thousands)
        ):
            mark = text[-4]
            raise UnreadableError(
                f"in which {mark!r} may be the decimal mark or the thousands separator. "
                f'Pass thousands="{mark}" or decimal="{mark}"'
            )
        hint = "If it stands for no value, name it in na_values=; or give"
        if kind in _NUMBERS and _MARKED_NUMBER.fullmatch(text):
            hint = 'Name its marks, such as thousands="," or decimal=","; or give'
        raise UnreadableError(
            f"which {getattr(kind, '__name__', kind)} does not take ({type(error).__name__}). "
            f"{hint} types= a function that reads it"
        )

    def _number(self, kind: Convert, text: str) -> Any:
        text = text.strip().replace("\u2212", "-")  # The typographer's minus.
        decimal = self.decimal or ("," if self.thousands == "." else ".")
        if self.thousands:
            # Only between groups of three, so that 1,5 does not become 15.
            mark = r"\s" if self.thousands.isspace() else re.escape(self.thousands)
            if grouped := re.match(rf"[-+]?[1-9]\d{{0,2}}(?:{mark}\d{{3}})+(?!\d)", text):
                text = re.sub(mark, "", grouped[0]) + text[grouped.end() :]
        elif not self.decimal:
            if TWO_READINGS.fullmatch(text):
                raise ValueError(text)
            if _PLAINLY_GROUPED.fullmatch(text):
                text = re.sub(r"\s" if re.search(r"\s", text) else ",", "", text)
            decimal = "," if self.semicolons and "," in text else "."
        if decimal == ",":
            if "." in text:
                raise ValueError(text)
            text = text.replace(",", ".")
        return kind(re.sub(r"\.0+$", "", text) if kind is int else text)

    def _moment(self, text: str) -> datetime:
        if not (found := _DATE.fullmatch(text)):
            raise ValueError(text)
        first, second, third, clock = found.groups()
        if len(first) == 4 and first.isdigit():
            year, month, day = first, second, third
        elif len(third) != 4:  # The century would be a guess.
            raise ValueError(text)
        elif first.isdigit() and second.isdigit() and self.dayfirst is None:
            # 13/02/2026 too, or skipping bad records would drop just the first 12 days of a month.
            raise UnreadableError(
                "and either the day or the month may come first. "
                "Pass dayfirst=True or dayfirst=False"
            )
        elif first.isdigit() and (self.dayfirst or second.isalpha()):
            day, month, year = first, second, third
        else:
            month, day, year = first, second, third
        number = _MONTHS.get(month.lower()) or int(month)
        return datetime.combine(date(int(year), number, int(day)), _time(clock or "0:00"))


def _parse_unambiguous(convert: Convert, text: str) -> Any:
    if TWO_READINGS.fullmatch(text.strip()):
        raise ValueError(text)
    return convert(text)


def _time(text: str) -> time:
    """ISO 8601, but the hour may have one digit, and AM or PM may follow."""
    if not (found := _CLOCK.fullmatch(text)):
        raise ValueError(text)
    hour, rest, half, zone = int(found[1]), found[2], found[3], found[4]
    if half:
        if not 1 <= hour <= 12:
            raise ValueError(text)
        hour = hour % 12 + 12 * (half in "pP")
    return time.fromisoformat(f"{hour:02}{rest}{'Z' if zone == 'UTC' else zone}")
