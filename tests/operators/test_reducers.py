"""The built-in reducers against DuckDB and plain Python, at any split size and with spills."""

import datetime as dt
import random
import statistics
from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr
from mr_dag.operators.reducers.digests import digests
from mr_dag.operators.reducers.hot_keys import SpilledValues
from mr_dag.operators.reducers.value_lists import SKETCH_SIZE
from mr_dag.records import columns, frames
from tests.cluster.test_worker_faults import IMPATIENT
from tests.operators import sequential
from tests.operators.sequential import exactly, order, shapes
from tests.operators.test_differential import kill_worker
from tests.operators.test_verbs import run, sql

OUTPUTS = {
    "count(*)": mr.count,
    "count(DISTINCT s)": ("s", mr.count_distinct),
    "count(DISTINCT f)": ("f", mr.count_distinct),
    "count(DISTINCT n)": ("n", mr.approx_distinct),
    "quantile_cont(n, 0.5)": ("n", mr.quantile(0.5)),
    "quantile_cont(f, 0.93::DOUBLE)": ("f", mr.quantile(0.93)),
    "quantile_cont(f, 0)": ("f", mr.quantile(0)),
    "quantile_cont(n, 1)": ("n", mr.quantile(1)),
    "stddev_samp(f)": ("f", mr.std),
    "avg(n)": ("n", mr.mean),
    "min(s)": ("s", mr.min),
    "first(s ORDER BY id) FILTER (s IS NOT NULL)": ("s", mr.first),
    "last(n ORDER BY id) FILTER (n IS NOT NULL)": ("n", mr.last),
}


def same(pair):
    return [pair]


def random_table(seed, count):
    draw = np.random.default_rng(seed)

    def some(values):
        return pa.array(values, mask=draw.random(count) < draw.choice([0, 0.3, 0.95]))

    return pa.table(
        {
            "id": np.arange(count),
            "k": some(draw.zipf(1.7, count)),
            "s": some(draw.integers(40, size=count).astype(str)),
            "n": some(draw.integers(-50, 50, count)),
            "f": some(draw.normal(size=count).round(1)),
        }
    )


@settings(max_examples=20)
@given(
    st.builds(random_table, st.integers(0, 10**6), st.sampled_from([1, 9, 120])),
    st.sampled_from([[], ["k"], ["k", "s"]]),
    st.lists(st.sampled_from(list(OUTPUTS)), min_size=1, unique=True),
    st.booleans(),
    shapes,
)
def test_any_mix_agrees_with_duckdb(table, by, calls, columnar, shape):
    outputs = {f"c{n}": OUTPUTS[call] for n, call in enumerate(calls)}
    found = run(
        lambda t: t.aggregate(by, partitions=shape["partitions"], **outputs),
        *(shape, columnar),
        t=table,
    )
    assert_agrees(found, table, by, calls)


def assert_agrees(found, table, by, calls):
    selected = by + [f"{call} AS c{n}" for n, call in enumerate(calls)]
    expected = sql(f"SELECT {', '.join(selected)} FROM t GROUP BY ALL", t=table)
    for rows in (found, expected):
        rows.sort(key=lambda row: [order(row[name]) for name in by])
    assert found == [pytest.approx(row) for row in expected]


def distinct(values):
    forms = sorted(map(order, values))
    return sum(form != before for form, before in zip(forms, [None, *forms], strict=False))


PLAIN = {
    mr.count_distinct: distinct,
    mr.approx_distinct: distinct,
    mr.first: lambda values: values[0] if values else None,
    mr.last: lambda values: values[-1] if values else None,
}


@settings(max_examples=50)
@given(sequential.key_types.flatmap(sequential.pairs), shapes, st.sampled_from(list(PLAIN)))
def test_awkward_values_agree_with_plain_python(records, shape, reducer):
    def plain(key, values):
        yield key, PLAIN[reducer]([value for value in values if value is not None])

    source = mr.from_items(records, shape["splits"])
    reduced = source.map_reduce(same, reducer, partitions=shape["partitions"])
    found = reduced.collect(local=True, task_memory=shape["task_memory"])
    found.sort(key=lambda pair: order(pair[0]))
    assert exactly(found) == exactly(sequential.map_reduce(records, same, plain))


