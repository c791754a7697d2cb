"""A client's side of a job's spool: it uploads the code and splits, and downloads the results."""

import io
import uuid
from collections.abc import Callable
from typing import IO, Any

from msgspec.structs import replace

from mr_dag.errors import ClusterError
from mr_dag.plan.submission import Submission
from mr_dag.protocol.spool import INLINE_BUNDLE_BYTES, INLINE_BYTES, Extent, extent_of
from mr_dag.protocol.status import Outcome

#: Calls a method of ``SchedulerHandlers``.
Ask = Callable[..., Any]


def uploaded(ask: Ask, client: str, submission: Submission, bundle: IO[bytes]) -> Submission:
    """The submission with its bundle, and with extents in place of whatever is large."""
    name, opened = uuid.uuid4().hex, False

    def place(file: IO[bytes], inline: int) -> bytes | Extent:
        nonlocal opened
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        if size <= inline:
            return file.read()
        if not opened:
            ask("open_spool", name, client)
            opened = True
        extent: Extent = ask("reserve_spool", name, size)
        for chunk in extent.chunks():
            ask("write_spool", chunk, file.read(chunk.size))
        return extent

    splits = tuple(
        tuple(place(io.BytesIO(s), INLINE_BYTES) if isinstance(s, bytes) else s for s in stage)
        for stage in submission.splits
    )
    return replace(submission, bundle=place(bundle, INLINE_BUNDLE_BYTES), splits=splits, spool=name)


def downloaded(ask: Ask, job: str) -> Outcome:
    """A job's outcome, with the results that its spool holds."""

    def whole(result: bytes) -> bytes:
        if extent := extent_of(result):
            return b"".join(ask("read_result", job, chunk) for chunk in extent.chunks())
        return result

    outcome: Outcome = ask("outcome", job)
    try:
        return replace(outcome, results=tuple(map(whole, outcome.results)))
    except ClusterError:
        latest: Outcome = ask("outcome", job)
        if latest.results:
            raise
        return latest  # Another caller with this id has taken the records, and released them.
