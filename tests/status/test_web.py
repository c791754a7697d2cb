"""The routes on a real scheduler's HTTP server, fed with made-up jobs."""

import urllib.error
import urllib.request

import pytest
from distributed import LocalCluster
from prometheus_client.parser import text_string_to_metric_families

from mr_dag.protocol.reports import Failure
from mr_dag.protocol.status import WorkerFailure
from mr_dag.status import web
from tests.status.statuses import START, attempt, job, stage


@pytest.fixture(scope="module")
def scheduler():
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield cluster.scheduler


@pytest.fixture
def root(scheduler):
    return f"http://127.0.0.1:{scheduler.http_server.port}"


@pytest.fixture
def jobs(scheduler):
    known = {}
    web.install(scheduler, lambda: [*known.values()], lambda id, _: known.get(id))
    return known


def get(url):
    with urllib.request.urlopen(url) as response:
        return response.read().decode()


def test_the_index_follows_new_jobs_and_links_to_any_id(jobs, root, browser_page):
    browser_page.goto(f"{root}/mapreduce")
    assert "No job" in browser_page.inner_text("main")
    awkward = " ../a&job=b#c%2F é"
    jobs[awkward] = job(id=awkward, name="nightly")
    browser_page.click("text=nightly")
    browser_page.wait_for_selector("#phases")
    assert browser_page.text_content("#heading code") == awkward
    browser_page.click("text=All jobs")
    browser_page.wait_for_selector("#jobs")


def test_a_live_page_keeps_its_filter_says_when_it_is_stale_and_stops(jobs, root, browser_page):
    jobs["j1"] = job("running", attempts=(attempt(0), attempt(1, end=None)))
    browser_page.goto(root + web.job_path("j1"))
    browser_page.wait_for_selector("#attempts tbody tr")
    browser_page.fill("#search", "1")

    del jobs["j1"]
    browser_page.wait_for_selector("#stale:visible")
    assert browser_page.inner_text("#attempts tbody .state") == "running"

    jobs["j1"] = job(attempts=(attempt(0), attempt(1)))
    browser_page.wait_for_selector("#stale", state="hidden")
    assert browser_page.inner_text("h1 .state") == "succeeded"
    assert browser_page.locator("#attempts tbody .state").all_inner_texts() == ["won"]
    assert browser_page.get_attribute("body", "data-refreshes") is None


def test_an_unknown_job_is_not_found(jobs, root):
    with pytest.raises(urllib.error.HTTPError) as raised:
        get(root + web.job_path("<b>"))
    assert raised.value.code == 404
    assert "knows no job &lt;b&gt;" in raised.value.read().decode()


def test_the_page_answers_under_a_prefix_and_beside_the_dashboard(jobs, root):
    assert "No job" in get(f"{root}/dask/mapreduce/")
    assert get(f"{root}/health") == "ok"


def test_gauges_count_all_jobs_and_detail_the_unfinished(jobs, root):
    busy = stage(tasks=10, running=2, completed=3, fraction=0.4)
    jobs["a"] = job("running", id='a"}', stages=(busy,), counters={"mr.input.bytes": 70})
    jobs["b"] = job(id="b")
    samples = {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(get(f"{root}/metrics"))
        for sample in family.samples
    }
    assert samples["mr_dag_jobs", "running"] == samples["mr_dag_jobs", "succeeded"] == 1
    assert samples["mr_dag_stage_tasks", "0", 'a"}', "idle", "map"] == 5
    assert samples["mr_dag_stage_progress", "0", 'a"}', "map"] == 0.4
    assert samples["mr_dag_job_bytes", 'a"}', "input"] == 70
    assert not any("b" in labels for labels in samples)


def many(count=35):
    failure = Failure("user", "UserCodeError", "KeyError: 'price'")
    for number in range(count):
        yield job(
            "failed" if number == 20 else "succeeded",
            seconds=number + 1,
            id=f"count-{number:032}",
            name=f"nightly_orders.count_by_country[{number}]",
            output=f"s3://warehouse/a/long/way/down/orders/day={number}",
            start=START - number * 3600,
            end=START - number * 3599 + 1,
            now=START + 5,
            failure=failure if number == 20 else None,
        )


