"""Which of a table's files each mode replaces, and when it must refuse."""

from collections.abc import Collection
from typing import Any

from mr_dag.errors import OutputError
from mr_dag.tables.base import DataFile, JobRecord, Snapshot, Unsupported
from mr_dag.tables.destination import TableDestination
from mr_dag.tables.records import files_of


def check_mode(destination: TableDestination, snapshot: Snapshot) -> None:
    if destination.mode == "error" and snapshot.files():
        raise OutputError(
            f"the table {destination.location()} already holds rows; "
            'give mode="append", "overwrite", "overwrite_partitions" or "merge"'
        )


def appended_earlier(
    destination: TableDestination, snapshot: Snapshot, earlier: JobRecord | None
) -> list[DataFile]:
    """The files of this job id's last append, which a new one replaces."""
    if earlier is None or not earlier.appended:
        return []
    files = files_of(snapshot, earlier)
    if len(files) != earlier.appended:
        raise OutputError(
            f"this job id has appended to {destination.location()} before, and its files have "
            "since been compacted, changed or removed, so its rows cannot be told from the "
            'others. Use mode="merge" or "overwrite_partitions", or delete any that remain and '
            "use a new job_id"
        )
    return files


def in_partitions(snapshot: Snapshot, partitions: Collection[tuple[Any, ...]]) -> list[DataFile]:
    files = snapshot.files()
    if any(file.partition is None for file in files):
        raise Unsupported(
            'files from before its partitioning was changed, so mode="overwrite_partitions" '
            "cannot tell which to replace; compact the table first"
        )
    return [file for file in files if file.partition in partitions]


def conflict(destination: TableDestination, what: str) -> OutputError:
    return OutputError(
        f"nothing was published: another writer has changed {what} {destination.location()} "
        "while this job ran. Run the job again"
    )
