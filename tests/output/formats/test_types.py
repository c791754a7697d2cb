"""Types survive from a Parquet source to the sink, and through partition folders."""

import json
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr
from mr_dag.output.formats import csv
from mr_dag.output.formats.base import SourceColumns
from mr_dag.output.formats.parquet.format import ParquetFormat, ParquetLayout
from mr_dag.output.formats.part_schemas import common, is_narrow

COLUMNS = {
    "id": (pa.int32(), [1, 2, 3, 4]),
    "small": (pa.int8(), [None, None, -128, 127]),
    "ratio": (pa.float32(), [0.1, None, 2.5, -1e30]),
    "price": (pa.decimal128(10, 2), [Decimal("1.50"), None, Decimal("99999999.99"), Decimal(0)]),
    "hash": (pa.uint64(), [1, 2, 2**64 - 1, None]),
    "tags": (pa.map_(pa.string(), pa.int16()), [[], None, [("a", 1), ("b", None)], [("c", 2)]]),
    "at": (pa.timestamp("ms", "America/New_York"), [0, None, 1_636_264_800_001, 5]),
    "clock": (pa.time32("ms"), [time(1, 2), None, None, time(3)]),
    "digest": (pa.binary(2), [b"ab", None, b"cd", b"ef"]),
    "never": (pa.int16(), [None] * 4),
    "deep": (
        pa.list_(pa.struct({"x": pa.float32(), "m": pa.map_(pa.int32(), pa.string())})),
        [[], [None], [{"x": 0.5, "m": [(1, "a")]}], [{"x": None, "m": None}]],
    ),
}
TABLE = pa.table({name: pa.array(values, kind) for name, (kind, values) in COLUMNS.items()})
Point = namedtuple("Point", "x y")


@dataclass
class Trip:
    start: Point


@pytest.fixture
def source(tmp_path):
    pq.write_table(TABLE, tmp_path / "source", row_group_size=1)
    return tmp_path / "source"


def written(dataset, out, **options):
    """The table that a job writes, whose parts must all have one schema."""
    files = dataset.write_parquet(out, **options).run(local=True).files
    return pa.concat_tables(map(pq.read_table, files))


STEPS = {
    "copy": lambda rows: rows,
    "filter": lambda rows: rows.filter(bool),
    "map": lambda rows: rows.map(dict),
    "sort": lambda rows: rows.filter(bool).sort("id", partitions=2),
    "join": lambda rows: rows.join(rows, on="id").map(lambda pair: pair[0] | pair[1]),
    "broadcast": lambda rows: rows.join(rows, on="id", broadcast=True).map(lambda pair: pair[1]),
}


@pytest.mark.parametrize("split_size", [None, 3000])
@pytest.mark.parametrize("steps", STEPS)
def test_columns_keep_their_sources_types(tmp_path, source, steps, split_size):
    rows = STEPS[steps](mr.read_parquet(source, split_size=split_size))
    assert written(rows, tmp_path / "out").sort_by("id").equals(TABLE)


@pytest.mark.parametrize(
    "steps",
    [
        lambda rows: rows.map_reduce(lambda row: [(row["id"], row)], lambda _, rows: list(rows)),
        lambda rows: rows.map_batches(lambda batch: batch).filter(bool),
    ],
)
def test_a_map_stays_a_map_where_other_types_are_inferred(tmp_path, source, steps):
    table = written(steps(mr.read_parquet(source, ["id", "tags"])), tmp_path / "out")
    assert table.sort_by("id")["tags"].equals(TABLE["tags"])


def test_both_sides_of_a_join_keep_their_types(tmp_path, source):
    rows = mr.read_parquet(source)
    table = written(rows.join(rows, on="id"), tmp_path / "out")
    assert table.schema.types == [pa.struct(TABLE.schema)] * 2


def test_a_column_of_nulls_costs_no_rewrite(tmp_path, source, monkeypatch):
    monkeypatch.delattr(ParquetLayout, "conform")
    rows = mr.read_parquet(source, split_size=3000).filter(lambda row: row["id"] > 1)
    assert written(rows, tmp_path / "out").equals(TABLE[1:])


