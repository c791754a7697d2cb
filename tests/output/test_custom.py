"""An old epoch cannot commit to a user's own sink."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass

import pytest

import mr_dag as mr
from mr_dag.output.base import SetupRequest
from mr_dag.output.custom import SinkDestination
from tests.output.driving import OneHost, stage


class Rows(list):
    write = list.extend

    def close(self):
        return list(self)


@dataclass
class Fenced(mr.Sink):
    file: str

    def run(self, statement, *values):
        with closing(sqlite3.connect(self.file, timeout=60, isolation_level=None)) as db:
            db.execute("create table if not exists epochs (job primary key, epoch)")
            db.execute("create table if not exists calls (what, epoch)")
            return db.execute(statement, values).fetchall()

    def claim_epoch(self, job_id, epoch):
        upsert = "on conflict do update set epoch = max(epoch, excluded.epoch) returning epoch"
        return self.run(f"insert into epochs values (?, ?) {upsert}", job_id, epoch)[0][0]

    def open(self, name):
        return Rows()

    def commit(self, job_id, results, epoch):
        self.run("insert into calls values (?, ?)", repr(results), epoch)

    def abort(self, job_id):
        self.run("insert into calls values ('abort', null)")


def set_up(sink, epoch):
    return SinkDestination(sink).set_up_job(SetupRequest("job", "", epoch, (), OneHost(), 1))


@pytest.mark.parametrize(("clock", "epoch"), [(20, 20), (5, 11)], ids=["later", "clock behind"])
def test_an_old_epoch_neither_stages_nor_commits_nor_aborts(tmp_path, clock, epoch):
    sink = Fenced(str(tmp_path / "db"))
    old = set_up(sink, 10)
    late = stage(old, [["old"]])
    new = set_up(sink, clock)
    for step in (lambda: old.commit(late), lambda: old.prepare(late), lambda: old.open(0, 1)):
        with pytest.raises(mr.OutputError, match="a later run has taken its place"):
            step()
    old.abort()
    new.commit(stage(new, [["new"]]))
    assert sink.run("select * from calls") == [("[['new']]", epoch)]


def test_a_job_that_is_overtaken_as_it_runs_fails(tmp_path, how):
    sink = Fenced(str(tmp_path / "db"))
    job_id = f"overtaken-{tmp_path.name}"

    def run_again(counters):
        return mr.from_items(["new"]).write(sink).run(local=True, job_id=job_id)

    with pytest.raises(mr.OutputError, match="a later run has taken its place"):
        mr.from_items(["old"]).write(sink, require=run_again).run(job_id=job_id, **how)
    assert sink.run("select what from calls") == [("[['new']]",)]


def test_a_claim_that_returns_no_epoch_is_refused_before_any_work(tmp_path):
    class Forgetful(Fenced):
        def claim_epoch(self, job_id, epoch):
            pass

    with pytest.raises(mr.OutputError, match="claim_epoch gave None"):
        mr.from_items([1]).write(Forgetful(str(tmp_path / "db"))).run(local=True)
