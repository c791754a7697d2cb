"""Retire a worker in the middle of a job, and measure the memory of broadcasts and ``collect()``.

    python -m benchmarks.elastic [retire broadcast no-room join collect] [--megabytes 300]

Every case starts real scheduler and worker processes on loopback. A peak is the kernel's record of
a process's largest resident size, less its size before the job.
"""

import argparse
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

import mr_dag as mr
from tests.cluster.processes import DaskProcesses, until


@contextmanager
def started(workers: int, **options: object) -> Iterator[DaskProcesses]:
    with (
        tempfile.TemporaryDirectory() as folder,
        DaskProcesses(folder, workers, **options) as cluster,
    ):
        mr.from_items(range(workers)).collect(cluster.client)  # Installs the plugins.
        yield cluster


def peaks(cluster: DaskProcesses) -> Callable[[], dict[str, int]]:
    """Start measuring. The function gives each process's growth in bytes, at its peak."""

    def resident(pid: int, field: str) -> int:
        return 1024 * int(
            re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
        )

    pids = {"client": os.getpid(), "scheduler": cluster.scheduler.pid}
    pids |= {worker.name: worker.process.pid for worker in cluster.workers}
    for pid in pids.values():
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
    before = {name: resident(pid, "VmRSS") for name, pid in pids.items()}
    return lambda: {name: resident(pid, "VmHWM") - before[name] for name, pid in pids.items()}


def own_peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def retire(size: int) -> None:
    """One of two workers leaves at 52 of 60 maps. The maps sleep, so cores do not matter."""

    def mapper(n: int) -> Iterator[tuple[int, bytes]]:
        time.sleep(0.15)
        yield n % 4, os.urandom(size // 300)

    def reducer(key: int, values: Iterator[bytes]) -> Iterator[int]:
        yield sum(1 for _ in values)

    with started(1) as cluster:
        for how in ("retire_workers", "SIGTERM"):
            leaver = cluster.add_worker()
            data = mr.from_items(range(60), splits=60).map_reduce(mapper, reducer, partitions=4)
            handle = data.write_text(cluster.folder / how).submit(cluster.client, backups=False)
            until(lambda handle=handle: handle.status().stages[0].completed >= 52)
            began = time.monotonic()
            if how == "SIGTERM":
                leaver.process.terminate()
            else:
                cluster.client.retire_workers([leaver.address])
            leaver.process.wait()
            seconds, result = time.monotonic() - began, handle.result()
            assert sum(int(n) for f in result.files for n in Path(f).read_text().split()) == 60
            own = Counter(a.outcome for a in result.attempts if a.host == leaver.host)
            lost = sum(attempt.outcome != "won" for attempt in result.attempts)
            print(f"{how}: {lost} attempts lost; gone in {seconds:.1f} s, after {dict(own)}")


def broadcast(size: int) -> None:
    def slot_peaks(cluster: DaskProcesses, name: str, value: np.ndarray) -> list[int]:
        table, out = mr.broadcast(value), cluster.folder / name
        data = mr.from_items(range(4), splits=4).map(lambda n: own_peak() + int(table.value[0]))
        files = data.write_text(out).run(cluster.client).files
        return [int(Path(file).read_text()) for file in files]

    with started(2) as cluster:
        bare = max(slot_peaks(cluster, "bare", np.ones(1)))
        measure = peaks(cluster)
        slot = max(slot_peaks(cluster, "large", np.ones(size // 8))) - bare
        for name, growth in (measure() | {"slot": slot}).items():
            print(f"broadcast of {size / 1e6:.0f} MB: {name} peaks at {growth / size:.2f}x")


def no_room(size: int) -> None:
    """The broadcast is as large as the worker's memory limit."""
    size = max(size, 300_000_000)
    with started(1, memory=str(size), nanny=True) as cluster:
        table, before = mr.broadcast(bytes(size)), set(cluster.client.nthreads())
        try:
            mr.from_items([0]).map(lambda n: table.value[n]).collect(cluster.client)
        except mr.Error as error:
            print(f"no room: {error}")
        print(f"no room: {len(before - set(cluster.client.nthreads()))} workers restarted")


def join(size: int) -> None:
    """The first task of a slot builds the table, and the others find it there."""
    right = mr.from_arrow(pa.table({"id": np.arange(size // 150)}))
    left = mr.from_arrow(pa.table({"id": np.arange(20_000)}), splits=20)
    with started(1) as cluster:
        job = left.join(right, "id", broadcast=True).write_jsonl(cluster.folder / "out")
        attempts = job.run(cluster.client).attempts
    last = max(attempt.stage for attempt in attempts)
    first, *rest = (a.end - a.start for a in attempts if a.stage == last)
    print(f"join: first task {first:.3f} s, median later task {np.median(rest):.3f} s")


def collect(size: int) -> None:
    with started(2) as cluster:
        for total in (size // 4, size):
            items = [os.urandom(1000) for _ in range(total // 1000)]
            measure = peaks(cluster)
            assert mr.from_items(items).collect(cluster.client) == items
            table = pa.table({"item": items})
            assert mr.from_arrow(table).to_arrow(cluster.client) == table
            growth = measure()["scheduler"] / 1e6
            print(f"{total / 1e6:.0f} MB there and back: the scheduler grows by {growth:.0f} MB")


def main() -> None:
    cases = {f.__name__.replace("_", "-"): f for f in (retire, broadcast, no_room, join, collect)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--megabytes", type=int, default=300)
    arguments = parser.parse_args()
    for name in arguments.cases:
        cases[name](arguments.megabytes * 1_000_000)


if __name__ == "__main__":
    main()
