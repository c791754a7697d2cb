"""The Compose file, checked by Compose and run as plain processes, with no Docker engine."""

import re
import shutil
import subprocess

import pytest
import yaml

from mr_dag.airflow.standalone import Standalone, free_port
from tests.airflow.driving import Api, until
from tests.cluster.processes import CHECKOUT
from tests.fixtures.databases import postgres_or_skip


def compose_config(folder):
    if not (compose := shutil.which("docker-compose")):
        pytest.skip("docker-compose is not installed")
    return subprocess.run([compose, "config"], cwd=folder, capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path):
    ignore = shutil.ignore_patterns(".env")
    return shutil.copytree(CHECKOUT / "docker", tmp_path / "docker", ignore=ignore)


@pytest.fixture
def services(folder):
    subprocess.run([folder / "make-env.sh"], check=True, capture_output=True)
    config = compose_config(folder)
    assert config.returncode == 0, config.stderr
    return yaml.safe_load(config.stdout)["services"]


def test_there_is_no_default_password(folder):
    refused = compose_config(folder)
    assert refused.returncode != 0
    assert "run make-env.sh" in refused.stderr


def test_ports_volumes_and_user(folder, services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert len(ports) == 2
    assert all("127.0.0.1" in str(port) for port in ports)
    workers = [services[f"worker-{number}"] for number in (1, 2, 3)]
    assert all(f"scratch-{n}" in str(worker["volumes"]) for n, worker in enumerate(workers, 1))
    assert "/dags" not in str(workers)
    assert (folder / ".env").stat().st_mode & 0o077 == 0
    assert re.findall(r"^USER (.*)", (folder / "Dockerfile").read_text(), re.MULTILINE) == ["app"]


@pytest.fixture
def postgres(services):
    """A server on loopback, with the user and password that Compose would give it."""
    settings = services["postgres"]["environment"]
    with postgres_or_skip(settings["POSTGRES_USER"], settings["POSTGRES_PASSWORD"]) as port:
        yield port


@pytest.mark.timeout(900)
def test_the_services_commands_as_plain_processes(services, postgres, tmp_path):
    """Host names, ports and mount points are swapped for local ones, and listeners get loopback."""
    api_port, dask_port = free_port(), free_port()
    swaps = {
        "postgres:5432": f"127.0.0.1:{postgres}",
        "airflow-api:8080": f"127.0.0.1:{api_port}",
        "localhost:8080": f"127.0.0.1:{api_port}",
        "dask-scheduler": "127.0.0.1",
        "8786": str(dask_port),
        ":8787": "127.0.0.1:0",
        "/dags": str(CHECKOUT / "dags"),
        "/data": str(tmp_path / "data"),
        "/scratch": str(tmp_path / "scratch-SERVICE"),
        "$$": "$",
    }
    pattern = re.compile("|".join(map(re.escape, swaps)))
    group = Standalone(tmp_path / "home", CHECKOUT / "dags", api_port)
    kept = ("AIRFLOW_HOME", "AIRFLOW__API__HOST", "AIRFLOW__API__PORT")
    base = {k: v for k, v in group.env.items() if k in kept or not k.startswith("AIRFLOW")}

    def start(name):
        def local(text):
            return pattern.sub(lambda match: swaps[match[0]].replace("SERVICE", name), text)

        command = [local(word) for word in services[name]["command"]]
        if command[0] == "dask":
            command += ["--host", "127.0.0.1"]
            command += ["--dashboard-address", "127.0.0.1:0"] * (command[1] == "worker")
        env = {key: local(value) for key, value in services[name].get("environment", {}).items()}
        group.env = base | env | {"DASK_MR_DAG__HOST": name}
        return group.launch(name, *command)

    try:
        assert start("airflow-migrate").wait() == 0
        del group.processes["airflow-migrate"]
        for name in services.keys() - {"postgres", "airflow-migrate"}:
            start(name)
        group.wait_until_ready()
        password = services["airflow-api"]["environment"]["ADMIN_PASSWORD"]
        api = Api(group, password=password)
        until(lambda: api.get("/dags")["total_entries"] == 5)
        api.call("PATCH", "/dags/visitors_by_region", is_paused=False)
        run = api.call(
            "POST", "/dags/visitors_by_region/dagRuns", dag_run_id="r", logical_date=None
        )
        path = f"/dags/{run['dag_id']}/dagRuns/r"
        until(lambda: api.get(path)["state"] in ("success", "failed"), 400)
        assert api.get(path)["state"] == "success"
        assert len(list((tmp_path / "data/visitors").glob("*/_SUCCESS"))) == 3
        tab = api.http.get(
            "/mr-dag/dags/visitors_by_region/job?run_id=r&task_id=visitors&map_index=0"
        )
        assert "succeeded" in tab.text
    finally:
        group.stop(grace=0)
