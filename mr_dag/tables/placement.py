"""Give staged files their names in a table's folder, where no reader looks until the commit."""

import os
from collections.abc import Sequence

import pyarrow as pa

from mr_dag.output.folder.metadata import Manifest, Move, PendingCommit
from mr_dag.output.folder.part_writer import files_to_publish
from mr_dag.output.formats.parquet.format import ParquetLayout, serialized
from mr_dag.records.parquet_schema import open_parquet
from mr_dag.storage.filesystems import REQUESTS, ahead
from mr_dag.storage.hive import folder_values
from mr_dag.storage.paths import is_url
from mr_dag.tables.base import Definition, NewFile
from mr_dag.tables.claims import TableClaim
from mr_dag.tables.columns import same_columns
from mr_dag.tables.definitions import file_schema
from mr_dag.tables.destination import TableDestination
from mr_dag.tables.modes import conflict
from mr_dag.tables.part_writer import TablePart


def staged_files(parts: Sequence[TablePart]) -> list[tuple[Move, ParquetLayout]]:
    found = files_to_publish([part.files for part in parts if part.files])
    return [(move, layout) for move, layout in found if isinstance(layout, ParquetLayout)]


def partition_of(name: str, definition: Definition) -> list[pa.Scalar]:
    texts = folder_values(name)
    return [pa.scalar(texts[f.name], pa.string()).cast(f.type) for f in definition.partitioning]


def place(
    destination: TableDestination,
    claim: TableClaim,
    definition: Definition,
    parts: Sequence[TablePart],
) -> list[NewFile]:
    """Repeatable. A file whose task saw narrower types than the table has is rewritten first."""
    table, fs, own = destination.table, claim.filesystem(), claim.own
    schema = file_schema(table, definition)
    files = staged_files(parts)
    for move, layout in files:
        move.narrow = not same_columns(layout.arrow(), schema)
    moves = [move for move, _ in files]
    # The file system takes only the layout from this, which is never stored.
    manifest = Manifest(
        job_id=claim.job_id,
        epoch=own.epoch,
        fingerprint=own.fingerprint,
        format="parquet",
        partition_by=(),
        files=[],
        skipped=[],
        kept=[],
        counters={},
        layout=ParquetLayout(serialized(schema), destination.compression),
        commits=[own.token],
    )
    with fs.exclusive():
        claim.check()
        fs.place(PendingCommit("placing", own.staging_dir, moves, [], None, False, manifest))

    def described(move: Move) -> NewFile:
        with fs.open(move.final) as file:
            footer, size = open_parquet(file).metadata, file.seek(0, os.SEEK_END)
        # An earlier try may have placed it for a table that another writer then created otherwise.
        if not same_columns(footer.schema.to_arrow_schema(), schema):
            raise conflict(destination, "the columns of")
        partition = tuple(map(table.partition_value, partition_of(move.final, definition)))
        return NewFile(move.final, size, partition, footer)

    return list(ahead(described, moves, REQUESTS if is_url(claim.folder) else 0))
