"""Steps, counters, set-up and the ways to take results."""

import datetime as dt
import sqlite3
import subprocess
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import mr_dag as mr
from mr_dag.cluster.client.runner import DaskRunner


def test_describing_a_job_imports_nothing_heavy():
    script = (
        "import sys, mr_dag as mr\n"
        "mr.read_csv('x').map_reduce(print, mr.sum).sort().write_parquet('y')\n"
        "print({'airflow', 'distributed', 'pyarrow', 'numpy', 'fsspec'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_every_public_name_resolves():
    assert all(getattr(mr, name) is not None for name in mr.__all__)


def test_a_long_chain_of_steps():
    dataset = mr.from_items(range(5))
    for _ in range(40):
        dataset = dataset.flat_map(lambda n: [n + 1]).filter(bool)
    assert dataset.collect(local=True) == [40, 41, 42, 43, 44]


def test_a_chain_of_shuffles(how):
    counts = mr.from_items(list("abacba")).map_reduce(lambda word: [(word, 1)], mr.count)
    ranked = counts.map_reduce(lambda p: [(p[1] % 2, p[0])], mr.top(2)).sort(lambda p: p[0], True)
    assert ranked.collect(**how) == [(1, ["c", "a"]), (0, ["b"])]


def test_a_partitioner_places_keys(tmp_path):
    def job(partitioner):
        pairs = mr.from_items(range(6))
        placed = pairs.map_reduce(lambda n: [(n, 1)], mr.sum, partitioner=partitioner, partitions=3)
        return placed.map(lambda pair: str(pair[0])).write_text(tmp_path / "out", mode="overwrite")

    files = job(lambda key, count: key % count).run(local=True).files
    assert [Path(file).read_text() for file in files] == ["0\n3\n", "1\n4\n", "2\n5\n"]
    with pytest.raises(mr.UserCodeError, match="returned -1, not an int from 0 to 2"):
        job(lambda key, count: -1).run(local=True)


@pytest.mark.parametrize(
    "double",
    [
        lambda batch: pa.table({"s": batch["s"], "n": pc.multiply(batch["n"], 2)}),
        lambda batch: pl.from_arrow(batch).with_columns(n=pl.col("n") * 2),
        lambda batch: batch.to_pandas().assign(n=lambda frame: frame.n * 2),
        lambda batch: batch.to_pandas().groupby("s").sum() * 2,
    ],
    ids=["arrow", "polars", "pandas", "pandas with an index"],
)
def test_map_batches_takes_each_library_back(double):
    doubled = mr.from_items([{"s": "ab"[n % 2], "n": n} for n in range(6)]).map_batches(double)
    totals = doubled.aggregate("s", n=("n", mr.sum)).sort("s")
    assert totals.collect(local=True) == [{"s": "a", "n": 12}, {"s": "b", "n": 18}]


def test_text_reaches_map_batches_as_a_column(tmp_path):
    (tmp_path / "in.txt").write_text("a\nbb\n")
    source = mr.read_text(tmp_path / "in.txt")
    for lines in (source, source.filter(bool)):
        sizes = lines.map_batches(lambda batch: pa.table({"n": pc.utf8_length(batch["line"])}))
        assert sizes.map(lambda row: row["n"]).collect(local=True) == [1, 2]


def test_parquet_types_survive_aggregate_and_sort(tmp_path):
    table = pa.table(
        {
            "k": pa.array([2, 1, 2], pa.int8()),
            "tag": pa.array(["x", "y", "x"]).dictionary_encode(),
            "at": pa.array([5, 6, 7], pa.timestamp("ms", "UTC")),
            "price": pa.array([Decimal("9.99")] * 3, pa.decimal128(3, 2)),
        }
    )
    pq.write_table(table, tmp_path / "in.parquet")
    rows = mr.read_parquet(tmp_path / "in.parquet")
    totals = rows.aggregate(
        ["k", "tag"], last=("at", mr.max), total=("price", mr.sum), partitions=2
    )
    totals.sort("total", partitions=2).write_parquet(tmp_path / "out").run(local=True)
    found = pq.read_table(tmp_path / "out")
    assert found["total"].to_pylist() == [Decimal("9.99"), Decimal("19.98")]
    assert found["last"].to_pylist() == table["at"][1:].to_pylist()
    assert found["k"].type == pa.int8()


def test_aggregate_without_keys_or_outputs():
    rows = mr.from_items([{"a": n % 2} for n in range(5)])
    assert rows.aggregate([], n=mr.count).collect(local=True) == [{"n": 5}]
    assert rows.aggregate("a").sort("a").collect(local=True) == [{"a": 0}, {"a": 1}]


def test_a_missing_column_is_named():
    rows = mr.from_items([{"a": 1}])
    for source in (rows, rows.map_batches(lambda batch: batch)):
        for job in (source.sort("b"), source.aggregate("a", n=("b", mr.sum))):
            with pytest.raises(mr.UserCodeError, match="no column 'b'"):
                job.collect(local=True)


def test_a_dataset_used_twice_is_computed_once(tmp_path, how):
    def counted(n):
        mr.Counter("calls").add()
        return n

    shared = mr.from_items(range(10)).map(counted)
    job = shared.join(shared.filter(lambda n: n % 2), abs).map(str).write_text(tmp_path / "out")
    counters = job.run(**how).counters
    assert (counters["calls"], counters["mr.output.records"]) == (10, 5)


def test_set_up_context_and_broadcast(tmp_path, how):
    names = mr.broadcast({0: "zero", 1: "one"})

    class Lookup:
        def __enter__(self):
            mr.Counter("opened").add()
            self.task = mr.context().phase, mr.context().task

        def __exit__(self, *error):
            mr.Counter("closed").add()

        def __call__(self, n):
            return *self.task, names.value[n]

    result = mr.from_items([0, 1, 1, 0], 2).map(Lookup()).write_text(tmp_path / "out").run(**how)
    assert Path(result.files[1]).read_text() == "map\t1\tone\nmap\t1\tzero\n"
    assert (result.counters["opened"], result.counters["closed"]) == (2, 2)


def test_tear_down_cannot_swallow_a_failure():
    class Forgiving:
        def __enter__(self): ...

        def __exit__(self, *error):
            return True

        def __call__(self, n):
            return 1 / n

    with pytest.raises(mr.UserCodeError, match="ZeroDivisionError"):
        mr.from_items([0]).map(Forgiving()).collect(local=True)


def test_a_retried_task_counts_once(tmp_path, how):
    def flaky(n):
        mr.Counter("seen").add()
        assert n < 3 or mr.context().attempt
        return str(n)

    result = mr.from_items(range(4), 1).map(flaky).write_text(tmp_path / "out").run(**how)
    assert result.counters["seen"] == 4
    assert [attempt.outcome for attempt in result.attempts] == ["failed", "won"]


def test_a_false_require_keeps_the_earlier_output(tmp_path, how):
    def job(items):
        return mr.from_items(items, 1).write_text(
            tmp_path / "out",
            mode="overwrite",
            require=lambda counters: counters["mr.output.records"] > 1 + counters["never counted"],
        )

    [file] = job(["a", "b"]).run(**how).files
    with pytest.raises(mr.OutputError, match=r"'mr\.output\.records': 1"):
        job(["c"]).run(**how)
    assert Path(file).read_text() == "a\nb\n"


def test_take_reads_only_what_it_needs():
    seen = []
    numbers = mr.from_items(range(100_000), 50).map(lambda n: seen.append(n) or n)
    assert numbers.take(3, local=True) == [0, 1, 2]
    assert len(seen) < 10
    assert numbers.filter(lambda n: n % 3000 == 0).take(3, local=True) == [0, 3000, 6000]
    assert len(seen) < 20_000
    assert numbers.sort(reverse=True).take(2, local=True) == [99_999, 99_998]


def test_explain_gives_the_plan_and_writes_nothing(tmp_path):
    job = mr.from_items(range(9), 3).map_reduce(divmod, mr.sum, partitions=5)
    plan = job.write_text(tmp_path / "out").explain()
    assert "M = 3: from_items(9 items) > map divmod" in plan
    assert "R = 5: reduce mr.sum" in plan
    assert not list(tmp_path.iterdir())


def test_an_interrupt_cancels_a_local_job(tmp_path):
    def interrupted(n):
        if n:
            raise KeyboardInterrupt
        return "first"

    with pytest.raises(KeyboardInterrupt):
        mr.from_items([0, 1], 2).map(interrupted).write_text(tmp_path / "out").run(local=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options", [{"job_id": "../x"}, {"max_bad_records": 1.5}, {"task_memory": "lots"}, {"lease": 0}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        mr.from_items([1]).collect(local=True, **options)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda rows: rows.collect(max_bad_record=1), "'max_bad_record'; .*max_bad_records"),
        (lambda rows: rows.write_csv("out", mod="overwrite"), "'mod'; the options are mode"),
        (lambda rows: rows.aggregate(len, n=mr.count), "by column names"),
        (lambda rows: mr.top(2, "price"), "key must be a function"),
    ],
)
def test_a_wrong_argument_is_named_at_once(mistake, words):
    with pytest.raises(TypeError, match=words):
        mistake(mr.from_items([1]))


