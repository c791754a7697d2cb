import pickle

import pytest
from msgspec.structs import replace

from mr_dag.master import history, lineage
from mr_dag.protocol import events as m
from mr_dag.protocol.reports import Failure
from mr_dag.protocol.specs import SplitSpec
from tests.master.script import Script, maps, reduces


def test_a_job_runs_to_its_commit_without_a_tick():
    s = Script("a b")
    s.submit(maps(3), reduces(2), commits=True)
    s.finish(0)
    assert [launch.reads for launch in s.running] == [
        (m.InputRange(0, 3, maps=(0, 3), partitions=(n, n + 1)),) for n in (0, 1)
    ]
    s.win(s.running[1], result=b"one")
    s.win(result=b"zero")
    assert s.status().state == "committing"
    assert s.master.outcome("j").results == (b"zero", b"one")
    published = (m.PublishedOutput(("part",)),)
    assert s.end_commit_action(files=published) == [m.JobEnded("j"), m.DropScratch("j", 1)]
    assert (s.status().state, s.master.outcome("j").files) == ("succeeded", ("part",))


@pytest.mark.parametrize(
    "stages", [[maps(0)], [maps(0), reduces(2)], [maps(2), reduces(0)], [maps(0), reduces(0)]]
)
def test_stages_may_have_no_tasks(stages):
    s = Script("a")
    s.submit(*stages)
    s.finish()
    assert s.status().state == "succeeded"
    assert len(s.master.outcome("j").results) == stages[-1].tasks


def test_late_and_repeated_reports_change_nothing():
    s = Script("a b")
    s.submit(maps(2), reduces(1))
    first = s.running[0]
    s.win(first, counters={"n": 1})
    before = s.status()
    assert s.win(first, counters={"n": 5}, digest=9) == s.fail(first, "fatal") == []
    assert s.status() == before


def test_large_splits_start_first():
    s = Script("a")
    s.submit(maps([SplitSpec(100), SplitSpec(101), SplitSpec(9000)]))
    s.finish()
    assert s.launched(0) == [2, 0, 1]


def test_a_few_tasks_spread_over_the_workers():
    s = Script("a b c", slots=4)
    s.submit(maps(3))
    assert {launch.worker for launch in s.running} == {"a", "b", "c"}


def test_jobs_share_the_slots_evenly():
    s = Script("a", slots=6)
    for job in "xyz":
        s.submit(maps(50), job=job)
    for _ in range(12):
        s.win()
    assert sorted(launch.attempt.job for launch in s.running) == list("xxyyzz")


def test_jobs_take_turns_on_one_slot():
    s = Script("a")
    s.submit(maps(3), job="x")
    s.submit(maps(3), job="y")
    s.finish()
    assert "".join(launch.attempt.job for launch in s.given(m.Launch)) == "xyxyxy"


def test_backlog_and_needed_workers():
    s = Script()
    s.submit(maps(3), reduces(1))
    assert s.master.backlog() == 3
    for worker in ("a", "a2", "b", "c"):
        s.join(worker)
    assert (s.master.backlog(), s.master.needed_workers()) == (0, {"a", "a2", "b"})
    s.win(s.at("a"))
    s.win(s.at("a2"))
    assert s.master.needed_workers() == {"a", "b"}
    s.finish()
    assert s.master.needed_workers() == set()


def test_retained_output_stays_until_it_is_released():
    s = Script("a", history=1)
    s.submit(maps(1), retain=True)
    s.finish(result=b"kept")
    for job in "xy":
        s.submit(maps(0), job=job)
    assert m.DropScratch("j", 1) not in s.commands
    assert s.master.needed_workers() == {"a"}
    assert s.tell(m.JobReleased, "j") == [m.DropScratch("j", 1)]
    assert s.master.outcome("j").results == ()


