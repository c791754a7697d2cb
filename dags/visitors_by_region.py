"""Count each page's distinct visitors, with one job for each region.

On a Dask cluster the jobs run side by side, and the tasks wait in the triggerer.
"""

import access_logs
from airflow.sdk import DAG, task
from example_settings import CONN_ID, DATA

import mr_dag as mr


def page_and_visitor(request):
    yield request["page"], request["ip"]


def count_distinct(page, visitors):
    yield {"page": page, "visitors": len(set(visitors))}


with DAG("visitors_by_region", max_active_runs=1, doc_md=__doc__, tags=["mr_dag"]) as dag:

    @task
    def fetch_logs():
        regions = ["americas", "asia", "europe"]
        for region in regions:
            access_logs.make_up(f"{DATA}/regions/{region}", seed=region)
        return regions

    @task.mapreduce(
        dask_conn_id=CONN_ID, deferrable=True, map_index_template="{{ task.op_kwargs.region }}"
    )
    def visitors(region):
        return (
            mr.read_text(f"{DATA}/regions/{region}/*.log.gz")
            .flat_map(access_logs.parse)
            .map_reduce(page_and_visitor, count_distinct)
            .write_jsonl(f"{DATA}/visitors/{region}", mode="overwrite")
        )

    @task
    def report(jobs):
        return {job["output"]: job["counters"]["mr.output.records"] for job in jobs}

    report(visitors.expand(region=fetch_logs()))
