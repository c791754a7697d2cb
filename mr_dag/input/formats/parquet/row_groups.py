"""Read the row groups of one piece of a Parquet file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from mr_dag.errors import InputError
from mr_dag.input.base import ListBlock, Position
from mr_dag.input.blocks import ArrowBlock, Measured
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.formats.parquet.binding import bind_filters
from mr_dag.input.formats.parquet.file import Bounds
from mr_dag.input.formats.parquet.filters import (
    Alternatives,
    columns_of,
    may_pass,
    select,
    without_constants,
)
from mr_dag.input.formats.parquet.footers import folder_schema
from mr_dag.input.limits import MB
from mr_dag.records import compute as pc
from mr_dag.records.nested import children, with_children
from mr_dag.records.row_sizes import bounded
from mr_dag.storage.hive import folder_row
from mr_dag.storage.paths import File, Piece

if TYPE_CHECKING:
    from mr_dag.input.formats.parquet.reader import ParquetReader

#: The most rows and bytes in a block, for Arrow and for Python objects.
COLUMNAR, OBJECTS = (131_072, 8 * MB), (2_048, 1 * MB)


class RowGroups(Protocol):
    """A Parquet or ORC file, or a view of one in the columns of a table."""

    metadata: Any
    schema: pa.Schema

    @property
    def deleted(self) -> Any:
        """A mask of the rows to leave out, or ``None``."""

    def read_errors(self) -> AbstractContextManager[None]: ...

    def bounds(self, number: int, columns: Sequence[str]) -> Bounds: ...

    def batches(
        self, number: int, columns: Sequence[str], rows: int, size: int
    ) -> Iterator[pa.RecordBatch]: ...


class StoredFile(RowGroups, Protocol):
    #: The sum over the row groups. Some writers record a wrong total in the footer.
    row_count: int
    #: The types that ``partition_by`` recorded for the folders above it.
    partition_types: dict[str, str]


def read_row_groups(
    reader: ParquetReader, handle: InputFile, piece: Piece, columnar: bool
) -> Iterator[Measured]:
    file = reader.open_file(handle)
    if file.row_count:  # A part with no rows may have no columns either.
        yield from read_rows(reader, file, _constants(reader, file, piece.file), piece, columnar)


def read_rows(
    reader: ParquetReader,
    file: RowGroups,
    constants: dict[str, pa.Scalar],
    piece: Piece,
    columnar: bool,
) -> Iterator[Measured]:
    name = piece.file.name
    given = _given(reader, file.schema.names, list(constants), name)
    filters = _filters(reader, file.schema, constants, name)
    if filters == ():
        return
    loaded = list(dict.fromkeys([*given, *columns_of(filters)]))
    from_file = [column for column in loaded if column not in constants]
    most_rows, most_bytes = COLUMNAR if columnar else OBJECTS
    with file.read_errors():
        groups = list(_groups(file.metadata, piece))
        total, done = sum(file.metadata.row_group(n).num_rows for n, _ in groups), 0
        for number, first in groups:
            if filters and not may_pass(filters, file.bounds(number, columns_of(filters))):
                continue
            for batch in file.batches(number, from_file, most_rows, most_bytes):
                arrays = [
                    pa.repeat(constants[c], len(batch)) if c in constants else batch[c]
                    for c in loaded
                ]
                for rows, content in bounded(pa.record_batch(arrays, loaded), 2 * most_bytes):
                    count = len(rows)
                    size = (piece.end - piece.start) * (done + count) // total
                    size -= (piece.end - piece.start) * done // total
                    live = None if file.deleted is None else ~file.deleted[first : first + count]
                    block = _block(rows, given, filters, live, name, first, size, reader.keyed)
                    yield block, content + 8 * count
                    first += count
                    done += count


def _constants(reader: ParquetReader, file: StoredFile, planned: File) -> dict[str, pa.Scalar]:
    """The value of each column that the file lacks: that of its folder, or else null."""
    keys, types = reader.keys, dict(reader.optional)
    if planned.replica_hosts:  # Planning could not open it.
        keys = tuple((key, file.partition_types.get(key, kind)) for key, kind in keys)
        types |= {field.name: field.type for field in folder_schema([planned.path], keys)}
    values = folder_row(planned.path, keys)
    present = set(file.schema.names)
    return {
        name: pa.scalar(values.get(name), types[name])
        for name in dict.fromkeys([*values, *types])
        if name not in present
    }


def _given(reader: ParquetReader, in_file: list[str], constant: list[str], name: str) -> list[str]:
    """The columns of the rows."""
    present = [*in_file, *constant]
    own = [*in_file, *(key for key, _ in reader.keys if key in constant)]
    given = list(reader.columns or own)
    for column in [*given, *columns_of(reader.filters)]:
        if present.count(column) != 1:
            raise InputError(
                f"{name} has {present.count(column) or 'no'} columns named {column!r}. "
                f"Its columns are {', '.join(map(repr, own[:30]))}."
            )
    if not reader.columns and set(reader.expected).issubset(present):
        given += [column for column in reader.expected if column not in given]
    if reader.needed is None:
        return given
    return [column for column in given if column in reader.needed] or given[:1]


def _filters(
    reader: ParquetReader, schema: pa.Schema, constants: dict[str, pa.Scalar], name: str
) -> Alternatives | None:
    """What is left to test in each row: ``None`` if all rows pass, and ``()`` if none does."""
    if not reader.filters:
        return None
    values = {column: scalar.as_py() for column, scalar in constants.items()}
    column_types = {c: schema.field(c).type for c in columns_of(reader.filters) if c not in values}
    column_types |= {c: s.type for c, s in constants.items() if s.type != pa.string()}
    try:
        if (cache_key := repr(column_types)) not in reader.bound_filters:
            reader.bound_filters[cache_key] = bind_filters(reader.filters, column_types)
        remaining = without_constants(reader.bound_filters[cache_key], values)
    except TypeError as error:
        raise InputError(f"{name}: the filters do not fit its columns: {error}") from None
    return remaining if all(remaining) else None


def _groups(metadata: Any, piece: Piece) -> Iterator[tuple[int, int]]:
    """The row groups whose middle lies in the piece, each with the number of its first row.

    Their places are reckoned from their sizes, since some writers record wrong offsets.
    """
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    total = sum(max(1, group.total_byte_size) for group in groups)
    at = first = 0
    for number, group in enumerate(groups):
        size = max(1, group.total_byte_size)
        middle = (at + size // 2) * piece.file.size // total
        if piece.start <= middle < piece.end and group.num_rows:
            yield number, first
        at += size
        first += group.num_rows


def _filter_rows(rows: pa.RecordBatch, mask: pa.Array) -> pa.RecordBatch:
    try:
        return rows.filter(mask)
    except pa.ArrowNotImplementedError:  # Arrow cannot filter string_view and binary_view.
        schema = pa.schema(_replace_views(pa.struct(rows.schema)))
        return rows.cast(schema).filter(mask).cast(rows.schema)


def _replace_views(data_type: pa.DataType) -> pa.DataType:
    if child_types := children(data_type):
        return with_children(data_type, list(map(_replace_views, child_types.values())))
    is_view = data_type in (pa.string_view(), pa.binary_view())
    return pa.large_binary() if is_view else data_type


def _block(
    rows: pa.RecordBatch,
    given: list[str],
    filters: Alternatives | None,
    live: Any,
    name: str,
    first: int,
    size: int,
    keyed: bool,
) -> ListBlock | ArrowBlock:
    numbers: Callable[[], Sequence[int]] = partial(range, len(rows))
    mask: Any = None if live is None else pa.array(live)
    if filters:
        passing = select(rows, filters)
        mask = passing if mask is None else pc.and_(mask, passing)
    if mask is not None:
        numbers = lambda: mask.to_numpy(zero_copy_only=False).nonzero()[0].tolist()  # noqa: E731
        rows = _filter_rows(rows.select(given), mask)
    block = ArrowBlock(rows, lambda index: Position(name, f"row {first + numbers()[index]}"), size)
    if not keyed:
        return block
    keys = [(name, first + number) for number in numbers()]
    return ListBlock(list(zip(keys, block.records(), strict=True)), block.position, size)
