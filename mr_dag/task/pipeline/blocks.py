"""Blocks of records that a task makes itself, and the Arrow batches of ``map_batches``."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from mr_dag.errors import UserCodeError
from mr_dag.input.base import Block, Position
from mr_dag.records.columns import Column, Rows, is_plain, portable, values_of
from mr_dag.records.tables import as_table
from mr_dag.task.context import TaskContext


class ColumnBlock(Block):
    def __init__(self, array: Column, locate: Callable[[int], Position]) -> None:
        self._array = array
        self._locate = locate
        self.content = array.nbytes

    def records(self) -> list[Any]:
        return values_of(self._array)

    def position(self, index: int) -> Position:
        return self._locate(index)

    def column(self) -> Column:
        return self._array

    def batch(self) -> Rows | None:
        return as_batch(self._array) if is_plain(self._array.type) else None


def numbered(source: str, first: int) -> Callable[[int], Position]:
    """Positions for records that lie in no file."""
    return lambda index: Position(source, f"record {first + index + 1}")


def as_batch(records: Column) -> Rows:
    """Dicts as the rows of a batch; text in its column ``line``; bytes in ``record``."""
    if records.type in (pa.string(), pa.binary()):
        return pa.record_batch({"line" if records.type == pa.string() else "record": records})
    if not pa.types.is_struct(records.type) or records.null_count:
        odd = None if records.null_count else records[0].as_py()
        raise UserCodeError(
            f"map_batches takes records that are dicts, str or bytes, and got {odd!r:.100}. "
            "Make dicts of them with map."
        )
    return pa.RecordBatch.from_struct_array(records)


def returned_columns(data: Any) -> list[Column]:
    """What a ``map_batches`` function returned, as columns of dict rows."""
    if data is None:
        return []
    if (table := as_table(data)) is None:
        raise UserCodeError(
            f"it returned a {type(data).__name__}, not an Arrow, Polars or pandas table"
        )
    return [portable(batch.to_struct_array()) for batch in table.to_batches() if len(batch)]


def column_blocks(context: TaskContext, columns: Iterator[Column]) -> Iterator[Block]:
    given = 0
    for records in filter(len, columns):
        yield ColumnBlock(records, numbered(context.input_name, given))
        given += len(records)
