"""Tests that import Airflow, and so run in a process of their own: see test_provider.py."""

import functools
import gzip
import inspect
import json
import os
import re
import sys
import threading
import uuid
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from operator import methodcaller
from pathlib import Path

import fsspec
import pyarrow.parquet as pq
import pytest
from airflow.sdk import DAG, AssetAlias, Connection, ObjectStoragePath, Variable, literal
from airflow.sdk.exceptions import AirflowNotFoundException, TaskDeferred

import mr_dag as mr
from mr_dag.airflow import DaskHook, MapReduceOperator, internals, storage, templates
from mr_dag.api.options import FLAGS
from mr_dag.api.rewrite import path_sets
from mr_dag.cluster.client.connect import connect
from mr_dag.protocol.rewriting import PathSet
from mr_dag.shipping import bundle

DAGS = Path(os.environ["AIRFLOW__CORE__DAGS_FOLDER"])
HOME = Path(os.environ["AIRFLOW_HOME"])


@pytest.fixture
def define(monkeypatch):
    def define(conn_id, conn_type="dask", **fields):
        connection = json.dumps({"conn_type": conn_type, **fields})
        monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", connection)

    return define


def load(name, monkeypatch, conn_id=None):
    """A DAG of the DAG folder, loaded as Airflow loads it."""
    from airflow.dag_processing.dagbag import DagBag

    monkeypatch.syspath_prepend(DAGS)
    monkeypatch.delitem(sys.modules, "example_settings", raising=False)
    if conn_id:
        monkeypatch.setenv("MR_DAG_CONN_ID", conn_id)
    bag = DagBag(DAGS / f"{name}.py")
    assert bag.import_errors == {}
    return bag.dags[name]


def lines(folder):
    return [
        line for part in sorted(folder.glob("part-*")) for line in part.read_text().splitlines()
    ]


# The DAGs that come with the project.


def test_gutenberg_on_a_cluster(bare_cluster, public_data, define, monkeypatch, tmp_path):
    define("dask", host=bare_cluster.address)
    conf = {"input": f"{public_data}/gutenberg/*.txt", "output": str(tmp_path / "out")}
    assert load("word_count", monkeypatch, "dask").test(run_conf=conf).state == "success"
    counts = {word: int(n) for word, n in map(str.split, lines(tmp_path / "out"))}
    assert (sum(counts.values()), len(counts)) == (623_948, 22_107)
    assert (counts["the"], counts["A"]) == (29_748, 509)
    with closing(connect(bare_cluster.client)) as runner:
        assert conf["output"] in [job.output for job in runner.jobs()]


def test_word_count_with_no_cluster(monkeypatch):
    assert load("word_count", monkeypatch).test().state == "success"
    text = " ".join(file.read_text("utf-8") for file in (HOME / "data/books").iterdir())
    # Not ``isalpha``: the DAG's pattern takes "²" too, which is in Python's reference.
    letters = (c if c.isalnum() and not c.isdecimal() else " " for c in text)
    expected = Counter("".join(letters).split())
    assert sorted(lines(HOME / "data/word_counts")) == sorted(
        f"{w}\t{n}" for w, n in expected.items()
    )


def test_the_daily_etl_its_check_and_its_lineage(monkeypatch):
    dag = load("daily_log_etl", monkeypatch)
    dag.get_task("traffic_by_page").retries = 0
    day, output = datetime(2026, 1, 2, tzinfo=UTC), HOME / "data/traffic/day=2026-01-02"
    assert dag.test(logical_date=day).state == "success"
    assert sum(pq.read_table(output)["hits"].to_pylist()) == 4 * (5000 - 5)

    events = map(json.loads, (HOME / "lineage.jsonl").read_text().splitlines())
    (event,) = [
        event
        for event in events
        if event["eventType"] == "COMPLETE" and event["job"]["name"].endswith("traffic_by_page")
    ]
    assert [(each["namespace"], each["name"]) for each in event["inputs"] + event["outputs"]] == [
        ("file", f"{HOME}/data/logs/2026-01-02"),
        ("file", str(output)),
    ]
    assert event["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"] == 45

    (HOME / "data/logs/2026-01-02/broken.log.gz").write_bytes(gzip.compress(b"noise\n" * 1000))
    before = (output / "_SUCCESS").read_text()
    assert dag.test(logical_date=day).state == "failed"
    assert (output / "_SUCCESS").read_text() == before


