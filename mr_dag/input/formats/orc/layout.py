"""What Arrow does not tell of an ORC file: its stripes, its calendar and its writer's time zone.

They lie in Protocol Buffers messages, whose fields are numbered by ORC's ``orc_proto.proto``.
"""

import io
import zlib
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import cramjam

Message = defaultdict[int, list[Any]]
_JULIAN_GREGORIAN = 1
#: Each takes a chunk, and the most bytes that it may hold.
_DECOMPRESSORS: dict[str, Callable[[bytes, int], Any]] = {
    "ZLIB": lambda data, _: zlib.decompress(data, -15),
    "SNAPPY": lambda data, _: cramjam.snappy.decompress_raw(data),
    "ZSTD": lambda data, _: cramjam.zstd.decompress(data),
    "LZ4": lambda data, most: cramjam.lz4.decompress_block(data, output_len=most),
}


class Stripe(NamedTuple):
    num_rows: int
    total_byte_size: int
    #: Where its own footer starts and ends.
    footer: tuple[int, int]


class Layout:
    """A file's footer, under the names of Parquet's. ``tail`` is ORC's ``FileTail``."""

    def __init__(self, tail: bytes) -> None:
        footer = _parsed(_field(_parsed(tail), 2, b""))
        self._stripes = [_stripe(_parsed(stripe)) for stripe in footer[3]]
        self.num_row_groups = len(self._stripes)
        self.num_rows = sum(stripe.num_rows for stripe in self._stripes)
        if self.num_rows != _field(footer, 6, self.num_rows):
            raise ValueError("its stripes do not add up to its number of rows")
        self.decoded_bytes = sum(_decoded_bytes(_parsed(column)) for column in footer[7])
        #: Whether dates before October 1582 are those of the Julian calendar.
        self.is_julian = _field(footer, 11) == _JULIAN_GREGORIAN

    def row_group(self, number: int) -> Stripe:
        return self._stripes[number]


def _stripe(message: Message) -> Stripe:
    offset, index, data, footer, rows = (_field(message, number) for number in range(1, 6))
    size = index + data + footer
    return Stripe(rows, size, (offset + size - footer, offset + size))


def _decoded_bytes(statistics: Message) -> int:
    strings, binaries = (_parsed(_field(statistics, number, b"")) for number in (4, 8))
    # The sums of their lengths are signed numbers, which are stored doubled.
    return int(8 * _field(statistics, 1) + (_field(strings, 3) + _field(binaries, 1)) // 2)


def writer_zone(stripe_footer: bytes, codec: str, chunk_size: int) -> str:
    if codec != "UNCOMPRESSED":
        stripe_footer = _decompressed(stripe_footer, codec, chunk_size)
    return str(_field(_parsed(stripe_footer), 3, b"UTC").decode())


def _decompressed(data: bytes, codec: str, chunk_size: int) -> bytes:
    if codec not in _DECOMPRESSORS:
        raise ValueError(f"Spark's timestamps are read only with {', '.join(_DECOMPRESSORS)}")
    stream, chunks = io.BytesIO(data), []
    while header := stream.read(3):
        length, is_plain = divmod(int.from_bytes(header, "little"), 2)
        chunk = stream.read(length)
        chunks.append(chunk if is_plain else _DECOMPRESSORS[codec](chunk, chunk_size))
    return b"".join(chunks)


def _field(message: Message, number: int, default: Any = 0) -> Any:
    return message[number][-1] if message[number] else default


def _parsed(data: bytes) -> Message:
    """The values of each field: integers, or bytes for text and for the messages inside."""
    stream, message = io.BytesIO(data), Message(list)
    while stream.tell() < len(data):
        number, wire_type = divmod(_varint(stream), 8)
        if wire_type == 0:
            message[number].append(_varint(stream))
        else:
            length = _varint(stream) if wire_type == 2 else {1: 8, 5: 4}[wire_type]
            message[number].append(stream.read(length))
    return message


def _varint(stream: io.BytesIO) -> int:
    value = shift = 0
    while (byte := stream.read(1)[0]) >= 128:
        value |= (byte - 128) << shift
        shift += 7
    return value | byte << shift
