"""The ``dask`` connection: where a scheduler or a gateway is, and the credentials to reach it."""

import os
import re
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from airflow.sdk import BaseHook, Connection
from airflow.sdk.log import mask_secret

from mr_dag.airflow.gateway import GatewayClient
from mr_dag.airflow.provider import TLS_FIELDS
from mr_dag.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client, Security

_HOST_FORM = "has a host that is not a name or address, such as dask.internal, 10.0.0.5 or [::1]"
#: Tells the name of a key's file from a key, since base64 has no dots.
_PATH = re.compile(r".*\.\w{1,4}")


class DaskHook(BaseHook):
    conn_name_attr = "dask_conn_id"
    default_conn_name = "dask_default"
    conn_type = "dask"
    hook_name = "Dask"

    def __init__(
        self,
        dask_conn_id: str = default_conn_name,
        timeout: float = 10,
        patience: float | None = None,
    ) -> None:
        """``timeout`` bounds connecting, and ``patience`` the scheduler's silence after that.

        ``dask_conn_id`` may be ``<connection>@<cluster>``, for one cluster of a gateway.
        """
        super().__init__()
        self.dask_conn_id = dask_conn_id
        self.cluster = dask_conn_id.partition("@")[2]
        self._gateway_dashboard = ""
        self.timeout = timeout
        self.patience = patience

    @cached_property
    def connection(self) -> Connection:
        """Raises if there is none of this id. Async code sets it from ``aget_connection``."""
        return self.get_connection(self.dask_conn_id.partition("@")[0])

    @classmethod
    async def aget_connection(cls, conn_id: str) -> Connection:
        return await super().aget_connection(conn_id.partition("@")[0])

    @cached_property
    def gateway(self) -> GatewayClient | None:
        if not (url := self.connection.extra_dejson.get("gateway_url")):
            if self.cluster:
                raise self._invalid("has no gateway_url, so it has no clusters to name")
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
            raise self._invalid(
                "needs a gateway_url like https://host/path, with no password in it"
            )
        if self.connection.host:
            raise self._invalid("has both a host and a gateway_url; remove one")
        return GatewayClient(self.connection, self.timeout)

    @property
    def address(self) -> str:
        connection = self.connection
        if connection.conn_type != self.conn_type:
            raise self._invalid(f"has the type {connection.conn_type!r}, not 'dask'")
        if self.gateway:
            return f"{self.gateway.url} ({self.cluster})"
        host = (connection.host or "").strip()
        try:
            url = urlsplit(host if "://" in host else f"//{host}")
            own_port = url.port
        except ValueError:
            raise self._invalid(_HOST_FORM) from None
        if not url.hostname:
            raise self._invalid("has no host")
        if url.scheme in ("http", "https"):
            raise self._invalid("has a web address as its host; that belongs in dashboard_url")
        if url.path.strip("/") or url.query or "@" in url.netloc or " " in url.netloc:
            raise self._invalid(_HOST_FORM)
        if own_port and connection.port and own_port != connection.port:
            raise self._invalid(
                f"has the port {own_port} in its host and {connection.port} as its port; remove one"
            )
        port = own_port or connection.port or 8786
        if not 0 < port < 2**16:
            raise self._invalid(f"has the port {port}; give one from 1 to 65535")
        scheme = url.scheme or ("tls" if self._tls() else "tcp")
        if self._tls() and scheme not in ("tls", "wss"):
            raise self._invalid(f"has TLS settings, but its host starts with {scheme}://")
        name = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
        return f"{scheme}://{name}:{port}"

    @property
    def dashboard_url(self) -> str:
        """The root of the dashboard as browsers find it, if the connection names one."""
        given = str(self.connection.extra_dejson.get("dashboard_url") or "").strip()
        if given and not given.lower().startswith(("http://", "https://", "/")):
            raise self._invalid("has a dashboard_url that does not start with http:// or https://")
        # Dask prints the address of the dashboard's first page, and users copy that.
        return given.rstrip("/").removesuffix("/status")

    def get_conn(self) -> "Client":
        """A new client, which the caller closes. It does not become Dask's default."""
        from mr_dag.cluster.client.deadlines import open_client

        if self.gateway and not self.cluster:
            raise self._invalid(
                "names a gateway. Give the operator workers= to start a cluster, or name one "
                f"that is running, as in dask_conn_id='{self.dask_conn_id}@<cluster>'"
            )
        try:
            if self.gateway:
                report = self.gateway.report(self.cluster)
                address, security = report.scheduler_address, report.security
                self._gateway_dashboard = (report.dashboard_link or "").removesuffix("/status")
            else:
                address, security = self.address, self._security()
            return open_client(address, self.patience, security=security, timeout=self.timeout)
        except ClusterError as error:
            raise ClusterError(f"{error} (connection {self.dask_conn_id!r})") from None

    def test_connection(self) -> tuple[bool, str]:
        try:
            self.dashboard_url  # noqa: B018 (it raises if the field is wrong)
            if self.gateway and not self.cluster:
                count = len(self.gateway.cluster_names())
                return True, f"Reached the gateway, where this user has {count} clusters."
            with self.get_conn() as client:
                workers = client.nthreads(callback_timeout=self.timeout)
                return True, f"Reached the scheduler, which has {len(workers)} workers."
        except (ClusterError, ValueError, OSError) as error:
            return False, str(error)

    def public_url(self, page: str) -> str:
        """A page of the dashboard, at the address where browsers find it."""
        try:
            root = self._gateway_dashboard or self.dashboard_url
        except ValueError as error:  # A link is no reason to fail a job.
            self.log.warning("Linking to the scheduler's own address, since %s", error)
            return page
        return f"{root}{page[page.rindex('/mapreduce?') :]}" if root else page

    def _tls(self) -> dict[str, str]:
        extra = self.connection.extra_dejson
        given = {name: value for name, value in extra.items() if name.startswith("tls") and value}
        for name, value in given.items():
            if "key" in name and not _PATH.fullmatch(value):
                mask_secret(value)
        # A misspelt field must not turn into a connection without TLS.
        if unknown := sorted(given.keys() - TLS_FIELDS.keys()):
            raise self._invalid(f"has the field {unknown[0]!r}; use {', '.join(TLS_FIELDS)}")
        if given and not {"tls_ca", "tls_cert"} <= given.keys():
            raise self._invalid("needs both tls_ca and tls_cert for TLS")
        return given

    def _security(self) -> Security | None:
        from distributed import Security

        if not (tls := self._tls()):
            return None
        for name, value in tls.items():
            # Dask takes a value of several lines for PEM text, and any other for a path.
            if "\n" in value:
                continue
            if "-----" in value:
                raise self._invalid(f"has PEM text without its line breaks in {name}")
            if not (os.path.isfile(value) and os.access(value, os.R_OK)):
                shown = f" {value}" if "key" not in name or _PATH.fullmatch(value) else ""
                raise self._invalid(f"has in {name} the file{shown}, which cannot be read here")
        return Security(
            require_encryption=True,
            tls_ca_file=tls["tls_ca"],
            tls_client_cert=tls["tls_cert"],
            tls_client_key=tls.get("tls_private_key"),
        )

    def _invalid(self, problem: str) -> ValueError:
        return ValueError(f"the connection {self.dask_conn_id!r} {problem}")
