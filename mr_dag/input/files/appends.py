"""Take digests of input files at planning, by which a task tells an append from a rewrite."""

import heapq
from collections.abc import Callable, Sequence
from typing import Any

from mr_dag.errors import InputError
from mr_dag.input.files.input_file import InputFile, LocalFile
from mr_dag.storage.filesystems import ahead, concurrency, retried, speaks
from mr_dag.storage.paths import File, Origin

#: A digest costs a read or two, so only the newest files get one: a live log is among those.
NEWEST_LOCAL, NEWEST_REMOTE = 256, 64
#: The file systems on which a file can grow in place.
APPENDABLE = ("webhdfs", "hdfs", "abfs", "http", "sftp", "ftp", "smb")


def with_digests(
    files: Sequence[File],
    can_grow: Callable[[File], bool],
    filesystem: Callable[[Origin], Any] | None = None,
) -> list[File]:
    """The files, with a ``digest`` for those that may be appended to while the job runs.

    A file on a worker's disk has its digest already, and loses it unless it ``can_grow``.
    """
    growing = [file for file in files if not file.replica_hosts and can_grow(file)]
    local = _newest(NEWEST_LOCAL, [file for file in growing if file.origin is None])
    digests = {file: _digest(LocalFile(file)) for file in local}
    if origins := {file.origin for file in growing if file.origin is not None}:
        from mr_dag.input.files.remote import RemoteFile

        assert filesystem is not None
        systems = {n: fs for n in origins if speaks(fs := filesystem(n), *APPENDABLE)}
        remote = _newest(NEWEST_REMOTE, [file for file in growing if file.origin in systems])
        opened = (RemoteFile(file, systems[file.origin or 0]) for file in remote)
        depth = concurrency(*systems.values())
        digests.update(zip(remote, ahead(_digest, opened, depth), strict=True))
    digests.update((file, "") for file in files if file.digest and not can_grow(file))
    return [file._replace(digest=digests[file]) if file in digests else file for file in files]


def _newest(count: int, files: list[File]) -> list[File]:
    """A version is a time, or an ETag, which Azure and nginx make from the time."""
    return heapq.nlargest(count, files, key=lambda file: file.version or ())


def _digest(handle: InputFile) -> str:
    try:
        with handle:
            return retried(handle.digest, handle.file.name)
    except FileNotFoundError, PermissionError:
        return ""  # The task reports it, unless it runs as a user who may read the file.
    except OSError as error:
        raise InputError(f"Cannot read {error}") from None
