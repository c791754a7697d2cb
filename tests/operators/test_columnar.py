"""After a columnar source, the steps that go by column names make no Python object for a row."""

import datetime as dt
import sys
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mr_dag as mr
from mr_dag.operators.distinct import _as_keys
from mr_dag.records.columns import column, concat, portable
from mr_dag.records.sort_keys import first_rows, ranks, sort_order
from mr_dag.shuffle.partitioner import hashes

ROWS = 12_000
N = np.random.default_rng(0).permutation(ROWS) + 1000
INTS = pa.array(N, mask=N == 1000)
KEYS = {
    "int": INTS,
    "uint64": pa.array(N.astype(np.uint64) + 2**63),
    "float": pa.array(np.where(N == 1001, np.nan, N / 7), pa.float32()),
    "text": INTS.cast(pa.string()).dictionary_encode(),
    "decimal": INTS.cast(pa.decimal128(30, 2)),
    "date": INTS.cast(pa.int32()).view(pa.date32()),
    "instant": INTS.view(pa.timestamp("us", "Europe/Paris")),
    "time": INTS.view(pa.time64("us")),
    "duration": INTS.view(pa.duration("ms")),
    "uuid": pa.array([UUID(int=n) for n in N.tolist()], pa.uuid()),
}
NESTED = {
    "list": pa.array([[n, None] if n % 9 else None for n in N.tolist()]),
    "vector": pa.FixedSizeListArray.from_arrays(pa.array(np.repeat(N / 3, 2)), 2),
    "struct": pa.array([{"a": [{"b": n}]} if n % 9 else None for n in N.tolist()]),
    "map": pa.array([[("a", n)] for n in N.tolist()], pa.map_(pa.string(), pa.int64())),
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("columnar") / "rows.parquet"
    pq.write_table(pa.table(KEYS | NESTED), path)
    return mr.read_parquet(path)


def most_objects(run):
    """How many more objects than at the start were ever alive while ``run`` ran."""
    run()  # Imports and caches are not the rows'.
    start = most = sys.getallocatedblocks()

    def watch(frame, event, result):
        nonlocal most
        # Counting is slow, so it is done only where a long list is passed on.
        if event == "return" and isinstance(result, list) and len(result) > 100:
            most = max(most, sys.getallocatedblocks())

    sys.setprofile(watch)
    try:
        run()
    finally:
        sys.setprofile(None)
    return most - start


def makes_objects(dataset, tmp_path):
    job = dataset.write_parquet(tmp_path / "out", mode="overwrite")
    return most_objects(lambda: job.run(local=True)) > ROWS / 2


def test_the_measure_sees_a_python_step(rows, tmp_path):
    assert makes_objects(rows.aggregate("int").map(dict), tmp_path)


def test_distinct(rows, tmp_path):
    assert not makes_objects(rows.distinct(partitions=2), tmp_path)


@pytest.mark.parametrize("key", KEYS)
def test_sort_join_and_aggregate(rows, tmp_path, key):
    counts = rows.aggregate(key, partitions=2, n=mr.count)
    joined = rows.join(counts, key, how="outer", merge=True, partitions=2)
    assert not makes_objects(joined.distinct(key, 2).sort(key, partitions=2), tmp_path)


def test_a_broadcast_join(rows, tmp_path):
    joined = rows.join(rows, [*KEYS], how="outer", merge=True, suffix="_r", broadcast=True)
    assert not makes_objects(joined, tmp_path)


def test_reducers(rows, tmp_path):
    takes = {
        **dict.fromkeys([mr.min, mr.max], KEYS),
        **dict.fromkeys([mr.count, mr.first, mr.last], KEYS | NESTED),
        **dict.fromkeys([mr.std, mr.quantile(0.5)], ("int", "float", "decimal")),
        mr.count_distinct: KEYS,
        mr.approx_distinct: KEYS.keys() - {"decimal"},
        mr.sum: ("int", "float", "decimal", "duration"),
        mr.mean: ("int", "float"),
    }
    outputs = {f"{r.name}_{name}": (name, r) for r, names in takes.items() for name in names}
    assert not makes_objects(rows.aggregate("text", partitions=1, **outputs), tmp_path)


AWKWARD = [
    ([[], None, [None], [1], [1, 1], [1, None], [2], [1, 2], [2, 1]], pa.list_(pa.int8())),
    ([[[1], [2]], [[1, 2]], [[], [1, 2]], [None]], pa.large_list(pa.list_(pa.float64()))),
    ([[1, 2], None, [2, 1]], pa.list_(pa.int32(), 2)),
    ([[("a", 1)], [], [("a", None)], [("b", 1)]], pa.map_(pa.string(), pa.int64())),
    ([None, {"a": None}, {"a": ["x"]}, {"a": []}], pa.struct({"a": pa.list_(pa.string())})),
    ([Decimal(n) / 10**7 for n in (0, 1, -1, 10**7, 3 * 10**25 + 1)], pa.decimal128(38, 9)),
    ([Decimal("0.1"), Decimal("-0.3"), None], pa.decimal32(5, 2)),
    ([2**64 - 1, 2**64 - 2, 0], pa.uint64()),
    ([dt.time(0), dt.time(23, 59, 59)], pa.time32("s")),
    ([dt.timedelta(seconds=n) for n in (-1, 0, 10**10)], pa.duration("s")),
]


@pytest.mark.parametrize(("values", "kind"), AWKWARD, ids=lambda given: str(given)[:20])
def test_a_value_has_one_hash_and_order_in_arrow_and_in_python(values, kind):
    """Tasks may hold it in a file's type, in the type that mr_dag chooses, or as a pickle."""
    stored = portable(pa.array(values[-1:] + values, kind))[1:]
    typed, pickled = column(values), column([*values, "other"])[:-1]
    first, *others = forms = [_as_keys(each) for each in (stored, typed, pickled)]
    assert len(set(ranks(first)[0])) == len(values)
    for keys in others:
        assert hashes(keys).tolist() == hashes(first).tolist()
        assert sort_order(keys).tolist() == sort_order(first).tolist()
    assert len(first_rows(concat(forms))) == len(values)


@pytest.mark.parametrize(("values", "kind"), AWKWARD, ids=lambda given: str(given)[:20])
def test_distinct_with_spills(values, kind):
    batch = pa.record_batch({"v": pa.array(values * 40, kind)})
    rows = mr.from_items(["a", "b", "c"], 3).map_batches(lambda _: batch).distinct(partitions=2)
    found = rows.collect(local=True, task_memory=1000)
    assert sorted(map(repr, found)) == sorted(map(repr, batch[: len(values)].to_pylist()))
