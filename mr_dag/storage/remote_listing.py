"""List the folders of an fsspec file system, and fail if any of them cannot be listed.

fsspec's ``walk`` leaves out a folder whose listing fails, and ``find`` and ``glob`` rest on it.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from mr_dag.storage.filesystems import ahead, concurrency, retried, speaks

#: fsspec's details of each file and folder, by its path.
Entries = dict[str, dict[str, Any]]


def is_folder(details: dict[str, Any]) -> bool:
    return bool(details["type"] == "directory")


class Lister:
    """``name`` gives a path's name for messages. A folder that does not exist is empty."""

    def __init__(self, fs: Any, name: Callable[[str], str]) -> None:
        self._fs = fs
        self._name = name

    def below(self, folder: str, enters: Callable[[str], bool] = lambda name: True) -> Entries:
        """All that is under a folder. Subfolders whose name ``enters`` refuses may be left out."""
        if speaks(self._fs, "s3", "gs", "abfs"):  # These list every key under a prefix at once.
            return self._ask(partial(self._fs.find, folder, withdirs=True, detail=True), folder)
        found: Entries = {}
        folders = [folder]
        while folders:
            level = self._merged(self.children, folders)
            found |= level
            folders = [p for p in level if is_folder(level[p]) and enters(p.rpartition("/")[2])]
        return found

    def matching(self, pattern: str, enters: Callable[[str, str], bool]) -> Entries:
        """What a glob matches. ``enters`` is given a part of it, and the name of a subfolder."""
        from fsspec.utils import glob_translate

        if speaks(self._fs, "gs", "abfs"):  # Their glob is one listing of a prefix.
            return self._ask(partial(self._fs.glob, pattern, detail=True), pattern)
        # In a web address, "?" begins the query.
        wildcard = re.compile(r"[*[]" if speaks(self._fs, "http") else r"[*?[]")
        if not wildcard.search(pattern):
            return {}
        root, slash, _ = wildcard.split(pattern)[0].rpartition("/")
        parts = pattern[len(root + slash) :].split("/")
        found: Entries = {}
        folders = [root or slash]
        for depth, part in enumerate(parts, 1):
            if part == "**":
                found = self._merged(partial(self.below, enters=partial(enters, part)), folders)
                break
            found = self._merged(partial(self.children, start=wildcard.split(part)[0]), folders)
            fits = re.compile(glob_translate(root + slash + "/".join(parts[:depth]))).match
            folders = [
                path
                for path, details in found.items()
                if is_folder(details) and fits(path) and enters(part, path.rpartition("/")[2])
            ]
        matches = re.compile(glob_translate(pattern)).match
        return {path: details for path, details in found.items() if matches(path)}

    def children(self, folder: str, start: str = "") -> Entries:
        """What a folder holds. Names that do not begin with ``start`` may be left out."""

        def request() -> Entries:
            if start and speaks(self._fs, "s3"):
                options = {"maxdepth": 1, "withdirs": True, "detail": True, "prefix": start}
                return dict(self._fs.find(folder, **options))
            listed = self._fs.ls(folder, detail=True)
            if not listed and speaks(self._fs, "ftp"):
                # ``ls`` gives an empty list when the server refuses, whereas this raises.
                self._fs.ftp.dir(folder, lambda line: None)
            named = {details["name"].rstrip("/"): details for details in listed}
            # A file lists as itself, and so does the empty object that marks a folder.
            named.pop(folder.rstrip("/"), None)
            return named

        return self._ask(request, folder)

    def _ask(self, request: Callable[[], Entries], path: str) -> Entries:
        try:
            return retried(request, self._name(path))
        except FileNotFoundError, NotADirectoryError:
            return {}

    def _merged(self, listing: Callable[[str], Entries], folders: list[str]) -> Entries:
        listings = ahead(listing, folders, concurrency(self._fs) if len(folders) > 1 else 0)
        return {path: details for found in listings for path, details in found.items()}
