"""Each call that runs a dataset, as a function that returns the rows which a user would get.

A function takes the dataset, a new directory, and the options of `run`. Output is read with other
libraries than mr_dag.
"""

import csv
import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import mr_dag as mr
from mr_dag.storage.sql.uri import SQLITE
from tests.fixtures.databases import Database
from tests.output.list_writer import ListWriter
from tests.tables.lakes import Delta, Iceberg

SCHEMA = pa.schema({"key": pa.int64(), "value": pa.string()})
TAKE_COUNT = 15
RECORD_SIZE = 64


class JsonFileSink(mr.Sink):
    def __init__(self, path):
        self.path = path

    def open(self, name):
        return ListWriter()

    def commit(self, job_id, results):
        self.path.write_text(json.dumps([row for result in results for row in result]))


def make_row(key, value):
    return {"key": int(key), "value": value}


def read_lines(files):
    return [line for file in files for line in Path(file).read_text().splitlines()]


def read_parquet_rows(files):
    return [row for file in files for row in pq.ParquetFile(file).read().to_pylist()]


def run_collect(dataset, directory, **options):
    return dataset.collect(**options)


def run_take(dataset, directory, **options):
    return dataset.take(TAKE_COUNT, **options)


def run_count(dataset, directory, **options):
    return dataset.count(**options)


def run_to_arrow(dataset, directory, **options):
    return dataset.to_arrow(**options).to_pylist()


def run_to_pandas(dataset, directory, **options):
    return dataset.to_pandas(**options).to_dict("records")


def run_to_bag(dataset, directory, **options):
    return list(dataset.to_bag(**options).compute(scheduler=options["client"]))


def run_persist(dataset, directory, **options):
    return dataset.persist(**options).collect(**options)


def run_write_text(dataset, directory, **options):
    files = dataset.write_text(directory / "out").run(**options).files
    return [make_row(*line.split("\t")) for line in read_lines(files)]


def run_write_jsonl(dataset, directory, **options):
    files = dataset.write_jsonl(directory / "out").run(**options).files
    return list(map(json.loads, read_lines(files)))


def run_write_csv(dataset, directory, **options):
    files = dataset.write_csv(directory / "out").run(**options).files
    return [make_row(**row) for file in files for row in csv.DictReader(read_lines([file]))]


def run_write_parquet(dataset, directory, **options):
    return read_parquet_rows(dataset.write_parquet(directory / "out").run(**options).files)


def run_write_sized_files(dataset, directory, **options):
    job = dataset.write_parquet(directory / "out", target_file_size="1MB")
    return read_parquet_rows(job.run(**options).files)


def run_write_partitioned(dataset, directory, **options):
    with_parity = dataset.map(lambda row: row | {"parity": row["key"] % 2})
    job = with_parity.write_parquet(directory / "out", partition_by="parity")
    return read_parquet_rows(job.run(**options).files)


def run_write_records(dataset, directory, **options):
    records = dataset.map(lambda row: f"{row['key']} {row['value']}".ljust(RECORD_SIZE).encode())
    files = records.write_records(directory / "out").run(**options).files
    text = "".join(Path(file).read_text() for file in files)
    starts = range(0, len(text), RECORD_SIZE)
    return [make_row(*text[start : start + RECORD_SIZE].split()) for start in starts]


def run_write_delta(dataset, directory, **options):
    table = Delta(directory)
    table.write(dataset, schema=SCHEMA).run(**options)
    return table.arrow().to_pylist()


def run_write_iceberg(dataset, directory, **options):
    table = Iceberg(directory)
    table.write(dataset, schema=SCHEMA).run(**options)
    return table.arrow().to_pylist()


def run_write_sql(dataset, directory, **options):
    database = Database(f"{SQLITE}{directory}/out.db")
    database("create table result (key integer, value text)")
    dataset.write_sql("result", database.uri, "append").run(**options)
    return [make_row(*row) for row in database("select key, value from result")]


def run_write_sink(dataset, directory, **options):
    dataset.write(JsonFileSink(directory / "out.json")).run(**options)
    return json.loads((directory / "out.json").read_text())


def run_together(dataset, directory, **options):
    jobs = {
        "jsonl": dataset.write_jsonl(os.fspath(directory / "jsonl")),
        "parquet": dataset.write_parquet(os.fspath(directory / "parquet")),
    }
    outputs = mr.together(**jobs).run(**options).outputs
    rows = list(map(json.loads, read_lines(outputs["jsonl"].files)))
    assert rows == read_parquet_rows(outputs["parquet"].files)
    return rows


TERMINALS = [value for name, value in list(globals().items()) if name.startswith("run_")]
#: Their output has no defined order.
UNORDERED = {run_write_partitioned, run_write_delta, run_write_iceberg, run_write_sql}
