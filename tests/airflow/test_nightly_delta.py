"""The example that keeps Delta tables, under Airflow's real services."""

import json
from collections import Counter
from contextlib import closing
from datetime import date

import deltalake
import pytest

from mr_dag.airflow.standalone import Standalone, free_port
from tests.airflow.conftest import IMPATIENT
from tests.airflow.driving import Api, until
from tests.cluster.processes import CHECKOUT

DAG = "/dags/nightly_delta"


@pytest.fixture
def api(tmp_path, bare_cluster):
    (dags := tmp_path / "dags").mkdir()
    for name in ("nightly_delta.py", "example_settings.py"):
        (dags / name).write_text((CHECKOUT / "dags" / name).read_text())
    settings = {"MR_DAG_CONN_ID": "dask", "MR_DAG_DATA": str(tmp_path / "data")}
    standalone = Standalone(tmp_path / "home", dags, free_port(), IMPATIENT | settings)
    try:
        standalone.start_airflow()
        api = Api(standalone)
        api.point("dask", bare_cluster)
        with closing(api.http):
            yield api
    finally:
        standalone.stop(grace=0)


def runs_succeed(api, count):
    def ended():
        runs = api.get(f"{DAG}/dagRuns")["dag_runs"]
        return (
            len(runs) == count and all(r["state"] in ("success", "failed") for r in runs) and runs
        )

    until(lambda: api.get("/dags")["dags"])
    runs = until(ended, 400)
    assert [run["state"] for run in runs] == ["success"] * count
    return {run["logical_date"][:10]: run["dag_run_id"] for run in runs}


def rows(path, *columns):
    found = deltalake.DeltaTable(path).to_pyarrow_dataset().to_table(list(columns))
    return Counter(zip(*found.to_pydict().values(), strict=True))


def assert_equal_to_a_rebuild(data):
    delivered, orders, cents = Counter(), Counter(), Counter()
    for file in data.glob("orders/*/*.jsonl"):
        for order in map(json.loads, file.read_text().splitlines()):
            key = date.fromisoformat(order["day"]), order["shop"]
            delivered[date.fromisoformat(file.parent.name), *key, order["cents"]] += 1
            orders[key] += 1
            cents[key] += order["cents"]
    assert rows(data / "deliveries", "night", "day", "shop", "cents") == delivered
    revenue = Counter((*key, orders[key], cents[key]) for key in orders)
    assert rows(data / "revenue", "day", "shop", "orders", "cents") == revenue
    return orders.total()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_schedule_a_backfill_a_late_file_and_a_clear_end_as_a_rebuild(api, tmp_path):
    data = tmp_path / "data"
    runs_succeed(api, 1)  # The schedule's own night.
    days = {"from_date": "2026-01-01T00:00:00Z", "to_date": "2026-01-02T00:00:00Z"}
    api.call("POST", "/backfills", dag_id="nightly_delta", **days)
    run_id = runs_succeed(api, 3)["2026-01-01"]
    assert assert_equal_to_a_rebuild(data) == 3000

    late = [{"day": day, "shop": "late", "cents": 5} for day in ("2025-12-25", "2026-01-01")]
    (data / "orders/2026-01-01/late.jsonl").write_text("".join(f"{json.dumps(o)}\n" for o in late))
    cleared = {"task_ids": ["load"], "include_downstream": True, "only_failed": False}
    api.call("POST", f"{DAG}/clearTaskInstances", dag_run_id=run_id, dry_run=False, **cleared)
    until(lambda: api.get(f"{DAG}/dagRuns/{run_id}/taskInstances/revenue")["try_number"] == 2)
    runs_succeed(api, 3)
    assert assert_equal_to_a_rebuild(data) == 3002
    assert deltalake.DeltaTable(data / "deliveries").version() == 3
