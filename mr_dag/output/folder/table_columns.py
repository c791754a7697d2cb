"""The columns of the files that stay in a table, and those that new parts must then have."""

import csv
import io
from collections.abc import Collection, Iterable
from functools import partial
from math import ceil

from msgspec.structs import replace

from mr_dag.errors import OutputError
from mr_dag.output.filesystems.base import OutputFileSystem
from mr_dag.output.folder.destination import Folder
from mr_dag.output.folder.metadata import Manifest
from mr_dag.output.formats.csv import CsvFormat, CsvLayout
from mr_dag.output.formats.parquet.format import ParquetLayout, serialized
from mr_dag.output.formats.part_schemas import Layout, common
from mr_dag.storage.compression import decompress, is_compressed

MB = 1 << 20
#: How many files, evenly spread, are opened to learn the columns of a table with no manifest.
SAMPLED = 64


def kept_layout(
    fs: OutputFileSystem, folder: Folder, earlier: Manifest | None, kept: Collection[str]
) -> Layout | None:
    """The columns of the data files ``kept``."""
    if earlier is None or not kept:
        return None
    if earlier.layout:
        return earlier.layout
    # From the end, since the latest partition is the likeliest to have a new column.
    samples = sorted(kept)[:: -ceil(len(kept) / SAMPLED)]
    return common(filter(None, (_layout_of(fs, folder, name) for name in reversed(samples))))


def new_layout(folder: Folder, layouts: Iterable[Layout], kept: Layout | None) -> Layout | None:
    """What new parts with these ``layouts`` are published in."""
    if not isinstance(kept, CsvLayout):
        return common(layouts, kept)
    # Other tools leave the partition columns out of a CSV file, as all do with Parquet.
    omitted = set(folder.columns) - set(kept.columns)
    narrowed = [
        replace(own, columns=tuple(name for name in own.columns if name not in omitted))
        for own in layouts
        if isinstance(own, CsvLayout)
    ]
    names = {name for own in narrowed for name in own.columns}
    if names and kept.columns and names.isdisjoint(kept.columns):
        raise OutputError(
            f"the files in {folder.location()} begin with {list(kept.columns)[:5]}, which names "
            f"none of the new columns: the table has no header, or does not have "
            f"delimiter={kept.delimiter!r}"
        )
    return common(narrowed, kept)


def _layout_of(fs: OutputFileSystem, folder: Folder, name: str) -> Layout | None:
    if folder.format.name == "parquet":
        return _parquet_layout(fs, name)
    if isinstance(folder.format, CsvFormat):
        delimiter = folder.format.delimiter
        return CsvLayout(_header(fs, name, delimiter), delimiter, None, excel=folder.format.excel)
    return None


def _parquet_layout(fs: OutputFileSystem, name: str) -> ParquetLayout:
    import pyarrow as pa

    from mr_dag.output.formats.parquet.source_types import canonical
    from mr_dag.records.parquet_schema import open_parquet, schema_of

    with fs.open(name) as file:
        try:
            schema = schema_of(open_parquet(file, coerce_int96_timestamp_unit="us"))
        except pa.ArrowInvalid as error:
            raise OutputError(f"{fs.url(name)} is not a Parquet file: {error}") from None
    fields = [(field.name, canonical(field.type, keep_nanoseconds=True)) for field in schema]
    return ParquetLayout(serialized(pa.schema(fields)), None)


def _header(fs: OutputFileSystem, name: str, delimiter: str) -> tuple[str, ...]:
    with fs.open(name) as file:
        pieces = iter(partial(file.read, MB), b"")
        if is_compressed(name):
            pieces = (data for data, _ in decompress(name, pieces, MB))
        start = next(pieces, b"").decode("utf-8-sig", errors="replace")
    return tuple(next(csv.reader(io.StringIO(start, newline=""), delimiter=delimiter), ()))
