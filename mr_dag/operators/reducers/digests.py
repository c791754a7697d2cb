"""Hash keys to 64 bits, so that unequal keys collide only by chance.

The partitioner's hash is quicker, but lets keys of different kinds collide, such as ``"a"`` and
``b"a"``, or ``None`` and 0. That would make a count wrong.
"""

from collections import defaultdict
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from mr_dag.records.columns import OPAQUE, Column, column, holds_tuples, holds_zoned, values_of
from mr_dag.records.keys import Kind, canonical, loaded, typed
from mr_dag.records.string_kernels import Words, words_of
from mr_dag.records.time_units import TICKS_PER_SECOND
from mr_dag.shuffle.partitioner import mixed


def digests(keys: Column) -> Words:
    """The same for equal keys, whatever column they are in."""
    if keys.null_count or not len(keys):
        found = np.zeros(len(keys), np.uint64)
        if keys.null_count < len(keys):
            found[keys.is_valid().to_numpy(zero_copy_only=False)] = digests(keys.drop_null())
        return found
    kind, types = keys.type, pa.types
    if types.is_date(kind):
        return _chained(Kind.DATE, keys.cast(pa.date32()).view(pa.int32()).to_numpy())
    if types.is_uint64(kind):
        numbers = keys.to_numpy()
        return _chained(Kind.NUMBER, numbers >> np.uint64(63), numbers)
    if types.is_decimal(kind):  # Only Python can take them apart, so do each once.
        encoded = typed(keys).dictionary_encode()
        return digests(column(values_of(encoded.dictionary))).take(np.asarray(encoded.indices))
    keys = typed(keys)
    if types.is_time(kind):
        return _chained(Kind.TIME, keys.to_numpy())
    if kind == pa.uuid():
        return _chained(Kind.UUID, _of_bytes(keys))
    if keys.type == pa.binary():
        return _chained(Kind.STR if types.is_string(kind) else Kind.BYTES, _of_bytes(keys))
    if keys.type in OPAQUE:
        rows, uniques = loaded(keys)
        return _of_forms(list(map(canonical, uniques)))[rows]
    if holds_tuples(keys.type):
        return _chained(Kind.TUPLE, *map(digests, keys.flatten()))
    if types.is_timestamp(keys.type) or types.is_duration(kind):
        rate = TICKS_PER_SECOND[keys.type.unit]
        seconds, ticks = np.divmod(keys.view(pa.int64()).to_numpy(), rate)
        if types.is_duration(kind):
            return _chained(Kind.DURATION, seconds, ticks * (10**9 // rate))
        zoned = holds_zoned(kind) or keys.type.tz
        return _chained(
            Kind.ZONED_DATETIME if zoned else Kind.DATETIME, seconds, ticks * (10**9 // rate)
        )
    return _of_floats(keys.to_numpy()) if keys.type == pa.float64() else _of_ints(keys.to_numpy())


def _chained(kind: Kind, *parts: Any) -> Words:
    """One digest from several parts, each an array of integers or one for all."""
    found = mixed(np.array([kind + 1], np.uint64))
    for part in parts:
        found = mixed(found + np.asarray(part).astype(np.uint64))
    return found


def _of_bytes(keys: Column) -> Words:
    words, places = words_of(keys)
    return np.add.reduceat(
        mixed(mixed(words) + places.view(np.uint64)), np.flatnonzero(places == 0)
    )


def _of_ints(numbers: Any) -> Words:
    return _chained(Kind.NUMBER, 0, numbers)


def _of_floats(numbers: Any) -> Words:
    found = _chained(Kind.NUMBER, 2, numbers.view(np.uint64))
    whole = (numbers == np.floor(numbers)) & (numbers >= -(2.0**63)) & (numbers < 2.0**64)
    signed, unsigned = whole & (numbers < 2.0**63), whole & (numbers >= 2.0**63)
    found[signed] = _of_ints(numbers[signed].astype(np.int64))
    found[unsigned] = _chained(Kind.NUMBER, 1, numbers[unsigned])
    found[np.isnan(numbers)] = _chained(Kind.NAN)
    return found


def _of_forms(forms: list[tuple[Kind, Any]]) -> Words:
    shapes: defaultdict[tuple[Kind, Any], list[int]] = defaultdict(list)
    for place, (kind, value) in enumerate(forms):
        shape = _narrowest(value) if kind is Kind.NUMBER else kind is Kind.TUPLE and len(value)
        shapes[kind, shape].append(place)
    found = np.zeros(len(forms), np.uint64)
    for (kind, shape), places in shapes.items():
        if kind is not Kind.NONE:
            found[places] = _of_alike(kind, shape, [forms[place][1] for place in places])
    return found


def _of_alike(kind: Kind, shape: Any, values: list[Any]) -> Words:
    match kind:
        case Kind.TUPLE:
            return _chained(kind, *(_of_forms(list(field)) for field in zip(*values, strict=True)))
        case Kind.STR:
            values = [text.encode("utf-8", "surrogatepass") for text in values]
        case Kind.NUMBER if shape is Fraction:
            values = [b"%x/%x" % number.as_integer_ratio() for number in values]
        case Kind.NUMBER:
            return digests(pa.array(np.array(list(map(shape, values)), shape)))
        case Kind.NAN:
            return _chained(kind)
        case Kind.DATE | Kind.TIME:
            return _chained(kind, values)
        case Kind.DATETIME | Kind.ZONED_DATETIME | Kind.DURATION:
            return _chained(kind, *np.array([divmod(int(m * 1000), 10**9) for m in values]).T)
    return _chained(kind, _of_bytes(column(values)))


def _narrowest(number: Any) -> type:
    """The first type that holds a number exactly."""
    if -(2**63) <= number < 2**64 and number == int(number):
        return np.int64 if number < 2**63 else np.uint64
    try:
        return float if float(number) == number else Fraction
    except OverflowError:
        return Fraction
