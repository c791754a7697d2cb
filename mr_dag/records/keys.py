"""What a key is. Order (``sort_keys.py``) and hash (``partitioner.py``) both build on this.

Keys are equal as in a Python dict, except that all NaNs are one key, and that datetimes with a zone
are equal when their instants are: Python takes the two 1:30s of a night when the clocks go back for
one. So no key may be looked up in a dict. Keys of different kinds sort in the order of ``Kind``.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag, IntEnum
from fractions import Fraction
from functools import lru_cache
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mr_dag.errors import UserCodeError
from mr_dag.records.columns import (
    OPAQUE,
    PICKLED,
    Column,
    Ints,
    Items,
    column,
    holds_items,
    holds_tuples,
    holds_zoned,
    values_of,
)
from mr_dag.records.display import format_record

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)


class Kind(IntEnum):
    NONE = 0
    NUMBER = 1
    NAN = 2
    STR = 3
    BYTES = 4
    DATE = 5
    DATETIME = 6
    ZONED_DATETIME = 7
    TIME = 8
    DURATION = 9
    UUID = 10
    ENUM = 11
    TUPLE = 12
    ITEMS = 13


#: The canonical values of these kinds are tuples of canonical forms.
NESTED = Kind.TUPLE, Kind.ITEMS


_INTEGERS = int, np.integer, np.bool_
_EXACT = {str: Kind.STR, int: Kind.NUMBER, bytes: Kind.BYTES}


def canonical(key: Any) -> tuple[Kind, Any]:
    """A form of a key that Python compares and hashes as keys do."""
    if kind := _EXACT.get(type(key)):
        return kind, key
    if key is None:
        return Kind.NONE, 0
    if type(key) is float or type(key) is Decimal:
        return (Kind.NUMBER, key) if key == key else (Kind.NAN, 0)
    if isinstance(key, tuple):
        return Kind.ITEMS if type(key) is Items else Kind.TUPLE, tuple(map(canonical, key))
    if isinstance(key, _INTEGERS) and not isinstance(key, np.timedelta64):
        return Kind.NUMBER, int(key)
    if isinstance(key, float | np.floating | Decimal | Fraction):
        if key != key:
            return Kind.NAN, 0
        return Kind.NUMBER, key if isinstance(key, Decimal | Fraction) else float(key)
    if isinstance(key, str):
        return Kind.STR, str.__str__(key)
    if isinstance(key, bytes):
        return Kind.BYTES, bytes(key)
    if isinstance(key, datetime):
        if key != key:  # pandas' NaT
            return Kind.NAN, 0
        offset = key.utcoffset()
        micros = (key.replace(tzinfo=None) - _EPOCH - (offset or timedelta())) // _MICROSECOND
        instant = _with_nanos(micros, getattr(key, "nanosecond", 0))
        return Kind.DATETIME if offset is None else Kind.ZONED_DATETIME, instant
    if isinstance(key, date):
        return Kind.DATE, key.toordinal() - _EPOCH.toordinal()
    if isinstance(key, time) and key.tzinfo is None:
        return Kind.TIME, (datetime.combine(_EPOCH, key) - _EPOCH) // _MICROSECOND
    if isinstance(key, timedelta):
        micros = timedelta(key.days, key.seconds, key.microseconds) // _MICROSECOND
        return Kind.DURATION, _with_nanos(micros, getattr(key, "nanoseconds", 0))
    if isinstance(key, UUID):
        return Kind.UUID, key.bytes
    if isinstance(key, Enum):  # One that is also a number or a str, as in Python, is that.
        return Kind.ENUM, _member(key)
    raise UserCodeError(
        f"A key cannot be of type {type(key).__name__}: {format_record(key):.200}. Keys are None, "
        "bools, numbers, str, bytes, dates, datetimes, times of day with no zone, timedeltas, "
        "UUIDs, enums and tuples of these."
    )


def _with_nanos(micros: int, nanos: int) -> int | Fraction:
    """The classes of pandas have nanoseconds too."""
    return micros + Fraction(nanos, 1000) if nanos else micros


def _member(member: Enum) -> bytes:
    """The class, the member's place in it, and its name, with a NUL between.

    The class goes by its name, since each process has its own copy of one that a script defines.
    """
    kind = type(member)
    place = f"{member.value if isinstance(member, Flag) else _places(kind)[member.name]:x}"
    parts = kind.__qualname__, kind.__module__, f"{len(place):04x}{place}", str(member.name)
    return "\0".join(parts).encode()


@lru_cache(maxsize=1024)
def _places(kind: type[Enum]) -> dict[str, int]:
    return {name: place for place, name in enumerate(kind.__members__)}


def by_kind(keys: list[Any]) -> Iterator[tuple[Kind, list[int], list[Any]]]:
    """For each kind in order, where its keys are and their canonical values."""
    places: defaultdict[Kind, list[int]] = defaultdict(list)
    forms = list(map(canonical, keys))
    for index, (kind, _) in enumerate(forms):
        places[kind].append(index)
    for kind, indices in sorted(places.items()):
        yield kind, indices, [forms[index][1] for index in indices]


def typed(keys: Column) -> Column:
    """Keys without nulls in one of a few types, with their order and equality within the column.

    Those are int64, uint64, float64, decimals, binary, timestamps, durations, tuples, ``Items``
    and, failing those, opaque.
    """
    kind, types = keys.type, pa.types
    if types.is_string(kind) or types.is_binary(kind):
        return keys.view(pa.binary())
    if kind == pa.uuid():
        return keys.storage.cast(pa.binary())
    if types.is_time(kind):
        # Python's times have no nanoseconds, so in a key those count for nothing.
        return keys.cast(pa.time64("us"), safe=False).view(pa.int64())
    if types.is_fixed_size_binary(kind):
        return keys.cast(pa.binary())
    if types.is_date(kind):
        return keys.cast(pa.date32(), safe=False).view(pa.int32()).cast(pa.int64())
    if types.is_boolean(kind) or (types.is_integer(kind) and not types.is_uint64(kind)):
        return keys.cast(pa.int64())
    if types.is_floating(kind):
        return keys.cast(pa.float64())
    if types.is_temporal(kind) and not types.is_interval(kind):
        return keys
    if types.is_decimal(kind):
        return keys if kind.bit_width >= 128 else keys.cast(pa.decimal128(38, kind.scale))
    if types.is_uint64(kind) or holds_tuples(kind) or holds_items(kind) or kind in OPAQUE:
        return keys
    if holds_zoned(kind):
        return keys.field(0)
    values = values_of(keys)
    for key in values:
        canonical(key)  # refuses a list or a dict
    return typed(column(values))


def loaded(keys: Column) -> tuple[Ints, list[Any]]:
    """For an opaque column, the number of each row's key, and those keys. Some may be equal."""
    encoded = keys.field(0).dictionary_encode()
    uniques = pa.StructArray.from_arrays([encoded.dictionary], keys.type.names)
    return encoded.indices.to_numpy(), values_of(uniques)


def has_none(keys: Column) -> NDArray[np.bool_]:
    """Which keys are ``None`` or hold one. They match nothing in a join."""
    found: NDArray[np.bool_] = keys.is_null().to_numpy(zero_copy_only=False)
    if holds_tuples(keys.type):
        for field in keys.flatten():
            found |= has_none(field)
    elif keys.type == PICKLED:
        found |= np.fromiter(map(_holds_none, values_of(keys)), bool, len(keys))
    return found


def _holds_none(key: Any) -> bool:
    return key is None or (isinstance(key, tuple) and any(map(_holds_none, key)))


def kind_names(keys: Column) -> set[str]:
    """The kinds of keys in a column without nulls, such as ``str`` or ``(number, date)``."""
    mixed = "pickle" in str(keys.type)
    return {_name(*canonical(key)) for key in values_of(keys if mixed else keys[:1])}


def _name(kind: Kind, value: Any) -> str:
    if kind is Kind.TUPLE:
        return f"({', '.join(_name(*part) for part in value)})"
    if kind is Kind.ENUM:
        name, *_ = value.decode().split("\0")
        return f"enum {name}"
    return (Kind.NUMBER if kind is Kind.NAN else kind).name.lower()
