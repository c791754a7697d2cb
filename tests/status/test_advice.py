import pytest

from mr_dag.protocol.status import HotKey
from mr_dag.status.advice import advise
from tests.status.statuses import job, stage


def with_keys(records, *counts, state="succeeded"):
    hot = tuple(HotKey(f"'k{index}'", count) for index, count in enumerate(counts))
    return job(state, stages=(stage(), stage("reduce", hot_keys=hot, keyed_values=records)))


def uncombined(records, keys, written, maps=4):
    names = ("records", "keys", "output_bytes")
    figures = zip(names, (records, keys, written), strict=True)
    counters = {f"mr.reduce.uncombined_{name}": value for name, value in figures}
    return job(stages=(stage("map", maps), stage("reduce")), counters=counters)


def joined(*figures):
    names = ("left_records", "right_records", "matched_left", "matched_right")
    return job(counters={f"mr.join.{n}": v for n, v in zip(names, figures, strict=False)})


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (with_keys(10_000, 100, 9_000), "'k1' had 90% of the values"),
        (with_keys(10_000, 10_000), "'k0' had 100% of the values"),
        (uncombined(100_000, 50, 600), "100,000 values crossed it for 50 keys"),
        (joined(5_000, 300, 2, 1), "2 of 5,000 left records found a partner among 300"),
    ],
)
def test_a_finding_is_one_line_with_its_figures(status, words):
    (line,) = advise(status)
    assert words in line
    assert "\n" not in line


QUIET = {
    "three even keys": with_keys(9_000, 3_000, 3_000, 3_000),
    "natural language": with_keys(600_000, 30_000, 9_000),
    "a tiny job": with_keys(10, 9, 1),
    "a job that has not finished": with_keys(10_000, 9_000, state="running"),
    "mostly distinct keys": uncombined(100_000, 60_000, 600),
    "a reducer that lists its values": uncombined(100_000, 50, 900_000),
    "each key once in each map task": uncombined(100_000, 1_000, 600, maps=100),
    "a small table that selects": joined(1_000_000, 10, 50, 10),
    "a broadcast table that selects": joined(1_000_000, 10, 50),
    "a join with an empty side": joined(1_000, 0, 0, 0),
}


@pytest.mark.parametrize("case", QUIET)
def test_no_advice_for(case):
    assert advise(QUIET[case]) == []
