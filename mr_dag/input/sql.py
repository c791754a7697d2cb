"""Read the rows of an SQL query, in one statement or in ranges of one column.

One statement sees one moment of the database. Ranges are read at different times, and a row that
moved between them would be lost or doubled. So they share PostgreSQL's snapshot while the submitter
holds it, and without it each range must still have the checksum that it had at planning.
"""

import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import repeat
from math import ceil
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

from mr_dag.errors import InputError
from mr_dag.input.base import Block, ListBlock, Reader, Reading
from mr_dag.input.items import Numbered
from mr_dag.input.limits import block_size
from mr_dag.protocol.planning import ClusterInfo, Split
from mr_dag.protocol.rewriting import Rewriter
from mr_dag.records.object_sizes import size_of
from mr_dag.storage.paths import redacted
from mr_dag.storage.sql import uri as uris
from mr_dag.storage.sql.database import Database, quoted

if TYPE_CHECKING:
    import pyarrow as pa

ROWS_A_SPLIT = 1_000_000
MOST_SPLITS = 500
#: The planner sizes the shuffle by bytes, which a database does not tell.
_BYTES_A_VALUE = 16


class _Range(NamedTuple):
    #: The rows have ``above < split_on <= up_to``. If both are ``None``, ``split_on`` is null.
    above: Any
    up_to: Any
    rows: int
    checksum: int


class _Piece(NamedTuple):
    uri: str
    schema: pa.Schema
    #: ``None`` stands for the whole query.
    range: _Range | None
    #: Nothing tells whether a whole query gives what it gave before, so no two reads are equal.
    nonce: str = ""


class _Snapshot(str):
    """The name of a snapshot, whose connection stays open for as long as the job's plan lives."""

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


