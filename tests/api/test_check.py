"""Job.check and Job.replay."""

import math
import random
import threading
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mr_dag as mr


@pytest.fixture
def source(tmp_path):
    numbers = random.Random(0)
    (tmp_path / "in.txt").write_text("".join(f"k{n % 5} {numbers.random()}\n" for n in range(200)))
    return mr.read_text(tmp_path / "in.txt")


def parse(line):
    key, value = line.split()
    yield key, float(value)


def average(key, values):
    values = list(values)
    yield key, sum(values) / len(values)


def total(key, values):
    yield key, sum(values)


def refusal(dataset):
    with pytest.raises(mr.UserCodeError) as raised:
        dataset.check()
    return str(raised.value)


def test_a_sound_job_passes_and_writes_nothing(source, tmp_path):
    sums = source.map_reduce(parse, total, total)
    sums.join(source.map_reduce(parse, average), lambda p: p[0]).write_text(tmp_path / "o").check()
    partial = source.map_batches(lambda batch: pa.table({"n": [len(batch)]}))
    partial.aggregate([], n=("n", mr.sum)).write_text(tmp_path / "o").check()
    assert [file.name for file in tmp_path.iterdir()] == ["in.txt"]


def test_a_combiner_that_averages(source):
    message = refusal(source.map_reduce(parse, average, average))
    assert message.startswith("The combiner average changes the answer for the key 'k")


def test_a_mapper_that_keeps_state(source):
    class Deltas:
        last = 0.0

        def __call__(self, line):
            [(key, value)] = parse(line)
            yield key, value - self.last
            self.last = value

    assert "The mapper Deltas differs at the key 'k0'" in refusal(
        source.map_reduce(Deltas(), mr.sum)
    )


def test_state_that_the_first_record_resets(tmp_path):
    (tmp_path / "in.txt").write_text("# a\n" + "x\n" * 9 + "# b\n" + "x\n" * 9)
    section = [None]

    def sections(line):
        section[0] = line if line.startswith("#") else section[0]
        yield section[0], 1

    assert "sections" in refusal(mr.read_text(tmp_path / "in.txt").map_reduce(sections, mr.sum))


def test_a_random_mapper(source):
    def salted(line):
        yield random.randrange(100), 1

    assert "The mapper salted differs at the key" in refusal(source.map_reduce(salted, mr.sum))


def test_a_reducer_that_keeps_state(source):
    serial = iter(range(10**9))
    assert "The reducer" in refusal(source.map_reduce(parse, lambda key, _: [(key, next(serial))]))


def test_a_batch_function_that_shapes_the_answer(source):
    def first_rows(batch):
        return batch[:2]

    assert "batches for first_rows" in refusal(source.map_batches(first_rows))


@dataclass(slots=True)
class Point:
    at: object

    def __radd__(self, other):
        return Point(self.at + getattr(other, "at", other))

    __add__ = __radd__


class Tags(set):
    pass


class Ring:
    def __init__(self, number):
        self.next, self.number = self, number

    def __radd__(self, other):
        return Ring(self.number + getattr(other, "number", other))

    __add__ = __radd__


def vector(number):
    return np.array([number, 1 / number])


ADDENDS = [
    vector,
    np.float32,
    lambda number: vector(number).astype(np.float32),
    lambda number: complex(number, number),
    lambda number: pd.Series(vector(number)),
    Point,
    lambda number: Point(vector(number)),
    Ring,
]


@pytest.mark.parametrize("make", ADDENDS)
def test_only_rounding_is_forgiven_in_any_kind_of_value(source, make):
    def mapper(line):
        return [(key, make(number)) for key, number in parse(line)]

    def all_but_the_last(key, values):
        values = list(values)
        yield key, sum(values[:-1] or values)

    source.map_reduce(mapper, total, total).check()
    assert "The combiner all_but" in refusal(source.map_reduce(mapper, total, all_but_the_last))


@pytest.mark.parametrize(
    "make",
    [
        np.zeros,
        lambda n: np.array([2**60 + n]),
        lambda n: np.array([str(n)]),
        lambda n: pd.DataFrame({"a": range(n)}),
        lambda n: Point(np.zeros(n)),
        lambda n: Tags([n]),
        ValueError,
        lambda n: 10**400 if n < 3 else 1.0,
    ],
)
def test_a_difference_is_seen_in_any_kind_of_value(make):
    serial = iter(range(10**9))
    numbers = mr.from_items([1, 2])
    numbers.map(make).check()
    assert "The map function" in refusal(numbers.map(lambda _: make(next(serial))))


