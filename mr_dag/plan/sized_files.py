"""The stages that ``target_file_size`` puts before a sink."""

from mr_dag.operators.file_sizes import (
    ByFileOutput,
    CutsOutput,
    FileSizing,
    MeasuredOutput,
    SizedSinkOutput,
)
from mr_dag.operators.source_sink import SinkOutput
from mr_dag.output.formats.base import SourceColumns
from mr_dag.plan.stages import Plan, StageBuilder
from mr_dag.task.program import NoInput, StageOutput


def sized_files(
    plan: Plan,
    parent: StageBuilder,
    output: StageOutput,
    sizing: FileSizing,
    source: SourceColumns | None,
) -> tuple[StageBuilder, StageOutput]:
    """Gives the stage that writes the files, and its output."""
    by = plan.partitioning(None, parent).fixed()
    measured, cuts = MeasuredOutput(sizing, parent.tasks), CutsOutput(sizing, source, parent.tasks)
    maps = plan.summarized(parent.then("measure"), measured, "choose files", cuts)
    writes = plan.shuffled(NoInput(), by, (maps.then("partition by file"), ByFileOutput(by.tasks)))
    if isinstance(output, SinkOutput):
        output = SizedSinkOutput(output.name, output.source, bool(sizing.partition_by))
    return writes, output
