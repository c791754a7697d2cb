"""What tasks log, in the attempt's log and in the submitter's own logging."""

import logging
import re
import subprocess
import sys
import threading
import time

import pytest

import mr_dag as mr
from mr_dag.protocol.logs import MOST_FROM_A_LINE
from tests.cluster.processes import until

log = logging.getLogger("shop.orders")


def messages(caplog):
    return [r.getMessage() for r in caplog.records if r.name == log.name and r.levelno > 20]


def test_the_submitters_levels_hold(how, caplog, tmp_path):
    caplog.set_level(logging.ERROR, "shop.quiet")
    caplog.set_level(logging.INFO, "shop")

    def talk(number):
        log.debug("too fine")
        log.info("order %d", number)
        logging.getLogger("shop.quiet").warning("hushed")
        return number

    result = mr.from_items([7]).map(talk).write_text(tmp_path / "out").run(**how)
    time_and_level = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}\+00:00 INFO"
    assert re.fullmatch(f"{time_and_level} shop.orders: order 7\n", result.attempts[0].log)


def test_a_warning_comes_once_from_all_tasks_and_retries(how, caplog, tmp_path):
    def talk(number):
        log.warning("100%s \x1b[2J of hunter2-token")
        try:
            {}["hunter2-token"]
        except KeyError:
            log.exception("no price")
        if mr.context().attempt == 0 and number == 0:
            raise ValueError("once")
        return number

    job = mr.from_items(range(8)).map(talk).write_text(tmp_path / "out")
    result = job.run(**how, secrets=["hunter2-token"])
    assert len(result.attempts) > 2
    assert messages(caplog) == ["100%s \\x1b[2J of ***", "no price"]
    warning, error = (record for record in caplog.records if record.name == log.name)
    assert (warning.levelname, warning.funcName, error.levelname) == ("WARNING", "talk", "ERROR")
    assert warning.mr_origin.startswith("map task ")
    assert "KeyError: '***'" in caplog.text
    assert "hunter2" not in caplog.text + repr(result.status)


def test_a_local_run_masks_the_records_below_a_warning_too(caplog):
    caplog.set_level(logging.INFO, "shop")
    talk = mr.from_items(["hunter2-token", "plain"]).map(lambda word: log.info("as %s", word))
    talk.collect(local=True, secrets=["hunter2-token"])
    assert [r.getMessage() for r in caplog.records if r.name == log.name] == ["as ***", "as plain"]


def test_a_flood_from_one_line_is_cut_short_and_hides_no_other(how, caplog):
    def talk(number):
        log.warning("bad row %d", number)
        if number == 499:
            log.warning("the last row " + "x" * 100_000)

    mr.from_items(range(500)).map(talk).collect(**how)
    found = messages(caplog)
    assert sum(text.startswith("bad row") for text in found) == MOST_FROM_A_LINE
    assert sum(text.startswith("Further messages from") for text in found) == 1
    assert len(found) == MOST_FROM_A_LINE + 2
    assert max(map(len, found)) < 5000


def test_a_warning_from_a_thread_comes_while_its_task_runs(how, caplog, tmp_path):
    gate = tmp_path / "gate"

    def talk(number):
        thread = threading.Thread(target=log.warning, args=["waiting"])
        thread.start()
        thread.join()
        while not gate.exists():
            time.sleep(0.01)

    opener = threading.Thread(target=lambda: (until(lambda: messages(caplog)), gate.touch()))
    opener.start()
    mr.from_items([1]).map(talk).collect(**how, task_timeout=20, max_attempts=1)
    opener.join()
    assert messages(caplog) == ["waiting"]


def test_the_last_words_of_a_crash_arrive(client, caplog):
    def crash(number):
        import os

        log.error("going down")
        os._exit(3)

    with pytest.raises(mr.UserCodeError):
        mr.from_items([1]).map(crash).collect(client)
    assert messages(caplog) == ["going down"]


def test_a_script_with_no_handlers_prints_each_once():
    script = """
import logging, mr_dag as mr
mr.from_items(range(9)).map(lambda n: logging.getLogger("a").warning("odd")).collect(local=True)
assert not logging.root.handlers
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "odd\n")
