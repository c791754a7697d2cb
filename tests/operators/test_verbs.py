"""The verbs on dict rows, against DuckDB, and what `test_differential.py` cannot see of them."""

import datetime as dt
import tempfile
from collections import Counter
from functools import partial
from operator import add, itemgetter
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr
from mr_dag.operators.sampling import permuted
from mr_dag.records import to_python
from tests.operators.sequential import exactly, shapes

LEFT = pa.schema({"k": pa.int64(), "s": pa.string(), "a": pa.date32()})
RIGHT = pa.schema({"b": pa.float64(), "k": pa.int64(), "s": pa.string()})
CELLS = {
    "k": st.integers(0, 3),
    "s": st.sampled_from(["", "a", "é"]),
    "a": st.dates(dt.date(2024, 1, 1), dt.date(2024, 1, 2)),
    "b": st.sampled_from([0.5, -2.0]),
}


def tables(schema):
    row = st.tuples(*(st.none() | CELLS[name] for name in schema.names))
    rows = st.lists(row.map(lambda row: dict(zip(schema.names, row, strict=True))), min_size=1)
    return rows.map(lambda rows: pa.Table.from_pylist(rows * 3, schema))


def run(make, shape, columnar, **tables):
    """`make`'s records, on the tables as Parquet files or as Python rows."""
    with tempfile.TemporaryDirectory() as folder:
        for name, table in tables.items():
            pq.write_table(table, Path(folder, name), row_group_size=4)
        sources = [
            mr.read_parquet(Path(folder, name), split_size=4000 // shape["splits"])
            if columnar
            else mr.from_items(table.to_pylist(), shape["splits"])
            for name, table in tables.items()
        ]
        return make(*sources).collect(local=True, task_memory=shape["task_memory"])


def sql(text, **tables):
    with duckdb.connect(config={"threads": 1}) as connection:
        for name, table in tables.items():
            connection.register(name, table)
        result = connection.sql(text)
        return [dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]


@settings(max_examples=60)
@given(
    tables(LEFT),
    tables(RIGHT),
    st.sampled_from(["inner", "left", "right", "outer"]),
    st.booleans(),
    st.booleans(),
    shapes,
)
def test_merged_rows_agree_with_duckdb(a, b, how, broadcast, columnar, shape):
    if broadcast:
        shape["task_memory"] = None
    options = {"how": how, "broadcast": broadcast, "partitions": shape["partitions"]}
    found = run(
        lambda a, b: a.join(b, "k", merge=True, suffix="_b", **options), shape, columnar, a=a, b=b
    )
    kind = "full" if how == "outer" else how
    columns = "coalesce(a.k, b.k) k, a.s, a.a, b.b, b.s s_b"
    expected = sql(f"SELECT {columns} FROM a {kind} JOIN b ON a.k = b.k", a=a, b=b)
    assert Counter(exactly(found)) == Counter(exactly(expected))


@settings(max_examples=30)
@given(tables(LEFT), st.booleans(), shapes)
def test_distinct_rows_agree_with_duckdb(a, columnar, shape):
    found = run(lambda a: a.distinct(partitions=shape["partitions"]), shape, columnar, a=a)
    assert sorted(exactly(found)) == sorted(exactly(sql("SELECT DISTINCT * FROM a", a=a)))


@settings(max_examples=40)
@given(tables(LEFT), st.lists(st.booleans(), min_size=3, max_size=3), st.booleans(), shapes)
def test_a_direction_for_each_column_agrees_with_duckdb(a, reverse, columnar, shape):
    found = run(lambda a: a.sort(LEFT.names, reverse, shape["partitions"]), shape, columnar, a=a)
    ways = ["DESC NULLS LAST" if down else "ASC NULLS FIRST" for down in reverse]
    order = ", ".join(map("{} {}".format, LEFT.names, ways, strict=False))
    assert found == sql(f"SELECT * FROM a ORDER BY {order}", a=a)


@pytest.mark.parametrize("splits", [1, 3, 12])
def test_distinct_compares_whole_records_as_python_does(splits):
    records = [
        *({"a": 1, "b": [2]}, {"b": [2.0], "a": True}, {"a": 1, "b": (2,)}, {"a": 1, "c": [2]}),
        *({"a": {"x": None}}, {"a": {}}, {1: 2}, {1.0: 2}, {1, 2}, {2, 1}, [1, 2], (1, 2), None, 1),
        *(dt.time(1), dt.time(1), dt.timedelta(1), dt.timedelta(hours=24), "a", ("a", [1]), None),
    ]
    firsts = [record for at, record in enumerate(records) if record not in records[:at]]
    found = mr.from_items(records, splits).distinct().collect(local=True)
    assert sorted(exactly(found)) == sorted(exactly(firsts))


@pytest.mark.parametrize("broadcast", [False, True])
@pytest.mark.parametrize("splits", [1, 3])
def test_a_row_with_no_partner_gets_every_column_of_sparse_rows(broadcast, splits):
    left = mr.from_items([{"k": 1, "a": 1}, {"k": 2, "z": 2}, {"k": 3}], splits)
    right = mr.from_items([{"k": 3, "b": 3}, {"k": 4, "c": 4}], splits)
    found = left.join(right, "k", how="outer", merge=True, broadcast=broadcast, partitions=splits)
    assert exactly(found.sort("k").collect(local=True)) == exactly(
        [
            {"k": 1, "a": 1, "b": None, "c": None},
            {"k": 2, "z": 2, "b": None, "c": None},
            {"k": 3, "b": 3},
            {"k": 4, "a": None, "z": None, "c": 4},
        ]
    )


def test_merging_refuses_a_clash_and_what_is_no_row():
    rows = mr.from_items([{"k": 1, "a": 1}])
    with pytest.raises(mr.UserCodeError, match=r"column 'a'.*suffix="):
        rows.join(rows, "k", merge=True).collect(local=True)
    pairs = mr.from_items([(1, 2)])
    with pytest.raises(mr.UserCodeError, match="rows with named columns"):
        pairs.join(pairs, itemgetter(0), merge=True).collect(local=True)


@pytest.mark.parametrize(
    "verb",
    [
        lambda rows: rows.distinct(),
        lambda rows: rows.distinct("k"),
        lambda rows: rows.sort(["k", "s"], [True, False], 2),
        lambda rows: rows.join(rows, "n", how="left", merge=True, suffix="2"),
        lambda rows: rows.join(rows, "n", merge=True, suffix="2", broadcast=True),
        lambda rows: rows.join(rows, "n", how="semi").sample(0.5, "n").limit(300).shuffle(),
    ],
)
def test_no_row_of_a_columnar_source_becomes_a_python_object(tmp_path, monkeypatch, verb):
    numbers = np.arange(5000)
    table = pa.table({"n": numbers, "k": numbers % 700, "s": numbers.astype(str)})
    pq.write_table(table, tmp_path / "in", row_group_size=1000)
    lengths, converter = [0], to_python._converter

    def watched(kind):
        convert = converter(kind) or type(pa.nulls(0)).to_pylist
        return lambda column: lengths.append(len(column)) or convert(column)

    monkeypatch.setattr("mr_dag.records.to_python._converter", watched)
    rows = verb(mr.read_parquet(tmp_path / "in"))
    assert rows.write_parquet(tmp_path / "out").run(local=True).counters["mr.output.records"] >= 300
    assert max(lengths) < 10
    rows.map(dict).count(local=True)
    assert max(lengths) > 50


@pytest.mark.parametrize("how", ["semi", "anti"])
def test_a_key_that_spans_chunks_is_filtered_and_cogrouped(how):
    left = mr.from_items([(n % 2, n) for n in range(9000)], 2)
    right = mr.from_items([(1, n) for n in range(5000)], 2)
    options = {"local": True, "task_memory": 100_000}
    found = left.join(right, itemgetter(0), how=how, partitions=1).collect(**options)
    assert [n for _, n in found] == list(range(how == "semi", 9000, 2))
    sizes = left.cogroup(right, itemgetter(0)).map(lambda g: (g[0], len(g[1]), len(g[2])))
    assert sorted(sizes.collect(**options)) == [(0, 4500, 0), (1, 4500, 5000)]


def test_equal_records_are_sampled_one_by_one_and_a_key_as_a_whole():
    assert 900 < mr.from_items(["same"] * 10_000).sample(0.1).count(local=True) < 1100
    rows = mr.from_items([{"user": n % 2000} for n in range(10_000)])
    users = Counter(row["user"] for row in rows.sample(0.25, "user").collect(local=True))
    assert 430 < len(users) < 570
    assert set(users.values()) == {5}


@pytest.mark.parametrize("key", [None, str])
def test_a_split_gives_each_record_once_whatever_sampled_it(key):
    sampled = mr.from_items(range(20_000)).sample(0.5, key)
    parts = [part.collect(local=True) for part in sampled.split(0.8, 0.1, 0.1, key=key)]
    assert sorted(n for part in parts for n in part) == sampled.collect(local=True)
    assert [round(len(part) / 1000) for part in parts] == [8, 1, 1]
    assert parts[1] != sampled.split(0.8, 0.1, 0.1, key=key, seed=1)[1].collect(local=True)


@given(st.integers(1, 3000), st.integers(0, 9))
def test_a_permutation_has_each_place_once(total, seed):
    assert sorted(permuted(np.arange(total), total, seed)) == list(range(total))


def test_a_shuffle_is_random_and_its_parts_are_even(tmp_path):
    job = mr.from_items(range(10_003), 3).shuffle(partitions=4).write_text(tmp_path / "out")
    parts = [list(map(int, Path(f).read_text().split())) for f in job.run(local=True).files]
    assert sorted(map(len, parts)) == [2500, 2501, 2501, 2501]
    order = np.concatenate(parts)
    assert sorted(order) == list(range(10_003))
    assert abs(np.corrcoef(order, np.arange(10_003))[0, 1]) < 0.04
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.04


def test_a_limit_stops_each_task_early():
    seen = []
    assert mr.from_items(range(9999), 2).map(lambda n: seen.append(n) or n).limit(3).collect(
        local=True
    ) == [0, 1, 2]
    assert len(seen) < 20


def test_errors_name_the_users_function_and_it_is_set_up():
    class Scale:
        def __enter__(self):
            self.factor = 10

        def __exit__(self, *error):
            pass

        def __call__(self, n):
            return self.factor // n

    assert mr.from_items([("a", 2)]).map_values(Scale()).collect(local=True) == [("a", 5)]
    with pytest.raises(mr.UserCodeError, match=r"Scale failed on .*ZeroDivisionError"):
        mr.from_items([("a", 0)]).map_values(Scale()).collect(local=True)
    with pytest.raises(mr.UserCodeError, match=r"\(key, value\)"):
        mr.from_items([{"a": 1, "b": 2}]).reduce_by_key(add).collect(local=True)


def test_check_tries_the_new_verbs():
    pairs = mr.from_items([(n % 3, n) for n in range(30)])
    first = itemgetter(0)
    sound = pairs.map_values(abs).reduce_by_key(add).distinct(first).sample(0.9).shuffle().limit(2)
    sound.cogroup(pairs, first).map_partitions(iter).check()
    with pytest.raises(mr.UserCodeError, match="changes the answer"):
        pairs.reduce_by_key(lambda a, b: (a + b) / 2).check()
    with pytest.raises(mr.UserCodeError, match="key function"):
        pairs.distinct(partial(lambda counter, _: next(counter), iter(range(9999)))).check()


ROWS = mr.from_items([{"a": 1}])


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: ROWS.sample(10), "from 0 to 1"),
        (lambda: ROWS.sample(0.1, seed=None), "seed"),
        (lambda: ROWS.split(0.8, 0.1), "add up to 1"),
        (lambda: ROWS.split([0.5, 0.5]), "from 0 to 1"),
        (lambda: ROWS.limit(-1), "at least 0"),
        (lambda: ROWS.sort(["a", "b"], [True]), "one for each"),
        (lambda: ROWS.sort(len, [True, False]), "one for each"),
        (lambda: ROWS.join(ROWS, "a", how="semi", merge=True), "left records"),
        (lambda: ROWS.join(ROWS, "a", suffix="_r"), "merge=True"),
        (lambda: ROWS.reduce_by_key(mr.sum), "map_reduce"),
        (lambda: ROWS.cogroup([], "a"), "Dataset"),
    ],
)
def test_a_wrong_argument_names_the_cure(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mistake()
