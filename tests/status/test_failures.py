"""What the page of a real job says when things go wrong."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

import mr_dag as mr
from tests.cluster.processes import until

JOB_FILE = """
import mr_dag as mr

def job(folder, api_token, divisor: int = 1):
    numbers = mr.read_text(f"{folder}/*").map(lambda line: 1 / (int(line) - divisor))
    return numbers.write_text("out")
"""


def shell(command, folder):
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    return subprocess.run(
        ["sh", "-c", f"PATH={path}; {command}"], cwd=folder, capture_output=True, text=True
    )


def test_a_hot_key_is_named_while_it_is_reduced_and_after_a_cancel(client, browser_page, tmp_path):
    def pairs(number):
        yield "hot" if number % 5 else f"key {number}", 1

    def slow(key, values):
        while key == "hot":
            time.sleep(0.05)
        yield key, 1

    job = mr.from_items(range(10_000)).map_reduce(pairs, slow, partitions=4)
    handle = job.write_text(tmp_path / "out").submit(client, backups=False)
    tab = browser_page
    try:
        tab.goto(handle.page)
        tab.wait_for_selector(".finding:has-text('Hot key')")
        until(lambda: handle.status().stages[1].completed == 3)
    finally:
        attempts = handle.status(attempts=True).attempts
        handle.cancel()
    (stuck,) = (attempt.task for attempt in attempts if attempt.outcome is None)
    tab.wait_for_selector("h1 .state.cancelled")
    said = tab.inner_text("#findings")
    assert f"'hot' had 80% of the values (8,000), in partition {stuck}." in said
    assert f"(partition {stuck}, unfinished)" in tab.inner_text("#partitions")


def test_the_input_is_counted_as_it_is_read(client, tmp_path):
    (tmp_path / "in").write_text("".join(f"{number:09}\n" for number in range(1000)))

    def stall(line):
        while int(line) == 430:
            time.sleep(0.05)
        return line

    lines = mr.read_text(tmp_path / "in", split_size=10_000).map(stall)
    handle = lines.write_text(tmp_path / "out").submit(client, backups=False)
    try:
        until(lambda: handle.status().counters.get("mr.input.bytes") == 4300)
        assert handle.status().counters["mr.input.records"] == 431
    finally:
        handle.cancel()


def test_failures_stay_listed_and_open(client, browser_page, tmp_path):
    def job(divisor):
        return mr.from_items([1]).map(lambda n: n / divisor).write_text(tmp_path / "out")

    options = {"job_id": "mended", "max_attempts": 1}
    with pytest.raises(mr.UserCodeError):
        job(0).run(client, **options)
    handle = job(1).submit(client, **options)
    handle.result()
    with pytest.raises(mr.InputError):
        mr.read_text(tmp_path / "hush-hush").take(1, client, name="mended", secrets=["hush-hush"])

    tab = browser_page
    tab.goto(handle.page.partition("?")[0])
    tab.fill("#search", "mended")
    assert tab.locator("#rows .state").all_inner_texts() == ["failed", "succeeded", "failed"]
    refused, raised = tab.locator("#rows .reason").all_inner_texts()
    assert refused.startswith("InputError") and "***" in refused and "hush" not in refused
    assert "ZeroDivisionError" in raised
    tab.locator("#rows a").last.click()
    assert "n / divisor" in tab.inner_text(".failure")
    tab.go_back()
    tab.locator("#rows a").first.click()
    assert "InputError, before the job started" in tab.inner_text(".failure")


def test_skipped_records_have_their_place_and_reason_but_not_their_text(browser_page, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"n": 1}\n{broken\n{"n": 0, "note": "private"}\n')
    rows = mr.read_jsonl(tmp_path / "in.jsonl").map(lambda row: 1 / row["n"])
    result = rows.write_text(tmp_path / "out").run(local=True, max_bad_records=2)
    result.save_report(tmp_path / "report.html")
    browser_page.goto((tmp_path / "report.html").as_uri())
    malformed, raised = sorted(browser_page.locator("#skipped li").all_inner_texts())
    assert "in.jsonl, line 2" in malformed
    assert "in.jsonl, line 3" in raised and "ZeroDivisionError" in raised
    assert [each.record for each in result.status.skipped] == ["", ""]


def test_an_error_saves_its_report_with_the_call_that_replays(browser_page, tmp_path):
    job = mr.from_items([1, 0]).map(lambda n: 1 / n).write_text(tmp_path / "out")
    with pytest.raises(mr.UserCodeError) as raised:
        job.run(local=True, max_attempts=1)
    raised.value.save_report(tmp_path / "report.html")
    browser_page.goto((tmp_path / "report.html").as_uri())
    assert browser_page.inner_text("#replay") == f'.replay("{raised.value.record}", pdb=True)'


def test_a_repeated_run_says_so_and_keeps_the_first_report(browser_page, tmp_path):
    job = mr.from_items([1]).write_text(tmp_path / "out")

    def report(name):
        job.run(local=True, job_id="once").save_report(tmp_path / name)
        browser_page.goto((tmp_path / name).as_uri())
        return browser_page.inner_text("main")

    first = report("first.html")
    started = browser_page.inner_text("#heading")
    assert "Already committed" not in first
    for _ in range(2):
        assert "Already committed" in report("first.html")
        assert browser_page.inner_text("#heading") == started
        browser_page.wait_for_selector("#attempts .state.won")
    other = report("other.html")
    assert "Already committed" in other and "started" not in other


@pytest.mark.slow
def test_the_replay_command_works_from_any_folder_and_hides_secrets(browser_page, tmp_path):
    (tmp_path / "it's in").mkdir()
    (tmp_path / "it's in" / "numbers").write_text("1\n7\n")
    (tmp_path / "job.py").write_text(JOB_FILE)
    params = """--param "folder=it's in" --param divisor=7 --param api_token=hush-hush"""
    assert shell(f"mr-dag run job.py --local --report r.html {params}", tmp_path).returncode == 1
    assert "hush-hush" not in (tmp_path / "r.html").read_text()
    browser_page.goto((tmp_path / "r.html").as_uri())
    replayed = shell(browser_page.inner_text("#replay"), "/")
    assert replayed.returncode == 1 and "ZeroDivisionError" in replayed.stderr
