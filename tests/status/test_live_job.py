"""The page of a real job on real workers, one of them slow and one killed."""

import time
import urllib.request

import pytest

import mr_dag as mr
from tests.cluster.processes import until


def test_the_page_follows_a_straggler_and_a_killed_worker(make_cluster, browser_page, tmp_path):
    cluster = make_cluster(workers=3)
    gate = tmp_path / "gate"
    for number in range(8):
        (tmp_path / f"{number}.txt").write_text(f"<b>hot</b> <b>hot</b> word{number}\n" * 200)
    (tmp_path / "last.txt").write_text("last\n")

    def words(line):
        # The gate keeps the job open until the kill. The straggler never ends.
        while not gate.exists() or mr.context().host == "host-1":
            time.sleep(0.05)
        if line == "last":
            print("the <i>last</i> line")
        mr.Counter("lines").add()
        for word in line.split():
            yield word, 1

    def total(word, ones):
        yield word, sum(ones)

    def attempts_on(host):
        return [one for one in handle.status(attempts=True).attempts if one.host == host]

    files = mr.on_workers(str(tmp_path / "*.txt"), replicated=True)
    counts = mr.read_text(files, split_size=5_600).map_reduce(words, total, partitions=3)
    handle = counts.write_text(tmp_path / "out").submit(cluster.client, name="word count")
    tab, faults = browser_page, []
    tab.on("pageerror", lambda event: faults.append(event))
    tab.goto(handle.page)
    tab.wait_for_selector("#attempts .state.running")
    assert tab.inner_text("h1") == "word count running"
    with urllib.request.urlopen(handle.page.partition("/mapreduce")[0] + "/metrics") as metrics:
        assert b'mr_dag_jobs{state="running"} 1.0' in metrics.read()

    until(lambda: attempts_on("host-1") and attempts_on("host-2"))
    cluster.workers[2].kill()
    tab.wait_for_selector("#failed-workers >> text=host-2")
    tab.wait_for_selector("#attempts .state.lost")
    gate.touch()
    tab.wait_for_selector("h1 .state.succeeded")
    result = handle.result()
    tab.wait_for_selector("#attempts .state.running", state="detached")
    tab.screenshot(path=tmp_path / "status.png", full_page=True)

    def figures():
        legend = tab.inner_text("#legend")
        for outcome in ("killed", "lost"):
            number = sum(attempt.outcome == outcome for attempt in result.attempts)
            assert number and f"{number} {outcome}" in legend
        backups = sum(attempt.backup for attempt in result.attempts)
        assert backups and f"{backups} backup" in legend
        assert tab.inner_text("#hot-keys tr").split()[:3] == ["'<b>hot</b>'", "3,200", "partition"]
        assert "on host-1 took" in tab.inner_text(".finding:has-text('Slow worker')")
        assert "on host-2" in tab.inner_text(".finding:has-text('1 worker failed')")
        assert all("host-2" in one.error for one in result.attempts if one.outcome == "lost")
        assert tab.inner_text(".counter.own").split() == ["lines", "1,601"]
        assert "Same host" in tab.inner_text("#locality")
        assert "largest" in tab.inner_text("#partitions .charts")
        assert "One key dominated" in tab.inner_text("#findings")
        assert "A combiner would cut the shuffle" in tab.inner_text("#findings")
        for flow in ("input", "shuffle", "output"):
            assert "peak" in tab.inner_text(f"#{flow}-rate")
        tab.select_option("#kind", "printed")
        tab.click("#attempts tbody tr")
        assert "the <i>last</i> line" in tab.inner_text("#detail")

    figures()
    result.save_report(tmp_path / "report.html")
    cluster.close()
    tab.goto((tmp_path / "report.html").as_uri())
    tab.wait_for_selector("#legend span")
    figures()
    assert faults == []


def test_the_page_of_a_failed_job_has_the_traceback(client, browser_page, tmp_path):
    def invert(number):
        return 1 / number

    handle = mr.from_items([1, 0]).map(invert).write_text(tmp_path / "out").submit(client)
    with pytest.raises(mr.UserCodeError):
        handle.result()
    browser_page.goto(handle.page)
    assert "return 1 / number" in browser_page.inner_text(".failure")
    browser_page.click("#attempts .state.failed")
    assert "ZeroDivisionError" in browser_page.inner_text("#detail")
