"""The hottest keys of real jobs: their counts before combining, and their partitions."""

from pathlib import Path

import pytest

import mr_dag as mr
from mr_dag.master.hot_keys import KeyTotals

RECORDS = 30_000


def key_of(number):
    return "hot" if number % 5 else f"key {number % 1000}"


def pairs(number):
    yield key_of(number), 1


def total(key, values):
    yield key, sum(values)


JOBS = {
    "reducer": lambda numbers: numbers.map_reduce(pairs, total, partitions=4),
    "combiner": lambda numbers: numbers.map_reduce(pairs, total, combiner=total, partitions=4),
    "sum": lambda numbers: numbers.map_reduce(pairs, mr.sum, partitions=4),
    "sort": lambda numbers: numbers.map(key_of).sort(partitions=4),
}


def run(dataset, folder, **options):
    result = dataset.write_text(folder).run(local=True, **options)
    return result, result.status.stages[-1]


@pytest.mark.parametrize("memory", ["400kB", "400MB"])
@pytest.mark.parametrize("name", JOBS)
def test_the_hot_key_has_its_whole_count_and_its_partition(name, memory, tmp_path):
    result, stage = run(JOBS[name](mr.from_items(range(RECORDS), 3)), tmp_path, task_memory=memory)
    hot = stage.hot_keys[0]
    assert (hot.key, hot.values, stage.keyed_values) == ("'hot'", RECORDS * 0.8, RECORDS)
    (file,) = (file for file in result.files if "hot" in Path(file).read_text())
    assert Path(file).name.startswith(f"part-{hot.partition:05}")
    assert hot.combined == (name in ("combiner", "sum"))
    assert any("dominated" in line for line in result.advice) != hot.combined


def test_long_keys_that_start_alike_are_counted_apart(tmp_path):
    keyed = mr.from_items(range(100)).map_reduce(lambda n: [("x" * 300 + str(n % 2), 1)], mr.sum)
    assert [key.values for key in run(keyed, tmp_path)[1].hot_keys] == [50, 50]


def test_a_partitioner_need_not_know_a_key_that_the_combiner_drops(tmp_path):
    def unless_hot(key, values):
        return [] if key == "hot" else total(key, values)

    keyed = mr.from_items(range(1000)).map_reduce(
        pairs, total, combiner=unless_hot, partitioner=lambda key, n: int(key[4:]) % n
    )
    assert run(keyed, tmp_path)[1].hot_keys[0] == ("'hot'", 800, None, True, False)


def test_a_task_that_reports_again_counts_once_and_cold_keys_are_forgotten():
    totals = KeyTotals()
    for task in [*range(2000), 0]:
        totals.set(task, [("hot", 10, 1), (f"cold {task}", 2, 0)])
    assert totals.counts.most_common(1) == [("hot", 20_000)]
    assert len(totals.counts) == len(totals.partitions) <= 1000
