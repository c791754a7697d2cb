"""Steps with concurrency, rate or batch_size give what plain steps give."""

import asyncio
import decimal
import functools
import itertools
import logging
import os
import threading
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr


def awaited(function):
    @functools.wraps(function)
    async def call(record):
        await asyncio.sleep(0.001 * (hash(str(record)) % 2))
        return function(record)

    return call


def add(n):
    mr.Counter("added").add(n)
    return n + 1 // (n % 11 != 7)


def odd(n):
    mr.Counter("judged").add()
    return n % 2 // (n % 13 != 5)


def spread(n):
    reused = []
    for part in range(n % 4):
        mr.Counter("spread").add()
        reused[:] = [n, part]
        yield reused
    1 / (n % 17 != 3)


async def spread_later(n):
    for item in spread(n):
        await asyncio.sleep(0)
        yield item


spread_later.__name__ = "spread"


def total(key, values):
    mr.Counter("keys").add()
    yield sum(values)


def built(steps, plain):
    data = mr.from_items(range(40), 2)
    for kind, concurrency, asynchronous in steps:
        options = {} if plain else {"concurrency": concurrency}
        asynchronous = asynchronous and not plain
        if kind == "flat_map":
            data = data.flat_map(spread_later if asynchronous else spread, **options).map(sum)
        elif kind == "reduce":
            data = data.map_reduce(lambda n: [(n % 9, n)], total, partitions=1)
        else:
            function = {"map": add, "filter": odd}[kind]
            data = getattr(data, kind)(awaited(function) if asynchronous else function, **options)
    return data


def outcome(data, folder, **options):
    try:
        result = data.write_text(folder / "out").run(max_attempts=1, progress=False, **options)
    except mr.UserCodeError as error:
        return str(error), error.record
    counters = {name: n for name, n in result.counters.items() if not name.endswith("bytes")}
    return [Path(file).read_text() for file in result.files], counters, result.skipped


STEP = st.tuples(
    st.sampled_from(["map", "filter", "flat_map", "reduce"]),
    st.sampled_from([1, 2, 8]),
    st.booleans(),
)


@settings(max_examples=60)
@given(st.lists(STEP, min_size=1, max_size=4), st.sampled_from([0, 1000]))
def test_records_counters_errors_and_skips_are_those_of_plain_steps(tmp_path_factory, steps, bad):
    plain, slow = (
        outcome(built(steps, plain), tmp_path_factory.mktemp("o"), local=True, max_bad_records=bad)
        for plain in (True, False)
    )
    assert slow == plain


def test_a_cluster_gives_the_same(tmp_path_factory, client):
    steps = [("flat_map", 8, True), ("map", 3, False), ("reduce", 1, False), ("filter", 4, True)]
    plain, slow = (
        outcome(built(steps, plain), tmp_path_factory.mktemp("o"), max_bad_records=99, **how)
        for plain, how in ((True, {"local": True}), (False, {"client": client}))
    )
    assert slow == plain
    assert slow[2]


class Meeting:
    """Returns only when five calls are in flight, and fails if there are more."""

    def __enter__(self):
        self.barrier, self.room = threading.Barrier(5), threading.Semaphore(5)

    def __exit__(self, *error):
        pass

    def __call__(self, record):
        assert self.room.acquire(blocking=False)
        self.barrier.wait(20)
        self.room.release()
        return record


class AsyncMeeting:
    async def __aenter__(self):
        self.barrier, self.room = asyncio.Barrier(5), asyncio.Semaphore(5)
        self.loop = asyncio.get_running_loop()

    async def __aexit__(self, *error):
        mr.Counter("closed").add()

    async def __call__(self, record):
        assert self.loop is asyncio.get_running_loop()
        assert not self.room.locked()
        async with self.room, asyncio.timeout(20):
            await self.barrier.wait()
        return record


@pytest.mark.parametrize("meeting", [Meeting, AsyncMeeting])
def test_so_many_calls_are_in_flight(meeting, how):
    rows = [{"n": n} for n in range(30)]
    data = mr.from_items(rows, 1).map(meeting(), concurrency=5)
    assert data.map_batches(meeting(), concurrency=5, batch_size=2).collect(**how) == rows


def test_it_works_under_a_running_loop(tmp_path):
    async def notebook():
        job = mr.from_items(range(10), 2).map(AsyncMeeting(), concurrency=5)
        return job.write_text(tmp_path / "out").run(local=True)

    assert asyncio.run(notebook()).counters["closed"] == 2


@pytest.mark.parametrize("wrap", [lambda function: function, awaited])
def test_calls_have_the_context_settings_and_log_of_their_task(wrap, how, caplog):
    def third(n):
        logging.getLogger("calls").warning("slow today")
        return mr.context().task, str(decimal.Decimal(1) / 3)

    with decimal.localcontext(prec=2):
        found = mr.from_items(range(4), 2).map(wrap(third), concurrency=2).collect(**how)
    assert found == [(0, "0.33")] * 2 + [(1, "0.33")] * 2
    assert sum("slow today" in record.message for record in caplog.records) == 1


