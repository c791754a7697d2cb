"""Measure what backup tasks gain with a slow worker, and what they cost without one.

    python -m benchmarks.backups [--runs N]

A real scheduler and four single-threaded workers run on loopback, each as a host of its own. The
mapper and reducer sleep for their work, so that four workers need not have four cores; on the slow
host they sleep ten times as long.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time

import mr_dag as mr
from tests.cluster.processes import DaskProcesses

RECORDS_A_TASK = 100
SECONDS_A_RECORD = 0.02


def run(client, tasks, slow_host, backups):
    """Returns the job's seconds, and the seconds of its first attempts and of its backups."""

    def work(task):
        # Even healthy tasks differ, here by up to a quarter either way.
        pace = random.Random(task).uniform(0.75, 1.25)
        time.sleep(SECONDS_A_RECORD * pace * (10 if mr.context().host == slow_host else 1))

    def mapper(number):
        work(mr.context().task)
        yield number, number

    def reducer(key, values):
        work(-mr.context().task)
        yield sum(values)

    numbers = list(range(tasks * RECORDS_A_TASK))
    with tempfile.TemporaryDirectory() as folder:
        sums = mr.from_items(numbers, splits=tasks).map_reduce(mapper, reducer, partitions=tasks)
        job = sums.write_text(f"{folder}/out")
        start = time.perf_counter()
        result = job.run(client, backups=backups, progress=False)
        seconds = time.perf_counter() - start
        if sorted(mr.read_text(f"{folder}/out").map(int).collect(client)) != numbers:
            sys.exit("the output is wrong")
    spent = [sum(a.end - a.start for a in result.attempts if a.backup == b) for b in (False, True)]
    return seconds, *spent


def backups_of_a_hot_key(client):
    """One key holds most of the values, so its reducer is long but not slow."""

    def reducer(key, values):
        for count, _ in enumerate(values):
            if count % 100 == 0:
                time.sleep(SECONDS_A_RECORD)
        yield key

    numbers = mr.from_items(range(60_000), splits=4)
    keys = numbers.map_reduce(
        lambda n: [(n % 4 if n < 20_000 else 0, n)],
        reducer,
        partitioner=lambda key, _: key,
        partitions=4,
    )
    with tempfile.TemporaryDirectory() as folder:
        result = keys.write_text(f"{folder}/out").run(client, progress=False)
    return sum(attempt.backup for attempt in result.attempts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3)
    runs = range(parser.parse_args().runs)
    met = True
    with tempfile.TemporaryDirectory() as folder, DaskProcesses(folder, workers=4) as cluster:
        client = cluster.client
        run(client, 4, None, backups=False)  # Every worker starts its slot processes.
        for tasks in (4, 12):
            without, with_backups = (
                statistics.median(run(client, tasks, "host-3", backups)[0] for _ in runs)
                for backups in (False, True)
            )
            healthy = [run(client, tasks, None, backups=True) for _ in runs]
            extra = 100 * sum(each[2] for each in healthy) / sum(each[1] for each in healthy)
            ratio = with_backups / without
            print(f"M = R = {tasks}")
            print(f"  one slow worker: {without:.1f} s without backups, {with_backups:.1f} s with")
            print(f"  ratio: {ratio:.2f} (target: at most 0.5)")
            print(f"  extra work when healthy: {extra:.2f}% (target: under 3)", flush=True)
            met &= ratio <= 0.5 and extra < 3
        hot = backups_of_a_hot_key(client)
        print(f"backups with one key nine times as large as the others: {hot} (target: 0)")
    sys.exit(not met or hot > 0)


if __name__ == "__main__":
    main()
