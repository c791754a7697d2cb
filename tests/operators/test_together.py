"""Several outputs from one job: each is what its own job would write, and shared steps run once."""

import json
from dataclasses import dataclass

import pyarrow as pa
import pytest

import mr_dag as mr
from tests.output.list_writer import ListWriter


@dataclass
class Box:
    n: int


def counted(record):
    mr.Counter("parsed").add()
    return record


def spoil(row):
    """Changes its argument at every depth, which no other reader may see."""
    row["n"] += 1000
    row.get("tags", []).append("spoiled")
    return row


def by_remainder(row):
    yield row["n"] % 3, row["n"]


def listed(key, values):
    yield key, list(values)


def added(key, values):
    yield key, sum(values)


class Opened:
    def __enter__(self):
        self.step = 1

    def __exit__(self, *error):
        pass

    def __call__(self, row):
        return row["n"] + self.step


def readers(rows):
    odd = rows.filter(lambda row: row["n"] % 2)
    return {
        "spoiled": rows.map(spoil),
        "whole": rows,
        "odd": odd,
        "odd_total": odd.map_reduce(by_remainder, mr.sum),
        "twice": rows.flat_map(lambda row: [row, row]).map(str),
        "counts": rows.map_reduce(by_remainder, mr.count),
        "lists": rows.map_reduce(by_remainder, listed),
        "ordered": rows.map_reduce(by_remainder, listed, order_by=lambda n: -n),
        "combined": rows.map_reduce(by_remainder, added, combiner=added),
        "totals": rows.aggregate((), total=("n", mr.sum)),
        "joined": rows.join(odd, on="n"),
        "set_up": rows.map(Opened()),
        "slow": rows.map(lambda row: row["n"], concurrency=2),
        "none": rows.filter(lambda row: False),
    }


def lines(folder):
    return [x for part in sorted(folder.glob("part-*")) for x in part.read_text().splitlines()]


def source(kind, folder):
    flat = [{"n": n, "word": f"w{n}"} for n in range(5000)]
    if kind == "flat":
        return mr.from_items(flat, 2).map(counted)
    if kind == "columns":
        return mr.from_items(flat, 2).map(counted).map_batches(lambda batch: pa.table(batch))
    if kind == "objects":
        return mr.from_items(flat[:50], 2).map(counted).map(lambda r: r | {"box": [Box(r["n"])]})
    (folder / "in.jsonl").write_text("".join(f'{{"n": {n}, "tags": []}}\n' for n in range(50)))
    return mr.read_jsonl(folder / "in.jsonl").filter(counted)


@pytest.mark.parametrize("kind", ["flat", "columns", "objects", "nested source"])
def test_each_output_is_that_of_its_own_job(kind, tmp_path, request):
    rows = source(kind, tmp_path)
    jobs = {name: each.write_jsonl(tmp_path / name) for name, each in readers(rows).items()}
    where = {"client": request.getfixturevalue("client")} if kind == "flat" else {"local": True}
    result = mr.together(**jobs).run(**where)
    assert result.counters["parsed"] == len(lines(tmp_path / "whole")) > 0
    for name, dataset in readers(rows).items():
        alone = dataset.write_jsonl(tmp_path / "alone" / name).run(local=True)
        assert sorted(lines(tmp_path / name)) == sorted(lines(tmp_path / "alone" / name)), name
        own = result.outputs[name]
        assert own.output == str(tmp_path / name)
        assert own.files == sorted(map(str, (tmp_path / name).glob("part-*")))
        for counter in ("mr.output.records", "mr.output.bytes"):
            assert own.counters[counter] == alone.counters[counter]


def test_a_bad_record_is_skipped_only_for_the_output_that_it_fails(tmp_path):
    rows = mr.from_items([{"k": k} for k in ("1", "", "three")], 1).map(counted)
    result = mr.together(
        by_key=rows.write_jsonl(tmp_path / "by_key", partition_by="k"),
        numbers=rows.map(lambda row: int(row["k"] or 0)).write_jsonl(tmp_path / "numbers"),
    ).run(local=True, max_bad_records=2)
    assert lines(tmp_path / "numbers") == ["1", "0"]
    assert sorted(path.name for path in tmp_path.glob("by_key/k=*")) == ["k=1", "k=three"]
    assert sorted(each.error for each in result.skipped) == ["OutputError", "UserCodeError"]


