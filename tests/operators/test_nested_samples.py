"""A sample is independent of every sample in its lineage, and a first sample is reproducible."""

from functools import reduce

import pytest

import mr_dag as mr

USERS = mr.from_items([{"user": n} for n in range(4000)], 2)
TRANSFORMS = {
    "none": lambda part: part,
    "renamed": lambda part: part.map(lambda r: {"id": r["user"]}).map(lambda r: {"user": r["id"]}),
    "aggregate": lambda part: part.aggregate("user"),
    "right side of a join": lambda part: USERS.join(part, "user", how="semi"),
    "union": lambda part: USERS.limit(0).union(part),
    "persist": lambda part: part.persist(local=True).filter(bool).persist(local=True),
}


def collect_users(dataset):
    return [row["user"] for row in dataset.collect(local=True)]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_split_of_a_split_gives_halves(transform):
    _, part = USERS.split(0.8, 0.2, key="user")
    halves = TRANSFORMS[transform](part).split(0.5, 0.5, key="user")
    first, second = map(collect_users, halves)
    assert sorted(first + second) == collect_users(part)
    assert len(first) == pytest.approx(len(second), rel=0.2)


@pytest.mark.parametrize("key", ["user", None])
def test_nested_samples_multiply_their_fractions(key):
    nested = reduce(lambda dataset, _: dataset.sample(0.5, key=key), range(3), USERS)
    assert nested.count(local=True) == pytest.approx(500, rel=0.15)


def test_a_nested_sample_without_a_key_selects_other_indices():
    first = collect_users(USERS.sample(0.5))
    assert collect_users(USERS.sample(1).sample(0.5)) != first


def test_separate_jobs_agree_on_a_first_split():
    other_source = mr.from_items([{"user": float(n)} for n in range(4000)], 3).distinct()
    parts = (dataset.split(0.8, 0.2, key="user")[1] for dataset in (USERS, other_source))
    expected, actual = map(collect_users, parts)
    assert sorted(actual) == expected
    assert expected[:5] == [5, 14, 16, 25, 28]  # Users' existing splits must stay the same.
