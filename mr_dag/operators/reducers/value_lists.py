"""Partial results that are lists of values: for ``top``, the quantiles and the distinct counts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mr_dag.operators.reducers.digests import digests
from mr_dag.records import compute as pc
from mr_dag.records.columns import Column, Ints, concat, without_nulls
from mr_dag.records.sort_keys import factorize, first_rows, ranks, stable_order, then_by

#: The hashes that ``approx_distinct`` keeps. Its standard error is about ``1 / sqrt`` of this.
SKETCH_SIZE = 4096
#: Lists of this mean length repay a call of NumPy each.
_LONG = 32


def _lists(values: Column, sizes: NDArray[Any]) -> Column:
    offsets = np.zeros(len(sizes) + 1, np.int32)
    np.cumsum(sizes, dtype=np.int32, out=offsets[1:])
    return pa.ListArray.from_arrays(offsets, values)


def singletons(values: Column) -> Column:
    """A list for each value, which is empty for ``None``."""
    return _lists(without_nulls(values), values.is_valid().to_numpy(zero_copy_only=False))


def lengths(lists: Column) -> Ints:
    offsets: Ints = np.asarray(lists.offsets, np.int64)
    return offsets[1:] - offsets[:-1]


def _owned(lists: Column, groups: NDArray[Any]) -> tuple[Column, Ints]:
    """The values of all the lists, and the group of each."""
    return lists.flatten(), np.repeat(groups, lengths(lists)).astype(np.int64, copy=False)


def _by_owner(values: Column, owners: Ints, count: int) -> Column:
    if np.any(owners[1:] < owners[:-1]):
        values = values.take(stable_order(owners, count))
    return _lists(values, np.bincount(owners, minlength=count))


def chained(lists: Column, groups: NDArray[Any], count: int) -> Column:
    return _by_owner(*_owned(lists, groups), count)


def united(lists: Column, groups: NDArray[Any], count: int) -> Column:
    """Each group's distinct values."""
    values, owners = _owned(lists, groups)
    numbers, uniques = factorize(values)
    if count == 1:
        return _lists(uniques, np.array([len(uniques)]))
    firsts = first_rows(pa.array(owners * len(uniques) + numbers))
    return _by_owner(values.take(firsts), owners.take(firsts), count)


def greatest(lists: Column, groups: NDArray[Any], count: int, k: int) -> Column:
    values, owners = _owned(lists, groups)
    numbers, bound = ranks(values)
    order = stable_order(*then_by((owners, count), (bound - 1 - numbers, bound)))
    sizes = np.bincount(owners, minlength=count)
    places = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return _lists(values.take(order[places < k]), np.minimum(sizes, min(k, len(order))))


def _each_sorted(lists: Column) -> NDArray[Any]:
    """The numbers of all the lists, with those of each list in ascending order."""
    numbers: NDArray[Any] = lists.flatten().to_numpy()
    if len(numbers) < _LONG * len(lists):
        order, owners = numbers.argsort(), pc.list_parent_indices(lists).to_numpy()
        indices: Ints = order.take(stable_order(owners.take(order), len(lists)))
        sorted_numbers: NDArray[Any] = numbers.take(indices)
        return sorted_numbers
    numbers = numbers.copy()
    for part in np.split(numbers, np.cumsum(lengths(lists))[:-1]):
        part.sort()
    return numbers


def quantiles(lists: Column, q: float) -> Column:
    """The quantile of each list of floats."""
    sizes = lengths(lists)
    if not sizes.any():
        return pa.nulls(len(lists), pa.float64())
    numbers, starts = _each_sorted(lists), np.cumsum(sizes) - sizes
    places, weights = _neighbours(sizes, q)
    low, high = numbers.take(starts + places, mode="clip")
    return pa.array(_between(low, high, weights), mask=sizes == 0)


def quantile_of_sorted(chunks: Iterator[Column], count: int, q: float) -> Column:
    if not count:
        return pa.nulls(1, pa.float64())
    places, weight = _neighbours(np.array([count]), q)
    found = []
    for chunk in chunks:
        found += [chunk[place].as_py() for place in places[:, 0] if 0 <= place < len(chunk)]
        places -= len(chunk)
    low, high = np.array(found).reshape(2, 1)
    return pa.array(_between(low, high, weight))


def _neighbours(sizes: Ints, q: float) -> tuple[Ints, NDArray[np.float64]]:
    """The places on either side of a quantile, and how far it lies from the first to the second."""
    exact = (sizes - 1) * q
    places = np.array([np.floor(exact), np.ceil(exact)], np.int64)
    return places, exact - places[0]


def _between(low: NDArray[Any], high: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        # Adding 0.0 turns -0.0 into 0.0, since the two sort in either order.
        return np.where(low == high, low, low * (1 - weights) + high * weights) + 0.0


def distinct_of_sorted(chunks: Iterator[Column]) -> Column:
    total, last = 0, pa.nulls(0)
    for chunk in chunks:
        total += len(first_rows(concat([last, chunk]))) - len(last)
        last = chunk[-1:]
    return pa.array([total])


def sketches(values: Column) -> Column:
    """A sketch of each value. A sketch is the least of the distinct hashes of some values.

    This is the "k minimum values" estimator. It is the same in whatever order
    values are merged. Apache DataSketches would need a Python call for each value.
    """
    missing = values.is_null().to_numpy(zero_copy_only=False)
    return singletons(pa.array(digests(values), mask=missing))


def merged_sketches(lists: Column, groups: NDArray[Any], count: int) -> Column:
    lists = chained(lists, groups, count)
    hashes, edges = _each_sorted(lists), lists.offsets.to_numpy()
    is_new = np.ones(len(hashes) + 1, bool)
    is_new[1:-1] = hashes[1:] != hashes[:-1]
    is_new[edges] = True
    new = np.flatnonzero(is_new)
    firsts = np.searchsorted(new, edges)
    sizes = np.minimum(np.diff(firsts), SKETCH_SIZE)
    kept = np.arange(sizes.sum()) + np.repeat(firsts[:-1] - (np.cumsum(sizes) - sizes), sizes)
    return _lists(pa.array(hashes.take(new.take(kept))), sizes)


def estimates(lists: Column) -> Column:
    counts = lengths(lists)
    full = counts == SKETCH_SIZE
    greatest = lists.flatten().to_numpy().take(np.cumsum(counts)[full] - 1)
    counts[full] = np.rint((SKETCH_SIZE - 1) * 2.0**64 / greatest)
    return pa.array(counts)
