"""What planning learns from the footers of a source: its columns and their types."""

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from mr_dag.errors import InputError
from mr_dag.input.files.binary import DamagedFileError
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.formats.schema_reader import SchemaReader
from mr_dag.storage.hive import PartitionTypes, folder_row
from mr_dag.storage.paths import File

#: How many files, spread evenly from the first to the last, stand for the source.
SAMPLE = 8
#: The name of a part that mr_dag wrote. Only those record the types of their folders.
_OWN_PART = re.compile(r"=.*/part-\d+(-[0-9a-f]+)?(_\d+)?\.parquet\Z")
_ARROW_TYPES = {
    "str": pa.string(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "zoned datetime": pa.timestamp("us", "UTC"),
    "UUID": pa.uuid(),
}


class Footer(NamedTuple):
    schema: pa.Schema
    partition_types: Mapping[str, str]


def _read_footer(reader: SchemaReader, handle: InputFile) -> Footer | None:
    """``None`` for a file that is damaged. If the job needs it, its task reports that."""
    try:
        with handle:
            return Footer(*reader.declared(handle))
    except DamagedFileError:
        return None
    except OSError as error:
        raise InputError(f"Cannot read {handle.file.name}: {error}") from None


def read_footers(
    reader: SchemaReader, files: Sequence[File], wanted: set[str]
) -> list[Footer | None]:
    """The footers of a sample of files, and of more until each wanted column is found."""
    own = [file for file in files if _OWN_PART.search(file.path)]
    sample = {file.name: file for file in (*_spread(files), *_spread(own))}
    read = partial(_read_footer, reader)
    footers = list(reader.map_files(read, list(sample.values())))
    missing = wanted.difference(*(footer.schema.names for footer in footers if footer))
    # A column that was added is in the last files.
    rest = [file for file in reversed(files) if file.name not in sample]
    for footer in reader.map_files(read, rest) if missing else ():
        if footer is None or missing.intersection(footer.schema.names):
            footers.append(footer)
        if footer and not (missing := missing.difference(footer.schema.names)):
            break
    return footers


def _spread(files: Sequence[File]) -> list[File]:
    return [files[n * (len(files) - 1) // (SAMPLE - 1)] for n in range(SAMPLE) if files]


def folder_schema(paths: Iterable[str], keys: PartitionTypes) -> pa.Schema:
    def arrow_type(key: str, kind: str) -> pa.DataType:
        if kind != "Decimal":
            return _ARROW_TYPES[kind]
        values: list[Any] = [row[key] or Decimal(0) for row in rows]
        return pa.decimal128(38, max(0, pa.array(values).type.scale))

    decimals = "Decimal" in dict(keys).values()
    rows = [folder_row(path, keys) for path in paths] if decimals else []
    return pa.schema((key, arrow_type(key, kind)) for key, kind in keys)
