"""Claim a table for an epoch, and publish its staged rows in one transaction.

The transaction also records the commit in the ledger, so it counts once however often it is tried.
"""

import pickle
import time
import uuid
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from typing import Any

import msgspec

from mr_dag.errors import OutputError
from mr_dag.output import side_files
from mr_dag.output.base import Committer, PartWriter, SetupRequest
from mr_dag.output.reruns import is_done_reading_itself
from mr_dag.output.sql.columns import Columns
from mr_dag.output.sql.destination import SqlDestination
from mr_dag.output.sql.ledger import Entry, Ledger
from mr_dag.output.sql.part_writer import SqlPartWriter
from mr_dag.output.sql.staging import Part, Staging
from mr_dag.output.sql.table import LEDGER, Receipt, Table
from mr_dag.protocol.status import Outcome
from mr_dag.storage.sql.uri import sqlite_files

#: The receipt of a commit without rows, and that of a merge, which cannot be taken back.
_NO_ROWS, _MERGED = None, "[]"


def set_up(
    destination: SqlDestination, table: Table, request: SetupRequest, location: str
) -> Committer:
    ledger = Ledger(table)
    ledger.create()
    job_id = f"{request.job_id}:{request.output}" if request.output else request.job_id
    with table.locked():
        entry, existing = ledger.get(job_id), table.column_types()
        committed = _committed(destination, table, entry, request) if existing is not None else None
        resumed = False
        if committed is None:
            _check(destination, table, entry, existing)
            resumed = entry.fingerprint == request.fingerprint and entry.staging in table.stagings()
            if not resumed:
                entry.staging = table.staging_prefix + uuid.uuid4().hex[:16]
                table.create_staging(entry.staging)
            entry.fingerprint = request.fingerprint
            entry.slots, entry.claimed_at = request.slots, int(time.time())
            entry.epoch = max(request.epoch, entry.epoch + 1)
        else:
            # A run with other input may have been set up since. This one is the later of the two.
            entry.staging, entry.epoch = None, entry.epoch + bool(entry.staging)
        ledger.put(entry)
    ledger.sweep()
    staging = Staging(*table.staging_address(entry.staging or ""))
    committer = SqlCommitter(
        destination, location, entry.job_id, entry.epoch, staging, existing, table.has_arrays
    )
    committer.committed = committed
    committer.checkpoint = staging.checkpoint() if resumed else None
    return committer


def _committed(
    destination: SqlDestination, table: Table, entry: Entry, request: SetupRequest
) -> Outcome | None:
    if entry.outcome is None:
        return None
    fingerprint, read, kept = msgspec.msgpack.decode(entry.outcome, type=tuple[str, str, Outcome])
    if fingerprint == request.fingerprint and side_files.unchanged(read, request.cluster):
        return kept
    if table.database.mark(table.names) not in request.read_for(destination):
        return None
    is_same_job = request.has_made(fingerprint)
    replaces_rows = destination.appends and entry.receipt is not _NO_ROWS
    return (
        kept if is_done_reading_itself(destination, request, is_same_job, replaces_rows) else None
    )


def _check(
    destination: SqlDestination, table: Table, entry: Entry, existing: dict[str, str] | None
) -> tuple[str, list[Any]] | None:
    """Refuse what the mode forbids. Returns a condition for the rows that the job replaces."""
    if existing is None:
        return None
    name = ".".join(table.names)
    if destination.mode == "error":
        raise OutputError(f'the table {name} exists; pass mode="append", "overwrite" or "merge"')
    if missing := [column for column in destination.key if column not in existing]:
        raise OutputError(f"key= names {missing}, and the table {name} has {list(existing)}")
    if destination.mode == "overwrite":
        table.check_deletable()
        return "true", []
    if destination.mode == "merge" or entry.receipt is _NO_ROWS or table.is_empty():
        return None
    receipt: Receipt = msgspec.json.decode(entry.receipt)
    if not receipt or not (found := table.find(receipt)):
        raise OutputError(
            f"the job {entry.job_id} has written to {name} before, and its rows have changed since "
            "or cannot be told from the others, so they cannot be replaced. Nothing was written. "
            f'Use mode="merge"; or delete those rows, and the row with this job_id in {LEDGER}.'
        )
    table.check_deletable()
    return found


