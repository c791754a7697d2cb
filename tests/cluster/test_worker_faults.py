"""Workers and schedulers that are killed, frozen or started again, with real signals."""

import os
import shutil
from contextlib import closing

import psutil
import pytest
from msgspec import msgpack

import mr_dag as mr
from mr_dag.cluster.client.connect import connect
from mr_dag.master import checkpoint
from mr_dag.output.folder import metadata
from tests.cluster.jobs import COUNTS, Gate, assert_exact, attempts, word_count, worker_of
from tests.cluster.processes import running, until

IMPATIENT = {"DASK_MR_DAG__HEARTBEAT_DEADLINE": "4s", "DASK_MR_DAG__RESTART_WAIT": "0.5s"}
#: The tasks to hold up, so that others of the phase have been completed by then.
LATE = {"map": range(4, 6), "reduce": range(2, 4)}


def start(cluster, tmp_path, phase, **options):
    """A job, its gate and the two attempts that wait there."""
    gate = Gate(tmp_path, phase, LATE[phase])
    job = word_count(gate).write_text(tmp_path / "out")
    handle = job.submit(cluster.client, backups=False, **options)
    return handle, gate, until(lambda: gate.waiting(2))


def busiest(cluster, handle):
    """The worker that has completed the most maps."""
    done = [a.worker for a in attempts(handle.status(attempts=True), "map", "won")]
    return max(cluster.workers, key=lambda worker: done.count(worker.address))


@pytest.mark.parametrize("phase", ["map", "reduce"])
def test_sigkill(make_cluster, tmp_path, phase):
    cluster = make_cluster(2, env=IMPATIENT)
    handle, gate, _ = start(cluster, tmp_path, phase)
    victim = busiest(cluster, handle)
    family = victim.descendants()
    victim.kill()
    until(lambda: not any(map(running, family)))
    gate.open()
    result = handle.result()
    assert_exact(result)
    assert {a.host for a in attempts(result, "map", "lost")} == {victim.host}
    finished_early = [a for a in attempts(result, "reduce") if a.task < 2]
    assert len(finished_early) == 2

    # Its host still has the job's files. The next worker there removes them.
    assert cluster.scratch_files()
    cluster.add_worker(victim.host)
    until(lambda: not cluster.scratch_files())


@pytest.mark.parametrize("phase", ["map", pytest.param("reduce", marks=pytest.mark.slow)])
def test_a_frozen_worker_is_given_up_and_may_come_back(make_cluster, tmp_path, phase):
    cluster = make_cluster(2, env=IMPATIENT)
    handle, gate, _ = start(cluster, tmp_path, phase)
    victim = busiest(cluster, handle)
    victim.freeze()
    gate.open()
    result = handle.result()
    assert_exact(result)
    assert "no heartbeat" in result.status.failed_workers[0].reason

    victim.thaw()
    until(lambda: not cluster.scratch_files())
    assert_exact(result)
    hosts = mr.from_items(range(4), splits=4).map(lambda _: mr.context().host)
    until(lambda: victim.host in hosts.collect(cluster.client))


def test_a_fetch_from_a_frozen_worker_goes_to_its_neighbour(make_cluster, tmp_path):
    cluster = make_cluster(hosts=["a", "a", "b"], env=IMPATIENT)
    gate = Gate(tmp_path, "map")
    handle = word_count(gate).write_text(tmp_path / "out").submit(cluster.client, backups=False)
    until(lambda: gate.waiting(3))
    cluster.workers[0].freeze()
    gate.open()
    assert_exact(handle.result())


def test_a_restarted_worker_keeps_its_maps(make_cluster, tmp_path):
    cluster = make_cluster(2, env={"DASK_MR_DAG__RESTART_WAIT": "200s"})
    handle, gate, _ = start(cluster, tmp_path, "map")
    victim = busiest(cluster, handle)
    victim.kill()
    gate.open()
    cluster.add_worker(victim.host)
    result = handle.result()
    assert_exact(result)
    assert sorted(a.task for a in attempts(result, "map") if a.task < 4) == [0, 1, 2, 3]
    assert victim.address in {a.worker for a in attempts(result, "map", "won")}


def test_a_killed_fork_server_and_a_wiped_scratch_folder(make_cluster, tmp_path):
    cluster = make_cluster(2)
    handle, gate, cards = start(cluster, tmp_path, "map")
    slot = psutil.Process(cards[0]["pid"])
    assert slot.parent().ppid() == worker_of(cluster, cards[0]).process.pid
    slot.parent().kill()
    until(lambda: not running(slot))
    for scratch_id in cluster.scratch.iterdir():
        shutil.rmtree(scratch_id, ignore_errors=True)
    gate.open()
    assert_exact(handle.result())
    assert dict(word_count().collect(cluster.client)) == COUNTS
    assert {os.stat(scratch_id).st_mode & 0o777 for scratch_id in cluster.scratch.iterdir()} == {
        0o700
    }


def test_a_job_resumes_after_its_scheduler_is_killed(make_cluster, tmp_path):
    cluster = make_cluster(2)
    handle, gate, _ = start(cluster, tmp_path, "reduce", job_id="nightly")

    def tasks_in_journal():
        for file in (tmp_path / "out").rglob("journal-*[0-9]"):
            saved = metadata.decode(file.read_bytes(), metadata.Journal, file.name).master
            return len(msgpack.decode(saved[len(checkpoint.HEADER) + 4 :])["entries"])

    until(lambda: tasks_in_journal() == 8)
    family = [process for worker in cluster.workers for process in worker.descendants()]
    cluster.kill_scheduler()
    with pytest.raises(mr.ClusterError, match="same job_id"):
        handle.result()
    until(lambda: not any(map(running, family)))

    cluster.start_scheduler()
    cluster.add_worker("host-0", wait=False)
    cluster.add_worker("host-1")
    gate.open()
    job = word_count(gate).write_text(tmp_path / "out")
    result = job.run(cluster.client, job_id="nightly", backups=False)
    assert_exact(result)
    new = {worker.address for worker in cluster.workers[2:]}
    assert sorted((a.phase, a.task) for a in result.attempts if a.worker in new) == [
        ("reduce", 2),
        ("reduce", 3),
    ]
    until(lambda: not cluster.scratch_files())


@pytest.mark.slow
def test_a_job_survives_client_restart(make_cluster, tmp_path):
    cluster = make_cluster(2, nanny=True)
    handle, gate, _ = start(cluster, tmp_path, "map")
    cluster.client.restart()
    gate.open()
    assert_exact(handle.result())


def test_a_cancel_after_the_commit_went_through_is_a_success(make_cluster, tmp_path):
    cluster = make_cluster(1)
    worker = cluster.workers[0].process

    def die_after_the_commit(counters, pid=worker.pid):
        import os
        import signal

        from mr_dag.output.folder.committer import FolderCommitter

        def commit(claim, outcome, real=FolderCommitter.commit):
            real(claim, outcome)
            os.kill(pid, signal.SIGKILL)
            os._exit(1)

        FolderCommitter.commit = commit
        return True

    job = mr.from_items(["a"], splits=1).write_text(tmp_path / "out", require=die_after_the_commit)
    handle = job.submit(cluster.client)
    worker.wait()
    until(lambda: handle.status().failed_workers)
    with closing(connect(cluster.client)) as runner:
        runner.cancel(handle.id)
    assert handle.status().state == "aborting"
    cluster.add_worker()
    assert handle.result().files == [str(tmp_path / "out/part-00000.txt")]
