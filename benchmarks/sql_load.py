"""Load rows into PostgreSQL with write_sql and with psql's COPY, and watch the slots' memory.

    python -m benchmarks.sql_load [--rows 5000000] [--repeats 3]

Each load fills an empty table on a server with default settings. psql reads a CSV file. mr_dag
reads that file, and the same rows as Parquet, on a running cluster of two workers. Then it loads
ten times the rows, and reads them back, with task_memory="256MB".
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import mr_dag as mr
from benchmarks.memory import LIMIT, run
from tests.cluster.postgres import PROGRAMS, running_postgres
from tests.cluster.processes import DaskProcesses

MOST_TIMES_COPY = 1.5
TABLE = "orders (id bigint, customer bigint, at timestamp, page text, amount double precision)"
#: As with psql, the server parses the times.
TYPES = {"id": int, "customer": int, "amount": float}


def orders(count):
    random = np.random.default_rng(0)
    pages = pa.array([f"/shop/aisle-{n % 40}/item-{n}" for n in range(10_000)])
    return pa.table(
        {
            "id": np.arange(count),
            "customer": random.integers(0, 1_000_000, count),
            "at": pa.array(random.integers(1.7e15, 1.8e15, count), pa.timestamp("us")),
            "page": pages.take(random.integers(0, len(pages), count)),
            "amount": random.integers(0, 100_000, count) / 100,
        }
    )


def timed_load(database, load, expected):
    database.execute(f"drop table if exists orders; create table {TABLE}")
    database.execute("checkpoint")
    began = time.perf_counter()
    result = load()
    seconds = time.perf_counter() - began
    assert database.execute("select count(*), sum(customer) from orders").fetchone() == expected
    return seconds, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        running_postgres("bench", "bench", durable=True) as port,
        psycopg.connect(uri := f"postgresql://bench:bench@127.0.0.1:{port}", autocommit=True) as db,
        DaskProcesses(folder, hosts=["host"] * 2) as cluster,
    ):
        rows, csv, parquet = orders(options.rows), Path(folder, "a.csv"), Path(folder, "parquet")
        expected = len(rows), int(rows["customer"].to_numpy().sum())
        parquet.mkdir()
        pyarrow.csv.write_csv(rows, csv)
        pq.write_table(rows, parquet / "0.parquet", row_group_size=250_000)
        mr.from_items([0, 1]).collect(cluster.client)

        def load(source):
            return lambda: run(cluster, source.write_sql("orders", uri, "append"))

        copy = [PROGRAMS / "psql", "-q", uri, "-c", f"\\copy orders from '{csv}' csv header"]
        loads = {
            "psql": lambda: subprocess.run(copy, check=True),
            "from CSV": load(mr.read_csv(csv, types=TYPES)),
            "from Parquet": load(mr.read_parquet(parquet)),
        }
        runs = [
            {name: timed_load(db, each, expected) for name, each in loads.items()}
            for _ in range(options.repeats)
        ]
        times = {name: statistics.median(each[name][0] for each in runs) for name in loads}
        for name, seconds in times.items():
            print(f"{name}: {seconds:.2f} s, {seconds / times['psql']:.2f} times psql's")
        print(f"{len(rows):,} rows: slot peak {runs[-1]['from Parquet'][1][2] / 1e6:.0f} MB")

        for number in range(1, 10):
            (parquet / f"{number}.parquet").hardlink_to(parquet / "0.parquet")
        tenfold = tuple(10 * each for each in expected)
        seconds, (_, _, peak) = timed_load(db, loads["from Parquet"], tenfold)
        print(f"{tenfold[0]:,} rows: {seconds:.1f} s, slot peak {peak / 1e6:.0f} MB")
        back = mr.read_sql("select * from orders", uri).write_parquet(Path(folder, "back"))
        result, seconds, read_peak = run(cluster, back)
        assert result.counters["mr.output.records"] == tenfold[0]
        print(f"read back in one statement: {seconds:.1f} s, slot peak {read_peak / 1e6:.0f} MB")
    if max(times.values()) > MOST_TIMES_COPY * times["psql"] or max(peak, read_peak) > LIMIT:
        sys.exit(f"A load took over {MOST_TIMES_COPY} times psql's, or a slot over {LIMIT:g} bytes")


if __name__ == "__main__":
    main()
