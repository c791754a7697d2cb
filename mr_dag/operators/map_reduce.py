"""The two sides of ``map_reduce`` with a reducer of the user's own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import length_hint
from typing import Any

from mr_dag.input.base import Block, ListBlock, Position
from mr_dag.operators.combiner import combined
from mr_dag.protocol.counters import REDUCE_KEYS, UNCOMBINED_KEYS, UNCOMBINED_RECORDS
from mr_dag.records.columns import Column, Ints, Rows, cut, rows_of, values_of
from mr_dag.shuffle import key_lists
from mr_dag.shuffle.external_sort import Sorter
from mr_dag.shuffle.groups import Grouper, Groups
from mr_dag.shuffle.partitioner import by_function, by_hash
from mr_dag.shuffle.writer import write_partitions
from mr_dag.task.context import TaskContext
from mr_dag.task.pipeline import values
from mr_dag.task.pipeline.codegen import Shape
from mr_dag.task.pipeline.collector import EmitSpec
from mr_dag.task.pipeline.outputs import Batch
from mr_dag.task.pipeline.pipeline import StepPipeline
from mr_dag.task.program import StageInput, StageOutput, Step

Function = Callable[..., Any]
#: A batch of pairs is read several times, so it should stay in the processor's cache.
_BATCH_BYTES = 1 << 19


@dataclass(frozen=True)
class PairsOutput(StageOutput):
    """Shuffles the pairs that the last step, a mapper, yields."""

    partitions: int
    partitioner: Function | None = None
    combiner: Function | None = None
    order_by: Function | None = None

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        shape: Shape = "ordered pairs" if self.order_by else "pairs"
        spec = EmitSpec(shape, self.order_by, size=_BATCH_BYTES)
        if self.combiner:
            batches = counted(context, pipeline.emit(spec))
            rows = combined(context, self.combiner, batches)
        else:
            rows = pair_rows(pipeline, spec)
        may_list = not (self.combiner or self.order_by)
        write_partitions(context, rows, self.partitions, chosen(self.partitioner), may_list)


def chosen(partitioner: Function | None) -> Callable[[Column, int], Ints]:
    return partial(by_function, partitioner) if partitioner else by_hash


def counted(context: TaskContext, batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        context.count_in_phase("output_records", len(batch.keys))
        yield batch


def kept_pairs(pair: Any) -> list[Any]:
    """Stands for a mapper that has run in an earlier stage."""
    return [pair]


def pair_rows(pipeline: StepPipeline, spec: EmitSpec, with_values: bool = True) -> Iterator[Rows]:
    """A mapper's output, in the columns ``key``, ``order`` if it has one, and ``value``."""
    items: Iterator[Batch | Column]
    if pipeline.steps == (Step("mapper", kept_pairs),) and spec.shape == "pairs":
        items = pipeline._replace(steps=()).emit_or_columns(spec)
    else:
        items = pipeline.emit(spec)
    for item in items:
        if isinstance(item, Batch):
            order = {"order": item.order_column()} if item.orders else {}
            value = {"value": item.value_column()} if with_values else {}
            rows = rows_of(key=item.key_column(), **order, **value)
        else:
            rows = rows_of(key=item.field(0), value=item.field(1))
        pipeline.context.count_in_phase("output_records", len(rows))
        yield rows


@dataclass(frozen=True)
class GroupsInput(StageInput):
    """Gives ``(key, values)`` to the first step, a reducer."""

    combined: bool

    def blocks(self, context: TaskContext, columnar: bool) -> Iterator[Block]:
        def fetched() -> Iterator[Rows]:
            for rows in context.fetch_shuffled():
                lengths = key_lists.lengths(rows)
                pairs = len(rows) if lengths is None else int(lengths.sum())
                context.count_in_phase("input_records", pairs - len(rows))  # The fetch counts rows.
                if not self.combined:
                    context.count(UNCOMBINED_RECORDS, pairs)
                yield rows

        sorter = Sorter(context, counts_keys=not self.combined)
        context.meter.moving.append(_Latest())
        for group in Grouper(context, sorter.sort(key_lists.in_one_form(fetched()))):
            keys = values_of(group.keys)
            lists: list[Any]
            if isinstance(group, Groups):
                every, starts = key_lists.unlisted(group.rows)
                lists = cut(values_of(every), starts.take(group.edges).tolist())
            else:
                lists = [chain.from_iterable(context.unhidden(_streamed(group.chunks)))]
            records = list(zip(keys, map(values.Values, map(iter, lists)), strict=True))
            yield ListBlock(records, partial(key_position, context, keys))
            context.raise_hidden()
        if not self.combined:
            context.count(UNCOMBINED_RECORDS, 0)
            context.count(UNCOMBINED_KEYS, context.counters[REDUCE_KEYS])


def _streamed(chunks: Iterator[Rows]) -> Iterator[Iterator[Any]]:
    for rows in chunks:
        values.latest[0] = iterator = iter(values_of(key_lists.unlisted(rows)[0]))
        yield iterator


def key_position(context: TaskContext, keys: list[Any], index: int) -> Position:
    return Position(context.input_name, f"key {keys[index]!r:.200}")


class _Latest:
    def __length_hint__(self) -> int:
        return length_hint(values.latest[0])
