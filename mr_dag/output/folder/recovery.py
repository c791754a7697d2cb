"""Make up the manifest of a table that has none: another tool's, or an older output of ours.

Such an output had its manifest only in ``_SUCCESS``, which Spark empties when it appends.
"""

import posixpath
from collections.abc import Collection

from mr_dag.output.filesystems.base import OutputFileSystem
from mr_dag.output.folder import commit_log
from mr_dag.output.folder.contents import is_replaceable, part_format, partition_columns
from mr_dag.output.folder.destination import Folder
from mr_dag.output.folder.metadata import SKIPPED, SUCCESS, Manifest

#: A table's format, and the keys of its partition folders.
Shape = tuple[str, tuple[str, ...]]


def earlier_manifest(
    fs: OutputFileSystem, names: Collection[str], folder: Folder
) -> Manifest | None:
    """The published one, or else what the files' names tell, with an empty ``job_id``."""
    if manifest := commit_log.published(fs):
        return manifest
    parts = {
        name: (format, columns)
        for name in sorted(names)
        if (format := part_format(name)) and (columns := partition_columns(name)) is not None
    }
    shapes = set(parts.values())
    shape = shapes.pop() if SUCCESS in names and len(shapes) == 1 else _adopted(names, folder)
    if shape is None:
        return None
    return Manifest(
        job_id="",
        epoch=0,
        fingerprint="",
        format=shape[0],
        partition_by=shape[1],
        # A reader leaves out a file that is named like a part, unless it is listed.
        files=[name for name, own in parts.items() if own == shape],
        skipped=sorted(name for name in names if name.partition("-")[0] == SKIPPED),
        kept=[],
        counters={},
        layout=None,
        commits=["0"],
    )


def _adopted(names: Collection[str], folder: Folder) -> Shape | None:
    """The shape of another tool's table, if the job may add to it."""
    # Spark reads the output of a stream by its log, which would lack our files.
    if folder.whole or any(name.startswith("_spark_metadata/") for name in names):
        return None
    format = folder.format.name
    # A file with no ending may hold anything, and only Parquet is checked by reading it.
    named = (name for name in names if format == "parquet" or "." in posixpath.basename(name))
    found = {
        columns
        for name in named
        if (columns := partition_columns(name)) is not None
        and is_replaceable(name, format, columns)
    }
    if not found:
        return (format, folder.columns) if SUCCESS in names else None
    return format, folder.columns if folder.columns in found else min(found)