@pytest.mark.parametrize("split_size", [None, 3000])
def test_values_that_outgrow_their_type_widen_it(tmp_path, source, split_size):
    def grow(row):
        last = row["id"] == 4
        changes = {"id": 2**40, "ratio": 0.1, "price": Decimal("0.125"), "never": "text"}
        return row | changes if last else row

    table = written(mr.read_parquet(source, split_size=split_size).map(grow), tmp_path / "out")
    assert table.to_pylist() == list(map(grow, TABLE.to_pylist()))
    types = table.select(["id", "ratio", "price", "never", "small"]).schema.types
    assert types == [pa.int64(), pa.float64(), pa.decimal128(38, 3), pa.string(), pa.int8()]


MOMENT = datetime(2020, 1, 2, tzinfo=UTC)
CHOICES = [
    (pa.int32(), [1, 2**40, 0.5]),
    (pa.uint64(), [1, -1]),
    (pa.uint64(), [1, 2**63]),
    (pa.float32(), [0.5, 0.1, 1]),
    (pa.decimal128(4, 2), [Decimal(1), Decimal("1.500"), Decimal("1234.5"), Decimal("1.25"), 0]),
    (pa.timestamp("ms", "Europe/Zurich"), [MOMENT, MOMENT + timedelta.resolution]),
    (pa.time32("ms"), [time(1), time(1, microsecond=1)]),
    (pa.binary(1), [b"a", b"ab"]),
    (pa.map_(pa.string(), pa.int8()), [[], {}, [("a", 1)], {"b": 300}, [("c", None)]]),
    (pa.list_(pa.int8()), [[], [None], [1], [300], [0.5]]),
    (pa.struct({"a": pa.int8()}), [{}, {"a": None}, {"a": 1}, {"b": 1}]),
]


@settings(max_examples=300)
@given(st.data())
def test_the_schema_does_not_depend_on_how_rows_are_split(data):
    kind, choices = data.draw(st.sampled_from(CHOICES))
    parts = data.draw(st.lists(st.lists(st.sampled_from([None, *choices]), max_size=2), min_size=2))

    def layout(values):
        encoder = ParquetFormat().encoder(())
        encoder.expect(SourceColumns(pa.schema({"v": kind}), unchanged=False))
        if values:
            encoder.encode([encoder.capture({"v": value}) for value in values])
        return encoder.layout(None)

    whole = layout([value for part in parts for value in part])
    assert common(map(layout, parts)).arrow() == whole.arrow()
    assert not is_narrow(whole, common([whole]))


@pytest.mark.parametrize("pushed", [None, [("id", ">", 9)]])
def test_a_source_filtered_to_no_rows_keeps_its_columns(tmp_path, source, pushed):
    none = mr.read_parquet(source, filters=pushed).filter(lambda row: False).sort("id")
    assert written(none, tmp_path / "out").equals(TABLE[:0])
    (file,) = none.write_csv(tmp_path / "csv").run(local=True).files
    assert Path(file).read_text().strip() == ",".join(COLUMNS)


def test_output_with_no_rows_and_no_known_columns_opens(tmp_path):
    mr.from_items([]).write_parquet(tmp_path).run(local=True)
    assert duckdb.sql(f"select count(*) from '{tmp_path}/*.parquet'").fetchall() == [(0,)]
    assert mr.read_parquet(tmp_path, ["any"]).collect(local=True) == []


def test_json_lines_output_has_no_empty_part(tmp_path):
    rows = mr.from_items([{"n": 0}, {"n": 1}, {"n": 0}], splits=3).filter(lambda row: row["n"])
    assert len(rows.write_jsonl(tmp_path).run(local=True).files) == 1
    assert ds.dataset(tmp_path, format="json").to_table().to_pylist() == [{"n": 1}]


KEYS = {
    "flag": False,
    "zip": "10115",
    "day": date(2026, 3, 2),
    "n": -7,
    "x": 0.5,
    "price": Decimal("1.50"),
    "at": datetime(2026, 3, 2, 1, 2, 3),
    "instant": MOMENT,
    "uuid": UUID(int=5),
    "city": "Zürich",
}


@pytest.mark.parametrize("as_arrow", [False, True])
def test_partition_columns_come_back_with_their_types(tmp_path, as_arrow):
    rows = [{"v": 1} | KEYS, {"v": 2} | dict.fromkeys(KEYS)]
    dataset = mr.from_items(rows, splits=2)
    if as_arrow:
        dataset = mr.from_items(["any"]).map_batches(lambda _: pa.Table.from_pylist(rows))
    dataset.write_parquet(tmp_path, partition_by=list(KEYS)).run(local=True)
    for manifest in tmp_path.glob("_*"):
        manifest.unlink()
    found = sorted(mr.read_parquet(tmp_path).collect(local=True), key=lambda row: row["v"])
    assert found == rows
    assert list(map(type, found[0].values())) == list(map(type, rows[0].values()))


