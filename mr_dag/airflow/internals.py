"""What we need of Airflow that its SDK does not export. Any release may move these names."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from airflow.sdk._shared import secrets_masker


def redact(text: str) -> str:
    """``text``, with each secret that Airflow knows replaced by ``***``."""
    return str(secrets_masker.redact(text))


def masked_secrets() -> list[str]:
    """All that ``mask_secret`` has been given. Airflow keeps each as an escaped pattern."""
    patterns = secrets_masker._secrets_masker().patterns
    return [re.sub(r"\\(.)", r"\1", pattern, flags=re.DOTALL) for pattern in patterns]


@contextmanager
def rendered_task(dag_id: str, task_id: str, run_id: str, map_index: int) -> Iterator[Any]:
    """A task instance's context outside any worker, with its XComs, variables and connections."""
    import psutil
    import structlog
    from airflow.cli.commands.task_command import _get_template_context, _get_ti
    from airflow.sdk.execution_time import supervisor
    from airflow.utils.cli import get_bagged_dag, get_db_dag

    task = get_bagged_dag(None, dag_id).get_task(task_id)
    stored = get_db_dag(None, dag_id).get_task(task_id)
    ti, _ = _get_ti(stored, map_index, logical_date_or_run_id=run_id)
    kind: Any = supervisor.InProcessTestSupervisor
    server = kind(
        id=ti.id,
        pid=os.getpid(),
        process=psutil.Process(),
        process_log=structlog.get_logger(),
        client=kind._api_client(task.dag, ti.id),
    )
    server.comms = supervisor.InProcessSupervisorComms(supervisor=server)
    with supervisor.set_supervisor_comms(server.comms):
        context = _get_template_context(ti, task)
        task.render_template_fields(context)
        yield context
