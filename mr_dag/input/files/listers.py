"""What listing asks of a file system, and the answers of the local one."""

import fnmatch
import glob
import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import filterfalse

from mr_dag.errors import InputError
from mr_dag.output.folder.contents import is_hidden
from mr_dag.output.folder.manifest import is_committing
from mr_dag.output.folder.metadata import LEDGER, MANIFEST, SUCCESS
from mr_dag.storage.filesystems import Folders
from mr_dag.storage.paths import File, local_path

#: What shows a folder to be a job's output, committed or not, or another tool's table.
MARKS = (f"/{SUCCESS}", f"/{MANIFEST}", f"/{LEDGER}", "/_delta_log", "/.hoodie")


def is_searched(part: str, name: str) -> bool:
    """Whether a pattern's part may match a name. "*" does not match a hidden name; "_*" does."""
    return is_hidden(part) or not is_hidden(name)


class Tree(ABC):
    """A file system, seen from one of a reader's paths."""

    #: The path as the user wrote it, and as the file system calls it.
    pattern: str
    path: str
    #: The folder above the first wildcard.
    root: str
    folders: Folders

    @abstractmethod
    def lookup(self, path: str) -> File | bool:
        """The file at ``path``, or else whether it is a folder."""

    @abstractmethod
    def glob(self) -> tuple[list[File], list[str]]:
        """The files and the folders that match."""

    @abstractmethod
    def walk(self, folder: str) -> list[File]:
        """The files under a folder. Hidden ones may be left out, but for the ``MARKS``."""

    def searched(self) -> Iterable[str]:
        """The folders in which the pattern looks for files, where a commit may empty one."""
        return ()

    def has_commit(self, folder: str) -> bool:
        """Whether a job has committed to a ``searched`` folder, or has begun to."""
        return False

    def name(self, path: str) -> str:
        return path


class LocalTree(Tree):
    def __init__(self, pattern: str) -> None:
        self.pattern = local_path(pattern)
        self.path = os.path.abspath(self.pattern)
        # The working directory is no part of the pattern, whatever its name holds.
        self.root = os.path.abspath(os.path.dirname(re.split(r"[*?[]", self.pattern)[0]))
        self.folders = Folders(None, self.path)

    def lookup(self, path: str) -> File | bool:
        try:
            found = os.stat(path)
        except FileNotFoundError, NotADirectoryError:
            if os.path.islink(path):
                raise InputError(f"{path} is a link to a file that does not exist.") from None
            return False
        if stat.S_ISDIR(found.st_mode):
            return True
        if not stat.S_ISREG(found.st_mode):
            raise InputError(f"{path} is a pipe, socket or device. Save its content to a file.")
        return File(path, path, found.st_size, found.st_mtime_ns)

    def glob(self) -> tuple[list[File], list[str]]:
        return self._files_and_folders(_expand(self.pattern))

    def _files_and_folders(self, paths: Iterable[str]) -> tuple[list[File], list[str]]:
        found = {path: self.lookup(path) for path in paths}
        folders = [path for path in found if found[path] is True]
        return [file for file in found.values() if isinstance(file, File)], folders

    def searched(self) -> Iterable[str]:
        return _expand(os.path.join(".", os.path.dirname(self.pattern), ""))

    def has_commit(self, folder: str) -> bool:
        # The ledger first: it names a commit for as long as the manifest is away.
        if self.lookup(f"{folder}/{LEDGER}") and is_committing(folder):
            return True
        return any(self.lookup(f"{folder}/{name}") for name in (MANIFEST, SUCCESS))

    def walk(self, folder: str, above: frozenset[str] = frozenset()) -> list[File]:
        real = os.path.realpath(folder)
        if real in above:  # A link to a folder that holds the link.
            return []
        names = os.listdir(folder)
        marks = [mark[1:] for mark in MARKS if mark.split("/")[1] in names]
        paths = (f"{folder.rstrip('/')}/{n}" for n in (*filterfalse(is_hidden, names), *marks))
        files, folders = self._files_and_folders(paths)
        return files + [file for path in folders for file in self.walk(path, above | {real})]


def _expand(pattern: str) -> set[str]:
    """The absolute paths that may match. ``glob.glob`` passes over a folder that it cannot read."""
    paths = ["/" if os.path.isabs(pattern) else "."]
    *parts, last = pattern.split("/")
    for part in [*filter(None, parts), last]:
        if part == "**":
            paths = [found for path in filter(_is_folder, paths) for found in _subfolders(path)]
        elif glob.has_magic(part):
            paths = [
                os.path.join(path, name)
                for path in paths
                for name in fnmatch.filter((entry.name for entry in _entries(path)), part)
                if is_searched(part, name)
            ]
        elif part:
            paths = [os.path.join(path, part) for path in paths]
        else:
            paths = list(filter(_is_folder, paths))
    return set(map(os.path.abspath, paths))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except FileNotFoundError, NotADirectoryError:
        return []


def _is_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.stat(path).st_mode)
    except FileNotFoundError, NotADirectoryError:
        return False


def _subfolders(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """The folder, and every one under it that is not hidden."""
    real = os.path.realpath(folder)
    if real not in above:  # Otherwise it is a link to a folder that holds the link.
        yield folder
        for entry in _entries(folder):
            if not is_hidden(entry.name) and entry.is_dir():
                yield from _subfolders(entry.path, above | {real})
