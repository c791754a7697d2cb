"""What each mode lets a job do to the files that a folder holds already."""

import posixpath
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import starmap

from mr_dag.errors import OutputError
from mr_dag.output.folder.contents import is_replaceable
from mr_dag.output.folder.destination import Folder
from mr_dag.output.folder.metadata import Manifest
from mr_dag.storage.hive import folder_values, parse


def check_mode(folder: Folder, earlier: Manifest | None) -> None:
    if earlier is None:
        return
    if folder.mode == "error":
        job = f"job {earlier.job_id}" if earlier.job_id else "a job"
        raise OutputError(
            f"the output folder {folder.location()} already holds the output of {job}; "
            'pass mode="overwrite" to replace it'
        )
    shape = (folder.format.name, folder.columns)
    if not folder.whole and (earlier.format, earlier.partition_by) != shape:
        verb = "it cannot be extended" if folder.appends else "its partitions cannot be replaced"
        raise OutputError(
            f"{folder.location()} holds {earlier.format} partitioned by "
            f"{list(earlier.partition_by)}, so {verb} with "
            f"{folder.format.name} partitioned by {list(folder.columns)}"
        )


def partition_values(types: Mapping[str, str]) -> Callable[[str], tuple[object, ...]]:
    """Gives what a partition folder stands for, if its columns have these types."""

    # Tools differ in what they escape, and in how they print a value: True and true, 09 and 9.
    def value(column: str, text: str | None) -> object:
        typed = None if text is None else parse(text, types.get(column))
        return text if typed is None or typed != typed else typed  # NaN equals nothing.

    @cache
    def values(partition: str) -> tuple[object, ...]:
        return tuple(starmap(value, folder_values(f"{partition}/").items()))

    return values


def overwritten_by(
    folder: Folder, written: Iterable[str], types: Mapping[str, str]
) -> Callable[[str], bool]:
    """Tells whether a commit of these files replaces what a partition folder holds."""
    if folder.whole or folder.appends:
        return lambda partition: folder.whole
    values = partition_values(types)
    partitions = {values(posixpath.dirname(name)) for name in written}
    return lambda partition: values(partition) in partitions


def data_files(earlier: Manifest | None, present: set[str]) -> set[str]:
    """The parts in the manifest that are still there, and the data that other tools have added."""
    if earlier is None:
        return set()
    others = present.difference(earlier.files)
    added = (name for name in others if is_replaceable(name, earlier.format, earlier.partition_by))
    return present.intersection(earlier.files).union(added)


def taken_back(folder: Folder, earlier: Manifest | None, job_id: str, data: set[str]) -> set[str]:
    """What an append replaces: the files of its id's last run, among the table's ``data``."""
    if not folder.appends or earlier is None or (job := earlier.jobs.get(job_id)) is None:
        return set()
    own, values = set(earlier.files_of(job)), partition_values({})
    filled = {values(posixpath.dirname(name)) for name in data - own}
    for name in sorted(own - data):
        if values(posixpath.dirname(name)) in filled:
            raise OutputError(
                f"job {job_id} has appended to {folder.location()} before, and its file {name} has "
                "since been replaced by others that may hold its rows, so they could count twice. "
                'Write those partitions again with mode="overwrite_partitions"'
            )
    return {*own, *job.skipped}


def still_listed(earlier: Manifest, data: set[str]) -> list[str]:
    """The manifest's parts, without the partitions that were deleted or that a tool rewrote."""
    partitions = {posixpath.dirname(name) for name in earlier.files if name in data}
    return [name for name in earlier.files if posixpath.dirname(name) in partitions]
