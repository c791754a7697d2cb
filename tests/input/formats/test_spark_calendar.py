"""Dates and timestamps that Spark wrote in its legacy, hybrid calendar."""

import itertools
import os
import random
import shutil
from datetime import UTC, date, datetime, time, timedelta, timezone
from unittest import mock

import deltalake
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mr_dag as mr
from tests.fixtures.reading import read
from tests.tables.lakes import Delta, Iceberg

PREFIX = "org.apache.spark."
LEGACY = {"version": "4.0.0", "legacyDateTime": "", "legacyINT96": "", "timeZone": "UTC"}
OLD_DAY, STORED_DAY = date(1000, 1, 1), date(1000, 1, 6)


def get_stored_days(day):
    """Days since 1970 in the hybrid calendar, by counting the Julian calendar's leap years."""
    if day >= date(1582, 10, 15):
        return (day - date(1970, 1, 1)).days
    day_of_year = date(4 if day.year % 4 == 0 else 1, day.month, day.day).timetuple().tm_yday
    return -719_164 + 365 * (day.year - 1) + (day.year - 1) // 4 + day_of_year - 1


def add_prefix(metadata):
    return {PREFIX + key: value for key, value in metadata.items()}


def write_parquet(path, columns, metadata=LEGACY, int96=False):
    table = pa.table(columns)
    with pq.ParquetWriter(
        path, table.schema, store_schema=False, use_deprecated_int96_timestamps=int96
    ) as writer:
        writer.write_table(table, row_group_size=100)
        writer.add_key_value_metadata(add_prefix(metadata))
    return path


def write_avro(path, rows, metadata=LEGACY, **field_types):
    fields = [{"name": name, "type": schema} for name, schema in field_types.items()]
    with path.open("wb") as file:
        schema = {"type": "record", "name": "Row", "fields": fields}
        fastavro.writer(file, schema, rows, metadata=add_prefix(metadata))
    return path


def get_midnight(day, zone=UTC):
    return datetime.combine(day, time(), zone)


def generate_days():
    """Random days, and those on each side of every change in the calendars' difference."""
    generator = random.Random(0)
    days = [date.fromordinal(generator.randrange(1, 750_000)) for _ in range(300)]
    days += [date(year, *day) for year in range(100, 1700, 100) for day in [(2, 28), (3, 1)]]
    days += [date.min, date(1582, 10, 4), date(1582, 10, 15), date(1899, 12, 31), date.max]
    return sorted(day for day in days if not date(1582, 10, 4) < day < date(1582, 10, 15))


def test_parquet_and_avro_give_the_dates_that_were_written(tmp_path):
    days = generate_days()
    stored = list(map(get_stored_days, days))
    millis = [n * 86_400_000 for n in stored]
    columns = {"d": pa.array(stored, pa.date32()), "t": pa.array(millis, pa.timestamp("ms", "UTC"))}
    expected = [{"d": day, "t": get_midnight(day)} for day in days]
    assert read(mr.read_parquet(write_parquet(tmp_path / "a", columns))) == expected
    path = write_avro(
        tmp_path / "b",
        [{"d": d, "t": t} for d, t in zip(stored, millis, strict=True)],
        d=["null", {"type": "int", "logicalType": "date"}],
        t={"type": "long", "logicalType": "timestamp-millis"},
    )
    assert read(mr.read_avro(path, split_size=1000)) == expected


@pytest.mark.parametrize(
    ("metadata", "int96", "expected_date", "expected_timestamp"),
    [
        ({}, False, STORED_DAY, STORED_DAY),
        ({"version": "3.1.0"}, True, STORED_DAY, STORED_DAY),
        ({"version": "10.0.0"}, True, STORED_DAY, STORED_DAY),
        ({"version": "3.0.3"}, True, STORED_DAY, OLD_DAY),
        ({"version": "3.0.3"}, False, STORED_DAY, STORED_DAY),
        ({"version": "2.4.8"}, False, OLD_DAY, OLD_DAY),
        ({"sql.parquet.row.metadata": "{}"}, True, OLD_DAY, OLD_DAY),
        ({"version": "3.5.0", "legacyDateTime": ""}, True, OLD_DAY, STORED_DAY),
        ({"version": "3.5.0", "legacyDateTime": ""}, False, OLD_DAY, OLD_DAY),
        ({"version": "3.5.0", "legacyINT96": ""}, True, STORED_DAY, OLD_DAY),
    ],
)
def test_the_footer_selects_the_calendar(
    tmp_path, metadata, int96, expected_date, expected_timestamp
):
    columns = {"d": [STORED_DAY], "t": [get_midnight(STORED_DAY)]}
    path = write_parquet(tmp_path / "a", columns, metadata | {"timeZone": "UTC"}, int96)
    expected = {"d": expected_date, "t": get_midnight(expected_timestamp)}
    assert read(mr.read_parquet(path)) == [expected]