@pytest.mark.parametrize("conn_id", [None, pytest.param("dask", marks=pytest.mark.slow)])
def test_the_mapped_dag(bare_cluster, define, monkeypatch, conn_id):
    define("dask", host=bare_cluster.address)
    assert load("visitors_by_region", monkeypatch, conn_id).test().state == "success"
    for region in ("americas", "asia", "europe"):
        logs = (HOME / "data/regions" / region).iterdir()
        text = "".join(gzip.decompress(log.read_bytes()).decode() for log in logs)
        visitors = set(re.findall(r'^(\S+) .*"GET /item/39 ', text, re.MULTILINE))
        rows = map(json.loads, lines(HOME / "data/visitors" / region))
        assert {"page": "/item/39", "visitors": len(visitors)} in rows


# The operator.


class Store(dict):
    set = dict.__setitem__


class FirstTry:
    """As much of a task instance as `execute` uses."""

    dag_id, run_id, task_id, map_index, try_number, max_tries = "d", "r", "t", -1, 1, 0

    def xcom_push(self, key, value):
        json.dumps(value, allow_nan=False)


def execute(job, store=None, **settings):
    from airflow.sdk.execution_time.context import OutletEventAccessors

    with DAG("d"):
        operator = MapReduceOperator(task_id="t", job=job, **settings)
    context = {
        "ti": FirstTry(),
        "task_state_store": Store() if store is None else store,
        "outlet_events": OutletEventAccessors(),
    }
    operator.render_template_fields(context)
    return operator.execute(context), context


def copy(tmp_path, function=str):
    return mr.from_items([1, 2]).map(function).write_text(tmp_path / "out", mode="overwrite")


@pytest.mark.slow
@pytest.mark.parametrize("format", ["delta", "iceberg"])
def test_a_table_on_s3_by_a_connection_and_templates(format, s3, define, tmp_path):
    from pyiceberg.catalog import load_catalog

    extra = {"endpoint_url": s3.endpoint, "region_name": "us-east-1"}
    define("store", "aws", login="dummy-key", password="table-secret-51c0", extra=extra)
    root, uri = f"s3://store@{s3.name}", f"sqlite:///{tmp_path}/catalog.db"
    load_catalog(uri=uri).create_namespace("db")
    catalog = {"uri": uri, "warehouse": root, "token": "catalog-secret-8e2b"}
    name = f"{root}/{{{{ ti.task_id }}}}" if format == "delta" else "db.{{ ti.task_id }}"
    where = {} if format == "delta" else {"catalog": catalog}
    for ids in ([1, 2], [3, 4]):  # Each has an empty task state store, as after a clear.
        rows = mr.from_items([{"id": id} for id in ids])
        execute(getattr(rows, f"write_{format}")(name, "append", **where), local=True)
    table = getattr(mr, f"read_{format}")(name, filters=[("id", "!=", "{{ 2 + 2 }}")], **where)
    execute(table.write_text(tmp_path / "out"), local=True)
    assert lines(tmp_path / "out") == ["3"]
    secrets = {"table-secret-51c0", *([catalog["token"]] if where else [])}
    assert secrets <= set(internals.masked_secrets())


@pytest.mark.parametrize("conn_id", ["nowhere", ""])
def test_a_missing_connection_is_never_a_local_run(tmp_path, conn_id):
    with pytest.raises(AirflowNotFoundException):
        execute(copy(tmp_path), dask_conn_id=conn_id)
    assert not (tmp_path / "out").exists()


