"""What every sink gives to the planner, to a task and to the commit."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    import pyarrow as pa

    from mr_dag.output.formats.base import SourceColumns
    from mr_dag.protocol.planning import ClusterInfo
    from mr_dag.protocol.rewriting import Rewriter
    from mr_dag.protocol.status import Outcome


class PartWriter(ABC):
    """Writes one attempt's records under a private name."""

    #: Records of exactly this class need no ``capture``, and go to ``write`` as they are.
    #: With ``dict``, ``capture`` always gives a dict, and a dict of atoms needs only a copy.
    plain: type | None = None
    #: It may refuse a plain record too. ``write`` then fails, where ``capture`` lets it be skipped.
    checks_plain = False
    bytes_written: int = 0
    files_written: int = 0

    def expect(self, source: SourceColumns) -> None:  # noqa: B027
        """Called before any record, if the job's source declares its columns."""

    @abstractmethod
    def capture(self, record: Any) -> Any:
        """Fix a record as it is now, since user code may change it before ``write``.

        Raises ``OutputError`` for a record that the format cannot hold.
        """

    @abstractmethod
    def write(self, captured: list[Any]) -> None: ...

    def write_column(self, column: pa.Array) -> None:
        """Write the records that ``column.to_pylist()`` would give: a struct is a dict row."""
        self.write([self.capture(record) for record in column.to_pylist()])

    def end_file(self) -> None:  # noqa: B027
        """Put later records in a new file, if the sink has files."""

    @abstractmethod
    def close(self) -> bytes:
        """Finish, and return what the commit must know of this part."""

    def copy_to(self, copy: Path) -> None:  # noqa: B027
        """Called before any record, to have all that is staged written to this file too."""

    def restore(self, copy: Path, result: bytes) -> bytes | None:
        """In place of writing and ``close``: stage such a copy, given what its ``close`` gave.

        Gives ``None``, and stages nothing, if this writer would not write the same files.
        """
        return None

    @abstractmethod
    def discard(self) -> None:
        """Give up after a failure."""


class Committer(ABC):
    """One epoch's right to write a destination. It is pickled with the job's code."""

    epoch: int
    #: It keeps checkpoints, and can tell a later epoch that it has committed.
    has_journal = False
    #: The journal's last checkpoint, if this job id is resumed with the same fingerprint.
    checkpoint: bytes | None = None
    #: Set if this job id has committed here with this fingerprint and today's side files.
    committed: Outcome | None = None
    #: What ``commit`` has found that the job's owner should know.
    advice: Sequence[str] = ()

    def local_paths(self) -> Sequence[str]:
        """The files and folders that its set-up and commit change."""
        return ()

    @abstractmethod
    def open(self, task: int, attempt: int) -> PartWriter: ...

    def save_checkpoint(self, checkpoint: bytes) -> None:  # noqa: B027
        """Called only if it ``has_journal``."""

    def prepare(self, outcome: Outcome) -> None:  # noqa: B027
        """Raise what ``commit`` would refuse, before another output of the job is published."""

    @abstractmethod
    def commit(self, outcome: Outcome) -> list[str]:
        """Publish the winners and return their paths. Repeatable; an old epoch raises."""

    @abstractmethod
    def abort(self) -> Sequence[str] | None:
        """Remove what was staged, and leave earlier output whole. Repeatable.

        Returns the job's parts if its commit has been published all the same.
        """


@dataclass(frozen=True)
class SetupRequest:
    """A job that asks for a destination."""

    job_id: str
    fingerprint: str
    #: The epoch to take, unless the destination has seen one as high.
    epoch: int
    #: The absolute paths or URLs that the job reads.
    inputs: Sequence[str]
    cluster: ClusterInfo
    #: The size of the cluster that the job was planned for.
    slots: int
    #: The name of the output, if the job has several.
    output: str = ""
    #: The job's own id, if ``job_id`` is one that several jobs share in order to append once.
    submitted_as: str = ""
    #: Like ``inputs``, for what was collected while a command or an operator built the job.
    consulted: Sequence[str] = ()

    def read_for(self, destination: Destination) -> list[str]:
        """All that must not be the destination if the job is to replace its earlier commit."""
        return [*self.inputs, *(self.consulted if destination.appends else ())]

    def has_made(self, fingerprint: str) -> bool:
        """Whether a commit under ``job_id`` with this fingerprint was that of this very job."""
        return fingerprint.endswith(self.submitted_as)  # See ``Committers.set_up``.


class Destination(ABC):
    """A sink. Subclasses are frozen dataclasses, and building one does no I/O."""

    @abstractmethod
    def describe(self) -> str:
        """One line for the plan, such as ``write_text(out)``, without credentials."""

    @abstractmethod
    def rewritten(self, rewriter: Rewriter) -> Self:
        """This destination, with its paths and functions passed through ``rewriter``."""

    def location(self) -> str:
        """The absolute path or URL, without credentials, or ``""`` if it has none."""
        return ""

    @property
    def appends(self) -> bool:
        """It adds rows, once for each job id, so a run that is to replace them needs that id."""
        return False

    def encoding(self) -> object:
        """All that decides the bytes of its parts, if its writers have ``copy_to``."""
        return None

    def holds(self, other: Destination) -> bool:
        """Whether ``other`` writes to this destination, or inside it."""
        return False

    def earlier_slots(self, job_id: str) -> int | None:
        """``SetupRequest.slots`` of this job id's last run here. Changes nothing, never raises."""
        return None

    @abstractmethod
    def set_up_job(self, request: SetupRequest) -> Committer:
        """Run by the submitter before any work. Raises ``OutputError`` to refuse."""
