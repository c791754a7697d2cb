"""Before any work: refuse a folder that the job must not write, or record the job's claim."""

import math
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress

from mr_dag.errors import OutputError
from mr_dag.output import side_files
from mr_dag.output.base import Committer, SetupRequest
from mr_dag.output.filesystems.base import OutputFileSystem, staging_path
from mr_dag.output.filesystems.posix import PosixOutputFileSystem
from mr_dag.output.filesystems.select import filesystem_at
from mr_dag.output.folder import commit_log, journal
from mr_dag.output.folder.committer import FolderCommitter
from mr_dag.output.folder.contents import is_folder_marker, is_hidden
from mr_dag.output.folder.destination import Folder
from mr_dag.output.folder.metadata import WORK_DIR, Claim, CommitLog, CommittedJob, Manifest
from mr_dag.output.folder.modes import check_mode, data_files, taken_back
from mr_dag.output.folder.recovery import earlier_manifest
from mr_dag.output.folder.skipped import load_skipped
from mr_dag.output.folder.table_columns import kept_layout
from mr_dag.output.folder.table_formats import LoggedTable, table_above, table_among
from mr_dag.output.formats.part_schemas import Layout
from mr_dag.output.reruns import is_done_reading_itself
from mr_dag.protocol.status import Outcome
from mr_dag.storage.paths import redacted

#: A claim of this age is taken for that of a job that died, and its staged files are removed.
ABANDONED = 14 * 24 * 3600.0


def set_up_job(folder: Folder, request: SetupRequest) -> Committer:
    try:
        if table := table_above(folder.address(), folder.storage_options):
            raise _inside_table(table)
        fs = filesystem_at(folder.address(), folder.storage_options)
        committer = _JobSetup(folder, request, fs).run()
    except OutputError:
        raise
    except Exception as error:  # Each file system has errors of its own.
        raise OutputError(
            redacted(f"cannot write {folder.location()}: {type(error).__name__}: {error}")
        ) from None
    if committer.committed is None and isinstance(fs, PosixOutputFileSystem):
        try:
            check_shared(fs, committer.claim, request)
        except BaseException:
            if committer.checkpoint is None:
                with suppress(OSError):  # A disk that has failed once must not hide why.
                    committer.abort()
            raise
    return committer


def holds(folder: Folder, address: str) -> bool:
    # ``set_up_job`` reports a folder that cannot be reached.
    with suppress(Exception):
        fs = filesystem_at(folder.address(), folder.storage_options)
        return bool(address and fs.first_inside([f"{address}/{WORK_DIR}"]))
    return False


def earlier_slots(folder: Folder, job_id: str) -> int | None:
    # ``set_up_job`` follows, and reports a folder that cannot be read.
    with suppress(Exception):
        fs = filesystem_at(folder.address(), folder.storage_options)
        if claim := commit_log.read(fs)[0].claims.get(job_id):
            return claim.slots
        if (manifest := commit_log.published(fs)) and (job := manifest.jobs.get(job_id)):
            return job.slots
    return None