@dataclass(frozen=True)
class _QuerySplit(Split):
    #: It is not in ``data``, since the same rows in another snapshot are the same input.
    snapshot: str | None = None
    #: From ``Database.tables_read``.
    tables: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class SqlReader(Reader):
    query: str
    uri: str = field(repr=False)
    split_on: str | None = None
    params: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        uris.check(self.uri, "read_sql")

    def describe(self) -> str:
        query = " ".join(self.query.split())
        return f"read_sql({query[:60]}{'...' * (len(query) > 60)}, {redacted(self.uri)})"

    def rewritten(self, rewriter: Rewriter) -> Self:
        return replace(
            self,
            query=rewriter.parameter("read_sql.query", self.query),
            uri=uris.rewritten(self.uri, "input", rewriter),
            params=tuple(rewriter.parameter("read_sql.params", value) for value in self.params),
        )

    def files(self, splits: Sequence[Split]) -> list[str]:
        return list(cast(_QuerySplit, splits[0]).tables)

    def schema(self, splits: Sequence[Split]) -> pa.Schema:
        return splits[0].data.schema

    @property
    def _statement(self) -> str:
        return self.query.rstrip("; \t\r\n")

    @property
    def _subquery(self) -> str:
        return f"({self._statement}\n) as query"  # The line break ends a comment.

    def plan(self, cluster: ClusterInfo) -> list[Split]:
        uri = uris.absolute(self.uri)
        name = redacted(uri)
        with ExitStack() as holder, uris.connect_once(uri, InputError, f"read {name}") as database:
            uris.check_shared(uri, cluster, InputError)
            snapshot = None
            if self.split_on is not None:
                # A connection of its own, which holds no lock on any table.
                exporter = holder.enter_context(closing(type(database)(uri, False)))
                snapshot = exporter.export_snapshot()
            database.begin_reading(snapshot)
            schema = database.describe(self._statement, self.params)
            self._check_columns(schema.names)
            tables = tuple(database.tables_read(self._statement, self.params))
            if self.split_on is None:
                whole = _Piece(uri, schema, None, uuid.uuid4().hex)
                return [_QuerySplit(whole, label=name, tables=tables)]
            ranges = self._ranges(database, schema, self.split_on, cluster.slots)
            if snapshot:
                snapshot = _Snapshot(snapshot)
                weakref.finalize(snapshot, holder.pop_all().close)
        return [
            _QuerySplit(
                _Piece(uri, schema, each),
                each.rows * len(schema) * _BYTES_A_VALUE,
                label=f"{name}, range {number} of {self.split_on}",
                snapshot=snapshot,
                tables=tables,
            )
            for number, each in enumerate(ranges)
        ]

    def _check_columns(self, names: list[str]) -> None:
        if len(set(names)) < len(names) or not names:
            raise InputError(f"the query's columns are {names}; give each its own name with AS")
        if self.split_on not in (None, *names):
            raise InputError(f"split_on={self.split_on!r} is not among the query's columns {names}")

    def _ranges(self, database: Database, schema: pa.Schema, on: str, slots: int) -> list[_Range]:
        """Ranges of about equal numbers of rows, and the nulls. None of them is empty."""
        column, values, source = quoted(on), self.params, self._subquery
        ((count,),) = database.rows(f"select count({column}) from {source}", *values)
        step = ceil(count / min(max(slots, ceil(count / ROWS_A_SPLIT)), MOST_SPLITS)) or 1
        number, first = quoted(f"{on[:1]} number"), len(values) + 1
        found = database.rows(
            f"select {database.bound(on)} from ("
            f"  select {column}, row_number() over (order by {column}) as {number}"
            f"  from {source} where {column} is not null"
            f") as numbered where {number} % ${first} = 0 or {number} = ${first + 1} "
            f"order by {number}",
            *values,
            step,
            count,
        )
        bounds = [bound for (bound,) in found]
        cases = "".join(f" when {column} <= ${first + n} then {n}" for n in range(len(bounds)))
        sums = database.rows(
            f"select case when {column} is null then {len(bounds)}{cases} end, "
            f"count(*), sum({database.row_hash(schema)}) from {source} group by 1 order by 1",
            *values,
            *bounds,
        )
        if any(index is None for index, _, _ in sums):
            raise self._changed("the query")
        edges = [*zip([None, *bounds], bounds, strict=False), (None, None)]
        ranges = [_Range(*edges[index], rows, int(checksum)) for index, rows, checksum in sums]
        return ranges or [_Range(None, None, 0, 0)]

    def blocks(self, split: Split, reading: Reading, columnar: bool) -> Iterator[Block]:
        uri, schema, wanted, _ = split.data
        names, first, count, checksum = schema.names, 0, 16, 0
        with uris.connect(uri, InputError, f"read {split.label}") as database:
            database.begin_reading(getattr(split, "snapshot", None))
            with closing(database.stream(*self._select(database, schema, wanted))) as cursor:
                while rows := cursor.fetchmany(count):
                    # A range's rows end with their hash, which ``zip`` leaves out.
                    records = list(map(dict, map(zip, repeat(names), rows)))
                    database.decode(records, schema)
                    block = _RowsBlock(records, Numbered(split.label, "row", first), schema=schema)
                    sample = rows[:: len(rows) // 16 or 1]
                    block.content = sum(map(size_of, sample)) * len(rows) // len(sample)
                    if wanted:
                        checksum += sum(row[-1] for row in rows)
                        block.size = split.size * len(rows) // (wanted.rows or 1)
                    first += len(rows)
                    fitting = block_size(columnar) * len(rows) // (block.content or 1)
                    count = max(1, min(count * 4, fitting))
                    yield block
        if wanted and (first, checksum) != (wanted.rows, wanted.checksum):
            raise self._changed(split.label)

    def _select(
        self, database: Database, schema: pa.Schema, wanted: _Range | None
    ) -> tuple[str, list[Any]]:
        values = list(self.params)
        if wanted is None or self.split_on is None:
            return self._statement, values
        column, tests = quoted(self.split_on), []
        for operator, bound in ((">", wanted.above), ("<=", wanted.up_to)):
            if bound is not None:
                values.append(bound)
                tests.append(f"{column} {operator} ${len(values)}")
        where = " and ".join(tests) or f"{column} is null"
        select = f"select *, {database.row_hash(schema)} from {self._subquery} where {where}"
        return f"{select} order by {schema.names.index(self.split_on) + 1}", values

    def _changed(self, what: str) -> InputError:
        return InputError(
            f"The rows of {what} changed while they were read. Run the job again; or select only "
            "rows that no longer change, without now() or random(); or leave out split_on, so "
            "that one statement reads them all."
        )


@dataclass(eq=False, kw_only=True)
class _RowsBlock(ListBlock):
    """Dict rows, which become an Arrow batch of the database's types if a task wants one."""

    schema: pa.Schema

    def batch(self) -> pa.RecordBatch | None:
        import pyarrow as pa

        try:
            columns = [[row[name] for row in self.items] for name in self.schema.names]
            return pa.record_batch(
                list(map(pa.array, columns, self.schema.types, strict=True)), self.schema
            )
        except pa.ArrowException, TypeError:
            return None  # As for a value in a column of the null type, or an array of arrays.

    def column(self) -> pa.Array | None:
        batch = self.batch()
        return None if batch is None else batch.to_struct_array()
