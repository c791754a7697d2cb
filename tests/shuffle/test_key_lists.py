"""A repeated key crosses the shuffle once, and nothing else about the job changes."""

import random
from decimal import Decimal
from uuid import UUID

import pytest

import mr_dag as mr
from mr_dag.shuffle import key_lists

VALUES = [int, str, lambda n: None, lambda n: (n, "x"), Decimal, lambda n: UUID(int=n), range]


def pairs_of(seed):
    """Runs of keys that repeat and of keys that do not, so that one job has rows of both forms."""
    draw, pairs = random.Random(seed), []
    for _ in range(6):
        keys, value = draw.choice([1, 20, 10**6]), draw.choice(VALUES)
        for _ in range(draw.choice([50, 3000])):
            pairs.append((f"{draw.randrange(keys):060}", value(len(pairs))))
    return [("hot" * 20, n) for n in range(6000)] + pairs if seed % 3 else pairs


def by_length(key, partitions):
    return len(key.lstrip("0")) % partitions


def in_order(key, values):
    yield key, repr(list(values))


def as_pair(record):
    yield record


def expected_of(pairs):
    groups = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return sorted(f"{key}\t{values!r}" for key, values in groups.items())


def lines(folder):
    return sorted(line for part in folder.glob("part-*") for line in part.read_text().splitlines())


@pytest.fixture(autouse=True)
def small_buffers_are_listed(monkeypatch):
    monkeypatch.setattr(key_lists, "_FEWEST_ROWS", 100)
    monkeypatch.setattr(key_lists, "_LONGEST", 300)


@pytest.mark.parametrize("seed", range(6))
def test_values_keep_their_order_and_classes(seed, tmp_path):
    pairs = pairs_of(seed)
    how = {"partitions": 3, "partitioner": by_length} if seed % 4 == 1 else {}
    reduced = mr.from_items(pairs, splits=1 + seed % 5).map_reduce(as_pair, in_order, **how)
    result = reduced.write_text(tmp_path).run(local=True, task_memory=["2MB", "1GB"][seed % 2])
    assert lines(tmp_path) == expected_of(pairs)
    for name in ("mr.shuffle.records", "mr.reduce.input_records", "mr.reduce.uncombined_records"):
        assert result.counters[name] == len(pairs)


def test_a_hot_key_is_sent_once_a_list_and_counted_by_its_values(tmp_path):
    pairs = [("hot" * 40 if n % 10 else f"{n:0120}", n) for n in range(20_000)]
    job = mr.from_items(pairs, splits=2).map_reduce(as_pair, in_order).write_text(tmp_path)
    handle = job.submit(local=True)
    assert handle.result().counters["mr.shuffle.bytes"] < 120 * len(pairs) / 4
    (key, values, *_), *_ = handle.status().stages[-1].hot_keys
    assert (key, values) == (repr("hot" * 40), 18_000)


def test_cached_rows_of_both_forms_are_partitioned_again(tmp_path):
    pairs = [("hot" * 20, n) for n in range(6000)] + [(f"{n:060}", n) for n in range(6000)]
    for partitions in (2, 3):
        reduced = mr.from_items(pairs, splits=1).map_reduce(
            as_pair, in_order, partitions=partitions
        )
        job = reduced.write_text(out := tmp_path / str(partitions))
        result = job.run(local=True, task_memory="1MB", cache=tmp_path / "cache")
        assert lines(out) == expected_of(pairs)
    assert result.counters["mr.cache.reused_tasks"] == 1
