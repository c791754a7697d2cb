"""`union`: its order and its plan, and every kind of dataset as a branch."""

import random
from functools import partial, reduce
from operator import add
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

import mr_dag as mr
from mr_dag.api.rewrite import JobRewriter
from mr_dag.master.branches import Need


def test_each_kind_of_dataset_is_the_same_as_a_branch(how):
    def rows():
        return mr.from_items([{"k": n % 7, "v": n} for n in range(30)], 3)

    other = mr.from_items([{"k": n} for n in range(5, 9)], 2)
    branches = [
        rows().map(lambda row: (row["k"], row["v"])).reduce_by_key(add, 3),
        rows(),
        rows().aggregate("k", n=mr.count, partitions=2),
        rows().join(other, "k", how="outer", partitions=2),
        rows().join(other, "k", how="outer", broadcast=True),
        rows().cogroup(other, "k", partitions=2),
        rows().sort("k", partitions=3),
        rows().distinct("k", 2),
        rows().limit(14),
        rows().sample(0.5),
        rows().shuffle(partitions=2),
        other,
        other,
    ]
    expected = [record for branch in branches for record in branch.collect(local=True)]
    assert branches[0].union(*branches[1:]).collect(**how) == expected


def test_a_union_adds_no_stage_and_its_steps_stay_with_their_branches():
    a, b, c = (mr.from_items([n, n + 1], 2) for n in (0, 10, 20))
    data = a.union(b.map(str)).map(lambda x: x * 2).union(c).map(repr)
    assert data.collect(local=True) == ["0", "2", "'1010'", "'1111'", "20", "21"]
    plan = data.explain()
    assert (plan.count("Stage"), plan.count("branch of 2 tasks")) == (1, 3)


def test_hundreds_of_branches(how):
    sources = [mr.from_items([n], 1) for n in range(300)]
    data = reduce(mr.Dataset.union, [s if n % 10 else s.distinct() for n, s in enumerate(sources)])
    assert data.collect(**how) == list(range(300))
    assert "and 290 more" in data.explain()


def test_take_reads_only_the_branches_that_it_needs():
    a, b = mr.from_items(range(3), 3), mr.from_items(range(3), 3).map(str)
    assert a.union(b, mr.from_items([0]).map(lambda n: 1 / n)).take(5, local=True) == [
        0,
        1,
        2,
        "0",
        "1",
    ]


def test_check_and_replay_reach_a_later_branch():
    def union(function):
        return mr.from_items([1, 2], 2).union(
            mr.from_items([3, 0], 2).distinct(partitions=2).map(function)
        )

    union(abs).check()
    with pytest.raises(mr.UserCodeError, match="differs"):
        union(lambda n, seen=[]: seen.append(n) or len(seen)).check()
    data = union(lambda n: 1 / n)
    with pytest.raises(mr.UserCodeError, match="ZeroDivisionError") as failed:
        data.collect(local=True)
    with pytest.raises(mr.UserCodeError, match="ZeroDivisionError"):
        data.replay(failed.value.record)


def test_the_parts_of_parquet_branches_agree_on_their_types(tmp_path):
    for name, kind in (("a", pa.int16()), ("b", pa.int32())):
        pq.write_table(pa.table({"n": pa.array([1], kind)}), tmp_path / f"{name}.parquet")
    a, b = (mr.read_parquet(tmp_path / f"{name}.parquet") for name in "ab")
    a.union(b).write_parquet(tmp_path / "out").run(local=True)
    assert [pq.read_schema(p).types for p in tmp_path.glob("out/*.parquet")] == [[pa.int64()]] * 2
    a.union(a).write_parquet(tmp_path / "same").run(local=True)
    assert [pq.read_schema(p).types for p in tmp_path.glob("same/*.parquet")] == [[pa.int16()]] * 2


def test_a_list_is_refused_with_the_cure():
    with pytest.raises(TypeError, match=r"union\(\*others\)"):
        mr.from_items([1]).union([mr.from_items([2])])


def test_a_dataset_that_is_named_twice_is_computed_once(how):
    def drawn(_):
        return random.SystemRandom().random()

    data = mr.from_items(range(5), 2).map(drawn)
    found = data.union(data).union(data.map(float)).collect(**how)
    assert found == found[:5] * 3


