"""Fail each request of a job in turn: its listing, its reads, its uploads and its commit.

The job must give the exact result, or fail and leave one whole output for the next job to replace.
"""

import errno
import io
import itertools
import os
from contextlib import contextmanager
from functools import partial

import pytest

import mr_dag as mr
from mr_dag.master import commit
from mr_dag.output.filesystems import lock
from mr_dag.storage import webhdfs
from tests.fixtures.faulty_proxy import FAULTS
from tests.fixtures.reading import read
from tests.output.driving import Place

#: These meet every repetition of their request. The others happen once.
LASTING = (403, 500, 507)


@pytest.fixture(autouse=True)
def no_pause_between_commits(monkeypatch):
    monkeypatch.setattr(commit, "_pause", lambda failures: 0)


class Table:
    """An output that each run replaces with rows of its own. The commit must widen one part."""

    def __init__(self, place):
        self.place = place
        self.runs = itertools.count()
        place.put("in/x/1.csv", b"a\n1\n")
        place.put("in/y/1.csv", b"a,b\n2,3\n")
        self.run(place.url, place.options)

    def run(self, url, options):
        run = str(next(self.runs))
        self.expected = [{"a": "1", "b": "", "run": run}, {"a": "2", "b": "3", "run": run}]
        rows = mr.read_csv(f"{url}/in/*/*.csv", storage_options=options, split_size=8)
        marked = rows.map(lambda row: row | {"run": run})
        marked.write_csv(f"{url}/out", mode="overwrite", storage_options=options).run(local=True)

    def rows(self):
        return read(mr.read_csv(f"{self.place.url}/out", storage_options=self.place.options))

    def survives(self, url, options, fault):
        """Run inside the context ``fault``, and say whether the job succeeded."""
        old = self.expected
        try:
            with fault:
                self.run(url, options)
        except mr.Error:
            # Once every new part is in place, a commit is finished and not undone.
            assert self.rows() in (old, self.expected)
            self.run(self.place.url, self.place.options)
            assert self.rows() == self.expected
            assert sum(name.startswith("out/part-") for name in self.place.names()) == 2
            return False
        assert self.rows() == self.expected
        return True


def fail_requests(faulty, monkeypatch, faults, step=1):
    """``faults`` take turns, at every ``step``-th request."""
    table, proxy = Table(faulty.direct), faulty.proxy
    monkeypatch.setattr(lock, "STALE", 3.0)  # A lasting fault can keep a lock from being removed.

    @contextmanager
    def failing(fault, n):
        proxy.fail_nth(fault, n, lasting=fault in LASTING)
        yield

    for n, fault in zip(itertools.count(0, step), itertools.cycle(faults)):
        options = faulty.options
        monkeypatch.setattr(webhdfs, "TIMEOUT", 1.0 if fault == "timeout" else 60.0)
        if fault == "timeout":
            config = options.get("config_kwargs", {}) | {"read_timeout": 1.0}
            options = options | {"config_kwargs": config}
        try:
            succeeded = table.survives(faulty.url, options, failing(fault, n))
            # A busy machine can add timeouts of its own.
            assert succeeded or fault in (*LASTING, "timeout")
        except BaseException as error:
            error.add_note(f"with the fault {fault} at request {n}: {proxy.failed}")
            raise
        if not proxy.failed:
            assert n > 40
            return


@pytest.mark.parametrize(
    "faulty", ["s3", pytest.param("webhdfs", marks=pytest.mark.slow)], indirect=True
)
def test_a_sample_of_requests(faulty, monkeypatch):
    step = 13 if faulty.direct.bucket else 47
    fail_requests(faulty, monkeypatch, (503, 403, "lost", 409, 500), step)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("faulty", ["s3"], indirect=True)
@pytest.mark.parametrize("faults", [LASTING, (409, 503, "timeout"), ("lost",)], ids=str)
def test_each_request_to_s3(faulty, monkeypatch, faults):
    """Each request meets a lasting fault, a passing one, and the loss of its reply."""
    fail_requests(faulty, monkeypatch, faults)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("faulty", ["webhdfs"], indirect=True)
def test_requests_to_webhdfs(faulty, monkeypatch):
    """A job makes several times as many requests here, most of them to lock again and again."""
    fail_requests(faulty, monkeypatch, FAULTS, step=3)


class FaultyDisk:
    """Fails the n-th system call on a file under ``root``. A full disk stays full."""

    READS = ("stat", "lstat", "scandir", "listdir", "open", "pread", "unlink", "rmdir")
    WRITES = ("mkdir", "fsync")
    RENAMES = ("replace", "rename")

    def __init__(self, root, code, n):
        self.root, self.code, self.n = str(root), code, n
        self.calls, self.failed = itertools.count(), []

    def call(self, real, takes_space, target, *arguments, **options):
        if takes_space is None:  # It depends on the mode.
            takes_space = bool(set((arguments or [options.get("mode", "")])[0]) & set("wa"))
        is_ours = real.__name__ in ("fsync", "pread") or str(target).startswith(self.root)
        if is_ours and (takes_space or self.code != errno.ENOSPC):
            number = next(self.calls)
            if number == self.n or (self.failed and self.code == errno.ENOSPC):
                self.failed.append((real.__name__, target))
                raise OSError(self.code, os.strerror(self.code), target)
        return real(target, *arguments, **options)

    @contextmanager
    def failing(self):
        with pytest.MonkeyPatch.context() as patch:
            for name in (*self.READS, *self.WRITES, *self.RENAMES):
                patch.setattr(os, name, partial(self.call, getattr(os, name), name in self.WRITES))
            patch.setattr(io, "open", partial(self.call, io.open, None))
            yield


@pytest.mark.parametrize("step", [11, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("code", ["EIO", "EACCES", "ENOSPC"])
def test_each_call_to_a_disk(tmp_path, code, step):
    table = Table(Place(str(tmp_path)))
    for n in itertools.count(0, step):
        disk = FaultyDisk(tmp_path, getattr(errno, code), n)
        try:
            table.survives(str(tmp_path), {}, disk.failing())
        except BaseException as error:
            error.add_note(f"at call {n}: {disk.failed}")
            raise
        if not disk.failed:
            break
    assert n > 15
