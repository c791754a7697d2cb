"""The operator under Airflow's API server, scheduler, DAG processor and triggerer."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest

import mr_dag as mr
from tests.airflow.driving import COUNTS, Api, Run, until, write_input
from tests.fixtures.databases import PASSWORD

pytestmark = pytest.mark.timeout(600)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@contextmanager
def cluster_gone(run):
    run.api.call("DELETE", "/connections/dask")
    try:
        yield
    finally:
        run.api.point("dask", run.cluster)


@pytest.fixture
def start(api, bare_cluster, tmp_path):
    runs = []

    def start(dag_id, lines=("quick", "quick", "slow"), cluster=bare_cluster, **conf):
        write_input(tmp_path, lines)
        runs.append(Run(api, cluster, dag_id, tmp_path, **conf))
        return runs[-1]

    yield start
    for run in runs:
        run.open_gate()


@pytest.mark.parametrize("dag_id", ["plain", "deferred"])
def test_success(api, start, dag_id):
    run = start(dag_id)
    run.reach_gate()
    link = until(lambda: api.get(f"{run.task_path}/links")["extra_links"]["Job status"])
    (job,) = run.jobs()
    assert job.id in httpx.get(link, trust_env=False).text
    until(lambda: "before the gate" in run.log())

    run.open_gate()
    run.reach("success")
    assert run.states() == ["succeeded"]
    assert run.output() == COUNTS
    summary = run.xcom()
    assert summary.keys() == {"job_id", "output", "counters"}
    assert (summary["job_id"], summary["output"]) == (job.id, str(run.folder / "out"))
    assert summary["counters"]["lines"] == 3
    assert run.task()["rendered_fields"]["paths"] == {
        "input": f"{run.folder}/in/*",
        "gated.folder": str(run.folder),
        "output": f"{run.folder}/out",
    }
    events = api.get(f"/assets/events?source_dag_id={dag_id}")["asset_events"]
    assert summary in [event["extra"] for event in events]
    assert api.get(f"{run.task_path}/links")["extra_links"]["Job status"] == link
    for expected in ("Plan:", f"read_text({run.folder}/in/*)", "count: running", "lines = 3"):
        assert expected in run.log()
    for once in ("before the gate", "past the gate with quick", "past the gate with slow"):
        assert len(re.findall(rf"words, map task \d on \S+: {once}", run.log())) == 1
    assert re.search(r"Profile: .*\n.* gates.py:\d+ in wait_at_gate", run.log())


@pytest.mark.parametrize("dag_id", ["plain", slow("deferred")])
def test_a_mapper_error(start, dag_id):
    run = start(dag_id, ["quick", "bad"])
    run.reach("failed")
    assert run.states() == ["failed"]
    assert run.output() == ""
    assert re.search(r'scenarios.py", line \d+, in gated\n +raise ValueError', run.log())


@pytest.mark.parametrize("how", ["kill", slow("terminate")])
def test_a_retry_reattaches_to_the_job_of_a_killed_task(start, how):
    run = start("plain_retried")
    run.reach_gate()
    getattr(run.process(), how)()
    until(lambda: "Reattaching" in run.log())
    run.open_gate()
    run.reach("success", try_number=2)
    assert run.states() == ["succeeded"]
    assert sorted(run.seen()) == ["quick", "quick", "slow"]
    assert run.output() == COUNTS


@pytest.mark.parametrize("dag_id", [slow("plain_resumed"), "deferred_resumed"])
def test_a_retry_resumes_on_a_new_scheduler(api, start, make_cluster, dag_id):
    cluster = make_cluster(1, threads=2)
    api.point("doomed", cluster)
    run = start(dag_id, ["quick", "slow"], cluster, conn="doomed")
    run.reach_gate()
    until(lambda: list((run.folder / "out").rglob("journal*")))
    (first,) = run.jobs()
    replacement = make_cluster(1)
    api.point("doomed", replacement)
    run.cluster = replacement
    cluster.kill_scheduler()
    run.reach_gate(times=2)
    run.open_gate()
    run.reach("success", try_number=2)
    assert [(job.id, job.state) for job in run.jobs()] == [(first.id, "succeeded")]
    assert run.seen().count("quick") == 1
    assert run.output() == "quick\nslow\n"


@pytest.mark.parametrize(
    ("dag_id", "clear"),
    [
        ("deferred", Run.clear_task),
        slow("deferred", Run.clear_run),
        slow("plain", Run.clear_task),
        slow("plain", Run.clear_run),
    ],
)
def test_a_clear_replaces_a_running_job(start, dag_id, clear):
    run = start(dag_id)
    run.reach_gate()
    clear(run)
    run.reach_gate(times=2)
    run.open_gate()
    run.reach("success")
    assert run.states() == ["cancelled", "succeeded"]
    assert run.output() == COUNTS


@pytest.mark.slow
@pytest.mark.parametrize("clear", [Run.clear_task, Run.clear_run])
def test_a_clear_recomputes_a_finished_job(start, clear):
    run = start("plain")
    run.open_gate()
    run.reach("success")
    clear(run)
    run.reach("success", try_number=2)
    assert run.states() == ["succeeded", "succeeded"]
    assert len(run.seen()) == 6
    assert run.output() == COUNTS


@pytest.mark.slow
def test_a_clear_cancels_the_job_that_a_killed_task_left(start):
    run = start("plain")
    run.reach_gate()
    run.process().kill()
    run.reach("failed")
    assert [job.state for job in run.jobs()] == ["running"]
    run.clear_task()
    run.reach_gate(times=2)
    run.open_gate()
    run.reach("success")
    assert run.states() == ["cancelled", "succeeded"]
    assert run.output() == COUNTS


@pytest.mark.parametrize("dag_id", ["plain_retried", "deferred_retried"])
def test_marking_failed_cancels_the_job(api, start, dag_id):
    run = start(dag_id)
    run.reach_gate()
    if dag_id.startswith("deferred"):
        run.reach_trigger()
    run.mark_failed()
    assert run.states() == ["cancelled"]
    assert run.task()["state"] == "failed"
    assert run.output() == ""
    until(lambda: "count: cancelled" in run.log(), 60)
    with cluster_gone(run):
        until(lambda: "cancelled" in run.shown(), 60)


@pytest.mark.parametrize(("job_id", "whole_run"), [("", False), slow("my-own-id", True)])
def test_marking_failed_between_tries_cancels_the_job(api, start, job_id, whole_run):
    run = start("retried_later", id=job_id)
    run.reach_gate()
    run.reach_polling()
    run.process().kill()
    run.reach("up_for_retry")
    assert run.jobs()[0].id in run.shown()
    assert "Below is the job as it was" not in run.shown()
    api.call("PATCH", run.path, state="failed") if whole_run else run.mark_failed()
    assert run.states() == ["cancelled"]
    assert run.output() == ""
    until(lambda: "mr_dag job cancelled" in run.audit_log())
    with cluster_gone(run):
        assert "cancelled" in run.shown()


@pytest.mark.slow
def test_the_tab_shows_a_failure_until_the_retry(start):
    run = start("retried_later", ["bad"])
    run.reach("up_for_retry")
    assert "no such word" in run.shown()
    with cluster_gone(run):
        assert "no such word" in run.shown()
    run.mark_failed()


@pytest.mark.slow
def test_a_frozen_scheduler_hangs_neither_airflow_nor_a_deferred_task(api, start, make_cluster):
    cluster = make_cluster(1, threads=2)
    api.point("frozen", cluster)
    run = start("deferred_impatient", cluster=cluster, conn="frozen")
    run.reach_gate()
    run.reach_trigger()
    job_id = run.jobs()[0].id
    cluster.scheduler.send_signal(signal.SIGSTOP)
    try:
        # More loads than the API server has threads.
        with ThreadPoolExecutor(50) as browsers:
            tabs = [browsers.submit(run.shown) for _ in range(50)]
            assert api.get(run.path)["dag_run_id"] == run.id
        for tab in tabs:
            assert job_id in tab.result()
            assert "Below is the job as it was" in tab.result()
        run.reach("failed")
        assert "Lost the cluster" in run.log()
    finally:
        cluster.scheduler.send_signal(signal.SIGCONT)


@pytest.mark.slow
def test_the_tab_says_how_a_job_ended_that_nobody_waited_for(api, make_cluster, tmp_path):
    cluster = make_cluster(1, threads=2)
    api.point("restarted", cluster)
    runs = {}
    for name, line in {"committed": "quick", "watched": "bad", "lost": "slow"}.items():
        write_input(tmp_path / name, [line])
        runs[name] = Run(api, cluster, "not_waiting", tmp_path / name, conn="restarted")
    for run in runs.values():
        run.reach("success")
        assert "Not waiting for the job" in run.log()
    assert runs["committed"].states() == ["succeeded"]
    assert runs["watched"].states() == ["failed"]
    assert "no such word" in runs["watched"].shown()

    cluster.kill_scheduler()
    cluster.start_scheduler()
    api.point("restarted", cluster)
    until(lambda: "succeeded" in runs["committed"].shown())
    assert "no such word" in runs["watched"].shown()
    until(lambda: "finds no commit of it" in runs["lost"].shown())
    runs["lost"].open_gate()


@pytest.mark.slow
def test_the_job_of_a_killed_last_try_publishes_nothing(start):
    run = start("last_try")
    run.reach_gate()
    run.reach_polling()
    run.process().kill()
    run.reach("failed")
    run.open_gate()
    assert run.states() == ["cancelled"]
    assert run.output() == ""


@pytest.mark.slow
def test_a_trigger_cancels_the_job_of_a_cleared_task_that_cannot_start(api, start):
    run = start("deferred")
    run.reach_gate()
    run.reach_trigger()
    api.call("PATCH", "/dags/deferred", is_paused=True)
    try:
        run.clear_task()
        assert run.states() == ["cancelled"]
        run.mark_failed()
    finally:
        api.call("PATCH", "/dags/deferred", is_paused=False)


@pytest.mark.slow
@pytest.mark.parametrize("whole_run", [False, True])
def test_marking_failed_cancels_the_job_while_no_triggerer_runs(api, start, whole_run):
    api.standalone.stop("triggerer")
    try:
        run = start("deferred")
        run.reach_gate()
        api.call("PATCH", run.path, state="failed") if whole_run else run.mark_failed()
        assert run.states() == ["cancelled"]
    finally:
        api.standalone.start_service("triggerer")


@pytest.mark.parametrize("dag_id", [slow("plain_timed"), "deferred_timed"])
def test_execution_timeout_cancels_the_job(start, dag_id):
    run = start(dag_id)
    run.reach("failed")
    assert run.states() == ["cancelled"]
    assert "AirflowTaskTimeout" in run.log()
    assert run.output() == ""


@pytest.mark.slow
def test_a_forgotten_job_ends_with_its_lease(start):
    run = start("forgotten")
    run.reach_gate()
    until(lambda: (job := run.jobs()[0]).now - job.start > 8)
    assert run.jobs()[0].state == "running"
    run.process().kill()
    run.reach("failed")
    assert run.states() == ["cancelled"]
    assert run.output() == ""


@pytest.mark.slow
@pytest.mark.parametrize("grace", [0, 30], ids=["killed", "stopped"])
def test_a_job_survives_a_triggerer_restart(api, start, grace):
    run = start("deferred")
    run.reach_gate()
    run.reach_trigger()
    api.standalone.stop("triggerer", grace=grace)
    api.standalone.start_service("triggerer")
    run.open_gate()
    run.reach("success", try_number=1)
    assert run.states() == ["succeeded"]
    assert run.output() == COUNTS


@pytest.mark.slow
def test_mapped_tasks_run_one_job_each(api, start, tmp_path):
    for part in "abc":
        write_input(tmp_path / part, [part])
    sales = [{"shop": "x", "price": price, "note": "unread"} for price in (0, 1, 1, 4)]
    (tmp_path / "sales.json").write_text(json.dumps(sales[:3], indent=2))
    (tmp_path / "sales.jsonl").write_text(json.dumps(sales[3]))
    run = start("mapped")
    until(lambda: api.get(run.path)["state"] in ("success", "failed"))
    assert api.get(run.path)["state"] == "success", run.log()
    assert [run.output(part) for part in "abc"] == ["a\t1\n", "b\t1\n", "c\t1\n"]
    assert f"{tmp_path}/c/out" in api.http.get(f"{run.tab}&map_index=1").text
    assert json.loads(run.output("prices")) == {"shop": "x", "median": 2, "kinds": 2}
    assert "fields: 'price', 'shop'" in run.log()


def test_a_planted_secret_appears_nowhere(api, start, bare_cluster, s3, planted):
    def stored():
        return {name: s3.fs.cat(name) for name in s3.fs.find(s3.name)}

    s3.fs.pipe({f"{s3.name}/in/0": b"quick\n", f"{s3.name}/in/1": b"slow\n"})
    run = start("secrets", bucket=s3.name)
    run.reach_gate()
    until(lambda: any("journal" in name for name in s3.fs.find(s3.name)))
    places = {"while running": stored(), "trigger": run.task(), "tab": api.http.get(run.tab).text}
    run.open_gate()
    run.reach("success")
    assert f"{s3.name}/out/_SUCCESS" in stored()

    # A mapper that puts the secret in its error.
    s3.fs.pipe(f"{s3.name}/in/0", b"bad\n")
    run.clear_task()
    run.reach("failed", try_number=2)
    assert "no such word ***" in run.log()

    files = [file for file in api.standalone.home.rglob("*") if file.is_file()]
    assert any(file.name == "airflow.db" for file in files)
    failed = mr.attach(bare_cluster.client, run.xcom("mr_dag_job")["job_id"]).status(attempts=True)
    assert "logging in with ***" in str(failed.attempts)
    places |= {"status": failed, "last tab": api.http.get(run.tab).text}
    places |= {"bucket": stored(), "dask": bare_cluster.logs()}
    places |= {str(file): file.read_bytes() for file in files}
    for secret in planted.values():
        assert [name for name, content in places.items() if secret in str(content)] == []


@pytest.mark.slow
def test_a_cleared_task_replaces_its_rows_in_a_database(api, start, bare_cluster, db):
    fields = {"conn_type": "sqlite", "host": db.uri.removeprefix("sqlite:///")}
    if not db.is_sqlite:
        url = urlsplit(db.uri)
        fields = {"conn_type": "postgres", "host": url.hostname, "port": url.port, "schema": "ann"}
        fields |= {"login": "ann", "extra": json.dumps(dict(parse_qsl(url.query)))}
    api.http.delete("/api/v2/connections/shop")
    api.call("POST", "/connections", connection_id="shop", password=PASSWORD, **fields)
    db("create table source (n integer, day text)", "insert into source values (1, 'a'), (2, 'b')")
    db("create table loaded (n integer)", "insert into loaded values (0)")
    run = start("database", id="a", bucket="loaded")
    run.reach("success")
    assert db("select n from loaded order by n") == [(0,), (2,)]

    db("insert into source values (3, 'a')")
    run.clear_task()
    run.reach("success", try_number=2)
    assert db("select n from loaded order by n") == [(0,), (2,), (6,)]
    assert db.tables() == ["loaded", "source"]

    assert run.task()["rendered_fields"]["paths"]["output"] == "shop"
    status = mr.attach(bare_cluster.client, run.xcom()["job_id"]).status(attempts=True)
    assert "logging in with ***" in str(status.attempts)
    places = {"status": status, "tab": api.http.get(run.tab).text, "dask": bare_cluster.logs()}
    places |= {str(f): f.read_bytes() for f in api.standalone.home.rglob("*") if f.is_file()}
    places["ledger"] = db("select * from _mr_dag_jobs")
    assert [name for name, content in places.items() if "s3cr3t" in str(content)] == []


def test_rendered_templates_hide_the_secrets_of_urls(api, start):
    run = start("urls", bucket="b")
    until(lambda: api.get(run.path)["state"] == "failed")
    fields = api.get(f"{run.task_path}/0")["rendered_fields"]
    assert fields["paths"]["input"] == "nosuch://***@host/b"
    assert fields["parameters"] == {"pages": ["nosuch://host/page***"]}
    assert "url-password" not in run.log()


# Airflow's UI hears of a theme that was chosen in another window by this event.
CHOOSE_THEME = "newValue => dispatchEvent(new StorageEvent('storage', {key: 'theme', newValue}))"


def test_the_tab_in_a_browser(api, start, browser_page):
    from playwright.sync_api import expect

    run = start("plain")
    run.reach_gate()
    page = browser_page
    page.set_viewport_size({"width": 1600, "height": 1100})
    page.goto(f"{api.standalone.url}/dags/plain/runs/{run.id}/tasks/count/details")
    page.locator("input[name=username]").fill("admin")
    page.locator("input[name=password]").fill(api.standalone.password())
    page.locator("button[type=submit]").click()
    page.locator("a[title=MapReduce]:visible").click()
    frame = page.frame_locator("iframe")
    frame.get_by_text(run.jobs()[0].id).first.wait_for()
    assert "running" in frame.locator("body").inner_text().lower()

    # Airflow's theme counts, and not the system's.
    for system, theme in (("light", "dark"), ("dark", "light")):
        page.emulate_media(color_scheme=system)
        page.evaluate(CHOOSE_THEME, theme)
        expect(frame.locator("html")).to_have_css("color-scheme", theme, timeout=60_000)
    run.open_gate()
    frame.get_by_text("succeeded").first.wait_for()
    page.screenshot(path=run.folder / "tab.png")
    run.reach("success")

    # The job is still there to see when its cluster is not.
    with cluster_gone(run):
        assert "succeeded" in run.shown()


def test_the_tab_is_behind_airflows_access_control(api, start):
    run = start("plain")
    run.reach_gate()
    job_id = run.jobs()[0].id
    until(lambda: job_id in api.http.get(run.tab).text)
    assert httpx.get(api.standalone.url + run.tab, trust_env=False).status_code == 401

    outsider = Api(api.standalone, "outsider").http
    assert outsider.get(run.tab).status_code == 403
    assert outsider.get(f"{run.tab}&dag_id=deferred").status_code == 403
    allowed = outsider.get(run.tab.replace("/plain/", "/deferred/") + f"&job={job_id}")
    assert allowed.status_code == 200
    assert job_id not in allowed.text

    # Editing the task's XCom does not open the job of another task.
    notes = run.xcom("mr_dag_job")
    other = mr.from_items([1]).write_text(run.folder / "other").run(run.cluster.client).job_id
    api.call("PATCH", f"{run.task_path}/xcomEntries/mr_dag_job", value=notes | {"job_id": other})
    assert other not in api.http.get(run.tab).text


def test_the_connection_forms_test_button(api, bare_cluster):
    def press(**fields):
        fields = dict.fromkeys(["extra", "login", "password", "port", "schema"]) | fields
        return api.call("POST", "/connections/test", connection_id="c", conn_type="dask", **fields)

    host = bare_cluster.address.removeprefix("tcp://")
    assert "has 2 workers" in press(host=host)["message"]
    assert "remove one" in press(host=host, port=1)["message"]


def test_the_provider_is_registered_once_and_warns_of_nothing(api):
    assert "mr_dag" in [plugin["name"] for plugin in api.get("/plugins")["plugins"]]
    assert api.get("/plugins/importErrors")["import_errors"] == []
    kinds = api.http.get("/ui/connections/hook_meta").json()
    (dask,) = [kind for kind in kinds if kind["connection_type"] == "dask"]
    assert "tls_private_key" in dask["extra_fields"]
    logs = (file.read_text(errors="replace") for file in api.standalone.home.rglob("*.log"))
    warned = [line for log in logs for line in log.splitlines() if "Deprecat" in line]
    assert [line for line in warned if "mr_dag/" in line or "mr_dag." in line] == []
