"""Run jobs that are far larger than a task's memory, and watch each slot's resident size.

    python -m benchmarks.memory [--scale 1.0]

Each job runs with task_memory="256MB" and two partitions, at a tenth of its size and in full.
"""

import argparse
import shutil
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

import mr_dag as mr
from benchmarks.speed import data
from tests.cluster.processes import DaskProcesses

LIMIT = 450e6


def big_sort(source, lines):
    return source.sort(lambda line: line[:10], partitions=2), lines


def one_key(source, lines):
    def count(key, values):
        assert sum(map(len, values)) == 99 * lines
        yield key

    return source.map_reduce(lambda line: [("all", line)], count, partitions=2), 1


def skewed_join(source, lines):
    """Nine in ten of the right side's rows have the key 0, which the left side has twice."""
    rows = source.map_partitions(
        lambda lines: (
            {"id": n if n % 10 == 9 else 0, "text": line} for n, line in enumerate(lines)
        )
    )
    joined = mr.from_items([{"id": 0}, {"id": 0}]).join(rows, "id", how="right", partitions=2)
    return joined.map(lambda pair: pair[1]["text"]), None


#: Each job, and its input in 100-byte lines.
JOBS = {"sort": (big_sort, 50e6), "one key": (one_key, 20e6), "skewed join": (skewed_join, 20e6)}


def high_water_mark(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def run(cluster, job):
    """The result, the seconds, and the most that any slot has had resident."""
    peak, stop = [0], threading.Event()

    def watch():
        while not stop.wait(0.1):
            for worker in cluster.workers:
                for process in worker.descendants():
                    with suppress(OSError, IndexError, psutil.Error):
                        peak[0] = max(peak[0], high_water_mark(process))

    watcher = threading.Thread(target=watch)
    watcher.start()
    began = time.perf_counter()
    try:
        return job.run(cluster.client, task_memory="256MB"), time.perf_counter() - began, peak[0]
    finally:
        stop.set()
        watcher.join()


def verify(name, result, lines, expected):
    counters = result.counters
    if expected is None:
        assert 0.89 * lines < counters["mr.join.matched_right"] < 0.91 * lines
        expected = lines + counters["mr.join.matched_right"]
    assert counters["mr.output.records"] == expected
    if name == "sort":
        last = b""
        for path in result.files:
            with open(path, "rb") as file:
                while keys := [line[:10] for line in file.readlines(1 << 24)]:
                    assert last <= keys[0] and keys == sorted(keys)
                    last = keys[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--only", choices=JOBS)
    options = parser.parse_args()
    peaks = []
    with (
        tempfile.TemporaryDirectory() as folder,
        DaskProcesses(folder, hosts=["host"] * 2) as cluster,
    ):
        mr.from_items([0, 1]).collect(cluster.client)
        source, output = Path(folder, "input"), Path(folder, "output")
        for name in [options.only] if options.only else JOBS:
            build, full = JOBS[name]
            times = []
            for lines in (int(full * options.scale / 10), int(full * options.scale)):
                data.write(data.records, lines, 50, "txt", source)
                dataset, expected = build(mr.read_text(source), lines)
                result, seconds, peak = run(cluster, dataset.write_text(output))
                verify(name, result, lines, expected)
                times.append(seconds)
                peaks.append(peak)
                print(f"{name}, {lines / 1e7:g} GB: {seconds:.1f} s, slot peak {peak / 1e6:.0f} MB")
                shutil.rmtree(source)
                shutil.rmtree(output)
            print(f"{name}: ten times the input took {times[1] / times[0]:.1f} times as long")
    if max(peaks) > LIMIT:
        sys.exit("A slot went over 450 MB.")


if __name__ == "__main__":
    main()
