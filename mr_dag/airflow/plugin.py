"""The plugin: a MapReduce tab on a task instance's page, and a listener that cancels jobs."""

from typing import Any
from urllib.parse import urlsplit

from airflow.sdk import conf
from airflow.sdk.plugins_manager import AirflowPlugin

from mr_dag.airflow import listener

PREFIX = "/mr-dag"


class LazyTab:
    """Every Airflow process loads plugins, and only the API server should pay for FastAPI."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from mr_dag.airflow.tab import app

        await app(scope, receive, send)


def _href() -> str:
    root = urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")
    query = "run_id={RUN_ID}&task_id={TASK_ID}&map_index={MAP_INDEX}"
    return f"{root}{PREFIX}/dags/{{DAG_ID}}/job?{query}"


class MapReducePlugin(AirflowPlugin):
    name = "mr_dag"
    listeners: list[Any] = [listener]  # noqa: RUF012
    fastapi_apps: list[Any] = [{"app": LazyTab(), "url_prefix": PREFIX, "name": "mr_dag"}]  # noqa: RUF012
    external_views: list[Any] = [  # noqa: RUF012
        {
            "name": "MapReduce",
            "href": _href(),
            "destination": "task_instance",
            "url_route": "mapreduce",
            "applies_to": {"operator_name": ["MapReduceOperator", "@task.mapreduce"]},
        }
    ]
