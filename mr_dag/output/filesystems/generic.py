"""A folder on any other fsspec file system: parts are staged, then moved with its ``mv``."""

import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import xxhash

from mr_dag.output.filesystems.base import OutputFileSystem, Versioned, staging_path
from mr_dag.output.filesystems.lock import holders, locked
from mr_dag.output.folder.metadata import WORK_DIR, Move, PendingCommit
from mr_dag.output.formats.tempfiles import spool, spooled
from mr_dag.storage.filesystems import retried, speaks
from mr_dag.storage.fsspec_private import options_in, path_in
from mr_dag.storage.remote_listing import Entries, Lister, is_folder

#: The options by which a URL names its server, where the path does not.
_SERVER = ("host", "port", "account_name")


class FsspecOutputFileSystem(OutputFileSystem):
    def __init__(self, fs: Any, path: str, location: str) -> None:
        super().__init__(location)
        self._fs = fs
        self._root = path.rstrip("/")
        self._lister = Lister(fs, lambda path: self.url(path.removeprefix(self._path(""))))
        #: A write shows its bytes as they come, but a rename replaces a file at once.
        self._renames = speaks(fs, "webhdfs", "sftp")

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _retried[T](self, name: str, action: Callable[[str], T]) -> T:
        """``action`` gets the file's path, and must be repeatable: a reply may be lost."""
        return retried(lambda: action(self._path(name)), self.url(name))

    def _make_parent(self, name: str) -> None:
        self._retried(name.rpartition("/")[0], partial(self._fs.makedirs, exist_ok=True))

    def first_inside(self, paths: Iterable[str]) -> str | None:
        fs, inside = self._fs, self._path("").lstrip("/")

        def is_inside(url: str) -> bool:
            # One file has many URLs: s3a:// for s3://, or Azure's with and without the account.
            if not speaks(fs, url.partition("://")[0]):
                return False
            if not path_in(fs, url).lstrip("/").startswith(inside):
                return False
            theirs, ours = options_in(fs, url), fs.storage_options
            return all(theirs[key] == ours[key] for key in _SERVER if key in theirs and key in ours)

        return next(filter(is_inside, paths), None)

    def read(self, name: str) -> Versioned | None:
        try:
            return self._retried(name, self._get)
        except FileNotFoundError:
            return None

    def _get(self, path: str) -> Versioned:
        self._fs.invalidate_cache()
        data = self._fs.cat_file(path)
        return Versioned(data, xxhash.xxh3_128_hexdigest(data))

    def open(self, name: str) -> BinaryIO:
        self._fs.invalidate_cache()
        file: BinaryIO = self._retried(name, partial(self._fs.open, mode="rb"))
        return file

    def write(self, name: str, data: bytes) -> None:
        def put(path: str) -> None:
            if self._renames:
                self._fs.pipe_file(temporary, data)
                self._rename(temporary, path, data)
            else:
                self._fs.pipe_file(path, data)

        temporary = self._path(f"{name.rpartition('/')[0] or WORK_DIR}/{uuid.uuid4().hex}.tmp")
        self._retried(name, put)

    def _rename(self, source: str, target: str, data: bytes) -> None:
        try:
            self._fs.mv(source, target)
        except FileExistsError:  # An HttpFS gateway cannot replace a file by a rename.
            self._fs.pipe_file(target, data)
            self._fs.rm_file(source)

    def swap(self, name: str, version: str | None, data: bytes | None) -> bool:
        def change(path: str) -> bool:
            if not lock.is_fresh():
                return False
            if data is None:
                self._fs.rm_file(path)
            elif self._renames:
                # The lock becomes the file, so a process that has lost it can change nothing.
                self._rename(self._path(lock.name), path, data)
            else:
                self._fs.pipe_file(path, data)
            return True

        self._make_parent(f"{WORK_DIR}/")
        create = partial(self._create_lock, content=data if data and self._renames else b"")
        with locked(self, create, self._work_files) as lock:
            found = self.read(name)
            if (found.version if found else None) != version:
                return False
            try:
                return self._retried(name, change)
            except FileNotFoundError:  # The lock is lost, or a try whose reply was lost did it.
                return False

    def clear_dead_locks(self) -> None:
        if holders(self._work_files()):
            # Whoever takes the lock waits for a live holder, and removes the file of a dead one.
            with locked(self, self._create_lock, self._work_files):
                pass

    def _create_lock(self, name: str, content: bytes = b"") -> None:
        self._retried(name, lambda path: self._fs.pipe_file(path, content))

    def _work_files(self) -> list[str]:
        return self._listed(self._lister.children, WORK_DIR)

    def files(self, folder: str = "") -> Iterator[str]:
        return iter(self._listed(self._lister.below, folder))

    def _listed(self, listing: Callable[[str], Entries], folder: str) -> list[str]:
        self._fs.invalidate_cache()
        found = listing(self._path(folder).rstrip("/"))
        paths = (path for path in sorted(found) if not is_folder(found[path]) and path[-1] != "/")
        return [path.removeprefix(self._path("")) for path in paths]

    def remove(self, names: Sequence[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self._retried(name, self._fs.rm_file)

    def make_staging_dir(self, staging_dir: str) -> None:
        self._make_parent(staging_path(staging_dir))

    def drop_staging_dir(self, staging_dir: str, placed: Collection[str] = ()) -> None:
        super().drop_staging_dir(staging_dir)
        with suppress(Exception):  # An empty folder does no harm, and object stores have none.
            self._fs.rmdir(self._path(staging_path(staging_dir)))

    def stage(self, file: BinaryIO, staged: str, final: str) -> str:
        def upload(path: str) -> None:
            file.seek(0)
            with self._fs.open(path, "wb") as target:
                shutil.copyfileobj(file, target, 1 << 20)

        self._retried(staged, upload)
        return ""

    def unstage(self, move: Move) -> None:
        self.remove([move.staged])

    def place(self, commit: PendingCommit) -> None:
        for move in commit.moves:
            self._make_parent(move.final)
            # If the staged file is gone or the final one is there, another process has moved it.
            with suppress(FileNotFoundError, FileExistsError):
                if move.narrow:
                    move = self._conformed(move, move.staged, commit)
                self._retried(move.final, partial(self._move, self._path(move.staged)))
            self._fs.invalidate_cache()
            self._retried(move.final, self._fs.info)

    def _move(self, source: str, target: str) -> None:
        self._fs.mv(source, target)

    def _conformed(self, move: Move, name: str, commit: PendingCommit) -> Move:
        """Stage the file ``name`` again in the common layout, where no other process writes."""

        def download(path: str) -> BinaryIO:
            self._fs.invalidate_cache()
            with self._fs.open(path, "rb") as stored:
                return spooled(stored)

        staged = f"{move.staged}-{uuid.uuid4().hex}.staged"
        with self._retried(name, download) as source, spool() as target:
            commit.conform(source, target)
            return Move(staged, move.final, self.stage(target, staged, move.final))
