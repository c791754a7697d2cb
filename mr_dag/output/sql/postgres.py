"""Write a table of PostgreSQL, with COPY."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.csv
from pyarrow import types

from mr_dag.errors import OutputError
from mr_dag.output.formats.buffers import is_binary
from mr_dag.output.sql import staging
from mr_dag.output.sql.table import Receipt, Table
from mr_dag.records import compute as pc
from mr_dag.records.nested import is_list
from mr_dag.storage.sql.database import Database, listed, quoted
from mr_dag.storage.sql.postgres import Postgres

_TYPES = {
    **{pa.bool_(): "boolean", pa.string(): "text", pa.json_(): "jsonb", pa.uuid(): "uuid"},
    **dict.fromkeys([pa.int8(), pa.uint8(), pa.int16()], "smallint"),
    **dict.fromkeys([pa.uint16(), pa.int32()], "integer"),
    **dict.fromkeys([pa.uint32(), pa.int64()], "bigint"),
    **{pa.uint64(): "numeric(20)", pa.float32(): "real", pa.float64(): "double precision"},
}
_KINDS = {
    types.is_date: "date",
    types.is_time: "time",
    types.is_duration: "interval",
    is_binary: "bytea",
}
#: PostgreSQL cuts a longer name off, without an error.
_LONGEST_NAME = 63
#: The server parses one piece while the next is encoded.
_ROWS_A_PIECE = 8192
_NO_HEADER = pyarrow.csv.WriteOptions(include_header=False, batch_size=_ROWS_A_PIECE)


class PostgresTable(Table):
    has_arrays = True
    overriding = "overriding system value"

    def __init__(self, database: Database, names: tuple[str, ...]) -> None:
        _check_lengths(names)
        if len(names) == 1:
            ((schema,),) = database.rows(
                "select coalesce((select nspname from pg_class join pg_namespace n "
                "on n.oid = relnamespace where pg_class.oid = to_regclass($1)), current_schema())",
                quoted(*names),
            )
            if schema is None:
                raise OutputError('the search path has no schema; name one, as in "public.name"')
            names = (schema, *names)
        super().__init__(database, names)

    @contextmanager
    def _holding(self, lock: str, end: str = "commit") -> Iterator[None]:
        with self.database.transaction("begin", end):
            self.database.execute("select pg_advisory_xact_lock(hashtextextended($1, 0))", lock)
            yield

    def locked(self, end: str = "commit") -> Any:
        return self._holding(self.sql, end)

    @contextmanager
    def rehearsing(self) -> Iterator[None]:
        # The rows that a foreign key needs may be those of another output of the job.
        with suppress(psycopg.errors.ForeignKeyViolation), self.locked("rollback"):
            yield
            self.database.execute("set constraints all immediate")

    def create_once(self, name: str, definition: str) -> None:
        # IF NOT EXISTS fails if two race, and asks for the right to create even so.
        with self._holding(f"create {self.beside(name)}"):
            select = "select 1 from pg_tables where schemaname = $1 and tablename = $2"
            if not self.database.rows(select, self.names[0], name):
                self.database.execute(f"create table {self.beside(name)} {definition}")

    def column_types(self) -> dict[str, str] | None:
        kind = self.database.rows(
            "select c.oid::bigint, relkind in ('r', 'p') from pg_class c join pg_namespace n "
            "on n.oid = relnamespace where nspname = $1 and relname = $2",
            *self.names,
        )
        if not kind:
            return None
        if not kind[0][1]:
            raise OutputError(f"{'.'.join(self.names)} is a view or the like; name a table")
        found = self.database.rows(
            "select attname, format_type(atttypid, null) from pg_attribute "
            "where attrelid::bigint = $1 and attnum > 0 and not attisdropped order by attnum",
            kind[0][0],
        )
        return dict(found)

    def type_for(self, kind: pa.DataType) -> str:
        if is_list(kind):
            return self.type_for(kind.value_type) + "[]"
        if types.is_timestamp(kind):
            return "timestamptz" if kind.tz else "timestamp"
        if types.is_decimal(kind):
            # 38 digits say that no source declared any. A fixed scale would round later rows.
            return f"numeric({kind.precision}, {kind.scale})" if kind.precision < 38 else "numeric"
        found = _TYPES.get(kind) or next((n for test, n in _KINDS.items() if test(kind)), None)
        if found is None:
            raise OutputError(f"PostgreSQL has no type for {kind}; convert that column")
        return found

    def load(self, sql: str, names: Sequence[str], batches: Iterable[pa.Table]) -> int:
        assert isinstance(self.database, Postgres)
        _check_lengths(names)
        cursor = self.database.connection.cursor()
        with cursor.copy(f"copy {sql} ({listed(names)}) from stdin (format csv)") as copy:
            for rows in batches:
                for piece in rows.to_batches(_ROWS_A_PIECE):
                    sink = pa.BufferOutputStream()
                    texts = pa.record_batch(list(map(_printable, piece.columns)), list(names))
                    pyarrow.csv.write_csv(texts, sink, _NO_HEADER)
                    copy.write(memoryview(sink.getvalue()))
        return cursor.rowcount

    def append(self, names: Sequence[str], batches: Iterable[pa.Table]) -> Receipt:
        """Each row carries the number of the transaction that wrote it, until it is updated."""
        count = self.load(self.sql, names, batches)
        return [self.database.rows("select pg_current_xact_id()::xid::text")[0][0], count]

    def find(self, receipt: Receipt) -> tuple[str, list[Any]] | None:
        transaction, count = receipt
        condition = "xmin = $1::text::xid"
        found = self.database.rows(
            f"select count(*) from {self.sql} where {condition}", transaction
        )
        return (condition, [transaction]) if found == [(count,)] else None

    def exclude_writers(self) -> None:
        self.database.execute(f"lock table {self.sql} in share row exclusive mode")

    def check_deletable(self) -> None:
        for (other,) in self.database.rows(
            "select conrelid::regclass::text from pg_constraint where confrelid = to_regclass($1) "
            "and conrelid <> confrelid and confdeltype in ('c', 'n', 'd')",
            self.sql,
        ):
            raise OutputError(
                f"replacing rows of {'.'.join(self.names)} would delete or change rows of {other}, "
                'through its foreign key; use mode="merge"'
            )

    def stagings(self) -> list[str]:
        found = self.database.rows(
            "select tablename from pg_tables where schemaname = $1 and starts_with(tablename, $2) "
            "and pg_has_role(tableowner, 'usage')",  # Only its owner can drop a table.
            self.names[0],
            self.staging_prefix,
        )
        return [name for (name,) in found]

    def create_staging(self, name: str) -> None:
        self.database.execute(f"create table {self.beside(name)} {staging.DEFINITION}")
        # The chunks are compressed already.
        self.database.execute(f"alter table {self.beside(name)} alter data set storage external")

    def drop_staging(self, name: str) -> None:
        self.database.execute(f"drop table {self.beside(name)}")

    def staging_address(self, name: str) -> tuple[str, str]:
        return self.database.uri, self.beside(name)


def _check_lengths(names: Sequence[str]) -> None:
    for name in names:
        if len(name.encode()) > _LONGEST_NAME:
            raise OutputError(
                f"the name {name!r} is longer than PostgreSQL's {_LONGEST_NAME} bytes"
            )


def _printable(column: pa.Array) -> pa.Array:
    """A column whose CSV is what PostgreSQL parses as its values."""
    kind = column.type
    if types.is_timestamp(kind) and kind.tz:
        # Arrow is far faster without a zone.
        naive = column.cast(pa.timestamp(kind.unit)).cast(pa.string())
        return pc.binary_join_element_wise(naive, "+00", "")
    if is_list(kind) or is_binary(kind) or types.is_duration(kind):
        return pa.array([v if v is None else _text(v) for v in column.to_pylist()], pa.string())
    return column


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "{" + ",".join(map(_element, value)) + "}"
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    if isinstance(value, timedelta):
        return f"{value.days} days {value.seconds}.{value.microseconds:06} seconds"
    return str(value)


def _element(value: Any) -> str:
    if value is None or isinstance(value, list):
        return "NULL" if value is None else _text(value)
    return '"' + _text(value).replace("\\", "\\\\").replace('"', '\\"') + '"'
