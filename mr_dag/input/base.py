"""What every input format gives to the planner and to a map task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

from mr_dag.protocol.planning import ClusterInfo, Split
from mr_dag.protocol.rewriting import Rewriter

if TYPE_CHECKING:
    import pyarrow as pa


class Position(NamedTuple):
    """Where a record lies, in words: ``Position("logs/a.txt", "line 12")``."""

    source: str
    place: str
    #: Sorts the positions of one file. Readers that report bad records set it.
    order: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.source}, {self.place}"


class Reading(Protocol):
    """What a map task offers to the reader of its split."""

    #: The task may stop after any block, so a bad record must be reported after its predecessors.
    stops_early: bool

    def bad_record(self, position: Position, text: str | bytes, reason: str) -> None:
        """Report a record that cannot be parsed. Raises unless it may be skipped."""

    def read_worker_file(self, path: str, start: int, length: int) -> tuple[bytes, int, int]:
        """Bytes of a worker-local file, from any replica, with its size and ``mtime_ns``."""

    def read_future(self, name: str) -> Any:
        """The value of a Dask future."""


class Block(ABC):
    """A run of records. A task calls one of ``records``, ``batch`` and ``column``, once."""

    #: The bytes of the split that it stands for. A split's blocks add up to about its size.
    size: int = 0
    #: About the bytes that its records take once decoded, if the reader knows.
    content: int | None = None

    @abstractmethod
    def records(self) -> list[Any]:
        """The records, as Python objects that nothing else refers to."""

    @abstractmethod
    def position(self, index: int) -> Position:
        """Where a record lies. Only errors and skips ask, so it may read the file again."""

    def batch(self) -> pa.RecordBatch | None:
        """What ``map_batches`` gets, or ``None`` to have it built from the records."""
        return None

    def column(self) -> pa.Array | None:
        """An array whose ``to_pylist()`` is the records, if that is cheaper than they are."""
        return None


class Reader(ABC):
    """A source of records. Subclasses are frozen dataclasses, and building one does no I/O."""

    #: Each record comes as ``((path, position), record)``.
    keyed: bool = False

    @abstractmethod
    def describe(self) -> str:
        """One line for the plan, such as ``read_text(logs/*.gz)``, without credentials."""

    @abstractmethod
    def plan(self, cluster: ClusterInfo) -> list[Split]:
        """List and cut the input. A split's ``data`` changes whenever its input does."""

    @abstractmethod
    def blocks(self, split: Split, reading: Reading, columnar: bool) -> Iterator[Block]:
        """Read a split. ``columnar`` says that the task wants Arrow data, so blocks are larger."""

    def files(self, splits: Sequence[Split]) -> list[str]:
        """The absolute paths or URLs that the splits read, and a mark for each table."""
        return []

    def get_version(self, splits: Sequence[Split]) -> object:
        """Cheap, primitive data that describes all of the input, and is equal in every process."""
        return len(splits)

    def schema(self, splits: Sequence[Split]) -> pa.Schema | None:
        """The columns of the rows, if the input declares their types."""
        return None

    def get_column_names(self, splits: Sequence[Split]) -> tuple[str, ...]:
        """The columns that the input declares, with or without their types."""
        schema = self.schema(splits)
        return () if schema is None else tuple(schema.names)

    def only(self, columns: Sequence[str]) -> Reader:
        """This reader, free to leave out every other column. A task calls it, after planning.

        Nothing else may change: a name that the input lacks is ignored, and the rows, their
        positions and the bad records stay the same. A reader that cannot select gives itself.
        """
        return self

    def expecting(self, columns: Sequence[str]) -> Reader:
        """This reader, told that an ``aggregate`` straight after it names these columns."""
        return self

    def stable(self) -> Reader:
        """This reader, with splits that stay as they are when the rest of the input changes."""
        return self

    def options(self) -> object:
        """What decides the records of any split, beside its ``identity``."""
        return None

    def identity(self, split: Split) -> object:
        """Data that changes whenever the split's input does, or ``None`` if that cannot be told."""
        return None

    def for_sample(self) -> Reader:
        """This reader, free to give only the first records of each split."""
        return self

    def rewritten(self, rewriter: Rewriter) -> Self:
        """This reader, with its paths, parameters and functions passed through ``rewriter``."""
        return self

    def shipped(self) -> Reader:
        """This reader as tasks get it, without what only ``plan`` needs, such as the items."""
        return self


@dataclass(eq=False)
class ListBlock(Block):
    """Records that are in memory already."""

    items: list[Any]
    locate: Callable[[int], Position]
    size: int = 0

    def __len__(self) -> int:
        return len(self.items)

    def records(self) -> list[Any]:
        return self.items

    def position(self, index: int) -> Position:
        return self.locate(index)
