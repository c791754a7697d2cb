"""Collect batches of rows until there are enough to be worth partitioning, merging or sorting."""

from collections.abc import Callable, Iterable, Iterator

from mr_dag.records.columns import Rows, concat_rows

#: What sorting or partitioning a row takes, beyond the row.
_ROW_OVERHEAD = 24
_FIRST_BUDGET = 1 << 24


class BatchBuffer:
    def __init__(self) -> None:
        self.batches: list[Rows] = []
        self.bytes = 0

    def add(self, rows: Rows) -> int:
        """Gives the bytes that the buffer now takes."""
        self.batches.append(rows)
        self.bytes += rows.nbytes + _ROW_OVERHEAD * len(rows)
        return self.bytes

    def pop_batches(self) -> list[Rows]:
        batches, self.batches, self.bytes = self.batches, [], 0
        return batches

    def pop(self) -> Rows:
        """All the rows as one batch. The buffer lets go of them, so that they can be freed."""
        return concat_rows(self.pop_batches())


def gathered(batches: Iterable[Rows], size: int) -> Iterator[Rows]:
    """The same rows, in batches of about ``size`` bytes."""
    buffer = BatchBuffer()
    for rows in batches:
        if buffer.add(rows) >= size:
            yield buffer.pop()
    if buffer.batches:
        yield buffer.pop()


def combined(
    batches: Iterable[Rows], merge: Callable[[Rows, int], Rows], most_bytes: int
) -> Iterator[Rows]:
    """``merge`` of each bufferful, which leaves one row a key. A small result is kept.

    ``merge`` is also told how many of the first rows are such a result.
    """
    budget = min(most_bytes, _FIRST_BUDGET)
    buffer, kept = BatchBuffer(), 0
    for rows in batches:
        if (before := buffer.add(rows)) >= budget:
            after = buffer.add(merge(buffer.pop(), kept))
            kept = len(buffer.batches[0])
            # A small buffer stays in the processor's cache, so it grows only while keys repeat.
            if after < before * 0.9:
                budget = min(most_bytes, max(budget, after * 8))
            if after > budget // 4:
                kept = 0
                yield buffer.pop()
    if buffer.batches:
        yield merge(buffer.pop(), kept)
