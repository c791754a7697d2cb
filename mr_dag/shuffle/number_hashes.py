"""Hash numbers, timestamps and durations, so that equal values of any type have equal hashes.

A number that a float64 identifies hashes to the bits of that float. Any other number shares its
nearest float with its neighbours, so its residue modulo a prime is added to those bits.
Users' samples depend on these hashes: a change to them changes which records are sampled.
"""

import math
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from sys import float_info
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mr_dag.records import compute as pc
from mr_dag.records.columns import Column
from mr_dag.records.time_units import TICKS_PER_SECOND

type Hashes = NDArray[np.uint64]
type Number = int | float | Decimal | Fraction

_PRIME = 2**61 - 1
_RESIDUE_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_NANOSECOND_FACTOR = np.uint64(0xC2B2AE3D27D4EB4F)
#: Every integer of a smaller magnitude is a float64.
_EXACT_INTEGER_LIMIT = 2.0**53
#: Decimals with at most this many significant digits have distinct nearest floats.
_FLOAT_DIGITS = 15


def hash_number_array(numbers: NDArray[Any]) -> Hashes:
    """``numbers`` is a non-empty array of float64, int64 or uint64."""
    floats = numbers + 0.0  # Also turns -0.0 into 0.0.
    hashes: Hashes = floats.view(np.uint64)
    if numbers.dtype == np.float64:
        floats[np.isnan(floats)] = 0.0
    elif max(floats.max(), -floats.min()) >= _EXACT_INTEGER_LIMIT:
        max_float = np.nextafter(float(np.iinfo(numbers.dtype).max), 0)
        is_inexact = np.minimum(floats, max_float).astype(numbers.dtype) != numbers
        residues = numbers - numbers // _PRIME * _PRIME  # NumPy's % is slower.
        hashes += (residues + 1).view(np.uint64) * _RESIDUE_FACTOR * is_inexact
    return hashes


def hash_number_objects(numbers: Sequence[Number]) -> Hashes:
    floats = list(map(_round_to_float, numbers))
    offsets = [
        0 if _is_identified_by(number, nearest) else _get_residue(number) + 1
        for number, nearest in zip(numbers, floats, strict=True)
    ]
    return hash_number_array(np.array(floats)) + np.array(offsets, np.uint64) * _RESIDUE_FACTOR


def hash_decimal_column(decimals: Column) -> Hashes:
    texts = decimals.cast(pa.string())
    floats = texts.cast(pa.float64()).to_numpy()  # Arrow's direct cast may miss the nearest float.
    hashes = hash_number_array(floats)
    is_large = np.abs(floats) >= _EXACT_INTEGER_LIMIT
    if decimals.type.scale > 0 and decimals.type.precision > _FLOAT_DIGITS:
        lengths = pc.binary_length(pc.ascii_trim(texts, "-0.")).to_numpy()
        is_large |= lengths > _FLOAT_DIGITS
    if is_large.any():
        hashes[is_large] = _hash_long_decimals(decimals.filter(is_large))
    return hashes


def _hash_long_decimals(decimals: Column) -> Hashes:
    try:
        return hash_number_array(decimals.cast(pa.int64()).to_numpy())
    except pa.ArrowInvalid:  # Some value has a fraction, or is out of range.
        encoded = decimals.cast(pa.string()).dictionary_encode()
        unique_values = list(map(Decimal, encoded.dictionary.to_pylist()))
        return hash_number_objects(unique_values).take(np.asarray(encoded.indices, np.intp))


def hash_time_column(times: Column) -> Hashes:
    """Hash timestamps or durations as ``hash_microseconds`` does."""
    ticks, rate = times.view(pa.int64()).to_numpy(), TICKS_PER_SECOND[times.type.unit]
    if rate > 10**6:
        microseconds = ticks // 1000
        nanoseconds: Hashes = (ticks - microseconds * 1000).view(np.uint64)
        return hash_number_array(microseconds) + nanoseconds * _NANOSECOND_FACTOR
    factor = 10**6 // rate
    if factor > 1 and max(int(ticks.max()), -int(ticks.min())) * factor >= 2**63:
        return hash_number_objects([tick * factor for tick in ticks.tolist()])
    return hash_number_array(ticks * factor)


def hash_microseconds(values: Sequence[int | Fraction]) -> Hashes:
    """A value is a ``Fraction`` if it has nanoseconds."""
    nanoseconds = np.array([int(value % 1 * 1000) for value in values], np.uint64)
    return hash_number_objects(list(map(math.floor, values))) + nanoseconds * _NANOSECOND_FACTOR


def _round_to_float(number: Number) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _is_identified_by(number: Number, nearest: float) -> bool:
    """Whether ``nearest`` equals ``number`` or prints as it, as 19.99 does for its ``Decimal``."""
    if abs(nearest) >= _EXACT_INTEGER_LIMIT:
        return number == nearest
    # A shortcut, since comparing a Decimal with a float is slow. Subnormals have fewer digits.
    if (
        type(number) is Decimal
        and len(str(number)) <= _FLOAT_DIGITS
        and abs(nearest) >= float_info.min
    ):
        return True
    return number == nearest or Decimal(repr(nearest)) == number


def _get_residue(number: Number) -> int:
    if isinstance(number, Decimal):  # The integer ratio of 1E+999999999 would fill the memory.
        sign, digits, exponent = number.as_tuple()
        return int(Decimal((sign, digits, 0))) * pow(10, int(exponent), _PRIME) % _PRIME
    numerator, denominator = number.as_integer_ratio()
    return numerator * pow(denominator % _PRIME or 1, -1, _PRIME) % _PRIME
