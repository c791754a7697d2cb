"""A job whose input and output are in an object store, under the connection that the run names."""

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
    yield line, 1


def note_pid(context):
    file = Path(context["params"]["folder"], f"pid-{context['ti'].try_number}")
    file.write_text(str(os.getpid()))


with DAG("stored_words", params={"folder": "", "url": "", "conn": ""}):
    mapper = functools.partial(gated, folder="{{ params.folder }}")
    MapReduceOperator(
        task_id="count",
        job=mr.read_text("{{ params.url }}/in/*")
        .map_reduce(mapper, mr.sum, partitions=1)
        .write_text("{{ params.url }}/out"),
        dask_conn_id="dask",
        storage_conn_id="{{ params.conn }}",
        backups=False,
        retries=1,
        retry_delay=timedelta(0),
        on_execute_callback=note_pid,
    )
