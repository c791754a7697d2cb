"""Map output in batches: how a worker cuts them, and how a reader asks for the next."""

import time
from collections import deque
from collections.abc import Iterable

from mr_dag.cluster.transport import compression
from mr_dag.cluster.transport.messages import Codec, Pull, ShuffleBatch
from mr_dag.protocol.reports import FetchError, MapOutput
from mr_dag.records import host_outputs
from mr_dag.records.host_outputs import Page

#: A batch that has files to merge ends early, so that it stays far inside the fetch's deadline.
_MOST_SECONDS = 1.0
#: A smaller frame costs less to send whole than to trim.
_WORTH_TRIMMING = 2 << 10


def read_batch(scratch: str, pull: Pull, codec: Codec) -> ShuffleBatch:
    lengths: list[tuple[int, int]] = []
    frames: list[bytes] = []
    room, after, error = pull.limit, pull.start, ""
    end = time.monotonic() + _MOST_SECONDS
    try:
        for piece in host_outputs.read_page(
            scratch, pull.attempts, range(*pull.partitions), pull.limit, pull.start, _trimmed
        ):
            for frame in piece.frames:
                frames.append(frame)
                lengths.append((piece.output, len(frame)))
                room -= len(frame)
            after = piece.after
            if room <= 0 or time.monotonic() > end:
                break
    except OSError as problem:
        error = str(problem)
    return ShuffleBatch(lengths, after, compression.pack(b"".join(frames), codec), error)


def _trimmed(frame: bytes, partitions: range) -> bytes:
    if len(frame) < _WORTH_TRIMMING:
        return frame
    from mr_dag.records import buckets  # A worker loads Arrow only if it has to.

    return buckets.trimmed(frame, partitions)


class PullCursor:
    """A reader's place in a range of partitions of some outputs, all in one scratch folder."""

    def __init__(self, pages: Iterable[Page], partitions: range) -> None:
        self._pages = deque(pages)
        self._partitions = partitions.start, partitions.stop
        self._start = 0, 0

    @property
    def done(self) -> bool:
        return not self._pages

    def pull(self, limit: int) -> Pull:
        outputs, attempts = self._pages[0]
        return Pull(outputs[0].scratch_id, attempts, self._partitions, self._start, limit)

    def advance(self, batch: ShuffleBatch) -> list[tuple[MapOutput, bytes]]:
        """Move past the answer to the last ``pull``, and give its frames."""
        outputs = self._pages[0].outputs
        try:
            data = compression.unpack(batch.frames)
        except OSError as error:
            raise self.failure(str(error)) from error
        if len(data) != sum(length for _, length in batch.lengths):
            raise self.failure("a batch has the wrong length")
        self._start = batch.after
        if batch.error:
            raise self.failure(batch.error)
        if batch.after[0] == len(outputs):
            self._pages.popleft()
            self._start = 0, 0
        frames, offset = [], 0
        for output, length in batch.lengths:
            frames.append((outputs[output], data[offset : offset + length]))
            offset += length
        return frames

    def failure(self, reason: str) -> FetchError:
        return FetchError(self._pages[0].outputs[self._start[0]], reason)
