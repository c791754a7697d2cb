"""Open an ORC file: its schema, and each stripe in batches."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import cramjam
import pyarrow as pa
from pyarrow import orc

from mr_dag.errors import InputError
from mr_dag.input.files.binary import damaged
from mr_dag.input.files.input_file import InputFile, LocalFile
from mr_dag.input.files.seekable import PagedFile, SeekableFile
from mr_dag.input.formats.orc.layout import Layout, writer_zone
from mr_dag.input.formats.orc.values import UnclearInstantError, restored
from mr_dag.records.nested import leaves

#: Only the mean size of a file's rows is known, so this bounds a run of far larger ones.
_MOST_ROWS = 16_384
#: The columns around each row of a transactional Hive table.
_ACID = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]
_DAMAGE = (
    *(pa.ArrowException, OSError, ValueError, LookupError, TypeError),
    *(zlib.error, cramjam.DecompressionError),
)


class OrcFile:
    """``RowGroups`` that are stripes."""

    deleted = None

    def __init__(self, handle: InputFile) -> None:
        if not hasattr(orc.ORCFile, "iter_batches"):
            raise InputError("read_orc needs pyarrow 27 or later. Run: pip install 'mr-dag[orc]'")
        self._handle = handle
        self._name = handle.file.name
        self._source = (SeekableFile if isinstance(handle, LocalFile) else PagedFile)(handle)
        self.partition_types: dict[str, str] = {}
        if not handle.file.size:  # Hive writes such a file for a bucket with no rows.
            self.metadata, self.schema, self.row_count = Layout(b""), pa.schema([]), 0
            return
        with self.read_errors():
            self._file = orc.ORCFile(self._source)
            self.metadata = Layout(self._file.reader.serialized_file_tail())
            self.row_count = self.metadata.num_rows
            stored = self._file.schema
            self._by_spark = b"org.apache.spark.version" in self._file.metadata
            self._unions = {f.name for f in stored if any(map(pa.types.is_union, leaves(f.type)))}
            fields = [f.with_type(pa.null()) if f.name in self._unions else f for f in stored]
            empty = pa.RecordBatch.from_pylist([], pa.schema(fields))
            self.schema = self._restored(empty, lambda: "UTC").schema
        if self.schema.names == _ACID:
            raise InputError(
                f"{self._name} is part of a transactional Hive table, whose updates and deletes "
                "read_orc cannot apply. Copy the table to one that is not transactional."
            )

    def read_errors(self) -> AbstractContextManager[None]:
        return self._source.read_errors(_DAMAGE, self._explained)

    def _explained(self, error: Exception) -> Exception:
        if "out of range for nanosecond" in str(error):
            return InputError(
                f"{self._name} holds a timestamp outside the years 1677 to 2262, which Arrow "
                "cannot read from ORC. Leave its column out with columns=, or use Parquet."
            )
        return damaged(self._handle, "ORC", error)

    def bounds(self, number: int, columns: Sequence[str]) -> dict[str, tuple[Any, Any]]:
        return {}

    def batches(
        self, number: int, columns: Sequence[str], rows: int, size: int
    ) -> Iterator[pa.RecordBatch]:
        """A stripe, in batches of at most ``rows`` rows and of about ``size`` bytes."""
        for column in sorted(self._unions.intersection(columns)):
            raise InputError(
                f"{self._name}: the column {column!r} holds an ORC uniontype, which read_orc does "
                "not support. Leave the column out with columns=."
            )
        layout, stripe = self.metadata, self.metadata.row_group(number)
        fitting = size * layout.num_rows // max(layout.decoded_bytes, self._handle.file.size)
        step = max(1, min(rows, fitting, _MOST_ROWS))
        zone = cache(partial(self._zone, *stripe.footer))
        self._source.kept.clear()
        for batch in self._file.iter_batches(step, [number], list(columns)):
            batch.validate(full=True)  # ORC has no checksums.
            yield self._restored(batch, zone) if columns else batch

    def _zone(self, start: int, end: int) -> str:
        self._source.seek(start)
        footer = self._source.read(end - start)
        return writer_zone(footer, self._file.compression, self._file.compression_size)

    def _restored(self, batch: pa.RecordBatch, zone: Callable[[], str]) -> pa.RecordBatch:
        arrays = []
        for field, array in zip(batch.schema, batch.columns, strict=True):
            try:
                julian = self.metadata.is_julian
                arrays.append(restored(array, field, julian, zone if self._by_spark else None))
            except UnclearInstantError as error:
                raise InputError(
                    f"{self._name}: the column {field.name!r} holds {error}, and Arrow cannot tell "
                    "which instant that is. Leave the column out with columns=, or have Spark "
                    "write the file with -Duser.timezone=UTC, or as Parquet."
                ) from None
        return pa.record_batch(arrays, batch.schema.names)
