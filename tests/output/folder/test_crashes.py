"""A kill, an error or a stall at each step of a commit."""

import gzip
import itertools
import json
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import cloudpickle
import pyarrow.parquet as pq
import pytest

import mr_dag as mr
from mr_dag.errors import InputError, OutputError
from mr_dag.output.filesystems import lock
from mr_dag.output.filesystems.azure import AzureOutputFileSystem
from mr_dag.output.filesystems.gcs import GcsOutputFileSystem
from mr_dag.output.filesystems.generic import FsspecOutputFileSystem
from mr_dag.output.filesystems.s3 import S3OutputFileSystem
from mr_dag.output.formats.parquet.format import ParquetFormat
from tests.fixtures.stores import STORES
from tests.output.driving import Place, claim, listed_files, stage, write
from tests.output.folder.test_sharing import numbers, numbers_for_others, put_parquet
from tests.output.folder.test_sharing import table as table_at

# The stand-in for GCS takes one request at a time, and a lost lock is waited for at each step.
pytestmark = pytest.mark.timeout(900)
everywhere = pytest.mark.parametrize("place", ["disk", "s3", *STORES], indirect=True)
on_object_stores = pytest.mark.parametrize("place", ["s3", *STORES], indirect=True)
SLOW = pytest.mark.slow
OLD, NEW = ["a", "b", "c"], ["x", "y"]


@pytest.fixture(autouse=True)
def short_locks(monkeypatch):
    """On GCS, a process that is killed or stalls may hold the lock."""
    monkeypatch.setattr(lock, "STALE", 2.0)


