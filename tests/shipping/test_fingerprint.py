"""A fingerprint tells jobs apart, and is stored, so it must outlast a refactoring of mr_dag."""

import itertools
import sys
from operator import itemgetter

import pytest

import mr_dag as mr
from mr_dag.api.options import Options
from mr_dag.api.submit import spec_of
from mr_dag.local import LocalRunner
from mr_dag.shipping import bundle

SEEN = mr.Counter("seen")


def pairs(row):
    SEEN.add()
    yield row, 1


@pytest.fixture
def jobs(tmp_path):
    """Jobs that differ in just their source, their step or their sink."""
    (tmp_path / "in").write_text('"a"\n')
    readers = mr.read_text, mr.read_jsonl, mr.read_csv, mr.read_files
    sources = [read(tmp_path / "in") for read in readers] + [mr.from_items(["a"])]
    rows, key = sources[0], itemgetter(0)
    steps = [
        *(step(pairs) for step in (rows.map, rows.flat_map, rows.filter, rows.map_batches)),
        *(rows.map_reduce(pairs, reducer) for reducer in (mr.sum, mr.max, mr.top(1), pairs)),
        *(rows.map_reduce(pairs, pairs, combiner) for combiner in (mr.sum, pairs)),
        *(rows.sort(key, partitions=count) for count in (1, 2)),
        rows.aggregate(["a"], n=("a", mr.max)),
        *(
            rows.join(other, key, how=how, broadcast=broadcast)
            for other, how, broadcast in itertools.product(
                sources[:2], ("inner", "outer"), (False, True)
            )
        ),
    ]
    sinks = rows.write_jsonl, rows.write_csv, rows.write_parquet
    return [
        *(dataset.write_text(tmp_path / "out") for dataset in (*sources, *steps)),
        *(write(tmp_path / "out") for write in sinks),
        rows.write_text(tmp_path / "out", require=bool),
    ]


def fingerprints(jobs):
    """A function for those of the planned jobs, and for those that Airflow takes of the steps."""
    planned = [(goal, goal.plan(LocalRunner())) for goal in (job._action() for job in jobs)]
    return lambda: [
        *(spec_of(goal, plan, Options(), None).fingerprint for goal, plan in planned),
        *map(bundle.fingerprint, jobs),
    ]


def test_different_jobs_have_different_fingerprints(jobs):
    assert len(set(fingerprints(jobs)())) == 2 * len(jobs)


def test_moving_and_renaming_our_classes_changes_no_fingerprint(jobs):
    take = fingerprints(jobs)
    before = take()
    classes = {
        value: (value.__module__, value.__name__, value.__qualname__)
        for name, module in list(sys.modules.items())
        if name.startswith("mr_dag.")
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__ == name
    }
    try:
        for number, cls in enumerate(classes):
            cls.__module__ = "mr_dag.elsewhere"
            cls.__name__ = cls.__qualname__ = f"Renamed{number}"
        after = take()
    finally:
        for cls, names in classes.items():
            cls.__module__, cls.__name__, cls.__qualname__ = names
    assert after == before
