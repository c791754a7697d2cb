"""Keys and values that other systems get wrong, in this process and on worker processes."""

import datetime as dt
import enum
import threading
from collections import namedtuple
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pytest

import mr_dag as mr
from tests.operators.sequential import CLOCKS_GO_BACK, exactly

NAN = float("nan")
Point = namedtuple("Point", "x y")


@dataclass
class Reading:
    levels: list


class Colour(enum.StrEnum):
    RED = "red"


def same(pair):
    yield pair


def listed(key, values):
    yield key, list(values)


def groups(keys, how):
    """Which keys end up together, when each comes from a map task of its own."""
    pairs = [(key, index) for index, key in enumerate(keys)]
    found = mr.from_items(pairs, len(pairs)).map_reduce(same, listed, partitions=3).collect(**how)
    return sorted(values for _, values in found)


@pytest.mark.parametrize(
    "keys",
    [
        [1, 1.0, True, np.int64(1), Decimal(1), np.float32(1)],
        [NAN, float("nan"), np.nan, -NAN, Decimal("NaN")],
        [0.0, -0.0, 0, False],
        [("a", NAN), ("a", float("nan"))],
        [(1, 2), Point(1.0, 2)],
        ["red", Colour.RED, np.str_("red")],
        [2**70, float(2**70)],
        [
            dt.datetime(2024, 1, 1, 12, tzinfo=dt.UTC),
            dt.datetime(2024, 1, 1, 14, tzinfo=dt.timezone(dt.timedelta(hours=2))),
        ],
    ],
    ids=lambda keys: repr(keys[0]),
)
def test_equal_keys_are_one_group(keys, how):
    assert groups(keys, how) == [list(range(len(keys)))]


def test_unequal_keys_are_separate_groups(how):
    keys = [2**53 + 1, float(2**53), "a", b"a", "a\0", None, "", (), ("a", None), 10**30, "\ud800"]
    keys += [dt.date(2024, 1, 1), dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, tzinfo=dt.UTC)]
    assert groups(keys, how) == [[index] for index in range(len(keys))]


@pytest.mark.parametrize("key", [[1], {"a": 1}, frozenset(), 1j, ("a", [1])], ids=repr)
@pytest.mark.parametrize("reducer, combiner", [(listed, None), (listed, listed), (mr.sum, None)])
def test_any_other_key_is_named(key, reducer, combiner):
    name = "list" if isinstance(key, tuple) else type(key).__name__
    with pytest.raises(mr.UserCodeError, match=f"key cannot be of type {name}"):
        mr.from_items([(key, 1)]).map_reduce(same, reducer, combiner).collect(local=True)


@pytest.mark.parametrize("start", [dict, lambda: {"inner": []}, list, lambda: Reading([])])
def test_a_value_is_as_it_was_when_yielded(start, how):
    def changes():
        value = start()
        for number in range(3):
            target = value.levels if isinstance(value, Reading) else value
            target = target.get("inner", target) if isinstance(target, dict) else target
            target.append(number) if isinstance(target, list) else target.update(n=number)
            yield value

    def again(key, values):
        yield exactly(values)
        yield from changes()

    job = mr.from_items([0]).map_reduce(lambda _: ((0, value) for value in changes()), again)
    shuffled, *reduced = job.collect(**how)
    assert shuffled == exactly(reduced) == exactly(changes())


def test_values_arrive_with_their_types(how):
    @dataclass
    class Local:
        n: int

    values = [1, 2.5, True, (1, 2), [1, 2], Decimal("1.10"), Point(1, 2), Reading([1]), Local(3)]
    values += ["a", b"a", 2**80, None, dt.datetime(2024, 10, 27, 2, fold=1), {1: 2}, {3}]
    job = mr.from_items(values, 4).map_reduce(lambda value: [(0, value)], listed)
    [(_, found)] = job.collect(**how)
    assert found == values
    assert exactly(found) == exactly(values)


@pytest.mark.parametrize("value", [2**62, np.int64(2**62)])
def test_a_sum_never_wraps(value, how):
    assert mr.from_items([("k", value)] * 4).map_reduce(same, mr.sum).collect(**how) == [
        ("k", 2**64)
    ]


