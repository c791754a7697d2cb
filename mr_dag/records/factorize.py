"""Number the distinct values of a column whose equality is that of its bytes."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mr_dag.records import compute as pc
from mr_dag.records.columns import Column, Ints
from mr_dag.records.string_kernels import SLICE, Words, hash_words, padded, padded_width

Numbers = NDArray[np.int32]
#: Up to this many keys, one call of Arrow beats many of NumPy.
FEW = 2000
_CACHED_BITS = 19


def factorize_bytes(keys: Column) -> tuple[Numbers, Ints]:
    """Each row's number, from 0, and for each number the first row that has it.

    The column is binary or int64, without nulls.
    """
    if len(keys) <= FEW:
        return _by_arrow(keys)
    if keys.type == pa.int64():
        return _by_table(keys, 1, lambda part: part.to_numpy().view(np.uint64).reshape(-1, 1))
    width = padded_width(keys)
    return _by_table(keys, width, partial(padded, width=width)) if width else _by_arrow(keys)


def _by_table(
    keys: Column, width: int, as_words: Callable[[Column], Words]
) -> tuple[Numbers, Ints]:
    """Several times as fast as Arrow's table, since a slice's work stays in the cache.

    Each slot keeps the first key that hashes to it. Rows that differ from their slot's key have all
    of their equals among themselves, and are few, so Arrow numbers them.
    """
    # About a slot a row. A table that outgrows the cache is worth more collisions.
    bits = max(min(len(keys).bit_length(), _CACHED_BITS), len(keys).bit_length() - 2)
    table = np.full(1 << bits, -1, np.int32)
    numbers = np.empty(len(keys), np.int32)
    known = np.empty((len(keys), width), np.uint64)
    count = 0
    firsts, strays = [], []
    for start in range(0, len(keys), SLICE):
        words = as_words(keys.slice(start, SLICE))
        slots = (hash_words(words) >> np.uint64(64 - bits)).view(np.int64)
        found = table.take(slots)
        if len(new := np.flatnonzero(found < 0)):
            empty = slots.take(new)
            table[empty[::-1]] = new[::-1]  # Of several writes to a slot, the last one stays.
            first = new[table.take(empty) == new]
            table[slots.take(first)] = np.arange(count, count + len(first))
            known[count : count + len(first)] = words.take(first, axis=0)
            count += len(first)
            firsts.append(first + start)
            found[new] = table.take(empty)
        numbers[start : start + SLICE] = found
        differences = reduce(np.bitwise_or, (known.take(found, axis=0) ^ words).T)
        strays.append(np.flatnonzero(differences != 0) + start)
    if len(rest := np.concatenate(strays)):
        found, first = _by_arrow(keys.take(rest))
        numbers[rest] = found + count
        firsts.append(rest[first])
    return numbers, np.concatenate(firsts)


def _by_arrow(keys: Column) -> tuple[Numbers, Ints]:
    numbers = keys.dictionary_encode().indices.to_numpy()
    return numbers, np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))


def repeats(keys: Column) -> bool:
    """Whether keys seem to come more than about 1.5 times each, by the repeats in a sample."""
    size = int(8 * math.sqrt(len(keys)))
    sample = keys.take(np.unique(np.random.default_rng(0).integers(len(keys), size=size)))
    return len(sample) - len(pc.unique(sample)) > 16
