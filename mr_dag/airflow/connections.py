"""Turn an Airflow connection into fsspec options, or refuse it.

Most file systems ignore an option that they do not know, and then use the machine's own identity.
So each field of a connection must arrive, or the connection is refused.
"""

import inspect
import re
from annotationlib import Format
from collections.abc import Collection
from typing import Any
from urllib.parse import SplitResult, urlsplit

import fsspec
from airflow.sdk import Connection

from mr_dag.airflow import clouds
from mr_dag.airflow.clouds import Unusable
from mr_dag.storage import aws_role

_S3 = ("s3", "s3a")
#: These hand their options on to a library that raises for one that it does not know.
_STRICT = ("http", "https", "sftp", "ssh")
_PORTS = {"ftp": 21, "sftp": 22, "ssh": 22, "http": 80, "https": 443, "smb": 445}
#: Options that fsspec takes for every file system.
_UNLISTED = ("use_listings_cache", "listings_expiry_time", "max_paths", "skip_instance_cache")
_AWS_EXTRAS = (
    *("aws_access_key_id", "aws_secret_access_key", "aws_session_token", "profile_name"),
    *("endpoint_url", "region_name", "verify", "config_kwargs", "service_config"),
    "test_endpoint_url",  # Only for the connection form's Test button.
)


def server_of(path: str) -> tuple[str, SplitResult]:
    """The path's scheme, and the server that logs in. Only these decide its options."""
    # In ``zip://*.csv::s3://bucket/a.zip``, the last link is the one that logs in.
    url = urlsplit(path.rpartition("::")[2] if "::" in path.split("[")[0] else path)
    return urlsplit(path).scheme, url._replace(path="", query="", fragment="")


def options_for(connection: Connection, path: str, host: str | None = None) -> dict[str, Any]:
    """The options that open ``path``. ``host`` stands in if the path names none."""
    scheme, url = server_of(path)
    try:
        if connection.conn_type == "aws":
            options = _aws_options(connection, url)
        elif connection.conn_type in clouds.CLOUDS:
            options = _cloud_options(connection, url)
        else:
            options = _plain_options(connection, url, url.hostname or host)
        _refuse_other_account(url, options)
    except Unusable as problem:
        raise ValueError(
            f"the connection {connection.conn_id!r} cannot be used for {url.scheme}:// paths: it "
            f"{problem}. Give it only fields that fsspec takes for them, or name no connection and "
            "give the job storage_options, or the workers an identity of their own."
        ) from None
    return options if url.scheme == scheme else {url.scheme: options}


def _aws_options(connection: Connection, url: SplitResult) -> dict[str, Any]:
    extra = _given(connection.extra_dejson)
    if url.scheme not in _S3:
        raise Unusable("has the type 'aws'")
    _refuse_unknown(extra, (*_AWS_EXTRAS, *(clouds.ROLE_EXTRAS if "role_arn" in extra else ())))
    service = extra.get("service_config", {}).get("s3", {})
    options = _given(
        {
            "key": connection.login or extra.get("aws_access_key_id"),
            "secret": connection.password or extra.get("aws_secret_access_key"),
            "token": extra.get("aws_session_token"),
            "profile": extra.get("profile_name"),
            "endpoint_url": service.get("endpoint_url") or extra.get("endpoint_url"),
            "client_kwargs": {k: extra[k] for k in ("region_name", "verify") if k in extra},
            "config_kwargs": extra.get("config_kwargs"),
        }
    )
    if connection.host and "endpoint_url" not in options:
        raise Unusable("sets a host in place of the extra endpoint_url")
    if (keys := options.keys() & {"key", "secret", "token"}) and not keys >= {"key", "secret"}:
        raise Unusable("lacks its access key or its secret key")
    if "role_arn" in extra:
        # The connection's own keys only assume the role.
        options = {name: options[name] for name in options.keys() - {*keys, "profile"}}
        options[aws_role.OPTION] = clouds.assumed_role(connection)
    return options


def _cloud_options(connection: Connection, url: SplitResult) -> dict[str, Any]:
    cloud = clouds.CLOUDS[connection.conn_type or ""]
    own = {"username": connection.login, "password": connection.password, "host": connection.host}
    fields = _given(own | connection.extra_dejson)
    if url.scheme not in cloud.schemes or (fields and fields.keys() <= _parameters(url)):
        return _plain_options(connection, url, url.hostname)  # It holds the file system's options.
    _refuse_unknown(fields, cloud.fields)
    return clouds.provider_options(connection, cloud)


def _refuse_other_account(url: SplitResult, options: dict[str, Any]) -> None:
    """adlfs would open the container of that name in the connection's account."""
    named = re.search(r"AccountName=([^;]+)", options.get("connection_string", ""), re.I)
    account = named[1] if named else options.get("account_name")
    both_name_one = url.scheme in clouds.AZURE_SCHEMES and url.username and account
    if both_name_one and str(account).lower() != (url.hostname or "").partition(".")[0]:
        raise Unusable(f"is for the account {account}, not the path's")


def _plain_options(connection: Connection, url: SplitResult, host: str | None) -> dict[str, Any]:
    known = _parameters(url)
    user = "user" if "user" in known and "username" not in known else "username"
    extra = connection.extra_dejson
    options = _given({user: connection.login, "password": connection.password, **extra})
    if url.scheme not in _STRICT:
        _refuse_unknown(options, known)
    if connection.host:
        own = urlsplit(connection.host if "://" in connection.host else f"//{connection.host}")
        if own.hostname != host:
            raise Unusable(f"is for the host {own.hostname}, not the path's")
    if connection.port and connection.port != (url.port or _PORTS.get(url.scheme)):
        raise Unusable(f"has the port {connection.port}, and the path has not")
    if not options and not connection.host:
        raise Unusable("holds no credentials")
    return options


def _parameters(url: SplitResult) -> set[str]:
    try:
        kind = fsspec.get_filesystem_class(url.scheme)
    except (ImportError, ValueError) as error:
        raise Unusable(f"has no file system to go to ({error})") from None
    # s3fs passes ``profile`` on to its session.
    passed_on = ["profile"] if url.scheme in _S3 else []
    signature = inspect.signature(kind.__init__, annotation_format=Format.STRING)
    return {*signature.parameters, *_UNLISTED, *passed_on}


def _refuse_unknown(fields: dict[str, Any], known: Collection[str]) -> None:
    if unknown := sorted(name for name in fields if name not in known):
        names = ", ".join("a login" if name == "username" else name for name in unknown)
        raise Unusable(f"sets {names}, which would be ignored")


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, "", {})}
