import pytest

from mr_dag.master import failures
from mr_dag.protocol import events as m
from mr_dag.protocol.reports import Failure, Progress
from tests.master.script import Script, maps, reduces


def reducing(workers="a b", tasks=2, **options):
    """A job whose maps are done, one worker after the other, and whose reducers are running."""
    s = Script(workers)
    s.submit(maps(tasks), reduces(2), backups=False, **options)
    s.finish(0, counters={"n": 1})
    return s


def fail_fetch(s, reader, scratch_id):
    latest = {output.attempt.task: output for output in s.master.outputs("j", 0)}
    missing = next(output for output in latest.values() if output.scratch_id == scratch_id)
    s.fail(s.at(reader), "fetch", "ClusterError", missing=missing)


@pytest.mark.parametrize("cause", ["user", "io", "disk", "crash", "memory", "timeout", "worker"])
def test_a_task_that_keeps_failing_ends_the_job_with_its_own_error(cause):
    s = Script("a")
    s.submit(maps(1), max_attempts=3)
    for _ in range(3):
        assert s.status().state == "running"
        s.fail(None, cause, "InputError", "why", traceback="where", record="0:0:7")
    assert s.status().failure == Failure(cause, "InputError", "why", "where", record="0:0:7")


def test_a_later_accident_does_not_hide_the_users_error():
    s = Script("a")
    s.submit(maps(1), max_attempts=2)
    s.fail(message="KeyError")
    s.fail(cause="io")
    assert s.status().failure.message == "KeyError"


def test_a_fatal_failure_is_not_retried_and_kills_the_rest():
    s = Script("a b")
    s.submit(maps(3))
    s.fail(cause="fatal")
    assert (s.status().state, s.running, s.launched(0)) == ("failed", [], [0, 1])


def test_a_retry_waits_for_another_host():
    s = Script("a b a2")
    s.submit(maps(2))
    s.fail(s.at("a"))
    assert s.placed() == [(0, 1, "b")]
    s.win()
    assert s.placed() == [(0, 0, "b")]


def test_a_lost_host_runs_its_maps_again_but_not_its_reduces():
    s = reducing(max_attempts=1)
    s.win(s.at("a"))
    s.leave("a")
    fail_fetch(s, "b", "a")
    s.wait(9.75)
    assert s.running == []
    s.wait(0.25)
    s.finish(counters={"n": 1})
    assert (s.launched(0), len(s.launched(1))) == ([0, 1, 0], 3)
    assert (s.status().state, s.status().counters) == ("succeeded", {"n": 3})
    assert s.status().attempts[0].outcome == "lost"
    assert [failure.worker for failure in s.status().failed_workers] == ["a"]


@pytest.mark.parametrize("back_first", [False, True])
def test_a_restarted_worker_keeps_its_maps(back_first):
    s = reducing()
    s.leave("a")
    if back_first:
        s.join("a2")
    fail_fetch(s, "b", "a")
    s.join("a2")
    s.finish()
    assert (s.status().state, s.launched(0)) == ("succeeded", [0, 1])


def test_output_that_nothing_needs_is_not_made_again():
    s = Script("a")
    s.submit(maps(1), reduces(1, durable=False), reduces(1, (1, "shuffle")), backups=False)
    s.join("b")
    s.win(counters={"n": 1})
    s.fail(s.at("a"))
    s.win(s.at("b"))
    s.leave("a")
    s.wait(11)
    s.finish()
    assert (s.launched(0), s.status().counters) == ([0], {"n": 1})
    assert s.status().stages[0].fraction == 1


def test_a_frozen_worker_is_given_up_at_the_deadline_and_may_come_back():
    s = Script("a b")
    s.submit(maps(3), reduces(1), backups=False, max_attempts=1)
    s.win(s.at("a"), counters={"n": 1})
    zombie = s.at("a")
    s.beating.remove("a")
    s.wait(14.75)
    assert s.master.scratch_workers("a") == ["a"]
    s.wait(0.25)
    assert (s.master.scratch_workers("a"), s.master.backlog()) == ([], 2)
    kill, launch = s.tell(m.Heartbeat, "a")
    assert (kill, launch.worker) == (m.Kill(zombie.attempt, "a"), "a")
    assert s.win(zombie, counters={"n": 100}) == []
    s.finish(0, counters={"n": 1})
    assert s.status().counters == {"n": 3}


