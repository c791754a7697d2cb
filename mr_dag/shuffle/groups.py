"""Cut sorted rows into the groups of equal keys, streaming a group that spans chunks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mr_dag.protocol.counters import REDUCE_KEYS
from mr_dag.records.columns import Column, Ints, Rows, concat
from mr_dag.records.sort_keys import ranks
from mr_dag.shuffle.external_sort import SortedChunk
from mr_dag.task.context import TaskContext


class Groups(NamedTuple):
    """The key of each of some groups, and their rows."""

    keys: Column
    rows: Rows
    #: Where each group starts, and then where the last one ends.
    edges: Ints

    def part(self, start: int, end: int) -> Groups:
        edges = self.edges[start : end + 1]
        rows = self.rows.slice(edges[0], edges[-1] - edges[0])
        return Groups(self.keys[start:end], rows, edges - edges[0])


class LongGroup(NamedTuple):
    """One group. Its chunks are gone once the next group is asked for."""

    keys: Column
    chunks: Iterator[Rows]


class Grouper:
    def __init__(self, context: TaskContext, chunks: Iterator[SortedChunk]) -> None:
        self._context = context
        self._chunks = map(_grouped, chunks)
        #: Groups of which the last may go on in the next chunk.
        self._groups: Groups | None = None

    def __iter__(self) -> Iterator[Groups | LongGroup]:
        self._groups = next(self._chunks, None)
        while (groups := self._groups) is not None:
            self._groups = more = next(self._chunks, None)
            count = len(groups.keys)
            if more is None or not _goes_on(groups.keys[count - 1 :], more):
                yield self._whole(groups)
                continue
            if count > 1:
                yield self._whole(groups.part(0, count - 1))
            last = groups.part(count - 1, count)
            self._context.count(REDUCE_KEYS, 1)
            yield (group := LongGroup(last.keys, self._rest_of(last)))
            for _ in group.chunks:
                pass

    def _whole(self, groups: Groups) -> Groups:
        self._context.count(REDUCE_KEYS, len(groups.keys))
        return groups

    def _rest_of(self, first: Groups) -> Iterator[Rows]:
        yield first.rows
        while (groups := self._groups) is not None and _goes_on(first.keys, groups):
            yield groups.part(0, 1).rows
            if len(groups.keys) > 1:
                self._groups = groups.part(1, len(groups.keys))
                break
            self._groups = next(self._chunks, None)


def _grouped(chunk: SortedChunk) -> Groups:
    starts = np.flatnonzero(np.diff(chunk.key_ranks.take(chunk.order), prepend=-1))
    others = [name for name in chunk.rows.schema.names if name not in ("key", "order")]
    keys = chunk.keys.take(chunk.order[starts])
    return Groups(keys, chunk.take(others), np.append(starts, len(chunk.order)))


def _goes_on(key: Column, groups: Groups) -> bool:
    first, second = ranks(concat([key, groups.keys[:1]]))[0]
    return bool(first == second)
