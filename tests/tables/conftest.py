import pytest

from tests.tables.lakes import Delta, Iceberg

FORMATS = {"delta": Delta, "iceberg": Iceberg}


@pytest.fixture(params=FORMATS)
def lake(request, tmp_path):
    return FORMATS[request.param](tmp_path)


@pytest.fixture(
    params=[
        *("delta-disk", "iceberg-disk"),
        *(pytest.param(f"{format}-s3", marks=pytest.mark.slow) for format in FORMATS),
    ]
)
def any_lake(request, tmp_path):
    format, store = request.param.split("-")
    return FORMATS[format](tmp_path, request.getfixturevalue("s3") if store == "s3" else None)


@pytest.fixture
def delta(tmp_path):
    return Delta(tmp_path)


@pytest.fixture
def iceberg(tmp_path):
    return Iceberg(tmp_path)
