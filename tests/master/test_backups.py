import random

import pytest

from mr_dag.protocol import events as m
from mr_dag.protocol.reports import Progress
from mr_dag.protocol.specs import SplitSpec
from tests.master.script import Script, maps, reduces


def play(s, seconds, size=lambda launch: 100):
    """Run a job in which each attempt takes ``seconds(launch)``. Returns its time and its work."""
    begun, starts, work = s.now, {}, 0.0

    def progress(launch):
        done = int(size(launch) * (s.now - starts[launch]) / seconds(launch))
        return Progress(done, size(launch), done)

    while not s.status().done:
        starts = dict.fromkeys(s.running, s.now) | starts
        work += len(s.running) / 4
        s.wait(0.25, progress)
        for launch in list(s.running):
            spent = s.now - starts.get(launch, s.now)
            if spent >= seconds(launch) and launch in s.running:
                s.win(launch, spent, input_bytes=size(launch))
        for kill in s.given(m.Kill):
            s.fail(kill, "killed")
    return s.now - begun, work


def backups(s):
    return [attempt for attempt in s.status().attempts if attempt.backup]


@pytest.mark.parametrize("tasks", [4, 16])
def test_backups_halve_a_job_with_a_slow_worker_in_both_phases(tasks):
    times = {}
    for enabled in (False, True):
        s = Script("a b c d")
        s.submit(maps(tasks), reduces(4), backups=enabled)
        times[enabled], _ = play(s, lambda launch: 20 if launch.worker == "d" else 2)
    assert times[True] < times[False] / 2
    assert [(a.phase, a.outcome) for a in backups(s)] == [("map", "won"), ("reduce", "won")]
    assert {a.outcome for a in s.status().attempts if a.worker == "d"} == {"killed"}


def test_a_large_split_or_a_hot_key_is_no_straggler():
    def size(launch):
        return 100 if launch.attempt.task else 2000

    s = Script("a b c d")
    s.submit(maps([SplitSpec(2000), *[SplitSpec(100)] * 3]), reduces(4))
    play(s, lambda launch: size(launch) / 100, size)
    assert backups(s) == []


def test_a_healthy_cluster_does_under_three_percent_more_work():
    work = {False: 0, True: 0}
    for seed in range(5):
        rng = random.Random(seed)
        times = [[5 * rng.lognormvariate(0, 0.25) for _ in range(24)] for _ in range(2)]
        for enabled in work:
            s = Script("a b c d", slots=2)
            s.submit(maps(24), reduces(8), backups=enabled)
            work[enabled] += play(s, lambda e, t=times: t[e.attempt.stage][e.attempt.task])[1]
    assert work[True] < 1.03 * work[False]


def test_a_backup_goes_to_another_host():
    s = Script("a b a2")
    s.submit(maps(2))
    s.win(s.at("b"))
    s.wait(3, lambda launch: Progress(1, 100))
    assert s.placed() == [(0, 0, "a"), (0, 0, "b")]


def test_a_lone_worker_backs_up_its_own_attempts():
    s = Script("a", slots=2)
    s.submit(maps(2))
    s.win()
    s.wait(3, lambda launch: Progress(0, 100))
    assert s.placed() == [(0, 1, "a"), (0, 1, "a")]


@pytest.mark.parametrize("progress", [None, Progress(100, 100)], ids=["unstarted", "at its end"])
def test_an_attempt_that_stands_still_is_backed_up(progress):
    s = Script("a b")
    s.submit(maps(2))
    s.win(s.at("a"))
    s.wait(5, lambda launch: progress)
    assert len(backups(s)) == 1


def test_backups_are_capped_and_the_slowest_go_first():
    s = Script("a b", slots=20)
    s.submit(maps(20))
    s.win(s.running[-1], seconds=0.1)
    s.wait(5, lambda launch: Progress(int((s.now - 1000) * (1 + launch.attempt.task)), 200))
    assert sorted(attempt.task for attempt in backups(s)) == [0, 1, 2, 3]


def test_a_failed_backup_does_not_fail_a_task_that_is_still_running():
    s = Script("a b")
    s.submit(maps(2), max_attempts=1)
    s.win(s.at("a"))
    s.wait(3, lambda launch: Progress(0, 100))
    s.fail(s.at("a"))
    s.win(s.at("b"))
    assert s.status().state == "succeeded"
