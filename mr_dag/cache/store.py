"""The files of a cache, in a folder or under a URL.

    _entries/<key>        the format's line | the header's length and checksum | header | body
    _entries/<key>.used   empty; written at each reuse, since an object's time cannot be set
    _stages/<key>         the code of the last stages of one shape, to say what has changed since

Each file appears whole and is checked when it is read, so jobs share a cache without a lock.
"""

import os
import re
import shutil
import struct
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
from xxhash import xxh3_64, xxh3_64_intdigest

from mr_dag.errors import OutputError
from mr_dag.protocol.reports import Success
from mr_dag.storage.filesystems import ahead, concurrency, connect, retried
from mr_dag.storage.paths import is_url, local_path, redacted

#: Opens every entry. Raise the number when the layout changes.
FORMAT = b"mr_dag cache 1\n"
_PREAMBLE = struct.Struct(f"<{len(FORMAT)}sQQ")
_CHUNK = 8 << 20
_HEADER_CHUNK = 32 << 10
_FOLDERS = _ENTRIES, _STAGES = "_entries", "_stages"
_OURS = re.compile(r"([0-9a-f]{32})(\.used|\.[0-9a-f]{32}\.tmp)?")


class Damaged(Exception):
    """An entry is cut short, has changed, or is of another format."""


class Header(msgspec.Struct, frozen=True):
    #: These two are for people who list the cache.
    stage: str
    input: str
    report: Success
    #: The versions of what the task was seen to depend on.
    files: dict[str, str]
    packages: dict[str, str]
    variables: dict[str, str]
    #: The working directory, if it has read a file by a relative path.
    directory: str
    #: Its rows lack the fields that the job does not read.
    trimmed: bool
    #: The task's place in its stage, if its output depends on that.
    place: str
    #: The partitions of a shuffle's map output, or else 0.
    partitions: int
    size: int = 0
    checksum: int = 0


class Listed(NamedTuple):
    key: str
    size: int
    #: When it was last written or reused, in seconds since the Unix epoch.
    used: float
    stage: str
    input: str


