import datetime
import sys
from pathlib import Path

import click
import pytest

from mr_dag.cli.jobfile import MODULE, JobFile
from mr_dag.cli.params import arguments_for

TYPED = """
import datetime, pathlib
import mr_dag as mr

def job(day: datetime.date, text, top=3, exact=True, rate: float | None = None,
        out: pathlib.Path = pathlib.Path("out"), raw=None):
    global given
    given = day, text, top, exact, rate, out, raw
    return mr.from_items([]).write_text(out)

dataset = mr.from_items([])
ready = dataset.write_text("out")
number = 3

if __name__ == "__main__":
    raise AssertionError
"""


@pytest.fixture(autouse=True)
def typed(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (folder / "typed.py").write_text(TYPED)


def test_a_param_takes_the_type_of_its_annotation_or_default():
    params = "day=2027-01-02 text=007=x top=5 exact=false rate=0.5 out=a/b raw=1"
    JobFile("typed.py", tuple(params.split())).load()
    day = datetime.date(2027, 1, 2)
    assert sys.modules[MODULE].given == (day, "007=x", 5, False, 0.5, Path("a/b"), "1")


@pytest.mark.parametrize(
    ("kind", "texts", "value"),
    [
        (int, "08", 8),
        (int | None, "1 09", 9),
        (float, ".5", 0.5),
        (datetime.date, "20270102", datetime.date(2027, 1, 2)),
        (datetime.datetime, "20270102", datetime.datetime(2027, 1, 2)),
        (datetime.datetime | None, "2027-01-02T03:04", datetime.datetime(2027, 1, 2, 3, 4)),
        (
            datetime.datetime,
            "2027-01-02T03Z",
            datetime.datetime(2027, 1, 2, 3, tzinfo=datetime.UTC),
        ),
        (list[int], "07 8", [7, 8]),
        (list[Path] | None, "a,b", [Path("a,b")]),
        (list, "1 2", ["1", "2"]),
    ],
)
def test_a_param_is_read_as_a_shell_writes_it(kind, texts, value):
    def job(x: kind): ...

    assert arguments_for(job, "job", [f"x={text}" for text in texts.split()], {}) == {"x": value}


def test_a_list_takes_the_type_of_its_defaults_items():
    def job(hours=[0]): ...  # noqa: B006

    assert arguments_for(job, "job", ["hours=08", "hours=9"], {}) == {"hours": [8, 9]}


@pytest.mark.parametrize(
    ("target", "params", "words"),
    [
        ("absent.py", "", "no file absent.py"),
        ("typed.py:other", "", "Its jobs: ready."),
        ("typed.py:dataset", "", "writes nothing"),
        ("typed.py:number", "", "int, not a Job"),
        ("typed.py:ready", "a=1", "needs a function"),
        ("typed.py", "day", "NAME=VALUE"),
        ("typed.py", "dya=2027-01-02 text=x", "unexpected keyword argument 'dya'"),
        ("typed.py", "text=x", "missing a required argument: 'day'"),
        ("typed.py", "day=yesterday text=x", "--param day=yesterday"),
        ("typed.py", "day=2027-01-02 text=x top=1.5", "--param top=1.5"),
    ],
)
def test_a_mistake_is_named(target, params, words):
    with pytest.raises(click.UsageError) as raised:
        JobFile(target, tuple(params.split())).load()
    assert words in raised.value.message


@pytest.mark.parametrize("source", ["x = {}['key']", "def job(): return {}['key']", "x = ('key'"])
def test_an_error_in_the_file_shows_only_the_users_frame(source, folder, invoke):
    (folder / "broken.py").write_text(source)
    done = invoke("run", "broken.py")
    assert done.exit_code == 1
    (frame,) = [line for line in done.stderr.splitlines() if "File " in line]
    assert 'broken.py", line 1' in frame
