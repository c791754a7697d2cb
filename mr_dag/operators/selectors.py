"""Pick keys and fields out of records: by a function, a column's name or several names."""

from collections.abc import Generator, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

from mr_dag.input.base import Block
from mr_dag.nodes import Selector
from mr_dag.records.columns import Column, Rows, holds_tuples, rows_of
from mr_dag.task.pipeline.blocks import ColumnBlock
from mr_dag.task.pipeline.collector import EmitSpec
from mr_dag.task.pipeline.column_picker import ColumnPicker
from mr_dag.task.pipeline.outputs import Batch
from mr_dag.task.pipeline.pipeline import StepPipeline


def keyed_rows(pipeline: StepPipeline, selector: Selector | None, step: str) -> Iterator[Rows]:
    """Each record as ``value``, beside its ``key``. With no selector, the record is the key.

    ``step`` names the step in the error for a column that no row has.
    """
    for rows in with_keys(pipeline, selector, step):
        pipeline.context.count_in_phase("output_records", len(rows))
        yield rows


def with_keys(pipeline: StepPipeline, selector: Selector | None, step: str) -> Iterator[Rows]:
    if selector is None:
        yield from (rows_of(key=records) for records in pipeline.columns())
    elif (index := _index_of(selector)) is not None:
        spec = EmitSpec("keyed", itemgetter(index))
        for item in pipeline.emit_or_columns(spec, partial(_tuples, index)):
            if isinstance(item, Batch):
                yield rows_of(key=item.key_column(), value=item.value_column())
            else:
                yield rows_of(key=item.field(index), value=item)
    elif callable(selector):
        for batch in pipeline.emit(EmitSpec("keyed", selector)):
            yield rows_of(key=batch.key_column(), value=batch.value_column())
    else:
        names = (selector,) if isinstance(selector, str) else selector
        picker = pipeline.context.create_picker(step, names)
        picker.unread_output = batches = _add_named_keys(pipeline, picker)
        pipeline.context.cleanup.callback(batches.close)
        for rows in batches:  # noqa: UP028  ``yield from`` would close it if the consumer stops.
            yield rows


def _add_named_keys(pipeline: StepPipeline, picker: ColumnPicker) -> Generator[Rows]:
    for item in pipeline.emit_or_columns(EmitSpec("keyed by name", picker)):
        if isinstance(item, Batch):
            yield rows_of(key=item.key_column(), value=item.value_column())
        else:
            yield rows_of(key=picker.pick_keys(item), value=item)


def _index_of(selector: Selector) -> int | None:
    """The ``n`` of ``itemgetter(n)``."""
    items: Any = selector.__reduce__()[1] if isinstance(selector, itemgetter) else ()
    return items[0] if len(items) == 1 and type(items[0]) is int and items[0] >= 0 else None


def _tuples(index: int, block: Block) -> Column | None:
    """The block's column, if it has one already, of tuples that all have this index."""
    records = block.column() if isinstance(block, ColumnBlock) else None
    if records is None or records.null_count or not holds_tuples(records.type):
        return None
    return records if index < records.type.num_fields else None
