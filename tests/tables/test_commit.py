"""A commit happens once, whatever is killed and whoever else writes."""

import itertools
import signal
from functools import partial

import pyarrow as pa
import pytest

import mr_dag as mr
from mr_dag.local import LocalRunner
from mr_dag.output.base import SetupRequest
from mr_dag.protocol.status import Outcome
from mr_dag.tables.claims import TableClaim
from mr_dag.tables.committer import TableCommitter
from mr_dag.tables.transaction import Transaction
from tests.tables import killing
from tests.tables.conftest import FORMATS
from tests.tables.lakes import ordered, rows

OLD = rows([1, 2]) + rows([3], "b")
NEW = rows([2], value=1) + rows([4], "c", 1)
#: For each mode: its options, and the rows after ``NEW`` is written over ``OLD``.
MODES = {
    "error": ({"partition_by": "day"}, NEW),
    "append": ({}, OLD + NEW),
    "overwrite": ({}, NEW),
    "overwrite_partitions": ({}, OLD[2:] + NEW),
    "merge": ({"key": "id"}, OLD[::2] + NEW),
}


def fill(lake, mode="append"):
    if mode != "error":
        lake.create(pa.Table.from_pylist(OLD), ["day"])


def visible(lake):
    return lake.rows() if lake.read().node.reader.table.load() else None


def kill_cases():
    for format, store, mode in itertools.product(FORMATS, ("disk", "s3"), MODES):
        is_quick = (format, store, mode) == ("delta", "disk", "append")
        yield pytest.param(format, store, mode, marks=[] if is_quick else [pytest.mark.slow])


@pytest.mark.parametrize(("format", "store", "mode"), list(kill_cases()))
def test_a_kill_at_every_step_and_a_retry_give_each_row_once(
    format, store, mode, tmp_path, request
):
    options, expected = MODES[mode]
    before, seen = None if mode == "error" else ordered(OLD), []
    bucket = request.getfixturevalue("s3") if store == "s3" else None
    for step in itertools.count():
        (folder := tmp_path / str(step)).mkdir()
        lake = FORMATS[format](folder, bucket)
        fill(lake, mode)
        process = killing.start(killing.run_until_killed, lake, NEW, mode, options, step)
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        seen.append(visible(lake))
        assert seen[-1] in (before, ordered(expected))
        lake.run(NEW, mode, job_id="night", **options)
        assert lake.rows() == ordered(expected)
        assert lake.commits() == (1 if mode == "error" else 2) and lake.staged() == []
        if process.exitcode == 0:
            break
    assert seen.count(before) > 3 and seen.count(ordered(expected)) > 3


@pytest.mark.parametrize("mode", MODES)
def test_a_job_id_commits_once(lake, mode):
    options, expected = MODES[mode]
    fill(lake, mode)
    first = lake.run(NEW, mode, job_id="night", **options)
    lake.append(pa.Table.from_pylist(rows([9])))
    commits = lake.commits()
    again = lake.run(NEW, mode, job_id="night", **options)
    assert lake.rows() == ordered(expected + rows([9])) and lake.commits() == commits
    assert again.counters["mr.output.records"] == 2 and set(again.files) <= set(first.files)


def test_an_append_with_other_input_replaces_what_its_id_added(any_lake):
    lake = any_lake
    lake.run(rows([1, 2]), "append", job_id="monday")
    lake.run(rows([3]), "append", job_id="tuesday")
    lake.run(rows([4]), "append", job_id="monday")
    assert lake.rows() == rows([3, 4])
    lake.run(rows([1, 2]), "append", job_id="monday")
    assert lake.rows() == rows([1, 2, 3]) and lake.commits() == 4


