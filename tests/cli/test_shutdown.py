"""Which job files keep the garbage collection at exit."""

import sys
from types import ModuleType

import pytest

from mr_dag.cli.shutdown import may_need_finalising

PLAIN = """
import os, re, sys, mr_dag as mr
from sys import stderr
from pathlib import Path
WORD = re.compile("[a-z]+")
def words(line, pattern=WORD): yield from pattern.findall(line)
job = mr.read_text(Path("in")).flat_map(words).write_text("out")
"""


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("", False),
        ("def log(line, files={'a': [Closing()]}): pass", True),
        ("class Kept: file = Closing()", True),
        ("job = mr.from_items([1]).map(Closing().write)", True),
        ("import helper", True),
        ("many = [[n] for n in range(50_000)]", True),
    ],
)
def test_what_a_job_file_reaches(code, expected, monkeypatch, tmp_path):
    class Closing:
        def write(self, line): ...
        def __del__(self): ...

    job, helper = ModuleType("job"), ModuleType("helper")
    job.__file__, helper.__file__ = str(tmp_path / "job.py"), str(tmp_path / "helper.py")
    helper.file = Closing()
    monkeypatch.setitem(sys.modules, "helper", helper)
    vars(job).update({"Closing": Closing} if "Closing" in code else {})
    exec(PLAIN + code, vars(job))
    vars(job).pop("Closing", None)
    assert may_need_finalising(job) == expected
