"""PostgreSQL, through psycopg."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import TextLoader

from mr_dag.storage.sql.database import Database, quoted

_ARROW = {
    **{"bool": pa.bool_(), "int2": pa.int16(), "int4": pa.int32(), "int8": pa.int64()},
    **{"float4": pa.float32(), "float8": pa.float64(), "bytea": pa.binary()},
    **{"date": pa.date32(), "time": pa.time64("us"), "interval": pa.duration("us")},
    **{"timestamp": pa.timestamp("us"), "timestamptz": pa.timestamp("us", "UTC")},
    **{"numeric": pa.null(), "uuid": pa.null(), "oid": pa.int64()},
}
#: The text of a value must not depend on the settings of a server or a role.
_SETTINGS = """
    set timezone = 'UTC'; set datestyle = 'ISO'; set intervalstyle = 'postgres';
    set extra_float_digits = 3; set bytea_output = 'hex'; set cursor_tuple_fraction = 1;
    set default_transaction_isolation = 'read committed'
"""
_DEFAULTS = {"connect_timeout": 30, "keepalives_idle": 60, "application_name": "mr_dag"}
_READ_ONLY = "begin isolation level repeatable read, read only"


class _RealLoader(Loader):
    """Gives the exact value of a ``real``, as Parquet does, so that a sink can keep its type."""

    def load(self, data: Buffer) -> float:
        return float(np.float32(float(bytes(data))))


class Postgres(Database):
    Failure = psycopg.Error

    def __init__(self, uri: str, create: bool) -> None:
        super().__init__(uri, create)
        options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(uri) | {"client_encoding": "UTF8"}
        self.connection = psycopg.connect(
            autocommit=True, cursor_factory=psycopg.RawCursor, prepare_threshold=None, **options
        )
        self.execute(_SETTINGS)
        self.connection.adapters.register_loader("float4", _RealLoader)
        for kind in psycopg.adapters.types:
            if kind.name not in _ARROW:  # JSON, addresses, ranges and the like are read as text.
                self.connection.adapters.register_loader(kind.oid, TextLoader)

    @staticmethod
    def may_pass(failure: Exception) -> bool:
        return isinstance(
            failure, psycopg.OperationalError | psycopg.errors.IdleInTransactionSessionTimeout
        )

    def close(self) -> None:
        self.connection.close()

    def execute(self, statement: str, *values: Any) -> Any:
        # Bytes come twice as fast in binary, which a string of several statements cannot ask for.
        return self.connection.execute(statement, values or None, binary=bool(values))

    def begin_reading(self, snapshot: str | None = None) -> bool:
        self.execute(_READ_ONLY)
        if snapshot is None:
            return False
        try:
            # This statement takes no bound values.
            self.execute(f"set transaction snapshot {psycopg.sql.quote(snapshot)}")
        except psycopg.errors.InvalidParameterValue, psycopg.errors.UndefinedObject:
            self.execute(f"rollback; {_READ_ONLY}")  # The connection that exported it has ended.
            return False
        return True

    def export_snapshot(self) -> str:
        self.begin_reading()
        return str(self.rows("select pg_export_snapshot()")[0][0])

    def describe(self, query: str, values: Sequence[Any]) -> pa.Schema:
        with self.stream(query, values) as cursor:
            return pa.schema((each.name, _arrow_type(each)) for each in cursor.description or ())

    def tables_read(self, query: str, values: Sequence[Any]) -> list[str]:
        # Planning the query has locked them until the transaction ends.
        locked = "select relation from pg_locks where pid = pg_backend_pid()"
        return self._marks(f"relkind in ('r', 'p') and oid in ({locked})")

    def mark(self, names: Sequence[str]) -> str:
        return "".join(self._marks("oid = to_regclass($1)", quoted(*names)))

    def _marks(self, condition: str, *values: Any) -> list[str]:
        found = self.rows(
            "select concat_ws('/', 'postgresql', pg_postmaster_start_time(), current_database(), "
            f"coalesce(pg_partition_root(oid)::oid, oid)) from pg_class where {condition}",
            *values,
        )
        return [mark for (mark,) in found]

    def stream(self, query: str, values: Sequence[Any]) -> Any:
        return psycopg.RawServerCursor(self.connection, "mr_dag").execute(query, values or None)

    def row_hash(self, schema: pa.Schema) -> str:
        # Some types that are read as text, JSON among them, have no hash function.
        texts = (pa.string(), pa.list_(pa.string()))
        values = (quoted(f.name) + '::text collate "C"' * (f.type in texts) for f in schema)
        # A row's hash is linear in its values, so sums of those alone would miss a swap.
        return f"hashint8extended(hash_record_extended(row({', '.join(values)}), 0), 0)"

    def bound(self, column: str) -> str:
        return f"{quoted(column)}::text"  # A bound str takes the type of what it is compared with.


def _arrow_type(column: psycopg.Column) -> pa.DataType:
    known = psycopg.adapters.types.get(column.type_code)
    kind = _ARROW.get(known.name, pa.string()) if known else pa.string()
    if known and known.name == "numeric":
        digits, scale = column.precision or 0, column.scale or 0
        if 0 <= scale <= digits and 0 < digits <= 38:
            kind = pa.decimal128(digits, scale)
    is_array = known and known.array_oid == column.type_code
    return pa.list_(kind) if is_array and kind != pa.null() else kind
