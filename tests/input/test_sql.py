"""read_sql, on a real PostgreSQL and on SQLite."""

import sys
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mr_dag as mr
from mr_dag.input import sql
from tests.airflow.driving import until
from tests.fixtures.databases import PASSWORD

QUERY = "select * from t"
ONE_SLOT = SimpleNamespace(slots=1, hosts_without=lambda path: [])


@pytest.fixture(autouse=True)
def small_splits(monkeypatch):
    monkeypatch.setattr(sql, "ROWS_A_SPLIT", 3)


def fill(db, kind, values):
    rows = ", ".join(f"({n}, {value})" for n, value in enumerate(values))
    db(f'create table t (id integer, "k""ey" {kind})', f"insert into t values {rows}")


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("bigint", [5, "null", -(2**63) + 1, 2**63 - 1, 5, 5, 5, 5, 5, 0, "null", 7]),
        ("real", [0.1, 0.2, 0.3, 0.1, "null", 1e30, -0.7, 0.30000001]),
        ("text", ["'é'", "''", "'B'", "'a'", "'it''s'", "null", "'%s'", "'$1'", "'b'"]),
        ("date", [f"'2027-01-0{n}'" for n in range(1, 10)]),
        ("uuid", [f"'a{str(UUID(int=n * 7919))[1:]}'" for n in range(9)]),
        ("integer", ["null"] * 4),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ranges_give_each_row_once_in_order(db, kind, values):
    fill(db, kind, values)
    rows = mr.read_sql(QUERY + " -- all\n;", db.uri, split_on='k"ey').collect(local=True)
    whole = mr.read_sql(QUERY, db.uri).collect(local=True)
    assert sorted(rows, key=lambda row: row["id"]) == whole
    ordered = mr.read_sql(f'{QUERY} order by "k""ey" nulls last', db.uri).collect(local=True)
    assert [row['k"ey'] for row in rows] == [row['k"ey'] for row in ordered]
    assert len(rows) == len(values)


def test_values_are_bound_and_ranges_are_tasks(db, how):
    fill(db, "text", ["'x'"] * 12 + ["'100%'"])
    query = """select id from t where id >= $1 and "k""ey" <> $2 and "k""ey" not like '1%'"""
    rows = mr.read_sql(query, db.uri, "id", params=[3, "'; drop table t; --"])
    parts = rows.map_partitions(lambda part: [[row["id"] for row in part]]).collect(**how)
    assert parts == [[3, 4, 5], [6, 7, 8], [9, 10, 11]]
    assert mr.read_sql(query, db.uri, "id", params=[99, ""]).collect(**how) == []


def moving(db):
    """Reads the table, and in the first range moves a row into it from the last."""
    fill(db, "integer", range(9))

    def move(row):
        if row["id"] == 1:
            db('update t set "k""ey" = -1 where id = 8')
        return row["id"]

    return mr.read_sql(QUERY, db.uri, 'k"ey').map(move)


def test_ranges_share_a_snapshot_that_ends_with_the_job(postgres, how):
    assert moving(postgres).collect(**how) == list(range(9))
    held = "select count(*) from pg_stat_activity where state = 'idle in transaction'"
    until(lambda: postgres(held) == [(0,)])


def test_without_the_snapshot_a_moved_row_fails_the_job(db, monkeypatch):
    if db.is_sqlite:
        db("pragma journal_mode = wal")
    monkeypatch.setattr(sql, "weakref", SimpleNamespace(finalize=lambda _, close: close()))
    with pytest.raises(mr.InputError, match=r"range 2 of .* changed while they were read"):
        moving(db).collect(local=True)
    # Rows past the last range are not read, so a table may grow.
    grow = mr.read_sql(QUERY, db.uri, "id").map(lambda row: db("insert into t values (99, 0)"))
    assert len(grow.collect(local=True)) == 9


def test_the_checksum_tells_when_two_rows_swap_values(db):
    fill(db, "integer", [1, 2])
    reader = mr.read_sql(QUERY, db.uri, "id").node.reader
    first, again = ([split.data for split in reader.plan(ONE_SLOT)] for _ in range(2))
    db('update t set "k""ey" = 3 - "k""ey"')
    assert first == again != [split.data for split in reader.plan(ONE_SLOT)]


