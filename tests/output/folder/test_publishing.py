"""Which job's output stands: after a refused write, a full disk, a later job or a repeat."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import mr_dag as mr
from mr_dag.errors import OutputError
from mr_dag.output.filesystems.s3 import S3OutputFileSystem
from mr_dag.output.folder import commit_log
from mr_dag.protocol.reports import Skipped
from mr_dag.protocol.status import Outcome
from tests.output.driving import claim, stage, write

on_disk = pytest.mark.parametrize("place", ["disk"], indirect=True)
on_s3 = pytest.mark.parametrize("place", ["s3"], indirect=True)


def days(place, mode="overwrite_partitions"):
    return place.folder(mode, partition_by="key")


def refuse_swaps(monkeypatch, refused, times, take_effect=False):
    swap, left = S3OutputFileSystem.swap, iter(range(times))

    def refusing(fs, name, version, data):
        if name != refused or next(left, None) is None:
            return swap(fs, name, version, data)
        if take_effect:
            swap(fs, name, version, data)
        return False

    monkeypatch.setattr(S3OutputFileSystem, "swap", refusing)
    monkeypatch.setattr(commit_log, "PUBLISH_PAUSES", (0, 0, 0))


@on_s3
@pytest.mark.parametrize("name", ["_MANIFEST", "_SUCCESS"])
@pytest.mark.parametrize("take_effect", [False, True])
def test_a_refused_write_of_the_manifest_is_tried_again(place, monkeypatch, name, take_effect):
    write(place.folder(), ["old"])
    refuse_swaps(monkeypatch, name, 1, take_effect)
    write(place.folder("overwrite"), ["new"])
    assert place.lines() == ["new"] and place.cat("_SUCCESS") == place.cat("_MANIFEST")
    place.assert_tidy()


@on_s3
@pytest.mark.parametrize("name", ["_MANIFEST", "_SUCCESS"])
def test_old_parts_stay_while_a_manifest_names_them(place, monkeypatch, name):
    write(place.folder(), ["old"])
    committer = claim(place.folder("overwrite"))
    outcome = stage(committer, [["new"]])
    refuse_swaps(monkeypatch, name, 3)
    with pytest.raises(OSError, match=f"{name} could not be written"):
        committer.commit(outcome)
    assert list(map(place.cat, json.loads(place.cat(name))["files"])) == [b"old\n"]
    assert committer.abort() == committer.commit(outcome)
    assert place.lines() == ["new"]


@on_s3
def test_a_commit_that_lost_its_job_long_ago_is_undone(place, monkeypatch):
    def unreachable(*_):
        raise OSError("no route")

    write(days(place), [("a", "old")])
    committer = claim(days(place))
    outcome = stage(committer, [[("a", "failed")]])
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no route"):
        patch.setattr(S3OutputFileSystem, "place", unreachable)
        committer.commit(outcome)
    monkeypatch.setattr(commit_log, "COMMIT_EXPIRY", 0)
    later = claim(days(place))
    later.abort()
    assert place.lines() == ["a\told"]
    place.assert_tidy()


def test_a_full_disk_at_any_step_leaves_the_old_output_and_frees_the_space(tmp_path):
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m small "$0" && "$@"', tmp_path]
    if sys.platform != "linux" or subprocess.run([*mount, "true"], check=False).returncode:
        pytest.skip("it needs a mount namespace")
    script = [sys.executable, "-m", "tests.output.full_disk", tmp_path]
    subprocess.run([*mount, *script], check=True, cwd=Path(__file__).parents[3])


@pytest.mark.parametrize("mode", ["overwrite", "overwrite_partitions"])
def test_an_earlier_submission_does_not_replace_a_later_ones_commit(place, mode):
    earlier = claim(days(place, mode))
    outcome = stage(earlier, [[("a", "stale"), ("b", "stale")]])
    write(days(place), [("a", "corrected")])
    with pytest.raises(OutputError, match=r"submitted after it has committed .*key=a"):
        earlier.commit(outcome)
    assert earlier.abort() == []
    assert place.lines() == ["a\tcorrected"]
    place.assert_tidy()


@on_disk
def test_other_orders_of_commits_all_succeed(place):
    committer = [claim(days(place)) for _ in range(3)]
    outcomes = [
        stage(job, [[(day, n)]]) for n, (job, day) in enumerate(zip(committer, "abb", strict=True))
    ]
    for n in (1, 2, 0):
        committer[n].commit(outcomes[n])
    assert place.lines() == ["a\t0", "b\t2"]


@on_disk
def test_a_resumed_job_keeps_its_place_and_a_changed_one_goes_last(place):
    for job_id in ("resumed", "changed"):
        claim(days(place), job_id)
    write(days(place), [("a", "corrected")])
    with pytest.raises(OutputError, match="submitted after it"):
        write(days(place), [("a", "stale")], job_id="resumed")
    between = claim(days(place))
    write(days(place), [("a", "edited")], job_id="changed", fingerprint="edited")
    with pytest.raises(OutputError, match="submitted after it"):
        between.commit(stage(between, [[("a", "stale")]]))
    assert place.lines() == ["a\tedited"]


def test_a_jobs_result_is_kept_until_one_of_its_partitions_is_replaced(place):
    skipped = (Skipped("a.txt", "line 2", "ValueError", "bad"),)
    committer = claim(days(place), "monday", slots=7)
    files = committer.commit(
        stage(committer, [[("a", 1), ("b", 1)]], counters={"n": 2}, skipped=skipped)
    )
    write(days(place), [], job_id="nothing")
    write(days(place), [("c", 2)])
    place.put("_SUCCESS", b"")

    assert days(place).earlier_slots("monday") == 7
    assert claim(days(place), "monday").committed == Outcome({"n": 2}, skipped, files=tuple(files))
    assert claim(days(place), "nothing").committed == Outcome({})
    assert claim(days(place), "monday", "edited").committed is None
    write(days(place), [("b", 3)])
    assert claim(days(place), "monday").committed is None


def test_a_day_is_not_computed_again_after_another_has_committed(tmp_path):
    def run(day):
        job = mr.from_items([{"day": day, "n": 1}]).write_csv(
            tmp_path, partition_by="day", mode="overwrite_partitions"
        )
        return job.run(local=True, job_id=day)

    first = run("mon")
    written = Path(first.files[0]).stat().st_ino
    run("tue")
    again = run("mon")
    assert (again.files, again.counters) == (first.files, first.counters)
    assert Path(again.files[0]).stat().st_ino == written


def test_a_sinks_async_writer_is_refused():
    class Writer:
        async def write(self, records): ...

        def close(self): ...

    class Service(mr.Sink):
        def open(self, name):
            return Writer()

        def commit(self, job_id, results): ...

    with pytest.raises(OutputError, match=r"Writer\.write is an async def"):
        mr.from_items([1]).write(Service()).run(local=True)
