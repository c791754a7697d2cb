"""Write a table of SQLite.

Rows are staged in a file of their own. In the database itself, a task that reads one table would
wait for ever for its own lock.
"""

import glob
import os
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from typing import Any

import pyarrow as pa
from pyarrow import types

from mr_dag.errors import OutputError
from mr_dag.output.formats.buffers import is_binary, is_string
from mr_dag.output.sql import staging
from mr_dag.output.sql.table import Receipt, Table
from mr_dag.records import compute as pc
from mr_dag.records.to_python import to_list
from mr_dag.storage.sql.database import Database, listed
from mr_dag.storage.sql.sqlite import Sqlite, hash_of, stored
from mr_dag.storage.sql.uri import SQLITE

#: ``storage/sql/sqlite.py`` reads the values back by these names.
_AS_THEY_ARE = {
    types.is_boolean: "BOOLEAN",
    types.is_integer: "INTEGER",
    types.is_floating: "REAL",
    is_string: "TEXT",
    is_binary: "BLOB",
}
_CONVERTED = {
    types.is_date: "DATE",
    types.is_time: "TIME",
    types.is_timestamp: "TIMESTAMP",
    types.is_duration: "MICROSECONDS_INTEGER",
    types.is_decimal: "DECIMAL_TEXT",
    pa.uuid().equals: "UUID_TEXT",
    pa.json_().equals: "JSON_TEXT",
}
_ROWS_AT_ONCE = 8192


class SqliteTable(Table):
    has_arrays = False
    database: Sqlite

    def __init__(self, database: Database, names: tuple[str, ...]) -> None:
        if len(names) > 1:
            raise OutputError(
                f"SQLite has no schemas; for a name with a dot, pass table=({'.'.join(names)!r},)"
            )
        super().__init__(database, names)

    def _canonical(self, name: str) -> str:
        return name.encode().lower().decode()  # SQLite ignores the case of ASCII letters only.

    def locked(self, end: str = "commit") -> Any:
        return self.database.transaction("begin immediate", end)

    def rehearsing(self) -> Any:
        return self.locked("rollback")

    def create_once(self, name: str, definition: str) -> None:
        with self.locked():
            self.database.execute(f"create table if not exists {self.beside(name)} {definition}")

    def column_types(self) -> dict[str, str] | None:
        select = "select name, upper(type) from pragma_table_info($1)"
        return dict(self.database.rows(select, *self.names)) or None

    def type_for(self, kind: pa.DataType) -> str:
        for test, name in (_AS_THEY_ARE | _CONVERTED).items():
            if test(kind):
                return name
        raise OutputError(f"SQLite has no type for {kind}; convert that column")

    def load(self, sql: str, names: Sequence[str], batches: Iterable[pa.Table]) -> int:
        # OR ABORT overrides a column's ON CONFLICT, which would drop or replace rows silently.
        insert = (
            f"insert or abort into {sql} ({listed(names)}) values ({','.join('?' * len(names))})"
        )
        count = 0
        for rows in batches:
            for piece in rows.to_batches(_ROWS_AT_ONCE):
                columns = map(_values, names, piece.columns, strict=True)
                self.database.connection.executemany(insert, zip(*columns, strict=True))
                count += len(piece)
        return count

    def _has_row_numbers(self) -> bool:
        """Whether ``_rowid_`` numbers the rows."""
        (without,) = self.database.rows("select wr from pragma_table_list($1)", *self.names)[0]
        return not without and "_rowid_" not in map(str.lower, self.column_types() or ())

    def _last_row(self) -> int:
        return int(self.database.rows(f"select coalesce(max(_rowid_), 0) from {self.sql}")[0][0])

    def _checksum(self, names: Sequence[str], after: int, last: int) -> list[int]:
        select = f"select count(*), sum({hash_of(names)}) from {self.sql}"
        found = self.database.rows(f"{select} where _rowid_ > $1 and _rowid_ <= $2", after, last)
        return list(found[0])

    def append(self, names: Sequence[str], batches: Iterable[pa.Table]) -> Receipt:
        """New rows get the next numbers, unless the user's key sets them. VACUUM may renumber."""
        if not self._has_row_numbers():
            self.load(self.sql, names, batches)
            return []
        after = self._last_row()
        count = self.load(self.sql, names, batches)
        columns, last = list(self.column_types() or ()), self._last_row()
        checksum = self._checksum(columns, after, last)
        return [columns, after, last, checksum] if checksum[0] == count else []

    def find(self, receipt: Receipt) -> tuple[str, list[Any]] | None:
        names, after, last, checksum = receipt
        if self._has_row_numbers() and self._checksum(names, after, last) == checksum:
            return "_rowid_ > $1 and _rowid_ <= $2", [after, last]
        return None

    def _file(self, name: str) -> str:
        return f"{os.path.realpath(self.database.path)}-{name}"

    def stagings(self) -> list[str]:
        files = glob.glob(glob.escape(self._file(self.staging_prefix)) + "[0-9a-f]" * 16)
        return [file.removeprefix(self._file("")) for file in files]

    def create_staging(self, name: str) -> None:
        uri, table = self.staging_address(name)
        with closing(Sqlite(uri, create=True)) as database:
            database.execute(f"create table {table} {staging.DEFINITION}")

    def drop_staging(self, name: str) -> None:
        for ending in ("-journal", ""):
            with suppress(FileNotFoundError):
                os.remove(self._file(name) + ending)

    def staging_address(self, name: str) -> tuple[str, str]:
        return SQLITE + self._file(name), "chunks"


def _values(name: str, column: pa.Array) -> list[Any]:
    kind = column.type
    if types.is_floating(kind) and pc.any(pc.is_nan(column)).as_py():
        raise OutputError(
            f"the column {name!r} holds NaN, which SQLite lacks; replace it with None"
        )
    if kind == pa.uint64() and (pc.max(column).as_py() or 0) >= 2**63:
        raise OutputError(f"the column {name!r} holds an integer past SQLite's 63 bits; use str")
    values = to_list(column)
    return values if any(test(kind) for test in _AS_THEY_ARE) else list(map(stored, values))
