"""Credentials of an assumed role, renewed from moto's STS."""

from datetime import UTC, datetime, timedelta

import pytest

import mr_dag as mr
from mr_dag.api import secrets
from mr_dag.storage.aws_role import AssumedRole

pytestmark = pytest.mark.parametrize("faulty", ["s3"], indirect=True)


def role_options(faulty, minutes_left, web_identity_file=None, seconds=3600):
    expiry = (datetime.now(UTC) + timedelta(minutes=minutes_left)).isoformat()
    keys = {"aws_access_key_id": "dummy-key", "aws_secret_access_key": "dummy-secret"}
    role = AssumedRole(
        first={"access_key": "a1", "secret_key": "s1", "token": "first", "expiry_time": expiry},
        request={
            "RoleArn": "arn:aws:iam::123456789012:role/etl",
            "RoleSessionName": "test",
            "DurationSeconds": seconds,
        },
        web_identity_file=web_identity_file,
        profile=None,
        client={"endpoint_url": faulty.direct.bucket.endpoint, "region_name": "us-east-1"}
        | ({} if web_identity_file else keys),
    )
    kept = ("endpoint_url", "client_kwargs")
    return {name: faulty.options[name] for name in kept} | {"assumed_role": role}


def tokens_sent(faulty):
    tokens = set()
    faulty.proxy.dialect = lambda method, headers: tokens.add(headers["X-Amz-Security-Token"])
    return tokens


def round_trip(faulty, options, format="jsonl"):
    url = f"{faulty.url}/out"
    write = getattr(mr.from_items([{"n": 1}]), f"write_{format}")
    write(url, storage_options=options).run(local=True)
    rows = getattr(mr, f"read_{format}")(url, storage_options=options)
    assert rows.collect(local=True) == [{"n": 1}]


def test_the_first_credentials_serve_while_they_last_and_are_secrets(faulty):
    tokens, options = tokens_sent(faulty), role_options(faulty, 60)
    round_trip(faulty, options)
    assert tokens == {"first"}
    assert {"s1", "first", "dummy-secret"} <= set(secrets.in_options(options))


@pytest.mark.parametrize("format", ["jsonl", pytest.param("delta", marks=pytest.mark.slow)])
@pytest.mark.parametrize("web_identity", [False, True])
def test_expired_credentials_are_renewed(faulty, tmp_path, web_identity, format):
    (file := tmp_path / "token").write_text("a-web-identity")
    tokens = tokens_sent(faulty)
    round_trip(faulty, role_options(faulty, -1, str(file) if web_identity else None), format)
    assert tokens and not tokens & {"first", None}


@pytest.mark.slow
def test_renewed_credentials_are_renewed_in_their_turn(faulty):
    """Those for 15 minutes are due as soon as they are given."""
    tokens = tokens_sent(faulty)
    round_trip(faulty, role_options(faulty, -1, seconds=900))
    assert len(tokens - {"first", None}) > 2
