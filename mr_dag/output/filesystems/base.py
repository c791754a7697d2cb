"""What the commit needs of storage. Names are relative to the output folder."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import BinaryIO, NamedTuple

from mr_dag.output.folder.metadata import WORK_DIR, Move, PendingCommit
from mr_dag.output.formats.tempfiles import spool


class Versioned(NamedTuple):
    data: bytes
    version: str


def staging_path(staging_dir: str, name: str = "") -> str:
    return f"{WORK_DIR}/{staging_dir}/{name}"


class OutputFileSystem(ABC):
    #: A commit may reuse the earlier output's names, since it can move those files aside.
    reuses_names = False

    def __init__(self, location: str) -> None:
        #: The folder's path or URL, without credentials.
        self.location = location

    def url(self, name: str) -> str:
        return f"{self.location}/{name}"

    @abstractmethod
    def first_inside(self, paths: Iterable[str]) -> str | None:
        """The first of ``paths`` that lies in the folder."""

    def exclusive(self) -> AbstractContextManager[None]:
        """A lock around every ``swap`` and commit, where the file system needs one."""
        return nullcontext()

    def clear_dead_locks(self) -> None:  # noqa: B027
        """Remove the lock of a process that was killed after its last ``swap``."""

    def create(self) -> int:
        """Make the folder, and say how many levels that took."""
        return 0

    def undo_create(self, levels: int) -> None:  # noqa: B027
        """Undo ``create``, as far as the folders are empty."""

    @abstractmethod
    def read(self, name: str) -> Versioned | None: ...

    @abstractmethod
    def open(self, name: str) -> BinaryIO:
        """A seekable file for reading."""

    @abstractmethod
    def write(self, name: str, data: bytes) -> None:
        """Create or replace a file at once."""

    @abstractmethod
    def swap(self, name: str, version: str | None, data: bytes | None) -> bool:
        """Write or delete a file if it still has ``version``; ``None`` stands for no file."""

    def swaps_to_nothing(self) -> bool:
        """Whether ``swap`` can delete. Some servers delete a file whatever its version."""
        return True

    @abstractmethod
    def files(self, folder: str = "") -> Iterator[str]:
        """Every file under ``folder``, which is empty or ends in a slash."""

    @abstractmethod
    def remove(self, names: Sequence[str]) -> None:
        """Delete those of the files that exist."""

    def staging_dirs(self) -> set[str]:
        paths = (name.split("/") for name in self.files(f"{WORK_DIR}/"))
        return {path[1] for path in paths if len(path) > 2}

    def make_staging_dir(self, staging_dir: str) -> None:  # noqa: B027
        """Make the folder for a job's staged files."""

    def drop_staging_dir(self, staging_dir: str, placed: Collection[str] = ()) -> None:
        """Remove what a job has staged. The ``placed`` files are known to be published."""
        self.remove(list(self.files(staging_path(staging_dir))))

    def spool(self, staged: str) -> BinaryIO:
        """An unbuffered local file for a part's bytes."""
        return spool()

    def wrote(self, file: BinaryIO) -> None:  # noqa: B027
        """A spool has grown. Its bytes may start on their way, so that ``stage`` waits less."""

    @abstractmethod
    def stage(self, file: BinaryIO, staged: str, final: str) -> str:
        """Keep a finished spool where no reader sees it, and return the move's receipt."""

    @abstractmethod
    def unstage(self, move: Move) -> None: ...

    @abstractmethod
    def place(self, commit: PendingCommit) -> None:
        """Give the staged files their final names. Repeatable.

        Raises ``FileNotFoundError`` if one is lost.
        """

    def undo(self, commit: PendingCommit) -> None:
        """Take back any part of ``place``. Repeatable."""
        # The staged files go first, so that a slower process can place nothing afterwards.
        self.drop_staging_dir(commit.staging_dir)
        self.remove([move.final for move in commit.moves])

    def retire(self, commit: PendingCommit) -> None:
        """Delete the files that a sealed commit has replaced."""
        self.remove(commit.replaced)
