"""Jobs on the shared cluster of real processes."""

import itertools
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import dask.bag
import psutil
import pytest
from distributed import Client, get_task_stream

import mr_dag as mr
from tests.cluster.jobs import COUNTS, LINES, Gate, assert_exact, word_count
from tests.cluster.processes import running, until


def test_gutenberg_word_count(client, public_data, tmp_path):
    def words(line):
        for letters, run in itertools.groupby(line, str.isalpha):
            if letters:
                yield "".join(run), 1

    books = mr.read_text(public_data / "gutenberg" / "*.txt", split_size="500KB")
    result = books.map_reduce(words, mr.sum, partitions=3).write_text(tmp_path / "out").run(client)
    rows = (line.split("\t") for f in result.files for line in Path(f).read_text().splitlines())
    counts = {word: int(count) for word, count in rows}
    assert (sum(counts.values()), len(counts)) == (623_948, 22_107)
    assert (counts["the"], counts["A"]) == (29_748, 509)


def test_a_partition_of_many_batches_keeps_its_order(client):
    def blobs(number):
        yield number % 2, (number, os.urandom(40_000) + bytes(40_000))

    def numbers(key, values):
        yield key, [number for number, blob in values if len(blob) == 80_000]

    data = mr.from_items(range(600), splits=6).map_reduce(blobs, numbers, partitions=2)
    assert dict(data.collect(client)) == {0: list(range(0, 600, 2)), 1: list(range(1, 600, 2))}


def test_a_job_outlives_its_client(cluster, tmp_path):
    gate = Gate(tmp_path, "map")
    with Client(cluster.address, set_as_default=False) as first:
        job_id = word_count(gate).write_text(tmp_path / "out").submit(first).id
    gate.open()
    assert_exact(mr.attach(cluster.address, job_id).result())
    until(lambda: not [file for file in cluster.scratch_files() if job_id in str(file)])


@pytest.mark.parametrize("phase", ["map", "reduce"])
def test_cancel_leaves_no_output_scratch_or_process(cluster, tmp_path, phase):
    gate = Gate(tmp_path, phase)
    child = tmp_path / "child"

    def start_a_child_and_wait():
        if mr.context().phase == phase and mr.context().task == 0 and not child.exists():
            child.write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        gate()

    job = word_count(start_a_child_and_wait).write_text(tmp_path / "out")
    handle = job.submit(cluster.client, backups=False)
    slots = [card["pid"] for card in until(lambda: gate.waiting(2))]
    sleeper = psutil.Process(int(child.read_text()))
    handle.cancel()
    with pytest.raises(mr.JobCancelled):
        handle.result()
    assert not any(map(psutil.pid_exists, slots))
    assert not [file for file in cluster.scratch_files() if handle.id in str(file)]
    assert not list((tmp_path / "out").rglob("*"))
    until(lambda: not running(sleeper))


def test_an_edited_module_runs_anew(cluster, tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import sys, mr_dag as mr, rules\n"
        "print(mr.from_items([1, 2]).map(rules.change).collect(sys.argv[1]))\n"
    )
    printed = []
    for factor in (3, 4):
        (tmp_path / "rules.py").write_text(f"def change(n):\n    return n * {factor}\n")
        command = [sys.executable, "-B", script, cluster.address]
        printed.append(subprocess.check_output(command, text=True).strip())
    assert printed == ["[3, 6]", "[4, 8]"]


def test_slots_serve_many_attempts_of_one_job_and_no_other(client):
    def mark(_):
        import json

        seen = getattr(json, "mark", None)
        json.mark = "taken"
        return os.getpid(), seen

    data = mr.from_items(range(12), splits=12).map(mark)
    first, second = data.collect(client, backups=False), data.collect(client, backups=False)
    for run in (first, second):
        pids = {pid for pid, _ in run}
        assert len(pids) <= 2
        assert sum(seen is None for _, seen in run) == len(pids)
    assert not {pid for pid, _ in first} & {pid for pid, _ in second}


def test_slots_draw_different_random_numbers(client):
    def draw(_):
        import numpy

        return int(numpy.random.randint(1 << 60))

    assert len({mr.from_items([0]).map(draw).collect(client)[0] for _ in range(4)}) == 4


def test_prints_go_to_the_attempts_log(cluster, tmp_path):
    def talk(number):
        print("x" * 200_000)
        print(f"said {number}")
        os.write(2, b"from C \xff\n")
        return str(number)

    job = mr.from_items([1, 2], splits=2).map(talk).write_text(tmp_path / "out")
    logs = {a.task: a.log for a in job.run(cluster.client, backups=False).attempts}
    assert logs[1].endswith("said 2\nfrom C \ufffd\n")
    assert "said 1" in logs[0] and "said 1" not in logs[1] and len(logs[0]) < 10_000
    assert "said 1" not in cluster.logs()


def test_attempts_show_as_dask_tasks(client, tmp_path):
    gate = Gate(tmp_path, "map", tasks=[0])
    with get_task_stream(client) as stream:
        handle = word_count(gate).write_text(tmp_path / "out").submit(client, backups=False)
        until(lambda: any(handle.id in str(keys) for keys in client.processing().values()))
        gate.open()
        handle.result()
        tasks = lambda dask_scheduler: str(list(dask_scheduler.tasks))  # noqa: E731
        until(lambda: not re.search(f"{handle.id}|mr_dag_backlog", client.run_on_scheduler(tasks)))
    assert f"map-{handle.id}" in {task["key"][0] for task in stream.data}


