"""Where a job's records come from and where they end: its sources, its sink, or the client."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from itertools import chain
from types import NoneType
from typing import Any

from mr_dag.input.base import Block, Position, Reader
from mr_dag.output.base import PartWriter
from mr_dag.output.formats.base import SourceColumns
from mr_dag.protocol.counters import (
    INPUT_BYTES,
    INPUT_RECORDS,
    OUTPUT_BYTES,
    OUTPUT_FILES,
    OUTPUT_RECORDS,
    named,
)
from mr_dag.protocol.reports import Failure
from mr_dag.records.columns import Column, is_plain
from mr_dag.records.snapshot import dumps, restore
from mr_dag.shipping.field_reads import Read, reads_of
from mr_dag.task.context import TaskContext
from mr_dag.task.failures import clean, storage
from mr_dag.task.pipeline.collector import CACHED_RECORDS, EmitSpec
from mr_dag.task.pipeline.outputs import Batch
from mr_dag.task.pipeline.pipeline import StepPipeline
from mr_dag.task.program import StageInput, StageOutput
from mr_dag.task.skipping import skip

#: The classes that have the same Arrow type in a shuffle and in a sink.
_AS_IN_SINKS = frozenset({str, bytes, int, float, bool, date, NoneType})


@dataclass(frozen=True)
class Selection:
    """The fields that a job reads from a source's rows."""

    fields: tuple[str, ...]
    #: A record is skipped only in the task that reads it, which can start over to show it whole.
    restartable: bool
    #: The functions from installed packages, each with what the planner found it to read.
    installed: tuple[tuple[Any, frozenset[Read]], ...]

    def holds(self, context: TaskContext) -> bool:
        return (
            not context.whole_rows
            and (self.restartable or not context.program.max_bad_records)
            and all(reads_of(function) == reads for function, reads in self.installed)
        )


@dataclass(frozen=True)
class SourceInput(StageInput):
    reader: Reader
    selection: Selection | None = None

    counters = (INPUT_RECORDS, "mr.map.input_records")

    def blocks(self, context: TaskContext, columnar: bool) -> Iterator[Block]:
        assert context.assignment.split is not None
        split = pickle.loads(context.assignment.split)
        context.input_name = split.label or f"split {context.id.task}"
        context.meter.total = split.size
        reader = self.reader
        if self.selection and self.selection.holds(context):
            reader, context.partial_rows = reader.only(self.selection.fields), True
        with storage("InputError", f"read {context.input_name}"):
            for block in reader.blocks(split, _Reading(context), columnar):
                context.meter.advance(block.size)
                yield block
        context.input_bytes = split.size
        context.count(INPUT_BYTES, split.size)


class _Reading:
    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self.stops_early = context.stage.output.stops_early()
        self.read_worker_file = context.fetcher.read_worker_file
        self.read_future = context.fetcher.read_future

    def bad_record(self, position: Position, text: str | bytes, reason: str) -> None:
        if isinstance(text, bytes):
            text = text.decode(errors="backslashreplace")
        failure = Failure("fatal", "InputError", clean(f"{position}: {reason}"))
        skip(self._context, position, text, failure)
        self._context.count(INPUT_RECORDS, 1)


@dataclass(frozen=True)
class SinkOutput(StageOutput):
    #: Which of the job's outputs it is.
    name: str = ""
    source: SourceColumns | None = None

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        with self.writing(context) as writer:
            if context.copies_parts:
                writer.copy_to(context.copy_path)
            if self.source:
                writer.expect(self.source)
            count = self._write(pipeline, writer)
            context.raise_hidden()
            with storage("OutputError", "write the output"):
                context.result = writer.close()
        context.output_bytes = writer.bytes_written
        _count_output(context, count, writer.files_written, self.name)

    @contextmanager
    def writing(self, context: TaskContext) -> Iterator[PartWriter]:
        with storage("OutputError", "write the output"):
            writer = self._open(context)
        try:
            yield writer
        except BaseException:
            with suppress(OSError):
                writer.discard()
            raise

    def _open(self, context: TaskContext) -> PartWriter:
        assert context.program.committers
        return context.program.committers.open(self.name, context.id.task, context.id.attempt)

    def _write(self, pipeline: StepPipeline, writer: PartWriter) -> int:
        may_skip = writer.checks_plain and pipeline.context.program.max_bad_records
        plain = None if may_skip else writer.plain
        atoms, count = frozenset([plain] if plain else []), 0
        for item in pipeline.emit_or_columns(
            EmitSpec(snapshot=writer.capture, atoms=atoms), _plain
        ):
            with storage("OutputError", "write the output"):
                if not isinstance(item, Batch):
                    writer.write_column(item)
                elif plain is dict and (rows := _alike_rows(item)) is not None:
                    writer.write_column(rows)
                else:
                    writer.write(item.values)
            count += len(item.values if isinstance(item, Batch) else item)
        return count


def _alike_rows(batch: Batch) -> Column | None:
    """Dicts whose classes the loop has checked, as a column. A sink would check them again."""
    if "value" not in batch.known or not _AS_IN_SINKS.issuperset(batch.known["value"].parts):
        return None
    rows = batch.value_column()
    return rows if is_plain(rows.type) else None


def _plain(block: Block) -> Any:
    records = block.column()
    return records if records is not None and is_plain(records.type) else None


@dataclass(frozen=True)
class CollectOutput(StageOutput):
    """Puts the records in the task's report."""

    limit: int | None = None

    def stops_early(self) -> bool:
        return self.limit is not None

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        pickles, count = [], 0
        for batch in pipeline.emit(
            EmitSpec(most=min(self.limit or CACHED_RECORDS, CACHED_RECORDS))
        ):
            pickles.append(dumps(batch.values))
            count += len(batch.values)
            if self.limit and count >= self.limit:
                break
        context.result = dumps(pickles)
        context.output_bytes = len(context.result)
        _count_output(context, count)


def collected(result: bytes) -> list[Any]:
    return list(chain.from_iterable(map(restore, map(pickle.loads, pickle.loads(result)))))


def _count_output(context: TaskContext, records: int, files: int = 0, output: str = "") -> None:
    context.count_in_phase("output_records", records)
    amounts = {OUTPUT_RECORDS: records, OUTPUT_BYTES: context.output_bytes}
    for total, amount in (amounts | {OUTPUT_FILES: files} if files else amounts).items():
        context.count(total, amount)
        if output:
            context.count(named(total, output), amount)
