"""A plan grows with the data and linearly with the pipeline, and keeps the order of its records."""

import copy
from functools import partial, reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mr_dag as mr
from mr_dag.local import LocalRunner
from mr_dag.master.sizing import coalesce_maps

ROWS = [{"id": n} for n in range(100)]


def has_bit(bit, expected, row):
    return (row["id"] >> bit) % 2 == expected


def partition_by_bit(dataset, round_number):
    zeros, ones = (dataset.filter(partial(has_bit, round_number % 7, bit)) for bit in (0, 1))
    return zeros.union(ones)


def get_expected_rows(round_count):
    def sort_by_bit(rows, round_number):
        return sorted(rows, key=partial(has_bit, round_number % 7, 1))

    return reduce(sort_by_bit, range(round_count), ROWS)


def count_tasks(dataset):
    return sum(builder.tasks for builder in dataset._action().plan(LocalRunner(), 2).builders)


def identity(value):
    return value


def test_repeated_unions_keep_the_order_of_records(how):
    dataset = reduce(partition_by_bit, range(12), mr.from_items(ROWS, 2))
    assert count_tasks(dataset) < 200
    assert dataset.collect(**how) == get_expected_rows(12)


@pytest.mark.parametrize(
    "add_round",
    [
        partition_by_bit,
        lambda dataset, _: dataset.union(dataset),
        lambda dataset, _: dataset.union(dataset.filter(bool)),
        lambda dataset, _: dataset.union(dataset.distinct()),
        lambda dataset, _: dataset.union(dataset).limit(100),
        lambda dataset, _: dataset.union(dataset).join(dataset, "id", how="semi", broadcast=True),
        lambda dataset, _: dataset.join(dataset, "id", merge=True),
    ],
)
def test_the_plan_grows_linearly_with_the_pipeline(add_round):
    short, long = (reduce(add_round, range(count), mr.from_items(ROWS, 2)) for count in (7, 14))
    assert count_tasks(long) < 3 * count_tasks(short)  # Fails before a longer one fills the memory.
    short, long = (reduce(add_round, range(count), mr.from_items(ROWS, 2)) for count in (50, 100))
    for measure in (count_tasks, lambda d: len(d.explain()), lambda d: len(repr(d) + repr(d.node))):
        assert measure(long) < 2.3 * measure(short)


def test_a_loop_of_persisted_unions_has_a_bounded_number_of_parts(how):
    dataset = mr.from_items(ROWS, 2)
    for round_number in range(7):
        dataset = partition_by_bit(dataset, round_number).persist(**how)
        status = dataset.result.status
        assert len(dataset.node.reader.parts.sizes) <= 4 * max(status.slots, 2)
    assert dataset.collect(**how) == get_expected_rows(7)


def test_coalescing_keeps_tasks_balanced_when_one_branch_has_all_the_records():
    dataset = mr.from_items([{"id": n} for n in range(8000)], 4)
    for _ in range(7):
        dataset = dataset.filter(bool).union(dataset.filter(lambda row: not row))
    sizes = dataset.map_partitions(lambda rows: [sum(1 for _ in rows)]).collect(local=True)
    assert [size for size in sizes if size] == [2000] * 4


@given(st.lists(st.integers(0, 1000), min_size=8, max_size=60), st.integers(1, 8))
def test_coalesced_tasks_cover_each_map_once(map_bytes, task_count):
    (group,) = coalesce_maps(map_bytes, task_count)
    assert (len(group.maps), sum(group.maps)) == (task_count, len(map_bytes))
    assert min(group.maps) >= 1


def test_a_loop_of_unions_is_one_stage():
    dataset = reduce(mr.Dataset.union, (mr.from_items([n]) for n in range(1500)))
    assert "Stage 0, map, M = 1,500: union of 1500 > collect()" in copy.deepcopy(dataset).explain()


@pytest.mark.parametrize(
    ("add_step", "step_count"),
    [
        (lambda dataset, _: dataset.map_batches(identity), 1000),
        (lambda dataset, _: dataset.map_partitions(identity), 300),
        (lambda dataset, _: dataset.map(identity), 5000),
        (lambda dataset, _: dataset.map(identity, concurrency=2), 300),
        (lambda dataset, _: dataset.sample(1, key="id"), 500),
        (lambda dataset, _: dataset.sort("id"), 200),
    ],
)
def test_a_long_pipeline_runs(add_step, step_count):
    dataset = reduce(add_step, range(step_count), mr.from_items(ROWS[:3], 1))
    assert dataset.collect(local=True) == ROWS[:3]


def test_a_long_chain_after_a_shared_dataset_runs():
    shared = mr.from_items([1])
    chain = reduce(lambda dataset, _: dataset.flat_map(lambda n: [n + 1]), range(120), shared)
    assert chain.union(shared).collect(local=True) == [121, 1]


def test_a_record_after_a_coalescing_stage_can_be_replayed():
    dataset = reduce(partition_by_bit, range(5), mr.from_items(ROWS, 2))
    failing = dataset.map(lambda row: 1 / (row["id"] - 77))
    with pytest.raises(mr.UserCodeError, match="ZeroDivisionError") as raised:
        failing.collect(local=True)
    with pytest.raises((mr.UserCodeError, ZeroDivisionError), match="division by zero"):
        failing.replay(raised.value.record)
