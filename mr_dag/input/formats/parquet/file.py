"""Open a Parquet file: its schema, and each row group in batches of bounded bytes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from math import ceil
from typing import Any

import pyarrow as pa

from mr_dag.errors import InputError
from mr_dag.input.files.binary import DamagedFileError, damaged
from mr_dag.input.files.input_file import InputFile, LocalFile
from mr_dag.input.files.seekable import SeekableFile
from mr_dag.input.formats.parquet.rebase import rebase_array
from mr_dag.input.formats.spark_calendar import RebaseError, SparkCalendar
from mr_dag.input.limits import MB
from mr_dag.records.parquet_schema import open_parquet, schema_of
from mr_dag.records.row_sizes import row_bytes
from mr_dag.storage.hive import TYPES_KEY

FIRST_ROWS = 128
#: The most bytes that a batch may reach if each of its rows repeats a dictionary's longest value.
MOST_REPEATED = 64 * MB
_DAMAGE = pa.ArrowException, OSError, UnicodeDecodeError, json.JSONDecodeError
#: The bytes that follow the plaintext footer of a file with encrypted columns.
_SIGNATURE_BYTES = 28
_SPARK_PREFIX = b"org.apache.spark."
#: The least and greatest value of some columns.
Bounds = dict[str, tuple[Any, Any]]


def get_column_indexes(paths: list[str], schema: pa.Schema, names: Sequence[str]) -> dict[str, int]:
    """The index in ``paths`` of each of ``names`` that is a top-level, primitive column."""
    # The column "a.b" has the same path as the field b of the column a.
    return {n: paths.index(n) for n in names if paths.count(n) == 1 and n in schema.names}


def column_bounds(group: Any, schema: pa.Schema, indexes: Mapping[str, int]) -> Bounds:
    """The bounds of those columns for which a row group's statistics can be trusted."""
    bounds = {}
    for name, index in indexes.items():
        column = group.column(index)
        if column.physical_type == "INT96":
            continue
        kind = schema.field(name).type
        # For these, Python orders the statistics as Arrow orders the values.
        plain = pa.types.is_integer(kind) or kind in (pa.float64(), pa.string(), pa.large_string())
        plain |= pa.types.is_date32(kind) or pa.types.is_timestamp(kind)
        if plain and (statistics := column.statistics) and statistics.has_min_max:
            try:
                least, greatest = statistics.min, statistics.max
            except ValueError, OverflowError:  # Text cut inside a character; a year past 9999.
                continue
            if least <= greatest:  # Old writers let a NaN in.
                bounds[name] = least, greatest
    return bounds


