from collections import Counter

import pytest
from msgspec.structs import replace

from mr_dag.master import adaptation, attempts, failures, lineage, retirement, sizing
from mr_dag.master.branches import Need
from mr_dag.master.counters import Totals
from tests.master.simulator.invariants import Violation
from tests.master.simulator.world import FAULTS, World

SEEDS = range(900)


def test_the_invariants_hold_through_every_kind_of_fault():
    seen = Counter()
    for seed in SEEDS:
        try:
            seen.update(World(seed).run())
        except Violation as violation:
            pytest.fail(f"seed {seed} breaks: {violation}")
    wanted = ["backups that won", "failed fetches", "records skipped", "resumed jobs"]
    wanted += ["launches in a later branch"]
    wanted += ["outputs handed over", "orderly retirements"]
    adapted = ["stages with fewer tasks", "stages with more tasks", "joins with a small table"]
    adapted += ["joins by lookup", "coalesced stages"]
    adapted += ["joins with a split left side", "joins with a split right side"]
    adapted += ["adapted stages of resumed jobs"]
    assert all(seen[name] > 5 for name in adapted)
    assert all(seen[name] > 50 for name in wanted + [f"fault: {fault}" for fault in FAULTS])
    assert seen["jobs succeeded"] > 3 * seen["jobs failed"]


def test_a_seed_always_gives_the_same_run():
    assert [World(seed).run() for seed in range(20)] == [World(seed).run() for seed in range(20)]


def blame_fetches(cluster, reader, *rest, real=failures._fetch_failed):
    reader.task.ensure_failure_history().failures += 1
    return real(cluster, reader, *rest)


def never_subtract(self, counters, sign=1, real=Totals.add):
    if sign > 0:
        real(self, counters)


def forget_the_offset(self, maps):
    return maps if self.kind == "narrow" else self.branch.span


def lose_a_map(*arguments, real=sizing._split):
    group = real(*arguments)
    return replace(group, maps=group.maps[:-1])


def lose_the_rest(layout, real=adaptation.shares_of):
    return [share for share in real(layout) if share.maps or not share.group.maps]


@pytest.mark.parametrize(
    ("owner", "name", "broken", "invariant"),
    [
        (lineage, "invalidate_readers", lambda *_: None, "all read one version of an output"),
        (Need, "readers_of_maps", forget_the_offset, "all read one version of an output"),
        (sizing, "_split", lose_a_map, "every piece of a shuffle is read once"),
        (adaptation, "shares_of", lose_the_rest, "one task has the rest"),
        (sizing, "even", lambda *a, real=sizing.even: real(*a)[:1], "every piece of a shuffle"),
        (Totals, "add", never_subtract, "each task is counted once"),
        (failures, "_fetch_failed", blame_fetches, "only a task's faults spend retries"),
        (retirement, "_stored", lambda *_: (), "hands over all that is needed"),
        (attempts, "kill_all", lambda *_: None, "a task is idle, in progress or completed"),
        (
            lineage,
            "outputs_available",
            lambda _, stage: stage.complete,
            "a task's input can be served",
        ),
    ],
)
def test_a_broken_master_is_caught(monkeypatch, owner, name, broken, invariant):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(Violation, match=invariant):
        for seed in SEEDS:
            try:
                World(seed).run()
            except Violation as violation:  # On some seeds another invariant sees the harm first.
                if invariant in str(violation):
                    raise
