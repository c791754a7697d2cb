"""Where a job's rows wait for its commit: one table of compressed Arrow chunks.

The rows themselves are inserted only once, and an attempt needs no table of its own.
"""

from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import pyarrow as pa

from mr_dag.errors import OutputError
from mr_dag.output.formats.parquet.casts import fit
from mr_dag.output.sql.columns import Columns
from mr_dag.storage.sql.database import Database
from mr_dag.storage.sql.uri import connect

DEFINITION = "(part text, number integer, data bytea not null, primary key (part, number))"
_CHECKPOINT = "checkpoint"


@dataclass(frozen=True)
class Part:
    """What one attempt has staged."""

    name: str
    chunks: int
    columns: Columns


@dataclass(frozen=True)
class Staging:
    uri: str = field(repr=False)
    sql: str

    def _connect(self) -> AbstractContextManager[Database]:
        return connect(
            self.uri, OutputError, "use the staged rows, which a later run may have taken"
        )

    def _put(self, part: str, number: int, data: bytes) -> None:
        with self._connect() as database:
            database.execute(
                f"insert into {self.sql} values ($1, $2, $3) "
                "on conflict (part, number) do update set data = excluded.data",
                *(part, number, data),
            )

    def _get(self, database: Database, part: str, number: int) -> bytes | None:
        select = f"select data from {self.sql} where part = $1 and number = $2"
        return next((data for (data,) in database.rows(select, part, number)), None)

    def write(self, part: str, number: int, rows: pa.Table) -> None:
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_stream(sink, rows.schema, options=options) as stream:
            stream.write_table(rows)
        self._put(part, number, sink.getvalue().to_pybytes())

    def read(self, parts: Iterable[Part], schema: pa.Schema) -> Generator[pa.Table]:
        with self._connect() as database:
            for part in parts:
                for number in range(part.chunks):
                    if (data := self._get(database, part.name, number)) is None:
                        raise OutputError(f"staged rows are missing from {self.sql}; run again")
                    yield fit(pa.ipc.open_stream(data).read_all(), schema)

    def save_checkpoint(self, checkpoint: bytes) -> None:
        self._put(_CHECKPOINT, 0, checkpoint)

    def checkpoint(self) -> bytes | None:
        with self._connect() as database:
            return self._get(database, _CHECKPOINT, 0)