def test_a_worker_that_comes_back_hears_of_the_jobs_that_ended():
    s = Script("a b")
    s.beating.remove("a")
    s.wait(6)
    s.submit(maps(2))
    assert s.placed() == [(0, 0, "b")]
    s.wait(10)
    s.finish()
    assert s.tell(m.Heartbeat, "a") == [m.DropScratch("j", 1)]


def test_a_stalled_master_blames_no_worker():
    s = reducing()
    s.now += 100
    assert s.tell(m.Tick) == []


def test_a_corrupt_file_costs_one_map_and_no_retry():
    s = reducing(tasks=6, max_attempts=1)
    fail_fetch(s, "b", "a")
    assert s.at("b").attempt.stage == 0, "the reducer's slot goes to the map"
    s.finish()
    assert (s.status().state, len(s.launched(0))) == ("succeeded", 7)


def test_a_second_missing_file_condemns_the_store():
    s = reducing(tasks=8)
    fail_fetch(s, "b", "a")
    s.finish(0)
    fail_fetch(s, "b", "a")
    assert s.status().stages[0].completed == 5


def test_a_store_that_never_serves_cannot_keep_a_job_going():
    s = Script("a")
    s.submit(maps(1), reduces(1))
    for _ in range(failures.MAX_UNCOUNTED_FAILURES):
        s.finish(0)
        fail_fetch(s, "a", "a")
    assert (s.status().state, s.status().failure.error) == ("failed", "ClusterError")


def test_a_task_that_brings_down_its_workers_cannot_keep_a_job_going():
    s = Script()
    s.submit(maps(1), max_attempts=1)
    for _ in range(failures.MAX_UNCOUNTED_FAILURES):
        assert s.status().state == "running"
        s.join("a")
        s.leave("a")
    assert "left the cluster" in s.status().failure.message


@pytest.mark.parametrize(("digest", "reducers"), [(0, 3), (1, 4)])
def test_readers_run_again_only_if_the_output_has_changed(digest, reducers):
    s = reducing()
    s.win(s.at("a"), counters={"rows": 1})
    fail_fetch(s, "b", "a")
    s.finish(0, digest=digest)
    s.finish(counters={"rows": 1})
    assert (len(s.launched(1)), s.status().counters["rows"]) == (reducers, 2)


def test_a_change_reaches_readers_of_readers():
    s = Script("a b")
    narrow, wide = (
        reduces(2, (0, "narrow"), durable=False),
        reduces(1, (1, "shuffle"), durable=False),
    )
    s.submit(maps(2), narrow, wide, reduces(2, (0, "shuffle"), (2, "shuffle")))
    for stage in range(3):
        s.finish(stage)
    bystander = s.at("a")
    fail_fetch(s, "b", "a")
    s.finish(0, digest=1)
    assert m.Kill(bystander.attempt, "a") in s.commands
    s.fail(bystander, "killed")
    s.finish()
    assert (sorted(s.launched(1)), s.launched(2)) == ([0, 0, 1], [0, 0])


def test_a_hung_attempt_is_killed_and_a_busy_one_is_not():
    s = Script("a b")
    s.submit(maps(2), task_timeout=5, max_attempts=1, backups=False)
    s.wait(20)  # Waiting behind other work on the worker is not hanging.
    s.wait(20, lambda launch: Progress(ticks=int(s.now)))
    assert s.status().state == "running"
    s.wait(6, lambda launch: Progress(ticks=int(s.now) * launch.attempt.task))
    assert s.status().failure.cause == "timeout"
    assert "task 0" in s.status().failure.message


def test_a_worker_that_fails_everything_is_excluded_for_a_while():
    s = Script("a b")
    s.submit(maps(20), backups=False)
    for _ in range(3):
        s.fail(s.at("a"))
    s.wait(9.75)
    assert [launch.worker for launch in s.running] == ["b"]
    assert [launch.worker for launch in s.submit(maps(1), job="other")] == ["a"]
    s.win(s.at("a"))
    s.wait(0.25)
    s.fail(s.at("a"))
    assert "excluded for 20 s" in s.status().failed_workers[-1].reason


def test_a_full_disk_excludes_at_once_but_never_the_last_worker():
    s = Script("a b")
    s.submit(maps(9), max_attempts=2)
    s.fail(s.at("a"), "disk")
    s.fail(s.at("b"), "disk")
    assert [launch.worker for launch in s.running] == ["b"]
    s.leave("b")
    assert [launch.worker for launch in s.running] == ["a"]