def test_an_append_whose_files_were_rewritten_is_not_doubled(lake):
    lake.run(rows([1, 2]), "append", job_id="monday", splits=1)
    lake.delete("id = 1")
    if lake.format == "delta":
        lake.table().create_checkpoint()
        for old in (lake.folder / "lake/_delta_log").glob("*0.json"):
            old.unlink()
    else:
        lake.table().maintenance.expire_snapshots().by_id(
            lake.table().history()[0].snapshot_id
        ).commit()
    lake.run(rows([1, 2]), "append", job_id="monday", splits=1)
    with pytest.raises(mr.OutputError, match="its rows cannot be told from the others"):
        lake.run(rows([2, 3]), "append", job_id="monday")
    assert lake.rows() == rows([2])


def increased(row):
    return {**row, "value": row["value"] + 1}


def test_a_retry_of_a_job_that_reads_its_own_table_does_not_apply_it_twice(lake, caplog):
    fill(lake)
    for _ in range(2):
        lake.write(lake.read().map(increased), "merge", key="id").run(local=True, job_id="once")
    assert lake.rows() == ordered(map(increased, OLD)) and "is not run again" in caplog.text


def test_a_cleared_append_that_reads_its_own_rows_is_refused(delta):
    fill(delta)
    job = delta.write(delta.read(), "append")
    job.run(local=True, job_id="first", append_id="task")
    with pytest.raises(mr.OutputError, match="would now read the rows that it is to replace"):
        job.run(local=True, job_id="second", append_id="task")
    assert delta.rows() == ordered(OLD * 2)


def staged(lake, given, mode, fingerprint, **options):
    """An epoch of the job "night" that has done all but commit."""
    destination = lake.job([], mode, **options).destinations[""]
    committer = destination.set_up_job(SetupRequest("night", fingerprint, 1, [], LocalRunner(), 1))
    writer = committer.open(0, 0)
    writer.write([writer.capture(row) for row in given])
    return committer, Outcome({}, (), results=(writer.close(),))


@pytest.mark.parametrize("mode", MODES)
def test_an_old_epoch_cannot_commit(any_lake, mode):
    lake, (options, expected) = any_lake, MODES[mode]
    fill(lake, mode)
    old, its_outcome = staged(lake, rows([7]), mode, "old", **options)
    new, outcome = staged(lake, NEW, mode, "new", **options)
    for step in (old.prepare, old.commit):
        with pytest.raises(mr.OutputError, match="may no longer write"):
            step(its_outcome)
    assert old.abort() == []
    files = new.commit(outcome)
    assert files and set(new.commit(outcome)) == set(new.abort()) <= set(files)
    assert lake.rows() == ordered(expected) and lake.staged() == []


def test_an_old_epoch_that_stalls_past_its_last_check_cannot_commit(any_lake, monkeypatch):
    lake = any_lake
    fill(lake)
    old, outcome = staged(lake, rows([7]), "append", "old")
    stalled = Transaction(old, old.destination.table.load(), outcome)
    snapshot, commit = old.destination.table.load(), stalled.build()
    lake.run(NEW, "append", job_id="night")
    assert not snapshot.commit(commit)
    monkeypatch.setattr(TableClaim, "check", lambda self: None)
    with pytest.raises(mr.OutputError, match="may no longer write"):
        old.commit(outcome)
    assert lake.rows() == ordered(OLD + NEW)


def test_a_new_epoch_resumes_the_staged_files(any_lake):
    old, outcome = staged(any_lake, NEW, "append", "same")
    old.save_checkpoint(b"state")
    new, _ = staged(any_lake, rows([7]), "append", "same")
    assert new.checkpoint == b"state" and new.epoch > old.epoch
    new.commit(outcome)
    assert any_lake.rows() == ordered(NEW) and any_lake.staged() == []


def race(lake, *writers):
    barrier = killing.CONTEXT.Barrier(len(writers))
    started = [killing.start(killing.run_together, lake, *each, barrier) for each in writers]
    for process in started:
        process.join()
    return [process.exitcode for process in started]


