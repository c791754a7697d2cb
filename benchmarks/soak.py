"""Run many mixed jobs at once on one cluster while workers are killed, then look for leaks.

    python -m benchmarks.soak [--jobs 2000] [--rounds 4] [--at-once 4] [--kill-every 5] [--seed 0]

Every result is compared with plain Python's. The scheduler and one worker are never killed, so
that a leak in either has the whole run in which to show.
"""

import argparse
import contextlib
import gc
import itertools
import random
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import mr_dag as mr
from tests.cluster.processes import DaskProcesses, running, until

BLOCKS = "heap blocks (1,000s)"
#: What each measure may gain: memory over the second half of the run, the rest over all of it.
#: The scheduler's heap swings, since Dask keeps the last 1,000 messages to each live worker.
ALLOWED = {"MB": 10, BLOCKS: 100, "open files": 25}


def count(numbers, splits, client, folder):
    data = mr.from_items(numbers, splits=splits).map_reduce(lambda n: [(n % 101, 1)], mr.sum)
    return dict(data.collect(client)) == Counter(n % 101 for n in numbers)


def group(numbers, splits, client, folder):
    def keyed(n):
        mr.Counter("seen").add()
        yield (n % 7, str(n % 3)), n

    def listed(key, values):
        time.sleep(0.01)
        yield f"{key} {list(values)}"

    data = mr.from_items(numbers, splits=splits).map_reduce(keyed, listed, partitions=5)
    result = data.write_text(folder).run(client)
    groups = defaultdict(list)
    for n in numbers:
        groups[n % 7, str(n % 3)].append(n)
    expected = sorted(f"{key} {values}" for key, values in groups.items())
    return sorted(lines_of(result)) == expected and result.counters["seen"] == len(numbers)


def sort(numbers, splits, client, folder):
    data = mr.from_items(numbers, splits=splits).sort(partitions=3).map(str)
    return lines_of(data.write_text(folder).run(client)) == [str(n) for n in sorted(numbers)]


def join(numbers, splits, client, folder):
    left, right = mr.from_items(numbers, splits=splits), mr.from_items(range(50), splits=2)
    pairs = left.join(right, left_on=lambda n: n % 100, right_on=lambda n: n).collect(client)
    return sorted(pairs) == sorted((n, n % 100) for n in numbers if n % 100 < 50)


def fail(numbers, splits, client, folder):
    data = mr.from_items(numbers, splits=splits).map(lambda n: str(1 / (n - numbers[-1])))
    try:
        data.write_text(folder).run(client)
    except mr.UserCodeError as error:
        return "ZeroDivisionError" in str(error) and not (folder / "_SUCCESS").exists()
    return False


def cancel(numbers, splits, client, folder):
    data = mr.from_items(numbers, splits=splits).map(lambda n: time.sleep(600))
    handle = data.write_text(folder).submit(client)
    handle.wait(0.2)
    handle.cancel()
    try:
        handle.result()
    except mr.JobCancelled:
        return not (folder / "_SUCCESS").exists()
    return False


KINDS = [count, group, sort, join] * 3 + [fail, cancel]


def lines_of(result):
    return [line for file in result.files for line in Path(file).read_text().splitlines()]


def run_jobs(cluster, seeds, at_once):
    """The jobs that gave a wrong answer."""

    def run(seed):
        chance = random.Random(seed)
        kind = chance.choice(KINDS)
        numbers = [chance.randrange(10**6) for _ in range(chance.randrange(100, 20_000))]
        folder = cluster.folder / "out" / str(seed)
        right = kind(numbers, chance.randrange(1, 12), cluster.client, folder)
        return None if right else f"{kind.__name__} with seed {seed}"

    with ThreadPoolExecutor(at_once) as threads:
        return [wrong for wrong in threads.map(run, seeds) if wrong]


def kill_at_random(cluster, mean_seconds, chance, stop, orphans):
    while not stop.wait(chance.expovariate(1 / mean_seconds)):
        victim = chance.choice([w for w in cluster.workers[1:] if w.process.poll() is None])
        orphans += victim.descendants()
        victim.kill()
        cluster.add_worker(victim.host)


def heap():
    gc.collect()
    return sys.getallocatedblocks() // 1000


def measure(cluster):
    with contextlib.suppress(TimeoutError):
        until(lambda: not cluster.scratch_files(), 30)
    time.sleep(1)
    client = cluster.client
    alive = [worker for worker in cluster.workers if worker.process.poll() is None]
    found = {
        ("cluster", "scratch files"): len(cluster.scratch_files()),
        ("cluster", "child processes"): sum(len(worker.descendants()) for worker in alive),
        ("cluster", "Dask tasks"): client.run_on_scheduler(
            lambda dask_scheduler: len(dask_scheduler.tasks)
        ),
    }
    (workers_heap,) = client.run(heap, workers=[alive[0].address]).values()
    for name, process, blocks in (
        ("scheduler", cluster.scheduler, client.run_on_scheduler(heap)),
        ("worker", alive[0].process, workers_heap),
    ):
        found[name, "MB"] = psutil.Process(process.pid).memory_info().rss // 10**6
        found[name, BLOCKS] = blocks
        found[name, "open files"] = psutil.Process(process.pid).num_fds()
    return found


def run_under_fire(cluster, seeds, options, chance, orphans):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        killer = thread.submit(kill_at_random, cluster, options.kill_every, chance, stop, orphans)
        try:
            wrong = run_jobs(cluster, seeds, options.at_once)
        finally:
            stop.set()
    killer.result()
    return wrong


def leaks_of(measures):
    """Memory may grow in the first half, while the master's history and Dask's logs fill."""
    first, middle, last = measures[0], measures[len(measures) // 2], measures[-1]
    return [
        " ".join(key)
        for key in last
        if last[key] > (middle if key[1] in ("MB", BLOCKS) else first)[key] + ALLOWED.get(key[1], 0)
    ]


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=4, help="how often to stop and measure")
    parser.add_argument("--at-once", type=int, default=4)
    parser.add_argument("--kill-every", type=float, default=5, help="mean seconds")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    warm_up, seeds = range(-20, 0), chance.sample(range(10**9), options.jobs)
    marks = [options.jobs * number // options.rounds for number in range(options.rounds + 1)]

    with tempfile.TemporaryDirectory() as folder, DaskProcesses(folder, hosts="aabc") as cluster:
        wrong = run_jobs(cluster, warm_up, options.at_once)
        measures, orphans, began = [measure(cluster)], [], time.monotonic()
        print_row("Jobs", *(": ".join(key) for key in measures[0]))
        print_row(*["---"] * (len(measures[0]) + 1))
        print_row(0, *measures[0].values())
        for start, end in itertools.pairwise(marks):
            wrong += run_under_fire(cluster, seeds[start:end], options, chance, orphans)
            measures.append(measure(cluster))
            print_row(end, *measures[-1].values())
        seconds, kills = time.monotonic() - began, len(cluster.workers) - 4
        survivors = sum(map(running, orphans))

    print(f"\n{options.jobs} jobs in {seconds:.0f} s, {kills} workers killed, {len(wrong)} wrong")
    print(f"{survivors} processes outlived their worker")
    leaks = leaks_of(measures)
    if wrong or leaks or survivors:
        sys.exit(f"Wrong: {wrong}. Grown: {leaks}. Orphans: {survivors}.")


if __name__ == "__main__":
    main()
