"""The storage option ``assumed_role``: credentials for S3 that each process renews from STS.

It is plain data, so it travels with the job, and workers need no Airflow to renew it.
"""

import asyncio
import json
import os
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, TypedDict

OPTION = "assumed_role"
#: Credentials are renewed once they have less time left, as botocore renews its own.
MARGIN = timedelta(minutes=15)


class AssumedRole(TypedDict):
    #: ``access_key``, ``secret_key``, ``token`` and ``expiry_time``, as botocore names them.
    first: dict[str, str]
    #: The arguments of ``AssumeRole``, or of ``AssumeRoleWithWebIdentity`` but for its token.
    request: dict[str, Any]
    web_identity_file: str | None
    profile: str | None
    #: The arguments of the STS client: its endpoint, and the keys that may assume the role.
    client: dict[str, Any]


def credentials(role: AssumedRole) -> dict[str, str]:
    """Those that came with the job while they last, and then new ones."""
    import botocore.session

    if datetime.fromisoformat(role["first"]["expiry_time"]) - datetime.now(UTC) > MARGIN:
        return role["first"]
    session = botocore.session.Session(profile=role["profile"])
    if file := role["web_identity_file"]:
        # Unsigned, so that botocore does not search for an identity that the request does not need.
        config = botocore.client.Config(signature_version=botocore.UNSIGNED)
        sts = session.create_client("sts", config=config, **role["client"])
        token = Path(file).read_text()
        answer = sts.assume_role_with_web_identity(WebIdentityToken=token, **role["request"])
    else:
        answer = session.create_client("sts", **role["client"]).assume_role(**role["request"])
    new = answer["Credentials"]
    return {
        "access_key": new["AccessKeyId"],
        "secret_key": new["SecretAccessKey"],
        "token": new["SessionToken"],
        "expiry_time": new["Expiration"].isoformat(),
    }


def with_session(options: Mapping[str, Any]) -> dict[str, Any]:
    """fsspec's options, with an s3fs ``session`` in the place of each ``assumed_role``."""
    # In a chained URL, each scheme has options of its own.
    found = {k: with_session(v) if k in ("s3", "s3a") else v for k, v in options.items()}
    if role := found.pop(OPTION, None):
        found["session"] = _session(json.dumps(role), os.getpid())
    return found


@lru_cache(maxsize=64)
def _session(encoded: str, process: int) -> Any:
    """One for each role and process, so that fsspec finds its file system again."""
    from aiobotocore.credentials import AioCredentialResolver, AioRefreshableCredentials
    from aiobotocore.session import AioSession

    role: AssumedRole = json.loads(encoded)

    class Provider:
        METHOD = OPTION

        async def load(self) -> Any:
            return AioRefreshableCredentials.create_from_metadata(
                role["first"], lambda: asyncio.to_thread(credentials, role), OPTION
            )

    session = AioSession()
    session.register_component("credential_provider", AioCredentialResolver([Provider()]))
    return session
