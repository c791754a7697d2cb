"""Bind filters to a schema: convert each filter value to a value of its column's type.

Python, Arrow and PyIceberg each have their own rules for comparing values of different types.
After binding, none of those rules applies, so every level of pruning agrees with the row filter.
"""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
from pyarrow import types

from mr_dag.input.formats.parquet.filters import Alternatives, Condition, get_value_type
from mr_dag.records.time_units import TICKS_PER_SECOND
from mr_dag.storage.hive import parse

_NANOSECONDS_PER_DAY = 86_400 * 10**9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
#: Every column's range lies within these powers of ten. They limit the size of a ``Fraction``.
_MAX_EXPONENT = 400


class _NoFloor(Enum):
    """The filter value is outside the range of the column's type."""

    BELOW = ">"
    ABOVE = "<"
    NAN = "nan"


def bind_filters(filters: Alternatives, column_types: Mapping[str, pa.DataType]) -> Alternatives:
    """Bind the conditions on the columns in ``column_types``. Binding twice changes nothing.

    Raises ``TypeError`` if a value cannot be compared with its column.
    """
    return tuple(
        tuple(
            _bind_condition(condition, column_types[condition[0]])
            if condition[0] in column_types
            else condition
            for condition in group
        )
        for group in filters
    )


def _bind_condition(condition: Condition, column_type: pa.DataType) -> Condition:
    column, operator, operand = condition
    data_type = get_value_type(column_type)

    def convert(value: Any) -> tuple[Any, bool]:
        try:
            return _convert_value(value, data_type)
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(
                f"{column} is {column_type}, which cannot be compared with {value!r}: {error}"
            ) from None

    if operator in ("in", "not in"):
        pairs = ((None, True) if value is None else convert(value) for value in operand)
        return column, operator, tuple(value for value, is_exact in pairs if is_exact)
    is_temporal = types.is_date(data_type) or types.is_timestamp(data_type)
    if is_temporal and operator in ("<", ">=") and isinstance(operand, str):
        # A year or a month stands for its first day.
        operand = f"{operand}-01-01"[:10] if re.fullmatch(r"\d{4}(-\d\d)?", operand) else operand
    floor, is_exact = convert(operand)
    if is_exact:
        return column, operator, floor
    if operator == "!=" or (isinstance(floor, _NoFloor) and operator[0] == floor.value):
        return column, "not in", (None,)
    if operator[0] == "=" or isinstance(floor, _NoFloor):
        return column, "in", ()
    return column, "<=" if operator[0] == "<" else ">", floor


def _convert_value(value: Any, data_type: pa.DataType) -> tuple[Any, bool]:
    """The greatest value of ``data_type`` that is at most ``value``, and whether they are equal."""
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    if types.is_null(data_type):
        return _NoFloor.NAN, False
    if types.is_integer(data_type) or types.is_decimal(data_type):
        return _convert_exact_number(_parse_number(value), data_type)
    if types.is_floating(data_type):
        return _convert_float(_parse_number(value), data_type)
    if types.is_temporal(data_type):
        return _convert_temporal(value, data_type)
    if data_type == pa.uuid():
        with suppress(ValueError, TypeError):
            return UUID(bytes=value) if isinstance(value, bytes) else UUID(str(value)), True
        raise TypeError("pass a uuid.UUID, or its 32 hexadecimal digits as a str")
    if types.is_boolean(data_type):
        flag = parse(value, "bool") if isinstance(value, str) else value
        if flag not in (False, True):
            raise TypeError("pass True or False")
        return bool(flag), True
    if types.is_string(data_type) or types.is_large_string(data_type):
        if not isinstance(value, str | bytes):
            raise TypeError("pass a str")
        return value.decode() if isinstance(value, bytes) else str.__str__(value), True
    if types.is_binary(data_type) or types.is_large_binary(data_type):
        value = value.bytes if isinstance(value, UUID) else value
        if not isinstance(value, str | bytes | bytearray):
            raise TypeError("pass bytes")
        return value.encode() if isinstance(value, str) else bytes(value), True
    raise TypeError('only "in" and "not in" with [None] apply to it; use Dataset.filter')


def _parse_number(value: Any) -> Any:
    """An ``int``, a ``Decimal``, or a float of Python or NumPy."""
    number = parse(value, "Decimal") if isinstance(value, str) else value
    if isinstance(number, int | np.integer):
        return int(number)
    if not isinstance(number, float | Decimal | np.floating):
        raise TypeError("pass an int, a float or a Decimal")
    return number


