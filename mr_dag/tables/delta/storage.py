"""Give deltalake's own S3 client the ``storage_options`` that users write for s3fs."""

from collections.abc import Mapping
from typing import Any

from mr_dag.storage import aws_role
from mr_dag.storage.paths import is_url
from mr_dag.tables.base import Unsupported

_NAMES = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "aws_access_key_id": "aws_access_key_id",
    "aws_secret_access_key": "aws_secret_access_key",
    "aws_session_token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "anon": "aws_skip_signature",
    "requester_pays": "aws_request_payer",
    "ServerSideEncryption": "aws_server_side_encryption",
    "SSEKMSKeyId": "aws_sse_kms_key_id",
}
#: Their entries are options too.
_GROUPS = ("client_kwargs", "s3_additional_kwargs")
#: These tune s3fs, and change neither who asks nor what is stored.
_TUNING = ("config_kwargs", "default_block_size", "skip_instance_cache", "use_listings_cache")


def client_options(url: str, storage_options: Mapping[str, Any] | None) -> dict[str, str]:
    """An option that would be lost is refused: the client would use the machine's identity."""
    if not is_url(url):
        return {}
    if (scheme := url.partition("://")[0]) not in ("s3", "s3a"):
        raise Unsupported(f"{scheme}://, and Delta tables must be on a file system or on S3")
    given = dict(storage_options or {})
    if (role := given.pop(aws_role.OPTION, None)) and "key" not in given:
        now = aws_role.credentials(role)
        given |= {"key": now["access_key"], "secret": now["secret_key"], "token": now["token"]}
    for group in _GROUPS:
        given |= given.pop(group, None) or {}
    options = {"conditional_put": "etag"}  # So two writers cannot both make one version.
    for name, value in given.items():
        if name in _NAMES and value:
            options[_NAMES[name]] = "true" if value is True else str(value)
        elif name not in (*_NAMES, *_TUNING) and value is not None:
            raise Unsupported(
                f"the storage option {name!r}, which cannot be passed on to deltalake. "
                f"Those that can are {', '.join(_NAMES)}"
            )
    if options.get("aws_endpoint_url", "").startswith("http://"):
        options["aws_allow_http"] = "true"
    return options
