"""Tell a reader which files of a job's output folder hold its committed data."""

import posixpath
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mr_dag.errors import InputError, OutputError
from mr_dag.output.filesystems.select import filesystem_on
from mr_dag.output.folder import commit_log
from mr_dag.output.folder.contents import is_data, part_format
from mr_dag.output.folder.metadata import SUCCESS, Manifest, PendingCommit


@dataclass(frozen=True)
class CommittedOutput:
    """An output folder at one moment. Paths are those of its file system."""

    #: The parts in the manifest, each with its rank.
    parts: dict[str, int]
    #: ``None`` if the manifest is lost.
    format: str | None
    #: What a commit under way has placed and not yet published, or replaced and not yet deleted.
    in_flight: frozenset[str]
    #: The token of the last commit. Two commits on a disk may list the same names.
    token: str = ""

    def includes(self, path: str) -> bool:
        """Whether a file is a committed part, or data that another tool has added."""
        if path in self.parts:
            return True
        if path in self.in_flight:
            return False
        if self.format is None:
            return True
        # A commit lists all our parts of a partition, so a further one is left from another job.
        is_leftover = part_format(path) and posixpath.dirname(path) in self._partitions
        return not is_leftover and is_data(path, self.format)

    @cached_property
    def _partitions(self) -> set[str]:
        return set(map(posixpath.dirname, self.parts))


def committed_output(fs: Any, folder: str) -> CommittedOutput | None:
    """``None`` if no job is known to write the folder. ``fs`` is ``None`` for a local one."""
    folder = folder.rstrip("/")
    output_fs = filesystem_on(fs, folder, folder)
    try:
        # In this order, a commit that ends between the two reads is seen in one of them.
        log, has_log = commit_log.read(output_fs)
        manifest = commit_log.published(output_fs)
        may_be_moving = has_log and output_fs.reuses_names
        if may_be_moving and not (manifest and commit_log.own_manifest(output_fs, SUCCESS)):
            # A commit may have moved the earlier files aside: wait for it, or finish a dead one.
            if commit_log.read(output_fs)[0].commit:
                with output_fs.exclusive():
                    commit_log.settle(output_fs)
            log, _ = commit_log.read(output_fs)
            manifest = commit_log.published(output_fs)
    except OutputError as error:
        raise InputError(str(error)) from None
    in_flight = frozenset(f"{folder}/{name}" for name in _in_flight(log.commit, manifest))
    if manifest:
        parts = {f"{folder}/{name}": rank for rank, name in enumerate(manifest.files)}
        return CommittedOutput(parts, manifest.format, in_flight, manifest.commits[0])
    if not log.claims:
        return None
    if output_fs.read(SUCCESS) is None and not any(c.adopts for c in log.claims.values()):
        raise InputError(f"{folder} is the output of a job that has not committed")
    return CommittedOutput({}, None, in_flight)


def _in_flight(commit: PendingCommit | None, manifest: Manifest | None) -> list[str]:
    if commit is None:
        return []
    if manifest and commit.manifest.commits[0] in manifest.commits:
        return commit.replaced
    return [move.final for move in commit.moves]


def is_committing(folder: str) -> bool:
    """Whether a commit to a local folder is under way, or was cut short."""
    try:
        return commit_log.read(filesystem_on(None, folder, folder))[0].commit is not None
    except OutputError as error:
        raise InputError(str(error)) from None
