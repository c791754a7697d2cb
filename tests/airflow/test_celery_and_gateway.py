"""The operator under the Celery executor, with PostgreSQL, Redis and a dask-gateway server."""

import json
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from mr_dag.airflow.standalone import Standalone, free_port
from mr_dag.cluster.client import install
from tests.airflow.driving import COUNTS, Api, Run, until, write_input
from tests.cluster.postgres import running_postgres

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]
HERE = Path(__file__).parent
PASSWORD = "planted-gateway-91c4e7"
GATEWAY = """
from dask_gateway_server.options import Integer, Options

c.DaskGateway.address = "127.0.0.1:0"
c.Proxy.address = "127.0.0.1:{port}"
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.SimpleAuthenticator.password = {password!r}
c.Backend.cluster_options = Options(
    Integer("threads", 1), handler=lambda options: dict(worker_cores=options.threads)
)
c.LocalBackend.clusters_directory = {folder!r}
c.LocalBackend.cluster_start_timeout = c.LocalBackend.worker_start_timeout = 300
c.ClusterConfig.scheduler_cmd = [{python!r}, "-m", "dask", "scheduler"]
c.ClusterConfig.worker_cmd = [{python!r}, "-m", "dask", "worker", "--host", "127.0.0.1"]
"""


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def gateway_url():
    return f"http://127.0.0.1:{free_port()}"


@pytest.fixture(scope="module")
def api(tmp_path_factory, bare_cluster, gateway_url):
    home, redis = tmp_path_factory.mktemp("airflow"), free_port()
    port = gateway_url.rpartition(":")[2]
    (home / "gateway.py").write_text(
        GATEWAY.format(port=port, password=PASSWORD, folder=str(home), python=sys.executable)
    )
    login = {"conn_type": "dask", "login": "etl", "password": PASSWORD}
    with running_postgres("airflow", "airflow") as postgres:
        database = f"airflow:airflow@127.0.0.1:{postgres}/airflow"
        settings = {
            "AIRFLOW__CELERY__BROKER_URL": f"redis://127.0.0.1:{redis}/0",
            "AIRFLOW__CELERY__RESULT_BACKEND": f"db+postgresql+psycopg2://{database}",
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"postgresql+psycopg2://{database}",
            "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "60",
            "AIRFLOW_CONN_GATEWAY": json.dumps(login | {"extra": {"gateway_url": gateway_url}}),
        }
        servers = Standalone(home, HERE / "celery_dags", free_port(), settings)
        try:
            servers.launch("redis", "redis-server", "--bind", "127.0.0.1", "--port", str(redis))
            servers.launch("gateway", "dask-gateway-server", "--config", "gateway.py")
            servers.start_airflow()
            worker = ("celery", "worker", "--concurrency", "2", "--skip-serve-logs")
            servers.launch("celery", "airflow", *worker)
            api = Api(servers)
            api.point("dask", bare_cluster)
            until(lambda: api.get("/dags")["dags"] or api.get("/importErrors")["import_errors"])
            assert api.get("/importErrors")["import_errors"] == []
            until(lambda: listens(int(port)))
            with closing(api.http):
                yield api
        finally:
            servers.stop()


@pytest.fixture
def gateway(api, gateway_url):
    from dask_gateway import BasicAuth, Gateway

    with Gateway(gateway_url, auth=BasicAuth("etl", PASSWORD)) as client:
        yield client


@pytest.fixture
def start(api, bare_cluster, tmp_path):
    def start(dag_id, lines=("quick", "quick", "slow")):
        write_input(tmp_path, lines)
        return Run(api, bare_cluster, dag_id, tmp_path)

    yield start
    (tmp_path / "open").touch()


def test_a_celery_worker_defers_and_resumes(api, start):
    run = start("deferred")
    run.reach_gate()
    run.open_gate()
    run.reach("success")
    assert (run.states(), run.output()) == (["succeeded"], COUNTS)
    assert "execute_workload" in (api.standalone.home / "celery.log").read_text()


