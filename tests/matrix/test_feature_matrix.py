"""Every terminal call with every adapted plan, with and without `cache=`, on 1, 3 and 32 slots.

`make test` runs each pair of a terminal call and a plan once, and rotates the other two dimensions
so that it covers every pair of values. `make test-slow` runs the remaining combinations. To add a
feature, add a function to `plans.PLANS` or to `terminals.py`.
"""

from collections import Counter
from contextlib import ExitStack
from functools import cache
from itertools import combinations, product

import pytest

import mr_dag as mr
from mr_dag.plan import partitioning
from tests.cluster.processes import DaskProcesses
from tests.matrix import terminals
from tests.matrix.plans import PLANS, THRESHOLDS, make_case
from tests.matrix.terminals import TERMINALS

#: By the number of slots: the cluster's workers, and the threads of each.
CLUSTER_SHAPES = {1: (1, 1), 3: (3, 1), 32: (2, 16)}
SETTINGS = list(product(CLUSTER_SHAPES, (False, True)))


def list_combinations(is_quick):
    return [
        (slots, make_plan, run_terminal, is_cached)
        for setting_index, (slots, is_cached) in enumerate(SETTINGS)
        for plan_index, make_plan in enumerate(PLANS)
        for terminal_index, run_terminal in enumerate(TERMINALS)
        if ((plan_index + terminal_index) % len(SETTINGS) == setting_index) == is_quick
    ]


def make_parameter(combination, marks=()):
    slots, make_plan, run_terminal, is_cached = combination
    names = make_plan.__name__.removeprefix("make_"), run_terminal.__name__.removeprefix("run_")
    test_id = "-".join([f"{slots}_slots", *names, "cached" if is_cached else "uncached"])
    return pytest.param(*combination, id=test_id, marks=marks)


@pytest.fixture(scope="module")
def get_client(tmp_path_factory):
    """Returns the client of a cluster with that many slots, which starts at its first use."""
    with ExitStack() as stack:

        @cache
        def start_cluster(slots):
            directory = tmp_path_factory.mktemp("cluster")
            return stack.enter_context(DaskProcesses(directory, *CLUSTER_SHAPES[slots])).client

        yield start_cluster


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    for name, value in THRESHOLDS.items():
        monkeypatch.setattr(partitioning, name, value)


@pytest.fixture
def results(monkeypatch):
    """The `Result` of each job, which `collect` and the like do not return."""
    recorded, get_result = [], mr.JobHandle.result

    def record_result(handle, *arguments, **options):
        recorded.append(get_result(handle, *arguments, **options))
        return recorded[-1]

    monkeypatch.setattr(mr.JobHandle, "result", record_result)
    return recorded


def keeps_planned_tasks(case, run_terminal):
    """Whether the terminal call rules out the case's adaptation, as docs/adapting.md says."""
    if run_terminal in (terminals.run_persist, terminals.run_to_bag):
        return case.adaptation != "calls for"  # A join that feeds these is only resized.
    return run_terminal is terminals.run_write_sized_files


def count_rows(rows):
    return Counter((row["key"], row["value"]) for row in rows)


def assert_expected_output(output, case, run_terminal):
    expected_rows = case.expected_rows
    if run_terminal is terminals.run_count:
        assert output == len(expected_rows)
    elif run_terminal is terminals.run_take and not case.is_ordered:
        assert len(output) == min(terminals.TAKE_COUNT, len(expected_rows))
        assert count_rows(output) <= count_rows(expected_rows)
    elif run_terminal is terminals.run_take:
        assert output == expected_rows[: terminals.TAKE_COUNT]
    elif case.is_ordered and run_terminal not in terminals.UNORDERED:
        assert output == expected_rows
    else:
        assert count_rows(output) == count_rows(expected_rows)


@pytest.mark.parametrize(
    ("slots", "make_plan", "run_terminal", "is_cached"),
    [make_parameter(values) for values in list_combinations(is_quick=True)]
    + [make_parameter(values, pytest.mark.slow) for values in list_combinations(is_quick=False)],
)
def test_terminal_call_returns_the_expected_rows(
    slots, make_plan, run_terminal, is_cached, get_client, results, tmp_path_factory
):
    client = get_client(slots)
    case = make_case(make_plan, seed=TERMINALS.index(run_terminal))
    cache_directory = tmp_path_factory.mktemp("cache") if is_cached else None
    for run_index in range(2 if is_cached else 1):
        results.clear()
        directory = tmp_path_factory.mktemp("output")
        output = run_terminal(case.dataset, directory, client=client, cache=cache_directory)
        assert_expected_output(output, case, run_terminal)

        status = results[0].status
        assert status.slots == slots
        assert run_index == 0 or status.counters["mr.cache.reused_tasks"]
        if not keeps_planned_tasks(case, run_terminal):
            assert case.adaptation in " ".join(line for s in status.stages for line in s.adapted)


def test_the_quick_combinations_cover_every_pair_of_values():
    quick = list_combinations(is_quick=True)
    everything = quick + list_combinations(is_quick=False)
    for first, second in combinations(range(4), 2):
        assert {(c[first], c[second]) for c in quick} == {(c[first], c[second]) for c in everything}