def test_a_retry_keeps_its_job_unless_the_code_has_changed(bare_cluster, define, tmp_path):
    define("dask", host=bare_cluster.address)
    store = Store()

    def job_id(function, **settings):
        return execute(copy(tmp_path, function), store, dask_conn_id="dask", **settings)[0][
            "job_id"
        ]

    first = job_id(lambda n: str(n))
    assert job_id(lambda n: str(n)) == first
    assert job_id(lambda n: str(n), durable=False) != first
    job_id(lambda n: str(-n))
    assert lines(tmp_path / "out") == ["-1", "-2"]


@pytest.mark.parametrize(
    "event",
    [
        {"job_id": "earlier", "state": "lost", "reason": "gone"},
        {"job_id": "earlier", "state": "succeeded", "summary": {}},
        {"job_id": "stale", "state": "cancelled", "summary": {}, "try_id": "first"},
        {"job_id": "stale", "state": "lost", "reason": "gone", "try_id": "first"},
    ],
    ids=lambda event: event["state"],
)
def test_the_event_of_an_earlier_try_defers_the_task_again(bare_cluster, define, tmp_path, event):
    define("dask", host=bare_cluster.address)
    endless = copy(tmp_path, lambda n: threading.Event().wait())
    ti = FirstTry()
    ti.xcom_pull = lambda **where: {"job_id": "stale", "conn_id": "dask", "try_id": "second"}
    with DAG("d"):
        operator = MapReduceOperator(task_id="t", job=endless, dask_conn_id="dask", deferrable=True)
    with closing(endless.submit(bare_cluster.client, job_id="stale")) as handle:
        try:
            with pytest.raises(TaskDeferred) as deferred:
                operator.resume_execution("execute_complete", {"event": event}, {"ti": ti})
            arguments = deferred.value.trigger.serialize()[1]
            assert (arguments["job_id"], arguments["try_id"]) == ("stale", "second")
            assert handle.status().state == "running"
        finally:
            handle.cancel()


def test_a_function_persists_on_the_tasks_cluster_and_a_retry_keeps_its_job(
    bare_cluster, define, tmp_path
):
    def job():
        return mr.from_items([1, 2]).persist().map(str).write_text(tmp_path / "out")

    define("dask", host=bare_cluster.address)
    store = Store()
    first, second = (execute(job, store, dask_conn_id="dask")[0]["job_id"] for _ in range(2))
    assert first == second
    assert lines(tmp_path / "out") == ["1", "2"]


def test_a_templated_cache_through_a_connection(define, s3, tmp_path):
    define("store", "aws", login="dummy", password="dummy", extra={"endpoint_url": s3.endpoint})
    cache = f"s3://store@{s3.name}/cache-{{{{ 1 + 1 }}}}"
    runs = [execute(copy(tmp_path), cache=cache, local=True)[0] for _ in range(2)]
    assert [run["counters"]["mr.cache.reused_tasks"] for run in runs] == [0, 2]
    assert s3.fs.ls(f"{s3.name}/cache-2/_entries")


def test_not_waiting_leaves_the_job_on_the_cluster(bare_cluster, define, tmp_path):
    define("dask", host=bare_cluster.address)
    summary, _ = execute(copy(tmp_path), dask_conn_id="dask", wait_for_completion=False)
    mr.attach(bare_cluster.client, summary["job_id"]).result()
    assert lines(tmp_path / "out") == ["1", "2"]


