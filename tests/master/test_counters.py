import math

from hypothesis import given
from hypothesis import strategies as st

from mr_dag.master.counters import Totals
from mr_dag.protocol.reports import Progress
from tests.master.script import Script, maps


@given(
    kept=st.lists(st.floats(-1e100, 1e100), min_size=1),
    replaced=st.lists(st.floats() | st.integers()),
)
def test_a_share_that_is_taken_back_leaves_no_trace(kept, replaced):
    totals = Totals()
    for value in replaced:
        totals.add({"x": value, "gone": value})
    for value in kept:
        totals.add({"x": value})
    for value in replaced:
        totals.add({"x": value, "gone": value}, -1)
    assert totals.read() == {"x": math.fsum(kept)}


def test_whole_numbers_stay_whole_and_floats_may_overflow():
    totals = Totals()
    for _ in range(4):
        totals.add({"n": 2**62 + 1, "x": 1e308})
    assert totals.read() == {"n": 2**64 + 4, "x": math.inf}


def test_live_counters_take_one_attempt_of_each_task():
    s = Script("a b")
    s.submit(maps(2))
    s.win(s.at("a"), counters={"mr.map.input_records": 10})
    s.wait(3, lambda launch: Progress(25, 100, 1, {"mr.map.input_records": 4}))
    assert len(s.running) == 2
    assert s.status().counters == {"mr.map.input_records": 14}
    stage = s.status().stages[0]
    assert (stage.running, stage.completed, stage.fraction) == (1, 1, 0.625)
    s.win(counters={"mr.map.input_records": 10})
    assert s.status().counters == {"mr.map.input_records": 20}