def test_mixed_sources_reach_each_sink_and_their_bad_records_are_skipped(tmp_path, how):
    (tmp_path / "a.jsonl").write_text('{"n": 1, "s": "x"}\n{broken\n{"n": 0, "s": "zero"}\n')
    (tmp_path / "b.csv").write_text("s,n\ny,2\nz,many\n")
    pq.write_table(pa.table({"n": [3], "more": [0.5]}), tmp_path / "c.parquet")
    rows = mr.read_jsonl(tmp_path / "a.jsonl").union(
        mr.read_csv(tmp_path / "b.csv", types={"n": int}),
        mr.read_parquet(tmp_path / "c.parquet").distinct(),
    )
    expected = [(1, "x", None), (2, "y", None), (3, None, 0.5)]
    types = {"n": int, "more": float}
    for name, options in (("jsonl", {}), ("parquet", {}), ("csv", {"types": types})):
        job = getattr(rows.filter(lambda row: 1 / row["n"]), f"write_{name}")(tmp_path / name)
        result = job.run(max_bad_records=3, **how)
        found = getattr(mr, f"read_{name}")(tmp_path / name, **options).collect(local=True)
        assert [(row["n"], row.get("s") or None, row.get("more")) for row in found] == expected
        skipped = [(Path(skip.source).name, skip.position) for skip in result.skipped]
        assert sorted(skipped) == [
            ("a.jsonl", "line 2"),
            ("a.jsonl", "line 3"),
            ("b.csv", "line 3"),
        ]
    with pytest.raises(mr.InputError, match="2 of 6 records are bad"):
        rows.collect(max_bad_records=0.3, **how)


def test_a_task_has_the_phase_of_its_branch(tmp_path, how):
    source = mr.from_items([1, 2], 1).union(mr.from_items([3, 3, 4], 1).distinct(partitions=1))
    result = source.map(lambda _: mr.context().phase).write_text(tmp_path / "out").run(**how)
    assert [Path(file).read_text() for file in result.files] == ["map\n" * 2, "reduce\n" * 2]
    won = sorted((a.task, a.phase) for a in result.attempts if (a.stage, a.outcome) == (1, "won"))
    assert won == [(0, "map"), (1, "reduce")]


def test_an_aggregate_reads_only_its_columns_of_each_branch(tmp_path):
    pq.write_table(
        pa.table({"n": [1], "wide": [random.Random(0).randbytes(99_999)]}), tmp_path / "a"
    )
    damaged = bytearray((tmp_path / "a").read_bytes())
    wide = pq.read_metadata(tmp_path / "a").row_group(0).column(1).dictionary_page_offset
    damaged[wide : wide + 50] = bytes(50)
    (tmp_path / "a").write_bytes(damaged)
    both = mr.read_parquet(tmp_path / "a").union(mr.read_parquet(tmp_path / "a"))
    assert both.aggregate([], n=("n", mr.sum)).collect(local=True) == [{"n": 2}]
    with pytest.raises(mr.InputError):
        both.collect(local=True, max_attempts=1)


def test_templates_reach_every_branch(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    both = mr.read_text("{dir}/a").union(mr.read_text("{dir}/b").map(partial(add, "{word}")))
    fill = partial(str.format, dir=tmp_path, word="and ")
    rewriter = JobRewriter(
        lambda found: found._replace(paths=tuple(map(fill, found.paths))),
        lambda _, value: fill(value),
    )
    rewriter.job(both.write_text("{dir}/out")).run(local=True)
    assert mr.read_text(tmp_path / "out").collect(local=True) == ["a", "and b"]


def test_the_same_splits_in_other_branches_are_another_job(tmp_path):
    paths = [tmp_path / name for name in "abc"]
    for path in paths:
        path.write_text(path.name)
    for cut, expected in ((1, ["a", "B", "C"]), (2, ["a", "b", "C"])):
        first, second = (mr.read_text(some, split_size=1) for some in (paths[:cut], paths[cut:]))
        job = first.union(second.map(str.upper)).write_text(tmp_path / "out", mode="overwrite")
        job.run(local=True, job_id="same")
        assert mr.read_text(tmp_path / "out").collect(local=True) == expected


@pytest.mark.parametrize(
    "verb",
    [
        lambda rows: rows.map(lambda row: (row["k"], [row["v"]])).reduce_by_key(add, 4),
        lambda rows: rows.aggregate("k", total=("v", mr.sum), partitions=4),
        lambda rows: rows.distinct("k", 4),
        lambda rows: rows.sort("k", partitions=4),
        lambda rows: rows.cogroup(rows.limit(9), "k", partitions=4),
        lambda rows: rows.join(
            rows.limit(9), "k", how="outer", partitions=4, merge=True, suffix="2"
        ),
    ],
)
def test_a_reducer_reads_the_range_of_partitions_that_the_master_gives_it(monkeypatch, verb):
    def all_in_the_first_task(need, task, real=Need.range_for):
        read = real(need, task)
        merged = (0, 0 if task.index else 4)
        return replace(read, partitions=merged) if need.kind == "shuffle" else read

    data = verb(mr.from_items([{"k": n % 17, "v": n} for n in range(60)], 3))
    expected = data.collect(local=True)
    monkeypatch.setattr(Need, "range_for", all_in_the_first_task)
    first, *others = data.map_partitions(lambda records: [list(records)]).collect(local=True)
    assert (sorted(first, key=repr), others) == (sorted(expected, key=repr), [[]] * 3)
