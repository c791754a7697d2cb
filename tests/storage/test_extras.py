import importlib.metadata
import sys
import tomllib
from pathlib import Path

import pytest

import mr_dag as mr
from mr_dag.storage.extras import require_extra


def test_a_missing_package_is_refused_with_the_line_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    line = r"read_delta needs deltalake\. Run: pip install 'mr-dag\[delta\]'"
    with pytest.raises(ImportError, match=line):
        require_extra("delta", "read_delta", "json", "deltalake")


@pytest.mark.parametrize("extra", ["delta", "iceberg"])
def test_a_package_older_than_its_floor_in_pyproject_is_refused(monkeypatch, extra):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    floor = project["optional-dependencies"][extra][0].partition(">=")[2]
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "0.9.1")
    with pytest.raises(ImportError, match=rf"{floor} or later, not 0.9.1. Run: .*\[{extra}\]"):
        mr.read_delta("table") if extra == "delta" else mr.read_iceberg("db.table", catalog="lake")


def test_an_installed_package_is_not_imported(monkeypatch):
    monkeypatch.delitem(sys.modules, "wave", raising=False)
    require_extra("sound", "read_wave", "wave")
    assert "wave" not in sys.modules