def test_run_options_a_function_for_a_job_and_an_alias(tmp_path):
    def job(divisor):
        return (
            mr.from_items([1, 2]).map(lambda n: str(1 // (n - divisor))).write_text(tmp_path / "o")
        )

    alias = AssetAlias("latest")
    options = {"local": True, "max_bad_records": 1, "job_id": "id-{{ 1 + 1 }}", "outlets": [alias]}
    summary, context = execute(job, parameters={"divisor": 1}, **options)
    assert (summary["job_id"], summary["counters"]["mr.skipped"]) == ("id-2", 1)
    (event,) = context["outlet_events"][alias].asset_alias_events
    assert (event.dest_asset_key.uri, event.extra) == (f"file://{tmp_path}/o", summary)


def test_a_cleared_task_replaces_its_append_and_a_retry_adds_nothing(tmp_path):
    job, store = mr.from_items([1, 2]).write_text(tmp_path / "out", mode="append"), Store()
    first, retry = (execute(job, store, local=True)[0]["job_id"] for _ in range(2))
    before = set((tmp_path / "out").glob("part-*"))
    assert first == retry != execute(job, local=True)[0]["job_id"]  # A clear drops the state.
    assert before.isdisjoint((tmp_path / "out").glob("part-*"))
    assert lines(tmp_path / "out") == ["1", "2"]


def test_what_belongs_to_airflow_is_named_before_submission(tmp_path):
    dag = DAG("d")
    with pytest.raises(mr.UserCodeError, match=r"Variable .*the global 'Variable' of .*Airflow"):
        execute(copy(tmp_path, lambda n: Variable.get("x")))
    with pytest.raises(mr.UserCodeError, match=r"a DAG object .*closure variable 'dag'"):
        bundle.pack(lambda n: dag.dag_id)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"job": mr.from_items([1])}, "expected a Job.* not Dataset"),
        ({"deferrable": "false"}, "deferrable must be True or False"),
        ({"wait_for_completion": False}, "needs a dask_conn_id"),
        ({"local": True, "dask_conn_id": "dask"}, "leave out dask_conn_id"),
        (
            {"wait_for_completion": False, "dask_conn_id": "d", "outlets": [AssetAlias("a")]},
            "outlets",
        ),
    ],
)
def test_bad_arguments_fail_as_the_dag_is_parsed(tmp_path, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MapReduceOperator(**{"task_id": "t", "job": copy(tmp_path)} | settings)


def keep(row, day, pattern, limit):
    return True


def test_only_paths_and_parameters_are_templated():
    with DAG("d"):
        before = MapReduceOperator(task_id="before", job=lambda: None)
        rows = mr.read_parquet(
            ["{{ ds }}/a", "https://user:hunter2@host/b", mr.on_workers("/logs/{{ ds }}")],
            filters=[("day", "=", "{{ ds }}")],
            storage_options={"key": "hunter2"},
        ).filter(functools.partial(keep, day="{{ ds }}", pattern="a{#}", limit=3))
        job = rows.join(rows, on="id").write_jsonl("out/{{ ds }}")
        operator = MapReduceOperator(task_id="t", job=job)
        chained = mr.from_items([1]).filter(functools.partial(keep, day=before.output))
        after = MapReduceOperator(task_id="after", job=chained.write_text("out"))
    assert after.upstream_task_ids == {"before"}
    operator.render_template_fields({"ds": "D"})
    assert operator.paths == {
        "input": "D/a",
        "input 2": "https://host/b",
        "input 3": "/logs/D",
        "day": "D",
        "keep.day": "D",
        "output": "out/D",
    }
    rendered = operator.build_job({})
    assert [given.paths for given in path_sets(rendered)] == [
        ("D/a", "https://user:hunter2@host/b"),
        ("/logs/D",),
        ("out/D",),
    ]
    left, right = rendered.nodes[-1].parents
    assert left is right
    assert left.function.keywords == {"day": "D", "pattern": "a{#}", "limit": 3}
    assert left.parents[0].reader.filters == ((("day", "=", "D"),),)
    assert path_sets(job)[-1].paths == ("out/{{ ds }}",)
    with pytest.raises(ValueError, match="rendered as nothing"):
        templates.put_back(job, operator.paths | {"output": ""})


def test_a_partial_is_templated_wherever_it_stands():
    bound = functools.partial(keep, day="{{ ds }}")
    rows = mr.read_csv("in", types={"n": bound}).map_reduce(keep, mr.top(1, bound))
    job = rows.aggregate("a", best=("b", mr.top(1, bound))).write_text("out")
    operator = MapReduceOperator(task_id="t", job=job)
    operator.render_template_fields({"ds": "D"})
    last = operator.build_job({}).nodes[-1]
    found = (
        last.outputs[0][2].key,
        last.parents[0].reducer.key,
        last.parents[0].parents[0].reader.types[0][1],
    )
    assert [function.keywords for function in found] == [{"day": "D"}] * 3


DAY = "{{ ds }}"
SETTINGS = {"input": "in/{{ ds }}", "suffix": "!"}


def on_the_day(line):
    return line.startswith(DAY)


class Since:
    def __init__(self, day):
        self.day = day

    def __call__(self, line):
        return line >= self.day


def closing_over(day):
    return lambda line: day in line


@pytest.mark.parametrize(
    "function",
    [
        lambda line: line == "{{ ds }}",
        lambda line: any(word in {"x", "{{ds}}"} for word in line.split()),
        lambda line, day="day={{ macros.ds_add(ds, -1) | ds_nodash }}": day in line,
        lambda line: on_the_day(line),
        lambda line: SETTINGS["input"] in line,
        closing_over("{% if params.all %}x{% endif %}"),
        functools.partial(lambda line, n: DAY in line, n="{{ 1 }}"),
        functools.cache(on_the_day),
        Since("{{ data_interval_start }}"),
        re.compile("^{{ ds }}").match,
        methodcaller("startswith", "{{ ds }}"),
    ],
)
@pytest.mark.parametrize("returned", [False, True])
def test_a_template_inside_a_function_is_refused(tmp_path, function, returned):
    job = mr.from_items(["a"]).filter(function).write_text(tmp_path / "out")
    with pytest.raises(ValueError, match=r"holds the text .*functools\.partial"):
        execute((lambda: job) if returned else job, local=True)
    assert not (tmp_path / "out").exists()


def test_a_template_is_refused_in_any_step_and_in_a_returned_jobs_path(tmp_path):
    rows = mr.from_items([{"a": 1}])
    for job in (
        rows.aggregate("a", best=("a", mr.top(1, on_the_day))).write_text(tmp_path),
        rows.join(rows.sort(on_the_day), on="a").write_text(tmp_path),
        rows.write_text(tmp_path, require=on_the_day),
        mr.read_csv("in", types={"n": on_the_day}).write_text(tmp_path),
        lambda: rows.write_text(f"{tmp_path}/{DAY}"),
    ):
        with pytest.raises(ValueError, match="holds the text"):
            execute(job, local=True)


def test_other_braces_are_left_alone(tmp_path):
    def braces(ds):
        """Is given {{ ds }} by the DAG."""
        texts = [f"{{ ds }}{ds}", '{{"ds": {}}}'.format(ds), "{{{ds}}}".format(ds=ds)]  # noqa: UP032
        texts += [re.sub(r"\{\{ ds \}\}|{{(\w+)}}|\d{{2}}", "", "{{ name }}"), SETTINGS["suffix"]]
        return " ".join(texts)

    execute(mr.from_items([1], splits=1).map(braces).write_text(tmp_path / "out"), local=True)
    assert lines(tmp_path / "out") == ['{ ds }1 {"ds": 1} {1} {{ name }} !']


@pytest.mark.parametrize("returned", [False, True])
def test_a_literal_is_unwrapped(tmp_path, returned):
    def show(n, text, more):
        return f"{text} {more}"

    job = copy(tmp_path, functools.partial(show, text=literal("{{"), more=[literal("{{ ds }}")]))
    execute((lambda: job) if returned else job, local=True)
    assert lines(tmp_path / "out") == ["{{ ['{{ ds }}']"] * 2


def test_a_mapped_operator_serialises_the_same_at_every_parse():
    from airflow.serialization.serialized_objects import DagSerialization

    def parse():
        lines = mr.read_text("s3://b/in", storage_options={"key": "hunter2"}).map(lambda x: x)
        job = lines.write_text(
            "s3://b/out", storage_options={"key": "hunter2"}, require=lambda c: 1
        )
        with DAG("d") as dag:
            MapReduceOperator.partial(task_id="a", job=job).expand(parameters=[{}])
            MapReduceOperator.partial(task_id="b").expand(job=[job])
        return dag

    first, second = (json.dumps(DagSerialization.to_dict(dag)) for dag in [parse(), parse()])
    assert first == second
    assert "hunter2" not in first


# Connections.

PEMS = {"tls_ca": "a\nb", "tls_cert": "a\nb"}


@pytest.mark.parametrize(
    ("fields", "address"),
    [
        ({"host": "h"}, "tcp://h:8786"),
        ({"host": "h", "port": 1}, "tcp://h:1"),
        ({"host": "tls://[::1]:2"}, "tls://[::1]:2"),
        ({"host": " h:2/ ", "port": 2}, "tcp://h:2"),
        ({"host": "h", "extra": {"tls_ca": "ca.pem", "tls_cert": "me.pem"}}, "tls://h:8786"),
    ],
)
def test_addresses(define, fields, address):
    define("c", **fields)
    assert DaskHook("c").address == address


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "has no host"),
        ({"host": "h", "conn_type": "http"}, "has the type 'http'"),
        ({"host": "h", "extra": {"tls_ca_fiel": "x"}}, "has the field 'tls_ca_fiel'"),
        ({"host": "h", "extra": {"tls_ca": "x"}}, "needs both"),
        ({"host": "tcp://h", "extra": {"tls_ca": "x", "tls_cert": "y"}}, "starts with tcp://"),
        ({"host": "h:1", "port": 2}, "the port 1 in its host and 2 as its port"),
        ({"host": "h:port"}, "not a name or address"),
        ({"host": "h/status"}, "not a name or address"),
        ({"host": "http://h:8787"}, "belongs in dashboard_url"),
        ({"host": "h", "extra": {"dashboard_url": "h:8787"}}, "does not start with http://"),
        ({"host": "h", "extra": PEMS | {"tls_cert": "/no/me.pem"}}, "tls_cert the file /no/me.pem"),
        ({"host": "h", "extra": PEMS | {"tls_private_key": "/no/k.pem"}}, "the file /no/k.pem"),
        ({"host": "h", "extra": PEMS | {"tls_private_key": "MIIE/vQ"}}, "key the file, which"),
        ({"host": "h", "extra": PEMS | {"tls_ca": "-----BEGIN x"}}, "line breaks in tls_ca"),
    ],
)
def test_bad_connections(define, fields, message):
    define("c", **fields)
    passed, said = DaskHook("c").test_connection()
    assert not passed
    assert message in said