def test_history_is_bounded():
    s = Script("a", history=2)
    for job in "wxyz":
        s.submit(maps(0), job=job)
    assert s.given(m.JobForgotten) == [m.JobForgotten("w"), m.JobForgotten("x")]
    assert [status.id for status in s.master.jobs(s.now)] == ["y", "z"]
    assert s.status("w") is None


def test_successes_do_not_push_a_failure_out_of_the_history():
    s = Script("a", history=2)
    s.submit(maps(1))
    s.fail(cause="fatal")
    for job in "wxyz":
        s.submit(maps(0), job=job)
    assert {status.id for status in s.master.jobs(s.now)} == {"j", "y", "z"}


def test_a_job_that_does_not_succeed_keeps_no_records():
    s = Script("a")
    s.submit(maps(2, durable=True))
    s.win(result=b"gathered")
    s.fail(cause="fatal")
    assert s.status().state == "failed"
    assert b"gathered" not in pickle.dumps(s.master)


def test_the_history_keeps_only_the_latest_jobs_tasks(monkeypatch):
    monkeypatch.setattr(history, "MOST_TASKS", 5)
    s = Script("a")
    for job in ("retained", "old", "new"):
        s.submit(maps(3), job=job, retain=job == "retained")
        s.finish(result=b"records", counters={"n": 1})
    status, outcome = s.status("old"), s.master.outcome("old")
    assert len(status.attempts) == 3
    s.wait(history.GRACE)
    s.submit(maps(0))
    assert s.status("old") == replace(status, now=s.now, attempts=())
    assert s.master.outcome("old") == outcome
    assert len(s.status("new").attempts) == len(s.master.outputs("retained", 0)) == 3
    assert pickle.dumps(s.master._history.jobs["old"]).count(b"Task") == 0
    s.tell(m.JobReleased, "old")
    assert s.master.outcome("old") == replace(outcome, results=())


def test_the_same_epoch_attaches_and_a_later_one_takes_over():
    s = Script("a", slots=2)
    s.submit(maps(1), commits=True)
    old = s.running[0]
    assert s.submit(maps(1), commits=True) == []
    kill, launch = s.submit(maps(1), commits=True, epoch=2)
    assert (kill, launch.attempt.epoch) == (m.Kill(old.attempt, "a"), 2)
    assert s.win(old) == []
    assert s.status().stages[0].completed == 0


def test_a_deadline_cancels():
    s = Script("a")
    s.submit(maps(1), deadline=5)
    s.wait(4.75)
    assert s.status().state == "running"
    s.wait(0.25)
    assert (s.status().state, s.status().failure.error) == ("cancelled", "JobCancelled")
    assert not s.running


def test_a_lease_cancels_unless_it_is_renewed():
    s = Script("a")
    s.submit(maps(1), lease=5)
    s.wait(4)
    s.tell(m.LeaseRenewed, "j")
    s.wait(4)
    assert s.status().state == "running"
    s.wait(1)
    assert "lease" in s.status().failure.message


def test_the_driver_can_fail_a_job():
    s = Script("a")
    s.submit(maps(1))
    failure = Failure("fatal", "ClusterError", "a hook raised")
    s.tell(m.JobFailed, "j", failure)
    assert (s.status().state, s.status().failure) == ("failed", failure)


def test_a_bug_in_the_master_fails_only_the_job_it_touched(monkeypatch):
    s = Script("a b")
    s.submit(maps(1))
    s.submit(maps(1), job="other")
    with monkeypatch.context() as patch:
        patch.setattr(lineage, "count", lambda *_: 1 / 0)
        assert m.JobEnded("j") in s.win()
    assert "ZeroDivisionError" in s.status().failure.traceback
    s.finish()
    assert s.status("other").state == "succeeded"


def test_a_malformed_plan_fails_its_job():
    s = Script("a")
    assert m.JobEnded("j") in s.submit(reduces(1, (5, "shuffle")))
    assert "not earlier" in s.status().failure.message
