"""One job, on a cluster that is running or on one that a gateway starts for it."""

import functools
import os
import time
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG

import mr_dag as mr
from mr_dag.airflow import MapReduceOperator


def gated(line, folder):
    with open(f"{folder}.seen", "a") as seen:
        print(line, file=seen)
    while line == "slow" and not os.path.exists(f"{folder}/open"):
        time.sleep(0.05)
    if line == "bad":
        raise ValueError("no such word")
    yield line, 1


def job(folder):
    lines = mr.read_text(f"{folder}/in/*", split_size=8)
    counts = lines.map_reduce(functools.partial(gated, folder=folder), mr.sum, partitions=1)
    return counts.write_text(f"{folder}/out")


def note_pid(context):
    file = Path(context["params"]["folder"], f"pid-{context['ti'].try_number}")
    file.write_text(str(os.getpid()))


OWN = {"dask_conn_id": "gateway", "cluster_options": {"threads": 2}}
for name, options in {
    "plain": {"dask_conn_id": "dask"},
    "deferred": {"dask_conn_id": "dask", "deferrable": True},
    "deferred_gateway": OWN | {"workers": 1, "deferrable": True},
    "retried_gateway": OWN | {"workers": 1, "retries": 1, "retry_delay": timedelta(0)},
    "adaptive_gateway": OWN | {"workers": (0, 1)},
}.items():
    with DAG(name, params={"folder": ""}):
        MapReduceOperator(
            task_id="count",
            job=job,
            parameters={"folder": "{{ params.folder }}"},
            poll_interval=0.2,
            backups=False,
            max_attempts=1,
            on_execute_callback=note_pid,
            **options,
        )
