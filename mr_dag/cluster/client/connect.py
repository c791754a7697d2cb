"""Find the cluster that a job is to run on."""

import sys
from typing import TYPE_CHECKING

from mr_dag.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client

    from mr_dag.cluster.client.runner import DaskRunner


def connect(client: Client | str | None = None) -> DaskRunner:
    """A client's cluster, or one at an address; by default the current client's, or our own."""
    if client is None and (client := current_client()) is None:
        from mr_dag.cluster.client import embedded

        return embedded.runner()

    from distributed import Client

    from mr_dag.cluster.client.deadlines import open_client
    from mr_dag.cluster.client.runner import DaskRunner

    if isinstance(client, Client):
        if client.asynchronous:
            raise ClusterError(
                "mr_dag blocks while it waits, so it cannot use an asynchronous Client. "
                "Pass the scheduler's address, and call it in a thread."
            )
        return DaskRunner(client)
    if not isinstance(client, str) and not hasattr(client, "scheduler_address"):
        raise TypeError(f"client must be a Dask Client or an address, not {type(client).__name__}")
    return DaskRunner(open_client(client), owned=True)


def current_client() -> Client | None:
    # There can be none before distributed is imported, and the embedded cluster gains by waiting.
    if "distributed" not in sys.modules:
        return None
    from distributed import Client

    try:
        current: Client = Client.current()
    except ValueError:
        return None
    return current