@settings(max_examples=100)
@given(sequential.key_types.flatmap(lambda keys: st.lists(keys, min_size=1, max_size=12)))
def test_digests_are_equal_where_keys_are_in_any_column(keys):
    alone = [int(digests(columns.column([key]))[0]) for key in keys]
    assert digests(columns.column(keys)).tolist() == alone
    assert digests(columns.column([*keys, (), 0]))[:-2].tolist() == alone
    assert len(set(alone)) == distinct(keys)


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([1, 2**63, 2**64 - 1], pa.uint64()),
        pa.array([-1, 1_000, 1_001], pa.timestamp("ns", "UTC")),
        pa.array([-1, 5], pa.timestamp("s")),
        pa.array([dt.date(1969, 1, 1)], pa.date64()),
        pa.array([Decimal("1.00"), Decimal("0.10")]),
    ],
    ids=lambda keys: str(keys.type),
)
def test_digests_of_a_file_s_types_are_those_of_its_values(keys):
    pickled = columns.column([*columns.values_of(keys), ()])
    assert digests(keys).tolist() == digests(pickled)[:-1].tolist()


def aggregated(path, table, by, outputs, **options):
    pq.write_table(table, path, row_group_size=5000)
    rows = mr.read_parquet(path, split_size=options.pop("split_size", None))
    return rows.aggregate(by, **outputs).collect(local=True, **options)


def test_the_error_of_approx_distinct(tmp_path):
    """On values that defeat a weak hash: large neighbouring ints, and strings of digits."""
    ids = np.arange(30 * 3 * SKETCH_SIZE)
    texts = [f"{n // 600:08}{n % 600:08}" for n in ids.tolist()]
    table = pa.table({"k": ids % 30, "n": ids + 2**62, "s": texts})
    outputs = {name: (name, mr.approx_distinct) for name in "ns"}
    rows = aggregated(tmp_path / "t", table, "k", outputs)
    errors = np.array([[row["n"], row["s"]] for row in rows]) / (3 * SKETCH_SIZE) - 1
    assert abs(errors).max() < 0.05
    assert np.sqrt((errors**2).mean()) < 0.016
    assert abs(errors.mean()) < 0.005


def test_one_key_larger_than_memory(tmp_path, monkeypatch):
    numbers = np.random.default_rng(0).integers(30_000, size=40_000)
    reducers = mr.quantile(0.3), mr.count_distinct, mr.std, mr.mean, mr.last, mr.approx_distinct
    outputs = {repr(reducer): ("n", reducer) for reducer in reducers}
    arguments = tmp_path / "t", pa.table({"n": numbers}), [], outputs
    [whole] = aggregated(*arguments)
    lengths, to_list = [], columns.to_list
    monkeypatch.setattr(columns, "to_list", lambda a: lengths.append(len(a)) or to_list(a))
    [row] = aggregated(*arguments, split_size=30_000, task_memory=400_000)
    assert max(lengths) == 1
    assert row == pytest.approx(whole, rel=1e-12)
    exact = np.quantile(numbers, 0.3), len(set(numbers)), numbers.std(ddof=1), numbers.mean()
    assert list(row.values())[:5] == pytest.approx([*exact, numbers[-1]], rel=1e-12)


def reduced(values, reducer, splits=3, **options):
    pairs = mr.from_items([("k", value) for value in values], splits)
    return [found for _, found in pairs.map_reduce(same, reducer).collect(local=True, **options)]


def test_std_loses_nothing_to_a_large_offset():
    values = [1e15 + n for n in random.Random(0).choices(range(9), k=500)]
    assert reduced(values, mr.std, 7) == [pytest.approx(statistics.stdev(values), rel=1e-12)]


@pytest.mark.parametrize("copies", [1, 101])
def test_quantiles_of_mixed_and_infinite_numbers(copies):
    values = [float("nan"), Decimal("2.5"), True, None, -np.inf, np.inf] * copies
    found = [reduced(values, mr.quantile(q), task_memory=4000) for q in (0.1, 0.5, 0.75, 1)]
    assert repr(found) == "[[-inf], [2.5], [inf], [nan]]"


