"""Read ranges of local and worker-local files, and notice when one has changed since planning."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

import xxhash

from mr_dag.errors import InputError
from mr_dag.input.base import Reading
from mr_dag.input.limits import KB, MB
from mr_dag.storage.compression import decompress
from mr_dag.storage.paths import File

#: A file's digest covers this many bytes at each of its ends.
DIGESTED = 64 * KB
#: Enough of what was appended to hold any likely delimiter.
APPENDED = 256


class InputFile(ABC):
    """The bytes of one file. It may be read again after ``close``."""

    def __init__(self, file: File) -> None:
        self.file = file
        #: The first bytes past the planned length, if a read has found that the file has grown.
        self.appended = b""
        self._accepted: tuple[int, object] | None = None

    @abstractmethod
    def read(self, start: int, end: int) -> bytes:
        """Exactly this range of the planned file, or as much of it as the file has."""

    @abstractmethod
    def read_unchecked(self, start: int, end: int) -> bytes:
        """A range of the file as it is now."""

    def digest(self) -> str:
        """A hash of the first bytes, and of the last ones before the planned end."""
        size = self.file.size
        spans = [(0, size)] if size <= 2 * DIGESTED else [(0, DIGESTED), (size - DIGESTED, size)]
        return xxhash.xxh3_64_hexdigest(b"".join(self.read_unchecked(*s) for s in spans if size))

    def require_append(self, size: int, version: object) -> None:
        """Raise unless the file, whose size or version is not the planned one, has only grown."""
        if (size, version) == self._accepted:
            return
        file = self.file
        if size < file.size or not file.digest or self.digest() != file.digest:
            raise self.changed()
        # Linux sets the time before the size, so an append may be under way at the same size.
        end = min(max(size, file.size + 1), file.size + APPENDED)
        self.appended = self.read_unchecked(file.size, end)
        if not self.appended:
            raise self.changed()
        self._accepted = size, version

    def stream(self, start: int, end: int, size: int) -> Iterator[bytes]:
        """A range, at most ``size`` bytes at a time."""
        for at in range(start, end, size):
            yield self.read(at, min(at + size, end))

    def content(self, size: int) -> Iterator[tuple[bytes, int]]:
        """The whole file, decompressed, with the stored bytes used so far."""
        file = self.file
        if file.size and file.compression:
            return decompress(file.name, self.stream(0, file.size, size), size, file.compression)
        return self.counted(0, file.size, size)

    def counted(self, start: int, end: int, size: int) -> Iterator[tuple[bytes, int]]:
        """``stream``, with the bytes used so far."""
        if not self.file.size:
            self.read(0, 0)  # It may have changed.
        used = 0
        for part in self.stream(start, end, size):
            used += len(part)
            yield part, used

    def prefetched(self) -> Self:
        """This file, fetched whole if it is small and each read costs a round trip."""
        return self

    def close(self) -> None:  # noqa: B027
        """Release what reading has taken."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def changed(self, how: str = "changed") -> InputError:
        return InputError(
            f"{self.file.name} was {how} after the job was planned. "
            "Run the job again once its input is complete."
        )


class LocalFile(InputFile):
    _descriptor: int | None = None

    def read(self, start: int, end: int) -> bytes:
        file = self.file
        end = max(start, min(end, file.size))
        try:
            data = self.read_unchecked(start, end)
        except FileNotFoundError:
            raise self.changed("removed") from None
        # After the read, so that bytes written during it are never passed on.
        now = os.fstat(self._opened())
        if now.st_mtime_ns != file.version or now.st_size != file.size:
            self.require_append(now.st_size, now.st_mtime_ns)
        if len(data) != end - start:
            raise OSError(f"{file.name}: read {len(data)} of {end - start} bytes at offset {start}")
        return data

    def read_unchecked(self, start: int, end: int) -> bytes:
        return os.pread(self._opened(), end - start, start)

    def _opened(self) -> int:
        if self._descriptor is None:
            self._descriptor = os.open(self.file.path, os.O_RDONLY)
        return self._descriptor

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


class WorkerFile(InputFile):
    """A file on the disk of this worker or another."""

    RANGE = 2 * MB

    def __init__(self, file: File, reading: Reading) -> None:
        super().__init__(file)
        self._reading = reading

    def read(self, start: int, end: int) -> bytes:
        length = max(0, min(end, self.file.size) - start)
        try:
            data, size, mtime_ns = self._reading.read_worker_file(self.file.path, start, length)
        except FileNotFoundError:
            raise self.changed("removed") from None
        if size != self.file.size or mtime_ns not in self.file.version:
            self.require_append(size, mtime_ns)
        if len(data) != length:
            raise self.changed()
        return data

    def read_unchecked(self, start: int, end: int) -> bytes:
        return self._reading.read_worker_file(self.file.path, start, end - start)[0]

    def stream(self, start: int, end: int, size: int) -> Iterator[bytes]:
        for data in super().stream(start, end, max(size, self.RANGE)):
            yield from slices(data, size)


def slices(data: bytes, size: int) -> Iterator[bytes]:
    return (data[at : at + size] for at in range(0, len(data), size))
