import pytest

from mr_dag.protocol.reports import Skipped
from tests.master.script import Script, maps, reduces

BAD = Skipped("a.jsonl", "line 3", "a.jsonl, line 3: not JSON", "{", "InputError")


def test_records_that_crash_twice_are_skipped_without_using_up_the_attempts():
    s = Script("a")
    s.submit(maps(1), max_bad_records=9, max_attempts=1)
    assert not s.running[0].watch
    s.fail(cause="crash")
    for count, position in enumerate(range(10, 60, 10)):
        for _ in range(2):
            assert (s.running[0].watch, len(s.running[0].crashed)) == (True, count)
            s.fail(cause="crash", position=position)
    assert s.running[0].crashed == (10, 20, 30, 40, 50)


def test_by_default_a_last_attempt_is_left_to_name_the_record():
    s = Script("a")
    s.submit(maps(1))
    for position in (None, 7, 7):
        s.fail(cause="crash", position=position)
    assert s.running[0].crashed == (7,)


@pytest.mark.parametrize(("cause", "step"), [("crash", 1), ("memory", 0), ("io", 0)])
def test_other_failures_convict_no_record(cause, step):
    s = Script("a")
    s.submit(maps(1), max_bad_records=9)
    for count in range(6):
        if s.running:
            assert s.running[0].crashed == ()
            s.fail(cause=cause, position=count * step)
    assert s.status().state == "failed"


def test_the_count_is_for_the_whole_job():
    s = Script("a")
    s.submit(maps(5), max_bad_records=2)
    s.finish(counters={"mr.skipped": 1}, skipped=(BAD,))
    assert s.launched(0) == [0, 1, 2]
    assert s.status().failure.error == "InputError"
    assert "a.jsonl, line 3: not JSON" in s.status().failure.message


@pytest.mark.parametrize(("share", "state"), [(0.03, "succeeded"), (0.029, "failed")])
def test_a_fraction_is_judged_against_all_the_input(share, state):
    s = Script("a")
    s.submit(maps(2), reduces(1), max_bad_records=share)
    s.win(counters={"mr.skipped": 3, "mr.input.records": 3}, skipped=(BAD,) * 3)
    s.win(counters={"mr.input.records": 97})
    s.finish()
    assert (s.status().state, s.master.outcome("j").skipped) == (state, (BAD,) * 3)
