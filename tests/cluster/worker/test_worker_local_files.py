"""Listing the files on a worker's own disk."""

import pytest

import mr_dag as mr
from mr_dag.input.files import worker_local


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("logs", ["_day=1/b.txt", "old/a.txt"]),
        ("logs/*/*.txt", ["_day=1/b.txt", "old/a.txt"]),
        ("logs/_temp*/*", ["_temporary/half.txt"]),
        ("logs/old/a.txt", ["old/a.txt"]),
        ("nothing/*", []),
    ],
)
def test_hidden_names_are_left_out_as_in_any_other_path(tmp_path, monkeypatch, pattern, names):
    for name in ("old/a.txt", "_day=1/b.txt", "_temporary/half.txt", "old/.a.txt"):
        file = tmp_path / "logs" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    monkeypatch.chdir(tmp_path)
    for root in ("", f"{tmp_path}/"):
        found = worker_local.list_files("host", root + pattern)
        assert [file.path for file in found] == [f"{root}logs/{name}" for name in names]


def test_a_link_back_to_a_folder_repeats_no_file(tmp_path):
    (tmp_path / "a.txt").write_text("once")
    (tmp_path / "current").symlink_to(".")
    assert mr.read_text(mr.on_workers(tmp_path)).collect(local=True) == ["once"]


def test_a_jobs_output_is_read_through_its_manifest(tmp_path):
    mr.from_items(["kept"]).write_text(tmp_path / "out").run(local=True)
    (tmp_path / "out" / "part-99999.txt").write_text("stray")
    assert mr.read_text(mr.on_workers(tmp_path / "out")).collect(local=True) == ["kept"]
