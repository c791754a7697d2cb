"""Large broadcasts, splits and results, which pass through the scheduler's disk."""

import random
import time

import pyarrow as pa
import pytest

import mr_dag as mr
from tests.cluster.processes import until


def spooled(dask_scheduler):
    return sum(s.size for s in dask_scheduler.plugins["mr_dag"].adapter.spools._spools.values())


@pytest.mark.usefixtures("empty_cluster")
def test_large_data_goes_both_ways_and_leaves_nothing(cluster, tmp_path):
    rng, client, go = random.Random(0), cluster.client, tmp_path / "go"
    table, items = mr.broadcast(rng.randbytes(3 << 20)), [rng.randbytes(999) for _ in range(3000)]

    def extended(item):
        return item + table.value[-9:]

    def held(item):
        while not go.exists():
            time.sleep(0.01)
        return len(extended(item))

    data = mr.from_items(items, splits=2)
    assert data.map(extended).collect(client) == list(map(extended, items))
    rows = pa.table({"item": items})
    assert mr.from_arrow(rows).to_arrow(client) == rows
    until(lambda: not client.run_on_scheduler(spooled))

    handle = data.map(held).write_text(tmp_path / "out").submit(client)
    assert client.run_on_scheduler(spooled) > (3 << 20) + 999 * 3000
    go.touch()
    assert handle.result().counters["mr.output.records"] == 3000
    until(lambda: not client.run_on_scheduler(spooled) and not cluster.scratch_files())


@pytest.mark.slow
def test_a_broadcast_that_cannot_fit_names_memory_and_harms_no_worker(make_cluster):
    cluster = make_cluster(1, memory="400MB")
    table = mr.broadcast(bytes(350_000_000))
    with pytest.raises(mr.ClusterError, match=r"broadcast values need 33\d.* MiB of memory"):
        mr.from_items([1]).map(lambda n: table.value[n]).collect(cluster.client)
    assert mr.from_items([1]).collect(cluster.client) == [1]
    assert cluster.workers[0].process.poll() is None
