"""List and read any fsspec URL, in ranges that are fetched ahead and tried again."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from glob import has_magic
from typing import Any, Self

import fsspec

from mr_dag.input.files.input_file import InputFile, slices
from mr_dag.input.files.listers import MARKS, Tree, is_searched
from mr_dag.input.limits import KB, MB
from mr_dag.output.folder.contents import is_hidden
from mr_dag.storage.filesystems import Folders, ahead, concurrency, connect, retried, s3_get, speaks
from mr_dag.storage.fsspec_private import options_in
from mr_dag.storage.paths import File, Origin, redacted
from mr_dag.storage.remote_listing import Entries, Lister, is_folder

#: Ranges grow, so that the first records come soon and a header costs little.
FIRST_RANGE, RANGE, RANGES_AHEAD = 512 * KB, 8 * MB, 2
SMALL_FILE = 1 * MB
#: What file systems call the detail that changes with a file's content, the surest first.
VERSIONS = (
    *("ETag", "etag", "generation", "mtime", "modificationTime"),
    *("LastModified", "last_modified", "Last-Modified", "CRC", "created"),
)


def _stamp(version: object) -> str:
    """A file system may give a time as a number in a listing, and as a datetime for one file."""
    return str(version.timestamp() if isinstance(version, datetime) else version)


class RemoteTree(Tree):
    def __init__(self, url: str, storage_options: Mapping[str, Any] | None, origin: Origin) -> None:
        self._fs, self.path = connect(url, storage_options)
        self._origin = origin
        self.pattern = self.path
        self.root = re.split(r"[*?[]", self.path)[0].rpartition("/")[0]
        top = self.root if has_magic(self.path) else self.path.rstrip("/")
        self.folders = Folders(self._fs, top)
        self._lister = Lister(self._fs, self.name)
        # A cache, as in simplecache::s3://bucket/key, is no part of a file's name.
        uncached = re.sub(r"^(\w*cached?::)+(?=\w+://)", "", redacted(url))
        outer, chained, inner = uncached.partition("::")
        self._suffix = chained + inner
        scheme, _, rest = outer.partition("://")
        server = rest.partition("/")[0]
        self._prefix, self._bucket = f"{scheme}://", ""
        if speaks(self._fs, "abfs") and "@" in server:
            # Azure's paths begin with the container, and leave out the account after it.
            self._prefix, self._bucket = self._prefix + server, server.partition("@")[0]
        elif options_in(fsspec.get_filesystem_class(scheme), outer).get("host"):
            # Some file systems take the server from the URL, and leave it out of their paths.
            self._prefix += server

    def name(self, path: str) -> str:
        if "://" in path:
            return redacted(path)
        path = path.lstrip("/") if self._prefix.endswith("/") else path.removeprefix(self._bucket)
        return self._prefix + path + self._suffix

    def lookup(self, path: str) -> File | bool:
        self._fs.invalidate_cache()  # Each listing starts here, and must not see an earlier one.
        try:
            info = self._info(path)
        except FileNotFoundError, NotADirectoryError:
            return False
        return is_folder(info) or self._file(path, info)

    def glob(self) -> tuple[list[File], list[str]]:
        found = self._lister.matching(self.path, is_searched)
        folders = [path for path, info in found.items() if is_folder(info)]
        return self._files(found), folders

    def walk(self, folder: str) -> list[File]:
        marked = {mark.split("/")[1] for mark in MARKS}
        return self._files(self._lister.below(folder, lambda n: n in marked or not is_hidden(n)))

    def _info(self, path: str) -> dict[str, Any]:
        return dict(retried(lambda: self._fs.info(path), self.name(path)))

    def _files(self, found: Entries) -> list[File]:
        # Consoles mark a folder with an empty object whose key ends in a slash.
        kept = [(p, i) for p, i in found.items() if not is_folder(i) and p[-1] != "/"]
        return [self._file(p, i if i.get("size") is not None else self._info(p)) for p, i in kept]

    def _file(self, path: str, info: Mapping[str, Any]) -> File:
        if info.get("size") is None:
            raise OSError(f"the server does not give the size of {self.name(path)}")
        version = next(((key, _stamp(info[key])) for key in VERSIONS if info.get(key)), None)
        return File(path, self.name(path), info["size"], version, self._origin)


class RemoteFile(InputFile):
    def __init__(self, file: File, fs: Any) -> None:
        super().__init__(file)
        self._fs = fs
        self._whole: bytes | None = None

    def read(self, start: int, end: int) -> bytes:
        if self._whole is not None:
            return self._whole[start:end]
        try:
            return retried(lambda: self._fetch(start, min(end, self.file.size)), self.file.name)
        except FileNotFoundError:
            raise self.changed("removed") from None

    def stream(self, start: int, end: int, size: int) -> Iterator[bytes]:
        spans, step = [], FIRST_RANGE
        while start < end:
            spans.append((start, min(start + step, end)))
            start += step
            step = min(4 * step, RANGE)
        # Nothing is fetched ahead for a caller that wants only the start.
        for span in spans[:1]:
            yield from slices(self.read(*span), size)
        depth = concurrency(self._fs, most=RANGES_AHEAD) if spans[1:] else 0
        for data in ahead(lambda span: self.read(*span), spans[1:], depth):
            yield from slices(data, size)

    def prefetched(self) -> Self:
        if self.file.size <= SMALL_FILE:
            self._whole = self.read(0, self.file.size)
        return self

    def close(self) -> None:
        self._whole = None

    def _fetch(self, start: int, end: int) -> bytes:
        if start >= end:
            self._check()
            return b""
        version = self.file.version
        pinned = speaks(self._fs, "s3") and version and version[0] == "ETag"
        try:
            data = self._get_version(start, end) if pinned else self._get_range(start, end)
        except Exception:
            self._check()
            raise
        if not pinned:
            self._check()
        if self._is_entire_file(data, start, end):  # Each further range would download it again.
            self._whole = data[: self.file.size]
            data = data[start:end]
        if len(data) != end - start:
            raise OSError(f"asked for {end - start} bytes at offset {start}, and got {len(data)}")
        return data

    def read_unchecked(self, start: int, end: int) -> bytes:
        data = self._get_range(start, end)
        return data[start:end] if self._is_entire_file(data, start, end) else data

    def _is_entire_file(self, data: bytes, start: int, end: int) -> bool:
        return len(data) > end - start and len(data) >= self.file.size

    def _get_range(self, start: int, end: int) -> bytes:
        request: dict[str, Any] = {"start": start, "end": end}
        if speaks(self._fs, "http"):
            # A web server may ignore the range. Given ``start``, fsspec would reject the response.
            headers = self._fs.kwargs.get("headers", {})
            request = {"headers": {**headers, "Range": f"bytes={start}-{end - 1}"}}
        data: bytes = self._fs.cat_file(self.file.path, **request)
        return data

    def _get_version(self, start: int, end: int) -> bytes:
        """S3 refuses the request itself if the object has changed, which saves a second one."""
        bucket, key, version = self._fs.split_path(self.file.path)
        request = {"Range": f"bytes={start}-{end - 1}", "IfMatch": self.file.version[1]}
        if version:
            request["VersionId"] = version
        return s3_get(self._fs, Bucket=bucket, Key=key, **request)[0]

    def _check(self) -> None:
        self._fs.invalidate_cache()  # Given a path, adlfs keeps the listing of its folder.
        now = self._fs.info(self.file.path)
        key, version = self.file.version or ("", "")
        size, stamp = now["size"], _stamp(now.get(key, version))
        if size is not None and size > self.file.size:
            self.require_append(size, stamp)
        elif size != self.file.size or stamp != version:
            raise self.changed()
