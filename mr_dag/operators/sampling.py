"""``sample``, ``split`` and ``shuffle``. Their choices are hashes, which every retry repeats."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from mr_dag.input.base import Block
from mr_dag.nodes import Selector, Share
from mr_dag.operators.numbering import NumberedRecords
from mr_dag.operators.selectors import with_keys
from mr_dag.records.columns import Column, Ints, rows_of
from mr_dag.shuffle.number_hashes import Hashes
from mr_dag.shuffle.partitioner import hashes, mixed
from mr_dag.shuffle.writer import write_partitions
from mr_dag.task.context import TaskContext
from mr_dag.task.pipeline.blocks import column_blocks
from mr_dag.task.pipeline.pipeline import StepPipeline
from mr_dag.task.program import ColumnStep, StageInput, StageOutput

_FEISTEL_ROUNDS = 8


@dataclass(frozen=True)
class SampleInput(StageInput):
    """Chooses records by their numbers."""

    share: Share

    def blocks(self, context: TaskContext, columnar: bool) -> Iterator[Block]:
        batches = NumberedRecords(context)
        chosen = (_chosen(self.share, n.view(np.uint64), records) for n, records in batches)
        return column_blocks(context, chosen)


@dataclass(frozen=True)
class SampleByKey(ColumnStep):
    key: Selector
    share: Share
    #: Numbers the job's samples that have a key, from 1.
    number: int

    def __call__(self, pipeline: StepPipeline) -> Iterator[Column]:
        for rows in with_keys(pipeline, self.key, f"sample or split {self.number}"):
            yield _chosen(self.share, hashes(rows["key"]), rows["value"])


@dataclass(frozen=True)
class PermutedOutput(StageOutput):
    """Shuffles each record under its place in a random order, in ranges of equal size."""

    partitions: int
    seed: int

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        numbered = NumberedRecords(context)
        rows = (
            rows_of(key=pa.array(permuted(numbers, numbered.total, self.seed)), value=records)
            for numbers, records in numbered
        )
        write_partitions(
            context, rows, self.partitions, lambda keys, n: keys.to_numpy() * n // numbered.total
        )


def permuted(numbers: Ints, total: int, seed: int) -> Ints:
    """Each number's place in a random order of ``range(total)``, with no table of that order.

    A Feistel network permutes all the numbers of some even count of bits. It is applied again to
    each result that lies past ``total``, until none does.
    """
    half = np.uint64(max(4, (total.bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    places = numbers.astype(np.uint64)
    pending = np.arange(len(places))
    while len(pending):
        left, right = places[pending] >> half, places[pending] & mask
        for turn in range(_FEISTEL_ROUNDS):
            left, right = right, left ^ (_salted(right, f"shuffle {seed} {turn}") & mask)
        places[pending] = left << half | right
        pending = pending[places[pending] >= total]
    return places.view(np.int64)


def _chosen(share: Share, labels: Hashes, records: Column) -> Column:
    draws = (_salted(labels, share.salt) >> np.uint64(11)) / 2**53
    return records.filter((share.low <= draws) & (draws < share.high))


def _salted(numbers: Hashes, salt: str) -> Hashes:
    return mixed(np.add(mixed(numbers), np.uint64(xxhash.xxh3_64_intdigest(salt.encode()))))
