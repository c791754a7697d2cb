"""The main figures of the jobs, as Prometheus gauges beside Dask's own."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import get_args

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from mr_dag.protocol.status import JobStatus, State
from mr_dag.status.text import bytes_moved, crashes, one_line


class _Gauges(Collector):
    #: Weak, because the registry is global and must not keep a closed scheduler alive.
    source: weakref.WeakMethod[Callable[[], list[JobStatus]]]

    def describe(self) -> Iterator[GaugeMetricFamily]:
        return _measure([])

    def collect(self) -> Iterator[GaugeMetricFamily]:
        jobs = self.source()
        return _measure(jobs() if jobs else [])


_gauges = _Gauges()


def follow(jobs: Callable[[], list[JobStatus]]) -> None:
    """Report the jobs that this bound method lists. As in Dask, a process has one scheduler."""
    _gauges.source = weakref.WeakMethod(jobs)
    with suppress(ValueError):  # registered already, for an earlier scheduler
        REGISTRY.register(_gauges)


def _measure(statuses: list[JobStatus]) -> Iterator[GaugeMetricFamily]:
    def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"mr_dag_{name}", meaning, labels=labels)

    jobs = gauge("jobs", "Jobs that the master remembers", "state")
    states = Counter(status.state for status in statuses)
    for state in get_args(State):
        jobs.add_metric([state], states[state])

    # Prometheus keeps the label "job" for itself.
    seconds = gauge("job_seconds", "Time since submission", "job_id", "name")
    failed = gauge("job_failed_workers", "Workers that failed under the job", "job_id")
    moved = gauge("job_bytes", "Bytes read, shuffled and written", "job_id", "flow")
    tasks = gauge("stage_tasks", "Tasks by state", "job_id", "stage", "phase", "state")
    progress = gauge("stage_progress", "From 0 to 1", "job_id", "stage", "phase")
    # Only unfinished jobs have series of their own, which bounds their number.
    for status in statuses:
        if status.done:
            continue
        job = one_line(status.id)
        seconds.add_metric([job, one_line(status.name)], status.now - status.start)
        failed.add_metric([job], crashes(status))
        for flow, count in bytes_moved(status).items():
            moved.add_metric([job, flow], count)
        for index, stage in enumerate(status.stages):
            labels = [job, str(index), stage.phase]
            progress.add_metric(labels, stage.fraction)
            tasks.add_metric([*labels, "idle"], stage.tasks - stage.running - stage.completed)
            tasks.add_metric([*labels, "running"], stage.running)
            tasks.add_metric([*labels, "completed"], stage.completed)
    yield from (jobs, seconds, failed, moved, tasks, progress)
