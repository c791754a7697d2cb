"""``target_file_size``: measure the records, cut each folder into even files, and shuffle by file.

The records wait on their host's disk while one task chooses the cuts. It judges what they will
take once encoded by writing a sample. A folder's records keep their order.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from mr_dag.errors import OutputError
from mr_dag.operators.source_sink import SinkOutput
from mr_dag.output.base import PartWriter
from mr_dag.output.folder.partition_folders import PartitionFolders
from mr_dag.output.formats.base import Format, SourceColumns
from mr_dag.output.formats.tempfiles import spool
from mr_dag.records import frames
from mr_dag.records.columns import Column, Rows, holds_dicts, is_plain, rows_of, values_of
from mr_dag.records.snapshot import snapshot
from mr_dag.shuffle.external_sort import Sorter
from mr_dag.shuffle.writer import write_partitions
from mr_dag.task.context import TaskContext
from mr_dag.task.failures import storage
from mr_dag.task.pipeline.blocks import column_blocks
from mr_dag.task.pipeline.collector import EmitSpec
from mr_dag.task.pipeline.outputs import Batch
from mr_dag.task.pipeline.pipeline import StepPipeline
from mr_dag.task.program import StageOutput

_DATA, _SIZES, _SAMPLE = range(3)
#: The Arrow bytes of all tasks' samples together.
_SAMPLE_BYTES = 8 << 20
#: A row's key is the number of its file, above which lies that of the task that writes it.
_TASK_SHIFT = 32


@dataclass(frozen=True)
class FileSizing:
    """What decides the number of a folder's files."""

    size: int
    format: Format
    partition_by: tuple[str, ...]
    compression: str | None


