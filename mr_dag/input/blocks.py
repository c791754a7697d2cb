"""Blocks of Arrow data, and the joining of small blocks into larger ones."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from typing import TYPE_CHECKING, Any

from mr_dag.errors import InputError
from mr_dag.input.base import Block, ListBlock, Position

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(eq=False)
class ArrowBlock(Block):
    """Rows, or with ``bare`` the values of the only column."""

    data: pa.RecordBatch
    locate: Callable[[int], Position]
    size: int = 0
    bare: bool = False

    def __len__(self) -> int:
        return len(self.data)

    def records(self) -> list[Any]:
        from mr_dag.records.to_python import UNCONVERTIBLE, first_unconvertible, to_list, to_rows

        try:
            return to_list(self.data.column(0)) if self.bare else to_rows(self.data)
        except UNCONVERTIBLE as error:
            name, index = first_unconvertible(self.data)
            raise InputError(
                f"{self.position(index)}: the value in the column {name!r} has no Python form "
                f"({error}). Leave that column out, or convert it with map_batches."
            ) from None

    def position(self, index: int) -> Position:
        return self.locate(index)

    def batch(self) -> pa.RecordBatch:
        return self.data

    def column(self) -> pa.Array:
        return self.data.column(0) if self.bare else self.data.to_struct_array()


@dataclass(eq=False, kw_only=True)
class SmallBlock(ListBlock):
    """Records that Python parsed, as of tiny files. They become Arrow data once joined."""

    schema: pa.Schema
    bare: bool = False

    def batch(self) -> pa.RecordBatch | None:
        import pyarrow as pa

        if (column := self.column()) is None:
            return None
        if self.bare:
            return pa.RecordBatch.from_arrays([column], schema=self.schema)
        return pa.RecordBatch.from_struct_array(column)

    def column(self) -> pa.Array | None:
        import pyarrow as pa

        kind = self.schema.types[0] if self.bare else pa.struct(self.schema)
        try:
            return pa.array(self.records(), kind)
        except OverflowError:
            return None


FileBlock = ListBlock | ArrowBlock
#: A block, and the bytes of content in it: for a compressed file, far more than its ``size``.
Measured = tuple[FileBlock, int]


def coalesce(blocks: Iterable[Measured], size: int) -> Iterator[Block]:
    """Drop empty blocks and join those of tiny files, since a task pays for each block."""
    waiting: list[FileBlock] = []
    stored = content = 0
    for block, length in blocks:
        if waiting and len(block) and not _alike(waiting[0], block):
            yield _joined(waiting, stored, content)
            waiting, stored, content = [], 0, 0
        stored += block.size
        if len(block):
            waiting.append(block)
            content += length
            if content >= size // 2:
                yield _joined(waiting, stored, content)
                waiting, stored, content = [], 0, 0
    if waiting:
        yield _joined(waiting, stored, content)


def _alike(one: FileBlock, other: FileBlock) -> bool:
    if isinstance(one, ArrowBlock):
        return isinstance(other, ArrowBlock) and one.data.schema == other.data.schema
    return type(one) is type(other) and getattr(one, "schema", 0) == getattr(other, "schema", 0)


def _joined(blocks: list[FileBlock], size: int, content: int) -> Block:
    block = blocks[0] if len(blocks) == 1 else _concatenated(blocks)
    block.size, block.content = size, content
    return block


def _concatenated(blocks: list[FileBlock]) -> FileBlock:
    first = blocks[0]
    starts = [0, *accumulate(map(len, blocks))]

    def locate(index: int) -> Position:
        which = bisect_right(starts, index) - 1
        return blocks[which].position(index - starts[which])

    if isinstance(first, ListBlock):
        items = list(chain.from_iterable(block.records() for block in blocks))
        return replace(first, items=items, locate=locate)
    import pyarrow as pa

    return replace(first, data=pa.concat_batches([b.batch() for b in blocks]), locate=locate)
