"""``from_arrow``, ``to_arrow`` and ``to_pandas``."""

import datetime as dt
from decimal import Decimal
from uuid import UUID

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mr_dag as mr
from tests.operators.sequential import Suit
from tests.operators.typed_rows import ROW_CLASSES

MOMENT = dt.datetime(2024, 1, 2, 3, tzinfo=dt.UTC)
COLUMNS = {
    "small": (-3, pa.int8()),
    "huge": (2**64 - 1, pa.uint64()),
    "float": (0.5, pa.float32()),
    "flag": (True, pa.bool_()),
    "large": ("é", pa.large_string()),
    "view": ("longer than twelve bytes", pa.string_view()),
    "category": ("a", pa.dictionary(pa.int8(), pa.string())),
    "money": (Decimal("1.50"), pa.decimal128(7, 2)),
    "day": (MOMENT.date(), pa.date32()),
    "seconds": (MOMENT, pa.timestamp("s", "Asia/Tokyo")),
    "nanos": (MOMENT.replace(tzinfo=None), pa.timestamp("ns")),
    "time": (MOMENT.time(), pa.time32("ms")),
    "span": (dt.timedelta(1), pa.duration("s")),
    "id": (UUID(int=5), pa.uuid()),
    "vector": ([1.0, 2.0], pa.list_(pa.float32(), 2)),
    "nested": ({"a": [1, None]}, pa.struct({"a": pa.large_list(pa.int16())})),
    "map": ([("a", 1)], pa.map_(pa.string(), pa.int32())),
    "nothing": (None, pa.int16()),
}
TABLE = pa.table(
    {"n": pa.array(range(5), pa.int32())}
    | {name: pa.array([None, None, *[value] * 3], kind) for name, (value, kind) in COLUMNS.items()}
)


@pytest.mark.parametrize(
    "steps",
    [
        lambda rows: rows,
        lambda rows: rows.distinct().sort("n"),
        lambda rows: rows.map(dict),
        lambda rows: rows.map(dict).sort("n"),
        lambda rows: rows.join(rows.aggregate("n"), "n", merge=True).sort("n"),
    ],
    ids=["alone", "shuffled", "through Python", "through Python and shuffled", "joined"],
)
@pytest.mark.parametrize("splits", [1, 7])
def test_types_are_kept(steps, splits):
    found = steps(mr.from_arrow(TABLE, splits)).to_arrow(local=True)
    assert found.schema == TABLE.schema
    assert found.to_pylist() == TABLE.to_pylist()


def test_on_a_cluster_and_from_parquet(client, tmp_path):
    mr.from_arrow(TABLE).write_parquet(tmp_path / "out").run(client)
    stored = pq.read_table(tmp_path / "out")
    assert stored.to_pylist() == TABLE.to_pylist()
    found = mr.read_parquet(tmp_path / "out").sort("n").to_arrow(client)
    assert (found.schema, found.to_pylist()) == (stored.schema, stored.to_pylist())


def test_the_types_of_map_batches_are_kept():
    chosen = TABLE.select(["small", "money", "seconds", "nanos", "vector"])
    assert mr.from_items(["a"]).map_batches(lambda _: chosen).to_arrow(local=True) == chosen


def test_no_rows_have_the_columns_of_the_source():
    assert mr.from_arrow(TABLE[:0]).to_arrow(local=True).schema == TABLE.schema
    none = mr.from_arrow(TABLE).filter(lambda _: False)
    assert list(none.to_pandas(local=True).columns) == TABLE.column_names
    assert mr.from_items([]).to_pandas(local=True).shape == (0, 0)


@pytest.mark.parametrize("splits", [1, 5])
def test_python_rows_get_one_schema(splits):
    rows = [kind(id=n, key=Suit.CLUBS) for n, kind in enumerate(ROW_CLASSES)]
    rows.append({"id": 0.5, "more": Decimal("1.5")})
    table = mr.from_items(rows, splits).to_arrow(local=True)
    assert table.schema.types == [pa.float64(), pa.string(), pa.null(), pa.decimal128(38, 1)]
    assert table.to_pylist()[3] == {"id": 3.0, "key": "clubs", "value": None, "more": None}
    with pytest.raises(mr.OutputError, match="the column 'id'"):
        mr.from_items([*rows, {"id": "x"}], splits).to_arrow(local=True)


