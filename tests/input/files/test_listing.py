import os
import shutil
from itertools import count
from pathlib import Path

import pytest

import mr_dag as mr
from mr_dag.input.files.listers import LocalTree
from tests.fixtures.reading import TaskEnv, read, write
from tests.output.driving import Place, claim, stage
from tests.output.driving import write as commit


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Makes files whose one line is their name, under a working directory with odd characters."""
    root = tmp_path / "_w[1]"
    root.mkdir()
    monkeypatch.chdir(root)
    return lambda *names: [write(root / name, name) for name in names]


def test_a_file_that_is_named_is_that_file(tree):
    tree("day[1].txt", "day1.txt", "_x.txt", "day2.txt")
    assert read(mr.read_text("day[1].txt")) == ["day[1].txt"]
    assert read(mr.read_text("day[12].txt")) == ["day1.txt", "day2.txt"]
    assert read(mr.read_text(Path("_x.txt"))) == ["_x.txt"]
    assert read(mr.read_text(f"file://{os.getcwd()}/_x.txt")) == ["_x.txt"]


def test_hidden_names_are_left_out_unless_the_pattern_spells_them(tree):
    tree("d/b", "d/a/z", "d/_SUCCESS", "d/.b.crc", "d/_temporary/c", "d/_k=1/e")
    visible = ["d/_k=1/e", "d/a/z", "d/b"]
    for pattern in ["d", "d/", "./d/*", "d/**", "*", "d/../d/**/*"]:
        assert read(mr.read_text(pattern)) == visible, pattern
    assert (
        read(mr.read_text("*/_temp*/*")) == read(mr.read_text("d/_temporary")) == ["d/_temporary/c"]
    )
    assert read(mr.read_text("d/.*")) == ["d/.b.crc"]


def test_a_file_that_two_patterns_match_is_read_once(tree):
    a, _ = tree("a", "b")
    assert read(mr.read_text(["b", "*", a, "./a"])) == ["b", "a"]


def test_a_pattern_that_matches_nothing_is_named(tree):
    tree("a.txt")
    with pytest.raises(mr.InputError, match=r"matches \*\.log\. Pass allow_empty"):
        read(mr.read_text(["*.txt", "*.log"]))
    assert read(mr.read_text(["*.txt", "*.log"], allow_empty=True)) == ["a.txt"]
    for source in (mr.read_text, mr.read_csv, mr.read_parquet):
        assert len(TaskEnv().plan(source("none", allow_empty=True))) == 1
        assert read(source([], allow_empty=True)) == []


def test_links_and_pipes(tree):
    tree("d/a", "e/b")
    os.symlink("../e", "d/linked")
    os.symlink(".", "d/loop")
    assert read(mr.read_text("d")) == ["d/a", "e/b"]
    os.symlink("gone", "e/broken")
    with pytest.raises(mr.InputError, match="broken is a link to a file that does not exist"):
        read(mr.read_text("e"))
    os.mkfifo("pipe")
    with pytest.raises(mr.InputError, match="pipe is a pipe"):
        read(mr.read_text("pipe"))


def test_a_relative_path_is_the_submitters(tree, monkeypatch, tmp_path):
    (path,) = tree("a")
    dataset, env = mr.read_text("a"), TaskEnv()
    splits = env.plan(dataset)
    monkeypatch.chdir(tmp_path)
    assert env.read(dataset, splits) == ["a"]
    assert dataset.node.reader.files(splits) == [str(path)]


def test_a_local_file_that_a_host_cannot_see_is_refused(tree):
    tree("a")
    with pytest.raises(mr.InputError, match=r"does not exist on h2.*on_workers"):
        TaskEnv(blind=["h2"]).plan(mr.read_text("a"))


@pytest.mark.parametrize("source", [mr.read_text, mr.read_csv, mr.read_jsonl, mr.read_files])
@pytest.mark.parametrize(
    ("before", "after"), [("1\n2\n", "3\n4\n"), ("1\n", "2\n3\n"), ("1\n2\n", None)]
)
def test_a_file_changed_after_planning_is_an_error(tmp_path, source, before, after):
    path = write(tmp_path / "a", before)
    os.utime(path, (0, 0))
    dataset, env = source(path), TaskEnv(skip=True)
    splits = env.plan(dataset)
    if after is None:
        path.unlink()
    else:
        write(path, after)
        assert env.plan(dataset) != splits
    with pytest.raises(mr.InputError, match=r"a was (changed|removed) after the job was planned"):
        env.read(dataset, splits)


def test_a_file_changed_in_the_middle_of_a_read_is_an_error(tmp_path):
    path = write(tmp_path / "a", "old\n" * 100_000)
    os.utime(path, (0, 0))
    blocks = TaskEnv().blocks(mr.read_text(path))
    next(blocks)
    write(path, "new\n" * 100_000)
    with pytest.raises(mr.InputError, match="was changed"):
        next(blocks)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_is_not_taken_for_text(tree, tmp_path, kind):
    lines = ["logs/a.log", "logs/b.log"]
    tree(*lines)
    archive = shutil.make_archive(tmp_path / "packed", kind, ".", "logs")
    with pytest.raises(mr.InputError, match="is an archive"):
        read(mr.read_text(archive, encoding="latin-1"))
    assert [name for name, _ in read(mr.read_files(archive))] == [archive]
    assert read(mr.read_text(f"{kind[-3:]}://logs/*.log::{archive}")) == lines


@pytest.mark.parametrize(("name", "cause"), [("a.deflate", "compression"), ("a.XLSX", "workbook")])
def test_other_packed_files_are_refused_by_their_ending(tree, name, cause):
    tree(name)
    with pytest.raises(mr.InputError, match=cause):
        read(mr.read_csv(name))


def test_a_jobs_output_is_read_through_its_manifest(tree):
    mr.from_items(["b", "a"], splits=2).write_text("all/out").run(local=True)
    tree("all/out/part-00009.txt", "all/other")
    assert read(mr.read_text("all/out")) == read(mr.read_text("all/out/part-*")) == ["b", "a"]
    assert read(mr.read_text("all")) == read(mr.read_text("all/*")) == ["all/other", "b", "a"]
    os.remove("all/out/part-00001.txt")
    with pytest.raises(mr.InputError, match=r"part-00001\.txt is in its folder's manifest"):
        read(mr.read_text("all/out"))


def test_one_partition_of_a_table_is_read_through_the_tables_manifest(tree):
    rows = [{"k": "x", "n": 1}, {"k": "y", "n": 2}]
    mr.from_items(rows).write_parquet("t", partition_by="k").run(local=True)
    tree("t/k=x/stray")
    assert read(mr.read_parquet("t")) == rows
    assert read(mr.read_parquet("t/k=x")) == rows[:1]


def test_a_job_that_wrote_no_files_is_an_empty_input(tree):
    mr.from_items([]).write_csv("p", partition_by="a").run(local=True)
    assert read(mr.read_csv("p")) == []


@pytest.mark.parametrize(("path", "step"), [("out", "walk"), ("out/part-*", "glob")])
def test_an_overwrite_during_the_listing_is_read_whole(tree, monkeypatch, path, step):
    def overwrite(parts):
        mr.from_items(list("abcde"), parts).write_text("out", mode="overwrite").run(local=True)

    def racing(*arguments):
        monkeypatch.setattr(LocalTree, step, real)
        found = real(*arguments)
        overwrite(5)
        return found if step == "glob" else real(*arguments)

    overwrite(3)
    real = getattr(LocalTree, step)
    monkeypatch.setattr(LocalTree, step, racing)
    assert read(mr.read_text(path)) == list("abcde")


def test_an_overwrite_after_the_second_look_at_the_manifest_is_read_whole(tree, monkeypatch):
    def overwrite(parts):
        mr.from_items(list("abcde"), parts).write_text("out", mode="overwrite").run(local=True)

    def racing(*arguments):
        if next(walks) == 2:
            overwrite(5)
        return real(*arguments)

    overwrite(3)
    real, walks = LocalTree.walk, count(1)
    monkeypatch.setattr(LocalTree, "walk", racing)
    assert read(mr.read_text("out")) == list("abcde")


@pytest.mark.parametrize("path", ["days/*/*.txt", "days/**/part-*", "**/*.txt", "days", "days/*"])
@pytest.mark.parametrize("renames", [1, 2, 3, 4])
def test_a_commit_that_was_cut_short_is_finished_by_any_path_to_it(
    tree, monkeypatch, path, renames
):
    def dying(source, target):
        real(source, target)
        if "part-" in f"{source}{target}" and next(moved) == renames:
            raise KeyboardInterrupt

    place = Place(os.path.abspath("days/tue"))
    commit(place.folder(), ["old"], ["old"])
    commit(Place(os.path.abspath("days/mon")).folder(), ["mon"])
    worker_local = claim(place.folder("overwrite"))
    outcome = stage(worker_local, [["new 0"], ["new 1"]])
    real, moved = os.replace, count(1)
    monkeypatch.setattr(os, "replace", dying)
    with pytest.raises(KeyboardInterrupt):
        worker_local.commit(outcome)
    assert read(mr.read_text(path)) == ["mon", "new 0", "new 1"]


def test_a_pattern_passes_by_an_output_that_it_does_not_match(tree):
    claim(Place(os.path.abspath("running")).folder())
    mr.from_items([]).write_csv("empty", partition_by="a").run(local=True)
    with pytest.raises(mr.InputError, match="No input file matches"):
        read(mr.read_text("*/*.log"))
    tree("logs/a.log")
    assert read(mr.read_text("*/*.log")) == ["logs/a.log"]


@pytest.mark.parametrize("root", ["out", "memory://missing-part"])
def test_a_pattern_misses_no_part_silently(tree, root):
    mr.from_items(["a", "b"], splits=2).write_text(root).run(local=True)
    place = Place(root)
    place.fs.rm_file(f"{place.root}/part-00001.txt")
    with pytest.raises(mr.InputError, match=r"part-00001\.txt is in its folder's manifest"):
        read(mr.read_text(f"{root}/*.txt"))
    assert read(mr.read_text(f"{root}/*0.txt")) == ["a"]


def test_a_pattern_reads_the_partitions_that_were_not_deleted(tree):
    rows = [{"n": 1, "k": "x"}, {"n": 2, "k": "y"}]
    mr.from_items(rows).write_parquet("t", partition_by="k").run(local=True)
    shutil.rmtree("t/k=x")
    assert read(mr.read_parquet("t/k=*")) == read(mr.read_parquet("t/*/*.parquet")) == rows[1:]


class TestOnWorkers:
    @pytest.fixture
    def env(self, tmp_path):
        for host in "ab":
            write(tmp_path / host / "logs/same", f"{host}1\n{host}2\n")
            write(tmp_path / host / "copies/both", "n\n1\n2\n")
        write(tmp_path / "b/copies/one", "n\n3\n")
        os.utime(tmp_path / "a/copies/both", (0, 0))
        return TaskEnv(disks={host: tmp_path / host for host in "ab"})

    def test_each_hosts_matches_are_separate_files(self, env):
        dataset = mr.read_text(mr.on_workers("/logs/*"), keyed=True)
        splits = env.plan(dataset)
        assert [(s.hosts, s.worker_local) for s in splits] == [
            ((h,), ("/logs/same",)) for h in "ab"
        ]
        assert env.read(dataset)[1:3] == [(("a:/logs/same", 3), "a2"), (("b:/logs/same", 0), "b1")]

    def test_replicas_are_one_file(self, env):
        dataset = mr.read_csv(mr.on_workers("/copies/*", replicated=True), split_size=4)
        assert [split.hosts for split in env.plan(dataset)] == [("a", "b"), ("a", "b"), ("b",)]
        assert [row["n"] for row in env.read(dataset)] == ["1", "2", "3"]

    def test_replicas_that_differ_or_change_are_refused(self, env):
        dataset = mr.read_text(mr.on_workers("/copies/*", replicated=True))
        splits = env.plan(dataset)
        write(env.disks["b"] / "copies/both", "longer than before\n")
        with pytest.raises(mr.InputError, match="/copies/both was changed"):
            env.read(dataset, splits)
        with pytest.raises(mr.InputError, match="replicas of /copies/both differ: 6 bytes on a"):
            env.plan(dataset)
