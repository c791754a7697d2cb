"""Call a ``map_batches`` function, on batches of the size that it asks for."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from mr_dag.errors import UserCodeError
from mr_dag.records.columns import Column, Rows
from mr_dag.task.calls.items import Failed, Item, Marker, Origin, move
from mr_dag.task.calls.serial import is_concurrent, serial
from mr_dag.task.calls.window import CallWindow
from mr_dag.task.context import TaskContext
from mr_dag.task.failures import blamed
from mr_dag.task.pipeline.blocks import returned_columns
from mr_dag.task.program import Step


def mapped(context: TaskContext, step: Step, batches: Iterator[Rows]) -> Iterator[Column]:
    """What the function returns for each batch, in order."""
    if step.calls.batch_size:
        batches = _resized(batches, step.calls.batch_size)
    done = 0

    def where() -> str:
        return f"batch {done + 1} of {context.input_name}"

    if not is_concurrent(context, step):
        function = serial(context, step).function
        for batch in batches:
            with blamed("map_batches function", function, where):
                arrays = returned_columns(function(batch))
            context.settle()
            done += 1
            yield from arrays
        return
    for origin, value in CallWindow(context, step).through(_items(batches)):
        move(origin.counts, context.scope.counts)
        context.settle()
        if isinstance(value, Failed):
            with blamed("map_batches function", step.function, where):
                raise value.error
        if isinstance(value, Marker):
            done += 1
        else:
            yield value


def _items(batches: Iterator[Rows]) -> Iterator[Item]:
    for batch in batches:
        yield Item(origin := Origin(), batch)
        yield Item(origin, Marker(0))


def _resized(batches: Iterator[Rows], size: int) -> Iterator[Rows]:
    parts: list[Rows] = []
    missing = size
    for batch in batches:
        while len(batch) >= missing:
            yield _joined([*parts, batch[:missing]])
            parts, batch, missing = [], batch[missing:], size
        if len(batch):
            parts.append(batch)
            missing -= len(batch)
    if parts:
        yield _joined(parts)


def _joined(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    try:
        table = pa.concat_tables(map(pa.table, parts), promote_options="permissive")
        return pa.concat_batches(table.to_batches())
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise UserCodeError(f"The records for map_batches make no Arrow table: {error}") from None
