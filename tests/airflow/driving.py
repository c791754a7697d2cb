"""Drive a real Airflow over its REST API, and watch its jobs on a separate Dask cluster."""

import json
import re
import time
import uuid
from contextlib import closing
from pathlib import Path

import httpx
import psutil

from mr_dag.cluster.client.connect import connect

COUNTS = "quick\t2\nslow\t1\n"


def until(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.25)
    return value


def workers_without_airflow(folder):
    """The environment for Dask workers on which `import airflow` fails."""
    (folder / "airflow.py").write_text("raise ImportError('workers have no Airflow')")
    return {"PYTHONPATH": f"{folder}:{Path(__file__).parents[2]}"}


class Api:
    def __init__(self, standalone, user="admin", password=None):
        self.standalone = standalone
        self.http = httpx.Client(base_url=standalone.url, timeout=120, trust_env=False)
        login = {"username": user, "password": password or standalone.password(user)}
        token = self.http.post("/auth/token", json=login).json()["access_token"]
        self.http.headers["Authorization"] = f"Bearer {token}"

    def call(self, method, path, **body):
        response = self.http.request(method, f"/api/v2{path}", json=body or None)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def get(self, path):
        return self.call("GET", path)

    def point(self, conn_id, cluster):
        host, port = cluster.address.removeprefix("tcp://").split(":")
        self.http.delete(f"/api/v2/connections/{conn_id}")
        self.call(
            "POST",
            "/connections",
            connection_id=conn_id,
            conn_type="dask",
            host=host,
            port=int(port),
        )


def write_input(folder, lines=("quick", "quick", "slow")):
    (folder / "in").mkdir(parents=True)
    for number, line in enumerate(lines):
        (folder / "in" / str(number)).write_text(f"{line}\n")


class Run:
    """A run of one of the scenario DAGs, whose job stands still until `open_gate`."""

    def __init__(self, api, cluster, dag_id, folder, **conf):
        self.api, self.cluster, self.dag_id, self.folder = api, cluster, dag_id, folder
        self.id = f"run+{uuid.uuid4().hex[:8]}"
        self.path = f"/dags/{dag_id}/dagRuns/{self.id}"
        self.task_path = f"{self.path}/taskInstances/count"
        self.tab = f"/mr-dag/dags/{dag_id}/job?{httpx.QueryParams(run_id=self.id, task_id='count')}"
        conf["folder"] = str(folder)
        api.call(
            "POST", f"/dags/{dag_id}/dagRuns", dag_run_id=self.id, logical_date=None, conf=conf
        )

    def task(self):
        return self.api.get(self.task_path)

    def reach(self, state, try_number=None):
        """Wait for a state, and fail at once if the task ends in another."""

        def there():
            task = self.task()
            if task["try_number"] < (try_number or 0):
                return False
            ended = task["state"] in ("success", "failed")
            assert task["state"] == state or not ended, self.log()
            return task["state"] == state

        until(there)
        if state in ("success", "failed"):
            # On SQLite, a clear can be lost to the scheduler as it finishes the DAG run.
            until(lambda: self.api.get(self.path)["state"] == state)

    def reach_gate(self, times=1):
        def there():
            assert self.task()["state"] != "failed", self.log()
            return self.seen().count("slow") >= times

        until(there)
        self.reach("deferred" if self.dag_id.startswith(("deferred", "secrets")) else "running")

    def reach_polling(self):
        """The job may reach its gate before the task has tied itself to it and saved its status."""
        until(lambda: "count: running" in self.log())

    def reach_trigger(self):
        """The task logs the job's progress once, and its trigger does so again."""
        until(lambda: self.log().count("count: running") >= 2)

    def open_gate(self):
        (self.folder / "open").touch()

    def seen(self):
        file = self.folder.with_name(f"{self.folder.name}.seen")
        return file.read_text().split() if file.exists() else []

    def jobs(self):
        with closing(connect(self.cluster.client)) as runner:
            mine = [job for job in runner.jobs() if job.output == str(self.folder / "out")]
        return sorted(mine, key=lambda job: job.start)

    def states(self):
        """How each job of this run ended, once all have."""
        until(lambda: all(job.done for job in self.jobs()))
        return [job.state for job in self.jobs()]

    def output(self, folder="."):
        parts = sorted((self.folder / folder / "out").glob("part-*"))
        return "".join(part.read_text() for part in parts)

    def xcom(self, key="return_value"):
        return self.api.get(f"{self.task_path}/xcomEntries/{key}")["value"]

    def log(self):
        folder = self.api.standalone.home / "logs" / f"dag_id={self.dag_id}" / f"run_id={self.id}"
        lines = [
            line for file in sorted(folder.rglob("*.log")) for line in file.read_text().splitlines()
        ]
        entries = [json.loads(line) for line in lines if line.endswith("}")]
        return "\n".join(f"{entry['event']} {entry.get('error_detail', '')}" for entry in entries)

    def shown(self):
        """The words of the tab, without its styles and scripts."""
        html = self.api.http.get(self.tab).raise_for_status().text
        return " ".join(re.sub(r"(?s)<(style|script).*?</\1>|<.*?>", " ", html).split())

    def audit_log(self):
        query = httpx.QueryParams(run_id=self.id, task_id="count")
        return [entry["event"] for entry in self.api.get(f"/eventLogs?{query}")["event_logs"]]

    def process(self, try_number=1):
        return psutil.Process(int((self.folder / f"pid-{try_number}").read_text()))

    def mark_failed(self):
        self.api.call("PATCH", self.task_path, new_state="failed")

    def clear_task(self):
        self.api.call(
            "POST",
            f"/dags/{self.dag_id}/clearTaskInstances",
            dag_run_id=self.id,
            task_ids=["count"],
            only_failed=False,
            dry_run=False,
        )

    def clear_run(self):
        self.api.call("POST", f"{self.path}/clear", dry_run=False)
