import os
from types import SimpleNamespace

import pytest

import mr_dag as mr
from mr_dag.input.files import appends, worker_local
from tests.fixtures.reading import TaskEnv, write

LINES = [f"line {n}" for n in range(20_000)]
#: Longer than what its digest covers, and cut in the middle of a line.
LOG = "\n".join([*LINES, "half"]).encode()


class Worker(TaskEnv):
    """It lists and reads its own disk, as a worker does."""

    def list_worker_files(self, pattern):
        return worker_local.list_files("host", pattern)

    def read_worker_file(self, path, start, length):
        return worker_local.read_range(path, start, length)


@pytest.fixture(params=["local", "on_workers", "webhdfs", "http", "http without ranges"])
def log(request, tmp_path):
    if request.param in ("local", "on_workers"):
        file = tmp_path / "log"
        path = file if request.param == "local" else mr.on_workers(str(file))
        return SimpleNamespace(path=path, put=lambda content: write(file, content))
    server = request.getfixturevalue("hdfs")
    server.honours_ranges = request.param != "http without ranges"
    root = server.url if request.param == "webhdfs" else f"http://{server.address}/plain"
    return SimpleNamespace(path=f"{root}/log", put=lambda content: server.put("/log", content))


@pytest.mark.parametrize("split_size", [None, 50_000, len(LOG) - 2])
def test_a_log_that_grows_gives_its_whole_lines_up_to_the_planned_length(log, split_size):
    log.put(LOG)
    dataset, env = mr.read_text(log.path, split_size=split_size), Worker()
    content, lines = LOG, []
    for split in env.plan(dataset):
        log.put(content := content + b" and the rest\nmore")
        lines += env.read(dataset, [split])
    assert lines == LINES


@pytest.mark.parametrize(
    "after",
    [b"L" + LOG[1:] + b"\n", LOG[:-1] + b"F\n", b"first\n" + LOG, LOG[:-1], b""],
    ids=["start", "end", "shifted", "truncated", "emptied"],
)
def test_a_log_that_is_rewritten_is_an_error(log, after):
    log.put(LOG)
    dataset, env = mr.read_text(log.path), Worker()
    splits = env.plan(dataset)
    log.put(after)
    with pytest.raises(mr.InputError, match="log was changed"):
        env.read(dataset, splits)


def test_a_file_that_is_one_record_may_not_grow(log):
    log.put(b"half")
    dataset, env = mr.read_files(log.path), Worker()
    splits = env.plan(dataset)
    log.put(b"half and the rest")
    with pytest.raises(mr.InputError, match="log was changed"):
        env.read(dataset, splits)


def test_only_the_newest_files_may_grow(tmp_path, monkeypatch):
    monkeypatch.setattr(appends, "NEWEST_LOCAL", 1)
    for name, time in {"a": 1, "b": 3, "c": 2}.items():
        os.utime(write(tmp_path / name, "1\n"), (time, time))
    dataset, env = mr.read_text(tmp_path), TaskEnv()
    splits = env.plan(dataset)
    write(tmp_path / "b", "1\n2\n")
    assert env.read(dataset, splits) == ["1"] * 3
    write(tmp_path / "c", "1\n2\n")
    with pytest.raises(mr.InputError, match="c was changed"):
        env.read(dataset, splits)


def test_replicas_of_one_size_with_other_content_are_refused(tmp_path):
    class Hosts(TaskEnv):
        def list_worker_files(self, pattern):
            return [
                file
                for host in "ab"
                for file in worker_local.list_files(host, str(write(tmp_path / "copy", host)))
            ]

    with pytest.raises(mr.InputError, match="differ in their content"):
        Hosts().plan(mr.read_text(mr.on_workers("copy", replicated=True)))
