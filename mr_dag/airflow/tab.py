"""Serve a task instance's job page from Airflow's API server, to those who may read the task."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from fastapi import Depends, FastAPI
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse

from mr_dag.airflow import job_lookup, tab_content
from mr_dag.airflow.tab_content import TaskKey
from mr_dag.airflow.task_state import LastSeen
from mr_dag.status import page

#: How long a request waits for the cluster before it gets the saved status.
WAIT_SECONDS = 5.0
#: How long an answer that came too late is kept for the page's next refresh.
LATE_SECONDS = 30.0

app = FastAPI(openapi_url=None)
# Threads of our own, so that a cluster that hangs cannot use up those that serve Airflow's API.
_threads = ThreadPoolExecutor(8, "mr_dag-tab")
_drawing: dict[tuple[TaskKey, str], asyncio.Future[str]] = {}

# The page shows what attempts printed, so it takes the right to read the task's logs.
_ACCESS = [
    Depends(requires_access_dag("GET", DagAccessEntity.TASK_INSTANCE)),
    Depends(requires_access_dag("GET", DagAccessEntity.TASK_LOGS)),
]


@app.get("/dags/{dag_id}/job", dependencies=_ACCESS)
async def job_page(dag_id: str, run_id: str, task_id: str, map_index: str = "-1") -> HTMLResponse:
    """The caller names a task, and never a job or a cluster: those come from Airflow's records."""
    # The UI leaves its placeholder in the URL of a task that is not mapped.
    index = int(map_index) if map_index.isdecimal() and len(map_index) < 10 else -1
    task = TaskKey(dag_id, run_id, task_id, index)
    seen = await run_in_threadpool(job_lookup.last_seen, *task) if run_id and task_id else None
    if seen is None:
        html = page.notice("This task has not submitted a job.", refreshes=True)
    elif seen.conn_id is None:
        problem = "This job runs inside its task, which saves its status at the start and the end."
        html = await run_in_threadpool(tab_content.as_saved, seen, problem)
    else:
        html = await _from_cluster(task, seen)
    return HTMLResponse(html, headers=page.HEADERS)


async def _from_cluster(task: TaskKey, seen: LastSeen) -> str:
    """All who look at one job at the same time share one call to its cluster."""
    key, loop = (task, seen.job_id), asyncio.get_running_loop()

    def forget(future: asyncio.Future[str]) -> None:
        if _drawing.get(key) is future:
            del _drawing[key]

    if (future := _drawing.get(key)) is None:
        future = loop.run_in_executor(_threads, tab_content.from_cluster, task, seen)
        future.add_done_callback(lambda done: loop.call_later(LATE_SECONDS, forget, done))
        _drawing[key] = future
    await asyncio.wait([future], timeout=WAIT_SECONDS)
    if future.done():
        forget(future)
        return future.result()
    problem = f"The cluster has not answered in {WAIT_SECONDS:g} s."
    return await run_in_threadpool(tab_content.as_saved, seen, problem)