@dataclass
class SqlCommitter(Committer):
    destination: SqlDestination
    location: str
    job_id: str
    epoch: int
    staging: Staging
    #: The types of the table's columns at set-up, if it existed.
    existing: dict[str, str] | None
    has_arrays: bool

    has_journal = True

    def local_paths(self) -> list[str]:
        return sqlite_files(self.destination.uri)

    def open(self, task: int, attempt: int) -> PartWriter:
        name = f"{self.epoch}-{task}-{attempt}"
        return SqlPartWriter(self.staging, name, self.existing, self.has_arrays)

    def save_checkpoint(self, checkpoint: bytes) -> None:
        with self.destination.opened() as table, table.locked():
            self._check_claim(Ledger(table).get(self.job_id))
            self.staging.save_checkpoint(checkpoint)

    def prepare(self, outcome: Outcome) -> None:
        """Only the database knows what its constraints refuse, so commit and roll back."""
        with self.destination.opened() as table, table.rehearsing():
            self._publish(table, outcome)

    def commit(self, outcome: Outcome) -> list[str]:
        if self.committed is None:
            with self.destination.opened() as table:
                with table.locked():
                    self._publish(table, outcome)
                Ledger(table).sweep()
        return [self.location]

    def abort(self) -> Sequence[str] | None:
        with self.destination.opened() as table:
            ledger = Ledger(table)
            with table.locked():
                entry = ledger.get(self.job_id)
                if entry.epoch == self.epoch:
                    entry.staging = None
                    ledger.put(entry)
            ledger.sweep()
        return [self.location] if entry.committed_epoch == self.epoch else None

    def _check_claim(self, entry: Entry) -> None:
        if entry.epoch != self.epoch or entry.staging is None:
            raise OutputError(
                f"epoch {self.epoch} of the job {self.job_id} cannot write {self.location}: it was "
                "aborted, or a later run has taken its place"
            )

    def _publish(self, table: Table, outcome: Outcome) -> None:
        ledger = Ledger(table)
        entry = ledger.get(self.job_id)
        if entry.committed_epoch == self.epoch:
            return
        self._check_claim(entry)
        parts: list[Part] = [pickle.loads(result) for result in outcome.results]
        columns = reduce(Columns.merged, (part.columns for part in parts), Columns())
        existing, key = table.column_types(), self.destination.key
        if existing is not None and (self.destination.mode != "append" or entry.receipt):
            table.exclude_writers()
        replaced = _check(self.destination, table, entry, existing)
        columns.check(existing)
        schema = columns.staged
        if schema.names and (missing := [name for name in key if name not in schema.names]):
            raise OutputError(f"key= names {missing}, and the rows have {schema.names}")
        if existing is None or self.destination.mode == "overwrite":
            ledger.forget_rows()
        if existing is None and schema.names:
            table.create(columns, key)
        if replaced:
            table.delete(*replaced)
        with closing(self.staging.read(parts, schema)) as batches:
            if not any(part.chunks for part in parts):
                entry.receipt = entry.receipt if key and existing is not None else _NO_ROWS
            elif key:
                table.merge(schema.names, batches, key)
                entry.receipt = _MERGED
            else:
                entry.receipt = msgspec.json.encode(table.append(schema.names, batches)).decode()
        kept = Outcome(outcome.counters, outcome.skipped, files=(self.location,))
        read = side_files.summarize(outcome.side_files)
        entry.outcome = msgspec.msgpack.encode((entry.fingerprint, read, kept))
        entry.committed_epoch, entry.staging = self.epoch, None
        ledger.put(entry)