def _convert_exact_number(number: Any, data_type: pa.DataType) -> tuple[Any, bool]:
    is_decimal = types.is_decimal(data_type)
    if is_decimal:
        scale, maximum = data_type.scale, 10**data_type.precision - 1
        minimum = -maximum
    else:
        scale, bits = 0, data_type.bit_width - types.is_signed_integer(data_type)
        minimum, maximum = -types.is_signed_integer(data_type) << bits, (1 << bits) - 1
    if not isinstance(number, int):
        # The float 19.99 stands for the decimal that it prints as, not for its binary value.
        number = Decimal(str(number) if is_decimal or type(number) is Decimal else float(number))
        if number.is_nan():
            return _NoFloor.NAN, False
        if number.is_infinite() or (number and abs(number.adjusted()) > _MAX_EXPONENT):
            exponent = -_MAX_EXPONENT if number.adjusted() < 0 else _MAX_EXPONENT
            number = Decimal(f"1e{exponent}").copy_sign(number)
        number = Fraction(number)
    scaled = number * Fraction(10) ** scale if scale else number
    if not minimum <= scaled <= maximum:
        return _NoFloor.BELOW if scaled < minimum else _NoFloor.ABOVE, False
    floor = math.floor(scaled)
    return Decimal(f"{floor}e{-scale}") if is_decimal else floor, floor == scaled


def _convert_float(number: Any, data_type: pa.DataType) -> tuple[float, bool]:
    """``number`` is rounded to the column's precision, as it would have been when written."""
    numpy_type = np.dtype(f"f{data_type.byte_width}").type
    exact = Decimal(number) if isinstance(number, int) else number
    with np.errstate(over="ignore"):
        rounded = float(numpy_type(float(exact)))
    if math.isinf(rounded) and exact != rounded:
        return float(np.finfo(numpy_type).max) if rounded > 0 else rounded, False
    return rounded, True


def _convert_temporal(value: Any, data_type: pa.DataType) -> tuple[Any, bool]:
    if types.is_duration(data_type):
        nanoseconds = _get_duration_nanoseconds(value)
    elif types.is_time(data_type):
        nanoseconds = _get_time_nanoseconds(value)
    else:
        nanoseconds = _get_epoch_nanoseconds(value, data_type)
    if types.is_date(data_type):
        floor, remainder = divmod(nanoseconds, _NANOSECONDS_PER_DAY)
        return _EPOCH.date() + timedelta(floor), not remainder
    floor, remainder = divmod(nanoseconds, 10**9 // TICKS_PER_SECOND[data_type.unit])
    if not -(2**63) < floor < 2**63:
        return _NoFloor.BELOW if floor < 0 else _NoFloor.ABOVE, False
    if getattr(data_type, "tz", None):  # Within one zone, Python compares clock times.
        data_type = pa.timestamp(data_type.unit, "UTC")
    return pa.scalar(floor, data_type).as_py(), not remainder


def _get_duration_nanoseconds(value: Any) -> int:
    if isinstance(value, np.timedelta64):
        return int(value.astype("m8[ns]").astype(np.int64))
    if not isinstance(value, timedelta):
        raise TypeError("pass a timedelta")
    microseconds = (value.days * 86_400 + value.seconds) * 10**6 + value.microseconds
    return microseconds * 1000 + int(getattr(value, "nanoseconds", 0))  # pandas.Timedelta


def _get_time_nanoseconds(value: Any) -> int:
    clock = value
    with suppress(ValueError):
        clock = time.fromisoformat(value) if isinstance(value, str) else value
    if not isinstance(clock, time) or clock.tzinfo:
        raise TypeError('pass a time with no tzinfo, or text such as "09:30:00"')
    elapsed = datetime.combine(_EPOCH, clock, UTC) - _EPOCH
    return _get_duration_nanoseconds(elapsed) + _get_extra_nanoseconds(value)


def _get_epoch_nanoseconds(value: Any, data_type: pa.DataType) -> int:
    """A date, and text with no UTC offset, are in UTC if the column has a time zone."""
    moment = value = str(value) if isinstance(value, np.datetime64) else value
    if isinstance(value, str):
        with suppress(ValueError):
            moment = datetime.fromisoformat(value)
    elif isinstance(value, date) and not isinstance(value, datetime):
        moment = datetime(value.year, value.month, value.day)
    if not isinstance(moment, datetime):
        raise TypeError('pass a date, a datetime, or ISO 8601 text such as "2026-03-02"')
    has_offset = moment.utcoffset() is not None
    if types.is_timestamp(data_type):
        if has_offset and not data_type.tz:
            raise TypeError("the column has no time zone, so pass a value with no UTC offset")
        if not has_offset and data_type.tz and isinstance(value, datetime):
            raise TypeError("the column has a time zone, so pass a datetime with tzinfo=UTC")
    elapsed = moment - (_EPOCH if has_offset else _EPOCH.replace(tzinfo=None))
    return _get_duration_nanoseconds(elapsed) + _get_extra_nanoseconds(value)


def _get_extra_nanoseconds(value: Any) -> int:
    """The digits of text after the microseconds, which ``fromisoformat`` drops."""
    match = re.search(r"[.,]\d{6}(\d{1,3})", value) if isinstance(value, str) else None
    return int(match[1].ljust(3, "0")) if match else 0
