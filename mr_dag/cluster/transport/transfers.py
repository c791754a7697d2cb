"""The messages by which whole files move: a retiring worker's map output goes to its heir."""

from msgspec import Struct

from mr_dag.protocol.reports import AttemptId, MapOutput

#: The seconds between asking whether a retiring worker may leave.
RETIREMENT_POLL = 0.1


class MapFileRange(Struct, frozen=True):
    """Asks for bytes of a map output's file. The answer is short at the file's end."""

    attempt: AttemptId
    start: int
    length: int


class Copied(Struct, frozen=True):
    """An heir's answer to ``CopyOutputs``, or a part of it."""

    copied: tuple[MapOutput, ...]
    failed: tuple[MapOutput, ...]
