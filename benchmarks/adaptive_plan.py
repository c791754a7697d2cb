"""Measure what the master gains by fitting each stage's tasks to its input.

    python -m benchmarks.adaptive_plan [--scale FRACTION] [CASE ...]

A real scheduler and six single-threaded workers run on loopback, each as a host of its own. Where
a case says "sleeping", the step after the shuffle sleeps for its work, so that six workers need not
have six cores. The reading, shuffling and joining are real in every case.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import mr_dag as mr
from benchmarks.speed.engines import spark_session
from tests.cluster.processes import DaskProcesses

WORKERS = 6
#: The sleeping step takes so many milliseconds for each thousand records.
PAUSE = 20


def timed(job, client):
    start = time.perf_counter()
    result = job.run(client, progress=False)
    return time.perf_counter() - start, result


def write_table(folder, keys, files):
    """Rows of an id and a key."""
    folder.mkdir()
    for number, ids in enumerate(np.array_split(np.arange(len(keys)), files)):
        pq.write_table(pa.table({"id": ids, "k": keys[ids]}), folder / f"{number}.parquet")
    return folder


def tally(pause):
    def count(records):
        total = 0
        for total, _ in enumerate(records, 1):
            if pause and total % 1000 == 0:
                time.sleep(pause / 1000)
        mr.Counter("records").add(total)
        yield total

    return count


def run_join(client, left, right, rows, pause, **options):
    """The seconds, and the result."""
    joined = mr.read_parquet(left).join(mr.read_parquet(right), "k", **options)
    job = joined.map_partitions(tally(pause)).write_jsonl(left.parent / "out", mode="overwrite")
    seconds, result = timed(job, client)
    if result.counters["records"] != rows:
        sys.exit("the output is wrong")
    return seconds, result


def skewed_tables(folder, scale):
    """The number of left rows, the right side, and an even and a skewed left side."""
    folder.mkdir()
    rows, draw = int(600_000 * scale), np.random.default_rng(0)
    keys = draw.integers(rows // 6, size=rows)
    right = write_table(folder / "right", np.arange(rows // 6), 1)
    lefts = [
        write_table(folder / "even", keys, 12),
        write_table(folder / "hot", np.where(draw.random(rows) < 0.9, 7, keys), 12),
    ]
    return rows, right, lefts


def ratio(lefts, name, run, runs=2):
    even, hot = (min(run(left) for _ in range(runs)) for left in lefts)
    print(f"  {name}: {even:.2f} s and {hot:.2f} s, {hot / even:.2f}x", flush=True)


def skew(client, folder, scale):
    rows, right, lefts = skewed_tables(folder / "skew", scale)
    compare = partial(ratio, lefts)
    print(f"A join of {rows:,} rows, even and with 90% on one key (target: at most 1.2x)")

    def ours(pause, order=1, **options):
        return lambda left: run_join(client, *(left, right)[::order], rows, pause, **options)[0]

    compare("not sleeping", ours(0))
    compare("sleeping", ours(PAUSE))
    compare("sleeping, with the large side on the right", ours(PAUSE, order=-1))
    compare(f"sleeping, partitions={WORKERS}", ours(PAUSE, partitions=WORKERS), runs=1)


def combined(client, folder, scale):
    """Why a hot key of a reducer that combines is not shared among tasks."""
    rows, _, (_, hot) = skewed_tables(folder / "combined", scale)

    def mapper(row):
        yield row["k"], row["id"]

    def total(key, values):
        values = list(values)
        if key == 7 and mr.context().phase == "reduce":
            mr.Counter("hot values").add(len(values))
        yield key, sum(values)

    print(f"A sum of {rows:,} rows with 90% on one key")
    for name, reducers in {"a combiner": (total, total), "mr.sum": (total, mr.sum)}.items():
        sums = mr.read_parquet(hot).map_reduce(mapper, *reducers)
        _, result = timed(sums.write_text(folder / "sums", mode="overwrite"), client)
        maps, values = result.status.stages[0].tasks, result.counters["hot values"]
        sizes = [a.input_bytes for a in result.attempts if a.stage == 1 and a.outcome == "won"]
        print(
            f"  {name}: the hot key has {values} values from {maps} maps, and the largest of "
            f"{len(sizes)} reduce tasks reads {max(sizes) / np.mean(sizes):.2f}x the mean"
        )


def skew_in_spark(folder, scale):
    rows, right, lefts = skewed_tables(folder / "spark", scale)
    compare = partial(ratio, lefts)
    print("The same join, even and skewed, in six threads of Spark")
    with spark_session(folder, f"local[{WORKERS}]") as spark:

        def theirs(pause):
            def run(left):
                sleep = f"reflect('java.lang.Thread', 'sleep', {pause}L + 0 * r.id)"
                work = f"CASE WHEN l.id % 1000 = 0 THEN {sleep} END" if pause else "NULL"
                start = time.perf_counter()
                query = (
                    "SELECT count(*), sum(ids), count(work) FROM "
                    f"(SELECT l.id + r.id AS ids, {work} AS work "
                    f"FROM parquet.`{left}` l JOIN parquet.`{right}` r ON l.k = r.k)"
                )
                count, _, sleeps = spark.sql(query).collect()[0]
                if (count, sleeps) != (rows, len(range(0, rows, 1000)) if pause else 0):
                    sys.exit("Spark's output is wrong")
                return time.perf_counter() - start

            return run

        compare("Spark SQL, not sleeping", theirs(0))
        compare("Spark SQL, sleeping", theirs(PAUSE))
        # At this size Spark broadcasts the right side, and splits no partition under 256 MB.
        spark.conf.set("spark.sql.autoBroadcastJoinThreshold", -1)
        spark.conf.set("spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes", "256k")
        spark.conf.set("spark.sql.adaptive.advisoryPartitionSizeInBytes", "256k")
        spark.conf.set("spark.sql.adaptive.coalescePartitions.minPartitionSize", "256k")
        compare("Spark SQL, sleeping, tuned to shuffle and split", theirs(PAUSE))


def small_table(client, folder, scale):
    rows = int(6_000_000 * scale)
    left = write_table(folder / "facts", np.random.default_rng(0).integers(1000, size=rows), 12)
    right = write_table(folder / "small", np.arange(1000), 1)
    print(f"A join of {rows:,} rows with 1,000, not sleeping")
    for options in ({}, {"partitions": WORKERS}, {"broadcast": True}):
        runs = (run_join(client, left, right, rows, 0, **options) for _ in range(2))
        seconds, result = min(runs, key=itemgetter(0))
        said = " ".join(result.status.stages[-1].adapted)
        print(f"  {options or 'chosen'}: {seconds:.2f} s. {said}", flush=True)


def sizes(client, folder, scale):
    data = mr.from_items([{"k": n} for n in range(10)])
    for _ in range(30):
        data = data.join(data, "k").map(itemgetter(0))
    seconds, result = timed(data.write_jsonl(folder / "rounds"), client)
    most = max(stage.tasks for stage in result.status.stages)
    print(f"Ten records joined with themselves 30 times: R is at most {most}, {seconds:.2f} s")
    rows = int(300_000 * scale)
    print(f"One record that expands to {rows:,}, sleeping")
    for partitions in (None, 1):
        pairs = mr.from_items([rows]).flat_map(lambda count: ((n, n) for n in range(count)))
        groups = pairs.group_by_key(partitions).map_partitions(tally(PAUSE))
        seconds, result = timed(groups.write_jsonl(folder / f"expanded-{partitions}"), client)
        tasks = result.status.stages[-1].tasks
        print(f"  partitions={partitions}: R = {tasks}, {seconds:.2f} s", flush=True)


def no_workers(folder, scale):
    """Dask's own adaptive cluster, which starts with none."""
    from distributed import Client, LocalCluster

    lines = int(600_000 * scale)
    (folder / "lines").write_text("".join(f"{n:099}\n" for n in range(lines)))

    def mapper(line):
        if int(line) % 1000 == 0:
            time.sleep(2 * PAUSE / 1000)
        yield line, 1

    job = mr.read_text(folder / "lines").map_reduce(mapper, mr.sum).write_text(folder / "counts")
    options = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    options |= {"threads_per_worker": 1, "host": "127.0.0.1"}
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=WORKERS)
        seconds, result = timed(job, client)
    maps, reduces = (stage.tasks for stage in result.status.stages)
    workers = len({attempt.worker for attempt in result.attempts})
    print(f"{lines / 10_000:g} MB on an adaptive cluster at zero workers, sleeping")
    print(f"  M = {maps}, R = {reduces}, {workers} workers, {seconds:.2f} s", flush=True)


def main():
    on_six = {case.__name__: case for case in (sizes, small_table, skew, combined)}
    alone = {case.__name__: case for case in (skew_in_spark, no_workers)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(on_six | alone)}")
    parser.add_argument("--scale", type=float, default=1.0)
    arguments = parser.parse_args()
    names = arguments.cases or [*on_six, *alone]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if cases := [on_six[name] for name in names if name not in alone]:
            with DaskProcesses(folder / "cluster", WORKERS) as cluster:
                # Every worker starts its slot processes.
                mr.from_items([0.5] * WORKERS, WORKERS).map(time.sleep).collect(cluster.client)
                for case in cases:
                    case(cluster.client, folder, arguments.scale)
        for case in (alone[name] for name in names if name in alone):
            case(folder, arguments.scale)


if __name__ == "__main__":
    main()