def test_explain_check_and_replay(tmp_path):
    seen = []

    def inverse(n):
        seen.append(n)
        return 1 / (n - 4000)

    numbers = mr.from_items(range(5000), 1).map(abs)
    job = mr.together(
        even=numbers.filter(lambda n: n % 2 == 0).write_text(tmp_path / "even"),
        inverses=numbers.map(inverse).write_text(tmp_path / "inverses"),
    )
    plan = job.explain()
    assert plan.count("map(abs)") == 1 and "| map(" in plan and "inverses = write_text(" in plan
    with pytest.raises(mr.UserCodeError, match=r"inverse.*record 4001") as failed:
        job.run(local=True)
    seen.clear()
    with pytest.raises(mr.UserCodeError, match="ZeroDivisionError"):
        job.replay(failed.value.record)
    assert seen == [4000]
    job.check()
    broken = numbers.map_reduce(lambda n: [(n % 2, n)], listed, combiner=lambda k, v: [(0, 0)])
    with pytest.raises(mr.UserCodeError, match="combiner"):
        mr.together(a=numbers.write_text("a"), b=broken.write_text("b")).check()
    assert not list(tmp_path.iterdir())


def test_one_failed_gate_stops_every_output(tmp_path, client):
    def job(numbers):
        rows = mr.from_items(numbers, 2)
        rejects = rows.filter(lambda n: n < 0)
        few = {"require": lambda counters: counters["mr.output.records"] <= 1}
        return mr.together(
            rows=rows.write_jsonl(tmp_path / "rows", mode="overwrite"),
            rejects=rejects.write_jsonl(tmp_path / "rejects", mode="overwrite", **few),
        )

    job([1, 2, -3]).run(client)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(mr.OutputError, match=r"No output was published, since .* of rejects"):
        job([4, -5, -6]).run(client)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_rows_that_one_table_refuses_stop_every_output(tmp_path):
    def job(day, value):
        rows = mr.from_items([{"day": day, "value": value}])
        options = {"mode": "overwrite_partitions", "partition_by": "day"}
        return mr.together(
            first=rows.write_jsonl(tmp_path / "first", **options),
            second=rows.write_parquet(tmp_path / "second", **options),
        )

    job(1, 1).run(local=True)
    with pytest.raises(mr.OutputError, match="the column 'value' is int64"):
        job(2, "text").run(local=True)
    assert json.loads((tmp_path / "first/_MANIFEST").read_text())["files"] == [
        "day=1/part-00000.jsonl"
    ]
    assert not list(tmp_path.rglob("_mr_dag"))


class Flaky(mr.Sink):
    """Publishes its records as a file, in a folder that may not be there yet."""

    def __init__(self, file):
        self.file = file

    def open(self, name):
        return ListWriter()

    def commit(self, job_id, results):
        self.file.write_text(json.dumps(results))


def test_a_commit_that_fails_is_finished_by_the_retry_which_computes_nothing(tmp_path):
    def noted(n):
        with open(tmp_path / "calls", "a") as calls:
            calls.write("x")
        return n

    rows = mr.from_items([{"n": 1}, {"n": 2}], 1).map(noted)
    job = mr.together(
        folder=rows.write_jsonl(tmp_path / "folder", mode="append", target_file_size="1MB"),
        table=rows.write_delta(tmp_path / "table", mode="append"),
        own=rows.write(Flaky(tmp_path / "later/own.json")),
    )
    with pytest.raises(mr.Error, match="run the job again with job_id='night'"):
        job.run(local=True, job_id="night")
    assert lines(tmp_path / "folder") == []
    (tmp_path / "later").mkdir()
    for _ in range(2):
        result = job.run(local=True, job_id="night")
        assert result.outputs["table"].counters["mr.output.records"] == 2
    assert (tmp_path / "calls").read_text() == "xx"
    assert lines(tmp_path / "folder") == ['{"n":1}', '{"n":2}']
    (own,) = json.loads((tmp_path / "later/own.json").read_text())
    assert own == mr.read_delta(tmp_path / "table").collect(local=True) == [{"n": 1}, {"n": 2}]


def test_wrong_arguments(tmp_path):
    rows = mr.from_items([1])
    job = rows.write_text(tmp_path / "out")
    with pytest.raises(TypeError, match="by name"):
        mr.together(job)
    with pytest.raises(TypeError, match="a must be a Job"):
        mr.together(a=rows)
    with pytest.raises(TypeError, match="one call"):
        mr.together(a=mr.together(b=job))
    inside = tmp_path / "out/inside"
    for other in (job, rows.write_text(inside), rows.write_delta(inside)):
        with pytest.raises(mr.OutputError, match="a folder of its own"):
            mr.together(a=job, b=other).run(local=True)
    assert not list(tmp_path.iterdir())
