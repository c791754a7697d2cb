"""One local file that holds a copy of all the files that an attempt has staged, for a cache.

the table's layout | a file's name and size | its bytes | the next name and size | ...
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import msgpack

from mr_dag.output.formats.part_schemas import Layout

_LENGTH = 8
_CHUNK = 1 << 20
#: A file's partition folder, the part of its name that tells its task, and the rest.
Name = tuple[str, str, str]


def begin(copy: Path, table: Layout | None) -> None:
    """``table`` holds the columns that the files are written to fit."""
    copy.write_bytes(_framed(table))


def is_for(copy: Path, table: Layout | None) -> bool:
    with copy.open("rb") as file:
        return file.read(len(expected := _framed(table))) == expected


def add(copy: Path, name: Name, spool: BinaryIO) -> None:
    with copy.open("ab") as file:
        file.write(_framed((name, os.fstat(spool.fileno()).st_size)))
        spool.seek(0)
        shutil.copyfileobj(spool, file, _CHUNK)


def files(copy: Path) -> Iterator[tuple[Name, Iterator[bytes]]]:
    """Each file's bytes must be read before the next file is asked for."""
    with copy.open("rb") as file:
        file.read(int.from_bytes(file.read(_LENGTH)))
        while length := int.from_bytes(file.read(_LENGTH)):
            name, size = msgpack.decode(file.read(length), type=tuple[Name, int])
            yield name, (file.read(min(_CHUNK, size - at)) for at in range(0, size, _CHUNK))


def _framed(value: Any) -> bytes:
    encoded = msgpack.encode(value)
    return len(encoded).to_bytes(_LENGTH) + encoded