@pytest.mark.parametrize(
    ("given", "root"),
    [
        ("https://example.org/dask/", "https://example.org/dask"),
        ("https://example.org/dask/status", "https://example.org/dask"),
        ("example.org", "http://h:8787"),
    ],
)
def test_links_use_the_dashboards_public_address(define, given, root):
    define("c", host="h", extra={"dashboard_url": given})
    assert DaskHook("c").public_url("http://h:8787/mapreduce?job=j") == f"{root}/mapreduce?job=j"


def test_a_job_over_tls(make_cluster, define, tmp_path):
    from airflow.sdk._shared.secrets_masker import redact
    from distributed import Security

    pems = Security.temporary()
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    cert.write_text(pems.tls_client_cert)
    key.write_text(pems.tls_client_key)
    files = {"tls_ca_file": cert, "tls_client_cert": cert, "tls_client_key": key}
    cluster = make_cluster(1, security=Security(**{name: str(f) for name, f in files.items()}))
    host, port = cluster.address.removeprefix("tls://").split(":")
    extra = {"tls_ca": str(cert), "tls_cert": cert.read_text(), "tls_private_key": key.read_text()}
    define("secure", host=host, port=int(port), extra=extra)
    execute(copy(tmp_path), dask_conn_id="secure")
    assert lines(tmp_path / "out") == ["1", "2"]
    assert DaskHook("secure").test_connection()[0]
    assert redact(key.read_text()) == "***"