class ParquetFile:
    deleted = None

    def __init__(self, handle: InputFile) -> None:
        self._handle = handle
        self._source = SeekableFile(handle)
        with self.read_errors():
            self._source.keeping = True
            self._file = self._open()
            self._source.keeping = False
            self.metadata = self._file.metadata
            self._has_encryption = self._has_footer_signature()
            groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
            self.row_count = sum(group.num_rows for group in groups)
            self._leaves = list(map(self.metadata.schema.column, range(self.metadata.num_columns)))
            self._paths = [leaf.path for leaf in self._leaves]
            self._as_read = self._file.schema_arrow
            extra = self.metadata.metadata or {}
            self.schema = schema_of(self._file)
            #: The types that ``partition_by`` recorded for the folders above it.
            self.partition_types: dict[str, str] = json.loads(extra.get(TYPES_KEY, "{}"))
            self._calendar = SparkCalendar.from_metadata(
                {k.decode(): v.decode() for k, v in extra.items() if k.startswith(_SPARK_PREFIX)},
                uses_int96=any(leaf.physical_type == "INT96" for leaf in self._leaves),
            )

    def _has_footer_signature(self) -> bool:
        """Arrow does not expose this. It follows from the footer length, which Arrow has read."""
        _, tail = max(self._source.kept.items(), key=lambda item: item[0][1])
        self._source.kept.clear()
        footer_length = int.from_bytes(tail[-8:-4], "little")
        return bool(footer_length - self.metadata.serialized_size >= _SIGNATURE_BYTES)

    def _open(self, **options: Any) -> Any:
        return open_parquet(
            self._source,
            buffer_size=MB if isinstance(self._handle, LocalFile) else 8 * MB,
            pre_buffer=False,
            # Nanoseconds reach only from 1677 to 2262, and Arrow wraps what lies outside.
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
            **options,
        )

    def read_errors(self) -> AbstractContextManager[None]:
        return self._source.read_errors(_DAMAGE, self._explain_error)

    def _explain_error(self, error: Exception) -> Exception:
        if self._handle.read(0, 4) == b"PARE":
            return DamagedFileError(
                f"{self._handle.file.name} is an encrypted Parquet file, which mr_dag cannot "
                "decrypt. Write an unencrypted copy with a tool that has the keys."
            )
        return damaged(self._handle, "Parquet", error)

    def _get_leaf_indexes(self, columns: Sequence[str]) -> list[int]:
        prefixes = tuple(f"{column}." for column in columns)
        return [index for index, path in enumerate(self._paths) if f"{path}.".startswith(prefixes)]

    def _reject_encrypted_columns(self, number: int, columns: Sequence[str]) -> None:
        """Arrow aborts the process on access to an encrypted column's metadata. A read raises."""
        for column in columns if self._has_encryption else ():
            indexes = self._get_leaf_indexes([column])
            try:
                next(self._file.reader.iter_batches(1, [number], indexes, use_threads=False), None)
            except OSError as error:
                if self._source.failure or "decrypt" not in str(error).lower():
                    raise
                raise InputError(
                    f"{self._handle.file.name}: the column {column!r} is encrypted, and mr_dag "
                    "cannot decrypt it. Leave it out of columns= and filters=, or write an "
                    "unencrypted copy with a tool that has the keys."
                ) from None

    def bounds(self, number: int, columns: Sequence[str]) -> Bounds:
        indexes = get_column_indexes(self._paths, self.schema, columns)
        self._reject_encrypted_columns(number, list(indexes))
        group = self.metadata.row_group(number)
        for name, index in indexes.items():  # Arrow would abort on the chunk's statistics.
            if group.column(index).physical_type != self._leaves[index].physical_type:
                raise OSError(f"the column {name!r} has another type in row group {number}")
        return column_bounds(group, self.schema, indexes)

    def batches(
        self, number: int, columns: Sequence[str], rows: int, size: int
    ) -> Iterator[pa.RecordBatch]:
        """A row group, in batches of at most ``rows`` rows and of about ``size`` bytes.

        Arrow decodes a given number of rows, whose bytes are known only afterwards. Values that
        are stored in full cannot exceed the row group, but a dictionary repeats its own without
        limit. So the longest of those caps the number of rows.
        """
        group = self.metadata.row_group(number)
        if not group.num_rows:
            return
        self._reject_encrypted_columns(number, columns)
        chunks = [group.column(index) for index in self._get_leaf_indexes(columns)]
        # Runs of equal numbers take almost no room in the file.
        decoded = sum(max(c.total_uncompressed_size, 4 * c.num_values) for c in chunks)
        rows = min(rows, group.num_rows, size * group.num_rows // max(1, decoded))
        self._source.kept.clear()
        for chunk in chunks:
            if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
                in_a_row = ceil(chunk.num_values / group.num_rows)
                if rows * in_a_row * chunk.total_uncompressed_size > MOST_REPEATED:
                    longest = self._longest_in_dictionary(number, chunk.path_in_schema)
                    rows = min(rows, MOST_REPEATED // max(1, in_a_row * longest))
        step, row_count = max(1, min(rows, FIRST_ROWS)), 0
        for batch in self._file.iter_batches(step, [number], columns, use_threads=False):
            if columns and self.schema != self._as_read:  # A cast of no columns loses the rows.
                batch = batch.cast(pa.schema(map(self.schema.field, batch.schema.names)))
            row_count += len(batch)
            yield self._rebase_batch(batch, self._calendar) if self._calendar and columns else batch
            step = max(1, min(rows, 32 * step, size * len(batch) // max(1, batch.nbytes)))
            self._file.reader.set_batch_size(step)
        if row_count != group.num_rows:
            raise OSError(f"row group {number} has {row_count} rows, but declares {group.num_rows}")

    def _rebase_batch(self, batch: pa.RecordBatch, calendar: SparkCalendar) -> pa.RecordBatch:
        arrays = []
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            try:
                arrays.append(rebase_array(array, calendar))
            except RebaseError as error:
                path = self._handle.file.name
                raise InputError(f"{path}: the column {name!r} holds {error}") from None
        return pa.RecordBatch.from_arrays(arrays, schema=batch.schema)

    def _longest_in_dictionary(self, number: int, path: str) -> int:
        """Read as a dictionary, a column's first value brings all of the others with it."""
        file = self._open(metadata=self.metadata, read_dictionary=[path])
        self._source.keeping = True  # So the pages are fetched once.
        try:
            for batch in file.iter_batches(1, [number], [path], use_threads=False):
                values = batch.column(0)
                while values.type.num_fields:
                    is_struct = pa.types.is_struct(values.type)
                    values = values.field(0) if is_struct else values.values
                if not pa.types.is_dictionary(values.type):  # A decimal, or an extension type.
                    break
                if len(values.dictionary):
                    return int(row_bytes(values.dictionary).max())
                file.reader.set_batch_size(min(2 * len(batch), 1 << 16))
            return 0
        finally:
            self._source.keeping = False
