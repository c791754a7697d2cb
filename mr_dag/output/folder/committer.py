"""One epoch's right to write a folder: staging, checkpoints, commit and abort."""

import posixpath
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import msgspec

from mr_dag.errors import OutputError
from mr_dag.output import side_files
from mr_dag.output.base import Committer, PartWriter
from mr_dag.output.filesystems.base import OutputFileSystem, staging_path
from mr_dag.output.filesystems.select import filesystem_at
from mr_dag.output.folder import commit_log, journal, metadata, shrinkage
from mr_dag.output.folder.contents import sidecars
from mr_dag.output.folder.destination import Folder
from mr_dag.output.folder.metadata import (
    MANIFEST,
    SUCCESS,
    Claim,
    CommitLog,
    CommittedJob,
    Manifest,
    Move,
    PendingCommit,
)
from mr_dag.output.folder.modes import (
    check_mode,
    data_files,
    overwritten_by,
    still_listed,
    taken_back,
)
from mr_dag.output.folder.part_writer import FolderWriter, Part, files_to_publish, partition_types
from mr_dag.output.folder.recovery import earlier_manifest
from mr_dag.output.folder.skipped import stage_skipped
from mr_dag.output.folder.table_columns import kept_layout, new_layout
from mr_dag.output.formats.part_schemas import Layout, is_narrow
from mr_dag.protocol.status import Outcome

#: How many commits the manifest remembers, so that a repeated one is recognised.
HISTORY = 100


