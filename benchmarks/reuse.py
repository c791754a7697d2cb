"""What `cache=` saves when a window of 30 days of gzip logs moves by a day.

    python -m benchmarks.reuse [--files 20000] [--s3] [--scale 0.1] [--no-spark]

The cache is filled on one cluster and used on a new one. Every run's output is compared.
"""

import argparse
import operator
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

import mr_dag as mr
from benchmarks.speed import data, engines
from benchmarks.speed import functions as f
from benchmarks.speed.measure import digest
from benchmarks.speed.s3 import bucket
from mr_dag.cache.store import Store
from mr_dag.status.text import size

DAYS = 30
LINES_A_DAY = 300_000


def visit(request):
    _, hours, minutes, seconds = request["time"][:20].split(":")
    yield request["host"], (int(hours) * 3600 + int(minutes) * 60 + int(seconds), request["page"])


def sorted_sessions(group):
    return f.sessions(group[0], sorted(group[1], key=f.when))


#: Each job after the parse, for mr_dag and for PySpark.
JOBS = {
    "combines": (
        lambda requests: requests.map_reduce(f.page_hits, mr.sum).map(f.show),
        lambda requests: requests.map(f.page_hit).reduceByKey(operator.add).map(f.show),
    ),
    "sessions": (
        lambda requests: requests.map_reduce(visit, f.sessions, order_by=f.when).map(f.show),
        lambda requests: requests.flatMap(visit).groupByKey().flatMap(sorted_sessions).map(f.show),
    ),
    "no shuffle": (lambda requests: requests.map(f.show_request),) * 2,
}


def arguments():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--files", type=int, default=DAYS, help="in the window")
    parser.add_argument("--s3", action="store_true", help="keep the input and the cache on moto")
    parser.add_argument("--scale", type=float, default=1.0, help="of the input's size")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", action="append", choices=JOBS)
    parser.add_argument("--no-spark", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path(".bench"), help="for the input")
    return parser.parse_args()


def days_of_logs(options):
    lines, files = int(LINES_A_DAY * options.scale), max(1, round(options.files / DAYS))
    root = options.folder.resolve() / f"days-{lines}-{files}"
    if not root.exists():
        shutil.rmtree(partial := root.with_name("partial-days"), ignore_errors=True)
        for day in range(DAYS + 1):
            data.write(data.requests, lines, files, "log.gz", partial / f"day-{day:02}", seed=day)
        partial.rename(root)
    return sorted(root.iterdir())


def cpu_seconds():
    """Of this process and all below it, including those that have ended."""
    total, me = 0.0, psutil.Process()
    for process in (me, *me.children(recursive=True)):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


class Bench:
    def __init__(self, folder):
        self.folder, self.output = folder, folder / "output"
        #: By job and kind of run, the seconds and CPU seconds of each.
        self.times = defaultdict(lambda: defaultdict(list))
        self.digests = defaultdict(set)

    @contextmanager
    def timed(self, job, kind, compared=True):
        shutil.rmtree(self.output, ignore_errors=True)
        cpu, began = cpu_seconds(), time.perf_counter()
        yield
        self.times[job][kind].append((time.perf_counter() - began, cpu_seconds() - cpu))
        if compared:
            self.digests[job].add(digest(self.output, ordered=False))

    def run(self, client, job, days, cache=None):
        requests = mr.read_text([f"{day}/*" for day in days]).map(f.parse_request)
        written = JOBS[job][0](requests).write_text(self.output, mode="overwrite")
        return written.run(client, cache=cache)

    @contextmanager
    def cluster(self, job, days):
        """New processes and new scratch folders, warmed by a plain run on one day."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        with engines.cluster(folder, ["host"] * engines.CORES) as processes:
            self.run(processes.client, job, days[:1])
            yield processes.client

    def ours(self, job, days, cache):
        """Gives the cache's bytes after the first window."""
        with self.cluster(job, days) as client:
            with self.timed(job, "plain"):
                self.run(client, job, days[1:])
            with self.timed(job, "filling", compared=False):
                self.run(client, job, days[:-1], cache)
        filled = sum(entry.size for entry in Store.at(cache).entries())
        with self.cluster(job, days) as client, self.timed(job, "reusing"):
            self.run(client, job, days[1:], cache)
        Store.at(cache).prune(0)
        return filled

    def spark(self, jobs, days, runs):
        def run(session, job, days):
            lines = session.sparkContext.textFile(",".join(map(str, days)))
            if lines.getNumPartitions() > 8 * DAYS:
                lines = lines.coalesce(4 * engines.CORES)
            JOBS[job][1](lines.map(f.parse_request)).saveAsTextFile(str(self.output))

        with engines.spark_session(self.folder) as session:
            for job in jobs:
                shutil.rmtree(self.output, ignore_errors=True)
                run(session, job, days[:1])
                for _ in range(runs):
                    with self.timed(job, "PySpark"):
                        run(session, job, days[1:])

    def report(self, job, cache_bytes):
        print(f"{job}: the cache holds {size(cache_bytes)}")
        for column, unit in enumerate(("seconds", "CPU seconds")):
            time = {
                k: statistics.median(t[column] for t in ts) for k, ts in self.times[job].items()
            }
            ratios = [
                f"{time[k] / time['reusing']:.1f}x {k}" for k in ("plain", "PySpark") if k in time
            ]
            print(
                f"  {unit}: {', '.join(f'{kind} {value:.2f}' for kind, value in time.items())}; "
                f"reusing is {', '.join(ratios)}; "
                f"filling {time['filling'] / time['plain'] - 1:+.0%}"
            )


def main():
    options = arguments()
    local_days, jobs = days_of_logs(options), options.only or list(JOBS)
    with ExitStack() as stack:
        bench = Bench(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        days, cache = local_days, str(bench.folder / "cache")
        if options.s3:
            days, cache = list(map(stack.enter_context(bucket()), days)), "s3://bench/cache"
        sizes = {job: bench.ours(job, days, cache) for job in jobs for _ in range(options.runs)}
        if not options.no_spark:  # It reads local files in any case, having no S3 connector here.
            bench.spark(jobs, local_days, options.runs)
    files = [file for day in local_days[1:] for file in day.iterdir()]
    print(
        f"The window has {size(sum(file.stat().st_size for file in files))} in {len(files):,} files"
    )
    for job in jobs:
        bench.report(job, sizes[job])
        if len(digests := bench.digests[job]) > 1 or not min(digests)[0]:
            sys.exit(f"The outputs of {job} differ or are empty: {digests}")


if __name__ == "__main__":
    main()
