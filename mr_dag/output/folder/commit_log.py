"""Change a folder's commit log by compare-and-swap, and finish or undo the commit in it.

Any process may take any step, again or at the same time as another: that is how the next job
finishes the commit of one that was killed. Callers hold ``OutputFileSystem.exclusive``.
"""

import errno
import posixpath
import time
import uuid
from collections.abc import Callable
from itertools import takewhile

from mr_dag.errors import OutputError
from mr_dag.output.filesystems.base import OutputFileSystem
from mr_dag.output.folder import metadata
from mr_dag.output.folder.metadata import (
    LEDGER,
    MANIFEST,
    SUCCESS,
    CommitLog,
    Manifest,
    PendingCommit,
)

#: Each lost swap means that another job made progress, so this many mean a fault.
MAX_SWAPS = 1000
#: The seconds before each try to write the manifest.
PUBLISH_PAUSES = (0.0, 0.05, 0.2, 0.5, 1.0)
#: A commit that is still not sealed after so many seconds has lost its job, and is undone.
COMMIT_EXPIRY = 3600.0


def own_manifest(fs: OutputFileSystem, name: str) -> Manifest | None:
    """``None`` if the file is missing, or is the ``_SUCCESS`` that Hadoop or Spark writes."""
    found = fs.read(name)
    if found is None or b'"mr_dag"' not in found.data[:32]:
        return None
    return metadata.decode(found.data, Manifest, fs.url(name))


def published(fs: OutputFileSystem) -> Manifest | None:
    return own_manifest(fs, MANIFEST) or own_manifest(fs, SUCCESS)


def read(fs: OutputFileSystem) -> tuple[CommitLog, str | None]:
    found = fs.read(LEDGER)
    if found is None:
        return CommitLog(), None
    return metadata.decode(found.data, CommitLog, fs.url(LEDGER)), found.version


def _swap(fs: OutputFileSystem, log: CommitLog, version: str | None) -> bool:
    # An empty log stays where deleting it might take another job's new claim or commit along.
    if not log.claims and not log.commit and fs.swaps_to_nothing():
        return version is None or fs.swap(LEDGER, version, None)
    newest = CommitLog(revision=uuid.uuid4().hex, claims=log.claims, commit=log.commit)
    return fs.swap(LEDGER, version, metadata.encode(newest))


def update(
    fs: OutputFileSystem, change: Callable[[CommitLog], bool], undoing: str | None = None
) -> str | None:
    """Settle any commit, apply ``change``, and settle the commit that it may have begun.

    ``change`` says whether it changed the log. It is called until it says no, so it must
    recognise its own work. An unsealed commit by the token ``undoing`` is undone. Returns
    why a commit was undone on the way, if one was.
    """
    failure = None
    for _ in range(MAX_SWAPS):
        log, version = read(fs)
        if log.commit:
            failure = _advance(fs, log, log.commit, version, undoing) or failure
            continue
        try:
            if not change(log):
                return failure
        except OutputError:
            # What it refused may have been another job's commit, seen halfway.
            if read(fs)[0].revision == log.revision:
                raise
        else:
            _swap(fs, log, version)
    raise OutputError(f"{fs.url(LEDGER)} could not be changed in {MAX_SWAPS} tries")


def settle(fs: OutputFileSystem) -> None:
    """Finish a commit that is under way, and remove what killed jobs have left without a claim."""
    update(fs, lambda log: False)
    fs.clear_dead_locks()
    # A claim is recorded before its staging folder is made, so the listing must come first.
    if found := fs.staging_dirs():
        for orphan in found - {claim.staging_dir for claim in read(fs)[0].claims.values()}:
            fs.drop_staging_dir(orphan)


def _advance(
    fs: OutputFileSystem,
    log: CommitLog,
    commit: PendingCommit,
    version: str | None,
    undoing: str | None,
) -> str | None:
    """Take one step. Returns why the commit cannot be placed, if this step found that."""
    failure = None
    if commit.phase == "sealed":
        if not all(_publish(fs, log, commit, name) for name in (MANIFEST, SUCCESS)):
            return None
        fs.retire(commit)
        fs.drop_staging_dir(commit.staging_dir, {move.staged for move in commit.moves})
        _close(log, commit)
    elif commit.phase == "undoing":
        _undo(fs, log, commit)
    elif not (failure := _given_up(commit, undoing) or _place(fs, commit)):
        commit.phase = "sealed"
    elif fs.reuses_names:
        # Undo first: a full disk has no room for the log, and the lock keeps others out.
        _undo(fs, log, commit)
    else:
        commit.phase = "undoing"
    _swap(fs, log, version)
    return failure


def _given_up(commit: PendingCommit, undoing: str | None) -> str | None:
    if commit.manifest.commits[0] == undoing:
        return "it was aborted"
    if commit.begun is not None and time.time() - commit.begun > COMMIT_EXPIRY:
        return f"it was begun more than {COMMIT_EXPIRY / 60:.0f} minutes ago"
    return None


def _close(log: CommitLog, commit: PendingCommit) -> None:
    """Take a published commit off the log, and tell the jobs that it has overtaken."""
    job_id = commit.manifest.job_id
    written = set(map(posixpath.dirname, commit.manifest.written))
    for job in takewhile(job_id.__ne__, log.claims):
        log.claims[job].overtaken = sorted(written.union(log.claims[job].overtaken))
    log.commit = None
    log.claims = {
        job: claim for job, claim in log.claims.items() if job != job_id and not commit.whole
    }


def _undo(fs: OutputFileSystem, log: CommitLog, commit: PendingCommit) -> None:
    fs.undo(commit)
    fs.drop_staging_dir(commit.staging_dir)
    log.commit = None
    # A slower process may yet delete the same names, so no other claim may publish them.
    log.claims = {
        job: claim
        for job, claim in log.claims.items()
        if job != commit.manifest.job_id and (claim.name_suffix or fs.reuses_names)
    }


def _place(fs: OutputFileSystem, commit: PendingCommit) -> str | None:
    """Returns a failure that no further try can mend. Others are raised, and may be retried."""
    try:
        fs.place(commit)
    except FileNotFoundError as error:
        return f"a staged file is gone ({error})"
    except (OutputError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        return str(error)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return str(error)
    return None


def _publish(fs: OutputFileSystem, log: CommitLog, commit: PendingCommit, name: str) -> bool:
    """Write the manifest until it is read back. False if another process has taken over.

    A server's answer to a write proves nothing: S3 refuses one that meets another request, and
    one whose reply was lost has taken effect.
    """
    data = metadata.encode(commit.manifest)
    pauses = iter(PUBLISH_PAUSES)
    while not (found := fs.read(name)) or found.data != data:
        # Asked after the version was read, so that a stalled process replaces no later manifest.
        if read(fs)[0].revision != log.revision:
            return False
        if (pause := next(pauses, None)) is None:
            raise OSError(f"{fs.url(name)} could not be written in {len(PUBLISH_PAUSES)} tries")
        time.sleep(pause)
        fs.swap(name, found.version if found else None, data)
    return True
