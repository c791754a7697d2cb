"""A loop that has learnt what its outputs look like still takes anything, exactly."""

import random
from datetime import date
from decimal import Decimal
from enum import StrEnum
from functools import partial

import pyarrow.parquet as pq
import pytest
from pyarrow.dataset import HivePartitioning

import mr_dag as mr
from mr_dag.task.pipeline import fast_path


class Colour(StrEnum):
    RED = "red"


KEYS = [str, int, lambda n: (n, str(n)), lambda n: (str(n), None), lambda n: f"{n:0300}"]
WORDS = ["one", "two", "long " * 60]
VALUES = [
    lambda n: 1,
    lambda n: True,
    lambda n: None,
    lambda n: Colour.RED,
    lambda n: n * 2**62,
    lambda n: str(n).encode(),
    lambda n: (n, str(n)),
    lambda n: (n, Colour.RED),
    lambda n: (n / 2, str(n)),
    lambda n: (n, [n]),
    lambda n: {"a": n, "b": date.fromordinal(n + 1)},
    lambda n: {"b": n, "a": date.fromordinal(n + 1)},
    lambda n: {"a": n, "b": [n]},
    lambda n: {"a": n},
    lambda n: {"a": n if n % 3 else None, "b": None if n % 4 else str(n)},
    lambda n: (Decimal(n) if n % 3 else None, n * 2**62 if n % 5 else None),
    lambda n: WORDS[n // 9 % 3],
    str,
]


def runs_of_shapes(seed):
    """``(n, key's maker, value's maker)``, in long runs of one shape with a few strays."""
    draw, plan = random.Random(seed), []
    for _ in range(4):
        usual = draw.randrange(len(KEYS)), draw.randrange(len(VALUES))
        strays = draw.choice([0, 0.002, 0.1])
        for _ in range(draw.choice([40, 700, 2500])):
            stray = draw.randrange(len(KEYS)), draw.randrange(len(VALUES))
            plan.append((len(plan), *(stray if draw.random() < strays else usual)))
    return plan


def pairs_then_damage(item):
    n, key, value = item
    value = VALUES[value](n)
    yield KEYS[key](n % 7), value
    for part in (value, *(value.values() if type(value) is dict else ())):
        if isinstance(part, dict | list):
            part.clear()
    if n % 501 == 500:
        raise ValueError(n)


def shown(key, values):
    yield repr(key), [repr(value) for value in values]


@pytest.mark.parametrize("seed", range(24))
def test_outputs_keep_their_values_classes_and_order(seed):
    plan, skips = runs_of_shapes(seed), seed % 2
    good = [item for item in plan if item[0] % 501 != 500]
    expected = {}
    for n, key, value in good:
        expected.setdefault(repr(KEYS[key](n % 7)), []).append(repr(VALUES[value](n)))
    pairs = mr.from_items(plan if skips else good, splits=1)
    found = pairs.map_reduce(pairs_then_damage, shown).collect(
        local=True, task_memory="1MB", max_bad_records=100 * skips
    )
    assert dict(found) == expected


def in_runs(item):
    """Each record's pairs have one value, but for a list that is changed as soon as it is given."""
    n, length = item
    name, changing = f"record {n}", [n]
    for place in range(length):
        yield place % 5, changing if (n + place) % 97 == 0 else name
        changing.append(place)
    if n % 101 == 100:
        raise ValueError(n)


def kept(key, values):
    return [(key, value) for value in values]


@pytest.mark.parametrize("seed", range(8))
def test_a_run_of_one_value_gives_it_to_each_key(seed):
    draw, skips = random.Random(seed), seed % 2
    plan = [(n, draw.choice([0, 1, 9, 9, 9, 30])) for n in range(1500)]
    good = [item for item in plan if item[0] % 101 != 100]
    expected = {}
    for item in good:
        for key, value in in_runs(item):
            expected.setdefault(repr(key), []).append(repr(value))
    pairs = mr.from_items(plan if skips else good, splits=1)
    found = pairs.map_reduce(in_runs, shown, combiner=kept if seed % 4 > 1 else None).collect(
        local=True, task_memory="1MB", max_bad_records=100 * skips
    )
    assert dict(found) == expected


def row_then_damage(n, odd):
    row = {"day": f"day {n % 3}", "n": n, "share": n / 7, "note": None if n % 4 else str(n)}
    row |= odd if n == 7000 else {}
    yield row
    row.clear()


@pytest.mark.parametrize("partition_by", [None, "day"])
@pytest.mark.parametrize("odd", [{}, {"day": None}, {"share": 2}, {"extra": [1]}])
def test_usual_rows_reach_parquet_as_they_were_given(tmp_path, partition_by, odd):
    rows = mr.from_items(range(9000), splits=1).flat_map(partial(row_then_damage, odd=odd))
    rows.write_parquet(tmp_path, partition_by=partition_by).run(local=True, task_memory="4MB")
    found = pq.read_table(tmp_path, partitioning=HivePartitioning.discover()).sort_by("n")
    expected = [dict.fromkeys(odd) | next(row_then_damage(n, odd)) for n in range(9000)]
    assert found.to_pylist() == expected


def test_a_usual_row_that_names_no_folder_fails_the_job_or_is_skipped(tmp_path):
    rows = mr.from_items(range(9000), splits=1).flat_map(partial(row_then_damage, odd={"day": ""}))
    job = rows.write_parquet(tmp_path, partition_by="day")
    with pytest.raises(mr.OutputError, match="'day' has an empty string"):
        job.run(local=True, task_memory="4MB")
    assert len(job.run(local=True, task_memory="4MB", max_bad_records=1).skipped) == 1
    assert pq.read_table(tmp_path).num_rows == 8999


@pytest.mark.parametrize(
    ("values", "runs", "signature"),
    [
        ([1] * 20, True, (int, ())),
        (["a"] * 9 + ["b"] * 9, True, (str, ())),
        ([(n % 2 or None, None) for n in range(20)], False, (tuple, (int, type(None)))),
        (list(range(20)), False, (int, ())),
        ([{"a": n, "b": "x"} for n in range(20)], False, (dict, (int, str))),
        ([[n] for n in range(20)], False, None),
        ([1, "x", 2.5, None] * 5, False, None),
    ],
)
def test_what_is_usual(values, runs, signature):
    usual = fast_path.usual_of({"key": ["k"] * 20, "value": values}, paired=True)
    assert (usual.runs, dict(usual.signatures).get("value")) == (runs, signature)
