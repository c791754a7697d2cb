"""Living on someone else's cluster: TLS, scaling, other work and its logs."""

import datetime
import time

import pytest
from distributed import Security

import mr_dag as mr
from tests.cluster.jobs import COUNTS, Gate, assert_exact, attempts, word_count
from tests.cluster.processes import until


def test_tls_with_secrets_kept_from_the_debug_log(make_cluster, tmp_path):
    pytest.importorskip("cryptography")
    made = Security.temporary()
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    certificate.write_text(made.tls_client_cert)
    key.write_text(made.tls_client_key)
    security = Security(
        require_encryption=True,
        tls_ca_file=str(certificate),
        tls_client_cert=str(certificate),
        tls_client_key=str(key),
    )
    cluster = make_cluster(2, security=security, env={"DASK_LOGGING__DISTRIBUTED": "debug"})
    assert cluster.address.startswith("tls://")
    gate, secret = Gate(tmp_path, "map"), "hunter2-of-the-bucket"
    job = word_count(lambda: secret and gate()).write_text(tmp_path / "out")
    handle = job.submit(cluster.client, backups=False)
    until(lambda: gate.waiting(2) and all(cluster.client.processing().values()))
    gate.open()
    assert_exact(handle.result())
    assert "'op': 'mr_dag'" in cluster.logs()
    assert secret not in cluster.logs()


def test_scaling_follows_the_backlog_and_spares_needed_output(make_cluster, tmp_path):
    cluster = make_cluster(0, env={"DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT": "1s"})
    client = cluster.client

    def target():
        return client.sync(client.scheduler.adaptive_target)

    def closable():
        return set(client.sync(client.scheduler.workers_to_close, n=9))

    assert target() == 0
    gate = Gate(tmp_path, "map", tasks=range(2, 60))
    job = word_count(gate, splits=60).write_text(tmp_path / "out")
    handle = job.submit(client, backups=False)
    until(lambda: target() > 1)
    until(lambda: "no-workers-timeout" in str(client.get_events("scheduler")))
    until(lambda: target() > 1)

    late = cluster.add_worker()
    until(gate.waiting)
    assert closable() == set()
    gate.open()
    assert_exact(handle.result())
    until(lambda: closable() == {late.address} and target() == 0)


@pytest.mark.slow
def test_an_adaptive_cluster_grows_from_nothing_and_shrinks_back(tmp_path):
    import dask
    from distributed import Client, LocalCluster

    options = {"n_workers": 0, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"temporary-directory": str(tmp_path)}),
        LocalCluster(worker_dashboard_address="127.0.0.1:0", **options) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(minimum=0, maximum=2, interval=datetime.timedelta(seconds=0.2))
        result = word_count(lambda: time.sleep(0.03), splits=60).write_text(tmp_path / "out").run()
        assert_exact(result)
        assert len({a.worker for a in attempts(result, "map")}) == 2
        until(lambda: not client.nthreads())


def test_a_job_and_plain_dask_work_take_turns(client, tmp_path):
    def nap(_):
        began = time.time()
        time.sleep(0.04)
        return began, time.time()

    others = client.map(nap, range(2000))
    try:
        client.gather(others[:2])
        data = mr.from_items(range(30), splits=30).map(lambda n: time.sleep(0.04) or str(n))
        result = data.write_text(tmp_path / "out").run(client, backups=False)
        done = client.gather([future for future in others if future.done()])
    finally:
        client.cancel(others)
    first, last = min(a.start for a in result.attempts), max(a.end for a in result.attempts)
    meanwhile = [nap for nap in done if first < nap[0] < last]
    # Neither waited for the other to finish.
    assert len(done) < 1000
    assert len(meanwhile) >= 10


def test_a_job_ends_though_other_work_never_gives_up_its_thread(cluster, tmp_path):
    def sit():
        (tmp_path / "sitting").touch()
        while not (tmp_path / "done").exists():
            time.sleep(0.01)

    taken = cluster.workers[0].address
    other = cluster.client.submit(sit, workers=[taken], pure=False)
    try:
        until((tmp_path / "sitting").exists)
        job = word_count(partitions=1).write_text(tmp_path / "out")
        result = job.submit(cluster.client, backups=False).result(timeout=90)
    finally:
        (tmp_path / "done").touch()
    other.result()
    assert_exact(result)


def test_two_jobs_share_the_slots(client, tmp_path):
    slow = mr.from_items(range(4000), splits=400).map(lambda n: time.sleep(0.02) or str(n))
    long_job = slow.write_text(tmp_path / "out").submit(client)
    try:
        assert dict(word_count().collect(client)) == COUNTS
        assert not long_job.status().done
    finally:
        long_job.cancel()
    with pytest.raises(mr.JobCancelled):
        long_job.result()


def test_dask_keeps_one_span_of_bounded_size_for_all_jobs(make_cluster):
    def spans(dask_scheduler):
        found = dask_scheduler.extensions["spans"].spans.values()
        return [(s.name, len(s.groups), s.metadata, s.stop >= s.start) for s in found]

    def shrink():
        from mr_dag.cluster.scheduler import proxy_tasks

        proxy_tasks._REMEMBERED_GROUPS = 2

    client = make_cluster(1).client
    data = mr.from_items([0.3]).map(time.sleep)
    data.collect(client)
    client.run_on_scheduler(shrink)
    for _ in range(4):
        until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
        data.collect(client)
    assert client.run_on_scheduler(spans) == [(("mr_dag",), 2, {"collections": []}, True)]
