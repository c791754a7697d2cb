from dataclasses import dataclass

import pytest

from mr_dag.storage import filesystems
from tests.fixtures.faulty_proxy import Proxy, faulty_proxy
from tests.fixtures.stores import azure_options, gcs_options
from tests.output.driving import Place


@dataclass
class Faulty:
    """One folder, reached directly and through a proxy."""

    direct: Place
    url: str
    options: dict
    proxy: Proxy


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(filesystems, "PAUSES", (0, 0))


@pytest.fixture(params=["s3", "webhdfs"])
def faulty(request):
    if request.param in ("azure", "gcs"):
        place = request.getfixturevalue(request.param)
        behind = request.getfixturevalue(
            {"azure": "azurite_address", "gcs": "gcs_address"}[request.param]
        )
        options = {"azure": azure_options, "gcs": gcs_options}[request.param]
        with faulty_proxy(behind) as proxy:
            yield Faulty(place, place.url, options(proxy.address), proxy)
        return
    if request.param == "webhdfs":
        server = request.getfixturevalue("hdfs")
        with faulty_proxy(server.address) as proxy:
            yield Faulty(Place(f"{server.url}/data"), f"webhdfs://{proxy.address}/data", {}, proxy)
        return
    found = request.getfixturevalue(request.param)
    place = found if request.param == "ceph" else Place(found.url, found.options, found)
    bucket = place.bucket
    with faulty_proxy(bucket.endpoint.removeprefix("http://")) as proxy:
        # botocore's own retries would hide most faults from the code under test.
        options = bucket.options | {
            "endpoint_url": f"http://{proxy.address}",
            "config_kwargs": {"retries": {"total_max_attempts": 1}},
        }
        yield Faulty(place, bucket.url, options, proxy)
