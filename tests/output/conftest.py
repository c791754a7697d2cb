import uuid

import pytest

from mr_dag.storage import filesystems
from tests.fixtures.stores import STORES
from tests.output.driving import Place


@pytest.fixture(autouse=True)
def no_retries(monkeypatch):
    """A fault that a test injects once must reach the commit."""
    monkeypatch.setattr(filesystems, "PAUSES", ())


@pytest.fixture(params=["disk", "s3", "memory", *STORES])
def place(request, tmp_path):
    if request.param in ("ceph", "azure", "gcs"):
        return request.getfixturevalue(request.param).child("out")
    if request.param == "s3":
        bucket = request.getfixturevalue("s3")
        return Place(f"{bucket.url}/out", bucket.options, bucket)
    return Place(str(tmp_path / "out") if request.param == "disk" else f"memory://{uuid.uuid4()}")
