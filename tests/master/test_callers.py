import math

from mr_dag.protocol import events as m
from tests.master.script import Script, maps


def tied(grace, **options):
    s = Script("a")
    s.submit(maps(1, durable=not options.get("retain")), **options)
    s.tell(m.CallerJoined, "j", "ann", grace)
    return s


def test_a_job_is_cancelled_when_its_last_caller_leaves():
    s = tied(0)
    s.tell(m.CallerJoined, "j", "bob", 0)
    s.tell(m.CallerLeft, "ann")
    s.tell(m.CallerLeft, "a stranger")
    assert s.status().state == "running"
    s.tell(m.CallerLeft, "bob")
    assert s.status().state == "cancelled"


def test_the_commit_waits_for_a_caller_to_come_back():
    s = tied(10, commits=True)
    s.tell(m.CallerLeft, "ann")
    s.win()
    s.wait(9)
    assert s.commits() == []
    s.tell(m.CallerJoined, "j", "bob", 10)
    s.end_commit_action()
    assert s.status().state == "succeeded"


def test_a_finished_job_whose_caller_stays_away_is_never_committed():
    s = tied(10, commits=True)
    s.tell(m.CallerLeft, "ann")
    s.win()
    s.wait(10)
    s.end_commit_action()
    assert (s.commits(), s.status().state) == ([], "cancelled")


def test_records_are_released_when_their_caller_leaves():
    s = tied(0)
    s.win(result=b"records")
    assert s.master.outcome("j").results == (b"records",)
    s.tell(m.CallerLeft, "ann")
    assert s.master.outcome("j").results == ()


def test_a_job_that_ends_with_no_caller_keeps_no_worker():
    s = tied(math.inf, retain=True)
    s.tell(m.CallerLeft, "ann")
    s.wait(5)
    assert m.DropScratch("j", 1) in s.win()
    assert (s.status().state, s.master.needed_workers()) == ("succeeded", set())
