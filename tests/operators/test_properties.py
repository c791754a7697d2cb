"""Random jobs, keys, splits, partitions and memory budgets, against sequential answers."""

import datetime as dt
import random
from collections import Counter
from unittest import mock

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr
from mr_dag.records.columns import column, concat, values_of
from mr_dag.records.snapshot import snapshot
from mr_dag.records.sort_keys import factorize, sort_order
from mr_dag.shuffle.partitioner import by_hash, hashes
from tests.operators import sequential
from tests.operators.sequential import exactly, order, pairs, shapes


def same(pair):
    yield pair


def listed(key, values):
    yield key, list(values)


def run(dataset, shape):
    return dataset.collect(local=True, task_memory=shape["task_memory"], max_attempts=1)


def by_key(results):
    return sorted(results, key=lambda result: order(result[0]))


@settings(max_examples=150)
@given(pairs(), st.integers(0, 25))
def test_columns_give_back_what_went_in(records, cut):
    values = [value for _, value in records]
    captured = list(map(snapshot, values))
    whole = concat([column(captured[:cut]), column(values[cut:])])
    assert exactly(values_of(whole[1:])) == exactly(values[1:])


@settings(max_examples=250)
@given(pairs(st.none()))
def test_order_equality_and_hash_agree_in_any_column(records):
    keys = [key for key, _ in records]
    places = list(range(len(keys)))
    assert sort_order(column(keys)).tolist() == sorted(places, key=lambda at: order(keys[at]))
    groups, uniques = factorize(column(keys))
    firsts = [next(other for other in keys if order(other) == order(key)) for key in keys]
    assert exactly(values_of(uniques.take(groups))) == exactly(firsts)
    assert hashes(column(keys)).tolist() == [hashes(column([key]))[0] for key in firsts]


@settings(max_examples=40)
@given(st.integers(0, 99), st.sampled_from([3, 12, 40, 90]), st.sampled_from([50, 3000, 50_000]))
def test_long_columns_of_strings_and_ints(seed, longest, variety):
    """Columns of thousands take other paths than short ones."""
    draw = random.Random(seed)
    prefix = draw.choice([b"", b"\0", b"shared/by/all/"])
    pool = [bytes(draw.choices(b"\0\1a\xff", k=draw.randint(0, longest))) for _ in range(3000)]
    strings = [prefix + pool[draw.randrange(variety) % 3000] for _ in range(5000)]
    ints = [draw.randrange(variety) << draw.choice([0, 40]) for _ in range(5000)]
    for keys in (strings, ints, list(zip(ints, strings, strict=True))):
        array, keys = column(keys)[7:], keys[7:]
        assert sort_order(array).tolist() == sorted(range(len(keys)), key=keys.__getitem__)
        with mock.patch("mr_dag.records.factorize.SLICE", 700):
            groups, uniques = factorize(array)
        assert len(uniques) == len(set(keys))
        assert values_of(uniques.take(groups)) == keys
        assert hashes(array)[:40].tolist() == [hashes(column([key]))[0] for key in keys[:40]]


@pytest.mark.parametrize(
    "make", [int, float, str, "user-{:020}".format, lambda n: (n, n), (2**20).__mul__]
)
def test_hash_partitions_are_even(make):
    sizes = np.bincount(by_hash(column([make(n) for n in range(20_000)]), 10))
    assert len(sizes) == 10
    assert sizes.min() > 1800


@given(pairs(), shapes)
def test_map_reduce(records, shape):
    source = mr.from_items(records, shape["splits"])
    found = run(source.map_reduce(same, listed, partitions=shape["partitions"]), shape)
    expected = sequential.map_reduce(records, same, listed)
    assert exactly(found if shape["partitions"] == 1 else by_key(found)) == exactly(expected)


@settings(max_examples=60)
@given(st.data(), sequential.value_types, shapes, st.sampled_from([0, 99]))
def test_runs_of_one_value(data, values, shape, max_bad_records):
    """A value that repeats is kept once, also when a record that fails is taken back."""
    bad = st.booleans() if max_bad_records else st.just(False)
    runs = data.draw(st.lists(st.tuples(values, st.sampled_from([1, 5, 300]), bad), max_size=6))

    def repeated(record):
        value, times, fails = record
        yield from ((n % 3, value) for n in range(times))
        if fails:
            raise ValueError("after its outputs")

    job = mr.from_items(runs, shape["splits"]).map_reduce(repeated, listed, partitions=1)
    found = job.collect(local=True, max_bad_records=max_bad_records)
    good = [record for record in runs if not record[2]]
    assert exactly(found) == exactly(sequential.map_reduce(good, repeated, listed))


@settings(max_examples=40)
@given(pairs(st.tuples(st.integers(0, 3), st.integers())), shapes)
def test_order_by_is_stable(records, shape):
    source = mr.from_items(records, shape["splits"])
    job = source.map_reduce(same, listed, order_by=lambda v: v[0], partitions=shape["partitions"])
    expected = sequential.map_reduce(records, same, listed, lambda value: value[0])
    assert [values for _, values in by_key(run(job, shape))] == [values for _, values in expected]


def total(key, values):
    yield key, sum(values)


FOLDS = {
    "sum": (mr.sum, None, sum),
    "count": (mr.count, None, len),
    "min": (mr.min, None, min),
    "max": (mr.max, None, max),
    "mean": (mr.mean, None, lambda values: sum(values) / len(values)),
    "top": (mr.top(2), None, lambda values: sorted(values, reverse=True)[:2]),
    "own combiner": (total, total, sum),
    "built-in combiner": (total, mr.sum, sum),
}
numbers = st.sampled_from([st.integers(-9, 9), st.just(2**62), st.sampled_from([1, 2.5, -4])])


