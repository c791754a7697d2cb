"""Make the launcher's Airflow wait for SQLite's write lock, where it would fail for want of it.

A backfill opens a savepoint, reads, and then writes. If another process has written in between,
SQLite refuses at once, whatever the timeout. So a savepoint takes the lock before it reads.
"""

import sqlite3
from typing import Any


class _Cursor(sqlite3.Cursor):
    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        if sql.startswith("SAVEPOINT") and not self.connection.in_transaction:
            super().execute("BEGIN IMMEDIATE")
        return super().execute(sql, parameters)


class _Connection(sqlite3.Connection):
    def cursor(self, factory: Any = _Cursor) -> Any:
        return super().cursor(factory)


#: For Airflow's ``[database] sql_alchemy_connect_args``.
CONNECT_ARGS = {"factory": _Connection}
