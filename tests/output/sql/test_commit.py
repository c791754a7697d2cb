"""Each row once: through kills, retries, old epochs and other writers."""

import itertools
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mr_dag as mr
from mr_dag.output.sql import ledger
from mr_dag.output.sql.destination import SqlDestination
from tests.output.driving import attempt, claim, stage, write

MODES = ["error", "append", "overwrite", "merge"]


def table(db, mode="append"):
    return SqlDestination(("t",), db.uri, mode, ("k",) if mode == "merge" else ())


def rows(*keys, v="new"):
    return [{"k": k, "v": v} for k in keys]


def content(db):
    return db("select k, v from t order by k, v") if "t" in db.tables() else None


def keys(db):
    return [k for k, _ in content(db)]


def die_at(step, action):
    """Kill this process before the given one of the statements and batches that `action` sends."""
    from mr_dag.output.sql import staging
    from mr_dag.output.sql.sqlite import SqliteTable
    from mr_dag.storage.sql.postgres import Postgres
    from mr_dag.storage.sql.sqlite import Sqlite

    steps = itertools.count()

    def counted(function):
        def call(*arguments):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments)

        return call

    for owner, name in [(Postgres, "execute"), (Sqlite, "execute"), (staging, "fit")]:
        setattr(owner, name, counted(getattr(owner, name)))
    SqliteTable.drop_staging = counted(SqliteTable.drop_staging)
    action()


def was_killed(step, action):
    process = multiprocessing.get_context("fork").Process(target=die_at, args=(step, action))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def kill_at_every_step(db, mode, retry, stride=1):
    before = None if mode == "error" else [(0, "old"), (1, "old")]
    kept = {"append": [(0, "old"), (1, "old")], "merge": [(0, "old")]}.get(mode, [])
    after = sorted([*kept, (1, "new"), (2, "new"), (3, "new")])
    parts, seen = [rows(1, 2), rows(3)], []
    for step in itertools.count(0, stride):
        db("drop table if exists t")
        if before:
            db("create table t (k bigint, v text)", "insert into t values (0, 'old'), (1, 'old')")
        if mode == "append":  # The same job has run with other input, whose rows must go.
            write(table(db), rows(9), job_id=f"job{step}", fingerprint="earlier")
        committer = claim(table(db, mode), f"job{step}")
        attempt(committer, 0, rows(7, v="loser"), number=1)
        outcome = stage(committer, parts)
        killed = was_killed(step, lambda: committer.commit(outcome))  # noqa: B023
        seen.append(content(db) == after)
        assert seen[-1] or content(db) == ([*before, (9, "new")] if mode == "append" else before)
        if retry == "new epoch":
            committer = claim(table(db, mode), f"job{step}")
            assert bool(committer.committed) == seen[-1]
            outcome = outcome if committer.committed else stage(committer, parts)
        committer.commit(outcome)
        assert (content(db), db.tables()) == (after, ["t"])
        if not killed:
            break
    assert seen[0] is False and seen[-1] is True and len(seen) * stride > 10


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("retry", ["same epoch", "new epoch"])
@pytest.mark.parametrize("mode", MODES)
def test_a_kill_at_every_step_then_a_retry(db, mode, retry):
    kill_at_every_step(db, mode, retry)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_some_steps_then_a_retry(db):
    kill_at_every_step(db, "append", "new epoch", stride=6)


@pytest.mark.parametrize("mode", MODES)
def test_two_writers_at_once_lose_nothing(db, mode):
    barrier = threading.Barrier(2)
    own = {"a": rows(*range(0, 300), v="a"), "b": rows(*range(200, 500), v="b")}

    def run(name):
        barrier.wait()
        committer = claim(table(db, mode), name)
        outcome = stage(committer, [own[name]])
        barrier.wait()
        try:
            return committer.commit(outcome) and name
        except mr.OutputError as error:
            assert "exists" in str(error)
            return committer.abort()

    with ThreadPoolExecutor(2) as pool:
        done = [name for name in pool.map(run, own) if name]
    a, b = ([tuple(row.values()) for row in own[name]] for name in own)
    possible = {
        "error": [a if done == ["a"] else b],
        "append": [sorted(a + b)],
        "overwrite": [a, b],
        "merge": [a[:200] + b, a + b[100:]],
    }
    assert content(db) in possible[mode]
    assert (len(done), db.tables()) == (1 if mode == "error" else 2, ["t"])