@pytest.mark.parametrize("exists", [False, True])
def test_appends_at_once_lose_nothing(any_lake, exists):
    if exists:
        fill(any_lake)
    assert race(any_lake, (rows([7]), "append", {}), (rows([8]), "append", {})) == [0, 0]
    assert any_lake.rows() == ordered(OLD * exists + rows([7, 8]))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["error", "overwrite", "overwrite_partitions", "merge"])
def test_other_modes_at_once_lose_nothing(any_lake, mode):
    fill(any_lake, mode)
    options = MODES[mode][0]
    one, other = rows([1, 7], "a", 1), rows([2, 7], "b", 2)
    codes = race(any_lake, (one, mode, options), (other, mode, options))
    found = any_lake.rows()
    if mode == "merge":
        assert codes == [0, 0]
        assert found in [ordered([one[0], other[0], OLD[2], last[1]]) for last in (one, other)]
    elif mode == "overwrite_partitions":
        assert codes == [0, 0] and found == ordered(one + other)
    else:
        assert sorted(codes) == [0, 1] and found == ordered([one, other][codes.index(0)])


def meanwhile(action, counters):
    action()
    return True


@pytest.mark.parametrize(
    ("mode", "day", "conflicts"),
    [
        ("overwrite", "z", True),
        ("overwrite_partitions", "a", True),
        ("overwrite_partitions", "z", False),
        ("append", "a", False),
        ("merge", "a", False),
    ],
)
def test_another_tools_append_is_kept_or_is_a_conflict(lake, mode, day, conflicts):
    options, expected = MODES[mode]
    fill(lake)
    theirs = rows([9], day)
    gate = partial(meanwhile, partial(lake.append, pa.Table.from_pylist(theirs)))
    if conflicts:
        with pytest.raises(mr.OutputError, match="another writer has changed the rows"):
            lake.run(NEW, mode, require=gate, **options)
    else:
        lake.run(NEW, mode, require=gate, **options)
    assert lake.rows() == ordered((OLD if conflicts else expected) + theirs)
    assert lake.staged() == []


def test_a_merge_does_not_bring_back_rows_that_were_deleted_since_it_read_them(lake):
    fill(lake)
    gate = partial(meanwhile, partial(lake.delete, "id = 1"))
    with pytest.raises(mr.OutputError, match="another writer has changed the rows"):
        lake.write(lake.read().map(increased), "merge", key="id", require=gate).run(local=True)
    assert lake.rows() == ordered(OLD[1:])


def test_a_change_of_columns_during_the_job_is_a_conflict(lake):
    fill(lake)
    with pytest.raises(mr.OutputError, match="another writer has changed the columns"):
        lake.run(NEW, "append", require=partial(meanwhile, partial(lake.add_column, "note")))


def test_together_publishes_all_or_none_and_a_retry_finishes(delta, tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    iceberg = FORMATS["iceberg"](tmp_path / "other")

    def job(given):
        source = mr.from_items(given, splits=2)
        return mr.together(
            log=delta.write(source, "append"),
            latest=iceberg.write(source, "merge", key="id"),
            copy=source.write_jsonl(tmp_path / "copy"),
        )

    with pytest.raises(mr.OutputError, match="several rows to merge"):
        job(rows([1, 1])).run(local=True)
    assert visible(delta) is visible(iceberg) is None

    def fail_for_iceberg(self, outcome, commit=TableCommitter.commit):
        if self.destination.table.format == "iceberg":
            raise mr.OutputError("the catalog is down")
        return commit(self, outcome)

    with monkeypatch.context() as patch, pytest.raises(mr.OutputError, match="catalog is down"):
        patch.setattr(TableCommitter, "commit", fail_for_iceberg)
        job(NEW).run(local=True, job_id="night")
    result = job(NEW).run(local=True, job_id="night")
    assert delta.rows() == iceberg.rows() == ordered(NEW)
    assert delta.commits() == iceberg.commits() == 1 and result.outputs["copy"].files
    with pytest.raises(mr.OutputError, match="give each output"):
        source = mr.from_items(NEW)
        mr.together(a=delta.write(source, "append"), b=delta.write(source, "append")).explain()
