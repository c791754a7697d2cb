"""Attempts that crash, hang or outgrow their memory, and scratch files that go bad."""

import ctypes
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import mr_dag as mr
from tests.cluster.jobs import COUNTS, Gate, assert_exact, attempts, word_count
from tests.cluster.processes import until


def segfault_on_seven(number):
    if number == 7:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    return str(number)


def test_a_record_that_segfaults_is_skipped(client, tmp_path):
    job = mr.from_items(range(20), splits=2).map(segfault_on_seven).write_text(tmp_path / "out")
    result = job.run(client, max_bad_records=1)
    kept = [int(line) for file in result.files for line in open(file)]  # noqa: SIM115
    assert kept == [number for number in range(20) if number != 7]
    assert [skipped.record for skipped in result.skipped] == ["7"]
    crash = attempts(result, "map", "failed")[0]
    assert "SIGSEGV" in crash.error and "segfault_on_seven" in crash.log


def test_a_record_that_segfaults_is_named(client):
    with pytest.raises(mr.UserCodeError, match="crash") as raised:
        mr.from_items(range(20), splits=2).map(segfault_on_seven).collect(client)
    assert raised.value.record.partition("+")[0].endswith(":7")


def test_an_attempt_hung_in_c_code_is_killed_and_run_again(client, tmp_path):
    def hang_once():
        here = mr.context()
        if (here.phase, here.task, here.attempt) == ("map", 0, 0):
            (tmp_path / "pid").write_text(str(os.getpid()))
            (tmp_path / "left").write_text(tempfile.mkdtemp())
            re.match(r"(a+)+$", "a" * 80 + "b")

    job = word_count(hang_once).write_text(tmp_path / "out")
    result = job.run(client, task_timeout=2, backups=False)
    assert_exact(result)
    assert "no progress" in attempts(result, "map", "failed")[0].error
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
    until(lambda: not os.path.exists((tmp_path / "left").read_text()))


def test_a_backup_overtakes_a_straggler(client, tmp_path):
    gate = Gate(tmp_path, "map", tasks=[0])
    job = word_count(lambda: mr.context().attempt or gate()).write_text(tmp_path / "out")
    result = job.run(client)
    assert_exact(result)
    assert [a.backup for a in attempts(result, "map", "won") if a.task == 0] == [True]
    assert not psutil.pid_exists(gate.waiting()[0]["pid"])


@pytest.mark.slow
def test_a_mapper_that_raises_fails_its_job_while_another_job_holds_the_other_host(
    client, tmp_path
):
    gate = Gate(tmp_path, "map")
    held = word_count(gate, splits=1).write_text(tmp_path / "out").submit(client, backups=False)
    try:
        until(gate.waiting)
        failing = mr.from_items([0], splits=1).map(lambda n: 1 / n).write_text(tmp_path / "failed")
        with pytest.raises(mr.UserCodeError, match="ZeroDivisionError"):
            failing.submit(client).result(timeout=90)
        assert held.status().state == "running"
    finally:
        gate.open()
    assert_exact(held.result())


def test_a_slot_killed_from_outside_costs_no_record(client, tmp_path):
    def die_twice():
        here = mr.context()
        if (here.phase, here.task) == ("map", 1) and here.attempt < 3:
            os.kill(os.getpid(), signal.SIGKILL)

    job = word_count(die_twice).write_text(tmp_path / "out")
    assert_exact(job.run(client, max_bad_records=5, backups=False))


def test_a_full_disk_moves_the_work_to_another_host(make_cluster, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("mounting a small disk needs root")
    mount = 'mount -t tmpfs -o size=64k tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", mount, str(tmp_path)]
    cluster = make_cluster(1)
    full = cluster.add_worker(prefix=prefix, env={"DASK_MR_DAG__SCRATCH": str(tmp_path)})

    def padded(number):
        yield number % 3, os.urandom(10_000)

    data = mr.from_items(range(120), splits=4).map_reduce(padded, lambda k, v: [len(list(v))])
    job = data.map(str).write_text(cluster.folder / "out")
    result = job.run(cluster.client, max_attempts=1, backups=False)
    assert [line for file in result.files for line in Path(file).read_text().split()] == ["40"] * 3
    failed = attempts(result, "map", "failed")
    assert {a.worker for a in failed} == {full.address} and "No space left" in failed[0].error


def test_scratch_files_that_cannot_be_written_cost_no_attempt(cluster):
    def fill_the_disk():
        if mr.context().host == "host-0":
            # Writes past the limit fail, as they do on a full disk. It ends with the slot.
            resource.setrlimit(resource.RLIMIT_FSIZE, (64, resource.RLIM_INFINITY))

    counts = word_count(fill_the_disk).collect(cluster.client, max_attempts=1, backups=False)
    assert dict(counts) == COUNTS


@pytest.mark.parametrize("harm", ["flip", "truncate", "remove"])
def test_damaged_map_output_is_made_again(cluster, tmp_path, harm):
    gate = Gate(tmp_path, "map", tasks=[5])
    handle = word_count(gate).write_text(tmp_path / "out").submit(cluster.client, backups=False)
    until(lambda: handle.status().stages[0].completed == 5)
    files = [f for f in cluster.scratch_files() if handle.id in str(f) and f.name.startswith("0-")]
    for file in (file for file in files if not file.name.startswith("0-5")):
        data = bytearray(file.read_bytes())
        data[20] ^= 1
        if harm == "remove":
            file.unlink()
        else:
            file.write_bytes(data if harm == "flip" else data[:100])
    gate.open()
    result = handle.result()
    assert_exact(result)
    assert len(attempts(result, "map", "lost")) >= 5


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_task_past_the_workers_memory_is_killed(make_cluster, tmp_path):
    cluster = make_cluster(1, memory="600MB")
    gate = Gate(tmp_path, "map")

    def hoard(record):
        kept = b"x" * 800_000_000
        gate()
        return len(kept)

    with pytest.raises(mr.UserCodeError, match=r"killed for using .* MiB of memory"):
        mr.from_items([1]).map(hoard).collect(cluster.client, max_attempts=1)
    assert dict(word_count().collect(cluster.client)) == COUNTS


@pytest.mark.parametrize("view", ["checkpoint", "outcome"])
def test_a_commit_action_that_cannot_be_sent_fails_its_job(cluster, tmp_path, view):
    def spoil(dask_scheduler):
        setattr(dask_scheduler.plugins["mr_dag"].adapter.master, view, lambda job: 1 / 0)

    def mend(dask_scheduler):
        delattr(dask_scheduler.plugins["mr_dag"].adapter.master, view)

    gate = Gate(tmp_path, "reduce")
    handle = word_count(gate).write_text(tmp_path / "out").submit(cluster.client)
    cluster.client.run_on_scheduler(spoil)
    try:
        if view == "outcome":
            gate.open()
        with pytest.raises(mr.ClusterError, match="ZeroDivisionError"):
            handle.result(timeout=20)
    finally:
        cluster.client.run_on_scheduler(mend)
    assert not list((tmp_path / "out").rglob("*"))
