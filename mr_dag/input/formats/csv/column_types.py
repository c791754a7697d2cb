"""Give the columns of a CSV file the types that the user named."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date
from typing import Any

import pyarrow as pa

from mr_dag.input.formats.csv.notation import TWO_READINGS, Convert, Notation, UnreadableError
from mr_dag.records import compute as pc
from mr_dag.records.to_python import to_list

type Column = pa.Array | list[Any]

ARROW: dict[Any, pa.DataType] = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    date: pa.date32(),
    bool: pa.bool_(),
}
#: Arrow takes hexadecimal, ``nan(1)`` and the year 0, all of which Python refuses.
_ONLY_ARROW: dict[Any, list[bytes]] = {int: [b"x", b"X"], float: [b"("], date: [b"0000-"]}


def as_list(column: Column) -> list[Any]:
    return column if isinstance(column, list) else to_list(column)


def as_arrow(column: Column, kind: Convert) -> Column:
    """A list stays one if no fixed Arrow type holds its values."""
    if isinstance(column, list) and kind in ARROW:
        with suppress(OverflowError, UnicodeEncodeError):
            return pa.array(column, ARROW[kind])
    return column


def constant_like(other: Column, value: Any, kind: Convert) -> Column:
    """``value`` for each row of ``other``, in Arrow if ``other`` is."""
    one = [value] if isinstance(other, list) else as_arrow([value], kind)
    return one * len(other) if isinstance(one, list) else pa.repeat(one[0], len(other))


def with_nulls(column: Column, markers: frozenset[str]) -> Column:
    if isinstance(column, list):
        return [None if field in markers else field for field in column]
    return pc.if_else(pc.is_in(column, pa.array(markers, pa.string())), None, column)


def typed(
    column: Column, kind: Convert, notation: Notation, fault: Callable[[int, str], object]
) -> Column:
    """What ``kind`` makes of each field. An empty one is null, and so is one given to ``fault``."""
    if kind in _ONLY_ARROW and notation.is_pythons(kind) and not isinstance(column, list):
        text = column.buffers()[2].to_pybytes()
        is_ambiguous = (
            notation.has_ambiguous_point(kind)
            and pc.match_substring_regex(column, f"^{TWO_READINGS.pattern}$").true_count
        )
        if not is_ambiguous and not any(mark in text for mark in _ONLY_ARROW[kind]):
            filled = pc.binary_length(column).cast(pa.bool_())
            present = column if filled.false_count == 0 else pc.if_else(filled, column, None)
            with suppress(pa.ArrowInvalid):
                return present.cast(ARROW[kind])
    parse = notation.parser(kind)
    values = []
    for row, field in enumerate(as_list(column)):
        try:
            values.append(parse(field) if field else None)
        except OSError, MemoryError:
            raise
        except Exception as error:  # The function may be the user's.
            try:
                values.append(notation.second_try(kind, field, error))
            except UnreadableError as unreadable:
                values.append(None)
                fault(row, f"holds {field[:80]!r}, {unreadable}")
    return values