def test_count(how):
    mixed = mr.from_items([1, "a", None, {"b": 2}] * 5, 3)
    assert mixed.count(**how) == 20
    assert mixed.filter(lambda _: False).count(**how) == 0


def test_a_local_job_may_hold_what_cannot_travel(tmp_path):
    with closing(sqlite3.connect(":memory:")) as database:
        for factor in (2, 3):
            database.execute(f"PRAGMA user_version = {factor}")
            scaled = mr.from_items([7]).map(
                lambda n: n * database.execute("PRAGMA user_version").fetchone()[0]
            )
            scaled.write_text(tmp_path / "out", mode="overwrite").run(local=True, job_id="same")
            assert mr.read_text(tmp_path / "out").collect(local=True) == [str(7 * factor)]


def test_records_that_another_caller_with_the_id_took_are_computed_again(client, monkeypatch):
    outcome = DaskRunner.outcome

    def too_late(runner, job_id):
        if job_id == "shared":
            runner.release(job_id)
        return outcome(runner, job_id)

    monkeypatch.setattr(DaskRunner, "outcome", too_late)
    assert mr.from_items(range(4), 2).collect(client, job_id="shared") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "values",
    [
        [dt.date(2026, 3, 1), dt.datetime(2026, 3, 1, 12)],
        [dt.datetime(2026, 3, 1, 12), dt.datetime(2026, 3, 1, 12, tzinfo=dt.UTC)],
        ["a", b"a"],
        [[dt.date(2026, 3, 1)], [dt.datetime(2026, 3, 1, 12)]],
    ],
)
def test_map_batches_changes_no_value_to_fit_its_neighbour(values):
    rows = [{"at": value} for value in values]
    assert mr.from_items(rows, 2).map_batches(lambda batch: batch).collect(local=True) == rows
    with pytest.raises(mr.UserCodeError, match=r"map_batches.*at.* mixes"):
        mr.from_items(rows, 1).map_batches(lambda batch: batch).collect(local=True)


def test_a_map_column_reaches_map_batches_through_a_filter(tmp_path, how):
    tags = pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int64()))
    pq.write_table(pa.table({"tags": tags}), tmp_path / "in.parquet")
    rows = mr.read_parquet(tmp_path / "in.parquet").filter(bool).map_batches(lambda batch: batch)
    assert rows.collect(**how) == [{"tags": [("a", 1)]}, {"tags": []}]
