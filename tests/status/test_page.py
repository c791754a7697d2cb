"""The saved page and the notebook's HTML, in a real browser."""

import pytest

from mr_dag.protocol.status import WorkerFailure
from mr_dag.status import notebook, page
from mr_dag.status.findings import findings
from tests.status.statuses import MARKUP, SHOWN, START, attempt, job, large, marked_up


@pytest.fixture
def show(browser_page, tmp_path):
    """Opens a status as a saved file, which must raise no error and ask for nothing else."""
    faults = []
    browser_page.on("pageerror", lambda event: faults.append(event))
    browser_page.on("console", lambda event: faults.append(event))
    browser_page.on("request", lambda r: r.url.endswith("/report.html") or faults.append(r.url))

    def show(status):
        file = tmp_path / "report.html"
        file.write_text(page.report(status), "utf-8")
        browser_page.goto(file.as_uri())
        browser_page.wait_for_selector("#legend span")
        return browser_page

    yield show
    assert faults == []


def test_markup_stays_text_on_the_page(show):
    tab = show(marked_up())
    tab.click("#attempts tbody tr")
    shown = tab.inner_text("body")
    for place in ("name", "output", "stage", "key", "counter", "message", "traceback", "reason"):
        assert f"{place} {SHOWN}" in shown
    assert tab.locator("#detail pre").all_inner_texts() == [f"error {SHOWN}", f"log {SHOWN}"]
    assert SHOWN in tab.title()
    assert tab.locator("img").count() == 0


@pytest.mark.parametrize(
    ("html", "places"),
    [
        (lambda: page.index([marked_up()]), ["name", "output"]),
        (lambda: page.notice(f"notice {MARKUP}"), ["notice"]),
        (lambda: notebook.plan_html(f"plan {MARKUP}"), ["plan"]),
        (lambda: notebook.job_html(marked_up()), ["name", "output", "counter", "traceback"]),
    ],
    ids=["index", "notice", "notebook plan", "notebook job"],
)
def test_markup_stays_text_in(html, places, browser_page):
    browser_page.set_content(html())
    for place in places:
        assert f"{place} {SHOWN}" in browser_page.text_content("body")
    assert browser_page.locator("img").count() == 0


def test_rates_and_partitions_come_from_the_attempts(show):
    attempts = (
        attempt(0, 0, 4, input_bytes=8_000_000, output_bytes=999),
        attempt(1, 2, 4, input_bytes=2_000_000, output_bytes=999),
        attempt(0, 5, 10, "reduce", input_bytes=1_000, output_bytes=50),
        attempt(1, 5, 10, "reduce", input_bytes=9_000, output_bytes=450),
    )
    tab = show(job(attempts=attempts))
    peaks = [tab.inner_text(f"#{flow}-rate .note") for flow in ("input", "shuffle", "output")]
    assert peaks == ["peak 3 MB/s", "peak 2 kB/s", "peak 100 B/s"]
    assert "largest 9 kB (partition 1)" in tab.inner_text("#partitions")


def test_the_timeline_opens_the_attempt_under_the_pointer_also_when_zoomed(show):
    tab = show(job(attempts=(attempt(0, 0, 5, log="first"), attempt(1, 5, 10, log="second"))))
    box = tab.locator("#timeline canvas").bounding_box()

    def point(share):
        return box["x"] + share * box["width"], box["y"] + 10

    def output_at(share):
        tab.mouse.click(*point(share))
        printed = tab.inner_text("#detail pre")
        tab.keyboard.press("Escape")
        return printed

    assert [output_at(0.2), output_at(0.9)] == ["first", "second"]
    tab.mouse.move(*point(0.7))
    tab.mouse.down()
    tab.mouse.move(*point(0.9))
    tab.mouse.up()
    assert output_at(0.2) == "second"
    tab.click("#unzoom")
    assert output_at(0.2) == "first"


def test_a_job_with_no_attempt_yet_is_drawn(show):
    assert show(job("running", seconds=0)).inner_text("#shown") == "none"


