"""What a commit does to a table, and what each kind of database must do for it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import pyarrow as pa
import xxhash

from mr_dag.errors import OutputError
from mr_dag.output.sql.columns import Columns
from mr_dag.storage.sql.database import Database, listed, quoted

#: Tells which rows one commit has added. It is stored as JSON.
Receipt = list[Any]
#: The names of the temporary table of a merge, and of the ledger.
_NEW, LEDGER = "_mr_dag_new", "_mr_dag_jobs"


class Table(ABC):
    """One connection's view of a table, which need not exist."""

    #: Lists are arrays here, and not JSON.
    has_arrays: ClassVar[bool]
    #: What lets an INSERT give values to a column that generates its own.
    overriding: ClassVar[str] = ""

    def __init__(self, database: Database, names: tuple[str, ...]) -> None:
        self.database = database
        self.names = names
        self.sql = quoted(*names)
        #: One spelling of the table's name, for the ledger.
        self.target = target = self._canonical(names[-1])
        #: How the names of this table's staging areas begin.
        self.staging_prefix = f"_mr_dag_{xxhash.xxh64_hexdigest(target.encode())}_"

    def _canonical(self, name: str) -> str:
        return name

    def beside(self, name: str) -> str:
        """SQL for another table of the same schema."""
        return quoted(*self.names[:-1], name)

    @abstractmethod
    def locked(self, end: str = "commit") -> AbstractContextManager[None]:
        """A transaction, during which no other job can change the table or its ledger's rows."""

    @abstractmethod
    def create_once(self, name: str, definition: str) -> None:
        """Create a table ``beside`` this one, unless another job has."""

    @abstractmethod
    def column_types(self) -> dict[str, str] | None:
        """By name, or ``None`` if the table does not exist."""

    @abstractmethod
    def type_for(self, kind: pa.DataType) -> str:
        """The type of a new column."""

    @abstractmethod
    def load(self, sql: str, names: Sequence[str], batches: Iterable[pa.Table]) -> int:
        """Insert into this table or another, and return the number of rows."""

    @abstractmethod
    def append(self, names: Sequence[str], batches: Iterable[pa.Table]) -> Receipt: ...

    @abstractmethod
    def find(self, receipt: Receipt) -> tuple[str, list[Any]] | None:
        """A condition and its values for an append's rows, if all are there and unchanged."""

    def exclude_writers(self) -> None:  # noqa: B027
        """Keep other programs from changing the table until the transaction ends."""

    def check_deletable(self) -> None:  # noqa: B027
        """Refuse if deleting rows here would change another table."""

    @abstractmethod
    def rehearsing(self) -> AbstractContextManager[None]:
        """``locked``, but rolled back. It raises what a commit would raise."""

    @abstractmethod
    def stagings(self) -> list[str]:
        """The names of this table's staging areas that exist."""

    @abstractmethod
    def create_staging(self, name: str) -> None: ...

    @abstractmethod
    def drop_staging(self, name: str) -> None: ...

    @abstractmethod
    def staging_address(self, name: str) -> tuple[str, str]:
        """The URI of a staging area's database, and SQL for its table."""

    def is_empty(self) -> bool:
        return not self.database.rows(f"select 1 from {self.sql} limit 1")

    def create(self, columns: Columns, key: Sequence[str]) -> None:
        parts = [f"{quoted(field.name)} {self.type_for(field.type)}" for field in columns.declared]
        parts += [f"primary key ({listed(key)})"] * bool(key)
        self.database.execute(f"create table {self.sql} ({', '.join(parts)})")

    def delete(self, condition: str = "true", values: Sequence[Any] = ()) -> None:
        """Unlike TRUNCATE, this lets others read the old rows until the commit."""
        self.database.execute(f"delete from {self.sql} where {condition}", *values)

    def merge(self, names: Sequence[str], batches: Iterable[pa.Table], key: Sequence[str]) -> None:
        """Update or insert. Unlike ON CONFLICT, this needs no unique index on the key."""
        execute, columns, keys = self.database.execute, listed(names), listed(key)
        execute(f"create temp table {_NEW} as select {columns} from {self.sql} limit 0")
        self.load(_NEW, names, batches)
        execute(f"analyze {_NEW}")
        null = " or ".join(f"{quoted(name)} is null" for name in key)
        bad = f"select {keys} from {_NEW} group by {keys} having count(*) > 1 or {null} limit 1"
        for values in self.database.rows(bad):
            found = dict(zip(key, values, strict=True))
            raise OutputError(
                f"the key {found!r:.200} holds a null, so it would match no row; filter such rows"
                if None in values
                else f"several rows have the key {found!r:.200}; keep one, as with distinct(key=)"
            )
        same = " and ".join(f"kept.{name} = {_NEW}.{name}" for name in map(quoted, key))
        others = [quoted(name) for name in names if name not in key]
        if changes := ", ".join(f"{name} = {_NEW}.{name}" for name in others):
            execute(f"update {self.sql} as kept set {changes} from {_NEW} where {same}")
        # SQLite makes an index for a join, but would scan the table for each NOT EXISTS.
        execute(
            f"insert into {self.sql} ({columns}) {self.overriding} select {_NEW}.* from {_NEW} "
            f"left join {self.sql} as kept on {same} where kept.{quoted(key[0])} is null"
        )
