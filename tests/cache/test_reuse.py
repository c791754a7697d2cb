"""What `cache=` reuses, what it must not, and what it says about either."""

import functools
import importlib
import json
import os
import random
import runpy
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mr_dag as mr
from mr_dag.cache.store import Store
from mr_dag.input.files.splitting import Region, stable_splits
from mr_dag.local import LocalRunner
from mr_dag.protocol.reports import Progress
from mr_dag.shipping.identity import identity_of
from mr_dag.status.page import report
from mr_dag.storage.paths import File, Piece
from tests.master.script import Script, maps

NEW_INPUT = "the input is new or has changed"


@pytest.fixture(autouse=True)
def days(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "days").mkdir()
    for day in range(3):
        (tmp_path / f"days/{day}.txt").write_text(f"a b\nday{day} a\n")


def run(dataset, **options):
    """The output's lines, and for each stage how many tasks were reused, or why not."""
    job = dataset.write_text("out", mode="overwrite")
    result = job.run(**{"local": "client" not in options, "cache": "cache"} | options)
    lines = [line for file in sorted(result.files) for line in Path(file).read_text().splitlines()]
    return lines, [dict(stage.reuse) for stage in result.status.stages]


def words(line):
    return [(word, 1) for word in line.split()]


def test_a_moved_window_costs_one_map_and_says_so(how):
    def counts(*days):
        return mr.read_text([f"days/{day}.txt" for day in days]).map_reduce(words, mr.sum)

    run(counts(0, 1), **how)
    assert f"cache: 1 reused; 1 run, since {NEW_INPUT}" in counts(1, 2).explain(cache="cache")
    result = counts(1, 2).write_text("other").run(**how, cache="cache")
    expected = {"mr.cache.reused_tasks": 1, "mr.cache.reused_bytes": 11, "mr.input.records": 4}
    assert expected.items() <= result.counters.items()
    assert f"1 reused; 1 run, since {NEW_INPUT}" in report(result.status)
    if "local" in how:
        assert [a.task for a in result.attempts if a.phase == "map"] == [1, 0]
    assert sorted(counts(1, 2).collect(**how, cache="cache"))[:2] == [("a", 4), ("b", 2)]


def test_an_unchanged_branch_runs_nothing_and_maps_serve_any_cluster(monkeypatch):
    def joined():
        table = mr.read_text("days/0.txt").map_reduce(words, mr.sum, partitions=2)
        return mr.read_text("days").flat_map(words).join(table, on=lambda pair: pair[0])

    run(joined())
    monkeypatch.setattr(LocalRunner, "slots", 3)
    Path("days/2.txt").write_text("a late\n")
    lines, reuse = run(joined())
    assert lines == run(joined(), cache=None)[0]
    assert reuse[:3] == [{"reused": 1}, {"reused": 2, NEW_INPUT: 1}, {"reused": 2}]


