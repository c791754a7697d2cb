"""List and read the files on a worker's own disk, for ``mr.on_workers``."""

import os

from mr_dag.protocol.planning import WorkerLocalFile


def list_files(host: str, pattern: str) -> list[WorkerLocalFile]:
    """The files of this host that a path stands for, by the rules of any local path."""
    from mr_dag.input.files import appends, listing

    files = appends.with_digests(listing.matching(f"file://{pattern}") or [], lambda file: True)
    # Replicas under a relative path keep one name, whatever each worker's directory is.
    named = os.fspath if os.path.isabs(os.path.expanduser(pattern)) else os.path.relpath
    return sorted(WorkerLocalFile(host, named(f.path), f.size, f.version, f.digest) for f in files)


def read_range(path: str, start: int, length: int) -> tuple[bytes, int, int]:
    """The bytes, with the file's size and time as they are after the read."""
    with open(path, "rb") as file:
        file.seek(start)
        data = file.read(length)
        details = os.fstat(file.fileno())
    return data, details.st_size, details.st_mtime_ns