def test_nested_columns_are_rebased_and_keep_their_types(tmp_path):
    def make_columns(day):
        pair_type = pa.map_(pa.date32(), pa.list_(pa.timestamp("us", "UTC")))
        required = pa.struct([pa.field("day", pa.date32(), nullable=False), ("n", pa.int8())])
        return {
            "list": pa.array([[{"day": day, "n": 1}, None], None, []] * 60, pa.list_(required)),
            "map": pa.array([None, [(day, [None, get_midnight(day)])], []] * 60, pair_type),
            "ntz": [get_midnight(STORED_DAY, None)] * 180,
        }

    dataset = mr.read_parquet(write_parquet(tmp_path / "a", make_columns(STORED_DAY)))
    expected = pa.table(make_columns(OLD_DAY)).to_pylist()
    assert read(dataset) == expected
    dataset.write_parquet(tmp_path / "copy").run(local=True)
    assert read(mr.read_parquet(tmp_path / "copy")) == expected


def test_an_avro_record_type_that_an_unselected_field_defines(tmp_path):
    day = {"name": "day", "type": {"type": "int", "logicalType": "date"}}
    row = {"a": {"day": STORED_DAY}, "b": {"key": {"day": STORED_DAY}}}
    record = {"type": "record", "name": "Event", "namespace": "shop", "fields": [day]}
    path = write_avro(tmp_path / "a", [row], a=record, b={"type": "map", "values": "shop.Event"})
    assert read(mr.read_avro(path, ["b"])) == [{"b": {"key": {"day": OLD_DAY}}}]


def test_a_fixed_utc_offset_selects_the_local_day(tmp_path):
    last = datetime(1582, 10, 4, 23, 59, tzinfo=timezone(-timedelta(hours=3, minutes=30)))
    columns, metadata = {"t": [last + timedelta(10)]}, LEGACY | {"timeZone": "-03:30"}
    assert read(mr.read_parquet(write_parquet(tmp_path / "a", columns, metadata))) == [{"t": last}]


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        (LEGACY | {"timeZone": "Europe/Paris"}, "the time zone Europe/Paris"),
        ({"version": "2.4.8"}, "an unknown time zone"),
    ],
)
def test_a_timestamp_before_1900_needs_a_fixed_offset(tmp_path, metadata, reason):
    new = datetime(1900, 1, 1, tzinfo=UTC)
    row = {"d": STORED_DAY, "old": [new - timedelta(microseconds=1)], "new": new}
    instant = {"type": "long", "logicalType": "timestamp-micros"}
    field_types = {"d": {"type": "int", "logicalType": "date"}, "new": instant}
    field_types["old"] = {"type": "array", "items": instant}
    paths = {
        mr.read_parquet: write_parquet(tmp_path / "a", pa.Table.from_pylist([row]), metadata),
        mr.read_avro: write_avro(tmp_path / "b", [row], metadata, **field_types),
    }
    for source, path in paths.items():
        with pytest.raises(mr.InputError, match=f"'old' holds a timestamp before 1900.*{reason}"):
            read(source(path))
        assert read(source(path, ["d", "new"])) == [{"d": OLD_DAY, "new": new}]


