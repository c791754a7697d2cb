"""The two sides of ``aggregate``, and of ``map_reduce`` with a built-in reducer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from mr_dag.input.base import Block
from mr_dag.nodes import Reducer
from mr_dag.operators.map_reduce import Function, chosen, key_position, pair_rows
from mr_dag.operators.reducers.fold import Fold, ones
from mr_dag.operators.reducers.hot_keys import SpilledValues, in_short_rows
from mr_dag.operators.reducers.scalars import as_combined, broken
from mr_dag.protocol.reports import Failure
from mr_dag.records.columns import Column, Rows, column, concat, rows_of, tuples, values_of
from mr_dag.records.display import format_record
from mr_dag.records.factorize import Numbers
from mr_dag.records.sort_keys import factorize
from mr_dag.shuffle.buffer import combined
from mr_dag.shuffle.external_sort import Sorter
from mr_dag.shuffle.groups import Grouper, Groups
from mr_dag.shuffle.writer import write_partitions
from mr_dag.task.context import TaskContext
from mr_dag.task.failures import clean
from mr_dag.task.pipeline.blocks import ColumnBlock
from mr_dag.task.pipeline.collector import EmitSpec
from mr_dag.task.pipeline.outputs import Batch
from mr_dag.task.pipeline.pipeline import StepPipeline
from mr_dag.task.program import StageInput, StageOutput, Step
from mr_dag.task.skipping import skip

_COUNT = Reducer("count")


@dataclass(frozen=True)
class FoldOutput(StageOutput):
    """Shuffles the partial results of the pairs that the last step, a mapper, yields."""

    partitions: int
    reducer: Reducer
    partitioner: Function | None = None
    #: The reducer is only the combiner, so its results are shuffled as plain values.
    combiner: bool = False

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        fold = Fold([(None, self.reducer)])
        batches = pair_rows(pipeline, EmitSpec("pairs"), with_values=self.reducer != _COUNT)
        partials = _combined(context, fold, map(partial(self._partial_results, fold), batches))
        if self.combiner:
            partials = map(_as_values, partials)
        write_partitions(context, partials, self.partitions, chosen(self.partitioner))

    def _partial_results(self, fold: Fold, pairs: Rows) -> Rows:
        values = ones(len(pairs)) if self.reducer == _COUNT else pairs["value"]
        return rows_of(key=pairs["key"], value=tuples(fold.init({None: values})))


@dataclass(frozen=True)
class AggregateOutput(StageOutput):
    partitions: int
    by: tuple[str, ...]
    #: The input column of each reducer, or ``None`` to count rows.
    inputs: tuple[str | None, ...]
    reducers: tuple[Reducer, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for name in self.by + self.inputs if name is not None))

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        fold = _fold(self.inputs, self.reducers)
        partials = _combined(context, fold, self._partial_results(fold, pipeline))
        write_partitions(context, partials, self.partitions)

    def _partial_results(self, fold: Fold, pipeline: StepPipeline) -> Iterator[Rows]:
        for count, fields in self._fields(pipeline):
            pipeline.context.count_in_phase("output_records", count)
            keys = [fields[name] for name in self.by] or [pa.nulls(count)]
            key = keys[0] if len(keys) == 1 else tuples(keys)
            inputs = {name: ones(count) if name is None else fields[name] for name in fold.inputs}
            yield rows_of(key=key, value=tuples(fold.init(inputs)))

    def _fields(self, pipeline: StepPipeline) -> Iterator[tuple[int, dict[str, Column]]]:
        names = self.columns
        picker = pipeline.context.create_picker("aggregate", names)
        pick = Step("pick", picker) if names else Step("map", bool)
        for item in pipeline.emit_or_columns(EmitSpec(), fallback=pick):
            if not isinstance(item, Batch):
                yield len(item), dict(zip(names, picker.pick_columns(item), strict=True))
            elif len(names) <= 1:
                yield len(item.values), dict.fromkeys(names, item.value_column())
            else:
                columns = picker.transpose(item.objects())
                yield len(item.values), dict(zip(names, columns, strict=True))


def _fold(inputs: Sequence[str | None], reducers: Sequence[Reducer]) -> Fold:
    """Arrow has no rows without fields, so an ``aggregate`` with no outputs counts."""
    return Fold(list(zip(inputs, reducers, strict=True)) or [(None, _COUNT)])


def _as_values(partials: Rows) -> Rows:
    return rows_of(key=partials["key"], value=as_combined(partials["value"].field(0)))


def _combined(context: TaskContext, fold: Fold, batches: Iterator[Rows]) -> Iterator[Rows]:
    def merge(rows: Rows, counted: int) -> Rows:
        merged, groups = _merged(fold, rows)
        context.combined_keys.add(rows["key"].slice(counted), groups[counted:])
        if not context.program.max_bad_records:
            _leave_out_broken(context, merged["key"], merged["value"].flatten())
        return merged

    for rows in combined(batches, merge, context.buffer_bytes):
        yield from in_short_rows(context, rows, fold.unbounded)


def _fetched(context: TaskContext, fold: Fold) -> Iterator[Rows]:
    """The maps' partial results. Merging them by hash leaves far fewer rows to sort."""
    batches = context.fetch_shuffled()
    if fold.unbounded:
        return batches
    return combined(batches, lambda rows, _: _merged(fold, rows)[0], context.buffer_bytes // 4)


def _merged(fold: Fold, rows: Rows) -> tuple[Rows, Numbers]:
    """One row of partial results for each key, and which of those each given row went into."""
    groups, keys = factorize(rows["key"])
    states = fold.merge(rows["value"].flatten(), groups, len(keys))
    return rows_of(key=keys, value=tuples(states)), groups


def _results_of_one(context: TaskContext, fold: Fold, chunks: Iterator[Rows]) -> list[Column]:
    """The results of a key that comes in chunks. Lists of its values go to disk as they grow."""
    states: list[Column] = []
    spilled: dict[int, SpilledValues] = {}
    for rows in chunks:
        both = concat([tuples(states), rows["value"]]) if states else rows["value"]
        states = fold.merge(both.flatten(), np.zeros(len(both), np.int32), 1)
        for place in fold.unbounded:
            lists = states[place]
            if place not in spilled and lists.nbytes * len(fold.unbounded) > _room(context):
                spilled[place] = SpilledValues(context)
            if place in spilled:
                spilled[place].add(lists.flatten())
                states[place] = pa.nulls(1, lists.type)
    results = fold.finish([spilled.get(place, state) for place, state in enumerate(states)])
    for values in spilled.values():
        values.close()
    return results


def _room(context: TaskContext) -> int:
    """For one key's lists. Merging them takes several times as much, beside the sorted input."""
    return context.buffer_bytes // 8


def _leave_out_broken(context: TaskContext, keys: Column, columns: list[Column]) -> list[Column]:
    """The keys and the columns, without the rows for which a reducer failed."""
    damage = dict(broken(columns))
    if not damage:
        return [keys, *columns]
    values = values_of(keys)
    for index, (reason,) in sorted(damage.items()):
        position = key_position(context, values, index)
        failure = Failure("fatal", "UserCodeError", clean(f"Failed on {position}: {reason}"))
        skip(context, position, format_record(values[index]), failure)
    kept = np.delete(np.arange(len(keys)), list(damage))
    return [column(values_of(array.take(kept))) for array in (keys, *columns)]


@dataclass(frozen=True)
class FoldInput(StageInput):
    """Gives ``(key, result)``, or dict rows if it has the names of ``aggregate``."""

    reducers: tuple[Reducer, ...]
    inputs: tuple[str | None, ...] = (None,)
    by: tuple[str, ...] | None = None
    outputs: tuple[str, ...] = ()

    def blocks(self, context: TaskContext, columnar: bool) -> Iterator[Block]:
        fold = _fold(self.inputs, self.reducers)
        for group in Grouper(context, Sorter(context).sort(_fetched(context, fold))):
            if isinstance(group, Groups):
                count = len(group.keys)
                numbers = np.repeat(np.arange(count), np.diff(group.edges))
                results = fold.finish(fold.merge(group.rows["value"].flatten(), numbers, count))
            else:
                results = _results_of_one(context, fold, group.chunks)
            keys, *results = _leave_out_broken(context, group.keys, results)
            if len(keys):
                yield self._block(context, keys, results)

    def _block(self, context: TaskContext, keys: Column, results: list[Column]) -> Block:
        if self.by is None:
            records = tuples([keys, *results])
        else:
            fields = keys.flatten() if len(self.by) > 1 else [keys][: len(self.by)]
            results = results[: len(self.outputs)]
            records = pa.StructArray.from_arrays([*fields, *results], self.by + self.outputs)
        return ColumnBlock(records, lambda index: key_position(context, values_of(keys), index))
