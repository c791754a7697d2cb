"""Order and group keys, by turning them into integers that compare as they do."""

from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mr_dag.records import compute as pc
from mr_dag.records.columns import OPAQUE, Column, Ints, column, holds_items, holds_tuples
from mr_dag.records.factorize import FEW, Numbers, factorize_bytes, repeats
from mr_dag.records.keys import NESTED, by_kind, loaded, typed
from mr_dag.records.string_kernels import prefixes

#: Integers from 0, and a bound above them that leaves room to pack a row's index beside each.
Ranks = tuple[Ints, int]
#: Whether keys descend: all alike, or for keys that are tuples, field by field.
Reverse = bool | tuple[bool, ...]


def sort_order(keys: Column, reverse: Reverse = False) -> Ints:
    """The indices that sort the keys. Equal keys keep their order."""
    return stable_order(*directed_ranks(keys, reverse))


def directed_ranks(keys: Column, reverse: Reverse) -> Ranks:
    if isinstance(reverse, tuple) and len(keys):
        return reduce(then_by, map(directed_ranks, keys.flatten(), reverse, strict=False))
    numbers, bound = ranks(keys)
    return bound - 1 - numbers if reverse else numbers, bound


def stable_order(numbers: NDArray[Any], bound: int) -> Ints:
    if bound <= 1 << 16:  # NumPy sorts these by radix
        return numbers.astype(np.uint8 if bound <= 1 << 8 else np.uint16).argsort(kind="stable")
    # Sorting values with their index packed in is four times as fast as an argsort.
    bits = len(numbers).bit_length()
    packed: Ints = numbers.astype(np.int64, copy=False) << bits
    packed |= np.arange(len(numbers))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def factorize(keys: Column) -> tuple[Numbers, Column]:
    """The number of each row's key, and each key as it first appears."""
    numbers, rows = factorize_bytes(_labels(keys))
    return numbers, keys.take(rows)


def first_rows(keys: Column) -> Ints:
    """Where each key first appears."""
    return factorize_bytes(_labels(keys))[1]


def _labels(keys: Column) -> Column:
    """A binary or int64 column that is equal where the keys are. It spares sorting them."""
    if len(keys) and not keys.null_count:
        if pa.types.is_decimal(keys.type) or pa.types.is_uint64(keys.type):
            keys = keys.view(pa.binary(keys.type.byte_width))
        keys = typed(keys)
        if keys.type in (pa.binary(), pa.int64()):
            return keys
        if keys.type == pa.float64():
            floats = keys.to_numpy()  # Adding 0.0 turns -0.0 into 0.0.
            return pa.array(np.where(floats == floats, floats + 0.0, np.nan).view(np.int64))
        if holds_tuples(keys.type):
            parts = (factorize_bytes(_labels(field)) for field in keys.flatten())
            return pa.array(reduce(then_by, ((n.astype(np.int64), len(r)) for n, r in parts))[0])
    return pa.array(ranks(keys)[0])


def ranks(keys: Column) -> Ranks:
    if keys.null_count == len(keys):
        return np.zeros(len(keys), np.int64), 1
    if keys.null_count:
        present, bound = ranks(keys.drop_null())
        numbers = np.zeros(len(keys), np.int64)
        numbers[keys.is_valid().to_numpy(zero_copy_only=False)] = present + 1
        return _fitted(numbers, bound + 1)
    keys = typed(keys)
    if keys.type == pa.binary():
        return _of_bytes(keys)
    if keys.type in (pa.float64(), pa.uint64()):
        return _dense(keys.to_numpy())
    if pa.types.is_decimal(keys.type):
        return _by_arrow(keys)
    if holds_items(keys.type):
        return _of_lists(keys.field(0))
    if keys.type in OPAQUE:
        return _of_opaque(keys)
    if holds_tuples(keys.type):
        return reduce(then_by, map(ranks, keys.flatten()))
    numbers = keys.view(pa.int64()).to_numpy()
    low, high = int(numbers.min()), int(numbers.max())
    return (numbers - low, high - low + 1) if _fits(high - low + 1, numbers) else _dense(numbers)


def _fits(bound: int, numbers: Ints) -> bool:
    return bound.bit_length() + len(numbers).bit_length() < 64


def _fitted(numbers: Ints, bound: int) -> Ranks:
    return (numbers, bound) if _fits(bound, numbers) else _dense(numbers)


def _dense(numbers: NDArray[Any]) -> Ranks:
    uniques, inverse = np.unique(numbers, return_inverse=True)
    return inverse, len(uniques)


def then_by(major: Ranks, minor: Ranks) -> Ranks:
    """The ranks of pairs, from those of their first and second parts."""
    if not _fits(major[1] * minor[1], major[0]):
        major, minor = (_dense(r[0]) if r[1] > len(r[0]) else r for r in (major, minor))
    return _fitted(major[0] * minor[1] + minor[0], major[1] * minor[1])


def _of_opaque(keys: Column) -> Ranks:
    rows, uniques = loaded(keys)
    numbers = np.empty(len(uniques), np.int64)
    bound = 0
    for kind, places, values in by_kind(uniques):
        uniform = kind not in NESTED and len(set(map(type, values))) == 1
        array = column(values) if uniform else None
        if array is None or array.type in OPAQUE:
            rank = {value: index for index, value in enumerate(sorted(set(values)))}
            found, width = np.array([rank[value] for value in values]), len(rank)
        else:
            found, width = _dense(ranks(array)[0])
        numbers[places] = found + bound
        bound += width
    return numbers[rows], bound


def _of_lists(lists: Column) -> Ranks:
    """The ranks of a list's items, as big-endian bytes, make a string that sorts as it does."""
    numbers, bound = ranks(lists.flatten())
    digit = np.min_scalar_type(bound).newbyteorder(">")
    offsets = lists.offsets.cast(pa.int64()).to_numpy()
    ends = pa.array((offsets - offsets[0]) * digit.itemsize, pa.int32())
    buffers = [None, ends.buffers()[1], pa.py_buffer(numbers.astype(digit).tobytes())]
    return _of_bytes(pa.Array.from_buffers(pa.binary(), len(lists), buffers))


def _by_arrow(keys: Column) -> Ranks:
    return pc.rank(keys, tiebreaker="dense").to_numpy().view(np.int64) - 1, len(keys)


def _of_bytes(keys: Column) -> Ranks:
    if len(keys) <= FEW:
        return _by_arrow(keys)
    if not repeats(keys):
        return _by_prefix(keys)
    rows, uniques = factorize(keys)
    numbers, bound = _by_prefix(uniques)
    return numbers.take(rows), bound


def _by_prefix(keys: Column) -> Ranks:
    """Sort by the first bytes that differ, and compare whole keys only where those tie."""
    bits = 63 - len(keys).bit_length()
    starts = (prefixes(keys) >> np.uint64(64 - bits)).view(np.int64)
    order = stable_order(starts, 1 << bits)
    rises = np.concatenate([[True], np.diff(starts.take(order)) != 0, [True]])
    tied = np.flatnonzero(~(rises[:-1] & rises[1:]))
    if len(tied):
        rivals = keys.take(order[tied])
        settled = pc.sort_indices(rivals)
        order[tied] = order[tied][settled.to_numpy()]
        rivals = rivals.take(settled)
        rises[tied[1:]] = pc.not_equal(rivals[1:], rivals[:-1]).to_numpy(zero_copy_only=False)
    numbers = np.empty(len(keys), np.int64)
    numbers[order] = np.cumsum(rises[:-1]) - 1
    return numbers, len(keys)
