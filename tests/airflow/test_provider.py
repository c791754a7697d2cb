"""What can be tested without Airflow's services.

Importing Airflow takes over logging for the whole process, so each test here starts another.
"""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import click
import psutil
import pytest
import sqlalchemy

from mr_dag.airflow import sqlite_locks
from mr_dag.airflow.standalone import DASK_FILE, Standalone, free_port
from tests.airflow.driving import Api, until
from tests.cluster.processes import CHECKOUT, running


def python(*arguments, home, **env):
    # The settings of the developer's own Airflow, its database above all, must not apply.
    dropped = ("AIRFLOW_", "PYTHONDONTWRITEBYTECODE")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=CHECKOUT,
        env=inherited | {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"} | env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-5_000:]
    return done.stdout


@pytest.mark.timeout(900)
@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_inside_airflow(tmp_path, marks):
    transport = {"type": "file", "log_file_path": str(tmp_path / "lineage.jsonl"), "append": True}
    python("-m", "airflow", "db", "migrate", home=tmp_path)
    python(
        *("-m", "pytest", Path(__file__).with_name("inside_airflow.py"), "-m", marks),
        *("-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/tests"),
        *("-o", "filterwarnings=error::DeprecationWarning:mr_dag.*\nerror::FutureWarning:mr_dag.*"),
        home=tmp_path,
        AIRFLOW__CORE__DAGS_FOLDER=str(CHECKOUT / "dags"),
        AIRFLOW__OPENLINEAGE__TRANSPORT=json.dumps(transport),
    )


@pytest.mark.timeout(300)
def test_a_field_of_a_result_feeds_the_next_task(tmp_path):
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/chain.py").write_text(f"""if True:
        from airflow.sdk import DAG, task
        import mr_dag as mr
        from mr_dag.airflow import MapReduceOperator

        @task.mapreduce(local=True)
        def mark(folder, to):
            return mr.read_text(folder).map(lambda line: line + "!").write_text(to)

        with DAG("chain") as dag:
            job = mr.from_items(["a"], 1).write_text("{tmp_path}/1")
            first = MapReduceOperator(task_id="first", job=job, local=True)
            second = mark(first.output["output"], "{tmp_path}/2")
            mark(second["output"], "{tmp_path}/3")

        if __name__ == "__main__":
            assert dag.test().state == "success"
    """)
    python("-m", "airflow", "db", "migrate", home=tmp_path)
    python(tmp_path / "dags/chain.py", home=tmp_path)
    assert (tmp_path / "3/part-00000.txt").read_text() == "a!!\n"


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_each_of_several_outputs_has_its_xcom_asset_event_and_lineage(tmp_path):
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/split.py").write_text(f"""if True:
        import json
        from airflow.sdk import DAG, Asset, AssetAlias, task
        import mr_dag as mr
        from mr_dag.airflow import MapReduceOperator

        @task.mapreduce(local=True)
        def copy(folder):
            return mr.read_text(folder).write_text("{tmp_path}/copy")

        with DAG("split") as dag:
            numbers = mr.from_items(range(5), 1)
            job = mr.together(
                odd=numbers.filter(lambda n: n % 2).write_text("{tmp_path}/{{{{ ti.task_id }}}}"),
                every=numbers.write_text("{tmp_path}/all", mode="append"),
            )
            outlets = [Asset("odd"), Asset("file://{tmp_path}/all"), AssetAlias("both")]
            split = MapReduceOperator(task_id="odd", job=job, local=True, outlets=outlets)
            copy(split.output["odd.output"])

        if __name__ == "__main__":
            from airflow.models.asset import AssetEvent
            from airflow.utils.session import create_session

            assert dag.test().state == "success"
            with create_session() as session:
                events = [(each.asset.name, each.extra) for each in session.query(AssetEvent)]
            open("{tmp_path}/events.json", "w").write(json.dumps(events))
    """)
    transport = {"type": "file", "log_file_path": str(tmp_path / "lineage.jsonl"), "append": True}
    python("-m", "airflow", "db", "migrate", home=tmp_path)
    settings = {"AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps(transport)}
    python(tmp_path / "dags/split.py", home=tmp_path, **settings)
    assert (tmp_path / "copy/part-00000.txt").read_text() == "1\n3\n"

    odd, every = (f"{tmp_path}/odd", 2), (f"{tmp_path}/all", 5)
    events = json.loads((tmp_path / "events.json").read_text())
    assert {name: (e["output"], e["counters"]["mr.output.records"]) for name, e in events} == {
        "odd": odd,
        f"file://{tmp_path}/odd": odd,
        f"file://{tmp_path}/all": every,
    }
    runs = map(json.loads, (tmp_path / "lineage.jsonl").read_text().splitlines())
    (run,) = [r for r in runs if (r["eventType"], r["job"]["name"]) == ("COMPLETE", "split.odd")]
    rows = [(o["name"], o["outputFacets"]["outputStatistics"]["rowCount"]) for o in run["outputs"]]
    assert rows == [odd, every]


def test_parsing_a_dag_imports_nothing_heavy(tmp_path):
    script = """if True:
        import sys
        from airflow.sdk import DAG, task
        import mr_dag as mr
        from mr_dag.airflow import MapReduceOperator
        with DAG("d"):
            MapReduceOperator(task_id="t", job=mr.read_text("a").write_parquet("b"))
            task.mapreduce(lambda: None, task_id="u")()
        print({"distributed", "dask", "pyarrow", "numpy", "fastapi"} & sys.modules.keys())
    """
    assert python("-c", script, home=tmp_path).splitlines()[-1] == "set()"


@pytest.mark.slow
def test_the_plugin_file_stands_in_for_a_missing_entry_point(tmp_path):
    script = """if True:
        import importlib.metadata, runpy
        import airflow.sdk
        print("MapReducePlugin" in runpy.run_path("plugins/mr_dag_plugin.py"))
        importlib.metadata.entry_points = lambda **selection: []
        print("MapReducePlugin" in runpy.run_path("plugins/mr_dag_plugin.py"))
    """
    assert python("-c", script, home=tmp_path).splitlines()[-2:] == ["False", "True"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_backfill_of_the_rolling_window_parses_each_day_once(tmp_path):
    standalone = Standalone(
        tmp_path, CHECKOUT / "dags", free_port(), {"MR_DAG_DATA": str(tmp_path)}
    )
    try:
        standalone.start_airflow()
        api, dag = Api(standalone), "/dags/rolling_window"
        until(lambda: api.http.get(f"/api/v2{dag}").is_success)
        api.call("PATCH", dag, is_paused=False)
        days = {"from_date": "2026-01-07T00:00:00Z", "to_date": "2026-01-09T00:00:00Z"}
        api.call("POST", "/backfills", dag_id="rolling_window", max_active_runs=1, **days)

        def runs():
            return api.get(f"{dag}/dagRuns?run_type=backfill&order_by=logical_date")["dag_runs"]

        until(lambda: [run["state"] in ("success", "failed") for run in runs()] == [True] * 3, 600)
        tasks = [
            f"{dag}/dagRuns/{run['dag_run_id']}/taskInstances/weekly_traffic" for run in runs()
        ]
        counters = [api.get(f"{task}/xcomEntries/counters")["value"] for task in tasks]
        assert [each["mr.cache.reused_tasks"] for each in counters] == [0, 24, 24]
        assert {(each["mr.input.records"], each["malformed"]) for each in counters} == {
            (140_000, 140)
        }
        assert "Cache, map: 24 reused; 4 run, since the input is new" in str(
            api.get(f"{tasks[2]}/logs/1")
        )
    finally:
        standalone.stop(grace=0)


def test_a_savepoint_takes_sqlites_write_lock_before_it_reads(tmp_path):
    url = f"sqlite:///{tmp_path}/db"
    engine = sqlalchemy.create_engine(url, connect_args=sqlite_locks.CONNECT_ARGS)
    with closing(sqlite3.connect(tmp_path / "db", timeout=0, isolation_level=None)) as other:
        other.executescript("pragma journal_mode=wal; create table runs (n)")
        with engine.begin() as backfill, backfill.begin_nested():
            backfill.exec_driver_sql("select * from runs").all()
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                other.execute("insert into runs values (1)")
            backfill.exec_driver_sql("insert into runs values (2)")
        assert other.execute("select * from runs").fetchall() == [(2,)]
    engine.dispose()


def test_standalone_keeps_dasks_ports(tmp_path, monkeypatch):
    monkeypatch.setattr(Standalone, "launch", lambda *command: None)

    def start():
        standalone = Standalone(tmp_path, tmp_path, 0)
        return standalone.start_dask(workers=0), standalone.dask_address

    first = start()
    assert start() == first
    port = int(first[1].rpartition(":")[2])
    with socket.create_server(("127.0.0.1", port)), pytest.raises(click.ClickException) as refused:
        start()
    assert f"cannot use port {port}" in refused.value.message
    (tmp_path / DASK_FILE).write_text("{}")
    with pytest.raises(click.ClickException, match="cannot read Dask's ports"):
        start()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_standalone_runs_the_dags_on_loopback_and_stops_at_ctrl_c(tmp_path):
    port = free_port()
    dags = shutil.copytree(CHECKOUT / "dags", tmp_path / "dags")
    command = ["-m", "mr_dag.airflow.standalone", f"--home={tmp_path}", f"--port={port}"]
    command += [f"--dags={dags}"]
    with subprocess.Popen(
        [sys.executable, *command], cwd=CHECKOUT, stdout=subprocess.PIPE, text=True
    ) as launcher:
        try:
            login = next(line for line in launcher.stdout if line.startswith("Login:"))
            standalone = Standalone(tmp_path, CHECKOUT / "dags", port)
            assert login.split()[-1] == standalone.password()
            api = Api(standalone)
            until(lambda: api.get("/dags")["total_entries"] == 5)
            for dag_id in ("word_count", "visitors_by_region"):
                api.call("PATCH", f"/dags/{dag_id}", is_paused=False)
                api.call("POST", f"/dags/{dag_id}/dagRuns", logical_date=None)
            api.call("PATCH", "/dags/daily_log_etl", is_paused=False)
            days = {"from_date": "2026-01-01T00:00:00Z", "to_date": "2026-01-02T00:00:00Z"}
            api.call("POST", "/backfills", dag_id="daily_log_etl", **days)

            def states():
                return [run["state"] for run in api.get("/dags/~/dagRuns")["dag_runs"]]

            until(lambda: len(states()) == 5 and {*states()} <= {"success", "failed"}, 500)
            assert states() == ["success"] * 5
            assert (tmp_path / "data/traffic/day=2026-01-02/_SUCCESS").exists()

            # Airflow looks for new files every 300 s by default, which is longer than this waits.
            (dags / "new.py").write_text("from airflow.sdk import DAG\ndag = DAG('new')")
            until(lambda: api.http.get("/api/v2/dags/new").is_success, 60)

            closed = {"conn_type": "dask", "host": "127.0.0.1", "port": free_port()}
            api.call("PATCH", "/connections/dask", connection_id="dask", **closed)
            run = api.call("POST", "/dags/word_count/dagRuns", logical_date=None)["dag_run_id"]
            tasks = f"/dags/word_count/dagRuns/{run}/taskInstances?state=failed&state=up_for_retry"
            (task,) = until(lambda: api.get(tasks)["task_instances"])
            log = tasks.partition("?")[0] + f"/{task['task_id']}/logs/1"
            until(lambda: f"reached at tcp://127.0.0.1:{closed['port']}" in str(api.get(log)))
            family = psutil.Process(launcher.pid).children(recursive=True)
            sockets = [
                each for child in family if running(child) for each in child.net_connections()
            ]
            assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        finally:
            launcher.send_signal(signal.SIGINT)
            launcher.communicate()  # It prints as it stops, so the pipe must stay open.
    assert launcher.returncode == 0
    until(lambda: not any(map(running, family)))
