"""Leave a task's records on its host's disk for later stages, with no shuffle."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mr_dag.input.base import Block
from mr_dag.records import frames
from mr_dag.records.columns import PICKLED, Column, column, rows_of, values_of
from mr_dag.task.context import TaskContext
from mr_dag.task.pipeline.blocks import column_blocks
from mr_dag.task.pipeline.pipeline import StepPipeline
from mr_dag.task.program import StageInput, StageOutput


@dataclass(frozen=True)
class MaterializeOutput(StageOutput):
    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        file = context.open_output(1)
        for records in kept_columns(pipeline):
            frames.write(file, 0, rows_of(value=records))


def kept_columns(pipeline: StepPipeline) -> Iterator[Column]:
    """Nested records were pickled as they came. They are read often, so are worth their types."""
    for records in pipeline.columns():
        pipeline.context.count_in_phase("output_records", len(records))
        yield column(values_of(records)) if records.type == PICKLED else records


@dataclass(frozen=True)
class MaterializedInput(StageInput):
    def blocks(self, context: TaskContext, columnar: bool) -> Iterator[Block]:
        return column_blocks(context, (rows["value"] for rows in context.fetch(0, 0, share=1.0)))


def load(file: str) -> list[Any]:
    """The records that a task has left on disk."""
    return [record for rows in frames.read(file) for record in values_of(rows["value"])]
