"""Time a word count that has many small maps and many reducers.

    python -m benchmarks.many_tasks [--maps 2000] [--partitions 500] [--megabytes 24]

The same text is counted with a quarter of the maps and partitions, and then with all of them, on
two workers that are separate hosts. The CPU seconds are those of every process.
"""

import argparse
import resource
import sys
import tempfile
from pathlib import Path

import psutil

import mr_dag as mr
from benchmarks.progress_cost import words, write_zipf_text
from benchmarks.speed.measure import digest, measured
from tests.cluster.processes import DaskProcesses


def cpu_seconds():
    below = sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))
    return below + sum(resource.getrusage(resource.RUSAGE_SELF)[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maps", type=int, default=2000)
    parser.add_argument("--partitions", type=int, default=500)
    parser.add_argument("--megabytes", type=int, default=24)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, DaskProcesses(Path(folder), 2) as cluster:
        text, seconds, digests = Path(folder, "words.txt"), [], set()
        write_zipf_text(text, options.megabytes)
        mr.from_items(range(2), splits=2).collect(cluster.client)
        print("| M | R | Seconds | CPU seconds | MB shuffled |\n|---|---|---|---|---|")
        for share in (4, 1):
            maps, partitions = options.maps // share, options.partitions // share
            lines = mr.read_text(text, split_size=text.stat().st_size // maps + 1)
            output = Path(folder, f"counts-{share}")
            job = lines.map_reduce(words, mr.sum, partitions=partitions).write_text(output)
            before = cpu_seconds()
            with measured(interval=60) as run:
                shuffled = job.run(cluster.client).counters["mr.shuffle.bytes"] / 1e6
            cpu = cpu_seconds() - before
            seconds.append(run["seconds"])
            print(f"| {maps} | {partitions} | {seconds[-1]:.1f} | {cpu:.1f} | {shuffled:.0f} |")
            digests.add(digest(output, ordered=False))
    print(f"Four times M and R takes {seconds[1] / seconds[0]:.1f} times as long.")
    if len(digests) > 1:
        sys.exit("The outputs differ.")


if __name__ == "__main__":
    main()
