"""Read and append Delta and Iceberg tables, against plain Parquet, and watch the slots' memory.

    python -m benchmarks.tables [--scale 1.0] [--repeats 3]

Each job runs on a warm cluster of two workers, with task_memory="256MB". A time is the best of the
repeats. Memory is the most that a slot has had resident, at a tenth of the size and in full.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.catalog import load_catalog

import mr_dag as mr
from benchmarks.memory import LIMIT, run
from tests.cluster.processes import DaskProcesses

ROWS, FILES = 40_000_000, 20
#: The most that a table may take, as a multiple of plain Parquet's time.
RATIO = 1.15


def generate(folder, rows):
    folder.mkdir()
    dice, count = np.random.default_rng(0), rows // FILES
    for number in range(FILES):
        columns = {
            "id": np.arange(number * count, (number + 1) * count),
            "shop": pc.cast(dice.integers(0, 1000, count), pa.string()),
            "customer": pc.cast(dice.integers(0, 10**12, count), pa.string()),
            "total": dice.random(count),
        }
        pq.write_table(pa.table(columns), folder / f"{number}.parquet", row_group_size=250_000)
    return count * FILES


def formats(folder):
    """For each format: how to append a dataset, and the dataset that reads it back."""
    folder.mkdir()
    catalog = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}"}
    load_catalog(**catalog).create_namespace("db")
    plain, delta = folder / "plain", folder / "delta"
    return {
        "parquet": (lambda rows: rows.write_parquet(plain, mode="append"), mr.read_parquet(plain)),
        "delta": (lambda rows: rows.write_delta(delta, "append"), mr.read_delta(delta)),
        "iceberg": (
            lambda rows: rows.write_iceberg("db.t", "append", catalog=catalog),
            mr.read_iceberg("db.t", catalog=catalog),
        ),
    }


def width(row):
    yield row["shop"], row["id"] % 2 + len(row["customer"]) + int(row["total"] > 0.5)


def measure(folder, name, rows, repeats):
    """Seconds to append and to read, and the peak. A cluster of its own starts that afresh."""
    source = mr.read_parquet(folder / "input")
    seconds, peaks = {"append": [], "read": []}, []
    with DaskProcesses(tempfile.mkdtemp(dir=folder), hosts=["host"] * 2) as cluster:
        for _ in range(repeats):
            append, table = formats(folder / "out")[name]
            run(cluster, append(source.limit(1)))  # So the timed job finds a table.
            sums = table.map_reduce(width, mr.sum).write_text(folder / "out/sums")
            for task, job, total in (("append", append(source), rows), ("read", sums, rows + 1)):
                result, elapsed, peak = run(cluster, job)
                assert result.counters["mr.input.records"] == total
                seconds[task].append(elapsed)
                peaks.append(peak)
            shutil.rmtree(folder / "out")
    return {task: min(times) for task, times in seconds.items()}, max(peaks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    misses = []
    for share in (0.1, 1.0):
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            rows = generate(folder / "input", int(ROWS * options.scale * share))
            found = {
                name: measure(folder, name, rows, options.repeats)
                for name in ("parquet", "delta", "iceberg")
            }
        for name, (seconds, peak) in found.items():
            ratios = {task: seconds[task] / found["parquet"][0][task] for task in seconds}
            shown = ", ".join(f"{t} {seconds[t]:.2f} s ({ratios[t]:.2f}x)" for t in seconds)
            print(f"{rows:,} rows, {name}: {shown}, slot peak {peak / 1e6:.0f} MB", flush=True)
            misses += [
                f"{name} {t} is over {RATIO}x" for t in ratios if share == 1 < ratios[t] / RATIO
            ]
            misses += [f"{name} is over {LIMIT / 1e6:.0f} MB"] * (peak > LIMIT)
    if misses:
        sys.exit("; ".join(misses))


if __name__ == "__main__":
    main()
