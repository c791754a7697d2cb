"""Data that outgrows a task's memory."""

import random
from pathlib import Path

import pytest

import mr_dag as mr


def lines(result):
    return [line for file in result.files for line in Path(file).read_text().splitlines()]


def test_a_sort_merges_more_runs_than_it_opens_at_once(tmp_path):
    numbers = random.Random(1).choices(range(3000), k=30_000)
    job = mr.from_items(enumerate(numbers)).sort(lambda pair: pair[1], partitions=1)
    result = job.write_text(tmp_path / "out").run(local=True, task_memory=50_000)
    assert lines(result) == [f"{i}\t{n}" for i, n in sorted(enumerate(numbers), key=lambda p: p[1])]
    assert result.counters["mr.reduce.spills"] > 64


def test_range_partitions_are_even_on_sorted_input(tmp_path):
    job = mr.from_items(range(80_000), 2).sort(partitions=8).map(str).write_text(tmp_path / "out")
    sizes = [len(Path(file).read_text().split()) for file in job.run(local=True).files]
    assert sum(sizes) == 80_000
    assert max(sizes) < 12_500


def test_one_key_is_streamed_and_may_be_left_unread(tmp_path, how):
    def summary(key, values):
        yield key, next(values) if key == "b" else sum(a == b for a, b in enumerate(values))

    source = mr.from_items(["a", "b", "c"], 1)
    job = source.map_reduce(lambda key: ((key, n) for n in range(100_000)), summary, partitions=1)
    result = job.write_text(tmp_path / "out").run(
        task_memory="400MB" if "client" in how else "2MB", **how
    )
    assert lines(result) == ["a\t100000", "b\t0", "c\t100000"]
    assert result.counters["mr.reduce.keys"] == 3
    assert result.status.stages[1].hot_keys[0][1] == 100_000


@pytest.mark.parametrize("left, right", [(3, 20_000), (20_000, 3), (0, 20_000)])
def test_a_join_spills_a_huge_key(left, right):
    sides = [
        mr.from_items([("hot", n) for n in range(count)] + [("other", -1)])
        for count in (left, right)
    ]
    joined = sides[0].join(sides[1], lambda row: row[0], how="right", partitions=1)
    found = joined.map(lambda p: (p[0] and p[0][1], p[1][1])).collect(
        local=True, task_memory=200_000
    )
    assert found == [(a, b) for a in range(left) or [None] for b in range(right)] + [(-1, -1)]


def test_a_broadcast_side_that_is_too_large_is_refused():
    rows = mr.from_items([{"id": n} for n in range(5000)])
    with pytest.raises(mr.UserCodeError, match="Drop broadcast=True"):
        rows.join(rows, "id", broadcast=True).collect(local=True, task_memory=10_000)


@pytest.mark.parametrize("memory", ["2MB", None])
def test_wide_rows_keep_their_order(memory):
    rows = [(n * 7 % 5, str(n) * 100_000) for n in range(30)]
    source, how = mr.from_items(rows, 3), {"local": True, "task_memory": memory}
    expected = sorted(rows, key=lambda row: row[0])
    assert source.sort(lambda row: row[0]).collect(**how) == expected
    regrouped = source.map_reduce(
        lambda row: [row], lambda k, vs: ((k, v) for v in vs), partitions=1
    )
    assert regrouped.collect(**how) == expected


@pytest.mark.parametrize("memory", ["12MB", None])
@pytest.mark.parametrize("encode", [str, str.encode])
def test_many_strings_keep_their_bytes_and_order(encode, memory):
    """From 65,536 rows they are picked as views, which hold up to twelve bytes themselves."""
    draw = random.Random(2)
    texts = [encode("é\0" * draw.randrange(6) + str(n)[: draw.randrange(6)]) for n in range(90_000)]
    source, how = mr.from_items(texts, 2), {"local": True, "task_memory": memory}
    assert source.sort(partitions=1).collect(**how) == sorted(texts)
    regrouped = source.map_reduce(lambda text: [(len(text), text)], lambda _, vs: vs, partitions=1)
    assert regrouped.collect(**how) == sorted(texts, key=len)
