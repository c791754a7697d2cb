"""Scripts that are killed inside a blocking call."""

import os
import subprocess
import sys
from contextlib import closing

import pytest

import mr_dag as mr
from mr_dag.cluster.client.connect import connect
from tests.cluster.processes import CHECKOUT, until

JOB = """
import os, sys, time, mr_dag as mr

def gated(n, folder=os.getcwd()):
    open(f"{folder}/started", "w").close()
    while not os.path.exists(f"{folder}/open"):
        time.sleep(0.01)
    return str(n)

numbers = mr.from_items([1], splits=1).map(gated)
job = numbers.write_text("out")
"""


@pytest.fixture
def kill_inside(cluster, tmp_path):
    """Runs Python with these arguments, kills it in the middle of its job, and gives that job."""

    def clients():
        return cluster.client.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.clients))

    def kill_inside(*arguments):
        (tmp_path / "job.py").write_text(JOB)
        env = os.environ | {"PYTHONPATH": str(CHECKOUT)}
        with subprocess.Popen([sys.executable, *arguments], cwd=tmp_path, env=env) as script:
            try:
                until(lambda: (tmp_path / "started").exists() or script.poll() is not None)
                assert script.poll() is None
                before = clients()
            finally:
                script.kill()
        until(lambda: before - clients())
        with closing(connect(cluster.client)) as runner:
            return mr.attach(cluster.client, runner.jobs()[-1].id)

    yield kill_inside
    (tmp_path / "open").touch()


def ending(handle):
    # Not `wait`, which would make this process one of the job's callers.
    until(lambda: handle.status().done)
    return handle.status().state


@pytest.mark.parametrize("call", ["job.run", "numbers.collect", "numbers.to_bag"])
@pytest.mark.usefixtures("empty_cluster")
def test_a_job_ends_with_its_caller(cluster, kill_inside, tmp_path, call):
    handle = kill_inside("-c", f"{JOB}\n{call}({cluster.address!r})")
    (tmp_path / "open").touch()
    assert ending(handle) == "cancelled"
    assert not list((tmp_path / "out").rglob("*"))
    until(lambda: not cluster.scratch_files())


def test_a_job_ends_with_the_command(cluster, kill_inside, tmp_path):
    command = "from mr_dag.cli.main import main; main()"
    handle = kill_inside("-c", command, "run", "job.py", "--scheduler", cluster.address)
    (tmp_path / "open").touch()
    assert ending(handle) == "cancelled"


def test_a_job_with_an_id_goes_on(cluster, kill_inside, tmp_path):
    handle = kill_inside("-c", f"{JOB}\njob.run({cluster.address!r}, job_id='goes-on')")
    (tmp_path / "open").touch()
    assert handle.result().files == [str(tmp_path / "out/part-00000.txt")]


@pytest.mark.parametrize("call", ["collect", "to_bag"])
@pytest.mark.usefixtures("empty_cluster")
def test_records_are_not_kept_for_a_dead_caller(cluster, kill_inside, tmp_path, call):
    handle = kill_inside("-c", f"{JOB}\nnumbers.{call}({cluster.address!r}, job_id='dead-{call}')")
    (tmp_path / "open").touch()
    assert ending(handle) == "succeeded"
    with closing(connect(cluster.client)) as runner:
        assert runner.outcome(handle.id).results == ()
    until(lambda: not cluster.scratch_files())