def test_a_lost_connection_is_tried_again(postgres, tmp_path):
    postgres("create table t as select generate_series(1, 500) as id")

    def cut(row):
        if not (tmp_path / "cut").exists():
            (tmp_path / "cut").touch()
            ours = "from pg_stat_activity where application_name = 'mr_dag'"
            postgres(f"select pg_terminate_backend(pid, 10000) {ours}")
        return row["id"]

    found = mr.read_sql(QUERY, postgres.uri).map(cut).collect(local=True)
    assert Counter(found) == Counter(range(1, 501))


def test_postgres_types(postgres, tmp_path):
    postgres("create type mood as enum ('glad')")
    values = {
        "1::smallint": (1, pa.int16()),
        "0.1::real": (0.10000000149011612, pa.float32()),
        "1.5::numeric(10, 2)": (Decimal("1.50"), pa.decimal128(10, 2)),
        "null::date": (None, pa.date32()),
        "'2027-01-02'::date": (date(2027, 1, 2), pa.date32()),
        "'10:00'::time": (time(10), pa.time64("us")),
        "'2 days'::interval": (timedelta(2), pa.duration("us")),
        "'2027-01-02 01:00+01'::timestamptz": (
            datetime(2027, 1, 2, tzinfo=UTC),
            pa.timestamp("us", "UTC"),
        ),
        "array[1, null]": ([1, None], pa.list_(pa.int32())),
        r"'\x00'::bytea": (b"\0", pa.binary()),
        "'[1]'::jsonb": ("[1]", pa.string()),
        "'[1]'::json": ("[1]", pa.string()),
        "array['1'::json]": (["1"], pa.list_(pa.string())),
        "'10.0.0.1'::inet": ("10.0.0.1", pa.string()),
        "'glad'::mood": ("glad", pa.string()),
    }
    columns = ", ".join(f"{text} as c{n}" for n, text in enumerate(values))
    rows = mr.read_sql(f"select {columns}", postgres.uri, "c0")
    expected, kinds = map(list, zip(*values.values(), strict=True))
    assert [list(row.values()) for row in rows.collect(local=True)] == [expected]
    seen = rows.map_batches(lambda batch: pa.table({"same": [batch.schema.types == kinds]}))
    assert seen.collect(local=True) == [{"same": True}]
    for each in (rows, rows.map(dict)):
        (file,) = each.write_parquet(tmp_path / "out", mode="overwrite").run(local=True).files
        assert pq.read_schema(file).types == kinds
    nested = mr.read_sql("select array[[1], [2]] as a, 'NaN'::numeric as b", postgres.uri)
    assert repr(nested.collect(local=True)) == "[{'a': [[1], [2]], 'b': Decimal('NaN')}]"


@pytest.mark.parametrize(
    ("query", "split_on", "message"),
    [
        ("select * from missing", None, "missing"),
        ("select id, id from t", None, "give each its own name"),
        (QUERY, "ID2", "is not among the query's columns"),
        ("delete from t returning id", None, "Cannot read"),
        ("select 1; delete from t", None, "Cannot read"),
    ],
)
def test_a_bad_query_is_refused_and_changes_nothing(db, query, split_on, message):
    fill(db, "integer", [1])
    with pytest.raises(mr.InputError, match=message):
        mr.read_sql(query, db.uri, split_on).collect(local=True)
    assert db(QUERY) == [(0, 1)]


def test_no_password_is_shown(postgres):
    fill(postgres, "integer", [1])
    job = mr.read_sql(QUERY, postgres.uri, "id").write_sql("u", postgres.uri)
    shown = [job.explain(), repr(job), repr(job.run(local=True).status)]
    with pytest.raises(mr.InputError, match="password authentication failed") as wrong:
        mr.read_sql(QUERY, postgres.uri.replace("@", "x@")).collect(local=True)
    for uri in (
        f"postgresql://ann:{PASSWORD}@host/db",
        "postgres://a:s3cr3t%@h",
        "password=s3cr3t",
    ):
        with pytest.raises(ValueError, match="uri") as refused:
            mr.read_sql(QUERY, uri)
        shown.append(str(refused.value))
    assert "s3cr3t" not in "".join([*shown, str(wrong.value)])


def test_what_is_refused_before_any_work(tmp_path, monkeypatch):
    with pytest.raises(mr.InputError, match="unable to open"):
        mr.read_sql(QUERY, f"sqlite:///{tmp_path}/none.db").collect(local=True)
    assert not list(tmp_path.iterdir())
    with pytest.raises(mr.InputError, match="only in an Airflow task"):
        mr.read_sql(QUERY, "warehouse").collect(local=True)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ImportError, match=r"pip install 'mr-dag\[sql\]'"):
        mr.read_sql(QUERY, "postgresql://127.0.0.1/db")
