"""A job that decodes only the fields that it reads gives what a full read gives."""

import csv
import json
from pathlib import Path
from unittest import mock

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import orc

import mr_dag as mr
from mr_dag.operators import source_sink
from mr_dag.plan import fields
from tests.shipping.test_field_reads import BODIES, ESCAPES, NAMED, made
from tests.tables.lakes import Delta, Iceberg

KINDS = "jsonl", "csv", "parquet", "orc", "avro"


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """For each format, two files in partition folders. The second lacks the column ``c``."""
    root = tmp_path_factory.mktemp("tables")
    for kind in KINDS:
        for day in (1, 2):
            rows = [
                {"a": n % 5, "b": f"b{n % 3}", "c": f"c{n}", "secret": "s" * 300}
                for n in range(40 // day**3)
            ]
            table = pa.Table.from_pylist(rows).drop_columns(["c"] * (day - 1))
            path = root / kind / f"day={day}" / f"part.{kind}"
            path.parent.mkdir(parents=True)
            if kind == "parquet":
                pq.write_table(table, path)
            elif kind == "orc":
                orc.write_table(table, path)
            elif kind == "avro":
                columns = [
                    {"name": name, "type": ["long", "string"]} for name in table.column_names
                ]
                with path.open("wb") as file:
                    fastavro.writer(
                        file, {"type": "record", "name": "row", "fields": columns}, rows
                    )
            elif kind == "csv":
                with path.open("w") as file:
                    csv.writer(file).writerows(
                        [table.column_names, *zip(*table.to_pydict().values(), strict=True)]
                    )
            else:
                path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))

    def read(kind, **options):
        options |= {"types": {"a": int}} if kind == "csv" else {}
        return getattr(mr, f"read_{kind}")(root / kind, **options)

    return read


def outcome(data, folder, **options):
    try:
        job = data.map(repr).write_text(folder / "out", mode="overwrite")
        result = job.run(**{"local": True} | options, max_attempts=1, progress=False)
    except mr.Error as error:
        return str(error), error.record
    counters = {name: n for name, n in result.counters.items() if not name.endswith("bytes")}
    return [Path(file).read_text() for file in result.files], counters, result.skipped


def assert_same(data, folder, **options):
    found = outcome(data, folder, **options)
    with mock.patch.object(fields.Demand, "selection", lambda self: None):
        assert found == outcome(data, folder, **options)
    return found


def shown(data):
    lines = map(str.strip, data.explain().splitlines())
    return [line.removeprefix("fields: ") for line in lines if line.startswith("fields: ")]


def used(row):
    mr.Counter("rows").add()
    return 6 // row["a"], row.get("c", "none"), row["day"]


def unpacked(pair):
    left, right = pair
    return left["day"], right["b"] if right else None


LATE = "; or all, with max_bad_records"
JOBS = {
    "map": (lambda t: t().map(used), ["'a', 'c', 'day'"]),
    "folder alone": (lambda t: t().map(lambda r: r["day"]), ["'day'"]),
    "absent": (lambda t: t().map(lambda r: r["c"]), ["'c'"]),
    "chain": (
        lambda t: t().filter(lambda r: r["a"]).map(lambda r: {"x": r["b"]}).sort("x"),
        ["'a', 'b'"],
    ),
    "mapper": (lambda t: t().map_reduce(lambda r: [(r["b"], r["a"])], mr.sum), ["'a', 'b'"]),
    "aggregate": (lambda t: t().aggregate("b", n=("a", mr.sum)), ["'a', 'b'"]),
    "no such column": (lambda t: t().aggregate("typo"), ["'typo'"]),
    "no such key": (lambda t: t().sort("typo").map(used), [f"'a', 'c', 'day', 'typo'{LATE}"]),
    "count": (lambda t: t().aggregate([], n=mr.count), ["none"]),
    "empty rows": (
        lambda t: (
            t().sample(0.5).join(t().limit(2), lambda r: 1, merge=True, suffix="2").map(lambda r: 1)
        ),
        [f"none{LATE}"] * 2,
    ),
    "union": (
        lambda t: t().union(t().filter(lambda r: r["a"])).map(lambda r: 1 / len(r["b"][:-2])),
        ["'b'", "'a', 'b'"],
    ),
    "shuffles": (
        lambda t: t().distinct("b").sort(lambda r: r["a"]).limit(2).shuffle().map(used),
        [f"'a', 'b', 'c', 'day'{LATE}"],
    ),
    "pairs": (
        lambda t: t().join(t().filter(lambda r: r["a"] < 2), "a", how="left").map(unpacked),
        [f"'a', 'day'{LATE}", f"'a', 'b'{LATE}"],
    ),
    "one side whole": (
        lambda t: t().join(t(), "a", broadcast=True).map(lambda p: (p[0]["b"], p[1])),
        [f"'a', 'b'{LATE}", "all, since map(<lambda>) may use the whole record"],
    ),
    "from the end": (
        lambda t: t().join(t(), "a").map(lambda p: p[-1]["b"]),
        ["all, since map(<lambda>) may use the whole record"] * 2,
    ),
    "merged": (
        lambda t: t().join(t(), "a", merge=True, suffix="2").aggregate("b2", n=("day", mr.sum)),
        [f"'a', 'b', 'b2', 'day'{LATE}"] * 2,
    ),
    "key read on one side": (
        lambda t: (
            t()
            .join(t().filter(lambda r: r["a"]), ["a", "b"], how="left")
            .map(lambda p: (p[0]["a"], p[1]["b"] if p[1] else None))
        ),
        [f"'a', 'b'{LATE}"] * 2,
    ),
    "unread key": (
        lambda t: (
            t()
            .filter(lambda r: r["a"])
            .join(t().filter(lambda r: r["a"] < 2), "a", how="outer", merge=True, suffix="2")
            .map(lambda r: (r["b"], r["b2"]))
        ),
        [f"'a', 'b', 'b2'{LATE}"] * 2,
    ),
    "semi": (
        lambda t: t().join(t(), "b", how="semi").map(used),
        [f"'a', 'b', 'c', 'day'{LATE}", f"'b'{LATE}"],
    ),
    "shared": (
        lambda t: (rows := t()).map(used).join(rows.map(lambda r: [r["b"]]), len, how="anti"),
        [f"'a', 'b', 'c', 'day'{LATE}"],
    ),
    "slow": (lambda t: t().map(used, concurrency=2), [f"'a', 'c', 'day'{LATE}"]),
    "whole": (
        lambda t: t().filter(lambda r: r["a"]).distinct().map(used),
        ["all, since distinct() may use the whole record"],
    ),
    "keyed": (lambda t: t(keyed=True).map(lambda p: p[1]["a"]), []),
    "columns": (lambda t: t(columns=["day", "b"]).map(lambda r: (r["b"], "a" in r)), ["'a', 'b'"]),
}


