import bisect

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from mr_dag.protocol import events as m
from mr_dag.protocol.calls import Grant, PermitRequest
from tests.master.script import Script, maps
from tests.master.test_backups import backups, play


@given(st.lists(st.tuples(st.sampled_from([0, 0.003, 0.2, 5]), st.integers(1, 500)), min_size=40))
def test_no_second_is_given_more_calls_than_the_rate(requests):
    s = Script("a")
    s.submit(maps(1))
    times = []
    for pause, count in requests:
        s.now += pause
        grant = s.master.permits(PermitRequest("j", 0, 100, count), s.now)
        assert grant.delay >= 0
        assert 1 <= grant.calls <= count
        times += [s.now + grant.delay + number / 100 for number in range(grant.calls)]
    assert all(bisect.bisect(times, time + 0.999) - n <= 100 for n, time in enumerate(times))


def test_each_step_of_each_running_job_has_its_own_rate():
    s = Script("a")
    s.submit(maps(1))
    s.submit(maps(1), job="k")
    requests = [PermitRequest(job, step, 1, 1) for job, step in (("j", 0), ("j", 1), ("k", 0))]
    for delay in (0, 1):
        assert [s.master.permits(each, s.now) for each in requests] == [Grant(delay, 1)] * 3
    s.tell(m.JobCancelRequested, "k")
    assert s.master.permits(requests[2], s.now) is None


def test_only_a_stage_without_a_rate_gets_backups():
    for limited in (False, True):
        s = Script("a b c d")
        s.submit(replace(maps(4, durable=True), rate_limited=limited))
        play(s, lambda launch: 20 if launch.worker == "d" else 2)
        assert bool(backups(s)) != limited
