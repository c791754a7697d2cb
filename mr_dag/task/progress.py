"""Measure an attempt's progress, at no cost to the loop that runs its records."""

from collections.abc import Iterable, Iterator
from operator import length_hint
from typing import Any


class ProgressMeter:
    """The attempt says which bytes it has in hand; another thread looks at its iterators."""

    def __init__(self) -> None:
        self.total = 0
        self._done = 0.0
        self._in_hand = 0.0
        self._beats = 0
        self._records: tuple[Iterator[Any], int] = (iter(()), 0)
        self._highest = 0
        #: Lists and iterators whose lengths change as user code gives and takes records.
        self.moving: list[Any] = [(), ()]

    def advance(self, size: float) -> None:
        """The bytes in hand are done, and ``size`` more are taken."""
        self._records = (iter(()), 0)
        self._done += self._in_hand
        self._in_hand = size
        self._beats += 1

    def beat(self) -> None:
        self._beats += 1

    def follow(self, records: Iterator[Any], count: int) -> None:
        """These records stand for the bytes in hand."""
        self._records = (records, count)

    @property
    def waiting(self) -> int:
        """How many of the records in hand have not been started."""
        return length_hint(self._records[0])

    def read(self, counts: Iterable[float]) -> tuple[int, int, int]:
        """Bytes done, bytes in all, and a number that changes with any activity."""
        records, count = self._records
        taken = max(0, count - length_hint(records) - 1)
        done = self._done + self._in_hand * taken / max(count, 1)
        self._highest = max(self._highest, int(done))
        ticks = hash((self._beats, taken, *counts, *map(length_hint, self.moving))) & (1 << 62) - 1
        return min(self._highest, self.total), self.total, ticks