class FolderCommitter(Committer):
    has_journal = True
    #: The columns of the table that the job adds to, as they were when it began.
    table: Layout | None = None

    def __init__(self, folder: Folder, job_id: str, claim: Claim) -> None:
        # Workers have other working directories, so the path is fixed here.
        self.folder = replace(folder, path=folder.address())
        self.job_id = job_id
        self.claim = claim
        self.epoch = claim.epoch

    def local_paths(self) -> list[str]:
        return [self.folder.address()]

    def _filesystem(self) -> OutputFileSystem:
        return filesystem_at(self.folder.address(), self.folder.storage_options)

    def _fenced(self) -> OutputError:
        return OutputError(
            f"job {self.job_id} (epoch {self.epoch}) may no longer write {self.folder.location()}: "
            "another job has committed there, this job id was submitted again, or it was aborted"
        )

    def _check_claim(self, fs: OutputFileSystem) -> None:
        if not commit_log.read(fs)[0].has_claim(self.job_id, self.claim.token):
            raise self._fenced()

    def open(self, task: int, attempt: int) -> PartWriter:
        fs = self._filesystem()
        staged = staging_path(self.claim.staging_dir, f"{self.epoch}-{task}-{attempt}")
        final = f"part-{task:05d}{self.claim.name_suffix}"
        check = partial(self._check_claim, fs)
        return FolderWriter(self.folder, fs, staged, final, check, self.table)

    def save_checkpoint(self, checkpoint: bytes) -> None:
        fs = self._filesystem()
        self._check_claim(fs)
        journal.save(fs, self.job_id, self.claim, checkpoint)

    def prepare(self, outcome: Outcome) -> None:
        fs = self._filesystem()

        def rehearse_commit(log: CommitLog) -> bool:
            if not log.has_claim(self.job_id, self.claim.token):
                raise self._fenced()
            self._plan(fs, log.claims[self.job_id], _parts(outcome), [], outcome)
            return False

        with fs.exclusive():
            commit_log.update(fs, rehearse_commit)

    def commit(self, outcome: Outcome) -> list[str]:
        if self.committed is not None:
            return list(self.committed.files)
        fs = self._filesystem()
        parts = _parts(outcome)
        skipped: list[Move] = []

        def begin_commit(log: CommitLog) -> bool:
            if not log.has_claim(self.job_id, self.claim.token):
                return False
            if outcome.skipped and not skipped:
                skipped.append(stage_skipped(fs, self.claim, outcome.skipped, self.folder.whole))
            log.commit = self._plan(fs, log.claims[self.job_id], parts, skipped, outcome)
            return True

        with fs.exclusive():
            failure = commit_log.update(fs, begin_commit)
            found = commit_log.published(fs)
            commit_log.settle(fs)
        if found is None or self.claim.token not in found.commits:
            fs.undo_create(self.claim.levels_made)
            if failure:
                raise OutputError(f"the commit of {fs.location} was undone: {failure}")
            raise self._fenced()
        if found.commits[0] == self.claim.token:
            self.advice = found.advice
        return [fs.url(move.final) for move, _ in files_to_publish(parts)]

    def _plan(
        self,
        fs: OutputFileSystem,
        claim: Claim,
        parts: list[Part],
        skipped: list[Move],
        outcome: Outcome,
    ) -> PendingCommit:
        folder = self.folder
        present = set(fs.files())
        earlier = earlier_manifest(fs, present, folder)
        check_mode(folder, earlier)
        files = files_to_publish(parts)
        written = [move.final for move, _ in files]
        is_overwritten = overwritten_by(folder, written, partition_types(parts))
        if (partition := next(filter(is_overwritten, claim.overtaken), None)) is not None:
            raise OutputError(
                f"job {self.job_id} was not published: a job that was submitted after it has "
                f"committed {folder.location()}/{partition}. To replace that, run it again"
            )
        data = data_files(earlier, present)
        replaced = {name for name in data if is_overwritten(posixpath.dirname(name))}
        overwrites_some = not folder.whole and not folder.appends
        advice = shrinkage.advice(fs, parts, replaced) if overwrites_some else []
        replaced |= taken_back(folder, earlier, self.job_id, data)
        kept, kept_skipped = [], []
        if earlier and not folder.whole:
            kept = [name for name in still_listed(earlier, data) if name not in replaced]
            kept_skipped = [name for name in earlier.skipped if name not in replaced]
        table = kept_layout(fs, folder, earlier, data - replaced)
        layout = new_layout(folder, (own for _, own in files if own), table)
        for move, own in files:
            move.narrow = is_narrow(own, layout)
        moves = [move for move, _ in files] + skipped
        replaced |= sidecars(present, replaced)
        if earlier and folder.whole:
            replaced.update(earlier.skipped)
        if taken := present.intersection(move.final for move in moves) - replaced:
            raise OutputError(f"{fs.url(min(taken))} has appeared since the job began")
        manifest = Manifest(
            job_id=self.job_id,
            epoch=self.epoch,
            fingerprint=self.claim.fingerprint,
            slots=self.claim.slots,
            format=folder.format.name,
            partition_by=folder.columns,
            files=sorted(kept + written, key=lambda name: name.rpartition("/")[0]),
            skipped=kept_skipped + [move.final for move in skipped],
            kept=kept + kept_skipped,
            counters=dict(outcome.counters),
            layout=layout,
            commits=[self.claim.token, *(earlier.commits if earlier else ())][:HISTORY],
            earlier_jobs=self._jobs_that_stay(earlier, is_overwritten),
            appended=folder.appends,
            advice=advice,
            side_files=side_files.summarize(outcome.side_files),
        )
        if any(job.appended for job in manifest.jobs.values()):
            manifest.version = 2
        if fs.reuses_names:
            # Written now, while a full disk can still undo the commit.
            moves.append(Move(staging_path(claim.staging_dir, "manifest"), MANIFEST))
            fs.write(moves[-1].staged, metadata.encode(manifest))
            replaced.add(MANIFEST)
        success = fs.read(SUCCESS)
        return PendingCommit(
            phase="placing",
            staging_dir=claim.staging_dir,
            moves=moves,
            replaced=sorted(replaced),
            earlier_success=success.version if success else None,
            whole=folder.whole,
            manifest=manifest,
            begun=time.time(),
        )

    def _jobs_that_stay(
        self, earlier: Manifest | None, is_overwritten: Callable[[str], bool]
    ) -> dict[str, CommittedJob]:
        if earlier is None or self.folder.whole:
            return {}
        return {
            job_id: msgspec.structs.replace(job, files=earlier.files_of(job))
            for job_id, job in earlier.jobs.items()
            if job_id != self.job_id
            # An append counts once, even when its rows have been compacted into other files.
            and (job.appended or not any(map(is_overwritten, job.partitions)))
            # Nothing overwrites a job that wrote no files, so it goes when it is old.
            and (job.partitions or job.token in earlier.commits)
        }

    def abort(self) -> list[str]:
        """Returns the job's parts if its commit was past undoing, and so has been published."""
        fs = self._filesystem()

        def give_up_claim(log: CommitLog) -> bool:
            if not log.has_claim(self.job_id, self.claim.token):
                return False
            if fs.reuses_names:
                # This goes first, since a full disk has no room for the new commit log. The
                # lock keeps out a new epoch, which would share the staging folder.
                fs.drop_staging_dir(self.claim.staging_dir)
            del log.claims[self.job_id]
            return True

        with fs.exclusive():
            commit_log.update(fs, give_up_claim, undoing=self.claim.token)
            commit_log.settle(fs)
            found = commit_log.published(fs)
        fs.undo_create(self.claim.levels_made)
        if found and (job := found.jobs.get(self.job_id)) and job.token == self.claim.token:
            return list(map(fs.url, found.files_of(job)))
        return []


def _parts(outcome: Outcome) -> list[Part]:
    return [msgspec.msgpack.decode(result, type=Part) for result in outcome.results]
