"""Modes, refusals, fencing and the journal, in each kind of store."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from mr_dag.errors import InputError, OutputError
from mr_dag.output.filesystems.s3 import S3OutputFileSystem
from mr_dag.output.folder import setup
from mr_dag.output.folder.destination import Folder
from mr_dag.output.formats.csv import CsvFormat
from mr_dag.output.formats.text import TextFormat
from mr_dag.protocol.reports import Skipped
from mr_dag.protocol.status import Outcome
from tests.output.driving import Place, attempt, claim, listed_files, stage, write

on_disk = pytest.mark.parametrize("place", ["disk"], indirect=True)
on_s3 = pytest.mark.parametrize("place", ["s3"], indirect=True)


def days(place):
    return place.folder("overwrite_partitions", partition_by="key")


def test_parts_and_manifest_appear_only_at_commit(place):
    committer = claim(place.folder(), "job")
    outcome = stage(committer, [["a", "b"], [], ["c"]], counters={"n": 3})
    assert all(name.startswith("_mr_dag/") for name in place.names())
    with pytest.raises(InputError, match="has not committed"):
        place.lines()

    files = committer.commit(outcome)

    parts = ["part-00000.txt", "part-00001.txt", "part-00002.txt"]
    assert files == [f"{place.url}/{name}" for name in parts] == committer.commit(outcome)
    manifest = json.loads(place.cat("_SUCCESS"))
    assert (manifest["version"], manifest["files"], manifest["counters"]) == (1, parts, {"n": 3})
    committer.abort()
    assert place.lines() == ["a", "b", "c"]
    place.assert_tidy()


def test_five_parts_overwritten_with_two(place):
    write(place.folder(), *"abcde")
    with pytest.raises(OutputError, match='mode="overwrite"'):
        claim(place.folder())
    write(place.folder("overwrite"), *"xy")
    assert place.visible_lines() == place.lines() == ["x", "y"]
    place.assert_tidy()


def test_an_aborted_overwrite_leaves_the_earlier_output(place):
    write(place.folder(), *"ab")
    committer = claim(place.folder("overwrite"))
    outcome = stage(committer, "xyz")
    committer.save_checkpoint(b"state")
    committer.abort()
    committer.abort()
    with pytest.raises(OutputError, match="may no longer write"):
        committer.commit(outcome)
    with pytest.raises((OutputError, FileNotFoundError)):
        attempt(committer, 0, ["late"], number=1)
    assert place.lines() == ["a", "b"]
    place.assert_tidy()


def test_a_lost_staged_file_undoes_the_commit(place):
    write(place.folder(), *"ab")
    committer = claim(place.folder("overwrite"))
    outcome = stage(committer, "xy")
    lost = committer.open(2, 0)
    result = lost.close()
    lost.discard()
    with pytest.raises(OutputError, match="undone: a staged file is gone"):
        committer.commit(Outcome({}, results=(*outcome.results, result)))
    assert place.lines() == ["a", "b"]
    place.assert_tidy()


def test_only_the_winner_of_two_finished_attempts_is_published(place):
    committer = claim(place.folder())
    attempt(committer, 0, ["from a worker that died"])
    winner = attempt(committer, 0, ["winner"], number=1)
    attempt(committer, 0, ["from a backup"], number=2)
    committer.commit(Outcome({}, results=(winner,)))
    assert place.visible_lines() == ["winner"]
    place.assert_tidy()


@pytest.mark.parametrize("mode", ["error", "overwrite"])
@pytest.mark.parametrize("name", ["deep/notes.txt", "_SUCCESS"])
def test_other_peoples_files_are_refused(place, mode, name):
    place.put(name, b"")
    with pytest.raises(OutputError, match=name):
        claim(place.folder(mode))
    assert place.names() == [name]
    assert listed_files(place.fs, place.root) is None


def test_a_folder_that_holds_the_input_is_refused(place):
    files = write(place.folder(), "a")
    with pytest.raises(OutputError, match="holds this job's input"):
        claim(place.folder("overwrite"), inputs=files)
    with pytest.raises(OutputError, match="holds this job's input"):
        claim(place.folder("overwrite"), inputs=[files[0].replace("s3://", "s3a://")])
    write(place.folder("overwrite"), "b", inputs=[f"{place.url}2/part-00000.txt"])


@on_disk
def test_input_reached_through_a_link_is_refused(place, tmp_path):
    (file,) = write(place.folder(), "a")
    (tmp_path / "folder").symlink_to(place.root)
    (tmp_path / "file").symlink_to(file)
    for path in ("folder/part-00000.txt", "file"):
        with pytest.raises(OutputError, match="holds this job's input"):
            claim(place.folder("overwrite"), inputs=[str(tmp_path / path)])


@on_disk
def test_a_file_that_appears_under_a_parts_name_is_kept(place):
    committer = claim(place.folder())
    outcome = stage(committer, "a")
    place.put("part-00000.txt", b"mine")
    with pytest.raises(OutputError, match="has appeared"):
        committer.commit(outcome)
    committer.abort()
    assert place.names() == ["part-00000.txt"] and place.visible_lines() == ["mine"]


def test_hosts_that_share_no_file_system_are_refused(tmp_path):
    class Apart:
        def hosts_without(self, path):
            return ["far"]

    with pytest.raises(OutputError, match="far cannot see it"):
        claim(Folder(tmp_path / "a" / "b", TextFormat()), cluster=Apart())
    assert os.listdir(tmp_path) == []


def test_a_relative_path_is_the_submitters(tmp_path, monkeypatch):
    (tmp_path / "worker").mkdir()
    monkeypatch.chdir(tmp_path)
    committer = claim(Folder("out", TextFormat()))
    monkeypatch.chdir("worker")
    assert committer.commit(stage(committer, "a")) == [str(tmp_path / "out" / "part-00000.txt")]
    assert os.listdir() == []


def test_a_file_or_a_missing_bucket_is_no_folder(tmp_path, s3):
    (tmp_path / "file").touch()
    for place in (tmp_path / "file", tmp_path / "file" / "under", "s3://missing/out"):
        with pytest.raises(OutputError, match=str(place)):
            claim(Folder(place, TextFormat(), storage_options=s3.options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "ignore"}, "mode='ignore'"),
        ({"mode": "overwrite_partitions"}, "needs partition_by"),
        ({"partition_by": "_day"}, "readers skip"),
        ({"partition_by": ["a", "a"]}, "repeated"),
        ({"compression": "rar"}, "compression='rar'"),
    ],
)
def test_bad_options_are_refused_when_the_job_is_built(options, message):
    with pytest.raises(OutputError, match=message):
        Folder("out", TextFormat(), **options)


def test_a_resumed_job_keeps_its_parts_and_fences_the_old_epoch(place):
    old = claim(place.folder(), "job")
    kept = attempt(old, 0, ["kept"])
    stale = Outcome({}, results=(kept, attempt(old, 1, ["stale"])))
    old.save_checkpoint(b"first")
    old.save_checkpoint(b"\xff last")

    new = claim(place.folder(), "job")

    assert (new.epoch, new.checkpoint) == (old.epoch + 1, b"\xff last")
    for act in (lambda: old.commit(stale), lambda: old.save_checkpoint(b"")):
        with pytest.raises(OutputError, match="may no longer write"):
            act()
    old.abort()
    new.commit(Outcome({}, results=(kept, attempt(new, 1, ["new"]))))
    with pytest.raises(OutputError, match="may no longer write"):
        old.commit(stale)
    assert place.lines() == ["kept", "new"]
    place.assert_tidy()


def test_the_earlier_slots_of_a_job_id(place):
    earlier = place.folder().earlier_slots
    assert earlier("job") is None
    committer = claim(place.folder(), "job", slots=7)
    assert (earlier("job"), earlier("other")) == (7, None)
    committer.commit(stage(committer, "a"))
    assert (earlier("job"), earlier("other")) == (7, None)


def test_changed_code_starts_over(place):
    old = claim(place.folder(), "job")
    stage(old, "a")
    old.save_checkpoint(b"state")
    new = claim(place.folder(), "job", fingerprint="edited")
    assert new.checkpoint is None and new.epoch > old.epoch
    assert not any(name.endswith(".staged") for name in place.names())


def test_a_committed_job_is_not_run_again_unless_its_files_are_gone(place):
    skipped = (Skipped("a.txt", "line 2", "ValueError", "bad \ud800\n"),)
    committer = claim(place.folder("overwrite"), "job")
    files = committer.commit(stage(committer, "a", counters={"n": 1}, skipped=skipped))
    assert json.loads(place.cat("_SKIPPED"))["position"] == "line 2"
    assert place.lines() == ["a"]

    again = claim(place.folder(), "job")
    assert again.committed == Outcome({"n": 1}, skipped, files=tuple(files))

    place.fs.rm_file(f"{place.root}/part-00000.txt")
    write(place.folder("overwrite"), "b", job_id="job")
    assert place.lines() == ["b"]
    place.assert_tidy()


@pytest.mark.parametrize("mode", ["error", "overwrite"])
def test_of_jobs_that_commit_at_once_one_wins_whole(place, mode):
    if mode == "overwrite":
        write(place.folder(), *"old")
    staged = Barrier(3)

    def run(count):
        committer = claim(place.folder(mode))
        lines = [f"{count}:{task}" for task in range(count)]
        outcome = stage(committer, [[line] for line in lines])
        staged.wait(60)
        try:
            committer.commit(outcome)
        except OutputError:
            committer.abort()
            return None
        return lines

    with ThreadPoolExecutor(3) as pool:
        (winner,) = filter(None, pool.map(run, [2, 3, 4]))
    assert place.visible_lines() == winner
    place.assert_tidy()


def test_jobs_replace_different_partitions_at_once(place):
    write(days(place), [("a", 0), ("b", 0)], [("b", 0), ("z", 0)])
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda day: write(days(place), [(day, 1)]), "abc"))
    assert place.lines() == ["a\t1", "b\t1", "c\t1", "z\t0"]
    place.assert_tidy()


@on_disk
def test_partitions_of_another_shape_are_refused(place):
    write(days(place), [("a", 0)])
    for other in ({"partition_by": "value"}, {"partition_by": "key", "format": CsvFormat()}):
        with pytest.raises(OutputError, match=r"holds text partitioned by \['key'\]"):
            claim(place.folder("overwrite_partitions", **other))


@on_disk
def test_a_dead_jobs_stage_in_a_table_goes_when_it_is_old(place, monkeypatch):
    stage(claim(days(place)), [[("a", 0)]])
    monkeypatch.setattr(setup, "ABANDONED", 0)
    write(days(place), [("b", 0)])
    place.assert_tidy()


@on_disk
@pytest.mark.parametrize(
    ("edit", "message"),
    [({"version": 3}, "format version 3"), ({"files": ["a/../../other"]}, "damaged")],
)
def test_a_newer_or_damaged_manifest_is_refused(place, edit, message):
    write(place.folder(), "a")
    place.put("_MANIFEST", json.dumps(json.loads(place.cat("_MANIFEST")) | edit).encode())
    with pytest.raises(OutputError, match=message):
        claim(place.folder("overwrite"))
    with pytest.raises(InputError, match=message):
        place.lines()


@on_s3
def test_s3_commits_without_moving_data_and_with_the_manifest_last(place, monkeypatch):
    place = place.child("day[1] é")
    write(place.folder(), "a")
    committer = claim(place.folder("overwrite"))
    large = ["x" * 999] * 9000  # More than one piece of an upload.
    outcome = stage(committer, [large, ["b"]])
    calls, call = [], S3OutputFileSystem._call

    def recorded(self, method, **arguments):
        calls.append((method, arguments.get("Key", "").rpartition("/")[2]))
        return call(self, method, **arguments)

    monkeypatch.setattr(S3OutputFileSystem, "_call", recorded)
    committer.commit(outcome)

    changes = [(method, key[:10]) for method, key in calls if key not in ("", "ledger")]
    assert sorted(changes[:2]) == [("complete_multipart_upload", f"part-0000{n}") for n in (0, 1)]
    assert changes[2:] == [("put_object", "_MANIFEST"), ("put_object", "_SUCCESS")]
    assert place.lines() == [*large, "b"]


@on_s3
def test_secrets_are_in_no_file_or_description(place):
    url = place.url.replace("s3://", "s3://name:dummy-secret@")
    assert "dummy-secret" not in repr(Place(place.url, place.options).folder())
    folder = Folder(url, TextFormat())
    assert folder.location() == place.url and "dummy-secret" not in folder.describe()
    committer = claim(place.folder())
    outcome = stage(committer, "a")
    committer.save_checkpoint(b"state")
    written = [place.cat(name) for name in place.names()]
    committer.commit(outcome)
    assert not any(b"dummy" in data for data in [*written, place.cat("_SUCCESS")])


def test_describing_an_output_imports_nothing_heavy():
    code = (
        "import sys, mr_dag.output.custom, mr_dag.output.folder.destination;"
        "from mr_dag.output.formats import csv, jsonl, records, text;"
        "from mr_dag.output.formats.parquet import format as parquet;"
        "mr_dag.output.folder.destination.Folder('s3://b/k', parquet.ParquetFormat()).location();"
        "assert not {'pyarrow', 'numpy', 'fsspec'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_path_object_brings_its_storage_options(s3):
    upath = pytest.importorskip("upath")
    write(Folder(upath.UPath(f"{s3.url}/out", **s3.options), TextFormat()), "a")
    assert s3.fs.cat_file(f"{s3.name}/out/part-00000.txt") == b"a\n"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("sftp://me:secret@server/out", "sftp://server/out"),
        ("abfs://box@account/out?sig=secret", "abfs://box@account/out"),
        ("abfss://box@account/out", "abfss://box@account/out"),
    ],
)
def test_a_location_loses_its_secrets_and_nothing_else(url, shown):
    assert Folder(url, TextFormat()).location() == shown
