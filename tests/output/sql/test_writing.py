"""What write_sql's modes do to a table, and what becomes of each type."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr


def write(db, rows, mode="error", key=None, table="t", **options):
    job = mr.from_items(rows, splits=2).write_sql(table, db.uri, mode, key)
    return job.run(**options or {"local": True})


def read(db, query="select * from t"):
    return mr.read_sql(query, db.uri).collect(local=True)


def pairs(*numbers):
    return [{"k": k, "v": v} for k, v in numbers]


def test_the_modes(db, how):
    result = write(db, pairs((1, 1), (2, 2)), **how)
    assert result.counters["mr.output.records"] == 2
    assert result.output.endswith("/t")
    with pytest.raises(mr.OutputError, match="t exists; pass mode"):
        write(db, pairs((0, 0)), **how)
    write(db, pairs((3, 3)), "append", **how)
    write(db, pairs((3, 30), (4, 40)), "merge", "k", **how)
    assert db("select * from t order by k") == [(1, 1), (2, 2), (3, 30), (4, 40)]
    write(db, pairs((5, 5)), "overwrite", **how)
    assert db("select * from t") == [(5, 5)]
    write(db, [], "overwrite", **how)
    assert (db("select * from t"), db.tables()) == ([], ["t"])


def test_a_job_reads_and_overwrites_one_table(db):
    write(db, pairs(*((n, n) for n in range(100))))
    doubled = mr.read_sql("select * from t", db.uri, "k").map(lambda r: r | {"v": 2 * r["v"]})
    doubled.write_sql("t", db.uri, "overwrite").run(local=True)
    assert db("select count(*), sum(v) from t") == [(100, 9900)]


def test_types_survive(db):
    row = {
        **{"bool": True, "int": -(2**63), "float": 0.1 + 0.2, "inf": float("inf")},
        **{"text": 'é"\n\\.\n,', "empty": "", "bytes": b"\0\xff", "uuid": UUID(int=7)},
        **{"date": date(1, 1, 1), "time": time(1, 2, 3, 4), "span": timedelta(-400_000, 5, 6)},
        **{"naive": datetime(2027, 1, 2, 3, 4, 5, 6), "aware": datetime(1, 1, 2, tzinfo=UTC)},
        **{"decimal": Decimal("12345678901234567890.10"), "tiny": Decimal("1E-12")},
    }
    rows = [row, dict.fromkeys(row)]
    write(db, rows)
    found = read(db)
    assert found == rows
    assert list(map(type, found[0].values())) == list(map(type, row.values()))


def test_nested_values(db):
    @dataclass
    class Point:
        x: int

    words = ['a"\\', "NULL", None, "{,}", ""]
    write(db, [{"a": words, "j": {"b": [1, "x"]}}, {"a": [], "j": Point(1)}])
    expected = [{"a": words, "j": '{"b": [1, "x"]}'}, {"a": [], "j": '{"x": 1}'}]
    if db.is_sqlite:
        assert db("select a ->> 0, j ->> '$.b[1]', j ->> 'x' from t") == [
            (words[0], "x", None),
            (None, None, 1),
        ]
    else:
        assert read(db) == expected
        assert db("select pg_typeof(j)::text from t limit 1") == [("jsonb",)]


def test_a_source_gives_a_new_table_its_types(postgres, tmp_path):
    kinds = [pa.int16(), pa.float32(), pa.decimal128(9, 2), pa.uint64(), pa.date32()]
    values = [1, 0.5, Decimal("1.50"), 2**64 - 1, None]
    table = pa.table(
        [pa.array([v], kind) for v, kind in zip(values, kinds, strict=True)], [*"abcde"]
    )
    maps = pa.array([[("x", 1)]], pa.map_(pa.string(), pa.int64()))
    declared = ["smallint", "real", "numeric(9,2)", "numeric(20,0)", "date"]
    for name, rows in {"t": table, "empty": table[:0], "m": table.append_column("f", maps)}.items():
        pq.write_table(rows, tmp_path / f"{name}.parquet")
        mr.read_parquet(tmp_path / f"{name}.parquet").write_sql(name, postgres.uri).run(local=True)
        found = postgres(
            "select format_type(atttypid, atttypmod) from pg_attribute "
            f"where attrelid = '{name}'::regclass and attnum between 1 and 5 order by attnum"
        )
        assert [kind for (kind,) in found] == declared
    assert postgres("select * from t") == [tuple(values)]
    assert postgres("select f from m") == [({"x": 1},)]


def test_an_existing_table_parses_its_own_types(postgres):
    postgres(
        "create type mood as enum ('glad')",
        "create table t (id serial, m mood, j jsonb, i inet, n numeric, d text default 'x')",
    )
    rows = [{"m": "glad", "j": j, "i": "10.0.0.1", "n": 1} for j in ([1], '"a"', {"a": 1}, 2, None)]
    write(postgres, rows, "append")
    found = postgres("select id, m::text, j, host(i), n, d from t")
    assert found == [
        (n, "glad", j, "10.0.0.1", 1, "x") for n, j in enumerate([[1], "a", {"a": 1}, 2, None], 1)
    ]


def test_columns_do_not_depend_on_the_splits(db):
    write(db, [{"a": 1, "b": None}, {"c": "x", "b": date(2027, 1, 1), "a": 1.5}])
    assert read(db) == [
        {"a": 1.0, "b": None, "c": None},
        {"a": 1.5, "b": date(2027, 1, 1), "c": "x"},
    ]


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)


@settings(max_examples=3)
@given(st.lists(st.tuples(TEXT, st.floats(allow_nan=False), st.binary(max_size=4)), min_size=50))
def test_any_values_come_back(db, values):
    rows = [dict(zip("abc", each, strict=True)) for each in values]
    write(db, rows, "overwrite")
    assert read(db, "select a, b, c from t") == rows


def test_names_are_only_names(db):
    db("create table victim (n integer)")
    table, column = 'a.b"; drop table victim; --', 'Select "$1" %s ?'
    for value in (1, 2):
        write(db, [{column: 1, "v": value}], "merge", column, table=(table,))
    assert db.tables() == [table, "victim"]
    assert read(db, 'select * from "a.b""; drop table victim; --"') == [{column: 1, "v": 2}]


def test_overwriting_keeps_indexes_views_and_grants(db):
    db("create table t (k integer, v integer)", "create unique index i on t (k)")
    db("create view doubled as select 2 * v from t", "insert into t values (1, 1)")
    if not db.is_sqlite:
        db("grant select on t to public")
    write(db, pairs((2, 2)), "overwrite")
    with pytest.raises(mr.OutputError, match=r"(?i)unique"):
        write(db, pairs((3, 3), (3, 4)), "overwrite")
    assert (db("select * from doubled"), db.tables()) == ([(4,)], ["t"])
    assert db.is_sqlite or db("select has_table_privilege('public', 't', 'select')") == [(True,)]


def test_overwriting_deletes_from_no_other_table(postgres):
    postgres(
        "create table t (k int primary key)",
        "create table u (k int references t on delete cascade)",
    )
    with pytest.raises(mr.OutputError, match="would delete or change rows of u"):
        write(postgres, [{"k": 1}], "overwrite")


@pytest.mark.parametrize(
    ("rows", "key", "message"),
    [
        ([{"k": 2, "other": 1}], None, "the rows have the column 'other'"),
        ([{"k": 1, "v": 1}, {"k": "a", "v": 1}], None, "'k' is int64 in some rows"),
        (pairs((2, 1), (2, 2)), "k", "several rows have the key {'k': 2}"),
        (pairs((None, 1), (2, 2)), "k", "holds a null"),
        ([{"v": 1}], "k", "key= names"),
        (["text"], None, "a row with named columns"),
    ],
)
def test_bad_rows_leave_the_table_as_it_was(db, rows, key, message):
    write(db, pairs((1, 1)))
    with pytest.raises(mr.OutputError, match=message):
        write(db, rows, "merge" if key else "overwrite", key)
    assert (db("select * from t"), db.tables()) == ([(1, 1)], ["t"])


def test_what_a_database_would_change_silently_is_refused(postgres, sqlite):
    postgres("create table t (at timestamp, day date)")
    for db, row, message in [
        (postgres, {"at": datetime.now(UTC)}, "with a time zone"),
        (postgres, {"day": datetime.now()}, "is a date"),
        (sqlite, {"v": float("nan")}, "NaN"),
    ]:
        with pytest.raises(mr.OutputError, match=message):
            write(db, [row], "append")
    with pytest.raises(mr.OutputError, match="63 bytes"):
        write(postgres, [{"é" * 32: 1}], table="u")


def test_a_gate_or_a_failure_publishes_nothing(db):
    rows = mr.from_items(pairs((1, 1), (2, 0)), splits=2)
    with pytest.raises(mr.OutputError, match="require"):
        rows.write_sql("t", db.uri, require=lambda counters: False).run(local=True)
    with pytest.raises(mr.UserCodeError):
        rows.map(lambda r: {"v": 1 / r["v"]}).write_sql("t", db.uri).run(local=True)
    assert db.tables() == []


def test_together_publishes_all_tables_or_none(db, tmp_path, how):
    db("create table u (k integer primary key, v integer)")

    def run(*numbers):
        rows = mr.from_items(pairs(*numbers), splits=2)
        tables = {name: rows.write_sql(name, db.uri, "append") for name in "tu"}
        return mr.together(files=rows.write_jsonl(tmp_path / "out"), **tables).run(**how)

    with pytest.raises(mr.OutputError, match=r"(?i)unique"):
        run((1, 1), (1, 2))
    assert (db.tables(), list(tmp_path.glob("out/part*"))) == (["u"], [])
    assert run((1, 1), (2, 2)).outputs["u"].counters["mr.output.records"] == 2
    assert db("select * from t") == db("select * from u") == [(1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("t", "sqlite:///a", "upsert"), "mode must be"),
        (("t", "sqlite:///a", "merge"), "needs key="),
        (("t", "sqlite:///a", "append", "k"), "no other mode"),
        (("a.b.c", "sqlite:///a"), "table must be"),
        (("sqlite:///a", "t"), "the table first"),
        (("t", "mysql://host/db"), "uri must be"),
        (("t", "sqlite:///:memory:"), "uri must be"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        mr.from_items([]).write_sql(*arguments)
