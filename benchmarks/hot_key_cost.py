"""What counting hot keys costs: python -m benchmarks.hot_key_cost [--megabytes N] [--runs N]

Word counts run in this process, with the counting and without it in turn. The time spent in the
counting is also measured directly, since it is smaller than the noise between runs.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import mr_dag as mr
from benchmarks.progress_cost import words, write_zipf_text
from mr_dag.task.key_counts import KeyCounts


def total(word, ones):
    yield word, sum(ones)


def compare(name, job, runs):
    add, spent = KeyCounts.add, []

    def timed(*arguments):
        start = time.thread_time()
        add(*arguments)
        spent.append(time.thread_time() - start)

    job.run(local=True)
    seconds = {lambda *_: None: [], timed: []}
    for _ in range(runs):
        for counting, measured in seconds.items():
            with mock.patch.object(KeyCounts, "add", counting):
                start = time.process_time()
                job.run(local=True, progress=False)
                measured.append(time.process_time() - start)
    off, on = map(statistics.median, seconds.values())
    share = sum(spent) / sum(seconds[timed])
    print(f"{name}: CPU s {off:.2f} off, {on:.2f} on; {share:.2%} of that in the counting")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=40)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_zipf_text(text := Path(name, "zipf.txt"), options.megabytes)
        for label, reducer in (("mr.sum", mr.sum), ("a Python reducer", total)):
            counts = mr.read_text(text).map_reduce(words, reducer)
            compare(label, counts.write_text(Path(name, "out"), mode="overwrite"), options.runs)


if __name__ == "__main__":
    main()
