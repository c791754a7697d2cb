"""Give a task instance exactly one job: find the one it has, or stop that one and start another."""

import uuid
from collections.abc import Callable
from contextlib import closing
from typing import Any

from airflow.sdk import Context

import mr_dag as mr
from mr_dag.airflow import task_state
from mr_dag.airflow.hook import DaskHook
from mr_dag.airflow.job_monitor import JobMonitor
from mr_dag.airflow.task_state import SavedJob
from mr_dag.api.job import Job
from mr_dag.shipping.bundle import fingerprint


def choose_job_id(
    job: Job, context: Context, conn_id: str | None, job_id: str | None, durable: bool, log: Any
) -> str:
    """The id of an earlier try's job if this try carries it on, and otherwise a new one."""
    ti, store = context["ti"], context["task_state_store"]
    new_id = job_id or _prefix(ti) + uuid.uuid4().hex[:8]
    current = SavedJob(new_id, conn_id, ti.max_tries, fingerprint(job))
    stored = store.get(task_state.KEY)
    if isinstance(stored, list):
        earlier = SavedJob(*stored)  # type: ignore[arg-type]
        if durable and not job_id and earlier[1:] == current[1:]:
            return earlier.job_id
        if earlier.conn_id is not None and earlier[:2] != current[:2]:
            log.info("Job %s is from before this task was cleared or changed", earlier.job_id)
            with closing(JobMonitor(DaskHook(earlier.conn_id), log, earlier.job_id)) as monitor:
                monitor.cancel()
    store.set(task_state.KEY, list(current))
    return current.job_id


def attach_or_submit(
    job: Job, context: Context, monitor: JobMonitor, options: Callable[[], dict[str, Any]], log: Any
) -> None:
    """Follow the job of ``monitor.job_id``. Submitting an id again resumes it from its journal."""
    prefix = _prefix(context["ti"])
    output = ", ".join(filter(None, (each.location() for each in job.destinations.values())))
    reattach = False
    jobs = [] if monitor.client is None else monitor.cluster.jobs()
    for other in (status for status in jobs if not status.done):
        if other.id == monitor.job_id and other.state != "aborting":
            reattach = True
        # Airflow forgets a cleared task's state, so only the id's prefix finds its job. The
        # output must match too, in case two Airflows with one DAG share the cluster.
        elif other.id == monitor.job_id or (other.id.startswith(prefix) and other.output == output):
            log.info("Stopping job %s, which an earlier try left", other.id)
            mr.attach(monitor.client, other.id).cancel()
    if reattach and monitor.job_id.startswith(prefix):
        log.info("Reattaching to job %s", monitor.job_id)
        monitor.follow(mr.attach(monitor.client, monitor.job_id))
    else:
        # An id of the user's own comes here too, since only submitting compares the code.
        log.info("Submitting job %s", monitor.job_id)
        # A cleared task has a new job id, and must still replace the rows that it appended.
        append_id = prefix.rstrip("-") if monitor.job_id.startswith(prefix) else ""
        ids = {"job_id": monitor.job_id, "append_id": append_id}
        monitor.follow(job.submit(monitor.client, **ids, **options()))


def _prefix(ti: Any) -> str:
    return task_state.id_prefix(ti.dag_id, ti.run_id, ti.task_id, ti.map_index)
