import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import mr_dag  # noqa: F401  It must load libstdc++ before a fixture module imports Arrow.

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["NO_GCE_CHECK"] = "true"
os.environ["DO_NOT_TRACK"] = "true"
# Otherwise gcsfs asks Google for the type of each bucket, whatever its endpoint.
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"
# xdist sets its workers' titles, which would wipe the record of their first environment.
os.environ["SPT_NOENV"] = "1"
# A shell ignores SIGINT for what it starts in the background, and the tests' scripts would too.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest_plugins = [
    f"tests.fixtures.{file.stem}"
    for file in sorted(Path(__file__).parent.glob("fixtures/[a-z]*.py"))
]


@pytest.fixture(scope="session")
def public_data():
    """The folder of public test data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test data is not here")
    return folder