@pytest.mark.parametrize("kind", ["bag", "futures", "dataframe"])
def test_from_dask(client, kind):
    if kind == "bag":
        source = mr.from_dask(dask.bag.from_sequence(LINES, npartitions=5))
    elif kind == "futures":
        source = mr.from_dask([client.submit(list, LINES[at::3]) for at in range(3)])
    else:
        import pandas
        from dask import dataframe

        frame = dataframe.from_pandas(pandas.DataFrame({"line": LINES}), npartitions=3)
        source = mr.from_dask(frame).map(lambda row: row["line"])
    assert dict(word_count(source=source).collect(client)) == COUNTS


def test_futures_outlive_their_client_and_stream_to_other_hosts(cluster, tmp_path):
    gate = Gate(tmp_path, "map")
    with Client(cluster.address, set_as_default=False) as first:
        parts = first.scatter([LINES[at::4] for at in range(4)], [cluster.workers[0].address])
        keys = {part.key for part in parts}
        job = word_count(gate, source=mr.from_dask(parts)).write_text(tmp_path / "out")
        job_id = job.submit(first, locality_wait=0, backups=False).id
    until(lambda: gate.waiting(2))
    gate.open()
    result = mr.attach(cluster.client, job_id).result()
    assert_exact(result)
    assert result.counters["mr.locality.remote"] >= 1
    until(lambda: not keys & set(cluster.client.who_has()))


def test_take_reaches_the_later_partitions_of_a_bag(client):
    numbers = mr.from_dask(dask.bag.range(100, npartitions=10))
    assert numbers.filter(lambda n: n > 96).take(2, client) == [97, 98]


def test_from_dask_names_what_it_cannot_read(client):
    with pytest.raises(mr.InputError, match="ZeroDivisionError"):
        mr.from_dask([client.submit(lambda: 1 / 0)]).collect(client)


def test_on_workers_reads_each_hosts_own_files(cluster, tmp_path):
    name = f"{tmp_path.name}/logs"
    for worker, lines in zip(cluster.workers, (LINES[:200], LINES[200:]), strict=True):
        (worker.folder / name).mkdir(parents=True)
        (worker.folder / name / "day.txt").write_text("\n".join(lines))
        (worker.folder / name / "_notes").write_text("not input")
    # The first host's tasks wait until the other host has had to stream one of its splits.
    streamed = tmp_path / "streamed"

    def unkey(record):
        here = mr.context().host
        if here == "host-1" and record[1] not in LINES[200:]:
            streamed.touch()
        until(lambda: here == "host-1" or streamed.exists())
        return record[1]

    lines = mr.read_text(mr.on_workers(name), split_size=4000, keyed=True).map(unkey)
    job = word_count(source=lines).write_text(tmp_path / "out")
    result = job.run(cluster.client, locality_wait=0, backups=False)
    assert_exact(result)
    assert result.counters["mr.locality.remote"] >= 1
    # Each host found its own files, though its tasks work in this process's directory.
    assert result.counters["mr.locality.host"] >= 2


@pytest.mark.usefixtures("empty_cluster")
def test_to_bag_leaves_the_result_on_the_cluster(cluster):
    bag = word_count().to_bag(cluster.client)
    assert bag.npartitions == 4
    until(lambda: not cluster.scratch_files())
    assert dict(bag.compute(scheduler=cluster.client)) == COUNTS
    assert bag.pluck(1).sum().compute(scheduler=cluster.client) == COUNTS.total()
    assert Counter(mr.from_dask(bag).collect(cluster.client)) == Counter(COUNTS.items())


def test_a_package_that_workers_lack_is_named(client, tmp_path):
    class Absent:
        def __call__(self, record):
            return record

        def __reduce__(self):
            return __import__, ("a_package_that_no_worker_has",)

    with pytest.raises(mr.ClusterError, match=r"tcp://.*a_package_that_no_worker_has"):
        mr.from_items([1]).map(Absent()).collect(client)


def test_a_large_broadcast_travels_once_and_holds_up_no_heartbeat(make_cluster):
    def hold_back_large_orders(dask_worker):
        """A slow link: a large delivery takes as long as two of the worker's heartbeats."""
        import asyncio

        from mr_dag.cluster.transport import messages

        handlers, dask_worker.arrivals = dask_worker.plugins["mr_dag"]._handlers, []
        take = handlers.receive_messages
        outbox = dask_worker.plugins["mr_dag"]._outbox

        async def deliver(first, orders):
            beats = outbox._confirmed
            while outbox._confirmed < beats + 2:
                await asyncio.sleep(0.01)
            take(first, orders)

        def orders(first, orders):
            if not any(isinstance(o, messages.Open) and len(o.bundle) > 500_000 for o in orders):
                return take(first, orders)
            dask_worker.arrivals.append(first)
            return deliver(first, orders)

        handlers.receive_messages = orders

    client = make_cluster(1).client
    mr.from_items([0]).collect(client)
    client.run(hold_back_large_orders)
    blob = mr.broadcast(os.urandom(900_000))  # A larger one is spooled, and is in no message.
    assert mr.from_items([0]).map(lambda _: len(blob.value)).collect(client) == [900_000]
    (arrivals,) = client.run(lambda dask_worker: dask_worker.arrivals).values()
    assert len(arrivals) == 1
