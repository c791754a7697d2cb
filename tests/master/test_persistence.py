"""Persisted jobs, their readers, and the loss of their parts."""

from collections import Counter
from itertools import pairwise
from unittest import mock

import pytest

from mr_dag.master import lineage
from mr_dag.master.persistence import PersistedJobs
from mr_dag.protocol import events as m
from mr_dag.protocol.specs import Dependency, OutputSpec, StageSpec
from tests.master.script import Script, maps, reduces
from tests.master.simulator.invariants import Violation
from tests.master.simulator.persisting import PersistingWorld


def mirror(job):
    return StageSpec("persisted", "map", 2, persisted=job)


def persist(script, job, source=None):
    stages = [mirror(source), reduces(2, (0, "narrow"), durable=False)] if source else [maps(2)]
    script.submit(*stages, job=job, retain=True, persist=True)
    script.finish()


def replicate(script, job, source):
    copy = StageSpec("replicate", "map", 2, (Dependency(1, "narrow"),), replica=True)
    stages = mirror(source), reduces(2, (0, "narrow"), durable=False), copy
    outputs = OutputSpec(stage=1), OutputSpec(stage=2)
    script.submit(*stages, job=job, retain=True, persist=True, outputs=outputs)
    script.finish()


def read(script, source, job="j"):
    script.submit(mirror(source), reduces(2, (0, "narrow")), job=job)


def lose(script, host):
    script.leave(host)
    script.wait(1)


def running(script):
    return sorted((each.attempt.job, each.attempt.task) for each in script.running)


def dropped(script):
    return [drop.job for drop in script.given(m.DropScratch)]


@pytest.fixture
def script():
    script = Script("a b", restart_wait=0.5, history=2)
    persist(script, "p")
    return script


def test_a_reader_runs_beside_its_parts(script):
    hosts = {each.attempt.task: each.worker for each in script.given(m.Launch)}
    script.join("c")
    read(script, "p")
    assert script.placed() == [(1, 0, hosts[0]), (1, 1, hosts[1])]


def test_only_the_lost_part_is_made_again_and_only_once(script):
    (part,) = [each.attempt.task for each in script.given(m.Launch) if each.worker == "b"]
    lose(script, "b")
    assert not script.running
    read(script, "p")
    read(script, "p", "k")
    script.finish()
    read(script, "p", "l")
    script.finish()
    assert script.launched(0)[2:] == [part]
    assert script.status("l").state == "succeeded"


def test_a_part_that_cannot_be_fetched_is_made_again(script):
    read(script, "p")
    launch = script.running[0]
    missing = next(
        o for o in script.master.outputs("j", 0) if o.attempt.task == launch.attempt.task
    )
    script.fail(launch, "fetch", missing=missing)
    assert ("p", launch.attempt.task) in running(script)
    script.finish()
    assert script.status().state == "succeeded"


@pytest.mark.parametrize("digest", [0, 1])
def test_a_changed_part_takes_with_it_what_other_jobs_made_of_it(script, digest):
    persist(script, "q", "p")
    script.submit(mirror("p"), mirror("q"), reduces(2, (0, "shuffle"), (1, "shuffle")))
    script.win()
    script.fail(cause="fetch", missing=script.master.outputs("j", 0)[0])
    before = len(script.given(m.Launch))
    script.win(digest=digest)
    script.finish()
    again = [each.attempt.job for each in script.given(m.Launch)[before:]]
    assert again == (["q", "j", "j"] if digest else ["j"])
    assert script.status().state == "succeeded"


def test_a_failure_to_make_a_part_fails_the_reader_and_the_next_may_try(script):
    lose(script, "b")
    read(script, "p")
    script.fail(cause="fatal", error="InputError", message="changed")
    assert script.status().failure.message == "changed"
    read(script, "p", "k")
    script.finish()
    assert script.status("k").state == "succeeded"


def test_a_part_is_not_made_again_from_another_side_file(script):
    script.submit(maps(2), job="q", retain=True, persist=True)
    script.finish(side_files={"/rates": "old"})
    lose(script, "b")
    # The second time, the slot has nothing new to report.
    for job, side_files in (("j", {"/rates": "new"}), ("k", {})):
        read(script, "q", job)
        script.finish(side_files=side_files)
        assert "/rates has changed" in script.status(job).failure.message


def test_cancelling_a_persisted_job_does_not_stop_its_readers(script):
    lose(script, "b")
    read(script, "p")
    script.tell(m.JobCancelRequested, "p")
    script.finish()
    assert script.status().state == "succeeded"


def test_nothing_is_made_for_a_cancelled_reader(script):
    lose(script, "b")
    read(script, "p")
    script.tell(m.JobCancelRequested, "j")
    assert not script.running


def test_a_running_reader_keeps_the_parts_of_a_dead_client(script):
    script.tell(m.CallerJoined, "p", "client", 0.0)
    read(script, "p")
    lose(script, "b")
    script.tell(m.CallerLeft, "client")
    assert not dropped(script)
    script.finish()
    assert script.status().state == "succeeded"
    assert sorted(dropped(script)) == ["j", "p"]
    read(script, "p", "k")
    assert "does not have" in script.status("k").failure.message


def test_a_long_chain_holds_one_round_of_files_and_goes_with_its_last(script):
    names = ["p", *map(str, range(1100))]
    for source, job in pairwise(names):
        persist(script, job, source)
        script.tell(m.JobReleased, source)
    assert dropped(script) == names[:-1]
    script.tell(m.JobReleased, names[-1])
    assert len(script.master.jobs(script.now)) == 2


@pytest.mark.parametrize("host", "ab")
def test_a_replicated_job_drops_its_lineage_and_survives_either_host(script, host):
    replicate(script, "q", "p")
    script.tell(m.JobReleased, "p")
    assert script.given(m.DropScratch) == [m.DropScratch("p", 1)]
    lose(script, host)
    read(script, "q")
    assert running(script) == [("j", mock.ANY)]
    script.finish()
    assert script.status().state == "succeeded"


def test_the_loss_of_both_copies_is_an_error(script):
    replicate(script, "q", "p")
    script.join("c")
    lose(script, "a")
    lose(script, "b")
    read(script, "q")
    assert "Both are lost" in script.status().failure.message


@pytest.mark.parametrize(("digest", "state"), [(0, "succeeded"), (1, "failed")])
def test_a_replicated_job_is_not_read_beside_another_version_of_its_source(script, digest, state):
    replicate(script, "q", "p")
    lose(script, "b")
    script.submit(mirror("p"), mirror("q"), reduces(2, (0, "shuffle"), (1, "shuffle")))
    script.finish(digest=digest)
    assert script.status().state == state


def test_the_invariants_hold_in_the_simulator():
    seen = sum((PersistingWorld(seed).run() for seed in range(150)), Counter())
    assert min(seen["parts made again"], seen["files dropped, lineage kept"]) > 100
    assert seen["jobs succeeded"] > 5 * seen["jobs failed"]


@pytest.mark.parametrize(
    ("owner", "name", "invariant"),
    [
        (lineage, "invalidate_readers", "all read one version of an output"),
        (PersistedJobs, "_free", "every job is freed"),
    ],
)
def test_a_broken_master_is_caught(monkeypatch, owner, name, invariant):
    monkeypatch.setattr(owner, name, lambda *_: None)
    with pytest.raises(Violation, match=invariant):
        for seed in range(150):
            PersistingWorld(seed).run()