@pytest.mark.parametrize(
    "kind", [*KINDS[:3], *(pytest.param(k, marks=pytest.mark.slow) for k in KINDS[3:])]
)
@pytest.mark.parametrize("name", JOBS)
def test_jobs_give_what_a_full_read_gives(name, kind, tables, tmp_path):
    build, expected = JOBS[name]
    data = build(lambda **options: tables(kind, **options))
    assert shown(data) == expected
    if isinstance(assert_same(data, tmp_path)[0], str):
        assert_same(data, tmp_path, max_bad_records=1000)


@settings(max_examples=40)
@given(
    st.sampled_from(KINDS),
    st.sampled_from(BODIES[:1] + BODIES[3:-1]),
    st.sampled_from([*NAMED] * 4 + ESCAPES),
)
def test_generated_functions_give_what_a_full_read_gives(tables, tmp_path_factory, kind, body, use):
    data = tables(kind).map(made(body, use))
    assert_same(data, tmp_path_factory.mktemp("out"), max_bad_records=1000)


def assert_left_out(source, tmp_path):
    """Shown by what crosses a shuffle."""
    data = source.sort("a", partitions=1).map(lambda row: row["b"])
    sizes = [
        data.write_text(tmp_path / str(bad))
        .run(local=True, max_bad_records=bad)
        .counters["mr.map.output_bytes"]
        for bad in (0, 1)
    ]
    assert sizes[0] < 45 * 300 < sizes[1]


@pytest.mark.parametrize("kind", KINDS)
def test_unread_fields_are_left_out(kind, tables, tmp_path):
    assert_left_out(tables(kind), tmp_path)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_tables_are_read_by_field_too(kind, tables, tmp_path):
    rows = tables("jsonl", columns=["a", "b", "c", "secret", "day"]).collect(local=True)
    lake = {"delta": Delta, "iceberg": Iceberg}[kind](tmp_path)
    lake.create(pa.Table.from_pylist(rows), ["day"])
    for name in ("map", "aggregate", "count", "merged"):
        build, expected = JOBS[name]
        assert shown(build(lake.read)) == expected
        assert_same(build(lake.read), tmp_path)
    assert len(assert_same(lake.read().map(used), tmp_path, max_bad_records=9)[2]) == 9
    assert sum(lake.read().map(lambda row: row["day"]).collect(local=True)) == 40 + 2 * 5
    assert_left_out(lake.read(), tmp_path)


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_a_join_shuffles_an_unread_key_once(kind, tables, tmp_path):
    def shuffled(function, **options):
        pairs = tables(kind).join(tables(kind), "secret").map(function)
        job = pairs.write_text(tmp_path / "out", mode="overwrite")
        return job.run(local=True, **options).counters["mr.shuffle.bytes"]

    twice = shuffled(lambda pair: pair[0]["secret"] == pair[1]["secret"])
    assert shuffled(lambda pair: pair[0]["a"]) < twice - 2 * 45 * 250
    assert shuffled(lambda pair: pair[0]["a"], max_bad_records=1) > twice


