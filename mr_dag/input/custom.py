"""Read from anything, through a class of the user's."""

import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

from mr_dag.errors import Error, UserCodeError
from mr_dag.input.base import Block, ListBlock, Reader, Reading
from mr_dag.input.items import Numbered
from mr_dag.input.limits import block_size
from mr_dag.protocol.planning import ClusterInfo, Split
from mr_dag.protocol.rewriting import Rewriter
from mr_dag.records.object_sizes import size_of

_CONTAINERS = frozenset([dict, list, set, bytearray])


class Source(ABC):
    """A source of records for ``mr.read``. It is pickled and sent to the workers."""

    @abstractmethod
    def splits(self) -> Iterable[Split]:
        """One ``Split`` for each map task. Runs once, where the job is submitted."""

    @abstractmethod
    def read(self, split: Split) -> Iterable[Any]:
        """A split's records. It may run several times, and must give the same records each time."""


@dataclass(frozen=True, eq=False)
class SourceReader(Reader):
    source: Source

    def describe(self) -> str:
        return f"read({type(self.source).__name__})"

    def rewritten(self, rewriter: Rewriter) -> Self:
        return replace(self, source=rewriter.function(self.source))

    def plan(self, cluster: ClusterInfo) -> list[Split]:
        name = type(self.source).__name__
        with _user_errors(f"{name}.splits"):
            splits = list(self.source.splits())
        for split in splits:
            if not isinstance(split, Split):
                raise UserCodeError(
                    f"{name}.splits gave a {type(split).__name__}. Wrap each in mr.Split(...)."
                )
        return [
            replace(
                split,
                hosts=(split.hosts,) if isinstance(split.hosts, str) else tuple(split.hosts),
                label=split.label or f"{name} split {number}",
            )
            for number, split in enumerate(splits)
        ] or [Split(_Nothing, label=f"{name} has no splits")]

    def blocks(self, split: Split, reading: Reading, columnar: bool) -> Iterator[Block]:
        if split.data is _Nothing:
            return
        where = f"{type(self.source).__name__}.read of {split.label}"
        with _user_errors(where):
            records = iter(self.source.read(split))
        first, count, left = 0, 1, split.size
        while True:
            began = time.monotonic()
            with _user_errors(where):
                items, content = _next_block(records, count, block_size(columnar))
            if not items:
                return
            last = len(items) < count and content < block_size(columnar)
            size = left if last else min(left // 2, content)
            # A slow source gets small blocks, so that its task is seen to make progress.
            quick = time.monotonic() - began < 0.1
            count = len(items) * 8 if quick else max(1, len(items) // 2)
            block = ListBlock(items, Numbered(split.label, "record", first), size)
            block.content, first, left = content, first + len(items), left - size
            yield block


def _next_block(records: Iterator[Any], count: int, size: int) -> tuple[list[Any], int]:
    """``count`` records, or as many as reach ``size`` bytes; and their bytes."""
    items, content = [], 0
    for record in islice(records, count):
        # A source may fill and yield one container again and again.
        items.append(copy(record) if type(record) in _CONTAINERS else record)
        content += size_of(record)
        if content >= size:
            break
    return items, content


class _Nothing:
    """The data of the one split that stands in when a source has none."""


@contextmanager
def _user_errors(where: str) -> Iterator[None]:
    """An ``OSError`` stays one, so that the attempt is tried again as for any storage."""
    try:
        yield
    except Error, OSError, MemoryError:
        raise
    except Exception as error:
        wrapped = UserCodeError(f"{where} raised {type(error).__name__}: {error}")
        wrapped.remote_traceback = "".join(traceback.format_exception(error))
        raise wrapped from error
