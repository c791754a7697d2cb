"""What profile=True costs: python -m benchmarks.profile_cost [--megabytes N] [--runs N]

A word count runs in this process, with and without the sampler in turn. CPU time is compared,
since wall time on a busy machine is noisier than the effect.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import mr_dag as mr
from benchmarks.progress_cost import words, write_zipf_text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=40)
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()
    seconds = {False: [], True: []}
    with tempfile.TemporaryDirectory() as name:
        write_zipf_text(text := Path(name, "zipf.txt"), options.megabytes)
        counts = mr.read_text(text).map_reduce(words, mr.sum)
        job = counts.write_text(Path(name, "out"), mode="overwrite")
        job.run(local=True)
        for _ in range(options.runs):
            for profile, runs in seconds.items():
                start = time.process_time()
                result = job.run(local=True, profile=profile, progress=False)
                runs.append(time.process_time() - start)
    print(result.profile)
    off, on = map(statistics.median, seconds.values())
    spread = statistics.pstdev(seconds[False]) / off
    print(f"CPU s: {off:.2f} off (spread {spread:.1%}), {on:.2f} on, {on / off - 1:+.1%}")


if __name__ == "__main__":
    main()
