import zlib

import pytest
from msgspec import msgpack

from mr_dag.protocol import events as m
from tests.master.script import Script, maps, reduces

STAGES = maps(2), reduces(2)


@pytest.fixture
def saved():
    """Both maps are done, on the hosts a and b, and so is reducer 0."""
    s = Script("a b")
    s.submit(*STAGES)
    s.finish(0, counters={"n": 1}, log="a secret")
    s.win(min(s.running, key=lambda launch: launch.attempt), result=b"old")
    return s.master.checkpoint("j")


def test_a_resumed_job_keeps_its_finished_work(saved):
    s = Script("a")
    s.submit(*STAGES, epoch=2, checkpoint=saved)
    s.wait(5)
    s.join("b")
    s.finish(result=b"new")
    assert [launch.attempt.epoch for launch in s.given(m.Launch)] == [2]
    assert {output.attempt.epoch for output in s.master.outputs("j", 0)} == {1}
    outcome = s.master.outcome("j")
    assert (outcome.results, outcome.counters) == ((b"old", b"new"), {"n": 2})


def test_stores_are_awaited_from_when_the_first_worker_joins(saved):
    s = Script()
    s.submit(*STAGES, epoch=2, checkpoint=saved)
    s.wait(30)
    s.join("a")
    s.wait(5)
    s.join("b")
    assert (s.launched(0), s.launched(1)) == ([], [1])


@pytest.mark.parametrize(("digest", "first"), [(0, b"old"), (1, b"new")])
def test_map_output_that_did_not_survive_is_made_again_and_compared(saved, digest, first):
    s = Script("a")
    s.submit(*STAGES, epoch=2, checkpoint=saved)
    s.wait(10)
    s.finish(digest=digest, result=b"new")
    assert (s.launched(0), s.master.outcome("j").results) == ([1], (first, b"new"))


@pytest.mark.parametrize(("digest", "first"), [(0, b"old"), (1, b"new")])
def test_version_1_keeps_its_reducers_unless_the_maps_now_partition_differently(
    saved, digest, first
):
    s = Script("a b")
    s.submit(*STAGES, epoch=2, checkpoint=saved.replace(b"checkpoint 2", b"checkpoint 1"))
    s.finish(digest=digest, result=b"new")
    assert (sorted(s.launched(0)), s.master.outcome("j").results) == ([0, 1], (first, b"new"))


@pytest.mark.parametrize(
    ("spoil", "fingerprint"),
    [
        (bytes, "other code"),
        (lambda data: data[:-1], "f"),
        (lambda data: data.replace(b"old", b"odd"), "f"),
        (lambda data: data.replace(b"checkpoint 2", b"checkpoint 3"), "f"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_ignored(saved, spoil, fingerprint):
    s = Script("a b")
    s.submit(*STAGES, epoch=2, checkpoint=spoil(saved), fingerprint=fingerprint)
    s.finish()
    assert (len(s.given(m.Launch)), s.status().state) == (4, "succeeded")


def test_what_tasks_print_stays_out_of_the_journal(saved):
    assert b"secret" not in saved


def test_counters_of_any_size_are_saved():
    counters = {"above": 2**64, "below": -(2**63) - 1, "vast": 10**5000, "small": 1, "half": 0.5}
    s = Script("a")
    s.submit(maps(2, durable=True))
    s.win(counters=counters)
    resumed = Script("a")
    resumed.submit(maps(2, durable=True), epoch=2, checkpoint=s.master.checkpoint("j"))
    assert resumed.master.outcome("j").counters == counters


def test_an_entry_needs_no_field_for_large_counters():
    entry = [0, 0, {"type": "Success", "counters": {"n": 3}}, None, [["j", 1, 0, 0, 0], "a"]]
    body = msgpack.encode({"fingerprint": "f", "shape": [1], "entries": [entry]})
    data = b"mr_dag checkpoint 1\n" + zlib.crc32(body).to_bytes(4) + body
    s = Script()
    s.submit(maps(1, durable=True), checkpoint=data)
    assert (s.status().state, s.status().counters) == ("succeeded", {"n": 3})