@dataclass(frozen=True)
class MeasuredOutput(StageOutput):
    """Leaves the records on disk, in frames whose one column is named after their folder."""

    sizing: FileSizing
    tasks: int

    def counts_tasks(self) -> bool:
        return True

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        file = context.open_output(3)
        sizes: Counter[str] = Counter()
        room = min(_SAMPLE_BYTES, 4 * self.sizing.size) // self.tasks + 1
        with storage("OutputError", "write the output"):
            for folder, records in self._by_folder(pipeline):
                frames.write(file, _DATA, rows_of(**{folder: records}))
                sizes[folder] += _bytes(records)
                if room > 0:
                    sample = records[: room * len(records) // _bytes(records) + 1]
                    frames.write(file, _SAMPLE, rows_of(value=sample))
                    room -= _bytes(sample)
        if sizes:
            rows = [{"task": context.id.task, "folder": f, "bytes": n} for f, n in sizes.items()]
            frames.write(file, _SIZES, pa.RecordBatch.from_pylist(rows))

    def _by_folder(self, pipeline: StepPipeline) -> Iterator[tuple[str, Column]]:
        format, by = self.sizing.format, self.sizing.partition_by
        folders, encoder = PartitionFolders(by, lambda *_: None), format.encoder(by)

        def writable(record: Any) -> Any:
            """The sink could not skip a record that it gets as part of a column."""
            if by:
                folders.of(format.row(record))
            encoder.capture(record)
            return snapshot(record)

        careful = pipeline.context.program.max_bad_records
        spec = EmitSpec(snapshot=writable, atoms=frozenset()) if careful else EmitSpec()
        for item in pipeline.emit_or_columns(spec):
            records = item.value_column() if isinstance(item, Batch) else item
            if not by:
                yield "", records
            elif holds_dicts(records.type) and is_plain(records.type) and not records.null_count:
                yield from folders.split(records)
            else:
                places = defaultdict(list)
                for index, record in enumerate(values_of(records)):
                    places[folders.of(format.row(record))].append(index)
                yield from ((folder, records.take(some)) for folder, some in places.items())


def _bytes(records: Column) -> int:
    """Never 0, and the same after a round trip through a frame, but for padding."""
    return max(int(records.nbytes), len(records))


@dataclass(frozen=True)
class CutsOutput(StageOutput):
    """Tells each measuring task where its records of each folder lie among that folder's files."""

    sizing: FileSizing
    source: SourceColumns | None
    tasks: int

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        file = context.open_output(self.tasks)
        totals: Counter[str] = Counter()
        for rows in context.fetch(0, _SIZES):
            totals.update({row["folder"]: row["bytes"] for row in rows.to_pylist()})
        ratio = self._ratio(rows["value"] for rows in context.fetch(0, _SAMPLE))
        folders, first, before, whole = {}, 0, 0, totals.total()
        for folder, total in sorted(totals.items()):
            files = max(1, round(total * ratio / self.sizing.size))
            share = {"start": before / whole, "share": total / whole}
            folders[folder] = {"first": first, "files": files, "total": total, "offset": 0, **share}
            first, before = first + files, before + total
        for rows in context.fetch(0, _SIZES):
            places = []
            for row in rows.to_pylist():
                places.append(row | folders[row["folder"]])
                folders[row["folder"]]["offset"] += row["bytes"]
            frames.write(file, places[0]["task"], pa.RecordBatch.from_pylist(places))

    def _ratio(self, samples: Iterable[Column]) -> float:
        """The bytes in a file for each byte of Arrow data."""
        encoder = self.sizing.format.encoder(self.sizing.partition_by)
        if self.source:
            encoder.expect(self.source)
        chunks, size = [], 0
        # What cannot be encoded is for the sink to report, which knows the table's types too.
        with suppress(OutputError), spool() as file:
            for sample in samples:
                size += _bytes(sample)
                if is_plain(sample.type):
                    chunks.append(encoder.encode_column(sample).data)
                else:
                    chunks.append(
                        encoder.encode(list(map(encoder.capture, values_of(sample)))).data
                    )
            if chunks:
                part = encoder.open(file, self.sizing.compression)
                for data in encoder.join(chunks):
                    part.write(data)
                part.close()
                return os.fstat(file.fileno()).st_size / size
        return 1.0


@dataclass(frozen=True)
class ByFileOutput(StageOutput):
    """Shuffles the records by file. Each task gets neighbouring files, and an even share."""

    partitions: int

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        rows = self._keyed(context)
        write_partitions(
            context, rows, self.partitions, lambda keys, _: keys.to_numpy() >> _TASK_SHIFT
        )

    def _keyed(self, context: TaskContext) -> Iterator[Rows]:
        cuts = context.fetch(1, context.id.task)
        places = {place["folder"]: place for rows in cuts for place in rows.to_pylist()}
        for rows in context.fetch(0, _DATA, share=1.0):
            records, place = rows[0], places[rows.schema.names[0]]
            size = min(_bytes(records), place["bytes"])
            offsets = place["offset"] + np.arange(len(records)) * (size / len(records))
            place["offset"] += size
            place["bytes"] -= size
            count = place["files"]
            files = np.minimum(offsets * count // place["total"], count - 1).astype(np.int64)
            middles = place["start"] + (files + 0.5) / count * place["share"]
            tasks = (middles * self.partitions).astype(np.int64).clip(0, self.partitions - 1)
            yield rows_of(
                key=pa.array(tasks << _TASK_SHIFT | files + place["first"]), value=records
            )


@dataclass(frozen=True)
class SizedSinkOutput(SinkOutput):
    #: The files of several folders arrive mixed, while those of one arrive in their order.
    partitioned: bool = False

    def _write(self, pipeline: StepPipeline, writer: PartWriter) -> int:
        context, count = pipeline.context, 0
        for segment, (_, runs) in enumerate(groupby(self._runs(context), itemgetter(0))):
            blocks = column_blocks(context, map(itemgetter(1), runs))
            one_file = StepPipeline(context, lambda _: blocks, (), segment)  # noqa: B023
            count += super()._write(one_file, writer)
            with storage("OutputError", "write the output"):
                writer.end_file()
        return count

    def _runs(self, context: TaskContext) -> Iterator[tuple[int, Column]]:
        """Neighbouring records of one file, with its key."""
        batches = context.fetch_shuffled()
        if self.partitioned:
            batches = (chunk.take(["key", "value"]) for chunk in Sorter(context).sort(batches))
        for rows in batches:
            keys = rows["key"].to_numpy()
            for start, end in pairwise([0, *np.flatnonzero(np.diff(keys)) + 1, len(keys)]):
                yield keys[start], rows["value"][start:end]
