"""Whole jobs that write, through the public API."""

import json
import os
import signal
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

import mr_dag as mr

ROWS = [{"id": n, "name": f'é,"{n}"\n' if n % 3 else "", "day": f"d{n % 2}"} for n in range(40)]


@pytest.mark.parametrize("partition_by", [None, "day"])
@pytest.mark.parametrize(
    ("format", "compression", "options"),
    [("jsonl", "zstd", {}), ("csv", "gzip", {"types": {"id": int}}), ("parquet", "zstd", {})],
)
@pytest.mark.parametrize("place", ["disk", "s3"], indirect=True)
def test_what_is_written_reads_back(place, format, compression, options, partition_by):
    storage = {"storage_options": place.options}
    write = getattr(mr.from_items(ROWS, splits=2), f"write_{format}")
    write(place.url, compression=compression, partition_by=partition_by, **storage).run(local=True)
    rows = getattr(mr, f"read_{format}")(place.url, **options, **storage).collect(local=True)
    assert sorted(rows, key=lambda row: row["id"]) == ROWS


def test_rows_with_no_values_read_back_from_csv(tmp_path):
    mr.from_items([{"a": None}, {"b": None}], splits=2).write_csv(tmp_path).run(local=True)
    assert mr.read_csv(tmp_path).collect(local=True) == [{"a": "", "b": ""}] * 2


def test_an_aggregate_of_batches_goes_to_partitions(tmp_path):
    rows = [{"day": date(2026, 1, 1 + n % 2), "n": n} for n in range(10)]
    totals = mr.from_items(rows).map_batches(lambda b: b).aggregate("day", n=("n", mr.sum))
    totals.write_parquet(tmp_path, partition_by="day").run(local=True)
    expected = [{"n": 20, "day": date(2026, 1, 1)}, {"n": 25, "day": date(2026, 1, 2)}]
    assert mr.read_parquet(tmp_path).collect(local=True) == expected


@pytest.mark.parametrize("place", ["disk"], indirect=True)
def test_a_failed_job_or_gate_leaves_the_earlier_output(place):
    mr.from_items(["ab", "de"]).write_text(place.url).run(local=True)
    numbers = mr.from_items([1, 0], splits=2)
    with pytest.raises(mr.UserCodeError):
        numbers.map(lambda n: 1 / n).write_text(place.url, mode="overwrite").run(local=True)
    with pytest.raises(mr.Error, match="require"):
        numbers.write_text(place.url, mode="overwrite", require=lambda _: False).run(local=True)
    with pytest.raises(mr.OutputError, match="line break"):
        mr.from_items(["a\nb"]).write_text(place.url, mode="overwrite").run(local=True)
    with pytest.raises(mr.OutputError, match="holds this job's input"):
        mr.read_text(place.url).write_text(place.url, mode="overwrite").run(local=True)
    assert place.lines() == ["ab", "de"]
    place.assert_tidy()


def test_skipped_records_are_saved_beside_the_output(tmp_path):
    (tmp_path / "in").write_text("1\nx\n3\n")
    job = mr.read_text(tmp_path / "in").map(int).write_jsonl(tmp_path / "out")
    job.run(local=True, max_bad_records=1)
    skipped = json.loads((tmp_path / "out" / "_SKIPPED").read_text())
    assert skipped["position"] == "line 2" and "ValueError" in skipped["reason"]
    assert mr.read_jsonl(tmp_path / "out").collect(local=True) == [1, 3]


def test_a_slot_that_dies_while_it_writes_leaves_one_copy(tmp_path):
    def then_die(records):
        yield from records
        if mr.context().attempt == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    numbers = mr.from_items(range(100_000), splits=1).map_partitions(then_die)
    (file,) = numbers.write_text(tmp_path).run().files
    assert Path(file).read_text().split() == list(map(str, range(100_000)))
    assert sorted(os.listdir(tmp_path)) == ["_MANIFEST", "_SUCCESS", "part-00000.txt"]


class Table(mr.Sink):
    def __init__(self, path):
        self.path = path
        self.run("create table staged (attempt, n)")
        self.run("create table numbers (n)")

    def run(self, sql, *rows):
        with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
            return (database.executemany(sql, rows) if rows else database.execute(sql)).fetchall()

    def open(self, name):
        return TableWriter(self, name)

    def commit(self, job_id, results):
        winners = [(name,) for name in results]
        self.run("insert into numbers select n from staged where attempt = ?", *winners)

    def abort(self, job_id):
        self.run("delete from staged")


class TableWriter:
    def __init__(self, table, name):
        self.table, self.name = table, name

    def write(self, records):
        self.table.run("insert into staged values (?, ?)", *((self.name, *r) for r in records))

    def close(self):
        if mr.context().attempt == 0:
            raise ConnectionError("the first attempt fails after it has staged its rows")
        return self.name


@pytest.mark.parametrize("partition_by", [None, "odd"])
def test_parquet_has_each_row_as_it_was_when_yielded(tmp_path, partition_by):
    """There are enough rows for the loop's fast path, and some that cannot take it."""

    def changed(n, row={}, tags=[]):  # noqa: B006
        tags[:] = [n]
        row.update(n=n, odd=n % 2, tags=None if n % 50 else tags)
        return row

    rows = mr.from_items(range(1000), splits=1).map(changed)
    rows.write_parquet(tmp_path / "out", partition_by=partition_by).run(local=True)
    found = mr.read_parquet(tmp_path / "out").sort("n").collect(local=True)
    assert found == [{"n": n, "odd": n % 2, "tags": None if n % 50 else [n]} for n in range(1000)]


@pytest.mark.parametrize("local", [True, False])
def test_a_users_sink_commits_the_winners_alone(tmp_path, local):
    def reused(n):
        row = []
        for value in (n, -n):
            row[:] = [value]
            yield row

    table = Table(tmp_path / "db")
    job = mr.from_items([1, 2], splits=2).flat_map(reused).write(table)
    with pytest.raises(mr.Error, match="first attempt fails"):
        job.run(local=local, max_attempts=1)
    assert table.run("select * from staged") == []
    job.run(local=local, backups=False)
    assert table.run("select n from numbers") == [(1,), (-1,), (2,), (-2,)]
    assert len(table.run("select * from staged")) == 8
