"""Keep a spreadsheet from taking the text of a CSV file for a formula."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

#: What opens a formula, also in its full-width form.
_SIGN = r"[-+=@\uff0d\uff0b\uff1d\uff20]"
_NEGATIVE_NUMBER = r"-\d++(?:[.,]\d++)?(?:[eE][-+]?\d++)?\Z"


@cache
def _formula_starts(delimiter: str) -> re.Pattern[str]:
    """A spreadsheet that expects another delimiter ignores the quotes, and cuts cells elsewhere."""
    cuts = ",;\t\r\n".replace(delimiter, "")
    padding = rf'(?:[^\S{cuts}]|")*+'
    return re.compile(rf"(?<![^{cuts}])(?={padding}{_SIGN})(?!{_NEGATIVE_NUMBER})")


def escaped(rows: Sequence[Sequence[Any]], delimiter: str) -> list[list[str]]:
    """The cells as text, with an apostrophe before each formula. Doing it twice changes nothing."""
    escape = _formula_starts(delimiter).sub
    return [["" if cell is None else escape("'", str(cell)) for cell in row] for row in rows]
