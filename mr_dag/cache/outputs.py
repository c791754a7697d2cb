"""What each kind of stage output leaves in the cache, and how a task gets it back."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from mr_dag.cache.store import Header
from mr_dag.operators.aggregate import AggregateOutput, FoldOutput
from mr_dag.operators.distinct import DistinctOutput
from mr_dag.operators.fan_out import FanOutOutput
from mr_dag.operators.map_reduce import PairsOutput, chosen
from mr_dag.operators.materialize import MaterializeOutput
from mr_dag.operators.merge_join import JoinOutput
from mr_dag.operators.merged_rows import ColumnNames
from mr_dag.operators.numbering import CountedOutput
from mr_dag.operators.sort import KeyedOutput
from mr_dag.operators.source_sink import CollectOutput, SinkOutput
from mr_dag.protocol.counters import SHUFFLE_BYTES
from mr_dag.protocol.reports import Success
from mr_dag.records import buckets, frames
from mr_dag.shuffle.writer import write_partitions
from mr_dag.task.context import TaskContext
from mr_dag.task.failures import storage
from mr_dag.task.program import StageOutput

#: These partition rows by their keys alone, so their output can be partitioned again for any R.
_BY_KEY = (PairsOutput, FoldOutput, AggregateOutput, DistinctOutput, JoinOutput)
#: Nothing in the output of these depends on the task's number. No other output is cached.
KEPT = (
    *_BY_KEY,
    KeyedOutput,
    CountedOutput,
    MaterializeOutput,
    FanOutOutput,
    CollectOutput,
    SinkOutput,
)


def partitions_of(output: StageOutput) -> int:
    return (output.partitions or 0) if isinstance(output, _BY_KEY) else 0


def without_sizes(output: Any) -> Any:
    """An output without what follows from the size of the cluster or of the other input."""
    if partitions_of(output):
        return replace(output, partitions=1)
    return replace(output, samples=0) if isinstance(output, KeyedOutput) else output


def body_of(context: TaskContext, report: Success) -> tuple[Path, Success]:
    """The file that stands for a finished task's output, and what else the entry must hold."""
    if isinstance(context.stage.output, CollectOutput):
        context.copy_path.write_bytes(report.result)
        return context.copy_path, structs.replace(report, result=b"")
    return context.path if context.path.exists() else context.copy_path, report


def restore(context: TaskContext, header: Header) -> Success | None:
    """Make the body in ``context.copy_path`` the task's output, if its sink can take that."""
    output, report, body = context.stage.output, header.report, context.copy_path
    if isinstance(output, CollectOutput):
        return structs.replace(report, result=body.read_bytes())
    if isinstance(output, SinkOutput):
        with output.writing(context) as writer, storage("OutputError", "write the output"):
            result = writer.restore(body, report.result)
        return None if result is None else structs.replace(report, result=result)
    if header.partitions != partitions_of(output):
        return _partitioned_again(context, header)
    body.rename(context.path)
    return report


def _partitioned_again(context: TaskContext, header: Header) -> Success:
    """All of a key's rows lie in one old partition, so they keep their order."""
    output, names = context.stage.output, ColumnNames()

    partitions = range(header.partitions)
    kept = (
        buckets.within(rows, partitions) for rows in frames.read(str(context.copy_path), partitions)
    )
    rows = names.taken_from(filter(None, kept))
    partitioner = chosen(getattr(output, "partitioner", None))
    file = write_partitions(context, rows, partitions_of(output), partitioner)
    names.send(file)
    new, old = context.success(), header.report
    sizes = {
        name: new.counters[name]
        for name in (SHUFFLE_BYTES, f"mr.{context.stage.phase}.output_bytes")
    }
    return structs.replace(
        old,
        counters=old.counters | sizes,
        digest=new.digest,
        output_bytes=new.output_bytes,
        heavy=new.heavy,
        combined_keys=tuple((key, values, None) for key, values, _ in old.combined_keys),
    )
