"""Notice that a run has replaced a partition with a sliver of what it held."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

from mr_dag.output.filesystems.base import OutputFileSystem
from mr_dag.output.folder.modes import partition_values
from mr_dag.output.folder.part_writer import Part, partition_types

#: A partition has shrunk if it held this many times its new bytes.
FACTOR = 10
#: Fewer bytes than this are too few to judge by.
LEAST = 4096
#: Each file's size is a request, so only this many are asked for, in the smallest new partitions.
MOST_FILES = 100


def advice(fs: OutputFileSystem, parts: list[Part], replaced: Iterable[str]) -> list[str]:
    values = partition_values(partition_types(parts))
    old_files = defaultdict(list)
    for name in sorted(replaced):
        old_files[values(posixpath.dirname(name))].append(name)
    sizes: Counter[str] = Counter()
    for part in parts:
        sizes.update(part.sizes)
    shrunk, left = [], MOST_FILES
    for partition, new in reversed(sizes.most_common()):
        asked = old_files[values(partition)][:left]
        left -= len(asked)
        if (old := sum(_size(fs, name) for name in asked)) >= max(LEAST, FACTOR * new):
            shrunk.append(f"{fs.url(partition)} from at least {old:,} bytes to {new:,}")
    if not shrunk:
        return []
    others = f", and {len(shrunk) - 1} more like it" if len(shrunk) > 1 else ""
    return [
        f"This run shrank {shrunk[0]}{others}. If it had only late rows for a partition, the "
        'others are gone: write that partition again, and add late rows with mode="append".'
    ]


def _size(fs: OutputFileSystem, name: str) -> int:
    with suppress(FileNotFoundError), fs.open(name) as file:  # Another job may have replaced it.
        return file.seek(0, os.SEEK_END)
    return 0
