"""Compression of whole part files."""

import bz2
import io
import lzma
from typing import BinaryIO, cast

from mr_dag.errors import OutputError
from mr_dag.storage.compression import CODECS, ENDING_OF


def _codec(compression: str | None) -> str | None:
    if compression is None or compression == "none":
        return None
    if compression not in CODECS:
        raise OutputError(f"compression={compression!r} is not one of gzip, bz2, xz, zstd and lz4")
    return CODECS[compression]


def ending(compression: str | None) -> str:
    return ENDING_OF[codec] if (codec := _codec(compression)) else ""


def borrowed(file: BinaryIO, mode: str) -> BinaryIO:
    """The same file at the same position, as an object that may be closed on its own."""
    return cast(BinaryIO, open(file.fileno(), mode, closefd=False))


def compressing(file: BinaryIO, compression: str | None) -> BinaryIO:
    """A stream into an unbuffered ``file``. Closing it leaves the file open."""
    return _stream(file, _codec(compression), "wb")


def decompressing(file: BinaryIO, compression: str | None) -> BinaryIO:
    """A stream of all that an unbuffered ``file`` holds."""
    file.seek(0)
    return _stream(file, _codec(compression), "rb")


class _WriteAll(io.RawIOBase):
    """Writes all that it is given. A raw file may write less, which the codecs do not check."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, data: bytes) -> int:  # type: ignore[override]
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]
        return len(data)


def _stream(file: BinaryIO, codec: str | None, mode: str) -> BinaryIO:
    if codec is None:
        return borrowed(file, mode)
    if codec in ("zstd", "lz4"):
        import pyarrow as pa

        wrap = pa.output_stream if mode == "wb" else pa.input_stream
        return cast(BinaryIO, wrap(borrowed(file, mode), compression=codec))
    inner = cast(BinaryIO, _WriteAll(file)) if mode == "wb" else file
    if codec == "gzip":
        from isal.igzip import IGzipFile

        # No name and no time in the header, so that equal records give equal files.
        zipped = IGzipFile("", mode, fileobj=inner, mtime=0)  # type: ignore[no-untyped-call]
        return cast(BinaryIO, zipped)
    return cast(BinaryIO, (bz2 if codec == "bz2" else lzma).open(inner, mode))
