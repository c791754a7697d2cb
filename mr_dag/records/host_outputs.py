"""Read a range of partitions from the map outputs of one host, in few reads however many they are.

Where a reader's share of each output is small, the first such reader merges a group of them into
one file, as Riffle and Magnet do, and all read that instead. A merged file is only a cache: if it
is missing, damaged or still being written, the originals are read. Only they are ever blamed.
"""

import fcntl
import heapq
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from msgspec import msgpack
from xxhash import xxh3_128_hexdigest

from mr_dag.protocol.reports import AttemptId, FetchError, MapOutput
from mr_dag.records import map_file
from mr_dag.records.map_file import MapFile, Trim

Frames = Iterator[tuple[MapOutput, bytes]]

#: The most outputs in one request, and so in one merged file.
PAGE_OUTPUTS = 1024
#: A group is merged in memory, which takes three times its bytes.
GROUP_BYTES = 32 << 20
#: Merging pays only for so many outputs, and for so many readers.
_FEWEST = 4
_FEWEST_READERS = 8
#: From so many bytes a read on, reading each output costs less than merging them.
_SMALL_READ = 8 << 10
#: Merged files must not take the room that the job itself needs.
_FREE_SHARE = 0.1
#: The bytes that one fetch may have asked for and not yet read, over all hosts.
_IN_FLIGHT = 32 << 20
_LARGEST_BATCH = 4 << 20
_SMALLEST_BATCH = 32 << 10
_ATTEMPTS = msgpack.Decoder(list[AttemptId])


class Page(NamedTuple):
    """Some of a host's outputs, in map order. All the readers of a stage cut the same pages."""

    outputs: Sequence[MapOutput]
    #: A MessagePack list of their ``AttemptId``, which the host opens once for all readers.
    attempts: bytes


class Group(NamedTuple):
    """Outputs that follow one another in a page."""

    span: range
    size: int
    #: 0 if they cannot be merged.
    partitions: int

    def worth_merging(self, wanted: int, limit: int) -> bool:
        """For a reader of so many partitions, which has room for ``limit`` bytes."""
        if len(self.span) < _FEWEST or wanted * _FEWEST_READERS > self.partitions:
            return False
        return self.size * wanted / self.partitions < min(limit, _SMALL_READ * len(self.span))


class Piece(NamedTuple):
    """One frame of an output, or all that a merged file has for the reader."""

    #: The place in its page of the output, or of the first that was merged.
    output: int
    frames: list[bytes]
    #: The output and the frame with which to go on.
    after: tuple[int, int]


class Directory:
    """The pages of each host. They are cut once for all the tasks that read the same outputs."""

    def __init__(self) -> None:
        self._known: list[tuple[Sequence[MapOutput], dict[str, list[Page]]]] = []

    def pages(self, outputs: Sequence[MapOutput]) -> dict[str, list[Page]]:
        for known, pages in self._known:
            if known is outputs:
                return pages
        stored = defaultdict(list)
        for output in outputs:
            stored[output.scratch_id].append(output)
        pages = {scratch_id: paged(some) for scratch_id, some in stored.items()}
        self._known = [(outputs, pages), *self._known[:2]]  # A task has up to three inputs.
        return pages


def paged(outputs: Sequence[MapOutput]) -> list[Page]:
    cut = (outputs[start : start + PAGE_OUTPUTS] for start in range(0, len(outputs), PAGE_OUTPUTS))
    return [Page(some, msgpack.encode([output.attempt for output in some])) for some in cut]


