"""What an attempt is given by the process that runs it."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from msgspec import Struct

from mr_dag.protocol.calls import Grant, PermitRequest
from mr_dag.protocol.events import Launch
from mr_dag.protocol.reports import MapOutput


class Assignment(Struct, frozen=True):
    launch: Launch
    host: str
    scratch_id: str
    #: The host's scratch folder. ``map_file.path`` names the files under it.
    scratch: str
    #: The bytes that the attempt may use before it spills.
    memory: int
    #: The pickled split, in a stage that reads a source.
    split: bytes | None = None
    #: For each of the launch's ``reads``, the outputs of its maps, in order.
    inputs: tuple[tuple[MapOutput, ...], ...] = ()


class Fetcher(Protocol):
    """An attempt's way to the rest of the cluster."""

    #: One int64 that survives a crash: the record in hand, or -1. Kept only when it is watched.
    position: memoryview

    def fetch(
        self, outputs: Sequence[MapOutput], partitions: range
    ) -> Iterator[tuple[MapOutput, bytes]]:
        """The frames with these partitions of each output, in order. Raises ``FetchError``.

        The frames of a merged file come with the first of its outputs, and in that one's place.
        """

    def read_worker_file(self, path: str, start: int, length: int) -> tuple[bytes, int, int]:
        """As ``Reading.read_worker_file``. Raises ``HolderError``."""

    def read_future(self, name: str) -> Any:
        """As ``Reading.read_future``. Raises ``HolderError``."""

    def permits(self, request: PermitRequest) -> Grant | None:
        """The master's answer, or ``None`` if it is out of reach or the job has ended."""
