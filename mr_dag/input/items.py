"""Read objects that the submitter has in memory."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import ceil
from typing import Any

from mr_dag.input.base import Block, ListBlock, Position, Reader, Reading
from mr_dag.input.files.splitting import LARGEST, SPREAD
from mr_dag.input.limits import block_size
from mr_dag.protocol.planning import ClusterInfo, Split


@dataclass(frozen=True, eq=False)
class InMemoryReader(Reader):
    """Each split carries its records."""

    stable_splits: bool = field(default=False, kw_only=True)

    def stable(self) -> Reader:
        return replace(self, stable_splits=True)

    def identity(self, split: Split) -> object:
        return split.data

    def get_version(self, splits: Sequence[Split]) -> object:
        return [split.label for split in splits]

    def even_splits(
        self,
        total: int,
        size: int,
        splits: int | None,
        slots: int,
        cut: Callable[[int, int], Split],
    ) -> list[Split]:
        """Of ``total`` records with ``size`` bytes in all. ``cut`` makes that of one range."""
        # A record may stand for much work, such as a URL to fetch, so even a few are spread out.
        plain, count = (
            splits or max(1, min(total, max(width, ceil(size / LARGEST))))
            for width in (slots, SPREAD if self.stable_splits else slots)
        )
        ranges = pairwise(total * n // count for n in range(count + 1))
        return [replace(cut(low, high), share=plain / count) for low, high in ranges]


@dataclass(frozen=True, eq=False)
class ItemsReader(InMemoryReader):
    items: Sequence[Any] = field(repr=False)
    splits: int | None = None

    def describe(self) -> str:
        return f"from_items({len(self.items):,} items)"

    def plan(self, cluster: ClusterInfo) -> list[Split]:
        total, each = len(self.items), item_size(self.items)

        def cut(low: int, high: int) -> Split:
            size = (high - low) * each
            return Split((low, self.items[low:high]), size, label=f"items {low}-{high}")

        return self.even_splits(total, total * each, self.splits, cluster.slots, cut)

    def shipped(self) -> Reader:
        return replace(self, items=())

    def blocks(self, split: Split, reading: Reading, columnar: bool) -> Iterator[Block]:
        first, items = split.data
        return item_blocks(items, "from_items", first, split.size, columnar)


def item_size(items: Sequence[Any]) -> int:
    """Roughly the bytes of one item."""
    sample = items[:: max(1, len(items) // 64)]
    return max(1, sum(map(sys.getsizeof, sample)) // max(1, len(sample)))


def item_blocks(
    items: Sequence[Any], source: str, first: int, size: int, columnar: bool
) -> Iterator[Block]:
    """Items in blocks whose sizes add up to ``size``. ``first`` is the number of the first."""
    step = max(1, block_size(columnar) // item_size(items))
    for low in range(0, len(items), step):
        high = min(low + step, len(items))
        share = size * high // len(items) - size * low // len(items)
        yield ListBlock(list(items[low:high]), Numbered(source, "item", first + low), share)


@dataclass(frozen=True)
class Numbered:
    """Locates the records of a block by counting from its first."""

    source: str
    unit: str
    first: int
    step: int = 1

    def __call__(self, index: int) -> Position:
        return Position(self.source, f"{self.unit} {self.first + index * self.step}")
