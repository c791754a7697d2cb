"""What is particular to running a job in the calling process."""

import pytest

import mr_dag as mr
from mr_dag.local import LocalRunner


@pytest.fixture
def hourly(monkeypatch):
    """A function that takes an hour by the runner's clock, and the records that it has seen."""
    seen, now = [], LocalRunner._now
    monkeypatch.setattr(LocalRunner, "_now", lambda runner: now(runner) + 3600 * len(seen))
    return lambda record: seen.append(record) or str(record), seen


def test_a_deadline_cancels_between_tasks(hourly, tmp_path):
    slow, seen = hourly
    job = mr.from_items(range(5), splits=5).map(slow).write_text(tmp_path / "out")
    with pytest.raises(mr.JobCancelled, match="deadline"):
        job.run(local=True, deadline=5000)
    assert seen == [0, 1]
    assert not list((tmp_path / "out").rglob("*"))


def test_a_long_task_costs_neither_the_lease_nor_an_attempt(hourly):
    slow, seen = hourly
    data = mr.from_items(range(3), splits=3).map(slow)
    assert data.collect(local=True, lease=60) == ["0", "1", "2"]
    assert seen == [0, 1, 2]
