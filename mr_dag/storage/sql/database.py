"""One connection to a database, and what reading needs of each kind of database."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    import pyarrow as pa

Row = tuple[Any, ...]


def quoted(*names: str) -> str:
    """An identifier, or several with dots between, that the database takes letter for letter."""
    if any("\0" in name for name in names):
        raise ValueError(f"a name in a database cannot hold a NUL: {names!r}")
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names))


class Database(ABC):
    """Statements name their values ``$1``, ``$2``, ... and commit at once outside a transaction."""

    #: The base of the driver's errors.
    Failure: ClassVar[type[Exception]]

    def __init__(self, uri: str, create: bool) -> None:
        self.uri = uri

    @staticmethod
    @abstractmethod
    def may_pass(failure: Exception) -> bool:
        """Whether the same statements may succeed later."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def execute(self, statement: str, *values: Any) -> Any:
        """Returns the cursor."""

    def rows(self, statement: str, *values: Any) -> list[Row]:
        return list(self.execute(statement, *values).fetchall())

    @contextmanager
    def transaction(self, begin: str, end: str) -> Iterator[None]:
        """An error leaves it open, and closing the connection then rolls it back."""
        self.execute(begin)
        yield
        self.execute(end)

    @abstractmethod
    def begin_reading(self, snapshot: str | None = None) -> bool:
        """From now on see the database as of one moment, and change nothing in it.

        Returns whether that moment is ``snapshot``, which ``export_snapshot`` gave.
        """

    def export_snapshot(self) -> str | None:
        """A name by which others can read as of now, for as long as this connection is open."""
        return None

    @abstractmethod
    def describe(self, query: str, values: Sequence[Any]) -> pa.Schema:
        """The query's columns. One has the null type if only its values can tell its type."""

    @abstractmethod
    def tables_read(self, query: str, values: Sequence[Any]) -> list[str]:
        """``mark`` of each table that the query reads, also through views. Follows ``describe``."""

    @abstractmethod
    def mark(self, names: Sequence[str]) -> str:
        """A name for a table that is the same whichever URI leads to it."""

    @abstractmethod
    def stream(self, query: str, values: Sequence[Any]) -> Any:
        """A cursor whose ``fetchmany`` holds no more than the rows that it gives."""

    @abstractmethod
    def row_hash(self, schema: pa.Schema) -> str:
        """An expression for an integer that stands for a row of what ``describe`` has given."""

    def bound(self, column: str) -> str:
        """An expression for a column's value that compares as the value does when bound again."""
        return quoted(column)

    def decode(self, rows: list[dict[str, Any]], schema: pa.Schema) -> None:  # noqa: B027
        """Give values the types in ``schema``, where the database has stored them as others."""
