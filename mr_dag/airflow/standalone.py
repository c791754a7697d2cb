"""Run Airflow and a Dask cluster on this machine's loopback, to try DAGs on.

``airflow standalone`` will not do: it serves task logs on every network interface.
"""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Mapping
from pathlib import Path

import click
import psutil

HOST = "127.0.0.1"
AIRFLOW_SERVICES = {
    "api-server": (),
    "dag-processor": (),
    "scheduler": ("--skip-serve-logs",),
    "triggerer": ("--skip-serve-logs",),
}
#: The connection to the launcher's own cluster, as ``airflow connections import`` reads it.
DASK_FILE = "dask-connection.json"


def free_port() -> int:
    with socket.create_server((HOST, 0)) as server:
        return int(server.getsockname()[1])


def require_port(port: int, cure: str) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise click.ClickException(f"cannot use port {port} ({error}); {cure}") from None


class Standalone:
    """The processes, with their database, logs and passwords under ``home``."""

    def __init__(
        self, home: Path, dags: Path, port: int, settings: Mapping[str, str] | None = None
    ) -> None:
        self.home = home.resolve()
        self.url = f"http://{HOST}:{port}"
        self.dask_address = ""
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Another Airflow's settings, such as its database, must not apply to this one.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("AIRFLOW_")}
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # it triples the time to start
        self.env = inherited | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.getenv("PATH", "")]),
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__API__HOST": HOST,
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_urlsafe(64),
            "AIRFLOW__CORE__DAGS_FOLDER": str(dags.resolve()),
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__PARALLELISM": "4",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(self.home / "passwords.json"),
            "AIRFLOW__CORE__TEST_CONNECTION": "Enabled",
            "AIRFLOW__DAG_PROCESSOR__BUNDLE_REFRESH_CHECK_INTERVAL": "2",
            "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "2",
            **(settings or {}),
        }
        if "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN" not in self.env:
            database = f"sqlite:///{self.home}/airflow.db?timeout=60"
            self.env |= {
                "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": database,
                "AIRFLOW__DATABASE__SQL_ALCHEMY_CONNECT_ARGS": (
                    "mr_dag.airflow.sqlite_locks.CONNECT_ARGS"
                ),
            }

    def password(self, user: str = "admin") -> str:
        """Airflow makes one up when it first starts."""
        return str(json.loads((self.home / "passwords.json").read_text())[user])

    def start_dask(self, workers: int) -> str:
        """Start a cluster as the connection ``dask``, and return its dashboard's address."""
        address, dashboard = (f"{HOST}:{port}" for port in self._dask_ports())
        self.dask_address = f"tcp://{address}"
        listen = ("--host", address, "--dashboard-address", dashboard)
        self.launch("dask-scheduler", "dask", "scheduler", *listen)
        for number in range(workers):
            listen = ("--host", HOST, "--dashboard-address", f"{HOST}:0")
            command = ("dask", "worker", address, "--nthreads=1", "--no-dashboard", *listen)
            self.launch(f"dask-worker-{number}", *command)
        self.env |= {"MR_DAG_CONN_ID": "dask"}
        return f"http://{dashboard}"

    def start_airflow(self) -> None:
        self._run("migrate", "airflow", "db", "migrate")
        if self.dask_address:
            # In the database, since a connection in the environment would outrank the UI's form.
            # The import leaves one that is there already, with whatever the user has changed.
            self._run("connection", "airflow", "connections", "import", DASK_FILE)
        for service in AIRFLOW_SERVICES:
            self.start_service(service)
        self.wait_until_ready()

    def wait_until_ready(self, seconds: float = 240) -> None:
        deadline = time.monotonic() + seconds
        while not self._is_healthy():
            self.check()
            if time.monotonic() > deadline:
                raise click.ClickException(f"Airflow is not ready; see the logs in {self.home}")
            time.sleep(0.25)

    def start_service(self, service: str) -> None:
        self.launch(service, "airflow", service, *AIRFLOW_SERVICES[service])

    def check(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise self._died(name)

    def stop(self, *names: str, grace: float = 5) -> None:
        """Stop these processes, or all. Tasks leave their parent's group, so each is looked up."""
        leaders = [self.processes.pop(name) for name in names or list(self.processes)]
        family: list[psutil.Process] = []
        for leader in leaders:
            with contextlib.suppress(psutil.NoSuchProcess):
                if leader.poll() is None:
                    parent = psutil.Process(leader.pid)
                    family += [parent, *parent.children(recursive=True)]
                    leader.terminate()
        for process in psutil.wait_procs(family, timeout=grace)[1]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for leader in leaders:
            leader.wait()

    def launch(self, name: str, *command: str) -> subprocess.Popen[bytes]:
        with open(self.home / f"{name}.log", "ab") as log:
            self.processes[name] = subprocess.Popen(
                command,
                cwd=self.home,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # so that Ctrl-C reaches only this process
            )
        return self.processes[name]

    def _run(self, name: str, *command: str) -> None:
        if self.launch(name, *command).wait():
            raise self._died(name)
        del self.processes[name]

    def _dask_ports(self) -> list[int]:
        """Those of the first start, so that the saved connection and links to jobs stay right."""
        file = self.home / DASK_FILE
        if not file.exists():
            extra = {"dashboard_url": f"http://{HOST}:{free_port()}"}
            fields = {"conn_type": "dask", "host": HOST, "port": free_port(), "extra": extra}
            file.write_text(json.dumps({"dask": fields}, indent=2))
        try:
            saved = json.loads(file.read_text())["dask"]
            ports = [int(saved["port"]), int(saved["extra"]["dashboard_url"].rpartition(":")[2])]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise click.ClickException(f"cannot read Dask's ports in {file}: {error!r}") from None
        for port in ports:
            require_port(port, f"free it, or change it in {file} and in the connection 'dask'")
        return ports

    def _is_healthy(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"{self.url}/api/v2/monitor/health", timeout=10) as response:
                health = json.load(response)
        except OSError:
            return False
        parts = ("scheduler", "triggerer", "dag_processor")
        return all(health[part]["status"] == "healthy" for part in parts)

    def _died(self, name: str) -> click.ClickException:
        log = self.home / f"{name}.log"
        return click.ClickException(
            f"{name} stopped. {log} ends:\n{log.read_text(errors='replace')[-2000:]}"
        )


@click.command(help="Run Airflow and a Dask cluster on loopback until Ctrl-C.")
@click.option("--dags", default="dags", type=click.Path(True, file_okay=False, path_type=Path))
@click.option("--home", default=".airflow", type=click.Path(file_okay=False, path_type=Path))
@click.option("--port", default=8080, show_default=True, help="The port of Airflow's UI.")
@click.option("--workers", default=2, show_default=True, help="The number of Dask workers.")
def main(dags: Path, home: Path, port: int, workers: int) -> None:
    require_port(port, "pass --port, or PORT= to make")
    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    for number in stop_signals:
        signal.signal(number, signal.default_int_handler)
    standalone = Standalone(home, dags, port)
    try:
        click.echo(f"Starting Airflow and Dask, with logs in {standalone.home}")
        dashboard = standalone.start_dask(workers)
        standalone.start_airflow()
        click.echo(f"Airflow:  {standalone.url}\nLogin:    admin / {standalone.password()}")
        click.echo(f"Dask:     {dashboard}\nPress Ctrl-C to stop.")
        while True:
            standalone.check()
            time.sleep(1)
    except KeyboardInterrupt:
        click.echo("Stopping")
    finally:
        for number in stop_signals:
            signal.signal(number, signal.SIG_IGN)
        standalone.stop()


if __name__ == "__main__":
    main()
