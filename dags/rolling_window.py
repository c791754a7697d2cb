"""Each day, sum the last seven days' access logs by page, and parse only the new day.

    airflow backfill create --dag-id rolling_window --from-date 2026-01-07 --to-date 2026-01-14 \\
        --max-active-runs 1

The job reads the whole window, and `cache=` spares it the files that an earlier run has parsed.
A late or corrected file is parsed by the next run, with nothing to clear.
"""

from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import access_logs
from airflow.sdk import DAG, task
from example_settings import CONN_ID, DATA

import mr_dag as mr

# A run that is triggered by hand may have no logical date.
DAY = "{{ (dag_run.logical_date or dag_run.run_after) | ds }}"


def window(day):
    return [str(date.fromisoformat(day) - timedelta(days)) for days in reversed(range(7))]


with DAG(
    "rolling_window",
    schedule="@daily",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    doc_md=__doc__,
    tags=["mr_dag"],
) as dag:

    @task
    def fetch_logs(last_day):
        """Stands in for whatever delivers your logs."""
        for day in window(last_day):
            if not Path(DATA, "logs", day).exists():
                access_logs.make_up(f"{DATA}/logs/{day}", seed=day)

    @task.mapreduce(dask_conn_id=CONN_ID, cache=f"{DATA}/cache")
    def weekly_traffic(last_day):
        return (
            mr.read_text([f"{DATA}/logs/{day}/*.log.gz" for day in window(last_day)])
            .flat_map(access_logs.parse)
            .aggregate("page", hits=mr.count, bytes=("bytes", mr.sum))
            .write_parquet(f"{DATA}/weekly_traffic/day={last_day}", mode="overwrite")
        )

    fetch_logs(DAY) >> weekly_traffic(DAY)
