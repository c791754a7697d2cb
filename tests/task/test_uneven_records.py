"""Batches are bounded by their real bytes, wherever the large records lie among the small."""

import tracemalloc
from dataclasses import dataclass
from operator import itemgetter

import pyarrow as pa
import pytest

import mr_dag as mr

MB = 1_000_000
#: Small records come first, so nothing that was seen foretells the 150 large ones.
NUMBERS = range(-3000, 150)
LARGE = "x" * MB


@dataclass
class Page:
    body: str


SHAPES = {
    "str": str,
    "bytes": str.encode,
    "tuple": lambda text: (1, text),
    "dict": lambda text: {"n": 1, "body": text.encode()},
    "nested": lambda text: {"bodies": [text]},
    "object": Page,
}


def text(n):
    return "x" * (MB + n if n >= 0 else 1)


class Discard(mr.Sink):
    def open(self, name):
        return self

    def write(self, records):
        pass

    def close(self):
        pass

    def commit(self, job_id, results):
        pass


def peak(dataset):
    """The most memory that Python's objects and Arrow's buffers took while the records passed."""
    arrow, before = [0], pa.total_allocated_bytes()

    def watched(record):
        arrow[0] = max(arrow[0], pa.total_allocated_bytes() - before)
        return record

    tracemalloc.start()
    try:
        result = dataset.map(watched).write(Discard()).run(local=True, task_memory="40MB")
        return result.counters["mr.output.records"], tracemalloc.get_traced_memory()[1] + arrow[0]
    finally:
        tracemalloc.stop()


def assert_bounded(dataset, records):
    count, most = peak(dataset)
    assert count == records
    assert most < 60 * MB


@pytest.mark.parametrize("shape", SHAPES)
def test_on_the_way_to_a_sink(shape):
    assert_bounded(mr.from_items(NUMBERS, 1).map(text).map(SHAPES[shape]), len(NUMBERS))


@pytest.mark.parametrize("shape", ["str", "dict", "nested"])
def test_through_a_sort(shape):
    rows = mr.from_items(NUMBERS, 1).map(text).map(SHAPES[shape])
    assert_bounded(rows.sort(lambda _: 0, partitions=1), len(NUMBERS))


@pytest.mark.parametrize(
    "mapper",
    [lambda n: [(n, text(n))], lambda n: [((n, text(n)), 1)], lambda n: [(n, LARGE)] * (n >= 0)],
    ids=["values", "keys", "one value"],
)
@pytest.mark.parametrize("combiner", [None, lambda key, values: [(key, max(values))]])
def test_through_map_reduce(mapper, combiner):
    counts = mr.from_items(NUMBERS, 1).map_reduce(mapper, lambda *_: [1], combiner, partitions=1)
    assert_bounded(counts, sum(len(mapper(n)) for n in NUMBERS))


@pytest.mark.parametrize("broadcast", [False, True])
def test_one_large_row_joined_to_many(broadcast):
    left = mr.from_items([(0, n) for n in range(200)], 1)
    right = mr.from_items([(0, LARGE), *((n, "") for n in range(1, 3000))], 1)
    assert_bounded(left.join(right, itemgetter(0), broadcast=broadcast, partitions=1), 200)


def test_from_a_source():
    class Texts(mr.Source):
        def splits(self):
            return [mr.Split(None)]

        def read(self, split):
            return ({"body": text(n)} for n in NUMBERS)

    assert_bounded(mr.read(Texts()), len(NUMBERS))


@pytest.mark.slow
def test_on_a_worker_of_one_gigabyte(make_cluster, tmp_path):
    """1.2 GB pass through each sink and back, and 2 GB come out of each join."""
    how = {"client": make_cluster(1, memory="1GB").client, "max_attempts": 1}
    rows = mr.from_items(range(30_000), 1).map(
        lambda n: {"n": n, "body": f"{n:08}" * (250_000 if n % 50 == 49 else 1)}
    )
    for kind, options in [("jsonl", {"compression": "zstd"}), ("csv", {}), ("parquet", {})]:
        getattr(rows, f"write_{kind}")(tmp_path / kind, **options).run(**how)
        lengths = getattr(mr, f"read_{kind}")(tmp_path / kind).map(lambda row: len(row["body"]))
        assert sum(lengths.collect(**how)) == 600 * 2 * MB + 29_400 * 8
    left = mr.from_items([(0, n) for n in range(1000)], 1)
    right = mr.from_items([(0, LARGE * 2), *((n, "") for n in range(1, 3000))], 1)
    for broadcast in (False, True):
        pairs = left.join(right, itemgetter(0), broadcast=broadcast)
        assert pairs.map(lambda pair: len(pair[1][1])).collect(**how) == [2 * MB] * 1000
