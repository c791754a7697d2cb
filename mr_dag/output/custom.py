"""Users' own sinks, such as a database, with a commit in two phases."""

import inspect
import pickle
from abc import ABC, abstractmethod
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from mr_dag.errors import OutputError
from mr_dag.output.base import Committer, Destination, PartWriter, SetupRequest
from mr_dag.records.snapshot import snapshot

if TYPE_CHECKING:
    from mr_dag.protocol.rewriting import Rewriter
    from mr_dag.protocol.status import Outcome


class Sink(ABC):
    """Where ``Dataset.write`` sends records.

    A task may be attempted several times, even at once. So each attempt stages its records under
    a name of its own, and ``commit`` publishes those of the winners. These methods run on
    workers, in different processes, so they share nothing through the sink's attributes.
    """

    @abstractmethod
    def open(self, name: str) -> Any:
        """Begin an attempt, and return its writer.

        ``name`` is ``<job id>-<epoch>-<task>-<attempt>``. The writer has ``write(records)``,
        which takes a list, and ``close()``, whose result goes to ``commit``. If it has
        ``discard()``, that is called when the attempt fails.
        """

    @abstractmethod
    def commit(self, job_id: str, results: list[Any]) -> None:
        """Publish the winners, given in task order. It is called again if its worker dies.

        If it has a parameter ``epoch``, it can compare that with the one that ``claim_epoch`` has
        stored, in the transaction that publishes. So can ``abort``.
        """

    def abort(self, job_id: str) -> None:  # noqa: B027
        """Remove what a failed or cancelled job has staged."""

    def claim_epoch(self, job_id: str, epoch: int) -> int:
        """Store ``epoch`` for the job unless a higher one is stored, and return the higher.

        Define it to keep a run of this job id from committing, or aborting, once a later run has
        begun. It is called where the job is submitted, and before each of the other methods.
        """
        return epoch


@dataclass(frozen=True)
class SinkDestination(Destination):
    sink: Sink

    def __post_init__(self) -> None:
        if not isinstance(self.sink, Sink):
            raise OutputError(f"write() takes an mr.Sink, not a {type(self.sink).__name__}")

    def describe(self) -> str:
        return f"write({type(self.sink).__name__})"

    def rewritten(self, rewriter: Rewriter) -> Self:
        return replace(self, sink=rewriter.function(self.sink))

    def set_up_job(self, request: SetupRequest) -> Committer:
        # Two outputs may stage in one database, and must not take each other's parts.
        job_id = f"{request.job_id}.{request.output}" if request.output else request.job_id
        epoch = request.epoch
        if (latest := _claim(self.sink, job_id, epoch)) > epoch:  # An earlier clock was ahead.
            epoch = latest + 1
            _claim(self.sink, job_id, epoch)
        return _SinkCommitter(self.sink, job_id, epoch)


def _claim(sink: Sink, job_id: str, epoch: int) -> int:
    latest = sink.claim_epoch(job_id, epoch)
    if not isinstance(latest, int) or latest < epoch:
        raise OutputError(
            f"{type(sink).__name__}.claim_epoch gave {latest!r:.100} for the epoch {epoch}. It "
            "must return the highest epoch that it has stored, as an int of 64 bits."
        )
    return latest


@dataclass
class _SinkCommitter(Committer):
    sink: Sink
    job_id: str
    epoch: int

    def open(self, task: int, attempt: int) -> PartWriter:
        self._check_epoch()
        return _SinkWriter(self.sink.open(f"{self.job_id}-{self.epoch}-{task}-{attempt}"))

    def prepare(self, outcome: Outcome) -> None:
        self._check_epoch()

    def commit(self, outcome: Outcome) -> list[str]:
        self._check_epoch()
        self._call(self.sink.commit, [pickle.loads(result) for result in outcome.results])
        return []

    def abort(self) -> None:
        if self._is_latest():  # Otherwise it would remove what the later run has staged.
            self._call(self.sink.abort)

    def _is_latest(self) -> bool:
        return _claim(self.sink, self.job_id, self.epoch) == self.epoch

    def _check_epoch(self) -> None:
        if not self._is_latest():
            raise OutputError(
                f"epoch {self.epoch} of the job {self.job_id} cannot write to "
                f"{type(self.sink).__name__}: a later run has taken its place"
            )

    def _call(self, method: Callable[..., object], *arguments: Any) -> None:
        signature = inspect.signature(method, annotation_format=Format.STRING)
        wants_epoch = "epoch" in signature.parameters
        method(self.job_id, *arguments, **({"epoch": self.epoch} if wants_epoch else {}))


class _SinkWriter(PartWriter):
    plain = str

    def __init__(self, writer: Any) -> None:
        for method in ("write", "close", "discard"):
            if inspect.iscoroutinefunction(getattr(writer, method, None)):
                raise OutputError(
                    f"{type(writer).__name__}.{method} is an async def, which nothing would await. "
                    "Make it a plain def that calls asyncio.run"
                )
        self._writer = writer

    def capture(self, record: Any) -> Any:
        return snapshot(record, usable=True)

    def write(self, captured: list[Any]) -> None:
        if captured:
            self._writer.write(captured[:])  # The sink may keep the list.

    def write_column(self, column: Any) -> None:
        self.write(column.to_pylist())

    def close(self) -> bytes:
        import cloudpickle

        return bytes(cloudpickle.dumps(self._writer.close()))

    def discard(self) -> None:
        if hasattr(self._writer, "discard"):
            self._writer.discard()
