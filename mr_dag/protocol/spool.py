"""Names for the bulk data of a job, which the scheduler keeps on its disk and not in its memory.

A job's *spool* is one file. It holds a large bundle, large splits and the records of ``collect()``.
"""

from collections.abc import Iterator

from msgspec import Struct, msgpack

#: A split or a task's result of more bytes goes through the spool.
INLINE_BYTES = 16 << 10
#: The same for a bundle, of which a job has only one.
INLINE_BUNDLE_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 20
#: No real result starts so, since each is a pickle.
_SPOOLED = b"mr_dag spool\0"


class Extent(Struct, frozen=True, array_like=True):
    """A run of bytes in a spool."""

    spool: str
    start: int
    size: int

    def chunks(self) -> Iterator[Extent]:
        """Its parts, each small enough for one message."""
        end = self.start + self.size
        for start in range(self.start, end, _CHUNK_BYTES):
            yield Extent(self.spool, start, min(_CHUNK_BYTES, end - start))

    def as_result(self) -> bytes:
        """What stands for it in ``Success.result``."""
        return _SPOOLED + msgpack.encode(self)


def extent_of(result: bytes) -> Extent | None:
    if result.startswith(_SPOOLED):
        return msgpack.decode(result[len(_SPOOLED) :], type=Extent)
    return None
