"""Start a cluster on a gateway for one task instance, and stop it when no try needs it any more."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from airflow.sdk import Context
from airflow.sdk.exceptions import TaskDeferred

from mr_dag.airflow.execution import longest_absence
from mr_dag.airflow.gateway import GatewayClient, wait_until
from mr_dag.airflow.hook import DaskHook
from mr_dag.cluster.client import install
from mr_dag.cluster.client.deadlines import SchedulerCalls
from mr_dag.errors import ClusterError, JobCancelled

if TYPE_CHECKING:
    from mr_dag.airflow.operator import MapReduceOperator

#: The task state store has ``<connection>@<cluster>`` under this key, for retries and for resuming.
KEY = "mr_dag_cluster"
_CALL_SECONDS = 30.0


@contextmanager
def task_cluster(operator: MapReduceOperator, context: Context, resumed: bool) -> Iterator[None]:
    """While the block runs, ``operator.dask_conn_id`` names the task's own cluster."""
    if operator.workers is None:
        yield
        return
    conn_id = operator.dask_conn_id
    assert conn_id is not None
    hook = DaskHook(conn_id, _CALL_SECONDS)
    if hook.gateway is None or hook.cluster:
        raise ValueError(
            f"workers= starts a cluster, so {conn_id!r} must be a connection with a gateway_url, "
            "and must name no cluster"
        )
    store = context["task_state_store"]
    earlier, _, name = str(store.get(KEY) or "").partition("@")
    if not resumed and not (earlier == conn_id and hook.gateway.is_alive(name)):
        name = hook.gateway.submit(operator.cluster_options)
        operator.log.info("Starting the cluster %s", name)
    keep = False
    try:
        operator.dask_conn_id = f"{conn_id}@{name}"
        if not resumed:
            store.set(KEY, operator.dask_conn_id)
            _make_ready(operator, hook.gateway, name)
        yield
    except BaseException as error:
        keep = isinstance(error, TaskDeferred) or operator.leaves_job
        raise
    finally:
        operator.dask_conn_id = conn_id
        if not keep:
            try:
                hook.gateway.stop(name)
                operator.log.info("Stopped the cluster %s", name)
            except ClusterError as error:
                operator.log.warning("The cluster %s will stop once it is idle: %s", name, error)


def _make_ready(operator: MapReduceOperator, gateway: GatewayClient, name: str) -> None:
    assert operator.workers and operator.dask_conn_id
    least, most = operator.workers

    def unless_stopped(ready: bool) -> bool:
        if operator.stop_asked:
            raise JobCancelled("the task was told to stop")
        return ready

    wait_until(lambda: unless_stopped(not gateway.is_starting(name)), "a scheduler")
    with closing(DaskHook(operator.dask_conn_id, _CALL_SECONDS).get_conn()) as client:
        calls = SchedulerCalls(client)
        # A task that is killed, cleared or marked failed may never come back to stop it.
        calls.wait(lambda: install.stop_when_idle(client, longest_absence(operator)), _CALL_SECONDS)
        gateway.scale(name, least, most)
        # The job is planned for the workers that are there.
        wait_until(
            lambda: unless_stopped(len(calls.wait(client.nthreads, _CALL_SECONDS)) >= least),
            f"{least} workers",
        )
