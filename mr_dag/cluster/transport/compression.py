"""Compress what crosses a link, where the link is slower than the codec."""

from collections import deque
from functools import partial
from typing import cast

from mr_dag.cluster.transport.messages import Codec, Packed

# Bytes a second on the wire, below which each codec saves more time than it takes.
_LZ4_BELOW = 200e6
_ZSTD_BELOW = 40e6
#: A smaller transfer measures latency, not bandwidth.
_MEASURABLE = 1 << 17
_SAMPLE = 1 << 16
_WORTH_IT = 0.9


class LinkSpeed:
    """The speed of the link from one host."""

    def __init__(self) -> None:
        self._rates: deque[float] = deque(maxlen=16)

    def measure(self, size: int, seconds: float) -> None:
        if size >= _MEASURABLE and seconds > 0:
            self._rates.append(size / seconds)

    def codec(self) -> Codec:
        if not self._rates:
            return "lz4"
        # The best, because a busy processor makes any link look slow.
        rate = max(self._rates)
        return "zstd" if rate < _ZSTD_BELOW else "lz4" if rate < _LZ4_BELOW else "none"


def pack(data: bytes, codec: Codec) -> Packed:
    if codec != "none" and len(data) >= _SAMPLE // 4:
        import pyarrow as pa

        # As bytes, since Arrow's allocator keeps megabytes for each thread that has used it.
        compress = partial(pa.Codec(codec, 1 if codec == "zstd" else None).compress, asbytes=True)
        sample = memoryview(data)[len(data) // 2 :][:_SAMPLE]
        if len(compress(sample)) < _WORTH_IT * len(sample):
            return Packed(codec, len(data), compress(data))
    return Packed("none", len(data), data)


def unpack(packed: Packed) -> bytes:
    """Raises ``OSError`` if the data is damaged."""
    if packed.codec == "none":
        return packed.data
    import pyarrow as pa

    return cast(bytes, pa.decompress(packed.data, packed.size, packed.codec, asbytes=True))
