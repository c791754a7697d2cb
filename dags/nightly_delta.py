"""Keep two Delta tables from the files that arrive each night.

A night's delivery may hold orders of earlier days.

- `deliveries` has every row that arrived. A night appends to it once: clear the task after a
  late file, and it replaces what that night added.
- `revenue` has a partition for each day. A night works out again each day that it delivered.

So nights can be backfilled and cleared in any order, and both tables end as a rebuild would.
"""

import json
import random
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path

from airflow.sdk import DAG, Asset, task
from example_settings import CONN_ID, DATA

import mr_dag as mr
from mr_dag.airflow import MapReduceOperator

NIGHT = "{{ (dag_run.logical_date or dag_run.run_after) | ds }}"


def delivered(order, night):
    return {**order, "day": date.fromisoformat(order["day"]), "night": date.fromisoformat(night)}


with DAG(
    "nightly_delta",
    schedule="@daily",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=1)},
    doc_md=__doc__,
    tags=["mr_dag"],
) as dag:

    @task
    def fetch_orders(night):
        """Stands in for whatever delivers your files. One order in five is a day late."""
        file = Path(DATA, "orders", night, "shop.jsonl")
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            dice = random.Random(night)
            with file.open("w") as lines:
                for number in range(1000):
                    day = date.fromisoformat(night) - timedelta(days=number % 5 == 0)
                    order = {"day": str(day), "shop": dice.choice("ABC")}
                    print(json.dumps(order | {"cents": dice.randrange(10_000)}), file=lines)

    load = MapReduceOperator(
        task_id="load",
        dask_conn_id=CONN_ID,
        outlets=[Asset("deliveries")],
        job=mr.read_jsonl(f"{DATA}/orders/{NIGHT}/*.jsonl")
        .map(partial(delivered, night=NIGHT))
        .write_delta(f"{DATA}/deliveries", mode="append", partition_by="day"),
    )

    tonight = mr.read_delta(f"{DATA}/deliveries", filters=[("night", "=", NIGHT)])
    revenue = MapReduceOperator(
        task_id="revenue",
        dask_conn_id=CONN_ID,
        outlets=[Asset("revenue")],
        # Two nights may deliver for one day, and the one that read the table last must win.
        max_active_tis_per_dag=1,
        job=mr.read_delta(f"{DATA}/deliveries")
        .join(tonight.aggregate("day"), "day", how="semi", broadcast=True)
        .aggregate(["day", "shop"], orders=mr.count, cents=("cents", mr.sum))
        .write_delta(f"{DATA}/revenue", mode="overwrite_partitions", partition_by="day"),
    )

    fetch_orders(NIGHT) >> load >> revenue
