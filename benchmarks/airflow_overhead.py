"""What mr_dag adds to parsing a DAG file, and what the operator adds to a job.

    python -m benchmarks.airflow_overhead [--repeats 7] [--lines 1000]

It starts Airflow's services and a Dask cluster on loopback. The operator's share is a task's
duration, as Airflow records it, less that of a task that does nothing and less the time that the
same job takes from a client that is already connected.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from distributed import Client

import mr_dag as mr
from mr_dag.airflow.standalone import Standalone, free_port
from tests.airflow.driving import Api

PARSE = """
import time
from airflow.sdk import DAG, BaseOperator

with DAG("warm"):
    BaseOperator(task_id="t")
start = time.perf_counter()
import mr_dag as mr
from mr_dag.airflow import MapReduceOperator

with DAG("d"):
    job = mr.read_text("in/{{ ds }}/*").map_reduce(str.split, mr.sum).write_text("out/{{ ds }}")
    MapReduceOperator(task_id="t", job=job)
print(time.perf_counter() - start)
"""

DAG_FILE = """
from airflow.sdk import DAG, chain, task
import mr_dag as mr
from mr_dag.airflow import MapReduceOperator

def words(line):
    for word in line.split():
        yield word, 1

job = mr.read_text("{folder}/in.txt").map_reduce(words, mr.sum)
job = job.write_text("{folder}/out", mode="overwrite")
with DAG("overhead"):
    tasks = []
    for n in range({repeats}):
        tasks.append(task(lambda: None, task_id=f"nothing_{{n}}")())
        tasks.append(MapReduceOperator(task_id=f"job_{{n}}", job=job, dask_conn_id="dask"))
    chain(*tasks)
"""


def words(line):
    for word in line.split():
        yield word, 1


def parse_seconds(env):
    done = subprocess.run([sys.executable, "-c", PARSE], env=env, capture_output=True, check=True)
    return float(done.stdout.split()[-1])


def direct_seconds(client, folder):
    counts = mr.read_text(folder / "in.txt").map_reduce(words, mr.sum)
    start = time.perf_counter()
    counts.write_text(folder / "out", mode="overwrite").run(client, progress=False)
    return time.perf_counter() - start


def task_seconds(airflow):
    """The durations of the tasks that do nothing, and of those that run the job."""
    with closing(Api(airflow).http) as http:
        dag = "/api/v2/dags/overhead"
        while not http.patch(dag, json={"is_paused": False}).is_success:
            airflow.check()
            time.sleep(1)
        http.post(f"{dag}/dagRuns", json={"dag_run_id": "r", "logical_date": None})
        while (state := http.get(f"{dag}/dagRuns/r").json()["state"]) in ("queued", "running"):
            time.sleep(2)
        if state != "success":
            sys.exit(f"the DAG run ended as {state}")
        tasks = http.get(f"{dag}/dagRuns/r/taskInstances").json()["task_instances"]
    return [
        [task["duration"] for task in tasks if task["task_id"].startswith(kind)]
        for kind in ("nothing", "job")
    ]


def show(what, seconds):
    middle = statistics.median(seconds)
    print(f"{what:<36}{middle:7.3f} s   ({min(seconds):.3f} to {max(seconds):.3f})")
    return middle


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=7, choices=range(1, 21), metavar="N")
    parser.add_argument("--lines", type=int, default=1000, help="of the word count's input")
    options = parser.parse_args()
    repeats = options.repeats
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "in.txt").write_text("to be or not to be\n" * options.lines)
        (folder / "dags").mkdir()
        (folder / "dags/overhead.py").write_text(DAG_FILE.format(folder=folder, repeats=repeats))
        airflow = Standalone(folder / "home", folder / "dags", free_port())
        try:
            parses = [parse_seconds(airflow.env) for _ in range(repeats + 1)]
            show("added to parsing a DAG file", parses[1:])
            airflow.start_dask(workers=2)
            airflow.start_airflow()
            with Client(airflow.dask_address) as client:
                client.wait_for_workers(2)
                direct = [direct_seconds(client, folder) for _ in range(repeats + 1)]
            nothing, job = task_seconds(airflow)
        finally:
            airflow.stop()
    added = show("the job as a task", job)
    added -= show("a task that does nothing", nothing)
    added -= show("the job from a connected client", direct[1:])
    print(f"{'added by the operator':<36}{added:7.3f} s")


if __name__ == "__main__":
    main()
