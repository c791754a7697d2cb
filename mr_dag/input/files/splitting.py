"""Cut files into the splits of map tasks, and pack small files together."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from math import ceil
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from mr_dag.input.limits import KB, MB
from mr_dag.protocol.planning import Split
from mr_dag.storage.paths import File, Piece, Pieces

SMALLEST, USUAL, LARGEST = 1 * MB, 16 * MB, 64 * MB
#: With several tasks a slot, a fast host takes more of them, and less is lost with one.
WAVES = 4
#: A line may stand for much work, such as a URL to fetch, so this many files go to a slot each,
#: however small they are.
SPREAD = 16
#: Opening a file costs about as much as mapping this many bytes.
LOCAL_OPEN, REMOTE_OPEN = 4 * KB, 128 * KB
COMPRESSION_RATIO = 4
#: Up to this many files each have a stable split. Past that, they share about as many, or fewer.
STABLE_SPLITS = 128


class Region(NamedTuple):
    """A range of a file that lies on one set of hosts."""

    piece: Piece
    hosts: tuple[str, ...]


def plan_splits(
    regions: Sequence[Region], can_cut: Callable[[File], bool], slots: int, split_size: int | None
) -> list[Split]:
    """Splits in the order of ``regions``, and at least one. Each one's data is its pieces."""
    target = _even_size(sum(_cost(region.piece) for region in regions), len(regions), slots)
    splits = []
    for (hosts, _), run in groupby(regions, lambda r: (r.hosts, r.piece.file.replica_hosts)):
        pieces = [region.piece for region in run]
        if split_size:
            groups = _cut_to_size(pieces, can_cut, split_size)
        else:
            groups = _cut_evenly(pieces, can_cut, target)
        splits += [_split(group, hosts) for group in groups]
    return splits or [Split((), label="no files")]


def stable_splits(
    regions: Sequence[Region], can_cut: Callable[[File], bool], split_size: int | None
) -> list[Split]:
    """Splits that depend on no other file than their own, and not on the cluster.

    A draw from each file's name says whether a split ends after it, as in content-defined chunking.
    """
    together = 1
    while len(regions) > together * STABLE_SPLITS:
        together *= 4
    splits = []
    for (hosts, _), run in groupby(regions, lambda r: (r.hosts, r.piece.file.replica_hosts)):
        groups: list[list[Piece]] = [[]]
        for piece, _ in run:
            file, start, end = piece
            size = split_size or min(max(file.size // 16, USUAL // 2), LARGEST)
            if end - start > size and can_cut(file):
                count = ceil((end - start) / size)
                edges = (start + (end - start) * n // count for n in range(count + 1))
                groups += [*([Piece(file, *span)] for span in pairwise(edges)), []]
                continue
            groups[-1].append(piece)
            draw = xxh3_64_intdigest(os.fsencode(file.name)) / 2**64
            if draw < max(1 / together, _cost(piece) / (split_size or LARGEST)):
                groups.append([])
        splits += [_split(group, hosts) for group in groups if group]
    return splits or [Split((), label="no files")]


def _cost(piece: Piece) -> int:
    """What reading a piece costs, in bytes of plain input."""
    file = piece.file
    ratio = COMPRESSION_RATIO if file.compression else 1
    return (piece.end - piece.start) * ratio + (LOCAL_OPEN if file.origin is None else REMOTE_OPEN)


def _even_size(total: int, files: int, slots: int) -> int:
    """A size that gives every slot the same number of splits."""
    waves = max(1, min(WAVES, total // (slots * USUAL)), ceil(total / (slots * LARGEST)))
    smallest = min(SMALLEST, ceil(total / min(files or 1, SPREAD)))
    return max(smallest, ceil(total / (slots * waves)))


def _cut_evenly(
    pieces: Sequence[Piece], can_cut: Callable[[File], bool], target: int
) -> Iterator[list[Piece]]:
    """Lay the pieces end to end, and cut that line into equal lengths."""
    costs = [_cost(piece) for piece in pieces]
    length = ceil(sum(costs) / ceil(sum(costs) / target))
    groups: dict[int, list[Piece]] = {}
    at = 0
    for piece, cost in zip(pieces, costs, strict=True):
        file, start, end = piece
        if end - start > SMALLEST and can_cut(file):
            edges = [start, *range(start + length - at % length, end, length), end]
            for low, high in pairwise(edges):
                groups.setdefault((at + low - start) // length, []).append(Piece(file, low, high))
        else:
            groups.setdefault((at + cost // 2) // length, []).append(piece)
        at += cost
    return iter(groups.values())


def _cut_to_size(
    pieces: Sequence[Piece], can_cut: Callable[[File], bool], size: int
) -> Iterator[list[Piece]]:
    group: list[Piece] = []
    used = 0
    for file, start, end in pieces:
        cuts = range(start + size, end, size) if can_cut(file) else ()
        for low, high in pairwise([start, *cuts, end]):
            if group and used + high - low > size:
                yield group
                group, used = [], 0
            group.append(Piece(file, low, high))
            used += high - low
    yield group


def _split(pieces: Sequence[Piece], hosts: tuple[str, ...]) -> Split:
    file, start, end = pieces[0]
    label = file.name if end - start == file.size else f"{file.name} (bytes {start}-{end})"
    if len(pieces) > 1:
        label += f" and {len(pieces) - 1} more"
    worker_local = tuple(piece.file.path for piece in pieces) if file.replica_hosts else ()
    return Split(Pieces(pieces), sum(p.end - p.start for p in pieces), hosts, label, worker_local)
