"""One epoch's claim on a table, with its staged files and its journal.

They are kept as an output folder keeps them, in ``_mr_dag`` beside the data files, where the
readers and the clean-up of both formats do not look.
"""

import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mr_dag.errors import OutputError
from mr_dag.output.base import SetupRequest
from mr_dag.output.filesystems.base import OutputFileSystem
from mr_dag.output.filesystems.select import filesystem_at
from mr_dag.output.folder import commit_log
from mr_dag.output.folder.metadata import Claim, CommitLog
from mr_dag.output.folder.setup import ABANDONED


@dataclass
class TableClaim:
    folder: str = field(repr=False)
    storage_options: Mapping[str, Any] | None = field(repr=False)
    job_id: str
    own: Claim = field(init=False)

    def filesystem(self) -> OutputFileSystem:
        return filesystem_at(self.folder, self.storage_options)

    def take(self, request: SetupRequest, fingerprint: str, epoch: int) -> None:
        """End any earlier epoch's claim. With the same ``fingerprint``, keep what it staged."""
        fs, token = self.filesystem(), uuid.uuid4().hex[:16]
        levels = fs.create()

        def record(log: CommitLog) -> bool:
            if log.has_claim(self.job_id, token):
                return False
            own = self.own = Claim(epoch, fingerprint, token, token, "", time.time(), levels)
            own.slots = request.slots
            if before := log.claims.get(self.job_id):
                own.epoch, own.levels_made = max(epoch, before.epoch + 1), before.levels_made
                if before.fingerprint == fingerprint:
                    own.staging_dir = before.staging_dir
            oldest = time.time() - ABANDONED
            log.claims = {job: other for job, other in log.claims.items() if other.claimed > oldest}
            log.claims[self.job_id] = own
            return True

        with fs.exclusive():
            commit_log.update(fs, record)
            commit_log.settle(fs)
            fs.make_staging_dir(self.own.staging_dir)

    def fenced(self) -> OutputError:
        return OutputError(
            f"job {self.job_id} (epoch {self.own.epoch}) may no longer write its table: "
            "this job id was submitted again, or it was aborted"
        )

    def check(self) -> None:
        if not commit_log.read(self.filesystem())[0].has_claim(self.job_id, self.own.token):
            raise self.fenced()

    def release(self) -> None:
        """Remove what is staged. Files that a commit has placed stay: a log may name them."""
        fs = self.filesystem()

        def give_up(log: CommitLog) -> bool:
            if held := log.has_claim(self.job_id, self.own.token):
                del log.claims[self.job_id]
            return held

        with suppress(FileNotFoundError), fs.exclusive():  # The folder may have been undone.
            commit_log.update(fs, give_up)
            commit_log.settle(fs)
        fs.undo_create(self.own.levels_made)
