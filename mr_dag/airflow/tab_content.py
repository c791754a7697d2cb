"""What a task's tab shows: the cluster's word, or else the saved status and the output's word."""

import logging
import time
from contextlib import closing
from typing import NamedTuple

from airflow.sdk.exceptions import AirflowNotFoundException

from mr_dag.airflow import job_lookup, storage, task_state
from mr_dag.airflow.hook import DaskHook
from mr_dag.airflow.job_monitor import JobMonitor
from mr_dag.airflow.task_state import LastSeen
from mr_dag.api.commits import committed_jobs
from mr_dag.errors import ClusterError, UnknownJob
from mr_dag.protocol.rewriting import PathSet
from mr_dag.protocol.status import JobStatus
from mr_dag.status import page, text
from mr_dag.storage.paths import is_url

log = logging.getLogger(__name__)

CONNECT_SECONDS = 2.0
#: While a tab is open, the status of its running job is saved this often.
SAVE_SECONDS = 10.0


class TaskKey(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str
    map_index: int


def from_cluster(task: TaskKey, seen: LastSeen) -> str:
    """Blocks for as long as the cluster or the output's storage does."""
    assert seen.conn_id is not None
    try:
        hook = DaskHook(seen.conn_id, timeout=CONNECT_SECONDS)
        with closing(JobMonitor(hook, log, seen.job_id)) as monitor:
            status = monitor.handle.status(attempts=True)
    except UnknownJob:
        return _forgotten(task, seen)
    except (ClusterError, AirflowNotFoundException, ValueError) as error:
        return as_saved(seen, f"The cluster is out of reach: {str(error).rstrip('.')}.")
    # Whoever may edit this task's XCom must not thereby see the job of another DAG.
    has_our_id = status.id.startswith(task_state.id_prefix(*task))
    if not has_our_id and status.owner != task_state.owner(*task):
        return as_saved(seen, "The cluster cannot confirm that the job of this id is this task's.")
    saved = seen.job_status()
    if not (saved and saved.done) and (
        status.done or not saved or status.now - saved.now >= SAVE_SECONDS
    ):
        job_lookup.save(task.dag_id, task.run_id, status, task.task_id)
    return page.live(status)


def as_saved(seen: LastSeen, problem: str) -> str:
    """``problem`` says why there is nothing newer, which matters only if the job had not ended."""
    status = seen.job_status()
    if status is None:
        return page.notice(problem, refreshes=True)
    if status.done:
        return page.report(status)
    age = text.duration(max(time.time() - status.now, 0))
    return page.live(status, warning=f"{problem} Below is the job as it was {age} ago.")


def _forgotten(task: TaskKey, seen: LastSeen) -> str:
    """Nobody saw the job end, but a folder's manifest names the jobs that have committed to it."""
    status = seen.job_status()
    problem = "The cluster no longer knows this job, or has been restarted."
    if status is None or status.done:
        return as_saved(seen, problem)
    try:
        found = {_has_commit(task, status, path, seen.storage_conn_id) for path in seen.folders}
    except Exception as error:  # Each file system has errors of its own.
        log.warning("Cannot read the output of job %s: %s", status.id, type(error).__name__)
        found = {None}
    if found == {True}:
        return page.notice(
            f"The job {status.id} succeeded: {status.output} is committed. {problem}"
        )
    if found == {False}:
        verdict = (
            f"Airflow finds no commit of it in {status.output}, so it failed or was lost, unless "
            "that output has been replaced since, or is on a disk that the API server lacks."
        )
    else:
        verdict = f"Look in {status.output} to see whether it committed."
    return as_saved(seen, f"{problem} {verdict}")


def _has_commit(task: TaskKey, status: JobStatus, path: str, conn_id: str | None) -> bool | None:
    """``None`` if the API server may not look."""
    # A DAG's author names the path, and must not borrow the API server's own cloud identity.
    if is_url(path) and not (conn_id or storage.split_connection(path)[0]):
        return None
    resolved = storage.resolve(PathSet("output", (path,)), conn_id)
    jobs = committed_jobs(resolved.paths[0], resolved.storage_options)
    # An append is listed under an id that all the jobs of its task share.
    ids = status.id, task_state.id_prefix(*task).rstrip("-")
    return status.fingerprint in map(jobs.get, ids)