def test_one_failure_stands_out_among_100_000_tasks(show, tmp_path):
    tab = show(large())
    assert (tmp_path / "report.html").stat().st_size < 6_000_000
    assert tab.locator("body *").count() < 1_000
    assert tab.inner_text("#shown") == "1–12 of 100,001"
    assert "77777" in tab.locator("#attempts tbody tr").first.inner_text()
    assert "1 failed" in tab.inner_text("#legend")

    tall = tab.locator("#timeline canvas").bounding_box()["height"]
    tab.fill("#search", "77777")
    assert tab.inner_text("#shown") == "1–2 of 2"
    assert tab.locator("#timeline canvas").bounding_box()["height"] < tall / 4


def test_long_output_is_cut_to_its_end_but_not_that_of_a_failure(show, monkeypatch):
    monkeypatch.setattr(page, "LOG_BUDGET", 20)
    log = "the beginning, and the ending"
    tab = show(
        job(attempts=(attempt(0, log=log), attempt(1, log=log, error="E", outcome="failed")))
    )
    outputs = []
    for row in tab.locator("#attempts tbody tr").all():
        row.press("Enter")
        outputs.append(tab.locator("#detail pre").last.inner_text())
        tab.keyboard.press("Escape")
    assert outputs == [log, "[earlier output left out]\nthe ending"]


def test_a_notebook_links_only_to_a_web_address():
    assert 'href="http://a/mapreduce?job=1"' in notebook.job_html(job(), "http://a/mapreduce?job=1")
    assert "href" not in notebook.job_html(job(), "javascript:alert(1)")


def test_a_second_click_reverses_the_sort(show):
    tab = show(job(attempts=(attempt(0, 0, 1), attempt(1, 1, 9), attempt(2, 9, 10.5))))
    for tasks in (["1", "2", "0"], ["0", "2", "1"]):
        tab.click("th >> text=Took")
        assert tab.locator("#attempts td:nth-child(2)").all_inner_texts() == tasks


@pytest.mark.parametrize("width", [390, 1280])
def test_hosts_with_long_similar_names_are_told_apart(width, show, browser_page):
    browser_page.add_init_script("""
        const draw = CanvasRenderingContext2D.prototype.fillText;
        window.labels = new Set();
        CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
            if (x === 0) labels.add(text);
            draw.call(this, text, x, y);
        };
    """)
    browser_page.set_viewport_size({"width": width, "height": 800})
    hosts = [
        f"dask-worker-production-{zone}-highmem-7d9f8c6b5-{pod}.analytics.svc.cluster.local"
        for zone in "ab"
        for pod in ("x2k4p", "x2k9q")
    ]
    tab = show(job(attempts=tuple(attempt(host=host, worker=f"{host}:1") for host in hosts)))
    labels = tab.evaluate("[...labels]")
    assert len(labels) == 4 and sum("x2k4p" in label or "#" in label for label in labels) >= 2


def slow_findings(*slow):
    usual = [attempt(n, n, n + 1, input_bytes=100) for n in range(6)]
    on_b = [attempt(**{"host": "b", "worker": "tcp://b:1", "input_bytes": 100} | s) for s in slow]
    return [each.text for each in findings(job(attempts=(*usual, *on_b)))]


def test_a_slow_worker_is_named_but_not_for_one_slow_task_or_for_large_ones():
    first, second = {"task": 6, "end": 10}, {"task": 7, "start": 10, "end": 20}
    (sentence,) = slow_findings(first, second)
    assert "tcp://b:1 on b took 10 times as long as the others in map" in sentence
    assert slow_findings(first) == []
    assert slow_findings(first | {"input_bytes": 1000}, second | {"input_bytes": 1000}) == []


def test_a_retirement_is_no_failure(show):
    retired = WorkerFailure("tcp://a:1", "a", START + 1, "was retired", retired=True)
    tab = show(job(failed_workers=(retired,), attempts=(attempt(),)))
    assert "1 worker retired" in tab.inner_text("#findings")
    assert "failed" not in tab.inner_text("#failed-workers")
