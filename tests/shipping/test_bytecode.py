"""On a Python whose instructions it does not know, each analysis gives its safe answer."""

import os
import sys

import pytest

from mr_dag.shipping import bytecode
from mr_dag.shipping.field_reads import Read, Use, reads_of
from mr_dag.shipping.requirements import required
from tests.shipping.test_script_state import everywhere


@pytest.fixture
def use_unknown_python(monkeypatch):
    def activate():
        monkeypatch.setattr(bytecode, "_KNOWN_VERSION", "cpython-0")
        bytecode.outline.cache_clear()

    yield activate
    bytecode.outline.cache_clear()


def test_unknown_python_reads_all_fields_and_requires_no_package(use_unknown_python):
    def read_field(row):
        return row["a"]

    def import_package():
        import msgspec

        return msgspec

    assert reads_of(read_field) == {Read((), "a")}
    assert required([], [import_package]) == ("msgspec",)
    use_unknown_python()
    assert reads_of(read_field) == {Read((), Use.WHOLE)}
    assert required([], [import_package]) == ()


def test_unknown_python_finds_supersets(use_unknown_python):
    def function(name):
        from .test_bundle import PACK

        return PACK, os.environ["A"], os.environ[name or "B"], Use.__subclasses__()

    assert bytecode.imports_of(function)[0] == "tests.shipping.test_bundle"
    known_imports = set(bytecode.imports_of(function))
    known = bytecode.outline(function.__code__)
    use_unknown_python()
    unknown = bytecode.outline(function.__code__)
    assert set(bytecode.imports_of(function)) > known_imports
    assert (known.environment, known.subclass_receivers) == ([("A", "")], ["Use"])
    assert {("A", None), ("B", None)} <= set(unknown.environment)
    assert unknown.subclass_receivers == [None]


def test_unknown_python_assumes_that_any_variable_owns_an_assignment(use_unknown_python):
    def list_owners(first, second):
        first.attribute = 1
        return [owner for owner, _ in bytecode.assigned_attributes(sys._getframe())]

    first, second = type("First", (), {}), type("Second", (), {})
    assert list_owners(first, second) == [first]
    use_unknown_python()
    assert second in list_owners(first, second)


def test_job_runs_on_unknown_python(client, module, load_dag_file, use_unknown_python):
    module("late", "RATE = 2", imported=False)
    source = """
        class Rule: pass
        class Mask(Rule): pass
        def job():
            from late import RATE
            return RATE, len(Rule.__subclasses__())
    """
    use_unknown_python()
    assert everywhere(load_dag_file(source).job, client) == (2, 1)