def test_a_file_that_is_replaced_with_its_size_and_time_is_read_again():
    path = Path("days/0.txt")
    path.write_text("x" * 300_000 + "\n")
    before = path.stat()
    run(mr.read_text(path).map(lambda line: line.count("y")))
    path.write_text("x" * 150_000 + "y" + "x" * 149_999 + "\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(mr.read_text(path).map(lambda line: line.count("y")))[0] == ["1"]


def test_the_sources_options_count():
    run(mr.read_text("days"))
    assert run(mr.read_text("days", encoding="latin-1"))[1] == [{"the source's options changed": 3}]


@functools.cache
def loaded(name):
    return Path(name[::-1]).read_text()


@pytest.mark.parametrize("way", ["memoized", "arrow", "listing", "absent"])
def test_a_side_file_counts(how, way, tmp_path):
    side = tmp_path / "side"
    side.mkdir()
    folder, hidden = str(side), str(side / "1.txt")[::-1]

    def optional(line):
        try:
            return Path(hidden[::-1].replace("1.txt", "2.txt")).read_text()
        except FileNotFoundError:
            return "1"

    function = {
        "memoized": lambda line: loaded(hidden),
        "arrow": lambda line: pq.read_table(f"{folder}/n.parquet")["n"][0].as_py(),
        "listing": lambda line: len(os.listdir(folder)) - 1,
        "absent": optional,
    }[way]
    for version in (1, 2):
        for name in ("1.txt", f"{version}.txt"):
            (side / name).write_text(str(version))
        pq.write_table(pa.table({"n": [version]}), side / "n.parquet")
        lines, (reuse,) = run(mr.read_text("days").map(function), **how)
        assert lines == [str(version)] * 6
    assert all(why.startswith(f"the file {side}") for why in reuse)
    assert run(mr.read_text("days").map(function), **how)[1] == [{"reused": 3}]


MODULE = """
import json
import vendored

STOP = json.load(open("stop.json"))

def parse(line):
    return [(word, vendored.WEIGHT) for word in line.split() if keep(word)]

def keep(word):
    return word not in STOP

def total(word, counts):
    yield word, sum(counts)
"""
SCRIPT = """
import json, mr_dag as mr, etl
job = mr.read_text("days").map_reduce(etl.parse, etl.total).write_text("out", mode="overwrite")
print(json.dumps([dict(stage.reuse) for stage in job.run(cache="cache").status.stages]))
"""


@pytest.mark.slow
def test_edits_to_a_module_and_a_package_between_processes(tmp_path):
    def after(file, text):
        Path(file).write_text(text)
        env = os.environ | {"PYTHONPATH": "site-packages", "PYTHONDONTWRITEBYTECODE": "1"}
        return json.loads(subprocess.check_output([sys.executable, "job.py"], env=env))

    record = tmp_path / "site-packages/other_name-1.0.dist-info/RECORD"
    record.parent.mkdir(parents=True)
    record.write_text("vendored.py,,\n")
    Path("site-packages/vendored.py").write_text("WEIGHT = 1")
    Path("stop.json").write_text('["a"]')
    Path("job.py").write_text(SCRIPT)
    after("etl.py", MODULE)
    maps, reduces = after("etl.py", edited := "\n" + MODULE.replace("sum(", "max("))
    assert (maps, list(reduces)) == ({"reused": 3}, ["the reducer `total` changed"])
    assert after("etl.py", edited.replace("not in", "in"))[0] == {"the mapper `parse` changed": 3}
    assert after("stop.json", '["b"]')[0] == {"the mapper `parse` changed": 3}
    record.parent.rename(record.parent.with_name("other_name-2.0.dist-info"))
    reuse = after("site-packages/vendored.py", "WEIGHT = 2")
    assert reuse[0] == {"the package other_name changed": 3}


EDITS = {
    "an annotation": ("class Row(TypedDict):\n    n: {}", "convert({'n': 1}, Row)", "int", "float"),
    "an enum": ("class Kind(Enum):\n    A = {}", "Kind.A.value", "1", "2"),
    "a base": ("class Box({}): pass", "Box([1])", "list", "tuple"),
    "a method": ("class Box:\n    def n(self): return {}", "Box().n()", "1", "2"),
    "a registry": ("ALL = []\n@ALL.append\ndef one(): return {}", "ALL[0]()", "1", "2"),
    "a pattern": ("WORD = re.compile('{}')", "WORD.findall(line)", "a", "b"),
    "an import": ("from math import {} as f", "f(1.5)", "floor", "ceil"),
    "an array": ("ONES = numpy.ones({})", "ONES.sum()", "1", "2"),
    "reflection": ("def f1(): return {}", "globals()['f' + str(1)]()", "1", "2"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_each_kind_of_edit_changes_a_functions_identity(edit, monkeypatch):
    """Whether the function's module travels as source or, as a script does, by value."""
    definition, expression, old, new = EDITS[edit]
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def digests(value, rest=""):
        imports = "import re, numpy\nfrom enum import Enum\nfrom typing import TypedDict\n"
        function = f"from msgspec import convert\ndef f0(line): return {expression}"
        Path("edited.py").write_text(f"{rest}\n{imports}{definition.format(value)}\n{function}")
        functions = [importlib.import_module("edited").f0, runpy.run_path("edited.py")["f0"]]
        found = [identity_of(function).digest for function in functions]
        del sys.modules["edited"]
        return found

    before, after = digests(old), digests(new)
    assert before[0] != after[0]
    # A function that travels by value has only the globals that it names.
    if edit != "reflection":
        assert before[1] != after[1]
        assert digests(old, rest="import json\nLIMIT = 3\ndef other(): return LIMIT") == before


def test_a_relative_path_is_not_taken_for_that_of_another_directory(tmp_path, monkeypatch):
    sides = mr.read_text(tmp_path / "days/0.txt").map(lambda line: Path("edis"[::-1]).read_text())
    for folder in ("one", "two"):
        (tmp_path / folder).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        Path("side").write_text(folder)
        assert sides.collect(local=True, cache=tmp_path / "cache") == [folder] * 2


def test_a_row_that_a_later_stage_skips_is_shown_whole():
    Path("rows.jsonl").write_text(json.dumps({"n": 0, **dict.fromkeys("abcdefghijklmop", 1)}))
    rows = mr.read_jsonl("rows.jsonl").sort("n")
    run(rows.map(lambda row: row["n"]))
    job = rows.map(lambda row: 1 // row["n"]).write_text("bad")
    (skipped,) = job.run(local=True, cache="cache", max_bad_records=1).skipped
    assert "'p': 1" in skipped.record


class Numbers(mr.Source):
    def splits(self):
        return [mr.Split(None)]

    def read(self, split):
        return [1]


def test_what_cannot_be_compared_runs_every_time():
    lock, lines = threading.Lock(), mr.read_text("days/0.txt")
    cases = {
        "it draws random numbers": lines.map(lambda line: random.random()),
        "it calls mr.context()": lines.map(lambda line: mr.context().task),
        "it runs another program": lines.map(lambda line: subprocess.call(["true"])),
        "its source cannot tell when the input changes": mr.read(Numbers()),
        "the map function `<lambda>` holds something that cannot be compared": lines.map(
            lambda line: lock.locked()
        ),
    }
    for why, dataset in cases.items():
        assert run(dataset)[1] == run(dataset)[1] == [{why: 1}]


def test_skips_and_gates_come_out_as_in_a_plain_run():
    lengths = mr.read_text("days").map(lambda line: 1 // (len(line) - 3))
    run(lengths, max_bad_records=3)
    gated = lengths.write_text("gated", require=lambda counters: counters["mr.skipped"] < 3)
    with pytest.raises(mr.Error, match="require"):
        gated.run(local=True, cache="cache", max_bad_records=3)
    with pytest.raises(mr.UserCodeError, match="ZeroDivisionError") as caught:
        run(lengths, max_attempts=1)
    with pytest.raises(mr.UserCodeError, match="ZeroDivisionError"):
        lengths.replay(caught.value.record)


def test_a_sink_without_files_gets_the_records_every_time():
    class Kept(mr.Sink):
        open = lambda self, name: self  # noqa: E731
        write = lambda self, records: written.extend(records)  # noqa: E731
        close = commit = lambda self, *_: None

    written = []
    job = mr.read_text("days").map(len).write(Kept())
    reused = [job.run(local=True, cache="cache").counters["mr.cache.reused_tasks"] for _ in "12"]
    assert (reused, written) == ([0, 3], [3, 6] * 6)


def test_parts_are_copied_only_into_a_table_with_the_same_columns():
    Path("rows.jsonl").write_text('{"b": 1, "a": 2}\n')
    rows = mr.read_jsonl("rows.jsonl")
    rows.write_csv("first", mode="append").run(local=True, cache="cache")
    mr.from_items([{"a": 0, "b": 0}]).write_csv("second", mode="append").run(local=True)
    (file,) = rows.write_csv("second", mode="append").run(local=True, cache="cache").files
    assert Path(file).read_text().split() == ["a,b", "2,1"]


def test_entries_are_as_private_as_the_output_and_hold_no_secret(tmp_path, monkeypatch):
    tmp_path.chmod(0o700)
    monkeypatch.setenv("API_TOKEN", "hunter2-hunter2")
    signed = mr.read_text("days").map(lambda line: len(os.environ["API_TOKEN"]))
    run(signed)
    failing = mr.read_text("days").map(lambda line: int(os.environ["API_TOKEN"]))
    for _ in range(2):
        reuse = run(failing, max_bad_records=6, secrets=["hunter2-hunter2"])[1]
    assert reuse == [{"reused": 3}]
    files = [file for file in Path("cache").rglob("*") if file.is_file()]
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    assert not any(b"hunter2" in file.read_bytes() for file in files)
    monkeypatch.setenv("API_TOKEN", "other")
    assert run(signed)[0] == ["5"] * 6


def test_refusals():
    with pytest.raises(TypeError, match="folder or a URL"):
        run(mr.read_text("days"), cache=True)
    with pytest.raises(mr.OutputError, match="lies in the output"):
        run(mr.read_text("days"), cache="out/cache")
    with pytest.raises(mr.OutputError, match="cannot use the cache"):
        run(mr.read_text("days"), cache="days/0.txt")
    run(mr.read_text("days"))
    Path("cache/_entries").chmod(0o777)
    with pytest.raises(mr.OutputError, match="anyone may write"):
        run(mr.read_text("days"))


def test_jobs_fill_one_cache_at_the_same_time(client):
    counts = mr.read_text("days").map_reduce(words, mr.sum)
    handles = [counts.write_text(f"out{n}").submit(client, cache="cache") for n in range(3)]
    parts = [[Path(file).read_text() for file in handle.result().files] for handle in handles]
    assert parts[0] == parts[1] == parts[2]
    assert run(counts, client=client)[1] == [{"reused": 3}, {"reused": len(parts[0])}]


def test_on_s3_with_the_options_of_the_jobs_output(s3, how):
    job = mr.read_text("days").write_text(
        f"{s3.url}/out", mode="overwrite", storage_options=s3.options
    )
    runs = [job.run(**how, cache=f"{s3.url}/cache") for _ in range(2)]
    assert [each.counters["mr.cache.reused_tasks"] for each in runs] == [0, 3]
    assert mr.read_text(f"{s3.url}/out", storage_options=s3.options).count(local=True) == 6
    store = Store.at(f"{s3.url}/cache", s3.options)
    assert [Path(entry.input).suffix for entry in store.entries()] == [".txt"] * 3
    assert (store.prune(1)[0], store.prune(0)[0], store.entries()) == (0, 3, [])


def test_small_files_share_splits_that_one_more_file_hardly_moves():
    def groups(numbers):
        files = (File(f"/in/{n:05}", f"/in/{n:05}", 5000, 0) for n in numbers)
        regions = [Region(Piece(file, 0, file.size), ()) for file in files]
        splits = stable_splits(regions, lambda file: True, None)
        assert [piece for split in splits for piece in split.data] == [r.piece for r in regions]
        return {split.data for split in splits}

    before = groups(range(0, 10_000, 2))
    assert 32 <= len(before) <= 128
    for late in (1, 4321, 10_001):
        assert len(groups(sorted([*range(0, 10_000, 2), late])) - before) <= 2


def test_reused_tasks_do_not_make_a_straggler_of_one_that_runs():
    script = Script("a b")
    script.submit(maps(9))
    slow = script.running[0]
    while len(script.running) > 1:
        script.win(script.running[1], seconds=0.001, reuse="reused")
    script.wait(5, lambda launch: Progress(int(script.now - 1000) + 1, 100, int(script.now * 4)))
    assert script.running == [slow]


def test_a_tables_files_are_reused_across_its_versions():
    numbers = mr.read_delta("table").map(lambda row: row["n"])
    for n, mode, expected in ((1, "append", "1"), (2, "append", "12"), (3, "overwrite", "3")):
        mr.from_items([{"n": n}]).write_delta("table", mode=mode).run(local=True)
        lines, (reuse,) = run(numbers)
        assert (sorted(lines), reuse.get("reused", 0)) == (list(expected), len(expected) - 1)


def test_a_file_that_a_library_opens_for_map_values_is_a_side_file(tmp_path):
    side = tmp_path / "side.txt"
    texts = mr.from_items([("key", side)]).map_values(Path.read_text)
    for text in ("old", "newer"):
        side.write_text(text)
        assert texts.collect(local=True, cache=tmp_path / "cache") == [("key", text)]
