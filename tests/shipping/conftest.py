"""Fixtures that create a user's modules and DAG files."""

import importlib
import importlib.util
import sys
import textwrap

import pytest


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a module of the user's, and imports it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = []

    def make(name, text, imported=True):
        path = tmp_path / f"{name.replace('.', '/')}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text))
        importlib.invalidate_caches()
        names.extend([name, name.partition(".")[0]])
        return importlib.import_module(name) if imported else None

    yield make
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def load_dag_file(tmp_path, monkeypatch):
    """Runs source as Airflow runs a DAG file. Like a script's, its code is serialized by value."""

    def load(source):
        path = tmp_path / "dag.py"
        path.write_text(textwrap.dedent(source))
        spec = importlib.util.spec_from_file_location("unusual_prefix_0a_dag", path)
        dag_module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, spec.name, dag_module)
        exec(compile(path.read_text(), path, "exec"), vars(dag_module))
        return dag_module

    return load
