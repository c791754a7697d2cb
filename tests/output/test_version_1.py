"""Output, ledgers and journals of format version 1 must keep opening.

The folders in ``version_1`` are as mr_dag left them, some after SIGKILL. Never write them anew.
"""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mr_dag as mr
from mr_dag.shipping import bundle

STORED = Path(__file__).with_name("version_1")


@pytest.fixture
def stored(tmp_path):
    return lambda name: shutil.copytree(STORED / name, tmp_path / name)


@pytest.fixture
def run_again(monkeypatch):
    """Runs a job under a stored fingerprint, since its own changes with the version of Python."""

    def run(job, job_id, folder):
        if (folder / "_SUCCESS").exists():
            earlier = json.loads((folder / "_SUCCESS").read_text())
        else:
            earlier = json.loads((folder / "_mr_dag/ledger").read_text())["claims"][job_id]
        monkeypatch.setattr(bundle, "fingerprint", lambda *_: earlier["fingerprint"])
        return job.run(local=True, job_id=job_id, max_bad_records=1)

    return run


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def never(*_):
    raise AssertionError("this work is stored, and must not be done again")


@pytest.mark.parametrize(("format", "options"), [("csv", {"types": {"n": float}}), ("parquet", {})])
def test_a_table_is_read_and_takes_a_new_partition(stored, format, options):
    table = stored(format)
    (table / "day=mon/stray").write_text("not in the manifest")
    rows = getattr(mr, f"read_{format}")(table, **options)
    earlier = [{"day": "mon", "n": 1.5}, {"day": "tue", "n": 2.5}]
    assert rows.collect(local=True) == earlier

    (table / "day=mon/stray").unlink()
    write = getattr(mr.from_items([{"n": 3, "day": "wed"}]), f"write_{format}")
    result = write(table, partition_by="day", mode="overwrite_partitions").run(local=True)
    assert rows.collect(local=True) == [*earlier, {"day": "wed", "n": 3}]
    # The new part has the stored layout.
    if format == "csv":
        assert Path(result.files[0]).read_bytes() == b"day,n\r\nwed,3\r\n"
    else:
        assert pq.read_schema(result.files[0]).types == [pa.float64()]


def test_a_committed_job_gives_its_result_without_running(stored, run_again):
    out = stored("records")
    result = run_again(mr.from_items([1]).map(never).write_records(out), "records", out)
    assert list(result.files) == [f"{out}/part-00000.bin"]
    assert result.counters["seen"] == 2
    assert [(skip.position, skip.record) for skip in result.skipped] == [("item 1", "0")]


def test_a_reader_finishes_a_killed_commit(stored):
    out = stored("killed_committing")
    assert mr.read_text(out).collect(local=True) == ["new 0", "new 1"]
    assert names(out) == ["_MANIFEST", "_SUCCESS", "part-00000.txt", "part-00001.txt"]


def test_a_job_runs_only_the_tasks_that_its_journal_lacks(stored, run_again):
    def label(n):
        mr.Counter("labelled").add()
        return f"{n} after"

    out = stored("killed_mapping")
    result = run_again(mr.from_items(range(3), 3).map(label).write_text(out), "labels", out)
    assert mr.read_text(out).collect(local=True) == ["0 before", "1 before", "2 after"]
    assert result.counters["labelled"] == 3


def test_a_job_whose_journal_has_every_reducer_only_commits(stored, run_again):
    out = stored("killed_reduced")
    job = mr.from_items(range(6), 2).map_reduce(never, never, partitions=2).write_text(out)
    result = run_again(job, "sums", out)
    assert sorted(mr.read_text(out).collect(local=True)) == ["0\t6", "1\t4"]
    assert [skip.position for skip in result.skipped] == ["item 5"]
    assert names(out) == ["_MANIFEST", "_SKIPPED", "_SUCCESS", "part-00000.txt", "part-00001.txt"]
