"""Cancel the job of a task whose state a user has set by hand.

The task or its trigger usually does that. But between tries, and until a triggerer has picked a
deferred task up, neither is running, and only the API server hears of the change.
"""

import logging
import threading
from contextlib import closing
from typing import Any

from airflow.listeners import hookimpl

log = logging.getLogger(__name__)


@hookimpl
def on_task_instance_failed(previous_state: Any, task_instance: Any) -> None:
    # Only the API server gives no previous state.
    if previous_state is None:
        ti = task_instance
        _cancel_soon(ti.dag_id, ti.run_id, ti.task_id, ti.map_index)


@hookimpl
def on_dag_run_failed(dag_run: Any, msg: str) -> None:
    # The scheduler calls this too, and is no place to connect to clusters from.
    if "manually" in msg:
        _cancel_soon(dag_run.dag_id, dag_run.run_id)


# Airflow finds hooks by name.
on_task_instance_success = on_task_instance_skipped = on_task_instance_failed
on_dag_run_success = on_dag_run_failed


def _cancel_soon(*identity: Any) -> None:
    """In a thread, so that a cluster that is down does not hold up the user's request."""
    threading.Thread(target=_cancel, args=identity, name="mr_dag-cancel", daemon=True).start()


def _cancel(*identity: Any) -> None:
    from mr_dag.airflow import job_lookup, task_state
    from mr_dag.airflow.hook import DaskHook
    from mr_dag.airflow.job_monitor import JobMonitor

    owner = task_state.owner(*identity)
    for conn_id, job_id in job_lookup.jobs_of(*identity[:3]):
        with closing(JobMonitor(DaskHook(conn_id), log, job_id)) as monitor:
            # Whoever may edit a task's XCom must not thereby cancel the job of another DAG.
            if status := monitor.cancel(owner):
                job_lookup.save(identity[0], identity[1], status)
