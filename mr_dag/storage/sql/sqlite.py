"""SQLite, through Python's own driver."""

import os
import re
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import quote
from uuid import UUID

import pyarrow as pa
import xxhash

from mr_dag.storage.sql.database import Database, listed
from mr_dag.storage.sql.uri import SQLITE

#: The seconds for which a statement waits for another connection's lock.
LOCK_WAIT = 600.0
#: SQLite stores only numbers, text and bytes. These declared types say what such a value stands
#: for. A name with TEXT in it keeps SQLite from turning "1.10" into a float.
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "BOOLEAN": {0: False, 1: True}.__getitem__,
    "DATE": date.fromisoformat,
    "TIME": time.fromisoformat,
    "TIMESTAMP": datetime.fromisoformat,
    "DATETIME": datetime.fromisoformat,
    "MICROSECONDS_INTEGER": lambda count: timedelta(microseconds=count),
    "DECIMAL_TEXT": Decimal,
    "UUID_TEXT": UUID,
}
#: A function takes at most 127 arguments.
_HASHED_AT_ONCE = 100


def stored(value: Any) -> Any:
    """A value as SQLite holds it. Times are in the form that its own functions give."""
    if isinstance(value, datetime):
        return value.isoformat(" ")
    if isinstance(value, timedelta):
        return value // timedelta(microseconds=1)
    if isinstance(value, Decimal):
        return format(value, "f")
    return str(value) if isinstance(value, date | time | UUID) else value


class Sqlite(Database):
    Failure = sqlite3.Error

    def __init__(self, uri: str, create: bool) -> None:
        super().__init__(uri, create)
        self.path = uri.removeprefix(SQLITE)
        name = f"file://{quote(self.path)}?mode={'rwc' if create else 'rw'}"
        self.connection = sqlite3.connect(name, timeout=LOCK_WAIT, isolation_level=None, uri=True)
        self.connection.create_function("mr_dag_hash", -1, _hash, deterministic=True)

    @staticmethod
    def may_pass(failure: Exception) -> bool:
        code = getattr(failure, "sqlite_errorcode", 0) & 0xFF
        return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL)

    def close(self) -> None:
        self.connection.close()

    def execute(self, statement: str, *values: Any) -> Any:
        named = {str(number): stored(value) for number, value in enumerate(values, 1)}
        return self.connection.execute(statement, named)

    def begin_reading(self, snapshot: str | None = None) -> bool:
        self.execute("pragma query_only = true")
        self.execute("begin")
        return False

    def describe(self, query: str, values: Sequence[Any]) -> pa.Schema:
        # Only a view tells the declared types of a query's columns, and it takes no bound values.
        self.execute("pragma query_only = false")
        self.execute("create temp view mr_dag_query as " + re.sub(r"(?<!\w)\$\d+", "null", query))
        self.execute("pragma query_only = true")
        declared = self.rows("select upper(type) from pragma_table_info('mr_dag_query')")
        # A subquery calls the second of two columns "a" by the name "a:1".
        found = self.execute(f"select * from ({query}\n) limit 0", *values).description
        names = [column[0] for column in found]
        names = [n.removesuffix(":1") if n.removesuffix(":1") in names else n for n in names]
        return pa.schema(
            pa.field(name, pa.null(), metadata={"declared": kind})
            for name, (kind,) in zip(names, declared, strict=True)
        )

    def tables_read(self, query: str, values: Sequence[Any]) -> list[str]:
        names = set()

        def note(action: int, table: str | None, *_: str | None) -> int:
            if action == sqlite3.SQLITE_READ and table:
                names.add(table)
            return sqlite3.SQLITE_OK

        self.connection.set_authorizer(note)
        self.execute(f"explain {query}", *values).close()
        self.connection.set_authorizer(None)
        return [self.mark([name]) for name in sorted(names)]

    def mark(self, names: Sequence[str]) -> str:
        return f"{SQLITE}{os.path.realpath(self.path)}#{names[-1].encode().lower().decode()}"

    def stream(self, query: str, values: Sequence[Any]) -> Any:
        return self.execute(query, *values)

    def row_hash(self, schema: pa.Schema) -> str:
        return hash_of(schema.names)

    def decode(self, rows: list[dict[str, Any]], schema: pa.Schema) -> None:
        for field in schema:
            if decoder := _DECODERS.get(field.metadata[b"declared"].decode()):
                name = field.name
                for row in rows:
                    # Any column may hold any value. One of another form stays as it is.
                    with suppress(ValueError, TypeError, KeyError, ArithmeticError, AttributeError):
                        row[name] = decoder(row[name])


def hash_of(columns: Sequence[str]) -> str:
    first, rest = listed(columns[:_HASHED_AT_ONCE]), columns[_HASHED_AT_ONCE:]
    return f"mr_dag_hash({first}, {hash_of(rest) if rest else 0})"


def _hash(*values: Any) -> int:
    """32 bits, so that the sum of two billion fits in SQLite's integers."""
    return xxhash.xxh32_intdigest(repr(values).encode())
