"""Round trips with Spark, pyarrow and DuckDB, in both directions, in New York's time zone."""

import os
import shutil
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from unittest import mock

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import mr_dag as mr
from tests.output.driving import Place, write
from tests.output.folder.test_sharing import HERE, numbers
from tests.output.folder.test_sharing import table as table_at

ZONE = "America/New_York"
SCHEMA = pa.schema(
    {
        "id": pa.int32(),
        "ratio": pa.float32(),
        "price": pa.decimal128(10, 2),
        "instant": pa.timestamp("us", "UTC"),
        "wall": pa.timestamp("us"),
        "tags": pa.map_(pa.string(), pa.int16()),
        "deep": pa.struct({"seen": pa.list_(pa.timestamp("us", "UTC"))}),
        "city": pa.string(),
    }
)
#: New York's clocks showed 01:30 at both.
FIRST, SECOND = (datetime(2021, 11, 7, hour, 30, tzinfo=UTC) for hour in (5, 6))
WALL = datetime(2021, 3, 14, 2, 30)  # They never showed this.
ROWS = [
    dict(zip(SCHEMA.names, values, strict=True))
    for values in [
        (1, 0.5, Decimal("1.50"), FIRST, WALL, [("a", 1)], {"seen": [SECOND, None]}, "Zürich"),
        (2, None, Decimal("-0.01"), SECOND, None, [], None, "東京 a/b:100%"),
        (3, 2.25, None, None, WALL, None, {"seen": []}, None),
    ]
]
TABLE = pa.Table.from_pylist(ROWS, SCHEMA)


@pytest.fixture(scope="module", autouse=True)
def new_york():
    # Java takes the encoding of files' names from the locale.
    with mock.patch.dict(os.environ, TZ=ZONE, LC_ALL="C.UTF-8", SPARK_LOCAL_IP="127.0.0.1"):
        time.tzset()
        yield
    time.tzset()


@pytest.fixture(scope="module")
def spark(new_york, tmp_path_factory):
    sql = pytest.importorskip("pyspark.sql")
    if not shutil.which("java"):
        pytest.skip("Spark needs Java")
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.sql.session.timeZone": ZONE,
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
        yield session


class Spark:
    def __init__(self, request):
        self.session = request.getfixturevalue("spark")
        self.scratch = request.getfixturevalue("tmp_path_factory").mktemp("spark") / "rows"

    def read(self, folder):
        return self.session.read.parquet(str(folder)).toArrow()

    def append(self, table, folder, key):
        pq.write_table(table, self.scratch)  # createDataFrame would give naive times a zone.
        self.session.read.parquet(str(self.scratch)).write.parquet(str(folder), "append", key)


class Arrow:
    def __init__(self, request):
        pass

    def read(self, folder):
        return ds.dataset(folder, partitioning="hive").to_table()

    def append(self, table, folder, key):
        pq.write_to_dataset(table, folder, [key])


class DuckDb:
    def __init__(self, request):
        self.database = duckdb.connect(config={"autoinstall_known_extensions": False})
        self.database.sql(f"set TimeZone = '{ZONE}'")
        request.addfinalizer(self.database.close)

    def read(self, folder):
        return pa.table(self.database.sql(f"from '{folder}/**/*.parquet'"))

    def append(self, table, folder, key):
        self.database.register("added", table)
        self.database.sql(f"copy added to '{folder}' (format parquet, partition_by {key}, append)")


@pytest.fixture(params=[Spark, Arrow, DuckDb])
def tool(request):
    return request.param(request)


def by_id(rows):
    return sorted(rows.to_pylist() if isinstance(rows, pa.Table) else rows, key=lambda r: r["id"])


def night(table, *rows, key="day"):
    job = mr.from_items(rows).write_parquet(table, partition_by=key, mode="overwrite_partitions")
    job.run(local=True)


@pytest.mark.parametrize("step", [lambda rows: rows, lambda rows: rows.filter(bool)])
def test_a_table_is_copied_with_its_types_and_instants(tmp_path, tool, step):
    tool.append(TABLE, tmp_path / "theirs", "city")
    rows = step(mr.read_parquet(tmp_path / "theirs"))
    assert by_id(rows.collect(local=True)) == ROWS
    rows.write_parquet(tmp_path / "ours", partition_by="city").run(local=True)
    theirs, ours = tool.read(tmp_path / "theirs"), tool.read(tmp_path / "ours")
    assert ours.schema == theirs.schema
    assert by_id(ours.cast(SCHEMA)) == ROWS