def night(table, *rows, format="parquet", **options):
    write = getattr(mr.from_items(rows), f"write_{format}")
    write(table, partition_by="day", mode="overwrite_partitions", **options).run(local=True)


def test_partitions_without_recorded_types_take_those_of_the_table(tmp_path):
    night(tmp_path, {"day": date(2026, 1, 15), "n": 15})
    for n in {*range(1, 31)} - {15}:
        pq.write_to_dataset(pa.table({"day": [date(2026, 1, n)], "n": [n]}), tmp_path, ["day"])
    rows = mr.read_parquet(tmp_path).collect(local=True)
    assert len(rows) == 30 and all(row["day"] == date(2026, 1, row["n"]) for row in rows)


def test_a_partition_column_has_one_type(tmp_path):
    with pytest.raises(mr.OutputError, match=r"'day' is (int|str) in some .* and (int|str)"):
        night(tmp_path, {"day": 1, "n": 1}, {"day": "1", "n": 2})
    night(tmp_path, {"day": date.min, "n": 1})
    with pytest.raises(mr.OutputError, match=r"'day' is date in some .* and str"):
        night(tmp_path, {"day": "today", "n": 1})


def test_a_column_of_none_takes_text_later_and_refuses_numbers(tmp_path):
    night(tmp_path, {"day": 1, "note": None, "deep": {"list": []}})
    with pytest.raises(mr.OutputError, match=r"'note' is string .* held only None.* int64"):
        night(tmp_path, {"day": 2, "note": 5})
    night(tmp_path, {"day": 2, "note": "late", "deep": {"list": ["x"]}})
    assert pq.read_table(tmp_path)["note"].to_pylist() == [None, "late"]
    found = duckdb.sql(f"select note, deep.list from '{tmp_path}/*/*.parquet' order by day")
    assert found.fetchall() == [(None, []), ("late", ["x"])]


@pytest.mark.parametrize(
    ("format", "declared"),
    [
        ("parquet", {"schema": pa.schema({"a": pa.int64(), "b": pa.int64()})}),
        ("csv", {"columns": ["day", "a", "b"]}),
    ],
)
def test_a_column_is_added_to_a_table_only_by_naming_it(tmp_path, format, declared):
    night(tmp_path, {"day": 1, "a": 1}, format=format)
    with pytest.raises(mr.OutputError, match=f"lack the column 'b'.*{min(declared)}="):
        night(tmp_path, {"day": 2, "a": 2, "b": 3}, format=format)
    night(tmp_path, {"day": 2, "a": 2, "b": 3}, format=format, **declared)
    night(tmp_path, {"day": 3, "a": 4, "b": 5}, format=format)
    rows = getattr(mr, f"read_{format}")(tmp_path).collect(local=True)
    assert [int(row.get("b", 0)) for row in rows] == [0, 3, 5]


@pytest.mark.parametrize(
    ("kind", "exact", "stored", "lossy"),
    [
        (pa.decimal128(5, 2), 0.1 + 0.2, Decimal("0.30"), 1.005),
        (pa.decimal128(5, 2), 999, Decimal(999), 1000),
        (pa.date32(), datetime(2020, 1, 2), date(2020, 1, 2), datetime(2020, 1, 2, 3)),
        (pa.float32(), 0.1, float(np.float32(0.1)), 1e300),
        (pa.bool_(), 1, True, 2),
    ],
)
def test_a_schema_drops_no_part_of_a_value(tmp_path, kind, exact, stored, lossy):
    schema = pa.schema({"v": pa.list_(kind)})
    table = written(mr.from_items([{"v": [exact]}]), tmp_path / "a", schema=schema)
    assert table.to_pylist() == [{"v": [stored]}]
    with pytest.raises(mr.OutputError, match=r"'v\[\]' does not fit"):
        written(mr.from_items([{"v": [exact, lossy]}]), tmp_path / "b", schema=schema)


