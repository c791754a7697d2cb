"""A folder on a local or shared POSIX file system: renames, under a lock."""

import ctypes
import errno
import fcntl
import os
import shutil
import sys
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from mr_dag.errors import OutputError
from mr_dag.output.filesystems.base import OutputFileSystem, Versioned, staging_path
from mr_dag.output.folder.metadata import SUCCESS, WORK_DIR, Move, PendingCommit

LOCK_WAIT = 300.0
_SYNC_FILE_RANGE_WRITE = 2
#: How network and FUSE file systems say that they cannot sync a folder.
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF, errno.EACCES, errno.EPERM)


class PosixOutputFileSystem(OutputFileSystem):
    reuses_names = True

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._root = Path(path)

    def first_inside(self, paths: Iterable[str]) -> str | None:
        inside = os.path.join(os.path.realpath(self._root), "")
        real_folder = cache(os.path.realpath)
        for path in filter(os.path.isabs, paths):
            if os.path.join(real_folder(os.path.dirname(path)), "").startswith(inside) or (
                os.path.islink(path) and os.path.realpath(path).startswith(inside)
            ):
                return path
        return None

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """The kernel frees the lock of a process that dies, so none is ever stale."""
        path = self._root / WORK_DIR / "lock"
        deadline = time.monotonic() + LOCK_WAIT
        while (lock := _try_lock(path)) is None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process has held {path} for {LOCK_WAIT:.0f} s")
            time.sleep(0.005)
        with lock:
            try:
                yield
            finally:
                with suppress(OSError):
                    path.unlink()
                    path.parent.rmdir()

    def create(self) -> int:
        missing = sum(not _exists(folder) for folder in (self._root, *self._root.parents))
        if not missing and not self._root.is_dir():
            raise OutputError(f"{self.location} is a file, and the output must be a folder")
        self._root.mkdir(parents=True, exist_ok=True)
        return missing

    def undo_create(self, levels: int) -> None:
        with suppress(OSError):
            for folder in (self._root, *self._root.parents)[:levels]:
                folder.rmdir()

    def read(self, name: str) -> Versioned | None:
        try:
            return Versioned((self._root / name).read_bytes(), "locked")
        except FileNotFoundError, NotADirectoryError:
            return None

    def open(self, name: str) -> BinaryIO:
        return (self._root / name).open("rb")

    def write(self, name: str, data: bytes) -> None:
        path = self._root / name
        self._replace(path, path.with_name(f"{uuid.uuid4().hex}.tmp"), data)

    def swap(self, name: str, version: str | None, data: bytes | None) -> bool:
        # The caller has held the lock since it read the version.
        if data is None:
            (self._root / name).unlink(missing_ok=True)
        else:
            self._replace(self._root / name, self._root / WORK_DIR / "swap.tmp", data)
        return True

    def _replace(self, path: Path, temporary: Path, data: bytes) -> None:
        with _replacing(path, temporary) as file:
            file.write(data)
        _sync_folder(path.parent)

    def files(self, folder: str = "") -> Iterator[str]:
        with suppress(FileNotFoundError), os.scandir(self._root / folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    yield from self.files(f"{folder}{entry.name}/")
                else:
                    yield folder + entry.name

    def remove(self, names: Sequence[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError, NotADirectoryError):
                (self._root / name).unlink()
        self._prune(names)

    def _prune(self, names: Iterable[str]) -> None:
        for folder in reversed(_folders(names)):
            if not folder.startswith(WORK_DIR):
                with suppress(OSError):
                    (self._root / folder).rmdir()

    def staging_dirs(self) -> set[str]:
        (self._root / WORK_DIR / "swap.tmp").unlink(missing_ok=True)  # Left by a killed process.
        return {path.name for path in (self._root / WORK_DIR).iterdir() if path.is_dir()}

    def make_staging_dir(self, staging_dir: str) -> None:
        (self._root / staging_path(staging_dir)).mkdir(exist_ok=True)

    def drop_staging_dir(self, staging_dir: str, placed: Collection[str] = ()) -> None:
        # Once it is renamed, an attempt that still runs can add nothing to it.
        folder = self._root / staging_path(staging_dir)
        with suppress(FileNotFoundError):
            gone = folder.rename(folder.with_name(uuid.uuid4().hex))
            shutil.rmtree(gone, ignore_errors=True)

    def spool(self, staged: str) -> BinaryIO:
        try:
            return (self._root / staged).open("w+b", buffering=0)
        except FileNotFoundError:
            raise FileNotFoundError(
                f"this job's staging folder in {self.location} is gone: another job has replaced "
                "the output, or this host does not share that file system"
            ) from None

    def wrote(self, file: BinaryIO) -> None:
        if sys.platform == "linux":  # The disk works while the task does. ``stage`` sees any error.
            whole = ctypes.c_int64(0)
            _libc().sync_file_range(file.fileno(), whole, whole, _SYNC_FILE_RANGE_WRITE)

    def stage(self, file: BinaryIO, staged: str, final: str) -> str:
        os.fsync(file.fileno())
        return ""

    def unstage(self, move: Move) -> None:
        (self._root / move.staged).unlink(missing_ok=True)

    def _displaced(self, commit: PendingCommit) -> list[tuple[Path, Path]]:
        """Each earlier file and where it waits. ``_SUCCESS`` is first out and last back."""
        names = [SUCCESS] * (commit.earlier_success is not None) + commit.replaced
        aside = self._root / staging_path(commit.staging_dir)
        return [(self._root / name, aside / f"old-{index}") for index, name in enumerate(names)]

    def place(self, commit: PendingCommit) -> None:
        cleared = self._root / staging_path(commit.staging_dir, "cleared")
        if not _exists(cleared):
            for move in commit.moves:
                staged = self._root / move.staged
                staged.stat()  # A lost file must show before any earlier one is moved.
                if move.narrow:
                    wider = _replacing(staged, staged.with_name(f"{staged.name}.tmp"))
                    with staged.open("rb", buffering=0) as source, wider as target:
                        commit.conform(source, target)
            for path, aside in self._displaced(commit):
                with suppress(FileNotFoundError):
                    os.replace(path, aside)
            # From here on, a file with a final name is a new one.
            self.write(staging_path(commit.staging_dir, "cleared"), b"")
        folders = _folders(move.final for move in commit.moves)
        for folder in folders:
            (self._root / folder).mkdir(exist_ok=True)
        for move in commit.moves:
            if not _exists(self._root / move.final):
                os.replace(self._root / move.staged, self._root / move.final)
        for folder in ("", *folders):
            _sync_folder(self._root / folder)

    def undo(self, commit: PendingCommit) -> None:
        cleared = self._root / staging_path(commit.staging_dir, "cleared")
        if _exists(cleared):
            self.remove([move.final for move in commit.moves])
            cleared.unlink()
            _sync_folder(cleared.parent)
        for path, aside in reversed(self._displaced(commit)):
            if _exists(aside):
                path.parent.mkdir(parents=True, exist_ok=True)
                os.replace(aside, path)

    def retire(self, commit: PendingCommit) -> None:
        self._prune(commit.replaced)  # The files are in the staging folder, and go with it.


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@contextmanager
def _replacing(path: Path, temporary: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of ``path`` once it is complete and synced."""
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        temporary.unlink(missing_ok=True)  # It may have filled the disk.
        raise


def _folders(names: Iterable[str]) -> list[str]:
    """Every folder on the way to the files, each before those in it."""
    parents = {os.path.dirname(name) for name in names} - {""}
    return sorted(parents | set(_folders(parents))) if parents else []


def _exists(path: Path) -> bool:
    """Raises when the disk fails, where ``os.path.lexists`` would say no."""
    try:
        os.lstat(path)
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def _sync_folder(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def _try_lock(path: Path) -> BinaryIO | None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.open("ab")
    except FileNotFoundError, FileExistsError:
        return None  # The last holder is removing the folder.
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # A holder unlinks the file as it leaves, and a lock on that file excludes nobody.
        if os.path.samestat(os.fstat(lock.fileno()), path.stat()):
            return lock
    except BlockingIOError, FileNotFoundError:
        pass
    except BaseException:
        lock.close()  # The traceback would keep it open, and every other job waiting.
        raise
    lock.close()
    return None
