"""The file that holds one attempt's map output: checksummed frames, then their index.

    frames | (offset, length) of each frame, by bucket | one entry a bucket | starts | trailer

A bucket is a partition, or neighbouring partitions that share their frames (see ``buckets``). Only
a file with shared buckets has ``starts``: the first partition of each, and a checksum.
A frame opens with the xxh3 of the rest of it, which its reader checks after any transfer.
"""

import os
import struct
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from xxhash import xxh3_64, xxh3_64_digest, xxh3_64_intdigest

from mr_dag.protocol.reports import AttemptId

#: Leaves of a frame only what is in some partitions.
Trim = Callable[[bytes, range], bytes]

_EXTENT = struct.Struct("<QQ")
_ENTRY = struct.Struct("<QQQ")  # offset and length of a bucket's extents, and their checksum
_TRAILER = struct.Struct("<II")  # the number of buckets, and the length of ``starts``
_CHECKSUM = 8


def job_folder(scratch: str, job: str) -> Path:
    """The folder of all of a job's scratch files. It has one subfolder an epoch."""
    return Path(scratch, f"job-{job}")


def path(scratch: str, attempt: AttemptId) -> str:
    """An attempt's map output. Its other scratch files have this name, a dot and an ending."""
    name = f"{attempt.stage}-{attempt.task}-{attempt.attempt}"
    return f"{scratch}/job-{attempt.job}/{attempt.epoch}/{name}"


class MapFileWriter:
    def __init__(self, file: str, partitions: int) -> None:
        self._file = open(file, "wb", buffering=1 << 18)  # noqa: SIM115
        self._extents: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._digest = xxh3_64()
        #: The first partition of each bucket, and then the number of partitions.
        self.starts: Sequence[int] = range(partitions + 1)
        self.shared = False
        #: The bytes of each partition.
        self.sizes = [0] * partitions
        self.size = 0

    def share(self, starts: Sequence[int]) -> None:
        """Choose the buckets, before the first frame is added."""
        self.starts, self.shared = starts, True

    def append(self, partition: int, head: bytes, body: bytes | memoryview) -> None:
        """Add a frame that holds ``head`` and then ``body`` to the bucket that starts there."""
        checksum = _checksum(head, body)
        self._file.write(checksum + head)
        length = _CHECKSUM + len(head) + self._file.write(body)
        self._extents[partition] += _EXTENT.pack(self.size, length)
        self._digest.update(checksum + partition.to_bytes(4))
        self.sizes[partition] += length
        self.size += length

    def finish(self) -> int:
        """Write the index, and return a digest of the content."""
        entries = bytearray()
        offset = self.size
        for bucket, partition in enumerate(self.starts[:-1]):
            extents = self._extents[partition]
            entries += _ENTRY.pack(offset, len(extents), xxh3_64_intdigest(extents, bucket))
            offset += self._file.write(extents)
        starts = framed(b"", array("I", self.starts).tobytes()) if self.shared else b""
        self._file.write(entries + starts + _TRAILER.pack(len(self.starts) - 1, len(starts)))
        self._file.close()
        return self._digest.intdigest()

    def close(self) -> None:
        self._file.close()


class MapFile:
    """A map file, open for reading. A damaged index raises ``OSError``."""

    def __init__(self, file: str) -> None:
        self._descriptor = os.open(file, os.O_RDONLY)
        try:
            self.size = os.fstat(self._descriptor).st_size
            end = self.size - _TRAILER.size
            buckets, length = _TRAILER.unpack(self._read(end, _TRAILER.size))
            self._entries = end - length - buckets * _ENTRY.size
            self.shared = length > 0
            self.starts: Sequence[int] = range(buckets + 1)
            if self.shared:
                self.starts = payload(self._read(end - length, length)).cast("I")
        except OSError:
            self.close()
            raise

    def frames(self, partitions: range, skip: int = 0, trim: Trim | None = None) -> Iterator[bytes]:
        """The frames of each bucket with any of these partitions, but for the first ``skip``."""
        starts = self.starts
        if partitions.stop > starts[-1]:
            raise OSError("the file's index lacks a partition")
        first, end = (
            bisect_right(starts, partitions.start) - 1,
            bisect_left(starts, partitions.stop),
        )
        entries = self._read(self._entries + first * _ENTRY.size, (end - first) * _ENTRY.size)
        for bucket, (offset, length, checksum) in enumerate(_ENTRY.iter_unpack(entries), first):
            extents = self._read(offset, length)
            if xxh3_64_intdigest(extents, bucket) != checksum:
                raise OSError("the file's index fails its checksum")
            has_others = starts[bucket] < partitions.start or starts[bucket + 1] > partitions.stop
            for extent in _EXTENT.iter_unpack(extents[skip * _EXTENT.size :]):
                frame = self._read(*extent)
                yield trim(frame, partitions) if trim and has_others else frame
            skip = max(0, skip - length // _EXTENT.size)

    def close(self) -> None:
        os.close(self._descriptor)

    def _read(self, offset: int, length: int) -> bytes:
        if offset < 0 or offset + length > self.size:
            raise OSError("the file is cut short or its index is damaged")
        return os.pread(self._descriptor, length, offset)


def read_frames(file: str, partitions: range) -> Iterator[bytes]:
    with closing(MapFile(file)) as opened:
        yield from opened.frames(partitions)


def framed(head: bytes, body: bytes | memoryview) -> bytes:
    """The frame that holds ``head`` and then ``body``."""
    return b"".join((_checksum(head, body), head, body))


def _checksum(head: bytes, body: bytes | memoryview) -> bytes:
    hasher = xxh3_64(head)
    hasher.update(body)
    return hasher.digest()


def payload(frame: bytes) -> memoryview:
    """What a frame holds. Raises ``OSError`` if a byte of it has changed."""
    content = memoryview(frame)[_CHECKSUM:]
    if xxh3_64_digest(content) != frame[:_CHECKSUM]:
        raise OSError("a frame fails its checksum")
    return content
