"""A job that is resumed after a side file has changed publishes rows of one version."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

import mr_dag as mr
from mr_dag.api.resuming import valid_checkpoint
from mr_dag.cluster.client.connect import connect
from mr_dag.output import side_files
from mr_dag.output.committers import Committers
from mr_dag.storage.file_versions import ABSENT, version_of
from tests.master.script import Script, maps
from tests.output.driving import appending, claim

SINKS = ["jsonl", "delta", pytest.param("iceberg", marks=pytest.mark.slow), "sql"]
JOB = """
import os, signal, sys
import functools, mr_dag as mr, mr_dag.local
from mr_dag.output.folder.committer import FolderCommitter

def label(n):
    print(n)
    with open("".join(["si", "de"])) as side:
        return side.read()

def save_and_die(self, checkpoint, save=FolderCommitter.save_checkpoint):
    save(self, checkpoint)
    os.kill(os.getpid(), signal.SIGKILL)

if sys.argv[1:]:
    FolderCommitter.save_checkpoint = save_and_die
    mr.local.Master = functools.partial(mr.local.Master, checkpoint_interval=0)
mr.from_items(range(50), splits=50).map(label).write_text("out").run(local=True, job_id="nightly")
"""


@pytest.mark.parametrize("version", ["old", "new"])
def test_a_killed_job(version, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-u", "job.py", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "job.py").write_text(JOB)
    (tmp_path / "side").write_text("old")
    assert run("die").returncode == -signal.SIGKILL
    (tmp_path / "side").write_text(version)
    calls = len(run().stdout.split())
    assert [part.read_text() for part in tmp_path.glob("out/part-*")] == [f"{version}\n"] * 50
    assert calls < 50 if version == "old" else calls == 50


@pytest.mark.parametrize("sink", ["write_jsonl", "write_delta"])
def test_a_committed_id_replaces_its_rows_once_a_named_file_has_changed(sink, tmp_path):
    rate, out = tmp_path / "rate", tmp_path / "out"
    rows = mr.from_items([1]).map(lambda n: {"n": n * int(rate.read_text())})
    for text, runs in (("2", True), ("2", False), ("3", True), ("3", False)):
        rate.write_text(text)
        result = getattr(rows, sink)(out, mode="append").run(local=True, job_id="nightly")
        assert bool(result.attempts) == runs
        written = getattr(mr, sink.replace("write", "read"))(out)
        assert written.collect(local=True) == [{"n": int(text)}]


def rate_in(folder):
    """The path is computed, so nothing but running it tells which file it reads."""
    with suppress(FileNotFoundError), open(os.path.join(folder, "etar"[::-1])) as file:
        return {"n": int(file.read())}
    return {"n": 0}


@pytest.mark.parametrize("sink", SINKS)
def test_a_committed_id_replaces_its_rows_once_a_computed_path_has_changed(sink, tmp_path):
    append, written = appending(sink, tmp_path)
    job = append(mr.from_items([str(tmp_path)]).map(rate_in))
    for rate, runs in ((0, True), (2, True), (2, False), (3, True), (3, False)):
        if rate:
            (tmp_path / "rate").write_text(str(rate))
        assert bool(job.run(local=True, job_id="nightly").attempts) == runs
        assert written.collect(local=True) == [{"n": rate}]


def test_a_changed_side_file_is_a_changed_input_on_a_cluster(client, tmp_path):
    def run(mode):
        job = mr.from_items([str(tmp_path)]).map(rate_in).write_jsonl(tmp_path / mode, mode=mode)
        job.run(client, job_id=f"{tmp_path.name}-{mode}")
        return mr.read_jsonl(tmp_path / mode).collect(local=True)

    (tmp_path / "rate").write_text("2")
    assert run("error") == run("error") == run("overwrite") == [{"n": 2}]
    (tmp_path / "rate").write_text("3")
    assert run("overwrite") == [{"n": 3}]
    with pytest.raises(mr.OutputError, match="overwrite"):
        run("error")


@pytest.mark.parametrize("sink", SINKS)
def test_a_job_that_looks_at_its_own_output_has_committed_all_the_same(sink, tmp_path):
    def look(folder):
        if os.path.isdir(out := os.path.join(folder, "tuo"[::-1])):
            return {"n": len(os.listdir(out))}
        with closing(sqlite3.connect(out)) as database:
            return {"n": len(database.execute("select * from sqlite_master").fetchall())}

    job = appending(sink, tmp_path)[0](mr.from_items([str(tmp_path)]).map(look))
    assert job.run(local=True, job_id="nightly").attempts
    assert not job.run(local=True, job_id="nightly").attempts


def test_a_summary_of_side_files(tmp_path):
    def on(*hosts):
        return SimpleNamespace(file_versions=lambda paths: list(hosts))

    (side := tmp_path / "caf\udce9").write_text("old")
    summary = side_files.summarize({str(side): (old := version_of(str(side)))})
    assert side_files.unchanged(summary, on([old], [ABSENT]))
    assert not side_files.unchanged(summary, on([old], ["new"]))
    assert side_files.unchanged(summary, on())
    for length in range(1, len(summary) - 12):
        assert not side_files.unchanged(summary[:length], on())
    side.write_text("newer")
    assert not side_files.unchanged(summary, on())


def test_the_workers_are_asked(client, tmp_path):
    def is_valid(**files):
        script = Script("a")
        script.submit(maps(2, durable=True), commits=True)
        script.win(side_files={str(tmp_path / name): version for name, version in files.items()})
        committer = claim(mr.from_items([]).write_text(tmp_path / "out").destinations[""])
        committer.checkpoint = script.master.checkpoint("j")
        return valid_checkpoint(Committers({"": committer}), runner)

    (tmp_path / "side").write_text("old")
    runner, old = connect(client), version_of(str(tmp_path / "side"))
    assert is_valid(side=old, optional=ABSENT)
    assert not is_valid(side="other")
    assert not is_valid(side=ABSENT)
    assert not is_valid(gone=old)