def test_a_skipped_record_is_whole_on_a_cluster(tables, tmp_path, client):
    job = tables("parquet").map(used).write_text(tmp_path / "out")
    result = job.run(client, max_bad_records=9)
    assert len(result.skipped) == 9
    assert all("'secret': 'sss" in skipped.record for skipped in result.skipped)
    assert result.counters["rows"] == 45 - 9


def test_a_replay_has_the_whole_row(tables):
    data = tables("jsonl").map(used)
    with pytest.raises(mr.UserCodeError) as raised:
        data.collect(local=True, max_attempts=1)
    with pytest.raises(mr.UserCodeError) as replayed:
        data.replay(raised.value.record)
    traceback = replayed.value.__cause__.__traceback__
    while traceback.tb_next:
        traceback = traceback.tb_next
    assert "secret" in traceback.tb_frame.f_locals["row"]


def test_another_version_of_an_installed_function_gets_all_fields(tables):
    def installed(row):
        return row.get("a")

    def upgraded(row):
        return row.get("b")

    def on_the_worker(function):
        installed.__code__ = upgraded.__code__
        return fields.reads_of(function)

    installed.__code__ = installed.__code__.replace(co_filename="/lib/site-packages/etl.py")
    with mock.patch.object(source_sink, "reads_of", on_the_worker):
        assert tables("jsonl").map(installed).take(1, local=True) == ["b0"]


ODD_JSON = [
    *(
        b'"\xff"',
        b'"\xed\xa0\x80"',
        b'{"\xff":1}',
        b'"\\ud800"',
        b'"\\x"',
        b'"\x01"',
        b'"\xc3\xa9"',
    ),
    *(b"01", b"1.", b"-", b"1e999", b"NaN", b"9" * 4300, b"9" * 4301, b"[1,]", b"tru", b"1}{"),
    *(b'1,"a":7', b'1,"\\u0061":5', b'1,"\\u00e9":2', b"[" * 5000 + b"]" * 5000, b"1\r"),
]


@pytest.mark.parametrize("options", [{}, {"errors": "replace"}, {"encoding": "latin-1"}])
@pytest.mark.parametrize("function", [lambda r: r["a"], lambda r: r.get("é"), lambda r: 1])
def test_a_fault_in_an_unread_json_field_is_still_a_bad_record(function, options, tmp_path):
    (tmp_path / "in").mkdir()
    for number, odd in enumerate(ODD_JSON):
        (tmp_path / "in" / f"{number}.jsonl").write_bytes(b'{"a":1}\n\n{"a":2,"z":%b}\n' % odd)
    data = mr.read_jsonl(tmp_path / "in", **options).map(function)
    assert len(assert_same(data, tmp_path, max_bad_records=99)[2]) > 8


def test_a_fault_in_an_unread_csv_column_is_still_a_bad_record(tmp_path):
    good = b"1,2,three\n" * 1000
    (tmp_path / "in.csv").write_bytes(good.join([b"a,b,c\n", b"1,x,3\n", b"1,2\n", b"1,2,\xff\n"]))
    data = mr.read_csv(tmp_path / "in.csv", types={"b": int}, split_size=5000).map(lambda r: r["a"])
    assert len(assert_same(data, tmp_path, max_bad_records=3)[2]) == 3


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_columns_gives_just_those_in_order(kind, tables):
    data = tables(kind, columns=["day", "b", "a"])
    expected = [
        [(name, row[name]) for name in ("day", "b", "a")]
        for row in tables(kind).collect(local=True)
    ]
    for form in (data, data.map_batches(lambda batch: batch)):
        assert [list(row.items()) for row in form.collect(local=True)] == expected
    assert tables(kind, columns="b", keyed=True).take(1, local=True)[0][1] == {"b": "b0"}
    with pytest.raises(TypeError, match="each a str"):
        tables(kind, columns=[0])


def test_columns_that_the_input_lacks(tables, tmp_path):
    assert tables("jsonl", columns=["c"]).collect(local=True)[-1] == {"c": None}
    with pytest.raises(mr.InputError, match="names the column 'c', but the header has 'a', 'b'"):
        tables("csv", columns=["c"]).collect(local=True)
    (tmp_path / "in.jsonl").write_text('\n[1]\n{"a":1,"b":2}\nnull\n{"a":0}\n')
    data = mr.read_jsonl(tmp_path / "in.jsonl", columns=["a"]).map(lambda row: 1 / row["a"])
    parts, _, skipped = outcome(data, tmp_path, max_bad_records=3)
    assert parts == ["1.0\n"]
    assert [each.position for each in skipped] == ["line 2", "line 4", "line 5"]