@settings(max_examples=120)
@given(numbers.flatmap(pairs), shapes, st.sampled_from(sorted(FOLDS)))
def test_combining_changes_nothing(records, shape, name):
    reducer, combiner, plain = FOLDS[name]
    source = mr.from_items(records, shape["splits"])
    found = run(source.map_reduce(same, reducer, combiner, partitions=shape["partitions"]), shape)
    expected = sequential.map_reduce(records, same, lambda key, vs: [(key, plain(list(vs)))])
    assert exactly(by_key(found)) == exactly(expected)


RANKED = [
    st.integers(-(2**63), 2**63 - 1),
    st.sampled_from([0.0, -0.0, 1.5, -float("inf")]),
    st.text("aé\0", max_size=2),
    st.dates(),
]


@settings(max_examples=80)
@given(
    st.sampled_from(RANKED).flatmap(
        lambda v: st.lists(st.tuples(st.integers(0, 3), st.none() | v))
    ),
    shapes,
    st.sampled_from([1, 3, 2**70]),
)
def test_top_keeps_the_greatest_and_the_first_of_equals(records, shape, k):
    def greatest(key, values):
        yield key, sorted((v for v in values if v is not None), reverse=True)[:k]

    source = mr.from_items(records, shape["splits"])
    found = run(source.map_reduce(same, mr.top(k), partitions=shape["partitions"]), shape)
    assert repr(by_key(found)) == repr(sequential.map_reduce(records, same, greatest))


@settings(max_examples=40)
@given(st.lists(st.lists(st.booleans(), max_size=9), max_size=30), shapes)
def test_a_returned_list_is_fixed_before_it_changes(layouts, shape):
    def cells(layout):
        shared = []
        row = [shared if nested else place for place, nested in enumerate(layout)]
        yield row
        shared.append("late")
        row.clear()

    found = run(
        mr.from_items(layouts, shape["splits"]).flat_map(cells).flat_map(lambda row: row), shape
    )
    assert found == [[] if nested else at for row in layouts for at, nested in enumerate(row)]


@settings(max_examples=70)
@given(pairs(), shapes, st.booleans())
def test_sort_is_total_and_stable(records, shape, reverse):
    source = mr.from_items(records, shape["splits"])
    found = run(source.sort(lambda pair: pair[0], reverse, shape["partitions"]), shape)
    assert exactly(found) == exactly(sorted(records, key=lambda p: order(p[0]), reverse=reverse))


COLUMNS = {
    "n": (pa.int64(), st.integers(0, 3)),
    "s": (pa.string(), st.sampled_from(["", "a", "é"])),
    "f": (pa.float64(), st.sampled_from([0.5, 2.0, -1.25, float("nan")])),
    "d": (pa.date32(), st.dates(dt.date(2024, 1, 1), dt.date(2024, 1, 3))),
}
TAKES = {"count": "ns", "sum": "nf", "mean": "nf", "min": "nsfd", "max": "nsfd"}
row = st.fixed_dictionaries({name: st.none() | values for name, (_, values) in COLUMNS.items()})
tables = st.builds(lambda rows, times: rows * times, st.lists(row, max_size=10), st.integers(1, 4))
key_columns = st.lists(st.sampled_from(sorted(COLUMNS)), min_size=1, max_size=2, unique=True)


@pytest.fixture(scope="module")
def sql():
    # DuckDB 1.5 loses NaN keys when it pushes a join's filter into an Arrow table.
    config = {"threads": 1, "disabled_optimizers": "join_filter_pushdown"}
    connection = duckdb.connect(config=config)
    schema = pa.schema({name: kind for name, (kind, _) in COLUMNS.items()})

    def query(text, **named):
        for name, rows in named.items():
            connection.register(name, pa.Table.from_pylist(rows, schema))
        return Counter(exactly(connection.sql(text).fetchall()))

    return query


@settings(max_examples=150)
@given(
    tables,
    tables,
    key_columns,
    st.sampled_from(["inner", "left", "right", "outer"]),
    st.booleans(),
    shapes,
)
def test_joins_agree_with_duckdb(sql, left, right, on, how, broadcast, shape):
    if broadcast:
        shape["task_memory"] = None
    joined = mr.from_items(left, shape["splits"]).join(
        mr.from_items(right, 2), on, how=how, broadcast=broadcast, partitions=shape["partitions"]
    )
    missing = dict.fromkeys(COLUMNS)
    found = [
        tuple((side or missing)[name] for side in pair for name in COLUMNS)
        for pair in run(joined, shape)
    ]
    condition = " AND ".join(f"a.{name} = b.{name}" for name in on)
    kind = "full" if how == "outer" else how
    text = f"SELECT a.*, b.* FROM a {kind} JOIN b ON {condition}"
    assert Counter(exactly(found)) == sql(text, a=left, b=right)


@settings(max_examples=60)
@given(tables, key_columns, st.booleans(), shapes)
def test_aggregates_agree_with_duckdb(sql, rows, by, columnar, shape):
    source = mr.from_items(rows, shape["splits"])
    outputs = {
        f"{function}_{name}": (name, getattr(mr, function))
        for function, names in TAKES.items()
        for name in names
    }
    source = source.map_batches(lambda batch: batch) if columnar else source
    found = run(
        source.aggregate(by, partitions=shape["partitions"], all=mr.count, **outputs), shape
    )
    selected = ", ".join([*by, "count(*)", *(f"{o.replace('_', '(')})" for o in outputs)])
    expected = sql(f"SELECT {selected} FROM a GROUP BY ALL", a=rows)
    assert Counter(exactly(tuple(result.values()) for result in found)) == expected