class Plain:
    def __init__(self, number):
        self.number = number


@pytest.mark.parametrize(
    "make", [Plain, Ring, lambda n: {"row": Plain({n, -n})}, lambda n: np.full(2000, n)]
)
def test_records_are_paired_by_their_content(make):
    numbers = mr.from_items(range(100))
    assert numbers.map_partitions(lambda part: map(make, list(part)[::-1])).check() is None
    assert "depends on how" in refusal(numbers.map_partitions(lambda part: [make(next(part))]))


@pytest.mark.parametrize(
    ("values", "combiner", "reducer"),
    [
        ([1.0, math.nan, 2.0], mr.max, lambda _, values: [any(map(math.isnan, values))]),
        ([np.int8(100)] * 3, mr.sum, lambda _, values: [sum(map(int, values))]),
        ([None, 1, None], mr.min, lambda _, values: [1 in values]),
    ],
)
def test_a_built_in_combiner_acts_as_it_does_in_a_job(values, combiner, reducer):
    job = mr.from_items(values).map_reduce(lambda value: [(0, value)], reducer, combiner)
    assert job.check() is None


def test_a_partitioner_or_a_key_of_top_that_keeps_state(source):
    serial = iter(range(10**9))

    def in_turn(key, partitions):
        return next(serial) % partitions

    def dice(value):
        return random.random()

    source.map_reduce(parse, mr.top(3, abs), partitioner=lambda key, n: int(key[1]) % n).check()
    placed = source.map_reduce(parse, mr.sum, partitioner=in_turn)
    assert refusal(placed).startswith("The partitioner in_turn differs")
    rows = source.map(lambda line: {"line": line})
    best = mr.top(9, dice)
    for ranked in (source.map_reduce(parse, best), rows.aggregate([], best=("line", best))):
        assert refusal(ranked).startswith("The key function dice differs")


def test_an_error_in_the_sample_names_the_line(source):
    assert "in.txt, line 1:" in refusal(source.map(int))


@pytest.mark.parametrize("phase", ["map", "reduce"])
def test_replay_runs_only_the_record_at_fault(phase, tmp_path, client):
    seen = []

    def picky(key, values=()):
        seen.append(key)
        yield key, 1 / (key - 70)

    numbers = mr.from_items(range(100), 3)
    if phase == "map":
        job = numbers.map_reduce(picky, mr.sum).write_text(tmp_path / "out")
    else:
        job = numbers.map_reduce(lambda n: [(n, n)], picky).write_text(tmp_path / "out")
    with pytest.raises(mr.UserCodeError) as raised:
        job.run(client)
    with pytest.raises(mr.UserCodeError) as again:
        job.replay(raised.value.record)
    assert seen == [70]
    assert str(again.value) == str(raised.value)
    assert isinstance(again.value.__cause__, ZeroDivisionError)
    assert not (tmp_path / "out").exists()


def test_replay_of_a_record_that_is_not_there(source):
    with pytest.raises(mr.InputError, match="no record"):
        source.map(str).write_text("never-written").replay("2:0:0:9999")


@pytest.mark.parametrize("run", [mr.Dataset.collect, partial(mr.Dataset.take, n=1)])
def test_a_dataset_replays_the_record_that_stopped_it(run):
    dataset = mr.from_items(range(100), 10).filter(lambda n: 1 / (n - 73) > 5)
    with pytest.raises(mr.UserCodeError) as raised:
        run(dataset, local=True)
    with pytest.raises(mr.UserCodeError, match="item 73: ZeroDivisionError"):
        dataset.replay(raised.value.record)


def test_code_that_cannot_be_sent_is_named(source, tmp_path):
    lock = threading.Lock()
    assert "the closure variable 'lock'" in refusal(source.filter(lambda line: lock))
    assert "'lock'" in refusal(source.write_text(tmp_path / "out", require=lambda counters: lock))
    assert "a lock object" in refusal(mr.from_items([lock]))
    assert source.filter(lambda line: lock).count(local=True) == 200
