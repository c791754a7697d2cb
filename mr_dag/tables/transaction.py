"""Work out what a job's commit changes in one version of its table."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from mr_dag.errors import OutputError
from mr_dag.output.formats.parquet.format import ParquetLayout
from mr_dag.output.formats.part_schemas import common
from mr_dag.protocol.counters import OUTPUT_RECORDS
from mr_dag.protocol.status import Outcome
from mr_dag.tables import merge, records
from mr_dag.tables.base import Commit, DataFile, Definition, NewFile, Snapshot
from mr_dag.tables.columns import same_columns
from mr_dag.tables.definitions import check_arguments, new_definition
from mr_dag.tables.modes import appended_earlier, check_mode, conflict, in_partitions
from mr_dag.tables.part_writer import TablePart
from mr_dag.tables.placement import partition_of, place, staged_files

if TYPE_CHECKING:
    from mr_dag.tables.committer import TableCommitter


class Transaction:
    def __init__(self, job: TableCommitter, snapshot: Snapshot, outcome: Outcome) -> None:
        self._job = job
        self._destination = destination = job.destination
        self._snapshot = snapshot
        self._outcome = outcome
        self._parts = [msgspec.msgpack.decode(part, type=TablePart) for part in outcome.results]
        job.claim.check()
        if job.uuid not in ("", snapshot.uuid):
            raise conflict(destination, "or dropped the table")
        snapshot.check_writable(destination.mode)
        check_mode(destination, snapshot)
        self._definition = self._agreed_definition()
        check_arguments(destination, self._definition)

    def _agreed_definition(self) -> Definition:
        planned, found = self._job.definition, self._snapshot.definition
        if planned is None:
            rows = common(part.layout for part in self._parts if part.layout)
            assert isinstance(rows, ParquetLayout)
            if found is None:
                return new_definition(self._destination, rows.arrow())
            # Another job has created the table meanwhile. ``place`` gives the files its types.
            by = [(name, name) for name in self._destination.partition_by]
            if by != [(field.name, field.source) for field in found.partitioning]:
                raise conflict(self._destination, "the partitioning of")
            return found
        if found and not same_columns(found.schema, planned.schema):
            raise conflict(self._destination, "the columns of")
        if found and found.partitioning != planned.partitioning:
            raise conflict(self._destination, "the partitioning of")
        return found or planned

    def rehearse(self) -> None:
        if self._destination.mode == "merge":
            self._merge()
        else:
            self._replaced()

    def build(self) -> Commit:
        job = self._job
        if self._destination.mode == "merge":
            added, removed = self._merged()
        else:
            removed = self._replaced()
            added = self._place(self._parts)
        record = job.record._replace(appended=len(added) if self._destination.appends else 0)
        details = records.details(job.claim.job_id, record, job.claim.own.slots, self._outcome)
        key = records.key_of(job.claim.job_id)
        return Commit(key, record, details, self._definition, added, removed)

    def _place(self, parts: list[TablePart]) -> list[NewFile]:
        return place(self._destination, self._job.claim, self._definition, parts)

    def _replaced(self) -> list[DataFile]:
        destination, snapshot = self._destination, self._snapshot
        if destination.mode == "append":
            earlier = snapshot.record(records.key_of(self._job.claim.job_id))
            return appended_earlier(destination, snapshot, earlier)
        if destination.mode == "overwrite":
            return self._unchanged(lambda version: version.files())
        if destination.mode == "overwrite_partitions":
            value = destination.table.partition_value
            names = (move.final for move, _ in staged_files(self._parts))
            written = {tuple(map(value, partition_of(name, self._definition))) for name in names}
            return self._unchanged(partial(in_partitions, partitions=written))
        return []

    def _unchanged(self, select: Callable[[Snapshot], list[DataFile]]) -> list[DataFile]:
        """The selected files, unless replacing them would undo the work of another writer."""
        files, base = select(self._snapshot), self._job.base
        if self._snapshot.version != base:
            before = None if base is None else self._destination.table.load(base)
            if _contents(files) != _contents(select(before) if before else []):
                raise conflict(self._destination, "the rows that this job replaces in")
        return files

    def _merge(self) -> tuple[list[NewFile], merge.Merge, list[DataFile]] | None:
        """The new files, their keys, and the files that may hold those; ``None`` for no rows."""
        if not staged_files(self._parts):
            return None
        schema, snapshot = self._definition.schema, self._snapshot
        merge.check_size(int(self._outcome.counters.get(OUTPUT_RECORDS, 0)))
        for name in set(schema.names).difference(*(part.names for part in self._parts)):
            raise OutputError(
                f"a merge replaces whole rows, and these lack the column {name!r}; "
                "give it a value, or None"
            )
        added = self._place(self._parts)
        entries = [self._entry(file) for file in added]
        keys = merge.Merge(snapshot, schema, self._destination.key, entries)
        if self._job.reads_table:  # Its rows may stem from those that have changed since.
            return added, keys, self._unchanged(lambda version: version.files(keys.filters()))
        return added, keys, snapshot.files(keys.filters())

    def _entry(self, file: NewFile) -> DataFile:
        fields = zip(
            self._definition.partitioning, partition_of(file.name, self._definition), strict=True
        )
        constants = tuple((f.name, value.as_py()) for f, value in fields if f.name == f.source)
        return DataFile(f"{self._snapshot.folder}/{file.name}", file.size, constants=constants)

    def _merged(self) -> tuple[list[NewFile], list[DataFile]]:
        """Each file that holds one of the new keys is written again without those rows."""
        if not (found := self._merge()):
            return [], []
        added, keys, candidates = found
        matches, parts = keys.matches(candidates), []
        for entry, replaced in matches.items():
            name = uuid.uuid4().hex
            writer = self._job.writer(self._definition, name, f"part-00000-{name[:16]}-{name[16:]}")
            for rows in keys.kept(entry, replaced):
                writer.write_column(rows)
            parts.append(msgspec.msgpack.decode(writer.close(), type=TablePart))
        return added + self._place(parts), list(matches)


def _contents(files: list[DataFile]) -> set[object]:
    return {(file.url, file.deleted, file.delete_files) for file in files}