def test_marking_a_celery_task_failed_cancels_its_job(start):
    run = start("plain")
    run.reach_gate()
    run.mark_failed()
    assert (run.states(), run.output()) == (["cancelled"], "")


def test_a_task_has_a_cluster_for_as_long_as_its_job_runs(api, start, gateway, gateway_url):
    run = start("deferred_gateway")
    run.reach_gate()
    (cluster,) = gateway.list_clusters()
    assert cluster.options == {"threads": 2}
    job_id = run.xcom("mr_dag_job")["job_id"]
    link = until(lambda: api.get(f"{run.task_path}/links")["extra_links"]["Job status"])
    assert link.startswith(f"{gateway_url}/clusters/{cluster.name}/")
    assert job_id in httpx.get(link, trust_env=False).text
    until(lambda: job_id in api.http.get(run.tab).text)

    run.open_gate()
    run.reach("success")
    assert run.output() == COUNTS
    assert gateway.list_clusters() == []
    assert "succeeded" in api.http.get(run.tab).text.lower()
    assert PASSWORD not in run.log()


def test_a_retry_finds_the_cluster_and_the_job_of_a_killed_task(start, gateway):
    run = start("retried_gateway")
    run.reach_gate()
    run.process().kill()
    until(lambda: "Reattaching" in run.log())
    assert run.log().count("Starting the cluster") == 1
    run.open_gate()
    run.reach("success", try_number=2)
    assert (sorted(run.seen()), run.output()) == (["quick", "quick", "slow"], COUNTS)
    assert gateway.list_clusters() == []


def test_a_cluster_grows_from_nothing_and_is_stopped_when_its_job_fails(start, gateway):
    run = start("adaptive_gateway", ["bad"])
    run.reach("failed")
    assert "no such word" in run.log()
    assert gateway.list_clusters() == []


def test_the_cluster_of_a_task_that_never_comes_back_stops_when_idle(start, gateway):
    run = start("deferred_gateway")
    run.reach_gate()
    (report,) = gateway.list_clusters()
    with gateway.connect(report.name) as cluster, cluster.get_client(False) as client:
        limit = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.idle_timeout)
        assert limit == pytest.approx(900.2)
        client.sync(install.stop_when_idle, client, 5)
    run.mark_failed()
    until(lambda: not gateway.list_clusters())
    assert "Stopped the cluster" not in run.log()


def test_the_hook_says_what_is_wrong_with_a_gateway(api, gateway_url):
    def connection(url=gateway_url, **fields):
        good = {"conn_type": "dask", "login": "etl", "password": PASSWORD}
        return json.dumps(good | fields | {"extra": {"gateway_url": url}})

    with socket.create_server(("127.0.0.1", 0)) as silent:
        connections = {
            "AIRFLOW_CONN_WRONG": connection(password="wrong"),
            "AIRFLOW_CONN_SILENT": connection(f"http://127.0.0.1:{silent.getsockname()[1]}"),
            "AIRFLOW_CONN_BOTH": connection(host="127.0.0.1"),
        }
        expected = {
            "gateway": "Reached the gateway",
            "gateway@absent": "not found",
            "gateway@../options": "not the name of",
            "wrong": "401",
            "silent": "did not answer within 5 s",
            "both": "both a host and a gateway_url",
        }
        script = (
            "import json, sys; from mr_dag.airflow.hook import DaskHook; "
            "print(json.dumps([DaskHook(name, 5).test_connection() for name in sys.argv[1:]]))"
        )
        command, env = [sys.executable, "-c", script, *expected], api.standalone.env | connections
        printed = subprocess.check_output(command, env=env, text=True)
    answers = json.loads(printed.splitlines()[-1])
    for (name, text), (reached, message) in zip(expected.items(), answers, strict=True):
        assert text in message
        assert reached == (name == "gateway")
