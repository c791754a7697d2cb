"""Commit a job's files to a table in one transaction, and once.

A transaction is worked out against one version, and is accepted only as the very next. If another
writer is first, it is worked out again, so every check here holds at the moment of the commit.
"""

import random
import time
from dataclasses import dataclass

from mr_dag.output.base import Committer, PartWriter
from mr_dag.output.filesystems.base import staging_path
from mr_dag.output.folder import journal
from mr_dag.output.folder.part_writer import FolderWriter
from mr_dag.protocol.status import Outcome
from mr_dag.storage.paths import redacted
from mr_dag.tables import records
from mr_dag.tables.base import Definition, JobRecord, Snapshot, reported
from mr_dag.tables.claims import TableClaim
from mr_dag.tables.destination import TableDestination
from mr_dag.tables.modes import conflict
from mr_dag.tables.part_writer import TableWriter
from mr_dag.tables.transaction import Transaction

#: Each lost race means that another writer has committed.
TRIES = 50


@dataclass
class TableCommitter(Committer):
    has_journal = True

    destination: TableDestination
    claim: TableClaim
    record: JobRecord
    #: What the tasks write for; ``None`` if their rows are to decide it.
    definition: Definition | None
    #: The table that was there when the job began, and its version that the job builds on.
    uuid: str
    base: int | None
    reads_table: bool

    def __post_init__(self) -> None:
        self.epoch = self.record.epoch

    def local_paths(self) -> list[str]:
        return [self.claim.folder, *self.destination.table.catalog_files()]

    def open(self, task: int, attempt: int) -> PartWriter:
        name = records.part_name(task, self.record)
        return self.writer(self.definition, f"{task}-{attempt}", name)

    def writer(self, definition: Definition | None, private: str, final: str) -> TableWriter:
        staged = staging_path(self.claim.own.staging_dir, f"{self.epoch}-{private}")
        fs, check = self.claim.filesystem(), self.claim.check
        return TableWriter(
            self.destination, definition, lambda f: FolderWriter(f, fs, staged, final, check)
        )

    def save_checkpoint(self, checkpoint: bytes) -> None:
        self.claim.check()
        journal.save(self.claim.filesystem(), self.claim.job_id, self.claim.own, checkpoint)

    def prepare(self, outcome: Outcome) -> None:
        with reported(OSError, "write", self.destination.table):
            if not self._published(snapshot := self._latest()):
                Transaction(self, snapshot, outcome).rehearse()

    def commit(self, outcome: Outcome) -> list[str]:
        if self.committed is not None:
            return list(self.committed.files)
        with reported(OSError, "write", self.destination.table):
            files = self._commit(outcome)
            self.claim.release()
        return list(map(redacted, files))

    def _commit(self, outcome: Outcome) -> list[str]:
        for tries in range(TRIES):
            if self._published(snapshot := self._latest()):
                return [file.url for file in records.files_of(snapshot, self.record)]
            commit = Transaction(self, snapshot, outcome).build()
            self.claim.check()
            if snapshot.commit(commit):
                return [f"{snapshot.folder}/{file.name}" for file in commit.added]
            # Not the shared generator, which a job may have seeded alike in each process.
            time.sleep(random.SystemRandom().uniform(0, min(2.0, 0.05 * 2**tries)))
        raise conflict(self.destination, f"{TRIES} times, just before each commit,")

    def _latest(self) -> Snapshot:
        return self.destination.table.latest(self.claim.folder)

    def _published(self, snapshot: Snapshot) -> bool:
        """The claim stops an old epoch early. This record stops it whatever the timing."""
        found = snapshot.record(records.key_of(self.claim.job_id))
        if found and found.epoch > self.epoch:
            raise self.claim.fenced()
        return found is not None and found.tag == self.record.tag

    def abort(self) -> list[str]:
        with reported(OSError, "write", self.destination.table):
            self.claim.release()
            snapshot = self.destination.table.load()
            found = snapshot and snapshot.record(records.key_of(self.claim.job_id))
            if snapshot and found and found.epoch == self.epoch:
                return [redacted(file.url) for file in records.files_of(snapshot, found)]
        return []
