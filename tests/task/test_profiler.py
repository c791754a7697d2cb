"""``profile=True``: which lines get the time, and where they are shown."""

import asyncio
import difflib
import gc
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import mr_dag as mr


@pytest.fixture(autouse=True)
def without_garbage_collection():
    """One collection of pytest's heap can outlast the calls that a test samples."""
    gc.disable()
    yield
    gc.enable()


def in_a_library(number):
    text = "ab" * 150
    return difflib.SequenceMatcher(None, text, text[::-1], autojunk=False).ratio()  # costly


def pause(number):
    threading.Event().wait(0.3)  # costly


def in_threads(number):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(pause, range(4)))


def in_coroutines(number):
    async def call():
        await asyncio.sleep(1)  # costly

    async def calls():
        await asyncio.gather(*(call() for _ in range(4)))

    asyncio.run(calls())


@pytest.mark.parametrize(
    ("function", "records", "name"),
    [(in_a_library, 40, "in_a_library"), (in_threads, 1, "pause"), (in_coroutines, 1, "call")],
)
def test_the_costliest_line_is_the_users(how, tmp_path, function, records, name):
    job = mr.from_items(range(records)).map(function).map(str).write_text(tmp_path / "out")
    profile = job.run(**how, profile=True).profile
    line, _ = profile.lines[0]
    assert (line.file, line.function) == (__file__, name)
    assert line.source.endswith("# costly")
    assert {line.file for line, _ in profile.lines} == {__file__}
    assert f"test_profiler.py:{line.number} in {name}" in str(profile)


def test_writing_is_mr_dags_own_and_an_installed_step_is_the_users(tmp_path):
    (tmp_path / "in").write_text('{"a": [1, 2, 3]}\n' * 300_000)
    rows = mr.read_text(tmp_path / "in").map(json.loads)
    profile = rows.write_jsonl(tmp_path / "out").run(local=True, profile=True).profile
    assert profile.lines[0][0].function == "loads"
    assert profile.own["writing output"] > 0


def test_there_is_no_sampler_unless_it_is_asked_for(how, tmp_path):
    names = mr.from_items([1]).map(lambda _: str(threading.enumerate()))
    assert "profiler" not in names.collect(**how)[0]
    assert "profiler" in names.collect(**how, profile=True)[0]
    assert names.write_text(tmp_path / "out").run(**how).profile is None
    with pytest.raises(TypeError, match="profile"):
        names.collect(**how, profile="yes")


def test_the_live_and_the_saved_page_show_the_profile(client, browser_page, tmp_path):
    gate = tmp_path / "gate"

    def slow(number):
        time.sleep(0.3)  # <img src=x> hunter2-token
        return number

    def hold(key, values):
        while not gate.exists():
            time.sleep(0.01)
        yield key

    counts = mr.from_items([1]).map(slow).map_reduce(lambda n: [(n, n)], hold, partitions=1)
    job = counts.write_text(tmp_path / "out")
    handle = job.submit(client, profile=True, secrets=["hunter2-token"])
    shown = "time.sleep(0.3)  # <img src=x> ***"
    try:
        browser_page.goto(handle.page)
        assert shown in browser_page.text_content("#profile tr:has-text('in slow')")
        assert browser_page.inner_text("h1 .state") == "running"
    finally:
        gate.touch()
    handle.result().save_report(tmp_path / "report.html")
    browser_page.goto((tmp_path / "report.html").as_uri())
    assert shown in browser_page.text_content("#profile")
    assert "in mr_dag" in browser_page.inner_text("#profile .title")
    assert browser_page.locator("img").count() == 0
