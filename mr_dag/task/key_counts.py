"""Find the keys that have the most values in a task, for the status page.

A sample of each bufferful names a few candidates, and only those are counted. So a hot key's count
is exact, and that of a key which the sample of some bufferful missed is too low.
"""

import zlib
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mr_dag.records.columns import Column, Ints, values_of

_FEW = 8
_LONGEST = 200
#: Evenly spread from 0 to 1 by the golden ratio, so that no period in the rows hides a key.
_PROBES = np.arange(2048) * 0.6180339887498949 % 1


class KeyCounts:
    def __init__(self) -> None:
        #: The values of all keys.
        self.total = 0
        #: (key's repr, values). It is replaced whole, since the thread of heartbeats reads it.
        self.hottest: tuple[tuple[str, int], ...] = ()
        #: Each of those keys as a column of one row.
        self.keys: dict[str, Column] = {}
        self._counts: Counter[str] = Counter()

    def add(self, keys: Column, numbers: NDArray[Any], lengths: Ints | None = None) -> None:
        """Count a bufferful of rows. Two rows have the same number if their keys are equal.

        ``lengths`` says how many values each row has, unless each has one.
        """
        size = len(numbers) if lengths is None else int(lengths.sum())
        self.total += size
        rows = np.arange(size) if size <= len(_PROBES) else (_PROBES * size).astype(np.intp)
        rows = rows if lengths is None else np.cumsum(lengths).searchsorted(rows, side="right")
        _, firsts, hits = np.unique(numbers.take(rows), return_index=True, return_counts=True)
        best = np.argsort(-hits, kind="stable")[:_FEW]
        rows = rows[firsts[best[hits[best] > 1]]]
        hot = keys.take(rows)  # Slices of ``keys`` would keep the whole buffer alive.
        for place, name in enumerate(map(_name, values_of(hot))):
            own = numbers == numbers[rows[place]]
            found = np.count_nonzero(own) if lengths is None else lengths[own].sum()
            self._counts[name] += int(found)
            self.keys[name] = hot.slice(place, 1)
        for name, _ in self._counts.most_common()[4 * _FEW :]:
            del self._counts[name], self.keys[name]
        self.hottest = tuple(self._counts.most_common(_FEW))


def _name(key: object) -> str:
    """Counts are summed by name, so long keys that start alike must still differ."""
    text = repr(key).encode("utf-8", "backslashreplace")
    if len(text) > _LONGEST:
        text = text[:_LONGEST] + b" ... #%08x" % zlib.crc32(text)
    return text.decode(errors="ignore")
