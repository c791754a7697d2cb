import pickle
import subprocess
import sys

import pandas as pd
import pytest

import mr_dag as mr
from tests.fixtures.reading import TaskEnv, read


@pytest.mark.parametrize("splits", [None, 1, 3, 20])
def test_from_items(splits):
    dataset = mr.from_items((n * n for n in range(10)), splits)
    assert len(TaskEnv().plan(dataset)) == (splits or 2)
    assert read(dataset) == read(dataset) == [n * n for n in range(10)]
    assert TaskEnv().places(dataset)[7] == "item 7"
    assert read(mr.from_items([], splits)) == []


def test_items_travel_in_their_splits_only():
    assert len(pickle.dumps(mr.from_items(list(range(10_000))).node.reader.shipped())) < 500
    assert len(pickle.dumps(TaskEnv().plan(mr.from_items(range(10**7))))) < 2000


class Squares(mr.Source):
    def __init__(self, starts=(0, 5000), failure=None):
        self.starts, self.failure = starts, failure

    def splits(self):
        return [mr.Split(start, hosts=["h1"]) for start in self.starts]

    def read(self, split):
        row = {}
        for n in range(split.data, split.data + 5000):
            row["square"] = n * n
            yield row
        if self.failure:
            raise self.failure


def test_a_users_source():
    dataset = mr.read(Squares())
    assert [split.hosts for split in TaskEnv().plan(dataset)] == [("h1",), ("h1",)]
    assert read(dataset) == [{"square": n * n} for n in range(10_000)]
    assert TaskEnv().places(dataset)[5100] == "record 100"
    assert read(mr.read(Squares(starts=()))) == []


@pytest.mark.parametrize("failure", [KeyError("k"), StopIteration()])
def test_a_failing_source_is_blamed(failure):
    with pytest.raises(mr.UserCodeError, match=r"Squares\.read of Squares split 0") as caught:
        read(mr.read(Squares(failure=failure)))
    assert "raise self.failure" in caught.value.remote_traceback


def test_a_sources_storage_failure_stays_one():
    with pytest.raises(ConnectionError):
        read(mr.read(Squares(failure=ConnectionError())))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([1, "a"], [1, "a"]),
        (pd.DataFrame({"a": [1, 2], "s": ["x", None]}), [{"a": 1, "s": "x"}, {"a": 2, "s": None}]),
        (pd.DataFrame({"k": ["x"], "n": [1]}).set_index("k"), [{"k": "x", "n": 1}]),
        (pd.DataFrame({"o": [(1, 2), (3.5,)]}), [{"o": (1, 2)}, {"o": (3.5,)}]),
        (pd.DataFrame({"o": [1, 2.5, None]}, dtype=object), [{"o": 1}, {"o": 2.5}, {"o": None}]),
        (pd.DataFrame({0: [1]}), [{0: 1}]),
        (pd.Series([1, 2]), [1, 2]),
        (pd.DataFrame({"a": []}), []),
    ],
)
def test_what_a_partition_gives(value, expected):
    env = TaskEnv()
    env.read_future = {"key": value}.get
    found = env.read(mr.from_dask([]), [mr.Split(None, worker_local=["key"])])
    assert repr(found) == repr(expected)


def test_a_future_that_is_not_a_collection_is_refused():
    env = TaskEnv()
    env.read_future = {"key": "text"}.get
    with pytest.raises(mr.InputError, match="key is a str"):
        env.read(mr.from_dask([]), [mr.Split(None, worker_local=["key"])])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: mr.read_text("a", split_size="lots"), "split_size"),
        (lambda: mr.read_text("a", split_size=0), "split_size"),
        (lambda: mr.read_text("a", blocksize=1), "blocksize"),
        (lambda: mr.read_text("a", delimiter=""), "delimiter"),
        (lambda: mr.read_text("a", encoding="klingon"), "klingon"),
        (lambda: mr.read_text([]), "allow_empty"),
        (lambda: mr.read_text(""), "empty"),
        (lambda: mr.read_csv("a", delimiter="||"), "one ASCII character"),
        (lambda: mr.read_csv("a", types={"n": "int"}), "such as int"),
        (lambda: mr.read_parquet("a", filters=[("n", "~", 1)]), "operator"),
        (lambda: mr.read_parquet("a", filters=("n", "=", 1)), "filters must be like"),
        (lambda: mr.read_parquet("a", filters=[("n", "in", "abc")]), "takes a list"),
        (lambda: mr.read_records("a", 0), "size"),
        (lambda: mr.from_items("abc"), "list"),
        (lambda: mr.from_items(pd.DataFrame({"a": [1]})), "are its columns"),
        (lambda: mr.read_text("a", "hex"), "not a text encoding"),
        (lambda: mr.read_text("a", "ascii", "é"), "cannot hold the delimiter"),
        (lambda: mr.read_parquet("a", filters=[[("n", "=", 1)], []]), "is empty"),
        (lambda: mr.from_dask(5), "bag"),
        (lambda: mr.read(Squares), "instance"),
    ],
)
def test_wrong_arguments_are_refused_at_once(build, message):
    with pytest.raises((ValueError, TypeError, LookupError), match=message):
        build()


def test_sizes_are_read_as_dask_reads_them():
    sizes = [
        mr.read_text("a", split_size=s).node.reader.split_size for s in ("32MB", "1.5 KiB", "7")
    ]
    assert sizes == [32_000_000, 1536, 7]


def test_a_description_holds_no_secret():
    urls = ["sftp://me:hunter2@files.example/a", "https://files.example/b?sig=hunter2"]
    reader = mr.read_text(urls, storage_options={"secret": "hunter2"}).node.reader
    assert reader.describe() == "read_text(sftp://files.example/a, https://files.example/b)"
    assert "hunter2" not in repr(reader)


def test_describing_input_imports_nothing_heavy():
    code = (
        "import sys, mr_dag as mr; mr.read_csv('s3://a/b');"
        "mr.read_parquet('a', None, [('a','=',1)]);"
        "assert not {'pyarrow', 'numpy', 'fsspec', 'dask'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
