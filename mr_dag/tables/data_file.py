"""Read one data file of a table: in the table's columns, and knowing which rows were deleted."""

import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mr_dag.errors import InputError
from mr_dag.input.files.input_file import InputFile, LocalFile
from mr_dag.input.files.remote import RemoteFile
from mr_dag.input.formats.parquet.file import ParquetFile
from mr_dag.input.formats.parquet.row_groups import COLUMNAR
from mr_dag.records import compute as pc
from mr_dag.storage.filesystems import connect, speaks
from mr_dag.storage.fsspec_private import path_in
from mr_dag.storage.paths import File, is_url, local_path, redacted
from mr_dag.tables.base import DataFile
from mr_dag.tables.columns import STORED_NAMES, field_id, plain, projected, stored_name


class _ImmutableFile(RemoteFile):
    """A table never changes a file that its log names, so no request is spent on asking."""

    def _check(self) -> None:
        pass


class TableStorage:
    """The file system that holds a table's files."""

    def __init__(self, folder: str, storage_options: Mapping[str, Any] | None) -> None:
        self.fs = connect(folder, storage_options)[0] if is_url(folder) else None

    def file(self, url: str, size: int) -> File:
        if self.fs and speaks(self.fs, url.partition("://")[0]):
            return File(path_in(self.fs, url), redacted(url), size, None, origin=0)
        if self.fs or is_url(url):
            raise InputError(f"The table's file {redacted(url)} is on another file system.")
        path = local_path(url).removeprefix("file:")  # Hadoop writes file:/path.
        try:
            return File(path, path, size, os.stat(path).st_mtime_ns)
        except FileNotFoundError:
            raise InputError(
                f"The table's file {path} is gone. A vacuum removes those of old versions."
            ) from None

    def open(self, file: File) -> InputFile:
        return _ImmutableFile(file, self.fs) if self.fs else LocalFile(file)


def packed(deleted: np.ndarray) -> bytes:
    """``DataFile.deleted`` for a mask of the deleted rows."""
    return zlib.compress(np.packbits(deleted).tobytes(), 1)


class TableFile:
    """A ``RowGroups`` whose columns are those of the table."""

    def __init__(
        self, handle: InputFile, entry: DataFile, schema: pa.Schema, storage: TableStorage
    ) -> None:
        self._file = ParquetFile(handle)
        self._name = handle.file.name
        self._columns = schema
        self._constants = dict(entry.constants)
        self.schema = plain(schema)
        self.metadata = self._file.metadata
        self.read_errors = self._file.read_errors
        stored = list(self._file.schema)
        unmapped = all(field_id(f) and STORED_NAMES not in f.metadata for f in schema)
        if unmapped and not any(map(field_id, stored)):
            raise InputError(f"{self._name} has no field ids, and its table has no name mapping.")
        self._stored = {
            field.name: name
            for field in schema
            if field.name not in self._constants and (name := stored_name(field, stored))
        }
        self.deleted = _deleted_rows(entry, self._file.row_count, storage)

    def bounds(self, number: int, columns: Sequence[str]) -> dict[str, tuple[Any, Any]]:
        names = {self._stored[column]: column for column in columns if column in self._stored}
        return {names[name]: pair for name, pair in self._file.bounds(number, list(names)).items()}

    def batches(
        self, number: int, columns: Sequence[str], rows: int, size: int
    ) -> Iterator[pa.RecordBatch]:
        stored = [self._stored[column] for column in columns if column in self._stored]
        for batch in self._file.batches(number, stored, rows, size):
            yield pa.record_batch([self._column(batch, name) for name in columns], list(columns))

    def _column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        kind = self.schema.field(name).type
        if name not in self._stored:
            return pa.repeat(pa.scalar(self._constants.get(name), kind), len(batch))
        try:
            return projected(batch[self._stored[name]], self._columns.field(name).type, kind)
        except (pa.ArrowException, ValueError, TypeError) as error:
            raise InputError(f"{self._name}: the column {name!r} is not {kind}: {error}") from None

    def live_rows(self, columns: Sequence[str]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """The rows that were not deleted, in batches, each with their positions in the file."""
        first = 0
        with self.read_errors():
            for number in range(self.metadata.num_row_groups):
                for batch in self.batches(number, columns, *COLUMNAR):
                    positions = np.arange(first, first + len(batch))
                    first += len(batch)
                    if self.deleted is None:
                        yield batch, positions
                    else:
                        live = ~self.deleted[positions]
                        yield batch.filter(live), positions[live]


def _deleted_rows(entry: DataFile, rows: int, storage: TableStorage) -> np.ndarray | None:
    if entry.deleted:
        bits = np.frombuffer(zlib.decompress(entry.deleted), np.uint8)
        return np.unpackbits(bits, count=rows).view(bool)
    if not entry.delete_files:
        return None
    deleted = np.zeros(rows, bool)
    for url, size in entry.delete_files:
        with storage.open(storage.file(url, size)) as handle:
            file = ParquetFile(handle)
            with file.read_errors():
                for number in range(file.metadata.num_row_groups):
                    for batch in file.batches(number, ["file_path", "pos"], *COLUMNAR):
                        own = batch["pos"].filter(pc.equal(batch["file_path"], entry.url))
                        deleted[own.to_numpy()] = True
    return deleted