@pytest.mark.parametrize("reducer", [mr.std, mr.quantile(0.5)], ids=repr)
def test_a_key_with_text_among_its_numbers_is_named_or_skipped(reducer):
    values = [*range(200), "7"]
    with pytest.raises(mr.UserCodeError, match=f"key 'k'.*mr.{reducer.name}: '7' is not a number"):
        reduced(values, reducer)
    for memory in (None, 4000):
        assert reduced(values, reducer, max_bad_records=1, task_memory=memory) == []


@pytest.mark.parametrize("q", [50, -0.1, "0.5", [0.5], float("nan"), True])
def test_a_wrong_quantile_is_refused(q):
    with pytest.raises(ValueError, match="from 0 to 1"):
        mr.quantile(q)


def test_with_a_killed_worker(make_cluster, tmp_path):
    cluster, table = make_cluster(2, env=IMPATIENT), random_table(7, 3000)
    pq.write_table(table, tmp_path / "t", row_group_size=200)
    outputs = {f"c{n}": output for n, output in enumerate(OUTPUTS.values())}
    rows = mr.read_parquet(tmp_path / "t", split_size=9000).aggregate("k", partitions=3, **outputs)
    pids = {worker.address: worker.process.pid for worker in cluster.workers}
    killing = rows.map(partial(kill_worker, tmp_path / "killed", pids))
    found = killing.collect(cluster.client, task_memory=40_000)
    assert sum(worker.process.poll() is not None for worker in cluster.workers) == 1
    assert_agrees(found, table, ["k"], list(OUTPUTS))


def test_a_hot_key_spills_and_crosses_the_shuffle_in_short_rows(tmp_path, monkeypatch):
    sizes, decode = [], frames.decode
    monkeypatch.setattr(frames, "decode", lambda frame: sizes.append(len(frame)) or decode(frame))
    pq.write_table(pa.table({"n": np.arange(300_001)}), tmp_path / "t")
    rows = mr.read_parquet(tmp_path / "t").aggregate([], median=("n", mr.quantile(0.5)))
    spilled, add = [], SpilledValues.add
    monkeypatch.setattr(SpilledValues, "add", lambda *a: spilled.append(len(a[1])) or add(*a))
    monkeypatch.setattr(frames.append, "__defaults__", (1,))  # A frame for each row.
    assert rows.collect(local=True, task_memory=2_000_000) == [{"median": 150_000}]
    assert sum(spilled) == 300_001
    assert max(sizes) < 100_000
    assert max(spilled) < 100_000


def test_quantiles_of_one_column_share_its_values(tmp_path):
    def shuffled(*qs):
        rows = mr.from_items([{"n": n} for n in range(1000)], 1)
        job = rows.aggregate([], **{str(q): ("n", mr.quantile(q)) for q in qs})
        return job.write_jsonl(tmp_path / str(qs)).run(local=True).counters["mr.shuffle.bytes"]

    assert shuffled(0.5, 0.9, 0.99) == shuffled(0.5)


@pytest.mark.parametrize("reducer", [mr.count_distinct, mr.approx_distinct], ids=repr)
def test_values_that_cannot_be_compared_are_refused(reducer):
    with pytest.raises(mr.UserCodeError, match=f"{reducer} compares the values as keys.*list"):
        reduced([[1], [2]], reducer)


def test_with_no_values():
    reducers = mr.count_distinct, mr.approx_distinct, mr.top(1), mr.std, mr.quantile(1), mr.first
    assert [reduced([None], r)[0] for r in reducers] == [0, 0, [], None, None, None]


@pytest.mark.parametrize(("combiner", "kept"), [(mr.first, [0, 3]), (mr.last, [2, 5])], ids=repr)
def test_first_and_last_as_combiners(combiner, kept):
    pairs = mr.from_items([("k", n) for n in range(6)], 2)
    assert pairs.map_reduce(same, lambda _, v: v, combiner).collect(local=True) == kept