def test_a_long_list_of_urls_is_masked_as_far_as_it_is_shown():
    from airflow.sdk._shared.secrets_masker import redact
    from airflow.sdk.execution_time.task_runner import _serialize_rendered_fields

    urls = [f"https://host/page?token=hidden-{number:05}" for number in range(20_000)]
    with DAG("d"):
        operator = MapReduceOperator(task_id="t", job=list, parameters={"z": urls[::-1], "a": urls})
    operator.render_template_fields({})
    shown = _serialize_rendered_fields(operator)["parameters"]
    assert "page***" in shown
    assert "hidden" not in shown
    assert redact(urls[-1]) == urls[-1] == operator.parameters["a"][-1]


def test_storage_connections(define, monkeypatch):
    from airflow.sdk._shared.secrets_masker import redact

    define("a", "aws", login="a-long-key-id", password="p" * 9, extra={"region_name": "eu-west-1"})
    define("role", "aws", extra={"role_arn": "arn"})
    define("ftp", "ftp", login="ann", password="q" * 9)

    def resolve(*paths, default=None, **options):
        return storage.resolve(PathSet("input", paths, options), default)[1:3]

    keys = {
        "key": "a-long-key-id",
        "secret": "p" * 9,
        "client_kwargs": {"region_name": "eu-west-1"},
    }
    (given, _) = path_sets(mr.read_text(ObjectStoragePath("s3://b/x", conn_id="a")).write_text("o"))
    assert resolve(*given.paths) == (("s3://b/x",), keys)
    assert resolve("s3://b/x", "/local", default="a", anon=False)[1] == keys | {"anon": False}
    assert resolve("s3://b/x") == (("s3://b/x",), None)
    assert resolve("sftp://ann@host/x") == (("sftp://ann@host/x",), None)
    assert resolve("ftp://host/x", default="ftp")[1] == {"username": "ann", "password": "q" * 9}
    assert redact("a-long-key-id in eu-west-1") == "*** in eu-west-1"
    resolve("https://host/x", auth=("ann", "a-long-password"), hosts=["a-long-host"])
    assert redact("a-long-password at a-long-host") == "*** at a-long-host"
    with pytest.raises(ValueError, match="must share a connection"):
        resolve("s3://a@b/x", "s3://b/y")
    monkeypatch.setitem(sys.modules, "airflow.providers.amazon.aws.hooks.s3", None)
    with pytest.raises(ValueError, match="pip install apache-airflow-providers-amazon"):
        resolve("s3://role@b/x")
    monkeypatch.setattr(storage, "has_fs", lambda scheme: True)  # As with Azure's provider.
    url = "abfss://data@account.dfs.core.windows.net/x"
    assert storage.split_connection(url) == (None, url)
    assert storage.split_connection(url.replace("//", "//a@")) == ("a", url)
    assert storage.split_connection("abfs://a@data/x") == ("a", "abfs://data/x")