def test_pairs_and_a_declared_schema():
    pairs = mr.from_items([("a", 1)])
    assert pairs.to_arrow(local=True).to_pylist() == [{"key": "a", "value": 1}]
    schema = pa.schema({"word": pa.string(), "n": pa.int8()})
    for rows in (pairs, pairs.limit(0), mr.from_arrow({"n": [1]})):
        assert rows.to_arrow(local=True, schema=schema).schema == schema
    with pytest.raises(mr.OutputError, match="not the str 'a'"):
        mr.from_items(["a"]).to_arrow(local=True)


def test_a_pandas_frame_comes_back_as_it_was():
    frame = pd.DataFrame(
        {
            "int": [1, 2, 3],
            "nullable": pd.array([2**63 + 1, None, 0], "UInt64"),
            "flag": pd.array([True, None, False]),
            "text": ["a", None, "c"],
            "category": pd.Categorical(["x", "y", "x"]),
            "time": pd.to_datetime([1, 2, None], unit="ns", utc=True),
            "id": [UUID(int=1), None, UUID(int=2)],
        }
    )
    pd.testing.assert_frame_equal(mr.from_arrow(frame, 2).to_pandas(local=True), frame)


def test_a_list_of_uuids_reaches_pandas():
    rows = [{"ids": [UUID(int=1), None]}, {"ids": None}, {"ids": []}]
    assert mr.from_items(rows, 3).to_pandas(local=True).to_dict("records") == rows


def test_only_a_named_index_becomes_a_column():
    frame = pd.DataFrame({"k": ["a", "b"], "v": [1, 2]}, index=[7, 3])
    for each in (frame, frame.set_index("k"), frame.set_index("k", drop=False)):
        assert mr.from_arrow(each).collect(local=True) == frame.to_dict("records")


def test_polars_duckdb_and_a_stream_that_can_be_read_once():
    frame = pl.DataFrame({"n": [1, None], "text": ["a", "b"], "lists": [["x"], []]})
    assert pl.from_arrow(mr.from_arrow(frame).to_arrow(local=True)).equals(frame)
    assert mr.from_arrow(duckdb.sql("SELECT 1 AS n")).collect(local=True) == [{"n": 1}]
    rows = mr.from_arrow(TABLE.to_reader(2))
    assert [rows.count(local=True) for _ in range(2)] == [5, 5]


def test_a_split_carries_only_its_own_rows(tmp_path):
    frame = pl.DataFrame({"text": [f"{n:100}" for n in range(2000)]})
    frame = frame.with_columns(category=pl.col("text").cast(pl.Categorical))
    result = mr.from_arrow(frame, 10).write_jsonl(tmp_path / "out").run(local=True)
    assert 400_000 < result.counters["mr.input.bytes"] < 450_000


def test_an_error_names_its_row_and_can_be_replayed():
    rows = mr.from_arrow({"n": [4, 3, 2, 0]}, 2).map(lambda row: {"n": 1 / row["n"]})
    with pytest.raises(mr.UserCodeError, match="from_arrow, row 3") as caught:
        rows.to_arrow(local=True)
    with pytest.raises(mr.UserCodeError, match="ZeroDivisionError"):
        rows.replay(caught.value.record)
    assert len(rows.to_arrow(local=True, max_bad_records=1)) == 3
    assert "from_arrow(4 rows)" in rows.explain()
    mr.from_arrow(TABLE).aggregate("flag", n=mr.count).check()


def test_other_data_makes_another_job(tmp_path):
    for n in (1, 2):
        job = mr.from_arrow({"n": [n]}).write_parquet(tmp_path / "out", mode="overwrite")
        job.run(local=True, job_id="same")
        assert pq.read_table(tmp_path / "out").to_pylist() == [{"n": n}]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([{"n": 1}], "from_items"),
        (pl.LazyFrame({"n": [1]}), "not a LazyFrame"),
        (pl.Series([1]), "named columns"),
        (pd.DataFrame({"n": [1, "a"]}), "column n"),
        (pa.table([[1], [2]], ["n", "n"]), "none twice"),
        (pa.table({}), "named columns"),
    ],
)
def test_wrong_data_is_refused_at_once(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mr.from_arrow(data)