@pytest.mark.parametrize("fingerprint", ["code", "other code"])
def test_an_old_epoch_cannot_commit_or_abort(db, fingerprint):
    old = claim(table(db), "job")
    late = stage(old, [rows(1)])
    new = claim(table(db), "job", fingerprint)
    outcome = stage(new, [rows(2)])
    for _ in range(2):
        for step in (lambda: old.commit(late), lambda: old.save_checkpoint(b"old")):
            with pytest.raises(mr.OutputError, match="a later run has taken its place"):
                step()
        assert old.abort() is None
        new.commit(outcome)
    assert new.abort()
    assert (keys(db), db.tables()) == ([2], ["t"])


def test_a_new_epoch_resumes_from_the_checkpoint(db):
    old = claim(table(db), "job", slots=7)
    outcome = stage(old, [rows(1)])
    old.save_checkpoint(b"task 0 is done")
    new = claim(table(db), "job", slots=7)
    assert (new.checkpoint, table(db).earlier_slots("job")) == (b"task 0 is done", 7)
    new.commit(outcome)
    assert keys(db) == [1]
    assert claim(table(db), "job", "other code").checkpoint is None


def append(db, job_id, *numbers):
    mr.from_items(rows(*numbers)).write_sql("t", db.uri, "append").run(local=True, job_id=job_id)
    return keys(db)


def test_a_job_id_counts_once_and_replaces_its_own_append(db):
    assert append(db, "monday", 1, 2) == [1, 2]
    assert append(db, "tuesday", 2, 3) == [1, 2, 2, 3]
    db("insert into t values (1, 'new')", "vacuum" if db.is_sqlite else "vacuum (full, freeze) t")
    assert append(db, "monday", 1, 2) == [1, 1, 2, 2, 3]
    assert append(db, "monday", 4) == [1, 2, 3, 4]
    assert append(db, "monday") == [1, 2, 3]
    assert append(db, "monday", 5) == [1, 2, 3, 5]
    write(table(db, "overwrite"), rows(0))
    assert append(db, "monday", 5) == [0, 5]
    db("drop table t")
    assert append(db, "monday", 5) == [5]


@pytest.mark.parametrize("change", ["update t set v = 'edited'", "delete from t"])
def test_an_append_that_has_changed_is_refused_not_doubled(db, change):
    append(db, "monday", 1, 2)
    db(f"{change} where k = 1")
    before = content(db)
    with pytest.raises(mr.OutputError, match="cannot be replaced"):
        append(db, "monday", 1, 2, 3)
    assert (content(db), db.tables()) == (before, ["t"])
    db("delete from t where k < 3", "insert into t values (0, '')")
    db("delete from _mr_dag_jobs where job_id = 'monday'")
    assert append(db, "monday", 1, 2, 3) == [0, 1, 2, 3]


@pytest.mark.parametrize("ending", ["", "without rowid"])
def test_sqlite_rows_that_have_no_run_of_numbers_are_not_replaced(sqlite, ending):
    sqlite(f"create table t (k integer primary key, v) {ending}", "insert into t values (5, '')")
    append(sqlite, "monday", 1, 9)
    with pytest.raises(mr.OutputError, match="cannot be replaced"):
        append(sqlite, "monday", 2)


def test_the_staging_of_an_abandoned_job_is_dropped(db, monkeypatch):
    abandoned = claim(table(db), "abandoned")
    outcome = stage(abandoned, [rows(1)])
    write(table(db), rows(2))
    assert len(db.tables()) == 2
    monkeypatch.setattr(ledger, "ABANDONED", -10)
    claim(table(db)).abort()
    with pytest.raises(mr.OutputError, match="aborted"):
        abandoned.commit(outcome)
    assert (keys(db), db.tables()) == ([2], ["t"])