class Cloud(fsspec.AbstractFileSystem):
    """Like gcsfs and adlfs, it ignores the options that it does not know."""

    def __init__(self, project=None, token=None, **ignored):
        raise AssertionError("no test opens it")


@pytest.mark.parametrize(
    ("path", "fields", "message"),
    [
        ("cloud://b/x", {"extra": {"key_path": "/key.json"}}, "sets key_path"),
        ("cloud://b/x", {"login": "account", "password": "k"}, "sets password, a login"),
        ("cloud://b/x", {}, "holds no credentials"),
        ("cloud://b/x", {"conn_type": "aws", "login": "k", "password": "s"}, "the type 'aws'"),
        ("nosuch://b/x", {"login": "ann"}, "no file system"),
        ("abfs://c@container/x", {"conn_type": "wasb", "login": "a", "password": "k"}, ""),
        (
            "hdfs://c@/x",
            {"conn_type": "hdfs", "extra": {"effective_user": "ann"}},
            "effective_user",
        ),
        ("webhdfs://other:1/x", {"conn_type": "hdfs", "host": "node"}, "the host node"),
        ("ftp://host/x", {"login": "ann", "port": 2121}, "the port 2121"),
        ("s3://b/x", {"extra": {"keyfile_dict": "{}"}}, "sets keyfile_dict"),
        ("s3://b/x", {"conn_type": "aws", "extra": {"s3_config_file": "f"}}, "s3_config_file"),
        ("s3://b/x", {"conn_type": "aws", "host": "minio"}, "endpoint_url"),
        ("s3://b/x", {"conn_type": "aws", "password": "s"}, "lacks its access key"),
    ],
)
def test_a_connection_that_would_be_ignored_is_refused(define, path, fields, message):
    fsspec.register_implementation("cloud", Cloud, clobber=True)
    define("c", **{"conn_type": "google_cloud_platform"} | fields)
    with pytest.raises(ValueError, match=f"the connection 'c' cannot be used .*{message}"):
        storage.resolve(PathSet("input", (path,), None), None if "@" in path else "c")


