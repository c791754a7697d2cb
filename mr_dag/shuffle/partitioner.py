"""Choose each key's partition: by hash, by range or by the user's function."""

from collections import defaultdict
from collections.abc import Callable
from operator import index
from typing import Any

import numpy as np
import pyarrow as pa

from mr_dag.errors import UserCodeError
from mr_dag.records.columns import (
    OPAQUE,
    Column,
    Ints,
    concat,
    holds_items,
    holds_tuples,
    values_of,
)
from mr_dag.records.keys import Kind, canonical, loaded, typed
from mr_dag.records.sort_keys import Reverse, directed_ranks, factorize
from mr_dag.records.string_kernels import hash_strings, prefixes
from mr_dag.shuffle.number_hashes import (
    Hashes,
    hash_decimal_column,
    hash_microseconds,
    hash_number_array,
    hash_number_objects,
    hash_time_column,
)
from mr_dag.task.failures import blamed

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def by_hash(keys: Column, partitions: int) -> Ints:
    if partitions == 1:
        return np.zeros(len(keys), np.int64)
    return ((mixed(hashes(keys)) >> _HALF) * np.uint64(partitions) >> _HALF).view(np.int64)


def by_range(bounds: Column, keys: Column, reverse: Reverse = False) -> Ints:
    """How many of the bounds, which are sorted as the keys are to be, come before each key.

    A bound that equals a key may count either way, but counts the same way for all such keys.
    """
    if reverse is True:
        return len(bounds) - by_range(bounds[::-1], keys)
    both, count = concat([bounds, keys]), len(bounds)
    if not count or both.null_count or both.type not in (pa.string(), pa.binary()):
        return _by_rank(both, count, reverse)
    # Most strings differ from every bound in their first bytes, and so need not be sorted.
    starts = prefixes(both.cast(pa.binary()))
    chosen = np.searchsorted(starts[:count], starts[count:])
    tied = np.flatnonzero(starts[:count].take(chosen, mode="clip") == starts[count:])
    chosen[tied] = _by_rank(concat([bounds, keys.take(tied)]), count)
    return chosen


def _by_rank(both: Column, bounds: int, reverse: Reverse = False) -> Ints:
    numbers, _ = directed_ranks(both, reverse)
    return np.searchsorted(numbers[:bounds], numbers[bounds:], side="right")


def by_function(function: Callable[..., Any], keys: Column, partitions: int) -> Ints:
    rows, uniques = factorize(keys)
    chosen = []
    key = None
    with blamed("partitioner", function, lambda: f"the key {key!r:.200}"):
        for key in values_of(uniques):
            partition = function(key, partitions)
            if not hasattr(partition, "__index__") or not 0 <= partition < partitions:
                raise UserCodeError(
                    f"it returned {partition!r:.200}, not an int from 0 to {partitions - 1}"
                )
            chosen.append(index(partition))
    return np.array(chosen, np.int64)[rows]


def hashes(keys: Column) -> Hashes:
    """A number for each key that is the same for equal keys, whatever column they are in."""
    if keys.null_count or not len(keys):
        found = np.zeros(len(keys), np.uint64)
        if keys.null_count < len(keys):
            found[keys.is_valid().to_numpy(zero_copy_only=False)] = hashes(keys.drop_null())
        return found
    keys = typed(keys)
    if keys.type == pa.binary():
        return hash_strings(keys)
    if keys.type in OPAQUE:
        rows, uniques = loaded(keys)
        return _of_forms(list(map(canonical, uniques)))[rows]
    if holds_tuples(keys.type):
        return _of_fields([hashes(field) for field in keys.flatten()], len(keys))
    if holds_items(keys.type):
        lists = keys.field(0)
        return _of_lists(hashes(lists.flatten()), lists.value_lengths().to_numpy())
    if pa.types.is_decimal(keys.type):
        return hash_decimal_column(keys)
    if pa.types.is_timestamp(keys.type) or pa.types.is_duration(keys.type):
        return hash_time_column(keys)
    return hash_number_array(keys.to_numpy())


def _of_bytes(keys: list[bytes]) -> Hashes:
    return hash_strings(pa.array(keys, pa.binary()))


def _of_fields(fields: list[Hashes], count: int) -> Hashes:
    combined = np.ones(count, np.uint64)
    for field in fields:
        combined = mixed(combined) + field
    return combined


def _of_lists(items: Hashes, lengths: Ints) -> Hashes:
    """``items`` are those of all the lists, end to end."""
    ends = np.cumsum(lengths)
    places = np.arange(len(items)) - np.repeat(ends - lengths, lengths)
    item_hashes = mixed(mixed(items) + places.view(np.uint64) + _ODD)
    totals: Hashes = np.cumsum(np.append(np.uint64(0), item_hashes), dtype=np.uint64)
    return totals[ends] - totals[ends - lengths]


def _of_forms(forms: list[tuple[Kind, Any]]) -> Hashes:
    shapes: defaultdict[tuple[Kind, int], list[int]] = defaultdict(list)
    for place, (kind, value) in enumerate(forms):
        shapes[kind, len(value) if kind is Kind.TUPLE else 0].append(place)
    found = np.empty(len(forms), np.uint64)
    for (kind, _), places in shapes.items():
        values = [forms[place][1] for place in places]
        if kind is Kind.TUPLE:
            fields = [_of_forms(list(field)) for field in zip(*values, strict=True)]
            found[places] = _of_fields(fields, len(places))
        elif kind is Kind.STR:
            found[places] = _of_bytes([text.encode("utf-8", "surrogatepass") for text in values])
        elif kind is Kind.ITEMS:
            items = _of_forms([item for value in values for item in value])
            found[places] = _of_lists(items, np.array(list(map(len, values))))
        elif kind in (Kind.BYTES, Kind.UUID):
            found[places] = _of_bytes(values)
        elif kind is Kind.ENUM:  # By name alone, so that a sample outlasts edits to the class.
            found[places] = _of_bytes([member.rpartition(b"\0")[2] for member in values])
        elif kind is Kind.NUMBER:
            found[places] = hash_number_objects(values)
        else:
            found[places] = hash_microseconds(values)
    return found


def mixed(numbers: Hashes) -> Hashes:
    """Spread each bit over all of the others."""
    for _ in range(2):
        numbers = (numbers ^ numbers >> _HALF) * _ODD
    return numbers ^ numbers >> _HALF
