"""Seeded datasets that make the master adapt its plan, each with its rows computed in plain Python.

Every dataset has rows `{"key": int, "value": str}`, so that every terminal call accepts it.
"""

import random
from collections import defaultdict
from math import ceil
from typing import NamedTuple

import mr_dag as mr

#: Replacements for `plan.partitioning`'s thresholds, so that a few thousand rows adapt a plan.
THRESHOLDS = {"LEAST_BYTES": 2_000, "TASK_BYTES": 100_000}


class Case(NamedTuple):
    dataset: mr.Dataset
    expected_rows: list[dict]
    #: A part of `StageStatus.adapted`, which shows that the case tests its adaptation.
    adaptation: str
    is_ordered: bool = False


def make_rows(rng, row_count, key_count, hot_fraction=0.0):
    keys = (
        7 if rng.random() < hot_fraction else rng.randrange(key_count) for _ in range(row_count)
    )
    return [{"key": key, "value": f"v{rng.getrandbits(160):040x}"} for key in keys]


def make_dimension_rows(rng, key_count):
    return [row | {"key": key} for key, row in enumerate(make_rows(rng, key_count, 1))]


def expand_rows(rows, split_count=6):
    """A dataset whose size the planner underestimates, since it sees only a few ints."""
    size = ceil(len(rows) / split_count)
    indices = mr.from_items(range(split_count), split_count)
    return indices.flat_map(lambda index: rows[size * index : size * (index + 1)])


def emit_pair(row):
    yield row["key"], row["value"]


def reduce_to_max(key, values):
    yield {"key": key, "value": max(values)}


def combine_pair(pair):
    left, right = pair
    return {"key": left["key"], "value": left["value"][:8] + (right["value"][:8] if right else "")}


def group_values(rows):
    groups = defaultdict(list)
    for row in rows:
        groups[row["key"]].append(row["value"])
    return groups


def compute_maxima(rows):
    return [{"key": key, "value": max(values)} for key, values in group_values(rows).items()]


def make_join_case(left_rows, right_rows, adaptation, split_counts=(6, 6)):
    left, right = map(expand_rows, (left_rows, right_rows), split_counts, strict=True)
    dataset = left.join(right, "key", how="left")
    right_values = group_values(right_rows)
    expected_rows = [
        combine_pair((row, value and {"value": value}))
        for row in left_rows
        for value in right_values.get(row["key"], [None])
    ]
    return Case(dataset.map(combine_pair), expected_rows, adaptation)


def make_merged_partitions(rng):
    """A large input and a small shuffle, as in a word count."""
    rows = make_rows(rng, 24_000, 20)
    dataset = mr.from_items(rows, 40).aggregate("key", value=("value", mr.max))
    return Case(dataset, compute_maxima(rows), "calls for")


def make_empty_shuffle(rng):
    source = mr.from_items(make_rows(rng, 24_000, 20), 40).filter(lambda row: row["key"] < 0)
    return Case(source.map_reduce(emit_pair, reduce_to_max), [], "calls for")


def make_added_tasks(rng):
    rows = make_rows(rng, 16_000, 4_000)
    dataset = expand_rows(rows).map_reduce(emit_pair, reduce_to_max)
    return Case(dataset, compute_maxima(rows), "calls for")


def make_skewed_partition(rng):
    rows = make_rows(rng, 4_000, 900, hot_fraction=0.8)
    dataset = expand_rows(rows).map_reduce(emit_pair, reduce_to_max)
    return Case(dataset, compute_maxima(rows), "calls for")


def make_resized_sort(rng):
    rows = make_rows(rng, 1_200, 900)
    dataset = mr.from_items(rows * 10, 20).distinct().sort(["key", "value"])
    expected_rows = sorted(rows, key=lambda row: (row["key"], row["value"]))
    return Case(dataset, expected_rows, "calls for", is_ordered=True)


def make_resized_stage_before_limit(rng):
    """`limit` reads the adapted stage task by task, so its own stages are resized too."""
    case = make_merged_partitions(rng)
    return case._replace(dataset=case.dataset.limit(10**6))


def make_split_left_key(rng):
    left_rows = make_rows(rng, 3_000, 900, hot_fraction=0.9)
    return make_join_case(left_rows, make_dimension_rows(rng, 800), "by left maps")


def make_split_right_key(rng):
    right_rows = make_rows(rng, 3_000, 900, hot_fraction=0.9)
    return make_join_case(make_dimension_rows(rng, 900), right_rows, "by right maps")


def make_small_right_side(rng):
    left_rows = make_rows(rng, 6_400, 8)
    return make_join_case(left_rows, make_dimension_rows(rng, 3), "is small", (32, 1))


def make_lookup_join(rng):
    left_rows = make_rows(rng, 6_000, 600)
    return make_join_case(left_rows, make_dimension_rows(rng, 600), "nothing is sorted")


PLANS = [
    make_merged_partitions,
    make_empty_shuffle,
    make_added_tasks,
    make_skewed_partition,
    make_resized_sort,
    make_resized_stage_before_limit,
    make_split_left_key,
    make_split_right_key,
    make_small_right_side,
    make_lookup_join,
]


def make_case(make_plan, seed):
    return make_plan(random.Random(seed))
