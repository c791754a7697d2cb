"""Connections of the real Amazon, Google and Azure providers, in an environment of their own.

There they are turned into options, by a script or by an Airflow task. The jobs run in this
environment, where there is no provider.
"""

import json
import os
import pickle
import subprocess
import threading
from contextlib import closing
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

import mr_dag as mr
from mr_dag.airflow.standalone import Standalone, free_port
from tests.airflow.driving import COUNTS, Api, Run, until
from tests.cluster.processes import CHECKOUT
from tests.fixtures.faulty_proxy import QuietHandler, faulty_proxy
from tests.fixtures.stores import AZURE_ACCOUNT, AZURE_KEY
from tests.output.driving import Place

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]
WITH_PROVIDERS = CHECKOUT / ".venv-clouds/bin"
ROLE = {"role_arn": "arn:aws:iam::123456789012:role/etl", "region_name": "us-east-1"}
DUE_FOR_RENEWAL = {"assume_role_kwargs": {"DurationSeconds": 900}}

RESOLVE = """
import pickle, sys
from mr_dag.airflow import storage
from mr_dag.protocol.rewriting import PathSet

def resolved(path, conn_id):
    try:
        return storage.resolve(PathSet("output", (path,)), conn_id)
    except ValueError as error:
        return str(error)

with open(sys.argv[1], "wb") as file:
    pickle.dump([resolved(*case) for case in pickle.load(sys.stdin.buffer)], file)
"""


@pytest.fixture
def resolve(tmp_path):
    def resolve(*cases):
        """Each case is a path and the fields of its connection. A refusal is given as its text."""
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW", "AWS_"))}
        environment |= {"AIRFLOW_HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"}
        environment |= {f"AIRFLOW_CONN_C{n}": json.dumps(case[1]) for n, case in enumerate(cases)}
        subprocess.run(
            [WITH_PROVIDERS / "python", "-c", RESOLVE, tmp_path / "resolved"],
            input=pickle.dumps([(path, f"c{n}") for n, (path, _) in enumerate(cases)]),
            env=environment,
            check=True,
        )
        return pickle.loads((tmp_path / "resolved").read_bytes())

    return resolve


def round_trip(found):
    url, options = found.paths[0], found.storage_options
    job = mr.from_items(["a", "b"], 2).write_text(url, mode="overwrite", storage_options=options)
    job.run(local=True)
    assert mr.read_text(url, storage_options=options).collect(local=True) == ["a", "b"]


def role_behind(proxy, s3):
    sts = {"sts": {"endpoint_url": s3.endpoint}}
    return ROLE | {"endpoint_url": f"http://{proxy.address}", "service_config": sts}


def test_amazon(resolve, s3, tmp_path):
    (token := tmp_path / "token").write_text("a-web-identity")
    with faulty_proxy(s3.endpoint.removeprefix("http://")) as proxy:
        role = role_behind(proxy, s3)
        web = {
            "assume_role_method": "assume_role_with_web_identity",
            "assume_role_with_web_identity_federation": "file",
            "assume_role_with_web_identity_token_file": str(token),
        }
        saml = {"assume_role_method": "assume_role_with_saml"}
        keys = {"conn_type": "aws", "login": "dummy-key", "password": "dummy-secret"}
        extras = ({}, DUE_FOR_RENEWAL, web | DUE_FOR_RENEWAL, saml)
        cases = [(f"{s3.url}/out", keys | {"extra": role | extra}) for extra in extras]
        *usable, refused = resolve(*cases)
        for found, lasts in zip(usable, (True, False, False), strict=True):
            tokens = set()
            proxy.dialect = lambda _, headers, sent=tokens: sent.add(
                headers["X-Amz-Security-Token"]
            )
            round_trip(found)
            first = found.storage_options["assumed_role"]["first"]["token"]
            assert tokens == {first} if lasts else tokens and not tokens & {first, None}
    assert "which workers cannot repeat" in refused


class Tokens(QuietHandler):
    """Google's token endpoint. Its tokens are due for renewal at once."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        token = {"access_token": f"token-{os.urandom(4).hex()}", "expires_in": 60}
        self.answer(200, json.dumps(token).encode(), **{"Content-Type": "application/json"})


@pytest.fixture
def key():
    """A service account's key, whose tokens come from ``Tokens``."""
    private_key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Tokens) as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        yield {
            "type": "service_account",
            "project_id": "dummy",
            "client_email": "etl@dummy.invalid",
            "private_key": private_key.decode(),
            "token_uri": f"http://127.0.0.1:{issuer.server_port}/token",
        }
        issuer.shutdown()


def test_google(resolve, gcs, gcs_address, key, tmp_path):
    with faulty_proxy(gcs_address) as proxy:
        (file := tmp_path / "key.json").write_text(json.dumps(key))
        google, at = (
            {"conn_type": "google_cloud_platform"},
            {"gcs.endpoint": f"http://{proxy.address}"},
        )
        extras = [{"key_path": str(file)}, {"keyfile_dict": key}, {"key_file": "misspelt"}]
        *usable, refused = resolve(
            *((f"{gcs.url}/out", google | {"extra": at | e}) for e in extras)
        )
        file.unlink()  # The job needs no key file.
        for found in usable:
            sent = set()
            proxy.dialect = lambda _, headers, sent=sent: sent.add(headers["Authorization"])
            round_trip(found)
            assert len(sent) > 2 and all(header.startswith("Bearer token-") for header in sent)
    assert "sets key_file" in refused