class _JobSetup:
    def __init__(self, folder: Folder, request: SetupRequest, fs: OutputFileSystem) -> None:
        self._folder = folder
        self._request = request
        self._fs = fs
        self._token = uuid.uuid4().hex[:16]
        self._levels_made = fs.create()
        self._claim: Claim
        self._committed: Outcome | None = None
        self._table: Layout | None = None

    def run(self) -> FolderCommitter:
        fs, job_id = self._fs, self._request.job_id
        with fs.exclusive():
            commit_log.update(fs, self._record_claim)
            commit_log.settle(fs)
            if self._committed is None:
                fs.make_staging_dir(self._claim.staging_dir)
        committer = FolderCommitter(self._folder, job_id, self._claim)
        committer.committed, committer.table = self._committed, self._table
        if self._committed is None and self._claim.staging_dir != self._token:  # It is resumed.
            committer.checkpoint = journal.load(fs, self._claim.staging_dir)
        return committer

    def _record_claim(self, log: CommitLog) -> bool:
        """The change for ``commit_log.update``. A job that has committed already needs none."""
        request = self._request
        if log.has_claim(request.job_id, self._token):
            return False
        before = log.claims.get(request.job_id)
        present = [name for name in self._fs.files() if not name.startswith(f"{WORK_DIR}/")]
        earlier = earlier_manifest(self._fs, present, self._folder)
        epoch = max(request.epoch, before.epoch + 1 if before else 0)
        self._claim = claim = Claim(
            epoch, request.fingerprint, self._token, self._token, "", time.time(), self._levels_made
        )
        claim.slots, claim.adopts = request.slots, earlier is not None and not earlier.job_id
        if earlier and (job := earlier.jobs.get(request.job_id)):
            files, there = earlier.files_of(job), set(present)
            if (job.appended or set(files) <= there) and self._is_done(job, bool(files)):
                self._committed = self._outcome(job, [name for name in files if name in there])
                claim.epoch, claim.token = job.epoch, job.token
                return False
            claim.epoch = max(epoch, job.epoch + 1)
        self._check(earlier, present)
        if not self._folder.whole:
            data = data_files(earlier, set(present))
            kept = data - taken_back(self._folder, earlier, request.job_id, data)
            self._table = kept_layout(self._fs, self._folder, earlier, kept)
        if before:
            claim.levels_made = before.levels_made
        if before and before.fingerprint == request.fingerprint:
            # A resumed job also keeps its place in the order of submission.
            claim.staging_dir, claim.name_suffix = before.staging_dir, before.name_suffix
            claim.overtaken = before.overtaken
        else:
            log.claims.pop(request.job_id, None)
            beside_others = not self._fs.reuses_names and (earlier or not self._folder.whole)
            if beside_others or self._folder.appends:
                claim.name_suffix = f"-{self._token[:12]}"
        oldest = time.time() - ABANDONED
        log.claims = {job: other for job, other in log.claims.items() if other.claimed > oldest}
        log.claims[request.job_id] = claim
        return True

    def _is_done(self, job: CommittedJob, has_rows: bool) -> bool:
        """Whether this id's earlier commit stands for this run."""
        request, is_same = self._request, job.fingerprint == self._request.fingerprint
        if is_same and side_files.unchanged(job.side_files, request.cluster):
            return True
        if not self._folder.appends or not self._fs.first_inside(request.consulted):
            return False
        return is_done_reading_itself(
            self._folder, request, request.has_made(job.fingerprint), has_rows
        )

    def _outcome(self, job: CommittedJob, files: list[str]) -> Outcome:
        counters = {k: math.nan if v is None else v for k, v in job.counters.items()}
        urls = tuple(map(self._fs.url, files))
        return Outcome(counters, load_skipped(self._fs, job), files=urls)

    def _check(self, earlier: Manifest | None, present: list[str]) -> None:
        fs = self._fs
        if table := table_among(f"/{name}" for name in present):
            raise _inside_table(table._replace(root=fs.location + table.root))
        foreign = next(_unrelated(present, earlier), None)
        if (earlier or foreign) and (path := fs.first_inside(self._request.inputs)):
            raise OutputError(
                f"the output folder {fs.location} holds this job's input, such as {path}; "
                "write to another folder"
            )
        if foreign and not self._folder.whole:
            raise OutputError(
                f"the output folder {fs.location} already holds files that no mr_dag job wrote and "
                f"that are no data of a {self._folder.format.name} table, such as {foreign}; "
                "remove them or write to another folder"
            )
        if foreign:
            raise OutputError(
                f"the output folder {fs.location} already holds files that no mr_dag job "
                f'wrote, such as {foreign}; even mode="overwrite" leaves those alone, so remove '
                "them or write to another folder"
            )
        check_mode(self._folder, earlier)


def _unrelated(present: list[str], earlier: Manifest | None) -> Iterator[str]:
    """The files that are not the earlier output's. Beside one, hidden files are tolerated."""
    names = (name for name in present if not is_folder_marker(name))
    if earlier is None:
        return names
    data = data_files(earlier, set(present))
    return (name for name in names if name not in data and not any(map(is_hidden, name.split("/"))))


def _inside_table(table: LoggedTable) -> OutputError:
    cure = table.function("write") or "a tool that writes its log"
    return OutputError(
        f"{table.root} holds a table in the {table.format} format, whose readers would not see "
        f"files that are missing from its log; use {cure}, or write to a folder outside it"
    )


def check_shared(fs: OutputFileSystem, claim: Claim, request: SetupRequest) -> None:
    probe = staging_path(claim.staging_dir, f"probe-{claim.token}")
    try:
        fs.write(probe, b"")
    except OSError as error:
        raise OutputError(f"cannot write {fs.location}: {error}") from None
    if hosts := request.cluster.hosts_without(fs.url(probe)):
        raise OutputError(
            f"the output folder {fs.location} is not on a file system that every worker "
            f"shares: {', '.join(sorted(hosts)[:5])} cannot see it. Write to a shared mount, "
            "or to a URL such as s3://bucket/prefix"
        )
