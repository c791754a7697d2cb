"""Find, start and stop the clusters of a dask-gateway server."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from airflow.sdk import Connection
from airflow.sdk.log import mask_secret

from mr_dag.errors import ClusterError

#: How long a gateway may take to start a scheduler, and then again to start its workers.
START_SECONDS = 600.0
_POLL_SECONDS = 0.5


class GatewayClient:
    """Blocking calls to the gateway of a connection. Each has a deadline of ``timeout`` seconds."""

    def __init__(self, connection: Connection, timeout: float) -> None:
        self._connection = connection
        self._timeout = timeout
        self.url: str = connection.extra_dejson["gateway_url"]

    def cluster_names(self) -> list[str]:
        return [report.name for report in self._call(lambda gateway: gateway.list_clusters())]

    def report(self, name: str) -> Any:
        """The address and the credentials of a cluster that is running."""
        report = self._report(name)
        if report.status.name != "RUNNING":
            raise ClusterError(f"The cluster {name} at {self.url} is {report.status.name.lower()}.")
        mask_secret(report.tls_key)
        return report

    def is_alive(self, name: str) -> bool:
        return name in self.cluster_names()

    def submit(self, options: Mapping[str, Any]) -> str:
        return str(self._call(lambda gateway: gateway.submit(**options)))

    def scale(self, name: str, least: int, most: int) -> None:
        if least == most:
            self._call(lambda gateway: gateway.scale_cluster(name, least))
        else:
            self._call(lambda gateway: gateway.adapt_cluster(name, least, most))

    def is_starting(self, name: str) -> bool:
        return bool(self._report(name).status.name == "PENDING")

    def stop(self, name: str) -> None:
        self._call(lambda gateway: gateway.stop_cluster(name))

    def _report(self, name: str) -> Any:
        if not re.fullmatch(r"\w[\w.-]*", name):  # It becomes a part of a URL.
            raise ValueError(f"{name!r} is not the name of a gateway's cluster")
        return self._call(lambda gateway: gateway.get_cluster(name))

    def _call(self, call: Callable[[Any], Awaitable[Any]]) -> Any:
        try:
            import aiohttp
            from dask_gateway import Gateway, GatewayClusterError, GatewayServerError
        except ImportError:
            raise ClusterError("A gateway needs: pip install 'mr-dag[gateway]'") from None

        proxy = self._connection.extra_dejson.get("gateway_proxy") or None

        async def limited() -> Any:
            gateway = Gateway(self.url, proxy, auth=self._auth(), asynchronous=True)
            async with gateway, asyncio.timeout(self._timeout):
                return await call(gateway)

        try:
            return asyncio.run(limited())
        except TimeoutError:
            reason = f"it did not answer within {self._timeout:g} s"
        except (aiohttp.ClientError, GatewayClusterError, GatewayServerError, ValueError) as error:
            reason = str(error)
        raise ClusterError(f"A call to the gateway at {self.url} failed: {reason}")

    def _auth(self) -> Any:
        """With no login and no password, Dask's ``gateway.auth`` settings apply."""
        from dask_gateway import BasicAuth, JupyterHubAuth

        login, password = self._connection.login, self._connection.password
        if login:
            return BasicAuth(login, password)
        return JupyterHubAuth(password) if password else None


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise ClusterError(f"The gateway has not started {what} within {START_SECONDS:g} s.")
        time.sleep(_POLL_SECONDS)
