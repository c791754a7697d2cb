"""Hold a sample of a job's records in this process, and run single steps on it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from mr_dag.api.actions import finish
from mr_dag.api.options import Options
from mr_dag.api.submit import Action, submit
from mr_dag.errors import Error, InputError
from mr_dag.input.base import Block, Position, Reader, Reading
from mr_dag.local import LocalRunner
from mr_dag.nodes import Node, Read
from mr_dag.protocol.planning import ClusterInfo, Split
from mr_dag.records.columns import Column, column, concat, portable
from mr_dag.task.context import TaskContext
from mr_dag.task.pipeline.blocks import ColumnBlock, numbered
from mr_dag.task.pipeline.pipeline import StepPipeline
from mr_dag.task.program import StageOutput

_SPLITS_READ = 4
_RECORDS_A_SPLIT = 500
_BYTES_A_SPLIT = 1 << 22
_MOST_OUTPUTS = 50_000


@dataclass(frozen=True, eq=False)
class Sample(Reader):
    records: Column
    locate: Callable[[int], Position]
    splits: int = 1
    backwards: bool = False

    def cut(self, splits: int, backwards: bool = False) -> Read:
        return Read(replace(self, splits=splits, backwards=backwards))

    def describe(self) -> str:
        return "a sample"

    def plan(self, cluster: ClusterInfo) -> list[Split]:
        # Uneven splits, since even ones hide such mistakes as a mean of means.
        edges = [len(self.records) * n * n // self.splits**2 for n in range(self.splits + 1)]
        splits = [Split(edge, label="a sample") for edge in pairwise(edges)]
        return splits[::-1] if self.backwards else splits

    def blocks(self, split: Split, reading: Reading, columnar: bool) -> Iterator[Block]:
        start, end = split.data
        if start < end:
            yield ColumnBlock(self.records[start:end], lambda index: self.locate(start + index))


def read_sample(reader: Reader) -> Sample:
    """The first records of a few splits, spread over the input."""
    runner, reader = _StrictRunner(), reader.for_sample()
    splits = reader.plan(runner)
    parts: list[Column] = []
    origins: list[tuple[Block, int]] = []
    for split in splits[:: -(-len(splits) // _SPLITS_READ)]:
        count = size = 0
        for block in reader.blocks(split, runner, True):
            array = block.column()
            room = _RECORDS_A_SPLIT - count
            part = column(block.records()[:room]) if array is None else portable(array[:room])
            parts.append(part)
            origins += [(block, index) for index in range(len(part))]
            count, size = count + len(part), size + block.size
            if count >= _RECORDS_A_SPLIT or size >= _BYTES_A_SPLIT:
                break
    return Sample(joined(parts), lambda index: origins[index][0].position(origins[index][1]))


class _StrictRunner(LocalRunner):
    stops_early = False

    def bad_record(self, position: Position, text: str | bytes, reason: str) -> None:
        raise InputError(f"{position}: {reason}")


def joined(parts: list[Column]) -> Column:
    return concat(parts or [column([])])


def outputs_of(node: Node) -> list[Column]:
    """The records of each of the result stage's tasks."""
    output, options = _KeptOutput(), Options(local=True, max_attempts=1, progress=False)
    try:
        finish(submit(Action.of(node, output, "check()"), LocalRunner(), options), options)
    except Error as error:
        error.record = ""  # It names a record of the sample, which the job cannot replay.
        raise
    return [output.kept[task] for task in sorted(output.kept)]


def sample_of(node: Node) -> Sample:
    records = joined(outputs_of(node))[:_MOST_OUTPUTS]
    return Sample(records, numbered(f"the sample's output of {node.describe()}", 0))


@dataclass(frozen=True)
class _KeptOutput(StageOutput):
    kept: dict[int, Any] = field(default_factory=dict)

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        self.kept[context.id.task] = joined(list(pipeline.columns()))
