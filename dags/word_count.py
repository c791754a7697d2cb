"""Count the words of some text files. Trigger it with an `input` of your own, or use the sample."""

import re
from pathlib import Path

from airflow.sdk import DAG, task
from example_settings import CONN_ID, DATA

import mr_dag as mr
from mr_dag.airflow import MapReduceOperator

WORD = re.compile(r"[^\W\d_]+")


def words(line):
    for word in WORD.findall(line):
        yield word, 1


with DAG(
    "word_count",
    params={"input": f"{DATA}/books/*.txt", "output": f"{DATA}/word_counts"},
    max_active_runs=1,
    doc_md=__doc__,
    tags=["mr_dag"],
) as dag:

    @task
    def write_sample():
        """Python's language reference, which comes with Python."""
        from pydoc_data.topics import topics

        Path(DATA, "books").mkdir(parents=True, exist_ok=True)
        for name, text in topics.items():
            Path(DATA, "books", f"{name}.txt").write_text(text, "utf-8")

    write_sample() >> MapReduceOperator(
        task_id="count",
        dask_conn_id=CONN_ID,
        job=mr.read_text("{{ params.input }}")
        .map_reduce(words, mr.sum)
        .write_text("{{ params.output }}", mode="overwrite"),
    )
