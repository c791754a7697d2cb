"""Tell apart the files of a job's output, to which other tools may have added their own."""

import posixpath
import re

from mr_dag.output.folder.metadata import MANIFEST, SKIPPED, SUCCESS
from mr_dag.output.formats.base import ENDINGS
from mr_dag.storage.hive import folder_values

_FORMAT_OF = {endings[0]: format for format, endings in ENDINGS.items()}
_COMPRESSED = r"(?:\.(?:gz|bz2|xz|zst|lz4|snappy|deflate))?"
_PART = re.compile(
    rf"part-\d{{5,}}(?:-[0-9a-f]{{12}})?(?:_\d{{4,}})?\.({'|'.join(_FORMAT_OF)}){_COMPRESSED}"
)
_ENDING = re.compile(rf"(.*?)(?:\.(\w+))??{_COMPRESSED}", re.DOTALL)
#: As Spark, Hive, Dask, pyarrow, DuckDB and Polars name files, and as people do not.
_GENERATED = re.compile(r"part[-.]|data_\d+\.|\d+_\d+\Z|0\d{7}\.|.*[0-9a-f]{32}|.*-[0-9a-f]{12}\b")


def is_hidden(name: str) -> bool:
    """As in Hadoop, for one name of a path. A ``_key=value`` folder holds data."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def is_folder_marker(path: str) -> bool:
    """EMR and Hadoop's older S3 clients leave an empty object of this name for each folder."""
    return path.endswith("_$folder$")


def part_format(path: str) -> str | None:
    """The format of a file that has the name of one of our parts."""
    match = _PART.fullmatch(posixpath.basename(path))
    return _FORMAT_OF[match[1]] if match else None


def is_data(path: str, format: str) -> bool:
    """Whether a file's name is that of data in this format, whoever wrote it."""
    match = _ENDING.fullmatch(posixpath.basename(path).lower())
    assert match
    stem, ending = match.groups()
    if ending:
        return ending in ENDINGS[format]
    # Hive, Trino and Athena number their files, and give them no ending.
    return any(map(str.isdigit, stem))


def partition_columns(path: str) -> tuple[str, ...] | None:
    """The keys of the folders of a relative path, if each of them is a ``key=value``."""
    keys = tuple(folder_values(path))
    return keys if len(keys) == path.count("/") else None


def is_replaceable(name: str, format: str, partition_by: tuple[str, ...]) -> bool:
    """Whether a file that no manifest lists is so surely data that an overwrite may delete it."""
    if is_hidden(posixpath.basename(name)) or not is_data(name, format):
        return False
    # Outside a partition folder, ``summary.csv`` may be something that a person keeps there.
    return partition_columns(name) == partition_by and bool(partition_by or _GENERATED.match(name))


def sidecars(names: set[str], replaced: set[str]) -> set[str]:
    """Those of ``names`` that describe ``replaced`` files, and would be wrong without them."""
    folders = set(map(posixpath.dirname, replaced)) - {""}
    # Spark and Dask summarise a table in these; Hadoop keeps a checksum beside each file.
    stale = {"_metadata", "_common_metadata"}
    # A partition folder may be the output of a job of its own.
    stale.update(f"{folder}/{name}" for folder in folders for name in (MANIFEST, SUCCESS, SKIPPED))
    checksums = (
        posixpath.join(folder, f".{name}.crc")
        for folder, name in map(posixpath.split, {SUCCESS, *replaced, *stale})
    )
    return names & stale.union(checksums)