@pytest.fixture(scope="module")
def killed():
    """Whether ``call`` was killed at ``step``; if not, it ran to its end."""
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("killer.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as killer:

        def run(call, step):
            killer.stdin.write(cloudpickle.dumps((call, step)))
            killer.stdin.flush()
            code = int(killer.stdout.readline())
            assert code in (0, -signal.SIGKILL)
            return code != 0

        yield run


def abort_empty_uploads(bucket):
    """A kill between the start of an upload and its record leaves one, with no data in it."""
    for upload in bucket.fs.list_multipart_uploads(bucket.name):
        named = {"Bucket": bucket.name, "Key": upload["Key"], "UploadId": upload["UploadId"]}
        if not bucket.fs.call_s3("list_parts", **named).get("Parts"):
            bucket.fs.call_s3("abort_multipart_upload", **named)


def overwriting(place):
    write(place.folder(), *OLD)
    committer = claim(place.folder("overwrite"), "job")
    return committer, stage(committer, NEW)


@everywhere
def test_a_killed_overwrite_is_whole_for_readers_and_the_next_run_clears_it(place, killed):
    seen = []
    for step in itertools.count():
        out = place.child(step)
        committer, outcome = overwriting(out)
        if not killed(partial(committer.commit, outcome), step):
            break
        if not place.options:
            assert set(out.visible_lines()) <= set(OLD) or set(out.visible_lines()) <= set(NEW)
        seen.append(out.lines())
        write(out.folder("overwrite"), ["next"])
        assert out.lines() == ["next"]
        out.assert_tidy()
    assert seen == [OLD] * seen.count(OLD) + [NEW] * seen.count(NEW)
    assert OLD in seen and NEW in seen


@everywhere
def test_a_killed_commit_of_one_day_is_finished_by_its_repeat(place, killed):
    """The parts' schemas differ, so the rewrite of one is among the steps."""
    before, options = place.child("before"), {"format": ParquetFormat(), "partition_by": "day"}
    write(before.folder("overwrite_partitions", **options), [{"day": n, "n": n} for n in (1, 2)])
    for step in itertools.count():
        out = before.copy(step)
        table = out.folder("overwrite_partitions", **options)
        committer = claim(table)
        outcome = stage(committer, [[{"day": 2, "n": None}], [{"day": 2, "n": 3}]])
        was_killed = killed(partial(committer.commit, outcome), step)
        committer.commit(outcome)
        files = [pq.read_table(file, filesystem=out.fs) for file in listed_files(out.fs, out.root)]
        assert [file["n"].to_pylist() for file in files] == [[1], [None], [3]]
        assert {str(file["n"].type) for file in files} == {"int64"}
        if out.bucket:
            abort_empty_uploads(out.bucket)
        out.assert_tidy()
        if not was_killed:
            break
    assert step > 5


@everywhere
def test_a_killed_first_commit_is_resumed_by_its_job_id(place, killed):
    for step in itertools.count():
        out = place.child(step)
        committer = claim(out.folder(), "job")
        outcome = stage(committer, NEW)
        committer.save_checkpoint(b"all done")
        if not killed(partial(committer.commit, outcome), step):
            break
        resumed = claim(out.folder(), "job")
        assert resumed.committed or resumed.checkpoint == b"all done"
        resumed.commit(outcome)
        assert out.lines() == NEW
        out.assert_tidy()
    assert step > 5


@on_object_stores
def test_the_nightly_job_killed_at_each_of_its_writes(place, killed):
    example = str(Path(__file__).parents[3] / "examples" / "daily_totals.py")
    options = place.options

    def nightly(source, output, day, **more):
        job = runpy.run_path(example)["job"](source, output, day, options)
        job.run(local=True, **more)

    def table(out):
        rows = mr.read_parquet(out.url, storage_options=options).collect(local=True)
        return sorted((row["day"], row["user"], row["cents"]) for row in rows)

    for name, cents in (("old", 1), ("new", 2)):
        place.put(f"{name}/users/a.csv.gz", gzip.compress(b"id,country\n1,DE\n2,FR\n"))
        orders = "".join(json.dumps({"user": user, "cents": cents}) + "\n" for user in (1, 2, 1))
        for day in ("mon", "tue"):
            place.put(f"{name}/orders/{day}/a.jsonl.gz", gzip.compress(orders.encode()))
    monday = [("mon", 1, 2), ("mon", 2, 1)]
    old, new = ([*monday, ("tue", 1, 2 * n), ("tue", 2, n)] for n in (1, 2))
    before = place.child("before")
    for day in ("mon", "tue"):
        nightly(f"{place.url}/old", before.url, day)
    for step in itertools.count():
        out = before.copy(step)
        run = partial(nightly, f"{place.url}/new", out.url, "tue", job_id="tuesday")
        was_killed = killed(run, step)
        assert table(out) in (old, new)
        run()
        assert table(out) == new
        assert len(out.names()) == len(listed_files(out.fs, out.root)) + 2
        if not was_killed:
            break
    assert step > 8


def appending(place, job_id, *values, code="code"):
    committer = claim(table_at(place, "append"), job_id, code)
    return committer, stage(committer, [[{"day": n % 2, "n": n}] for n in values])


@pytest.mark.parametrize("place", ["disk", pytest.param("s3", marks=SLOW), *STORES], indirect=True)
@pytest.mark.parametrize("earlier", ["another tool's table", "its own rows"])
def test_a_killed_append_and_its_retry_add_each_row_once(place, killed, earlier):
    before = place.child("before")
    put_parquet(before, "day=1/part-0.parquet", 1)
    if earlier == "its own rows":
        committer, outcome = appending(before, "job", 2, 3, code="old code")
        committer.commit(outcome)
    old, new = sorted(numbers(before)), [1, 4, 5]
    for step in itertools.count():
        out = before.copy(step)
        committer, outcome = appending(out, "job", 4, 5)
        if not killed(partial(committer.commit, outcome), step):
            break
        assert sorted(numbers(out)) in (old, new)
        if not claim(table_at(out, "append"), "job").committed:
            committer, outcome = appending(out, "job", 4, 5)
            committer.commit(outcome)
        assert sorted(numbers(out)) == numbers_for_others(out) == new
        assert len(out.names()) == len(new) + 2
    assert step > 5


@everywhere
def test_appends_from_several_processes_at_once_lose_nothing(place, killed):
    def append(out, first):
        for n in range(first, first + 6, 2):
            committer, outcome = appending(out, f"job-{n}", n, n + 1)
            committer.commit(outcome)

    def race(url, options):
        fork = multiprocessing.get_context("fork")
        writers = [
            fork.Process(target=lambda n: append(Place(url, options), n), args=[first])
            for first in (0, 6, 12)
        ]
        for writer in writers:
            writer.start()
        for writer in writers:
            writer.join()
        assert [writer.exitcode for writer in writers] == [0, 0, 0]

    assert not killed(partial(race, place.url, place.options), -1)
    assert sorted(numbers(place)) == numbers_for_others(place) == list(range(18))
    place.assert_tidy()


@SLOW
@everywhere
def test_several_outputs_killed_at_each_write_are_finished_by_the_retry(place, killed):
    options = place.options

    def run(url):
        rows = mr.from_items(NEW, 1).map(str.strip)
        mr.together(
            replaced=rows.write_text(f"{url}/replaced", mode="overwrite", storage_options=options),
            added=rows.write_text(f"{url}/added", mode="append", storage_options=options),
        ).run(local=True, job_id="job")

    before, seen = place.child("before"), []
    write(before.child("replaced").folder(), OLD)
    write(before.child("added").folder(), OLD)
    # The tests above take every step of one commit on S3, where a whole job is costly.
    for step in itertools.count(0, 3 if options else 1):
        out = before.copy(step)
        replaced, added = out.child("replaced"), out.child("added")
        if not killed(partial(run, out.url), step):
            break
        seen.append((replaced.lines(), added.lines()))
        run(out.url)
        assert (replaced.lines(), added.lines()) == (NEW, OLD + NEW)
        if out.bucket:
            abort_empty_uploads(out.bucket)
        replaced.assert_tidy()
        added.assert_tidy()
    states = [state for state, _ in itertools.groupby(seen)]
    assert states == [(OLD, OLD), (NEW, OLD), (NEW, OLD + NEW)]


class Fault:
    """Runs ``action`` once, before the n-th change that this process makes to a file system."""

    def __init__(self, monkeypatch):
        self.arm(-1, None)
        replace, call = os.replace, S3OutputFileSystem._call

        def replacing(*paths):
            self.change()
            return replace(*paths)

        def calling(fs, method, **arguments):
            if not method.startswith(("list_", "head_")):
                self.change()
            return call(fs, method, **arguments)

        def requesting(fs, name, action):
            """On Azure and GCS, reads count as well."""
            self.change()
            return FsspecOutputFileSystem._retried(fs, name, action)

        for kind in (AzureOutputFileSystem, GcsOutputFileSystem):
            monkeypatch.setattr(kind, "_retried", requesting)
        monkeypatch.setattr(os, "replace", replacing)
        monkeypatch.setattr(S3OutputFileSystem, "_call", calling)

    def arm(self, step, action):
        self.step, self.action, self.steps, self.fired = step, action, itertools.count(), False

    def change(self):
        if next(self.steps) == self.step:
            self.fired = True
            self.action()


def fail():
    raise OSError("the disk has failed")


@everywhere
def test_an_overwrite_that_fails_before_it_is_sealed_is_undone(place, monkeypatch):
    fault, undone = Fault(monkeypatch), 0
    for step in itertools.count():
        out = place.child(step)
        committer, outcome = overwriting(out)
        fault.arm(step, fail)
        try:
            committer.commit(outcome)
            break
        except OSError:
            names = out.names()
        log = json.loads(out.cat("_mr_dag/ledger")) if "_mr_dag/ledger" in names else {}
        unsealed = log and (log["commit"] or {}).get("phase") != "sealed"
        committer.abort()
        assert out.lines() == (OLD if unsealed else NEW)
        out.assert_tidy()
        undone += bool(unsealed)
    assert undone > 3


@pytest.mark.parametrize("place", ["disk"], indirect=True)
def test_a_killed_undo_is_finished_by_the_next_run(place, killed, monkeypatch):
    fault = Fault(monkeypatch)
    for step in itertools.count():
        out = place.child(step)
        committer, outcome = overwriting(out)
        fault.arm(9, fail)  # The old parts are aside, and one new part is in place.
        with pytest.raises(OSError, match="has failed"):
            committer.commit(outcome)
        assert out.visible_lines() == NEW[:1]
        was_killed = killed(committer.abort, step)
        claim(out.folder("overwrite")).abort()
        assert out.lines() == out.visible_lines() and out.lines() in (OLD, NEW)
        if not was_killed:
            break
    assert out.lines() == OLD and step > 5


@on_object_stores
def test_a_commit_that_stalls_cannot_harm_the_job_that_overtakes_it(place, monkeypatch):
    fault = Fault(monkeypatch)
    for step in itertools.count():
        out = place.child(step)
        committer, outcome = overwriting(out)
        fault.arm(step, partial(write, out.folder("overwrite"), ["later"]))
        try:
            committer.commit(outcome)
        except OutputError:
            committer.abort()
        if not fault.fired:
            break
        assert out.lines() == ["later"]
        out.assert_tidy()
    assert step > 5


@SLOW
@on_object_stores
def test_an_append_that_stalls_and_one_that_overtakes_it_both_count(place, monkeypatch):
    fault = Fault(monkeypatch)
    for step in itertools.count():
        out = place.child(step)
        slow, fast = appending(out, "slow", 1, 2), appending(out, "fast", 3)
        fault.arm(step, partial(fast[0].commit, fast[1]))
        slow[0].commit(slow[1])
        if not fault.fired:
            break
        assert sorted(numbers(out)) == numbers_for_others(out) == [1, 2, 3]
    assert step > 5


@pytest.mark.parametrize("place", ["s3", STORES[0]], indirect=True)
def test_a_half_placed_first_commit_is_not_read(place, monkeypatch):
    committer = claim(place.folder())
    outcome = stage(committer, NEW)
    Fault(monkeypatch).arm(2, fail)
    with pytest.raises(OSError, match="has failed"):
        committer.commit(outcome)
    assert len(place.visible_lines()) == 1
    with pytest.raises(InputError, match="has not committed"):
        place.lines()
