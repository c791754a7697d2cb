"""One job under several settings. Each run names a folder with its input, gate and output."""

import asyncio
import functools
import logging
import os
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, Asset, ObjectStoragePath, task

import mr_dag as mr
from mr_dag.airflow import MapReduceOperator


@dataclass
class Word:
    text: str


def gated(line, folder, secret=""):
    import gates

    logging.getLogger("words").warning("before the gate")
    gates.wait_at_gate(folder, line)
    logging.getLogger("words").warning("past the gate with %s, as %s", line, secret)
    print("logging in with", secret)
    if line == "bad":
        raise ValueError(f"no such word {secret}")
    mr.Counter("lines").add()
    return line


def pair(line):
    yield line, Word(line)


def count(line, words):
    yield line, sum(isinstance(word, Word) for word in words)


def note_pid(context):
    Path(context["params"]["folder"], f"pid-{context['ti'].try_number}").write_text(
        str(os.getpid())
    )


def job(folder):
    lines = mr.read_text(f"{folder}/in/*", split_size=8).map(
        functools.partial(gated, folder=folder)
    )
    return lines.map_reduce(pair, count, partitions=1).write_text(f"{folder}/out", mode="overwrite")


FOLDER = "{{ params.folder }}"
COMMON = {
    "dask_conn_id": "{{ params.conn }}",
    "poll_interval": 0.2,
    "backups": False,
    "max_attempts": 1,
    "on_execute_callback": note_pid,
}
RETRY = {"retries": 1, "retry_delay": timedelta(0)}


def dag(name):
    return DAG(name, params={"folder": "", "conn": "dask", "bucket": "", "id": ""})


for name, deferrable in (("plain", False), ("deferred", True)):
    settings = COMMON | {"task_id": "count", "job": job(FOLDER), "deferrable": deferrable}
    with dag(name):
        MapReduceOperator(**settings, outlets=[Asset(f"{name}_counts")], profile=True)
    with dag(f"{name}_retried"):
        MapReduceOperator(**settings, **RETRY)
    with dag(f"{name}_timed"):
        MapReduceOperator(**settings, execution_timeout=timedelta(seconds=10))
    with dag(f"{name}_resumed"):
        lines = mr.read_text(f"{FOLDER}/in/*", split_size=8)
        copy = lines.map(functools.partial(gated, folder=FOLDER)).write_text(f"{FOLDER}/out")
        MapReduceOperator(**settings | {"job": copy}, **RETRY, reconnect_timeout=0)

with dag("retried_later"):
    LATER = {"retries": 1, "retry_delay": timedelta(hours=1), "job_id": "{{ params.id }}"}
    MapReduceOperator(task_id="count", job=job(FOLDER), **LATER, **COMMON)

with dag("last_try"):
    MapReduceOperator(task_id="count", job=job(FOLDER), reconnect_timeout=0, **COMMON)

with dag("deferred_impatient"):
    IMPATIENT = {"deferrable": True, "reconnect_timeout": 3}
    MapReduceOperator(task_id="count", job=job(FOLDER), **IMPATIENT, **COMMON)

with dag("not_waiting"):
    MapReduceOperator(task_id="count", job=job(FOLDER), wait_for_completion=False, **COMMON)

with dag("forgotten"):
    MapReduceOperator(task_id="count", job=job(FOLDER), lease=5, **COMMON)


async def priced(row, rate):
    await asyncio.sleep(0.01)
    return {"shop": row["shop"], "price": row["price"] * int(rate)}


with dag("mapped"):
    MapReduceOperator(
        task_id="prices",
        job=mr.read_json(f"{FOLDER}/sales.json")
        .union(mr.read_jsonl(f"{FOLDER}/sales.jsonl"))
        .filter(lambda row: row["price"] > 0, concurrency=2)
        .map(functools.partial(priced, rate="{{ 1 + 1 }}"), concurrency=4)
        .aggregate("shop", median=("price", mr.quantile(0.5)), kinds=("price", mr.count_distinct))
        .write_jsonl(f"{FOLDER}/prices/out"),
        deferrable=True,
        **COMMON,
    )

    @task.mapreduce(deferrable=True, **COMMON)
    def decorated(part, params=None):
        return job(f"{params['folder']}/{part}")

    decorated.expand(part=["a"])
    MapReduceOperator.partial(
        task_id="count", job=job(FOLDER + "/{{ task.parameters.part }}"), **COMMON
    ).expand(parameters=[{"part": "b"}, {"part": "c"}])

with dag("secrets"):
    MapReduceOperator(
        task_id="count",
        job=mr.read_text(ObjectStoragePath("s3://store@{{ params.bucket }}/in/*"), split_size=8)
        .map(functools.partial(gated, folder=FOLDER, secret="{{ conn.store.password }}"))
        .write_text("s3://{{ params.bucket }}/out", mode="overwrite"),
        storage_conn_id="store",
        deferrable=True,
        **COMMON,
    )

with dag("urls"):
    MapReduceOperator.partial(
        task_id="count",
        job=mr.read_text("nosuch://ann:url-password@host/{{ params.bucket }}").write_text(FOLDER),
    ).expand(parameters=[{"pages": ["nosuch://host/page?token={{ 'url-token' | upper }}"]}])


def doubled(row, secret):
    print("logging in with", secret)
    return {"n": 2 * row["n"]}


with dag("database"):
    MapReduceOperator(
        task_id="count",
        job=mr.read_sql("select n from source where day = $1", "shop", "n", ["{{ params.id }}"])
        .map(functools.partial(doubled, secret="{{ conn.shop.password }}"))
        .write_sql("{{ params.bucket }}", "shop", mode="append"),
        deferrable=True,
        **COMMON,
    )
