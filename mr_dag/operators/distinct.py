"""``distinct``: keep the first record of each key, on both sides of a shuffle."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import time
from operator import is_
from typing import Any

import pyarrow as pa
import xxhash

from mr_dag.input.base import Block
from mr_dag.nodes import Selector
from mr_dag.operators.selectors import keyed_rows
from mr_dag.records.columns import (
    Column,
    Items,
    Rows,
    coalesced,
    column,
    holds_dicts,
    holds_tuples,
    items,
    rows_of,
    tuples,
    values_of,
)
from mr_dag.records.fields import fields_of, is_typed_row
from mr_dag.records.keys import canonical
from mr_dag.records.nested import child_arrays, is_list, lengths, nest
from mr_dag.records.sort_keys import first_rows
from mr_dag.shuffle.buffer import combined
from mr_dag.shuffle.external_sort import Sorter
from mr_dag.shuffle.groups import Grouper, Groups
from mr_dag.shuffle.writer import write_partitions
from mr_dag.task.context import TaskContext
from mr_dag.task.pipeline.blocks import column_blocks
from mr_dag.task.pipeline.pipeline import StepPipeline
from mr_dag.task.program import StageInput, StageOutput

#: Opens the tuple that stands for a dict, set or typed row, so it equals none of the user's.
_MARK = "\x1f"


@dataclass(frozen=True)
class DistinctOutput(StageOutput):
    partitions: int
    key: Selector | None

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        rows = keyed_rows(pipeline, self.key, "distinct")
        if self.key is None:
            rows = map(_keyed_by_content, rows)
        firsts = combined(rows, _without_repeats, context.buffer_bytes)
        write_partitions(context, firsts, self.partitions)


def _without_repeats(rows: Rows, _: int) -> Rows:
    return rows.take(first_rows(rows["key"]))


@dataclass(frozen=True)
class DistinctInput(StageInput):
    #: The keys stand for whole records, and a record that is its own key comes without a value.
    whole: bool

    def blocks(self, context: TaskContext, columnar: bool) -> Iterator[Block]:
        return column_blocks(context, self._firsts(context))

    def _firsts(self, context: TaskContext) -> Iterator[Column]:
        rows = context.fetch_shuffled()
        for group in Grouper(context, Sorter(context).sort(rows)):
            if isinstance(group, Groups):
                records = group.rows["value"].take(group.edges[:-1])
            else:
                records = next(group.chunks)["value"][:1]
            yield coalesced(records, group.keys) if self.whole else records


def _keyed_by_content(rows: Rows) -> Rows:
    records = rows["key"]
    keys = _as_keys(records)
    return rows_of(key=keys, value=pa.nulls(len(rows)) if keys is records else records)


def _as_keys(records: Column) -> Column:
    """``_as_key`` of each record, with no Python object for those that Arrow has a type for."""
    kind = records.type
    if holds_dicts(kind):
        names = sorted(kind.names)
        head = pa.repeat(_head_of_dict(names), len(records))
        fields = dict(zip(kind.names, records.flatten(), strict=True))
        return tuples([head, *(_as_keys(fields[name]) for name in names)], records.is_null())
    if holds_tuples(kind):
        parts = records.flatten()
        keys = list(map(_as_keys, parts))
        return (
            records if all(map(is_, keys, parts, strict=True)) else tuples(keys, records.is_null())
        )
    if is_list(kind) or pa.types.is_map(kind):  # In Python a map is a list of pairs.
        inner = [_as_keys(child) for child in child_arrays(records).values()]
        flat = inner[0] if is_list(kind) else tuples(inner)
        return items(nest(lengths(records), [flat], records.is_null()))
    if pa.types.is_nested(kind) or (isinstance(kind, pa.BaseExtensionType) and kind != pa.uuid()):
        return column(list(map(_as_key, values_of(records))))
    return records


def _as_key(record: Any) -> Any:
    """A key that is equal where records are."""
    if isinstance(record, tuple):
        return tuple(map(_as_key, record))
    if isinstance(record, Mapping):
        if all(isinstance(name, str) for name in record):
            names = sorted(record)
            return _head_of_dict(names), *(_as_key(record[name]) for name in names)
        return _MARK + "items", *sorted(map(_as_key, record.items()), key=canonical)
    if isinstance(record, list):
        return Items(map(_as_key, record))
    if isinstance(record, set | frozenset):
        return _MARK + "set", *sorted(map(_as_key, record), key=canonical)
    if isinstance(record, time) and record.tzinfo:
        return _MARK + "time", record.isoformat()
    if is_typed_row(kind := type(record)):
        name = f"{_MARK}{kind.__module__}.{kind.__qualname__}"
        return name, _as_key(fields_of(record, hidden=True))
    return record


def _head_of_dict(names: list[str]) -> str:
    """Stands for all the names in every row's key, and so is short."""
    return _MARK + xxhash.xxh3_128_hexdigest(repr(names).encode())[:20]
