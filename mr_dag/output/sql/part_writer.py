"""Turn one attempt's records into Arrow chunks, and stage them."""

import pickle
from collections.abc import Mapping
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
from pyarrow import types

from mr_dag.errors import OutputError
from mr_dag.output.base import PartWriter
from mr_dag.output.formats.base import SourceColumns
from mr_dag.output.formats.jsonl import JsonlFormat
from mr_dag.output.formats.parquet.arrays import Row, table_of
from mr_dag.output.formats.parquet.casts import fit
from mr_dag.output.formats.parquet.source_types import canonical, typed
from mr_dag.output.formats.rows import as_row, check_names, is_missing
from mr_dag.output.sql.columns import Columns
from mr_dag.output.sql.staging import Part, Staging
from mr_dag.records.fields import fields_of
from mr_dag.records.snapshot import ATOMS

CHUNK_BYTES = 4 << 20
_ATOMS = ATOMS - {UUID}
_all_atoms = _ATOMS.issuperset


class SqlPartWriter(PartWriter):
    def __init__(
        self, staging: Staging, name: str, existing: Mapping[str, str] | None, has_arrays: bool
    ) -> None:
        """``existing`` has the types of the table's columns, if there is a table."""
        self._staging = staging
        self._name = name
        self._existing = existing
        self._has_arrays = has_arrays
        self._json_columns = {
            n for n, kind in (existing or {}).items() if kind in ("json", "jsonb")
        }
        self._to_json = JsonlFormat().encoder(()).capture
        self._source = SourceColumns(pa.schema([]), False)
        #: The first row's columns. Rows that have just these wait as tuples, which are faster.
        self._names: tuple[str, ...] = ()
        self._meanings: dict[str, pa.DataType] = {}
        self._columns = Columns()
        self._waiting: list[pa.Table] = []
        self._waiting_bytes = self._chunks = 0

    def expect(self, source: SourceColumns) -> None:
        fields = [(field.name, canonical(field.type)) for field in source.schema]
        self._source = source._replace(schema=pa.schema(fields))

    def capture(self, record: Any) -> Row:
        row = record if type(record) is dict else as_row(record, None)
        self._names = self._names or tuple(row)
        if tuple(row) == self._names and not self._json_columns:
            values = tuple(row.values())
            if _all_atoms(map(type, values)):
                return values
        return {name: self._cell(name, value) for name, value in row.items()}

    def _cell(self, name: str, value: Any) -> Any:
        if value is None or type(value) is str:
            return value
        if type(value) is list and name in self._source.schema.names:
            # Arrow gives a map as a list of pairs.
            value = dict(value) if types.is_map(self._source.schema.field(name).type) else value
        if name in self._json_columns and not is_missing(value):
            return self._json(name, value)
        return self._value(name, value)

    def _value(self, name: str, value: Any) -> Any:
        """A value that cannot change any more, and that Arrow has a plain type for."""
        if type(value) in _ATOMS:
            return value
        if isinstance(value, Enum):
            return self._value(name, value.value)
        if isinstance(value, UUID):
            self._meanings[name] = pa.uuid()
            return str(value)
        if fields_of(value) is not None:
            return self._json(name, value)
        if isinstance(value, list | tuple | set | np.ndarray):
            if not self._has_arrays:
                return self._json(name, value)
            return [self._value(name, item) for item in value]
        return bytes(value) if isinstance(value, bytearray) else value

    def _json(self, name: str, value: Any) -> str:
        self._meanings[name] = pa.json_()
        return str(self._to_json(value).decode())

    def write(self, captured: list[Row]) -> None:
        if captured:
            mixed: set[str] = set()
            self._add(table_of(captured, self._names, (), self._source.schema, mixed), mixed)

    def write_column(self, column: pa.Array) -> None:
        is_rows = types.is_struct(column.type) and not column.null_count
        if not is_rows or self._json_columns or not all(_is_flat(f.type) for f in column.type):
            super().write_column(column)
        elif len(column):
            check_names(column.type.names)
            self._add(pa.table(column.flatten(), column.type.names), set())

    def _add(self, rows: pa.Table, mixed: set[str]) -> None:
        if not rows.num_columns:
            raise OutputError("a table cannot hold rows that have no columns")
        rows = typed(rows, self._source.schema, mixed)
        if rows.schema != self._columns.seen:
            self._columns = self._columns.merged(Columns(rows.schema))
            self._columns.check(self._existing)
        self._waiting.append(rows)
        self._waiting_bytes += rows.nbytes
        if self._waiting_bytes >= CHUNK_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._waiting:
            rows = pa.concat_tables(fit(each, self._columns.seen) for each in self._waiting)
            self._staging.write(self._name, self._chunks, rows)
            self.bytes_written += self._waiting_bytes
            self._waiting, self._waiting_bytes, self._chunks = [], 0, self._chunks + 1

    def close(self) -> bytes:
        self._flush()
        schema, unchanged = self._source
        flat = pa.schema((f.name, f.type if _is_flat(f.type) else pa.null()) for f in schema)
        columns = Columns(self._columns.seen, self._meanings, SourceColumns(flat, unchanged))
        return pickle.dumps(Part(self._name, self._chunks, columns))

    def discard(self) -> None:
        pass  # The commit loads only the winners' chunks, and then drops them all.


def _is_flat(kind: pa.DataType) -> bool:
    return not kind.num_fields and not isinstance(kind, pa.BaseExtensionType)
