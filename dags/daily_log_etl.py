"""Sum each day's access logs by page, into Parquet.

A run replaces only its own day, so days can be backfilled and run again in any order:

    airflow backfill create --dag-id daily_log_etl --from-date 2026-01-01 --to-date 2026-01-07

If over 1% of a day's lines are malformed, the job fails and that day's earlier output stays.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import access_logs
from airflow.sdk import DAG, Asset, task
from example_settings import CONN_ID, DATA

import mr_dag as mr
from mr_dag.airflow import MapReduceOperator

# A run that is triggered by hand may have no logical date.
DAY = "{{ (dag_run.logical_date or dag_run.run_after) | ds }}"


def few_are_malformed(counters):
    return counters.get("malformed", 0) <= 0.01 * counters["mr.input.records"]


with DAG(
    "daily_log_etl",
    schedule="@daily",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=1)},
    doc_md=__doc__,
    tags=["mr_dag"],
) as dag:

    @task
    def fetch_logs(day):
        """Stands in for whatever delivers your logs."""
        if not Path(DATA, "logs", day).exists():
            access_logs.make_up(f"{DATA}/logs/{day}", seed=day)

    fetch_logs(DAY) >> MapReduceOperator(
        task_id="traffic_by_page",
        dask_conn_id=CONN_ID,
        execution_timeout=timedelta(hours=1),
        outlets=[Asset("traffic_by_page")],
        job=mr.read_text(f"{DATA}/logs/{DAY}/*.log.gz")
        .flat_map(access_logs.parse)
        .aggregate("page", hits=mr.count, failures=("failed", mr.sum), bytes=("bytes", mr.sum))
        .write_parquet(f"{DATA}/traffic/day={DAY}", mode="overwrite", require=few_are_malformed),
    )
