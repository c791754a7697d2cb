"""Python evaluates annotations on demand, so a name imported for type checking alone can raise."""

import inspect
from typing import TYPE_CHECKING

import pytest

import mr_dag as mr
from tests.output.list_writer import ListWriter

if TYPE_CHECKING:
    from collections.abc import Sequence


def list_public_callables():
    for name in mr.__all__:
        value = getattr(mr, name)
        if inspect.isfunction(value):
            yield value
        elif inspect.isclass(value):
            members = inspect.getmembers(value, inspect.isfunction)
            yield from (f for key, f in members if key == "__init__" or not key.startswith("_"))


def test_inspect_signature_accepts_every_public_callable():
    failures = set()
    for function in list_public_callables():
        try:
            inspect.signature(function)
        except NameError as error:
            failures.add(f"{function.__qualname__}: {error}")
    assert not failures


class AnnotatedSink(mr.Sink):
    def __init__(self, path):
        self.path = path

    def open(self, name):
        return ListWriter()

    def commit(self, job_id: str, results: Sequence[list[int]]) -> None:
        self.path.write_text(repr(results))


def test_a_sink_may_annotate_with_names_imported_for_type_checking(tmp_path, how):
    mr.from_items([1, 2], 1).write(AnnotatedSink(tmp_path / "out")).run(**how)
    assert (tmp_path / "out").read_text() == "[[1, 2]]"


@pytest.mark.parametrize(
    "read", [mr.read_text, mr.read_jsonl, mr.read_csv, mr.read_parquet, mr.read_delta]
)
def test_an_unknown_option_is_a_type_error(read):
    with pytest.raises(TypeError, match="colums"):
        read("input", colums=["a"])
