"""A lock for file systems that cannot create a file exclusively, such as HDFS through fsspec.

Each process writes a file of its own name, and then lists the folder. Of two that do so at once,
at least one sees the other's file and steps back.
"""

import random
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from mr_dag.output.filesystems.base import OutputFileSystem
from mr_dag.output.folder.metadata import WORK_DIR

PREFIX = f"{WORK_DIR}/lock"
#: A lock is held for a few requests, so one that is this old has lost its process.
STALE = 60.0


class Lock(NamedTuple):
    name: str
    taken: float

    def is_fresh(self) -> bool:
        """Whether there is time for a request before another process may take the lock away."""
        return time.monotonic() - self.taken < STALE / 2


def holders(names: list[str]) -> set[str]:
    return {name for name in names if name.startswith(PREFIX)}


@contextmanager
def locked(
    fs: OutputFileSystem, create: Callable[[str], None], listing: Callable[[], list[str]]
) -> Iterator[Lock]:
    """``create`` writes a file, and ``listing`` gives the names in the work folder."""
    first_seen: dict[str, float] = {}
    while True:
        lock = Lock(f"{PREFIX}-{uuid.uuid4().hex}", time.monotonic())
        try:
            create(lock.name)
            if holders(listing()) <= {lock.name}:
                yield lock
                return
        finally:
            fs.remove([lock.name])
        while True:
            # Not the shared generator, which a job may have seeded alike in each process.
            time.sleep(random.SystemRandom().uniform(0, 0.1))
            if not (others := holders(listing())):
                break
            now = time.monotonic()
            fs.remove([n for n in others if now - first_seen.setdefault(n, now) > STALE])