@dataclass(frozen=True)
class Store:
    #: An absolute path, or a URL.
    address: str = field(repr=False)
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    #: The most that a local entry's permissions may allow.
    mode: int = 0o600

    @classmethod
    def at(cls, path: str, options: Mapping[str, Any] | None = None, mode: int = 0o600) -> Store:
        address = path.rstrip("/") if is_url(path) else os.path.abspath(local_path(path))
        return cls(address, options, mode)

    @contextmanager
    def reported(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, ImportError) as error:
            raise OutputError(redacted(f"cannot use the cache {self.address}: {error}")) from None

    def prepare(self) -> None:
        for folder in (f"{self.address}/{name}" for name in _FOLDERS if not is_url(self.address)):
            os.makedirs(folder, 0o775, exist_ok=True)
            if os.stat(folder).st_mode & 0o002:
                raise OSError(
                    f"anyone may write to {folder}, and entries hold pickles; chmod o-w it"
                )

    def header(self, key: str) -> Header | None:
        return next(self.read(key, _HEADER_CHUNK), (None,))[0]

    def read(self, key: str, first: int = _CHUNK) -> Iterator[tuple[Header, Iterator[bytes]]]:
        """The entry and its body, if there is one. Either may raise ``Damaged``."""
        name = f"{_ENTRIES}/{key}"
        if (data := self._get(name, 0, first)) is None:
            return
        line, length, checksum = _PREAMBLE.unpack_from(data[: _PREAMBLE.size].ljust(_PREAMBLE.size))
        start = _PREAMBLE.size + length
        if line != FORMAT or length >= 1 << 30:
            raise Damaged
        if len(data) == first < start:
            data += self._get(name, first, start) or b""
        if xxh3_64_intdigest(encoded := data[_PREAMBLE.size : start]) != checksum:
            raise Damaged
        try:
            header = msgspec.msgpack.decode(encoded, type=Header)
        except msgspec.DecodeError:
            raise Damaged from None

        def body() -> Iterator[bytes]:
            digest, at, end = xxh3_64(data[start:]), len(data), start + header.size
            yield data[start:]
            while at < end and (more := self._get(name, at, min(at + _CHUNK, end))):
                digest.update(more)
                at += len(more)
                yield more
            if (at, digest.intdigest()) != (end, header.checksum):
                raise Damaged

        yield header, body()

    def write(self, key: str, header: Header, body: BinaryIO) -> None:
        digest = xxh3_64()
        while data := body.read(1 << 20):
            digest.update(data)
        header = msgspec.structs.replace(header, size=body.tell(), checksum=digest.intdigest())
        encoded = msgspec.msgpack.encode(header)
        body.seek(0)
        with self._writing(f"{_ENTRIES}/{key}") as file:
            file.write(_PREAMBLE.pack(FORMAT, len(encoded), xxh3_64_intdigest(encoded)) + encoded)
            shutil.copyfileobj(body, file, 1 << 20)

    def mark_used(self, key: str) -> None:
        with self._writing(f"{_ENTRIES}/{key}.used"):
            pass

    def has(self, key: str) -> bool:
        with suppress(OSError):
            return self._get(f"{_ENTRIES}/{key}", 0, 1) is not None
        return False

    def recent_code(self, key: str) -> list[list[str]]:
        with suppress(msgspec.DecodeError, PermissionError):
            data = self._get(f"{_STAGES}/{key}", 0, _CHUNK) or b""
            return msgspec.json.decode(data, type=list[list[str]])
        return []

    def note_code(self, key: str, digests: list[list[str]]) -> None:
        with self._writing(f"{_STAGES}/{key}") as file:
            file.write(msgspec.json.encode(digests))

    def entries(self) -> list[Listed]:
        """The one that was used longest ago comes first."""

        def listed(item: tuple[str, list[_File]]) -> Listed:
            key, files = item
            stage, input = "(damaged, or of another version)", ""
            with suppress(Damaged, PermissionError):
                if header := self.header(key):
                    stage, input = header.stage, header.input
            return Listed(key, sum(f.size for f in files), _last_use(files), stage, input)

        found = ahead(listed, self._files(_ENTRIES).items(), self.concurrency)
        return sorted(found, key=lambda entry: entry.used)

    def prune(self, days: float) -> tuple[int, int]:
        """Remove what has not been used for so long. Gives how many entries, and their bytes."""
        oldest = time.time() - days * 86400
        entries, stages = (
            [files for files in self._files(folder).values() if _last_use(files) <= oldest]
            for folder in _FOLDERS
        )
        fs = self._connect()[0]
        for file in (file for files in entries + stages for file in files):
            with suppress(FileNotFoundError):
                retried(partial(fs.rm_file, file.path), self.address)
        return len(entries), sum(file.size for files in entries for file in files)

    @property
    def concurrency(self) -> int:
        return concurrency(self._connect()[0])

    def _connect(self) -> tuple[Any, str]:
        return connect(self.address if is_url(self.address) else "/", self.storage_options)

    def _path(self, name: str) -> tuple[Any, str]:
        fs, root = self._connect()
        return fs, f"{root.rstrip('/') if is_url(self.address) else self.address}/{name}"

    def _get(self, name: str, start: int, end: int) -> bytes | None:
        fs, path = self._path(name)
        try:
            return bytes(retried(lambda: fs.cat_file(path, start=start, end=end), self.address))
        except FileNotFoundError, NotADirectoryError:
            return None

    @contextmanager
    def _writing(self, name: str) -> Iterator[BinaryIO]:
        fs, path = self._path(name)
        if is_url(self.address):
            if not type(fs).async_impl:  # Object stores have no folders, and would make a bucket.
                fs.makedirs(path.rpartition("/")[0], exist_ok=True)
            with fs.open(path, "wb") as file:
                yield file
            return
        self.prepare()  # A worker that does not share the folder keeps a cache of its own.
        draft = Path(f"{path.removesuffix('.used')}.{uuid.uuid4().hex}.tmp")
        try:
            with open(draft, "xb", opener=partial(os.open, mode=self.mode)) as file:
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _files(self, folder: str) -> dict[str, list[_File]]:
        """By key. Files that mr_dag did not name are left out, and so are never removed."""
        fs, path = self._path(folder)
        fs.invalidate_cache()
        found: dict[str, list[_File]] = {}
        with suppress(FileNotFoundError):
            for info in retried(lambda: fs.ls(path, detail=True), self.address):
                if match := _OURS.fullmatch(info["name"].rpartition("/")[2]):
                    when = next(filter(None, map(info.get, _TIMES)), None) or fs.modified(
                        info["name"]
                    )
                    seconds = when.timestamp() if isinstance(when, datetime) else float(when)
                    found.setdefault(match[1], []).append(
                        _File(info["name"], info["size"], seconds)
                    )
        return found


#: What file systems call the time at which a file was written.
_TIMES = ("mtime", "LastModified", "last_modified", "created")


class _File(NamedTuple):
    path: str
    size: int
    written: float


def _last_use(files: list[_File]) -> float:
    return max(file.written for file in files)