@pytest.mark.parametrize("kind", ["map", "flat_map"])
def test_little_waits_behind_a_slow_call(kind):
    made = []

    def large(n):
        made.append(n)
        return "x" * 100_000

    def call(n):
        if n == 0:
            seen = -1
            while seen < len(made):  # Until the others have come to rest.
                seen = len(made)
                time.sleep(0.05)
            raise ValueError(f"{seen} were made")
        return large(n) if kind == "map" else map(large, range(1000))

    data = getattr(mr.from_items(range(1000), 1), kind)(call, concurrency=4)
    with pytest.raises(mr.UserCodeError, match=r": \d\d? were made"):
        data.collect(local=True, task_memory="32MB", max_attempts=1)


def test_calls_end_before_tear_down():
    events = []

    class Service:
        async def __aenter__(self):
            self.begun = asyncio.Event()

        async def __aexit__(self, kind, error, traceback):
            events.append(kind)

        async def __call__(self, n):
            if n == 0:
                await self.begun.wait()
                raise KeyError(n)
            try:
                self.begun.set()
                await asyncio.Event().wait()
            finally:
                events.append("cancelled")

    with pytest.raises(mr.UserCodeError, match="Service failed on"):
        mr.from_items([0, 1], 1).map(Service(), concurrency=2).collect(local=True, max_attempts=1)
    assert events == ["cancelled", KeyError]


def test_take_stops_an_endless_generator():
    endless = mr.from_items([0, 5], 1).flat_map(itertools.count, concurrency=2)
    assert endless.take(3, local=True, task_memory="32MB") == [0, 1, 2]


def test_a_skipped_record_leaves_none_of_many_outputs():
    def many(n):
        yield from itertools.repeat(n, 70_000)
        1 / n

    data = mr.from_items([1, 0], 1).flat_map(many, concurrency=2)
    assert data.collect(local=True, max_bad_records=1, task_memory="32MB") == [1] * 70_000


def test_a_crash_is_pinned_on_its_record(client, tmp_path):
    def call(n):
        if n == 6:
            os._exit(3)
        time.sleep(0.01)
        return n

    job = mr.from_items(range(9), 1).map(call, concurrency=8).write_text(tmp_path / "out")
    result = job.run(client, max_bad_records=1)
    assert [skipped.record for skipped in result.skipped] == ["6"]
    assert Path(result.files[0]).read_text().split() == list("01234578")


def test_a_call_that_hangs_times_out(client):
    data = mr.from_items(range(9), 1).map(lambda n: time.sleep(600 * (n == 2)), concurrency=4)
    with pytest.raises(mr.UserCodeError, match="made no progress"):
        data.collect(client, task_timeout=0.5, max_attempts=1)


@pytest.mark.parametrize("concurrency", [1, 8])
def test_tasks_share_the_rate(concurrency, how):
    data = mr.from_items(range(40), 4)
    times = data.map(lambda _: time.time(), concurrency=concurrency, rate=100).collect(**how)
    assert max(times) - min(times) > 0.3  # Two tasks with a rate each would take 0.2 s.


def test_a_stage_with_a_rate_waits_without_backups_or_timeouts(client, tmp_path):
    job = mr.from_items(range(2), 1).map(str, rate=0.6).write_text(tmp_path / "out")
    assert "map(str, rate=0.6)" in job.explain(client)
    assert len(job.run(client, task_timeout=1).attempts) == 1


@pytest.mark.parametrize("concurrency", [1, 3])
def test_batches_have_the_size_asked_for(concurrency, tmp_path):
    for number, rows in enumerate((5, 1, 12)):
        (tmp_path / f"{number}.txt").write_text("a\n" * rows)
    lines = mr.read_text(tmp_path, split_size="1MB")
    sizes = lines.map_batches(lambda b: {"n": [len(b)]}, batch_size=4, concurrency=concurrency)
    assert [row["n"] for row in sizes.collect(local=True)] == [4, 4, 4, 4, 2]
    failing = lines.map_batches(lambda b: 1 / (len(b) - 2) and b, batch_size=4, concurrency=3)
    with pytest.raises(mr.UserCodeError, match=r"batch 5 of .*ZeroDivisionError"):
        failing.collect(local=True, max_attempts=1)


def test_a_cached_model_is_loaded_once_for_each_process(client):
    @functools.cache
    def model():
        return os.getpid(), os.urandom(8)

    loads = set(mr.from_items(range(12), 12).map(lambda _: model()).collect(client))
    assert len(loads) == len(dict(loads)) <= 4


def test_check_and_replay():
    data = mr.from_items(range(7)).map(awaited(add), concurrency=3)
    data.check()
    failing = data.map(awaited(add), concurrency=3)
    with pytest.raises(mr.UserCodeError) as raised:
        failing.collect(local=True, max_attempts=1)
    with pytest.raises(mr.UserCodeError, match="item 6: ZeroDivisionError"):
        failing.replay(raised.value.record)


@pytest.mark.parametrize(
    "wrong",
    [{"concurrency": n} for n in (0, 2.5, None, 10_001)]
    + [{"rate": n} for n in (0, -1, "9", float("nan"))]
    + [{"batch_size": 0}],
)
def test_wrong_arguments_are_refused(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
        mr.from_items([]).map_batches(str, **wrong)
