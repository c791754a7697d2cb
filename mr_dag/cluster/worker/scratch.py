"""A host's private scratch folder, which its workers share and which outlives them."""

import asyncio
import contextlib
import fcntl
import glob
import os
import shutil
import stat
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO
from urllib.parse import quote

from mr_dag.errors import ClusterError
from mr_dag.protocol.reports import AttemptId
from mr_dag.records import map_file


class ScratchDir:
    def __init__(self, root: str | None, host: str) -> None:
        name = f"mr_dag-{os.getuid()}-{quote(host, safe='')}"
        self.folder = os.path.join(os.path.abspath(root or tempfile.gettempdir()), name)
        self._lock = self._lock_shared()
        self.id = self._identify(uuid.uuid4().hex[:16])

    def prepare(self) -> None:
        """Make the folder again if it has been wiped, under the id by which the master knows it."""
        self._make_private()
        self._identify(self.id)

    def has_jobs(self) -> bool:
        return bool(self._jobs())

    def keep(self, jobs: Iterable[str]) -> None:
        for job in jobs:
            with contextlib.suppress(OSError):
                os.utime(map_file.job_folder(self.folder, job))

    async def sweep(self, seconds: float) -> None:
        """Remove the jobs that no master has asked to keep for so long."""
        for folder in self._jobs():
            with contextlib.suppress(OSError):
                if folder.stat().st_mtime < time.time() - seconds:
                    await off_loop(shutil.rmtree, folder)

    async def drop(self, job: str, epoch: int) -> None:
        """Remove a job's files up to an epoch."""
        folder = map_file.job_folder(self.folder, job)

        def remove() -> None:
            with contextlib.suppress(OSError):
                for child in folder.iterdir():
                    if child.name.isdigit() and int(child.name) <= epoch:
                        shutil.rmtree(child, ignore_errors=True)
                folder.rmdir()

        await off_loop(remove)

    async def discard(self, attempt: AttemptId) -> None:
        """Remove what a killed attempt could not."""
        file = map_file.path(self.folder, attempt)

        def remove() -> None:
            for name in (file, *glob.glob(glob.escape(file) + ".*")):
                shutil.rmtree(name, ignore_errors=True)
                with contextlib.suppress(OSError):
                    os.unlink(name)

        await off_loop(remove)

    def close(self) -> None:
        """Leave. The last to leave removes the folder, unless a job may be resumed from it."""
        with contextlib.suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if self._is_current(self._lock) and not self._jobs():
                shutil.rmtree(self.folder)
        os.close(self._lock)

    def _make_private(self) -> None:
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        found = os.lstat(self.folder)
        # Slots unpickle what lies here, so nobody else may be able to put anything in.
        if (
            found.st_uid != os.getuid()
            or found.st_mode & stat.S_IWOTH
            or not stat.S_ISDIR(found.st_mode)
        ):
            raise ClusterError(
                f"The scratch folder {self.folder} is a link, or is not private to this user. "
                "Remove it, or set mr_dag.scratch to another place."
            )
        if found.st_mode & 0o077:  # An attempt has made it again, along with its own folder.
            os.chmod(self.folder, 0o700)

    def _jobs(self) -> list[Path]:
        return list(Path(self.folder).glob(map_file.job_folder("", "*").name))

    def _lock_shared(self) -> int:
        while True:
            # The last user may be removing the folder at this moment.
            with contextlib.suppress(FileNotFoundError):
                self._make_private()
                lock = os.open(self.folder, os.O_RDONLY)
                fcntl.flock(lock, fcntl.LOCK_SH)
                if self._is_current(lock):
                    return lock
                os.close(lock)

    def _is_current(self, lock: int) -> bool:
        return os.path.exists(self.folder) and os.path.samestat(
            os.fstat(lock), os.stat(self.folder)
        )

    def _identify(self, proposal: str) -> str:
        # A link is made whole or not at all, so workers that start together agree.
        link = os.path.join(self.folder, "id")
        with contextlib.suppress(FileExistsError):
            os.symlink(proposal, link)
        return os.readlink(link)


@contextlib.contextmanager
def whole_or_absent(path: str) -> Iterator[IO[bytes]]:
    """A file to write, which gets its name only if the block succeeds."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = f"{path}.{uuid.uuid4().hex[:8]}"
    try:
        with open(partial, "wb") as file:
            yield file
        os.rename(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)


async def off_loop(function: Callable[..., object], *arguments: object) -> None:
    try:
        await asyncio.to_thread(function, *arguments)
    except RuntimeError:  # Python is exiting, and its threads take no more work.
        function(*arguments)
