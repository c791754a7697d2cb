"""A batch of what a fused loop has emitted, as Python objects or as columns."""

from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from mr_dag.records.columns import Column, Ints, column
from mr_dag.records.snapshot import restore
from mr_dag.task.pipeline.fast_path import Signature


class Batch(NamedTuple):
    keys: list[Any]
    orders: list[Any]
    #: Snapshots. With ``starts``, one for each run of keys that have the same value.
    values: list[Any]
    #: About how much memory they take.
    size: int
    #: The signature that the loop has seen every ``key``, ``order`` or ``value`` to have.
    known: Mapping[str, Signature] = {}
    #: The index of each run's first key.
    starts: Sequence[int] = ()

    def key_column(self) -> Column:
        return column(self.keys, alike="key" in self.known)

    def order_column(self) -> Column:
        return column(self.orders, alike="order" in self.known)

    def value_column(self) -> Column:
        values = column(self.values, alike="value" in self.known)
        if not self.starts:
            return values
        return values.take(np.arange(len(values)).repeat(self._lengths()))

    def snapshots(self) -> list[Any]:
        """One for each output."""
        if not self.starts:
            return self.values
        return list(
            chain.from_iterable(map(repeat, self.values, self._lengths().tolist(), strict=True))
        )

    def objects(self) -> list[Any]:
        """The value of each output."""
        return self.snapshots() if "value" in self.known else restore(self.snapshots())

    def _lengths(self) -> Ints:
        return np.diff(self.starts, append=len(self.keys))
