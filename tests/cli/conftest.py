import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from mr_dag.cli.main import main

WORD_COUNT = """
import mr_dag as mr

def words(line):
    for word in line.split():
        yield word, 1

job = mr.read_text("in.txt").map_reduce(words, mr.sum).write_text("out")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working directory, with a word count in ``count.py``."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DASK_SCHEDULER_ADDRESS", raising=False)
    (tmp_path / "in.txt").write_text("a b a\nb a\n")
    (tmp_path / "count.py").write_text(WORD_COUNT)
    return tmp_path


@pytest.fixture
def output(folder):
    def lines(name="out"):
        parts = (folder / name).glob("part-*")
        return sorted(line for part in parts for line in part.read_text().splitlines())

    return lines


@pytest.fixture
def invoke(monkeypatch):
    """Runs the command in this process, which saves a second of imports."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    thresholds = gc.get_threshold()
    yield lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)
    gc.set_threshold(*thresholds)
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def spawn(monkeypatch):
    """Starts the installed command as a process, with pipes unless told otherwise."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    processes = []

    def start(*arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen(["mr-dag", *arguments], text=True, **pipes | options))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()
