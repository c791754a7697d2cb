"""The codecs and their file endings, and the decompression of a whole file."""

import io
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from mr_dag.errors import InputError

#: The ending that each codec's files are given.
ENDING_OF = {"gzip": ".gz", "bz2": ".bz2", "xz": ".xz", "zstd": ".zst", "lz4": ".lz4"}
#: The codec for each word that ``compression=`` takes. A file may end in any of these words.
CODECS = {word: codec for codec, ending in ENDING_OF.items() for word in (ending[1:], codec)}
ENDINGS = tuple(f".{word}" for word in CODECS)


def codec_of(name: str, compression: str | None) -> str | None:
    """What a source's ``compression`` option means for one file."""
    if compression == "infer":
        _, dot, ending = own_name(name).rpartition(".")
        return CODECS.get(ending) if dot else None
    return CODECS[compression] if compression else None


def is_compressed(name: str) -> bool:
    return own_name(name).endswith(ENDINGS)


def has_ending(name: str, ending: str) -> bool:
    """Whether ``name`` ends so, but for a codec's ending."""
    return own_name(name).endswith((ending, *(ending + codec for codec in ENDINGS)))


def own_name(name: str) -> str:
    """The name in lower case, less the archive around it: ``zip://a.gz::b.zip`` ends in .gz."""
    return (name.partition("::")[0] if "://" in name else name).lower()


class _Feed(io.RawIOBase):
    """Hands stored bytes to a codec, and tells a failure of storage from one of the codec."""

    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts = parts
        self._part = io.BytesIO()
        self.consumed = 0
        self.failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._part.readinto(buffer)
        if not count:
            try:
                self._part = io.BytesIO(next(self._parts, b""))
            except Exception as error:
                self.failure = error
                raise
            count = self._part.readinto(buffer)
        self.consumed += count
        return count


class _Members:
    """``lzma.open`` and ``bz2.open`` silently drop a damaged second member and all after it."""

    def __init__(self, stored: io.BufferedReader[_Feed], decompressor: Callable[[], Any]) -> None:
        self._stored = stored
        self._decompressor = decompressor
        self._member = decompressor()

    def close(self) -> None:
        self._stored.close()

    def read(self, size: int) -> bytes:
        while True:
            data = b""
            if self._member.eof:
                data = self._member.unused_data.lstrip(b"\0")  # Members may be padded.
                while not data:
                    if not (padded := self._stored.read1()):
                        return b""
                    data = padded.lstrip(b"\0")
                self._member = self._decompressor()
            elif self._member.needs_input and not (data := self._stored.read1(size)):
                raise EOFError("it ends inside a member")
            if content := self._member.decompress(data, size):
                return bytes(content)


def decompress(
    name: str, parts: Iterator[bytes], size: int, compression: str = "infer"
) -> Iterator[tuple[bytes, int]]:
    """Every member's content, ``size`` bytes at a time, with the stored bytes used so far."""
    feed, codec = _Feed(parts), codec_of(name, compression)
    with closing(_open(codec, io.BufferedReader(feed))) as stream:
        while True:
            try:
                data = stream.read(size)
            except MemoryError:
                raise
            except Exception as error:  # Each codec has its own classes, OSError among them.
                if feed.failure:
                    raise feed.failure from None
                raise InputError(
                    f"{name} is truncated, corrupt or not {codec}: {error}. "
                    "If it is not compressed, pass compression=None."
                ) from None
            if not data:
                return
            yield data, feed.consumed


def _open(codec: str | None, stored: io.BufferedReader[_Feed]) -> Any:
    if codec == "gzip":
        from isal import igzip

        return igzip.IGzipFile(fileobj=stored)  # type: ignore[no-untyped-call]
    if codec == "xz":
        from lzma import LZMADecompressor

        return _Members(stored, LZMADecompressor)
    if codec == "bz2":  # Arrow's reader fails on an empty member.
        from bz2 import BZ2Decompressor

        return _Members(stored, BZ2Decompressor)
    import pyarrow as pa

    return pa.CompressedInputStream(stored, codec)
