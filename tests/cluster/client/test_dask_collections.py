"""Jobs whose input futures are lost or moved while they run."""

import pytest

import mr_dag as mr
from tests.cluster.jobs import LINES, Gate, assert_exact, word_count
from tests.cluster.processes import until

PARTS = [LINES[at::4] for at in range(4)]


def started(cluster, parts, folder):
    """A job whose first maps stand at a gate, while the others have not read their input."""
    gate = Gate(folder, "map")
    job = word_count(gate, source=mr.from_dask(parts)).write_text(folder / "out")
    handle = job.submit(cluster.client, locality_wait=0, backups=False, max_attempts=1)
    until(lambda: gate.waiting(2))
    return handle, gate


@pytest.mark.parametrize("end", ["killed", "retired"])
def test_a_job_outlives_the_worker_that_had_its_futures(make_cluster, tmp_path, end):
    cluster = make_cluster(2, env={"DASK_MR_DAG__RETIRE_WAIT": "1s"})
    client, holder = cluster.client, cluster.workers[0]
    # Each is many tasks deep, so the only worker that is left must lend Dask its thread.
    parts = client.map(list, PARTS, workers=[holder.address], allow_other_workers=True)
    for _ in range(20):
        parts = client.map(list, parts, workers=[holder.address], allow_other_workers=True)
    handle, gate = started(cluster, parts, tmp_path)
    if end == "killed":
        holder.kill()
    else:
        client.retire_workers([holder.address])
    gate.open()
    assert_exact(handle.result())


@pytest.mark.parametrize("made", ["scattered", "pinned"])
def test_a_future_that_dask_cannot_compute_again_is_named(make_cluster, tmp_path, made):
    cluster = make_cluster(2)
    client, holder = cluster.client, cluster.workers[0]
    if made == "scattered":
        parts = client.scatter(PARTS, [holder.address])
    else:
        parts = client.map(list, PARTS, workers=[holder.address])
    handle, gate = started(cluster, parts, tmp_path)
    holder.kill()
    gate.open()
    with pytest.raises(mr.InputError, match=r"list-\w+: .*Dask cannot compute it again"):
        handle.result()
