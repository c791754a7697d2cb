"""What watching a word count costs: python -m benchmarks.progress_cost [--megabytes N] [--runs N]

The same job runs unwatched, with bars on a terminal, and with its page fetched each second too.
The views do their work in the client and the scheduler, so the CPU time that those two add is
given beside the wall time, which on a busy machine is noisier than the effect.
"""

import argparse
import itertools
import os
import pty
import statistics
import string
import tempfile
import threading
import time
import urllib.request
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path

import numpy as np
import psutil

import mr_dag as mr
from mr_dag.cluster.client.connect import connect
from tests.cluster.processes import DaskProcesses

MODES = ("unwatched", "bars", "bars and page")


def words(line):
    for word in line.split():
        yield word, 1


def write_zipf_text(path, megabytes):
    rng = np.random.default_rng(0)
    letters = np.array(list(string.ascii_lowercase))
    vocabulary = np.array(["".join(rng.choice(letters, n)) for n in rng.integers(2, 10, 100_000)])
    with path.open("w") as file:
        while file.tell() < megabytes * 1e6:
            lines = vocabulary[rng.zipf(1.2, (10_000, 12)) % len(vocabulary)].tolist()
            file.writelines(" ".join(line) + "\n" for line in lines)


@contextmanager
def on_a_terminal():
    screen, terminal = pty.openpty()

    def drain():
        with suppress(OSError), open(screen, "rb", buffering=0) as stream:
            while stream.read(65_536):
                pass

    threading.Thread(target=drain, daemon=True).start()
    with open(terminal, "w") as stream, redirect_stderr(stream):
        yield


@contextmanager
def fetching(url):
    """Asks for the page as often as an open tab does."""
    done = threading.Event()

    def fetch():
        while url and not done.wait(1):
            urllib.request.urlopen(url).read()

    thread = threading.Thread(target=fetch)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def measure(job, cluster, mode, job_id):
    """The wall seconds of one run, and the CPU seconds of the client and the scheduler."""
    scheduler = psutil.Process(cluster.scheduler.pid)

    def clocks():
        return np.array([time.perf_counter(), time.process_time() + sum(scheduler.cpu_times()[:2])])

    page = connect(cluster.client).page(job_id) if "page" in mode else None
    with on_a_terminal(), fetching(page):
        start = clocks()
        job.run(cluster.client, job_id=job_id, progress="bars" in mode)
        return clocks() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    os.environ["TERM"] = "xterm"
    workers = 2
    with tempfile.TemporaryDirectory() as name, DaskProcesses(name, workers) as cluster:
        write_zipf_text(text := Path(name, "zipf.txt"), options.megabytes)
        counts = mr.read_text(text).map_reduce(words, mr.sum)
        job = counts.write_text(Path(name, "out"), mode="overwrite")
        measure(job, cluster, MODES[-1], "warm-up")
        samples = {mode: [] for mode in MODES}
        for run, mode in itertools.product(range(options.runs), MODES):
            samples[mode].append(measure(job, cluster, mode, f"{run}-{MODES.index(mode)}"))

    base_wall, base_cpu = np.median(samples[MODES[0]], axis=0)
    print(f"{options.megabytes} MB, {workers} workers, medians of {options.runs} runs")
    print("mode            wall s   spread   added   client+scheduler CPU s   added, of core time")
    for mode, runs in samples.items():
        wall, cpu = np.median(runs, axis=0)
        spread = statistics.pstdev(run[0] for run in runs) / wall
        added = (cpu - base_cpu) / (workers * base_wall)
        print(
            f"{mode:14} {wall:7.2f} {spread:8.1%} {wall / base_wall - 1:+7.1%} {cpu:24.3f}", end=""
        )
        print(f"{added:+22.2%}")


if __name__ == "__main__":
    main()
