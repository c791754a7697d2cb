"""Ask Airflow's Amazon, Google and Azure providers for a connection's credentials.

Workers have no Airflow, so each answer is in a form that travels with the job and renews itself.
"""

import os
from datetime import UTC, datetime, timedelta
from importlib import import_module
from typing import Any, NamedTuple

from airflow.sdk import Connection

from mr_dag.storage.aws_role import AssumedRole

AZURE_SCHEMES = ("abfs", "abfss", "adl", "az", "wasb", "wasbs")
ROLE_EXTRAS = (
    *("role_arn", "assume_role_method", "assume_role_kwargs"),
    *("assume_role_with_web_identity_federation", "assume_role_with_web_identity_token_file"),
)


class Unusable(Exception):
    """Its text goes on from "the connection cannot be used: it"."""


class Cloud(NamedTuple):
    provider: str
    #: The provider's module whose ``get_fs`` serves ``ObjectStoragePath``.
    module: str
    schemes: tuple[str, ...]
    #: The fields that reach the file system, or that have no bearing on storage.
    fields: tuple[str, ...]


_GOOGLE = Cloud(
    "google",
    "google.cloud.fs.gcs",
    ("gs", "gcs"),
    (
        *("key_path", "keyfile_dict", "key_secret_name", "key_secret_project_id", "project"),
        *("credential_config_file", "impersonation_chain", "scope", "quota_project_id"),
        *("idp_issuer_url", "client_id", "client_secret", "idp_extra_params", "is_anonymous"),
        *("gcs.access", "gcs.consistency", "gcs.cache-timeout", "gcs.requester-pays"),
        *("gcs.session-kwargs", "gcs.endpoint", "gcs.default-bucket-location", "num_retries"),
    ),
)
_AZURE = Cloud(
    "microsoft-azure",
    "microsoft.azure.fs.adls",
    AZURE_SCHEMES,
    (
        *("username", "password", "host", "connection_string", "account_name", "account_host"),
        *("account_key", "shared_access_key", "sas_token", "tenant_id", "anon"),
        *("managed_identity_client_id", "workload_identity_tenant_id"),
    ),
)
#: By the type of a connection.
CLOUDS = {"google_cloud_platform": _GOOGLE, "wasb": _AZURE, "adls": _AZURE}


def _provided(provider: str, module: str, because: str) -> Any:
    try:
        return import_module(f"airflow.providers.{module}")
    except ModuleNotFoundError as error:
        raise Unusable(
            f"{because}, which needs a provider ({error}; "
            f"run: pip install apache-airflow-providers-{provider})"
        ) from None


def provider_options(connection: Connection, cloud: Cloud) -> dict[str, Any]:
    """The options of the file system that the provider makes of the connection."""
    # Azure's hook reads this field, and its ``get_fs`` would use the machine's identity instead.
    key = connection.extra_dejson.get("shared_access_key")
    get_fs = _provided(cloud.provider, cloud.module, f"has the type {connection.conn_type}").get_fs
    return dict(get_fs(connection.conn_id, {"account_key": key} if key else None).storage_options)


def assumed_role(connection: Connection) -> AssumedRole:
    """The hook assumes the role now, so a connection that may not fails before the job starts."""
    extra, web_identity_file = connection.extra_dejson, None
    method = extra.get("assume_role_method", "assume_role")
    federation = extra.get("assume_role_with_web_identity_federation")
    if (method, federation) == ("assume_role_with_web_identity", "file"):
        named = extra.get("assume_role_with_web_identity_token_file")
        web_identity_file = named or os.getenv("AWS_WEB_IDENTITY_TOKEN_FILE")
        if not web_identity_file:
            raise Unusable("lacks assume_role_with_web_identity_token_file")
    elif method != "assume_role":
        raise Unusable(f"assumes its role by {federation or method}, which workers cannot repeat")
    hook = _provided("amazon", "amazon.aws.hooks.s3", "sets role_arn").S3Hook(connection.conn_id)
    config, asked = hook.conn_config, datetime.now(UTC)
    first = hook.get_credentials()
    name = f"Airflow_{connection.conn_id}"  # As the hook names it; a trust policy may ask for that.
    request = {"RoleSessionName": name, **config.assume_role_kwargs, "RoleArn": config.role_arn}
    expiry = asked + timedelta(seconds=request.get("DurationSeconds", 3600))
    client = dict(config.session_kwargs, verify=config.verify)
    client["endpoint_url"] = config.get_service_endpoint_url("sts", sts_connection_assume=True)
    return AssumedRole(
        first={name: getattr(first, name) for name in ("access_key", "secret_key", "token")}
        | {"expiry_time": expiry.isoformat()},
        request=request,
        web_identity_file=web_identity_file,
        profile=client.pop("profile_name", None),
        client=client,
    )