@pytest.mark.parametrize("lake_class", [Delta, Iceberg])
def test_filters_and_merges_see_the_rebased_values(tmp_path, lake_class):
    """Each library takes its statistics from the footer, so they are in the hybrid calendar."""
    lake, table = lake_class(tmp_path), pa.table({"d": [STORED_DAY] * 2, "id": [1, 2]})
    os.makedirs(lake.root, exist_ok=True)
    path = write_parquet(f"{lake.root}/a.parquet", table)
    filters = [("d", "=", OLD_DAY), ("d", "<", "1000-01-02"), ("d", "in", [OLD_DAY])]
    expected = [{"d": OLD_DAY, "id": 1}, {"d": OLD_DAY, "id": 2}]
    assert read(mr.read_parquet(path, filters=filters)) == expected
    if lake_class is Delta:
        deltalake.convert_to_deltalake(lake.root)
    else:
        lake.create(table[:0])
        lake.table().add_files([path])
    assert lake.collect(filters=filters) == expected
    lake.run(expected[:1], "merge", key=["d", "id"])
    assert lake.rows() == lake.collect() == expected


@pytest.mark.slow
def test_files_that_spark_writes(tmp_path):
    sql = pytest.importorskip("pyspark.sql")
    if not shutil.which("java"):
        pytest.skip("Spark needs Java")
    # With a UTC offset, Spark itself does not read back what it wrote on the day of the cutover.
    days = [day for day in generate_days()[1:-1] if day != date(1582, 10, 15)]
    times = [datetime.combine(day, clock) for day in days for clock in (time.min, time.max)]
    times = [value.replace(microsecond=value.microsecond // 1000 * 1000) for value in times]
    pq.write_table(pa.table({"text": list(map(str, times))}), tmp_path / "source")
    columns = ["date(text) d", "timestamp(text) t", "cast(text as timestamp_ntz) ntz"]
    columns.append("array(named_struct('d', date(text), 't', timestamp(text))) nested")
    settings = {"spark.ui.enabled": "false", "spark.sql.warehouse.dir": str(tmp_path)}
    settings |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    encodings = ["INT96", "TIMESTAMP_MICROS", "TIMESTAMP_MILLIS", "avro"]
    zones = {"UTC": UTC, "+09:00": timezone(timedelta(hours=9)), "America/Los_Angeles": None}
    with (
        mock.patch.dict(os.environ, SPARK_LOCAL_IP="127.0.0.1"),
        sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as spark,
    ):
        for name in ("parquet.datetime", "parquet.int96", "avro.datetime"):
            spark.conf.set(f"spark.sql.{name}RebaseModeInWrite", "LEGACY")
        for index, (zone_name, encoding) in enumerate(itertools.product(zones, encodings)):
            spark.conf.set("spark.sql.session.timeZone", zone_name)
            frame = spark.read.parquet(f"{tmp_path}/source").selectExpr(*columns)
            path = f"{tmp_path}/{index}"
            if encoding == "avro":
                frame.write.save(path, "org.apache.spark.sql.avro.AvroFileFormat")
            else:
                spark.conf.set("spark.sql.parquet.outputTimestampType", encoding)
                frame.write.parquet(path)
            source = mr.read_avro if encoding == "avro" else mr.read_parquet
            assert read(source(path, ["d", "ntz"])) == [{"d": t.date(), "ntz": t} for t in times]
            if zone := zones[zone_name]:
                pairs = [{"d": t.date(), "t": t.replace(tzinfo=zone)} for t in times]
                expected = [{**pair, "nested": [pair]} for pair in pairs]
                assert read(source(path, ["d", "t", "nested"])) == expected
            else:
                with pytest.raises(mr.InputError, match=r"before 1900.*America/Los_Angeles"):
                    read(source(path))


def test_a_copy_with_the_schema_of_a_legacy_file_is_rebased_once(tmp_path):
    metadata = {"org.apache.spark.version": "2.4.8", "owner": "sales"}
    pq.write_table(pa.table({"day": [date(1000, 1, 6)]}, metadata=metadata), tmp_path / "a.parquet")
    schema = pq.read_schema(tmp_path / "a.parquet")
    job = mr.read_parquet(tmp_path / "a.parquet").write_parquet(tmp_path / "out", schema=schema)
    (part,) = job.run(local=True).files
    assert mr.read_parquet(part).collect(local=True) == [{"day": date(1000, 1, 1)}]
    assert pq.read_schema(part).metadata == {b"owner": b"sales"}
