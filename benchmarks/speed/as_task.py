"""Run a case as an Airflow task, and take its time from Airflow's own record."""

import sys
import time
import uuid
from contextlib import closing, contextmanager

DAG_FILE = """
from airflow.sdk import DAG, task

with DAG("bench", is_paused_upon_creation=False, render_template_as_native_obj=True):

    @task.mapreduce(dask_conn_id="dask", cache="{{ dag_run.conf['cache'] }}")
    def job(dag_run=None):
        from benchmarks.speed.cases import job_of

        return job_of(dag_run.conf["case"], dag_run.conf["paths"])

    job()
"""


@contextmanager
def airflow_on(address, folder):
    from mr_dag.airflow.standalone import Standalone, free_port
    from tests.airflow.driving import Api

    (folder / "dags").mkdir()
    (folder / "dags/bench.py").write_text(DAG_FILE)
    connection = {"AIRFLOW_CONN_DASK": address.replace("tcp://", "dask://")}
    airflow = Standalone(folder / "home", folder / "dags", free_port(), connection)
    try:
        airflow.start_airflow()
        api = Api(airflow)
        with closing(api.http):
            while not api.http.get("/api/v2/dags/bench").is_success:
                airflow.check()
                time.sleep(1)
            yield lambda case, *paths: duration(api, case, paths, folder / "cache")
    finally:
        airflow.stop()


def duration(api, case, paths, cache):
    runs, name = "/dags/bench/dagRuns", uuid.uuid4().hex
    conf = {"case": case.name, "paths": list(map(str, paths))}
    conf["cache"] = str(cache) if case.cached else None
    api.call("POST", runs, dag_run_id=name, logical_date=None, conf=conf)
    while (task := api.get(f"{runs}/{name}/taskInstances/job"))["end_date"] is None:
        time.sleep(1)
    if task["state"] != "success":
        sys.exit(f"The task for {case.name} ended as {task['state']}")
    return float(task["duration"])
