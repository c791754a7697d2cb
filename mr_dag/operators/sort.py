"""A total sort: key and sample the records, choose ranges, shuffle by range, and merge.

The keyed records wait on their host's disk while the ranges are chosen, so user code runs once
and the sample covers all of the data.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mr_dag.input.base import Block
from mr_dag.nodes import Selector
from mr_dag.operators.selectors import keyed_rows
from mr_dag.records import frames
from mr_dag.records.columns import Rows, concat_rows, rows_of
from mr_dag.records.sort_keys import Reverse, sort_order
from mr_dag.shuffle.external_sort import Sorter
from mr_dag.shuffle.partitioner import by_range
from mr_dag.shuffle.writer import write_partitions
from mr_dag.task.context import TaskContext
from mr_dag.task.pipeline.blocks import column_blocks
from mr_dag.task.pipeline.pipeline import StepPipeline
from mr_dag.task.program import StageInput, StageOutput

_DATA, _SAMPLE = 0, 1
_MOST_SAMPLE_BYTES = 1 << 20


@dataclass(frozen=True)
class KeyedOutput(StageOutput):
    """Leaves keyed records on disk, and between ``samples`` and twice as many of their keys."""

    key: Selector | None
    samples: int = 0

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        file = context.open_output(2)
        random = np.random.default_rng(context.id.task)
        sample, weight = rows_of(key=pa.nulls(0)), 1
        for rows in keyed_rows(pipeline, self.key, "sort"):
            frames.write(file, _DATA, rows)
            if not self.samples:
                continue
            picks = random.integers(len(rows), size=random.binomial(len(rows), 1 / weight))
            if len(picks):
                sample = concat_rows([sample, rows_of(key=rows["key"].take(picks))])
            while len(sample) > 2 * self.samples or _too_large(sample):
                sample, weight = sample.take(np.arange(0, len(sample), 2)), weight * 2
        if len(sample):
            weights = pa.array(np.full(len(sample), weight))
            frames.write(file, _SAMPLE, sample.append_column("weight", weights))


def _too_large(sample: Rows) -> bool:
    return len(sample) > 2 and sample.nbytes > _MOST_SAMPLE_BYTES


@dataclass(frozen=True)
class BoundsOutput(StageOutput):
    """Chooses the first key of each partition but the first."""

    partitions: int
    reverse: Reverse

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        file = context.open_output(1)
        if samples := list(context.fetch(0, _SAMPLE)):
            sample = concat_rows(samples)
            sample = sample.take(sort_order(sample["key"], self.reverse))
            passed = np.cumsum(sample["weight"].to_numpy())
            cuts = np.arange(1, self.partitions) * (passed[-1] / self.partitions)
            frames.write(file, 0, sample.take(np.searchsorted(passed, cuts, side="right")))


@dataclass(frozen=True)
class RangeOutput(StageOutput):
    partitions: int
    reverse: Reverse

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        bounds = concat_rows(list(context.fetch(1, 0)) or [rows_of(key=pa.nulls(0))])["key"]

        rows = context.fetch(0, _DATA, share=1.0)
        write_partitions(
            context, rows, self.partitions, lambda keys, _: by_range(bounds, keys, self.reverse)
        )


@dataclass(frozen=True)
class SortedInput(StageInput):
    reverse: Reverse

    def blocks(self, context: TaskContext, columnar: bool) -> Iterator[Block]:
        chunks = Sorter(context, self.reverse, counts_keys=True).sort(context.fetch_shuffled())
        return column_blocks(context, (c.take(c.rows.schema.names[-1:]).column(0) for c in chunks))
