"""Give a job's paths their connections, and keep the secrets of those out of logs and pages."""

import re
from typing import Any

from airflow.sdk import Connection
from airflow.sdk.io import has_fs
from airflow.sdk.log import mask_secret

from mr_dag.airflow import databases, internals
from mr_dag.airflow.clouds import AZURE_SCHEMES
from mr_dag.airflow.connections import options_for, server_of
from mr_dag.api import secrets
from mr_dag.api.job import Job
from mr_dag.protocol.rewriting import PathSet
from mr_dag.shipping import bundle
from mr_dag.storage.paths import is_url, redacted

_NAMES_CONNECTION = re.compile(r"(?P<scheme>\w+)://(?P<conn_id>[\w.-]+)@(?P<rest>.*)", re.DOTALL)


def resolve(given: PathSet, default_conn_id: str | None) -> PathSet:
    """Give a source or sink its options. With no connection, workers use their own identity."""
    if given.database:
        return given._replace(paths=tuple(map(databases.uri_for, given.paths)))
    split = [split_connection(path) for path in given.paths]
    conn_ids = {default_conn_id if name is None else name for name, url in split if is_url(url)}
    if len(conn_ids) > 1:
        paths = ", ".join(map(redacted, given.paths))
        raise ValueError(f"the paths of one source must share a connection, but {paths} do not")
    options = dict(given.storage_options or {})
    _mask(options)
    if conn_ids and (conn_id := conn_ids.pop()) is not None:
        connection, host = Connection.get(conn_id), options.get("host")
        servers = {server_of(url): url for _, url in split if is_url(url)}
        for url in servers.values():  # Each must suit the connection.
            credentials = options_for(connection, url, host)
        _mask(credentials)
        options = credentials | options
    return given._replace(paths=tuple(url for _, url in split), storage_options=options or None)


def split_connection(path: str) -> tuple[str | None, str]:
    """The connection and the URL in ``s3://conn@bucket/key``, an ``ObjectStoragePath`` as text."""
    match = _NAMES_CONNECTION.fullmatch(path)
    if not match:
        return None, path
    scheme, host = match["scheme"], match["rest"].partition("/")[0]
    if scheme in AZURE_SCHEMES:
        # In ``abfs://logs@account.dfs.core.windows.net``, the name is the container's.
        is_connection = "." not in host or "@" in host
    else:
        # In ``sftp://ann@host``, it is a user's.
        is_connection = not host or scheme in ("s3", "s3a", "gs", "gcs") or has_fs(scheme)
    return (match["conn_id"], f"{scheme}://{match['rest']}") if is_connection else (None, path)


def secrets_in(job: Job) -> list[str]:
    """The secrets that Airflow masks and that are found in the packed job.

    The others include Airflow's own, which the cluster must not be told.
    """
    with bundle.draws_undone(job):
        packed = bundle.pack(job)
    known = internals.masked_secrets()
    return [secret for secret in known if secret.encode(errors="surrogatepass") in packed]


def _mask(options: dict[str, Any]) -> None:
    # Airflow masks by a list of field names that lacks several of fsspec's, ``key`` among them.
    for secret in secrets.in_options(options):
        mask_secret(secret)
