"""Airflow's four real services on loopback. pytest itself never imports Airflow."""

import json
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest

from mr_dag.airflow.standalone import Standalone, free_port
from tests.cluster.processes import DaskProcesses

HERE = Path(__file__).parent
collect_ignore_glob = [] if find_spec("airflow") else ["*.py"]

IMPATIENT = {
    "AIRFLOW__CORE__AUTH_MANAGER": "tests.airflow.auth_manager.PerDagAuthManager",
    "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
    "AIRFLOW__CORE__PARALLELISM": "3",
    "AIRFLOW__CORE__PLUGINS_FOLDER": str(HERE.parents[1] / "plugins"),
    "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,outsider:viewer",
    "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.3",
    "AIRFLOW__TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": "15",
    "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
    "PYTHONPATH": str(HERE.parents[1]),
}


@pytest.fixture(scope="module")
def bare_cluster(tmp_path_factory):
    """Its workers have neither Airflow nor any DAG folder."""
    from tests.airflow.driving import workers_without_airflow

    env = workers_without_airflow(tmp_path_factory.mktemp("path"))
    with DaskProcesses(tmp_path_factory.mktemp("dask"), threads=2, env=env) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def planted():
    return {"login": "planted-key-4f9a1c", "password": "planted-secret-77d2e0"}


@pytest.fixture(scope="module")
def api(tmp_path_factory, bare_cluster, s3_endpoint, planted):
    from tests.airflow.driving import Api, until

    extra = {"endpoint_url": s3_endpoint, "region_name": "us-east-1"}
    store = {"AIRFLOW_CONN_STORE": json.dumps({"conn_type": "aws", "extra": extra, **planted})}
    home = tmp_path_factory.mktemp("airflow")
    standalone = Standalone(home, HERE / "dags", free_port(), IMPATIENT | store)
    try:
        standalone.start_airflow()
        api = Api(standalone)
        api.point("dask", bare_cluster)
        until(lambda: api.get("/dags")["dags"] or api.get("/importErrors")["import_errors"])
        assert api.get("/importErrors")["import_errors"] == []
        with closing(api.http):
            yield api
    finally:
        standalone.stop(grace=0)
