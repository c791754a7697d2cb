"""The keys with the most values in each stage, summed over what its tasks have reported.

Reduce tasks count their keys as they sort them, and say so while they run. Where values are
combined before the shuffle, the map tasks count instead.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mr_dag.protocol.status import HotKey

if TYPE_CHECKING:
    from mr_dag.master.state import StageState

_SHOWN = 5
#: Once there are so many keys, the colder half is forgotten.
_MOST = 1000


class KeyTotals:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.partitions: dict[str, set[int]] = {}
        self._reported: dict[int, Sequence[tuple[str, int, int | None]]] = {}

    def set(self, task: int, keys: Sequence[tuple[str, int, int | None]]) -> None:
        """Replace a task's share with these (key, values, partition)."""
        for key, values, _ in self._reported.pop(task, ()):
            if key in self.counts:
                self.counts[key] = max(0, self.counts[key] - values)
        if keys:
            self._reported[task] = keys
        for key, values, partition in keys:
            self.counts[key] += values
            if partition is not None:
                self.partitions.setdefault(key, set()).add(partition)
        if len(self.counts) > _MOST:
            self.counts = Counter(dict(self.counts.most_common(_MOST // 2)))
            self.partitions = {key: self.partitions.get(key, set()) for key in self.counts}

    def set_reduced(self, task: int, keys: Sequence[tuple[str, int]]) -> None:
        self.set(task, [(key, values, task) for key, values in keys])


def hottest(stage: StageState) -> tuple[HotKey, ...]:
    own, found = stage.reduced_keys, []
    for key, values in own.counts.most_common(_SHOWN):
        first, *others = own.partitions[key]
        found.append(HotKey(key, values, None if others else first, split=bool(others)))
    for need in stage.needs:
        totals = need.source.combined_keys
        for key, values in totals.counts.most_common(_SHOWN) if need.kind == "shuffle" else ():
            partitions = totals.partitions.get(key, ())
            readers = (task for each in partitions for task in need.readers_of_partition(each))
            found.append(HotKey(key, values, next(readers, None), combined=True))
    return tuple(sorted((key for key in found if key.values), key=lambda k: -k.values)[:_SHOWN])


def values_of(stage: StageState) -> int:
    """The values of all of its keys, before any combining."""
    return sum(need.source.keyed_values for need in stage.needs if need.kind == "shuffle")
