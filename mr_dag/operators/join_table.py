"""One side of a join, held in memory and grouped by key, so that the other need not be sorted."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from mr_dag.nodes import FILTERING, How
from mr_dag.operators.merge_join import pairs
from mr_dag.operators.merged_rows import ColumnNames
from mr_dag.records.columns import Column, Ints, Rows, concat, concat_rows, rows_of
from mr_dag.records.keys import has_none
from mr_dag.records.row_sizes import row_bytes
from mr_dag.records.sort_keys import factorize, stable_order
from mr_dag.shuffle.number_hashes import Hashes
from mr_dag.shuffle.partitioner import hashes
from mr_dag.task.key_counts import KeyCounts


class JoinTable:
    def __init__(self, batches: Iterable[Rows]) -> None:
        self.names = ColumnNames()
        empty = rows_of(key=pa.nulls(0), value=pa.nulls(0))
        rows = concat_rows(list(self.names.taken_from(batches)) or [empty])
        #: The group of each row as it arrived, and the key of each group.
        self.groups, self.keys = factorize(rows["key"])
        self.records = rows["value"].take(stable_order(self.groups, len(self.keys)))
        #: The size and start of each group, and last those of the group that a miss finds.
        self.counts = np.bincount(self.groups, minlength=len(self.keys) + 1)
        self._starts = np.cumsum(self.counts) - self.counts
        self._record_bytes = row_bytes(self.records)
        self._matchable = np.flatnonzero(~has_none(self.keys))

    def find(self, keys: Column, key_counts: KeyCounts | None = None) -> Ints:
        """Each key's group, or -1. ``factorize`` compares the keys with the table's candidates."""
        # For as many keys as the table has, picking out candidates costs more than it saves.
        are_many = len(keys) >= len(self.keys) and 2 * keys.nbytes >= self.keys.nbytes
        candidates = self._matchable if are_many else self._candidates(keys)
        numbers, together = factorize(concat([self.keys.take(candidates), keys]))
        groups = np.full(len(together), -1, np.int64)
        groups[numbers[: len(candidates)]] = candidates
        numbers = numbers[len(candidates) :]
        if key_counts:
            key_counts.add(keys, numbers)
        return groups.take(numbers)

    def _candidates(self, keys: Column) -> Ints:
        """The groups that have the hash of one of these keys."""
        known, groups = self._by_hash
        wanted = np.unique(hashes(keys))
        first, end = (np.searchsorted(known, wanted, side) for side in ("left", "right"))
        counts = end - first
        return groups.take(np.repeat(end - np.cumsum(counts), counts) + np.arange(counts.sum()))

    @cached_property
    def _by_hash(self) -> tuple[Hashes, Ints]:
        """The sorted hashes of the keys that can match, and the group of each."""
        found = hashes(self.keys.take(self._matchable))
        order = np.argsort(found)
        return found[order], self._matchable[order]

    def joined(self, left: Column, found: Ints, how: How) -> Iterator[Column]:
        """The join of some records, each in its ``found`` group, with the table on their right."""
        if how in FILTERING:
            return iter([left.filter((found >= 0) == (how == "semi"))])
        starts, counts, outer = self._starts[found], self.counts[found], how in ("left", "outer")
        return pairs(left, self.records, starts, counts, outer, self._record_bytes)