def test_a_null_struct_may_have_fields_that_forbid_nulls(tmp_path):
    schema = pa.schema({"s": pa.struct([pa.field("a", pa.int8(), nullable=False)])})
    rows = [{"s": None}, {"s": {"a": 1}}, {"s": None}]
    assert written(mr.from_items(rows, 2), tmp_path / "a", schema=schema).to_pylist() == rows
    with pytest.raises(mr.OutputError, match=r"'s\.a' has nulls"):
        written(mr.from_items([{"s": {"a": None}}]), tmp_path / "b", schema=schema)


@pytest.mark.parametrize("format", ["csv", "jsonl", "text", "parquet"])
@pytest.mark.parametrize("missing", [pd.NA, pd.NaT])
def test_the_missing_values_of_pandas_are_none(tmp_path, format, missing):
    def files(name, value):
        rows = mr.from_items([{"k": value, "a": value, "n": 1}, {"k": value, "a": 2, "n": 3}], 1)
        job = getattr(rows, f"write_{format}")(tmp_path / name, partition_by="k")
        return [(Path(f).parent.name, Path(f).read_bytes()) for f in job.run(local=True).files]

    assert files("pandas", missing) == files("python", None)


def test_a_named_tuple_keeps_its_names(tmp_path):
    point, named = Point(1, None), {"x": 1, "y": None}
    records = [point, ("k", point), [point], {"p": point}, Trip(point), (Point(1, float("inf")),)]
    (file,) = mr.from_items(records, 1).write_jsonl(tmp_path / "a").run(local=True).files
    expected = [named, ["k", named], [named], {"p": named}, {"start": named}]
    expected.append([{"x": 1, "y": float("inf")}])
    assert list(map(json.loads, Path(file).read_text().splitlines())) == expected
    assert written(mr.from_items([{"p": point}]), tmp_path / "b").to_pylist() == [{"p": named}]


@pytest.mark.parametrize("format", ["csv", "text"])
@pytest.mark.parametrize("lazy", [lambda n: (n, map(str, [n])), lambda n: (n, (i for i in [n]))])
def test_work_that_was_never_run_is_not_printed(tmp_path, format, lazy):
    with pytest.raises(mr.OutputError, match="has not been run"):
        getattr(mr.from_items([1]).map(lazy), f"write_{format}")(tmp_path).run(local=True)


def test_csv_is_widened_a_few_bytes_at_a_time(tmp_path, monkeypatch):
    sizes, lines = [], csv._lines
    monkeypatch.setattr(csv, "_lines", lambda *a: sizes.append(len(d := lines(*a))) or d)
    rows = "a\r\n" + "".join("x" * (200_000 if n % 50 == 0 else 1) + "\r\n" for n in range(1000))
    (tmp_path / "narrow").write_bytes(rows.encode())
    with open(tmp_path / "narrow", "rb") as narrow, open(tmp_path / "wide", "wb") as wide:
        csv.CsvLayout(("a", "b"), ",", None).conform(narrow, wide)
    assert sum(sizes) > 4e6 and max(sizes) < 5e5


def test_a_table_that_holds_its_maps_as_lists_takes_a_new_partition(tmp_path):
    def write(rows):
        job = rows.write_parquet(tmp_path / "out", partition_by="day", mode="overwrite_partitions")
        job.run(local=True)

    write(mr.from_items([{"tags": [["a", "b"]], "day": 1}]))
    tags = pa.array([[("c", "d")], []], pa.map_(pa.string(), pa.string()))
    pq.write_table(pa.table({"tags": tags, "day": [2, 2]}), tmp_path / "in.parquet")
    write(mr.read_parquet(tmp_path / "in.parquet").filter(bool))
    assert pq.read_table(tmp_path / "out")["tags"].to_pylist() == [[["a", "b"]], [["c", "d"]], []]


def test_a_parquet_column_has_a_dictionary_only_if_its_values_repeat(tmp_path):
    table = pa.table({"id": range(50_000), "kind": [f"kind {n % 50}" for n in range(50_000)]})
    rows = mr.from_items([50_000]).flat_map(lambda _: table.to_pylist())
    (file,) = rows.write_parquet(tmp_path).run(local=True).files
    group = pq.read_metadata(file).row_group(0)
    assert [group.column(n).has_dictionary_page for n in range(2)] == [False, True]
    assert pq.read_table(file) == table
