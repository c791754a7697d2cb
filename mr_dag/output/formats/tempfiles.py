"""Temporary files with no name, which vanish even if their process is killed."""

import shutil
import tempfile
from typing import BinaryIO, cast

from mr_dag.output.formats.compression import borrowed


def spool() -> BinaryIO:
    return cast(BinaryIO, tempfile.TemporaryFile(buffering=0))


def spooled(source: BinaryIO) -> BinaryIO:
    """A spool that holds the rest of ``source``."""
    file = spool()
    with borrowed(file, "wb") as target:
        shutil.copyfileobj(source, target, 1 << 20)
    file.seek(0)
    return file


def moved_aside(file: BinaryIO) -> BinaryIO:
    """Empty a file into a spool, so that it can be written again."""
    file.seek(0)
    copy = spooled(file)
    file.seek(0)
    file.truncate()
    return copy
