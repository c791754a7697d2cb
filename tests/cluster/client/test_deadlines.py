"""No call waits for ever on a port that accepts and never answers."""

import signal
import socket
import threading
import time

import dask
import pytest

import mr_dag as mr
from mr_dag.cluster.client.connect import connect
from mr_dag.cluster.client.deadlines import open_client
from tests.cluster.jobs import COUNTS, word_count
from tests.cluster.processes import until


def test_a_silent_port_is_given_up_and_nothing_is_left_open():
    threads = set(threading.enumerate())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}),
            pytest.raises(mr.ClusterError, match=r"did not answer within 0\.\d+ s.*dashboard"),
        ):
            word_count().collect(f"tcp://127.0.0.1:{silent.getsockname()[1]}")
        with silent.accept()[0] as accepted:
            accepted.settimeout(60)
            while accepted.recv(4096):
                pass
    until(lambda: not any(t.name == "IO loop" for t in set(threading.enumerate()) - threads))


def test_a_stopped_scheduler_fails_each_call_and_serves_again_once_it_runs(make_cluster):
    cluster = make_cluster(1)
    with open_client(cluster.address, patience=3) as client:
        handle = mr.from_items([600]).map(time.sleep).write_text(cluster.folder / "out")
        handle = handle.submit(client)
        runner = connect(client)
        assert not runner.wait(handle.id, 4).done  # A long call is no silence.
        pending = client.submit(time.sleep, 0, resources={"absent": 1})

        cluster.scheduler.send_signal(signal.SIGSTOP)
        for call in (handle.result, handle.cancel, lambda: runner.hold([pending])):
            with pytest.raises(mr.ClusterError, match=r"has not answered for [23] s"):
                call()
        with pytest.raises(mr.ClusterError, match="did not answer within"):
            open_client(cluster.address, timeout=0.3)

        cluster.scheduler.send_signal(signal.SIGCONT)
        mr.attach(cluster.client, handle.id).cancel()
        assert dict(word_count().collect(cluster.client)) == COUNTS
        cluster.scheduler.send_signal(signal.SIGSTOP)  # Closing does not wait for it either.
    cluster.kill_scheduler()
