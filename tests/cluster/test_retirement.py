"""Workers that are retired through Dask, or get a real SIGTERM, in the middle of a job."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Worker
from distributed.core import Server, Status

import mr_dag as mr
from mr_dag.cluster.worker import retirement
from tests.cluster.jobs import assert_exact, attempts
from tests.cluster.processes import running, until
from tests.cluster.test_worker_faults import busiest, start

slow = pytest.mark.slow


def is_retiring(cluster, worker):
    def ask(dask_scheduler, address):
        live = dask_scheduler.plugins["mr_dag"].adapter.master._cluster.live
        return live[address].retiring

    return cluster.client.run_on_scheduler(ask, address=worker.address)


@pytest.mark.parametrize(
    ("how", "phase"),
    [
        ("sigterm", "map"),
        pytest.param("sigterm to the nanny", "map", marks=slow),
        pytest.param("retire_workers", "reduce", marks=slow),
    ],
)
def test_no_attempt_is_lost(make_cluster, tmp_path, how, phase):
    cluster = make_cluster(2, nanny="nanny" in how)
    handle, gate, _ = start(cluster, tmp_path, phase)
    leaver = busiest(cluster, handle)
    with ThreadPoolExecutor() as pool:
        if how == "retire_workers":
            pool.submit(cluster.client.retire_workers, [leaver.address])
        else:
            leaver.process.terminate()
        until(lambda: is_retiring(cluster, leaver))
        gate.open()
    leaver.process.wait(60)
    result = handle.result()
    assert_exact(result)
    assert [attempt.outcome for attempt in result.attempts] == ["won"] * 10
    if phase == "map":
        assert leaver.host not in {attempt.host for attempt in attempts(result, "reduce")}


def test_dask_still_has_the_private_event_that_ends_a_wait_for_a_close():
    async def interrupt():
        server = Server({})
        server.status = Status.closing
        watch = asyncio.create_task(retirement._finish_if_interrupted(server))
        await asyncio.sleep(0)
        watch.cancel()
        await asyncio.wait([watch])
        assert watch.cancelled()
        await asyncio.wait_for(server.finished(), 60)

    assert Worker.finished is Server.finished
    asyncio.run(interrupt())


def assert_all_end(processes, families):
    for process in processes:
        process.wait(20)  # Less than the notice, which the attempts at the gate would use up.
    until(lambda: not any(map(running, families)))


@pytest.mark.parametrize("nanny", [False, pytest.param(True, marks=slow)])
def test_sigterm_to_a_whole_cluster_ends_every_process(make_cluster, tmp_path, nanny):
    cluster = make_cluster(2, nanny=nanny)
    start(cluster, tmp_path, "map")
    families = [child for worker in cluster.workers for child in worker.descendants()]
    processes = [cluster.scheduler, *(worker.process for worker in cluster.workers)]
    for process in processes:
        process.terminate()
    assert_all_end(processes, families)


@slow
@pytest.mark.parametrize("last", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_a_worker_that_is_closing(make_cluster, tmp_path, last):
    def close(dask_worker):
        dask_worker.loop.add_callback(dask_worker.close)

    def has_taken_sigterm():
        return signal.getsignal(signal.SIGTERM).__name__ != "_on_signal"

    cluster = make_cluster(2)
    handle, gate, _ = start(cluster, tmp_path, "map")
    leaver = busiest(cluster, handle)
    family = leaver.descendants()
    cluster.client.run(close, workers=[leaver.address])
    until(lambda: is_retiring(cluster, leaver))
    if last == signal.SIGTERM:
        leaver.process.terminate()
        until(lambda: all(cluster.client.run(has_taken_sigterm, workers=[leaver.address]).values()))
    leaver.process.send_signal(last)
    assert_all_end([leaver.process], family)
    gate.open()
    assert_exact(handle.result())


@slow
def test_an_attempt_that_outlasts_the_notice_is_shown_as_retired(make_cluster, tmp_path):
    cluster = make_cluster(2, env={"DASK_MR_DAG__RETIRE_WAIT": "3s"})
    numbers = mr.from_items(range(100), splits=4).map(lambda n: (n, mr.context().attempt))
    persisted = numbers.persist(cluster.client)
    handle, gate, _ = start(cluster, tmp_path, "map")
    leaver = busiest(cluster, handle)
    assert list(cluster.client.retire_workers([leaver.address])) == [leaver.address]
    leaver.process.wait(60)
    gate.open()
    result = handle.result()
    assert_exact(result)
    assert sorted(attempt.outcome for attempt in result.attempts) == ["retired"] + ["won"] * 10
    assert persisted.collect(cluster.client) == [(n, 0) for n in range(100)]
