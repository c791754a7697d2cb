"""Find a task's job, and save its status, from Airflow's API server, which has the database."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from airflow.models.log import Log
from airflow.models.task_state_store import TaskStateStoreModel
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import select, update

from mr_dag.airflow import task_state
from mr_dag.airflow.task_state import JobXCom, LastSeen, SavedJob
from mr_dag.protocol.status import JobStatus
from mr_dag.status import text


def last_seen(dag_id: str, run_id: str, task_id: str, map_index: int) -> LastSeen | None:
    """What Airflow knows of a task instance's job.

    XCom is empty between tries. The task state store is not, but expires, and holds less.
    """
    rows = _in_store(task_state.LAST_SEEN_KEY, LastSeen, dag_id, run_id, task_id)
    stored = next((seen for _, seen in rows if seen.map_index == map_index), None)
    for xcom in _in_xcom(dag_id, run_id, task_id, map_index):
        if xcom.status is not None or stored is None or stored.job_id != xcom.job_id:
            return LastSeen(xcom.job_id, xcom.conn_id, map_index, xcom.status)
    return stored


def save(dag_id: str, run_id: str, status: JobStatus, task_id: str | None = None) -> None:
    """Keep a newer status of a job. Its end also goes to the audit log: no task may be running."""
    for row, seen in _in_store(task_state.LAST_SEEN_KEY, LastSeen, dag_id, run_id, task_id):
        earlier = seen.job_status()
        if seen.job_id != status.id or (earlier and earlier.done and earlier.epoch >= status.epoch):
            continue
        value = msgspec.json.encode(seen.having(status)).decode()
        # If the task has written meanwhile, it knows better.
        unchanged = update(TaskStateStoreModel).filter_by(id=row.id, value=row.value)
        with create_session() as session:
            result: Any = session.execute(unchanged.values(value=value))
            if result.rowcount and status.done:
                where = {"dag_id": dag_id, "run_id": run_id, "task_id": row.task_id}
                event, line = f"mr_dag job {status.state}", text.headline(status)
                session.add(Log(event, extra=line, map_index=seen.map_index, **where))


def jobs_of(dag_id: str, run_id: str, task_id: str | None = None) -> set[tuple[str, str]]:
    """The connection and the id of each job of a task, or a DAG run, that may be running."""
    pushed = list(_in_xcom(dag_id, run_id, task_id))
    stored = [job for _, job in _in_store(task_state.KEY, SavedJob, dag_id, run_id, task_id)]
    found: list[JobXCom | SavedJob] = [*pushed, *stored]
    ended = {xcom.job_id for xcom in pushed if xcom.status is not None}
    return {(job.conn_id, job.job_id) for job in found if job.conn_id and job.job_id not in ended}


def _in_store[T](
    key: str, kind: type[T], dag_id: str, run_id: str, task_id: str | None
) -> Iterator[tuple[Any, T]]:
    model = TaskStateStoreModel
    query = select(model.id, model.task_id, model.value)
    query = query.filter_by(dag_id=dag_id, run_id=run_id, key=key)
    with create_session() as session:
        rows = session.execute(query.filter_by(task_id=task_id) if task_id else query).all()
    for row in rows:
        with suppress(msgspec.DecodeError):
            yield row, msgspec.json.decode(row.value, type=kind)


def _in_xcom(
    dag_id: str, run_id: str, task_id: str | None, map_index: int | None = None
) -> Iterator[JobXCom]:
    query = XComModel.get_many(
        key=task_state.KEY, dag_ids=dag_id, run_id=run_id, task_ids=task_id, map_indexes=map_index
    )
    with create_session() as session:
        values = [row.value for row in session.scalars(query)]
    for value in values:
        with suppress(msgspec.ValidationError):
            yield msgspec.convert(value, JobXCom)