def test_a_connections_identity_reaches_its_file_system(define):
    define("h", "hdfs", host="node", port=9870, login="ann")
    define("a", "aws", login="k", password="s")

    def options(path, conn_id):
        return storage.resolve(PathSet("input", (path,), None), conn_id).storage_options

    assert options("webhdfs://node:9870/x", "h") == {"user": "ann"}
    assert options("zip://*.csv::s3://b/a.zip", "a") == {"s3": {"key": "k", "secret": "s"}}


def test_the_cluster_masks_the_jobs_secrets_and_learns_no_others(bare_cluster, define, tmp_path):
    from airflow.sdk.log import mask_secret

    define("dask", host=bare_cluster.address)
    define("db", "generic", password="the pass.word+1")
    mask_secret(airflows_own := uuid.uuid4().hex)
    password = Connection.get("db").password
    job = copy(tmp_path, lambda n: str(print(password)))
    assert airflows_own not in storage.secrets_in(job)
    summary, _ = execute(job, dask_conn_id="dask")
    status = mr.attach(bare_cluster.client, summary["job_id"]).status(attempts=True)
    assert {word for attempt in status.attempts for word in attempt.log.split()} == {"***"}


def test_airflow_still_has_the_private_names_that_we_use():
    from airflow.sdk._shared.secrets_masker import mask_secret

    secret = f"a.b+c\\d e-{uuid.uuid4()}"
    mask_secret(secret)
    assert secret in internals.masked_secrets()
    assert internals.redact(f"<{secret}>") == "<***>"


def test_airflow_knows_each_hook_of_the_listener():
    from airflow.listeners.listener import get_listener_manager

    from mr_dag.airflow import listener

    names = [name for name in vars(listener) if name.startswith("on_")]
    assert len(names) == 5
    for name in names:
        hook = getattr(get_listener_manager().hook, name)
        assert hook.spec, f"Airflow has no hook {name}"
        assert listener in [each.plugin for each in hook.get_hookimpls()]


def test_the_operator_takes_each_run_option():
    assert FLAGS.keys() <= inspect.signature(MapReduceOperator.__init__).parameters.keys()