def test_azure(resolve, azure, azurite_address):
    """adlfs reaches an account over HTTP only by a connection string, so the others are not run."""
    url = f"abfss://{azure.root}@{AZURE_ACCOUNT}.dfs.core.windows.net/out"
    wasb = {"conn_type": "wasb", "login": AZURE_ACCOUNT}
    local = {
        "account_host": azurite_address.replace("127.0.0.1", f"{AZURE_ACCOUNT}.blob.core.localhost")
    }
    by_string, by_password, by_extra, other = resolve(
        (url, wasb | {"extra": azure.options}),
        (url, wasb | {"password": AZURE_KEY, "extra": local}),
        (url, wasb | {"extra": local | {"shared_access_key": AZURE_KEY}}),
        (url.replace(f"@{AZURE_ACCOUNT}", "@other"), wasb | {"extra": azure.options}),
    )
    assert by_string.paths == (url,)
    round_trip(by_string)
    assert azure.child("out").lines() == ["a", "b"]
    keyed = {"account_name": AZURE_ACCOUNT, "account_key": AZURE_KEY} | local
    assert by_password.storage_options == by_extra.storage_options == keyed
    assert f"is for the account {AZURE_ACCOUNT}" in other


@pytest.fixture(scope="module")
def api(tmp_path_factory, bare_cluster):
    settings = {
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "PATH": f"{WITH_PROVIDERS}:{os.environ['PATH']}",
    }
    dags = Path(__file__).with_name("cloud_dags")
    airflow = Standalone(tmp_path_factory.mktemp("airflow"), dags, free_port(), settings)
    try:
        airflow.start_airflow()
        api = Api(airflow)
        api.point("dask", bare_cluster)
        until(lambda: api.get("/dags")["dags"] or api.get("/importErrors")["import_errors"])
        assert api.get("/importErrors")["import_errors"] == []
        with closing(api.http):
            yield api
    finally:
        airflow.stop(grace=0)


@pytest.fixture
def run_task(api, bare_cluster, tmp_path):
    def run_task(place, url, conn_type, extra, **login):
        """The task is killed, and its retry must find the job, though its tokens are new.

        Returns the text in which no secret may be.
        """
        fields = {"connection_id": conn_type, "conn_type": conn_type, "extra": json.dumps(extra)}
        api.call("POST", "/connections", **fields, **login)
        place.put("in/0", b"quick\nquick\nslow\n")
        run = Run(api, bare_cluster, "stored_words", tmp_path, url=url, conn=conn_type)
        run.reach_gate()
        run.process().kill()
        until(lambda: "Reattaching" in run.log())
        run.open_gate()
        run.reach("success", try_number=2)
        assert place.child("out").lines() == COUNTS.splitlines()
        assert run.seen() == ["quick", "quick", "slow"]
        assert "succeeded" in run.shown().lower()
        stored = [place.cat(name) for name in place.names()]
        return str([run.log(), run.task(), run.xcom(), run.shown(), bare_cluster.logs(), stored])

    yield run_task
    (tmp_path / "open").touch()


def test_a_task_with_an_amazon_role(run_task, s3, planted):
    tokens = set()
    with faulty_proxy(s3.endpoint.removeprefix("http://")) as proxy:
        proxy.dialect = lambda _, headers: tokens.add(headers["X-Amz-Security-Token"])
        extra = role_behind(proxy, s3) | DUE_FOR_RENEWAL
        shown = run_task(Place(s3.url, s3.options), s3.url, "aws", extra, **planted)
    assert len(tokens) > 2 and None not in tokens
    assert not any(secret in shown for secret in (*tokens, *planted.values()))


def test_a_task_with_a_google_key_file(run_task, gcs, gcs_address, key, tmp_path):
    (file := tmp_path / "key.json").write_text(json.dumps(key))
    sent = set()
    with faulty_proxy(gcs_address) as proxy:
        proxy.dialect = lambda _, headers: sent.add(headers["Authorization"])
        extra = {"key_path": str(file), "gcs.endpoint": f"http://{proxy.address}"}
        shown = run_task(gcs, gcs.url, "google_cloud_platform", extra)
    assert len(sent) > 2 and all(header.startswith("Bearer token-") for header in sent)
    assert key["private_key"].splitlines()[1] not in shown
    assert not any(header.split()[1] in shown for header in sent)


def test_a_task_with_an_azure_connection_string(run_task, azure):
    url = f"abfss://{azure.root}@{AZURE_ACCOUNT}.dfs.core.windows.net"
    assert AZURE_KEY not in run_task(azure, url, "wasb", azure.options, login=AZURE_ACCOUNT)