@pytest.mark.parametrize("width", [390, 768])
def test_a_narrow_screen_holds_several_jobs(width, jobs, root, browser_page):
    jobs.update({each.id: each for each in many()})
    browser_page.set_viewport_size({"width": width, "height": 800})
    browser_page.goto(f"{root}/mapreduce")
    assert browser_page.locator("#rows tr").nth(7).bounding_box()["y"] < 800
    assert browser_page.evaluate("document.documentElement.scrollWidth") == width


def test_the_list_searches_filters_and_sorts_through_a_refresh(jobs, root, browser_page):
    jobs.update({each.id: each for each in many()})
    tab = browser_page
    tab.goto(f"{root}/mapreduce")

    def names():
        return [name.partition("[")[2][:-1] for name in tab.locator("#rows a").all_inner_texts()]

    tab.click("th >> text=Time")
    assert names()[:2] == ["34", "33"]
    tab.click("th >> text=Time")
    assert names()[:2] == ["0", "1"]
    tab.fill("#search", "keyerror PRICE")
    assert names() == ["20"]
    assert "20 h ago" in tab.inner_text("#rows")
    tab.fill("#search", "")
    tab.click("#tally >> text=1 failed")
    jobs["new"] = job("failed", id="new", name="new[99]", seconds=500)
    tab.wait_for_selector("#tally >> text=2 failed")
    assert names() == ["20", "99"]


def test_a_refresh_keeps_clicks_focus_and_scroll_and_the_dialog_follows(jobs, root, browser_page):
    failure = WorkerFailure("tcp://" + "long" * 40, "a", START, "left the cluster")
    tab = browser_page

    def show(seconds, *attempts, drawn=True):
        left = (failure,) * seconds
        jobs["j1"] = job("running", seconds, attempts=attempts, failed_workers=left)
        if drawn:
            tab.wait_for_selector(f"#heading >> text={seconds}.0 s")

    show(1, attempt(0), attempt(1, end=None), drawn=False)
    tab.set_viewport_size({"width": 500, "height": 600})
    tab.goto(root + web.job_path("j1"))
    tab.focus("#attempt-0-0-0")
    scrolled = tab.locator("#failed-workers .wide")
    scrolled.evaluate("node => node.scrollLeft = 80")
    show(2, attempt(0), attempt(1, end=None), attempt(2, end=None))
    assert tab.evaluate("document.activeElement.id") == "attempt-0-0-0"
    assert scrolled.evaluate("node => node.scrollLeft") == 80

    tab.hover("#attempt-0-1-0 td")
    tab.mouse.down()
    show(3, attempt(1, end=None), attempt(3, outcome="failed", error="E"), drawn=False)
    with tab.expect_response(lambda response: "3.0 s" in response.text()):
        pass
    tab.mouse.up()
    assert tab.inner_text("#detail h2") == "map, task 1, attempt 0 running"
    show(4, attempt(1, log="all done"))
    assert tab.inner_text("#detail h2") == "map, task 1, attempt 0 won"
    assert tab.inner_text("#detail pre") == "all done"

    tab.keyboard.press("Escape")
    del jobs["j1"]
    tab.wait_for_selector("#stale:visible")
    assert tab.evaluate("scrollY") > 0 <= tab.locator("#stale").bounding_box()["y"]


def test_a_framed_page_follows_the_theme_around_it(jobs, root, browser_page):
    jobs["j1"] = job()
    browser_page.goto(f"{root}/health")
    browser_page.set_content(f'<iframe src="{web.job_path("j1")}"></iframe>')
    frame = browser_page.frames[1]
    frame.wait_for_selector("#legend span")
    for theme, colour in (("dark", "rgb(17, 20, 27)"), ("light", "rgb(244, 245, 248)")):
        browser_page.evaluate("theme => document.documentElement.style.colorScheme = theme", theme)
        assert frame.evaluate("getComputedStyle(document.body).backgroundColor") == colour


def test_the_dashboard_links_to_the_page(jobs, root):
    pytest.importorskip("bokeh")
    assert get(f"{root}/status").count('<a href="mapreduce">') == 1
