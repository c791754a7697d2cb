"""Interleave a piece's blocks and bad records in file order, for a task that may stop early.

A parser reports the bad records of a chunk before it yields the chunk's block. That would fail
``take(n)`` on a record after the first ``n``.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace

from mr_dag.input.base import ListBlock, Position, Reading
from mr_dag.input.blocks import FileBlock, Measured


class _DeferredReading:
    """A ``Reading`` that stores bad records instead of reporting them."""

    stops_early = True

    def __init__(self, reading: Reading) -> None:
        self.read_worker_file = reading.read_worker_file
        self.read_future = reading.read_future
        self.bad_records: list[tuple[Position, str | bytes, str]] = []

    def bad_record(self, position: Position, text: str | bytes, reason: str) -> None:
        self.bad_records.append((position, text, reason))


def iter_blocks_in_record_order(
    read_piece: Callable[[Reading], Iterator[Measured]], reading: Reading
) -> Iterator[Measured]:
    """Yield the piece's blocks, split so that each bad record follows its predecessors."""
    deferred = _DeferredReading(reading)
    for block, length in read_piece(deferred):
        start = 0
        for position, text, reason in sorted(deferred.bad_records, key=lambda bad: bad[0].order):
            stop = _count_records_before(block, position)
            if stop > start:
                yield _slice_block(block, start, stop), length * (stop - start) // len(block)
            reading.bad_record(position, text, reason)
            start = stop
        deferred.bad_records.clear()
        yield (_slice_block(block, start, len(block)) if start else block), length
    for bad_record in deferred.bad_records:
        reading.bad_record(*bad_record)


def _count_records_before(block: FileBlock, position: Position) -> int:
    return bisect_left(range(len(block)), position.order, key=lambda i: block.position(i).order)


def _slice_block(block: FileBlock, start: int, stop: int) -> FileBlock:
    def locate(index: int) -> Position:
        return block.position(start + index)

    size = block.size * (stop - start) // len(block)
    if isinstance(block, ListBlock):
        return replace(block, items=block.records()[start:stop], locate=locate, size=size)
    return replace(block, data=block.data[start:stop], locate=locate, size=size)
