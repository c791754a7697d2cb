"""Each test fails when Dask renames something private that mr_dag uses."""

from distributed.comm.inproc import global_manager

from mr_dag.cluster.client import dask_private


def test_a_client_still_has_scheduler_identity(cluster):
    identity, info = (
        dask_private.scheduler_identity(cluster.client),
        cluster.client.scheduler_info(),
    )
    assert (identity["id"], identity["services"]) == (info["id"], info["services"])


def test_in_process_addresses_still_come_from_the_managers_ip(monkeypatch):
    monkeypatch.setattr(global_manager, "_ip", None)
    dask_private.use_loopback_in_process()
    assert global_manager.new_address().startswith("127.0.0.1/")


def test_a_span_still_has_the_fields_that_proxy_tasks_trim(cluster):
    def fields(dask_scheduler):
        from distributed.spans import Span

        return "spans" in dir(dask_scheduler.extensions["spans"]), dir(Span)

    has_spans, names = cluster.client.run_on_scheduler(fields)
    assert has_spans
    assert {"groups", "metadata"} <= set(names)
