"""Compare each reader's CPU time with plain Python, dask.bag and pyarrow, on one core.

Run as ``python -m benchmarks.readers FOLDER [CASE...]``. The input is made in FOLDER once.
"""

import csv
import gc
import gzip
import json
import random
import sys
import time
from datetime import date, timedelta
from pathlib import Path

import dask.bag as db
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import mr_dag as mr
from tests.fixtures.reading import TaskEnv, write

TYPES = {"id": int, "price": float, "day": date}


def generate(folder):
    rng = random.Random(1)

    def text(letters, width):
        lines = ("".join(rng.choices(letters, k=rng.randint(1, 2 * width))) for _ in range(10_000))
        return ("\n".join(lines) + "\n") * 100

    plain = text("abcdefghij ", 99)
    write(folder / "ascii.txt", plain)
    write(folder / "crlf.txt", plain.replace("\n", "\r\n"))
    write(folder / "cyrillic.txt", text("абвгдежзи ", 52))
    write(folder / "ascii.txt.gz", gzip.compress(plain[: len(plain) // 100].encode()) * 100)
    rows = [
        {
            "id": n,
            "user": f"user{rng.randrange(10**5)}",
            "url": f"/shop/item/{rng.randrange(10**6)}?from=a,b",
            "price": round(rng.random() * 100, 2),
            "day": date(2024, 1, 1) + timedelta(n % 365),
        }
        for n in range(500_000)
    ]
    write(folder / "rows.jsonl", "".join(json.dumps(row, default=str) + "\n" for row in rows))
    pq.write_table(pa.Table.from_pylist(rows), folder / "rows.parquet", row_group_size=100_000)
    with open(folder / "rows.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    head = "".join((folder / "rows.csv").read_text().splitlines(keepends=True)[:11])
    for n in range(20_000):
        write(folder / "tiny" / f"{n:05}.csv", head)
    write(folder / "done", "")


def ours(dataset, columnar=False):
    blocks = TaskEnv().blocks(dataset, columnar=columnar)
    return sum(len(block.batch() if columnar else block.records()) for block in blocks)


def count(records):
    return sum(1 for _ in records)


def lines(paths, parse=lambda file: (line.rstrip("\n") for line in file), opener=open):
    total = 0
    for path in paths:
        with opener(path, "rt") as file:
            total += count(parse(file))
    return total


def bag(path, **options):
    return db.read_text(str(path), **options)


def run(records):
    return records.count().compute(scheduler="sync")


def typed(file):
    for row in csv.DictReader(file):
        row["id"], row["price"] = int(row["id"]), float(row["price"])
        row["day"] = date.fromisoformat(row["day"])
        yield row


def rows_of(batches):
    return sum(len(batch.to_pylist()) for batch in batches)


def cases(folder):
    def text(name, opener=open, **options):
        path = folder / name
        return {
            "mr_dag": lambda: ours(mr.read_text(path)),
            "mr_dag to Arrow": lambda: ours(mr.read_text(path), True),
            "Python": lambda: lines([path], opener=opener),
            "dask.bag": lambda: run(bag(path, **options)),
        }

    jsonl, table, parquet = folder / "rows.jsonl", folder / "rows.csv", folder / "rows.parquet"
    tiny = folder / "tiny"
    return {
        "ascii": text("ascii.txt", blocksize="32MB"),
        "crlf": text("crlf.txt", blocksize="32MB"),
        "cyrillic": text("cyrillic.txt", blocksize="32MB"),
        "gzip": text("ascii.txt.gz", gzip.open),
        "jsonl": {
            "mr_dag": lambda: ours(mr.read_jsonl(jsonl)),
            "Python": lambda: lines([jsonl], lambda file: map(json.loads, file)),
            "dask.bag": lambda: run(bag(jsonl, blocksize="32MB").map(json.loads)),
        },
        "csv": {
            "mr_dag": lambda: ours(mr.read_csv(table, types=TYPES)),
            "mr_dag to Arrow": lambda: ours(mr.read_csv(table, types=TYPES), True),
            "Python": lambda: lines([table], typed),
            "pyarrow": lambda: rows_of(pyarrow.csv.open_csv(table)),
            "pyarrow to Arrow": lambda: len(pyarrow.csv.read_csv(table)),
        },
        "parquet": {
            "mr_dag": lambda: ours(mr.read_parquet(parquet)),
            "mr_dag to Arrow": lambda: ours(mr.read_parquet(parquet), True),
            "pyarrow": lambda: rows_of(pq.ParquetFile(parquet).iter_batches(2048)),
            "pyarrow to Arrow": lambda: len(pq.read_table(parquet)),
        },
        "tiny-text": {
            "mr_dag": lambda: ours(mr.read_text(tiny)),
            "mr_dag to Arrow": lambda: ours(mr.read_text(tiny), True),
            "Python": lambda: lines(sorted(tiny.iterdir())),
            "dask.bag": lambda: run(bag(tiny / "*", files_per_partition=1000)),
        },
        "tiny-csv": {
            "mr_dag": lambda: ours(mr.read_csv(tiny, types=TYPES)),
            "mr_dag to Arrow": lambda: ours(mr.read_csv(tiny, types=TYPES), True),
            "Python": lambda: lines(sorted(tiny.iterdir()), typed),
        },
    }


def main(folder, *chosen):
    if not Path(folder, "done").exists():
        generate(Path(folder))
    pa.array([0])  # The first conversion imports pandas.
    gc.freeze()
    for name, readers in cases(Path(folder)).items():
        if chosen and name not in chosen:
            continue
        seconds, counts = {}, set()
        for who, reader in readers.items():
            for _ in range(2):
                start = time.process_time()
                counts.add(reader())
                seconds[who] = min(seconds.get(who, 1e9), time.process_time() - start)
        assert len(counts) == 1, counts
        print(f"{name}: " + ", ".join(f"{who} {s:.2f} s" for who, s in seconds.items()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
