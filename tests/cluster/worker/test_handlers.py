"""What one worker serves to another."""

import pytest

import mr_dag as mr
from mr_dag.cluster.transport import rpc
from mr_dag.cluster.transport.messages import WorkerFileRange
from tests.cluster.jobs import Gate
from tests.cluster.processes import until


def test_a_holder_serves_only_a_running_jobs_input(cluster, tmp_path):
    holder = cluster.workers[0]
    for name in ("input", "other"):
        (holder.folder / f"{tmp_path.name}-{name}").write_text(name)

    def read(job, name):
        request = WorkerFileRange(job, (holder.address,), f"{tmp_path.name}-{name}", 0, 100)
        peer = cluster.client.rpc(holder.address)
        return cluster.client.sync(rpc.ask, peer, "read_worker_file", request, "none")[0][0].data

    gate = Gate(tmp_path, "map")
    lines = mr.read_text(mr.on_workers(f"{tmp_path.name}-input")).map(lambda line: gate() or line)
    handle = lines.write_text(tmp_path / "out").submit(cluster.client)
    assert read(handle.id, "input") == b"input"
    for job, name in ((handle.id, "other"), ("another-job", "input")):
        with pytest.raises(mr.ClusterError, match="is not an input"):
            read(job, name)
    gate.open()
    handle.result()

    def refused():
        try:
            read(handle.id, "input")
        except mr.ClusterError:
            return True

    until(refused)