def batch_limit(memory: int, hosts: int) -> int:
    """How many bytes a reader may take from each host at a time."""
    share = min(_IN_FLIGHT, memory // 4) // max(1, hosts)
    return max(_SMALLEST_BATCH, min(_LARGEST_BATCH, share))


def interleaved(hosts: Iterable[Frames]) -> Frames:
    """The frames of several hosts, by the number of their (first) map."""
    return heapq.merge(*hosts, key=lambda item: item[0].attempt.task)


def read_local(scratch: str, pages: Iterable[Page], partitions: range, limit: int) -> Frames:
    """``Fetcher.fetch`` for the outputs in one scratch folder."""
    for page in pages:
        output = 0
        try:
            for piece in read_page(scratch, page.attempts, partitions, limit):
                for frame in piece.frames:
                    yield page.outputs[piece.output], frame
                output = piece.after[0]
        except OSError as error:
            raise FetchError(page.outputs[output], str(error)) from error


def read_page(
    scratch: str,
    attempts: bytes,
    partitions: range,
    limit: int,
    start: tuple[int, int] = (0, 0),
    trim: Trim | None = None,
) -> Iterator[Piece]:
    """An ``OSError`` is the fault of the output with which the last piece says to go on."""
    files, groups = _listing(scratch, attempts)
    output, first = start
    for group, merged in groups:
        if (output, first) == (group.span.start, 0) and group.worth_merging(len(partitions), limit):
            with suppress(OSError):
                if not os.path.exists(merged):
                    _merge(files[output : group.span.stop], group.partitions, merged)
                if (found := _read_merged(merged, partitions, limit, trim)) is not None:
                    yield Piece(output, found, (group.span.stop, 0))
                    output = group.span.stop
        while output < group.span.stop:
            with closing(MapFile(files[output][1])) as file:
                for number, frame in enumerate(file.frames(partitions, first, trim), first + 1):
                    yield Piece(output, [frame], (output, number))
            yield Piece(output, [], (output + 1, 0))
            output, first = output + 1, 0


def grouped(outputs: Iterable[tuple[int, int]]) -> list[Group]:
    """``outputs`` are the bytes of each, and its partitions if it can be merged or else 0."""
    groups: list[Group] = []
    for place, (size, partitions) in enumerate(outputs):
        last = groups[-1] if groups else None
        if last and last.partitions == partitions and last.size + size <= GROUP_BYTES:
            groups[-1] = Group(range(last.span.start, place + 1), last.size + size, partitions)
        else:
            groups.append(Group(range(place, place + 1), size, partitions))
    return groups


@lru_cache(maxsize=64)
def _listing(
    scratch: str, attempts: bytes
) -> tuple[list[tuple[int, str]], list[tuple[Group, str]]]:
    """The number and file of each map, and each group with the name of its merged file."""
    files = [(each.task, map_file.path(scratch, each)) for each in _ATTEMPTS.decode(attempts)]
    groups = []
    for group in grouped(_shape(file) for _, file in files):
        # An attempt's output never changes, so the same names always mean the same content.
        names = [file for _, file in files[group.span.start : group.span.stop]]
        groups.append((group, f"{names[0]}.merged-{xxh3_128_hexdigest(msgpack.encode(names))}"))
    return files, groups


def _shape(path: str) -> tuple[int, int]:
    with suppress(OSError), closing(MapFile(path)) as file:
        return file.size, file.starts[-1] if file.shared else 0
    return 0, 0  # Whoever reads it will report it.


def _merge(files: list[tuple[int, str]], partitions: int, merged: str) -> None:
    """Raises ``OSError`` if another is at it: one that is frozen must not hold up every reader."""
    from mr_dag.records import merged_file

    disk, partial = shutil.disk_usage(os.path.dirname(merged)), f"{merged}.partial"
    if disk.free < _FREE_SHARE * disk.total:
        return
    with open(partial, "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.exists(merged):
            return
        try:
            merged_file.merge(files, partitions, partial)
        except OSError:
            Path(partial).write_bytes(b"")  # An empty file keeps the next reader from trying.
        os.rename(partial, merged)


def _read_merged(path: str, partitions: range, limit: int, trim: Trim | None) -> list[bytes] | None:
    """``None`` if it is too much to hold, as for a hot key. The originals can be streamed."""
    found = []
    with closing(MapFile(path)) as file:
        for frame in file.frames(partitions, trim=trim):
            if (limit := limit - len(frame)) < 0:
                return None
            map_file.payload(frame)
            found.append(frame)
    return found