def test_a_filter_on_sparks_timestamps_takes_an_instant(tmp_path, request):
    Spark(request).append(TABLE, tmp_path, "city")
    later = mr.read_parquet(tmp_path, ["id"], [("instant", ">", FIRST)])
    assert later.collect(local=True) == [{"id": 2}]


def test_a_column_that_was_all_none_at_first(tmp_path, tool):
    night(tmp_path, {"id": 1, "note": None, "day": 1})
    night(tmp_path, {"id": 2, "note": "text", "day": 2})
    assert [row["note"] for row in by_id(tool.read(tmp_path))] == [None, "text"]


def test_output_with_no_rows(tmp_path, tool):
    pq.write_table(TABLE, tmp_path / "source")
    none = mr.read_parquet(tmp_path / "source").filter(lambda row: False)
    none.write_parquet(tmp_path / "known").run(local=True)
    none.map(dict).write_parquet(tmp_path / "unknown").run(local=True)
    assert tool.read(tmp_path / "known").cast(SCHEMA) == TABLE[:0]
    assert len(tool.read(tmp_path / "unknown")) == 0


def test_another_tool_appends_between_two_jobs(tmp_path, tool):
    def row(id, day):
        return {"id": id, "at": SECOND, "day": date(2026, 3, day)}

    def ours():
        return by_id(mr.read_parquet(tmp_path).collect(local=True))

    night(tmp_path, row(1, 1), row(2, 2))
    tool.append(pa.Table.from_pylist([row(3, 2), row(4, 3), row(5, 4)]), tmp_path, "day")
    assert ours() == [row(1, 1), row(2, 2), row(3, 2), row(4, 3), row(5, 4)]
    night(tmp_path, row(6, 2), row(7, 3), row(8, 5))
    expected = [row(1, 1), row(5, 4), row(6, 2), row(7, 3), row(8, 5)]
    assert ours() == expected
    assert by_id(tool.read(tmp_path).cast(pa.Table.from_pylist(expected).schema)) == expected


@pytest.mark.parametrize("mode", ["append", "overwrite_partitions"])
def test_python_rows_join_another_tools_table_in_its_types(tmp_path, tool, mode):
    tool.append(TABLE, tmp_path, "city")
    schema = tool.read(tmp_path).schema
    added = [ROWS[0] | {"id": 4}, ROWS[1] | {"id": 5, "city": "Bern"}]
    job = mr.from_items(added, 2).write_parquet(tmp_path, partition_by="city", mode=mode)
    job.run(local=True)
    expected = (ROWS if mode == "append" else ROWS[1:]) + added
    assert by_id(mr.read_parquet(tmp_path).collect(local=True)) == expected
    theirs = tool.read(tmp_path)
    assert by_id(theirs.cast(SCHEMA)) == expected
    assert theirs.schema == schema
    assert by_id(pq.read_table(tmp_path).select(["id"])) == [{"id": r["id"]} for r in expected]


def test_a_partition_that_another_tool_spelled_differently_is_replaced(tmp_path, tool):
    night(tmp_path, {"id": 1, "city": "São Paulo"}, key="city")
    tool.append(pa.table({"id": [2], "city": ["São Paulo"]}), tmp_path, "city")
    night(tmp_path, {"id": 3, "city": "São Paulo"}, key="city")
    assert tool.read(tmp_path).to_pylist() == [{"id": 3, "city": "São Paulo"}]