def test_a_sum_of_text_is_refused():
    with pytest.raises(mr.UserCodeError, match=r"key 'k'.*cannot add up the text '1'"):
        mr.from_items([("k", "1")] * 2).map_reduce(same, mr.sum).collect(local=True)


def test_order_by_is_numeric():
    job = mr.from_items([(0, 100), (0, 9), (0, 10)]).map_reduce(same, listed, order_by=int)
    assert job.collect(local=True) == [(0, [9, 10, 100])]


@pytest.mark.parametrize("step", ["map", "flat_map", "filter"])
def test_stop_iteration_fails_the_job(step):
    with pytest.raises(mr.UserCodeError, match="StopIteration"):
        getattr(mr.from_items([1, 2]), step)(lambda _: next(iter(()))).collect(local=True)


def test_an_exception_that_cannot_be_pickled_arrives(how):
    class Locked(Exception):
        def __init__(self):
            super().__init__("the door is locked")
            self.lock = threading.Lock()

    def opener(record):
        raise Locked

    with pytest.raises(mr.UserCodeError, match="the door is locked") as raised:
        mr.from_items([1]).map(opener).collect(**how)
    assert "in opener\n    raise Locked" in raised.value.remote_traceback
    assert "mr_dag/task" not in raised.value.remote_traceback


@pytest.mark.parametrize("returned", [("a", 1), "ab", {"a": 1}, 5], ids=repr)
def test_a_returned_pair_is_an_error_that_says_to_yield(returned):
    source = mr.from_items([1])
    for job in (
        source.map_reduce(lambda _: returned, listed),
        source.map_reduce(lambda _: [(1, 1)], lambda key, values: returned),
    ):
        with pytest.raises(mr.UserCodeError, match="yield it"):
            job.collect(local=True)


@pytest.mark.parametrize("yielded", ["US", "abc", 5, (1, 2, 3), {"a": 1, "b": 2}], ids=repr)
def test_a_mapper_must_yield_pairs(yielded):
    with pytest.raises(mr.UserCodeError, match=r"must yield \(key, value\) pairs"):
        mr.from_items([1]).map_reduce(lambda _: [yielded], mr.count).collect(local=True)


def test_a_second_pass_over_values_raises():
    def mean(key, values):
        yield sum(values) / len(list(values))

    with pytest.raises(mr.UserCodeError, match="only once"):
        mr.from_items([(1, 1)]).map_reduce(same, mean).collect(local=True)


def test_values_is_an_iterator():
    def rest(key, values):
        yield next(values), list(values)

    job = mr.from_items([(1, 1), (1, 2)]).map_reduce(same, rest)
    assert job.collect(local=True) == [(1, [2])]


def test_a_combiner_must_keep_its_key():
    job = mr.from_items([(1, 1)] * 4, 1).map_reduce(same, listed, lambda k, v: [(2, sum(v))])
    with pytest.raises(mr.UserCodeError, match="changed the key to 2"):
        job.collect(local=True)


@pytest.mark.parametrize("broadcast", [False, True])
def test_a_join_of_text_with_numbers_names_both(broadcast, tmp_path):
    joined = mr.from_items([{"id": "1"}]).join(
        mr.from_items([{"id": 1}]), "id", broadcast=broadcast
    )
    for run in (joined.collect, joined.map(str).write_text(tmp_path / "out").run):
        with pytest.raises(
            mr.UserCodeError, match="left keys are str and its right keys are number"
        ):
            run(local=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("splits", [1, 2])
def test_reducers_tell_apart_the_hour_that_comes_twice(splits):
    first, second = CLOCKS_GO_BACK[:2]
    rows = mr.from_items([{"at": first}, {"at": second}], splits)
    [row] = rows.aggregate([], last=("at", mr.max), top=("at", mr.top(1))).collect(local=True)
    assert row["last"].timestamp() == row["top"][0].timestamp() == second.timestamp()


@pytest.mark.parametrize("splits", [1, 3])
def test_a_sum_of_decimals_is_not_rounded(splits):
    values = [Decimal(10**30), Decimal("0.01"), Decimal(-(10**30))]
    total = mr.from_items(values, splits).map_reduce(lambda value: [("all", value)], mr.sum)
    assert total.collect(local=True) == [("all", Decimal("0.01"))]