def test_csv_and_json_lines_go_to_spark_and_back(tmp_path, spark):
    rows = [{"id": 1, "text": 'say "é",\nthen'}, {"id": 2, "text": "x"}]
    dataset = mr.from_items([*rows, None], splits=3).filter(bool)
    dataset.write_jsonl(tmp_path / "jsonl").run(local=True)
    dataset.write_csv(tmp_path / "csv").run(local=True)
    options = {"header": True, "escape": '"'}
    lines = spark.read.json(f"{tmp_path}/jsonl")
    table = spark.read.csv(f"{tmp_path}/csv", inferSchema=True, multiLine=True, **options)
    assert by_id(lines.toArrow()) == by_id(table.toArrow()) == rows
    lines.write.json(f"{tmp_path}/their jsonl")
    table.write.csv(f"{tmp_path}/their csv", **options)
    assert by_id(mr.read_jsonl(tmp_path / "their jsonl").collect(local=True)) == rows
    assert by_id(mr.read_csv(tmp_path / "their csv", types={"id": int}).collect(local=True)) == rows


def test_real_spark_appends_between_our_jobs(tmp_path, spark):
    old = Place(str(shutil.copytree(HERE / "version_1_escaped/cities", tmp_path / "old")))
    new = Place(str(tmp_path / "new"))
    write(table_at(new, by="city"), [{"n": 1.5, "city": "Zürich"}, {"n": 2.5, "city": "Bern"}])
    added = spark.sql("select * from values (10d, 'a b'), (20d, 'Bern') as t(n, city)")
    for place in (old, new):
        added.write.partitionBy("city").mode("append").parquet(place.root)
        assert place.cat("_SUCCESS") == b""
        assert sorted(numbers(place)) == [1.5, 2.5, 10, 20]
        write(table_at(place, by="city"), [{"n": 3, "city": c} for c in ("a b", "Zürich")])
        rows = sorted(tuple(row) for row in spark.read.parquet(place.root).collect())
        assert rows == [(2.5, "Bern"), (3, "Zürich"), (3, "a b"), (20, "Bern")]
        assert sorted(numbers(place)) == [n for n, _ in rows]


#: Spark's packages hold this class, but not the short name "avro".
AVRO = "org.apache.spark.sql.avro.AvroFileFormat"


@pytest.mark.parametrize(
    ("format", "codec"),
    [("orc", "zstd"), (AVRO, "snappy")]
    + [pytest.param("orc", c, marks=pytest.mark.slow) for c in ("none", "zlib", "snappy", "lz4")],
)
def test_spark_s_orc_and_avro_keep_their_rows_and_types(tmp_path, spark, format, codec):
    # ORC stores New York's clock, so FIRST and SECOND would be one. 2050 is past the zone's table.
    instants = [datetime(2050, 7, 1, 0, 0, 0, 1, UTC), datetime(2021, 11, 7, 8, tzinfo=UTC), None]
    table = TABLE.set_column(3, "instant", pa.array(instants))
    table = table.set_column(6, "deep", pa.array([{"seen": instants}, None, {"seen": []}]))
    table = table.append_column("day", [[date(1, 1, 1), date(1500, 3, 1), date(2024, 2, 29)]])
    if format == AVRO:  # It has no 16-bit integers.
        table = table.set_column(5, "tags", table["tags"].cast(pa.map_(pa.string(), pa.int32())))
    pq.write_table(table, tmp_path / "source")
    writer = spark.read.parquet(f"{tmp_path}/source").write.option("compression", codec)
    writer.save(f"{tmp_path}/theirs", format, partitionBy="city")
    rows = (mr.read_orc if format == "orc" else mr.read_avro)(tmp_path / "theirs")
    rows.write_parquet(tmp_path / "ours").run(local=True)
    ours = pq.read_table(tmp_path / "ours", columns=table.column_names).sort_by("id")
    assert ours.schema.types == table.schema.types
    assert ours.to_pylist() == table.to_pylist()


def test_timestamps_in_spark_s_orc_that_cannot_be_read_are_refused(tmp_path, spark):
    times = "timestamp'2021-11-07 05:30:00Z' twice, timestamp'1850' old, timestamp'9999' far"
    spark.sql(f"select {times}, interval 2 days span").write.orc(f"{tmp_path}/t")
    reasons = {"twice": "01:30:00 in America/New_York", "old": "which instant", "far": "2262"}
    for column, reason in reasons.items():
        with pytest.raises(mr.InputError, match=reason):
            mr.read_orc(tmp_path / "t", [column]).collect(local=True)
    assert mr.read_orc(tmp_path / "t", ["span"]).collect(local=True) == [{"span": timedelta(2)}]
