"""What mr_dag writes, as deltalake, PyIceberg and Polars read it."""

import sys
from datetime import UTC, date, time, timedelta
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import polars
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pydantic
import pytest
from pyiceberg import transforms

import mr_dag as mr
from mr_dag.tables import merge
from mr_dag.tables.columns import map_fields, narrow_offsets, plain
from tests.tables.lakes import NOON, TYPED, Iceberg, ordered, rows


def test_every_type_survives_a_new_table_an_append_and_a_merge(lake, tmp_path):
    pq.write_table(TYPED, tmp_path / "in.parquet")
    source = mr.read_parquet(tmp_path / "in.parquet")
    lake.write(source.filter(lambda row: row["id"] == 1)).run(local=True)
    lake.write(source.filter(lambda row: row["id"] == 2), "append").run(local=True)
    assert lake.rows() == ordered(TYPED.to_pylist())
    lake.write(source, "overwrite").run(local=True)
    lake.write(source.filter(lambda row: row["id"] == 2), "merge", key="id").run(local=True)
    assert lake.rows() == lake.collect() == ordered(TYPED.to_pylist())
    assert plain(map_fields(lake.arrow().schema, narrow_offsets)) == TYPED.schema
    # Not ``from_arrow``, with which Polars 1.42 makes a null map an empty one.
    assert lake.polars().collect().sort("id").equals(polars.read_parquet(tmp_path / "in.parquet"))


@pytest.mark.parametrize(
    "any_lake", ["delta-disk", "iceberg-disk", "delta-s3", "iceberg-s3"], indirect=True
)
def test_each_mode(any_lake):
    lake = any_lake
    result = lake.run(rows([1, 2]) + rows([3], "b"), partition_by="day")
    assert len(result.files) == 3 and result.counters["mr.output.records"] == 3
    with pytest.raises(mr.OutputError, match="already holds rows"):
        lake.run(rows([4]))
    lake.run(rows([4]), "append")
    assert lake.rows() == ordered(rows([1, 2, 4]) + rows([3], "b"))
    lake.run(rows([5, 6], "b") + rows([7], None), "overwrite_partitions", splits=1)
    assert lake.rows() == ordered(rows([1, 2, 4]) + rows([5, 6], "b") + rows([7], None))
    lake.run(rows([1, 5, 8], "c", 9), "merge", key="id")
    merged = rows([2, 4]) + rows([6], "b") + rows([7], None) + rows([1, 5, 8], "c", 9)
    assert lake.rows() == lake.collect() == ordered(merged)
    lake.run(rows([0]), "overwrite")
    assert lake.rows() == rows([0])
    assert lake.commits() == 5 and lake.staged() == []


def test_on_a_cluster(any_lake, client):
    lake = any_lake
    lake.job(rows(range(50)) + rows([50], "é"), partition_by="day", splits=3).run(client)
    doubled = lake.read(filters=[("id", "<", 10)]).map(lambda row: {**row, "value": 2})
    lake.write(doubled, "merge", key=["id", "day"]).run(client)
    expected = ordered(rows(range(10), value=2) + rows(range(10, 50)) + rows([50], "é"))
    assert ordered(lake.read().collect(client)) == lake.rows() == expected


@pytest.mark.parametrize(
    "values",
    [
        ["é 日本", "a/b=c%20#?+:", "__HIVE_DEFAULT_PARTITION__x", None],
        [-1, 2**40, None],
        [True, False],
        [date(1969, 12, 31), None],
        [NOON, NOON.replace(microsecond=0)],
        [NOON.replace(tzinfo=UTC)],
        [Decimal("1.50"), Decimal("0.00")],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_partition_values(lake, values):
    first = [{"p": value, "n": n} for n, value in enumerate(values)]
    lake.run(first, partition_by="p")
    lake.run([{"p": values[-1], "n": 9}], "overwrite_partitions")
    expected = ordered([*first[:-1], {"p": values[-1], "n": 9}])
    assert lake.rows() == lake.collect() == expected
    assert ordered(
        lake.polars().collect().to_dicts(),
    ) == ordered(lake.arrow().to_pylist())
    assert lake.collect(filters=[("p", "in", [values[-1]])]) == [{"p": values[-1], "n": 9}]


def test_a_partition_is_the_stored_value_and_not_its_spelling(lake):
    lake.create(pa.table({"p": [date(2026, 3, 1)], "n": [1]}), ["p"])
    lake.run([{"p": "2026-03-01", "n": 2}], "overwrite_partitions")
    assert lake.rows() == [{"p": date(2026, 3, 1), "n": 2}]


def test_tasks_that_saw_other_columns_and_types_make_one_table(any_lake):
    given = [{"a": 1, "p": "x", "s": {}}, {"b": "t", "a": 1.5, "p": "x", "s": {"in": [1]}}]
    any_lake.run(given, partition_by="p")
    expected = [{**given[0], "a": 1.0, "b": None, "s": {"in": None}}, given[1]]
    assert any_lake.rows() == any_lake.collect() == ordered(expected)


def test_types_that_the_format_lacks_are_widened_or_refused(lake, tmp_path):
    data = {"small": pa.array([255], pa.uint8()), "huge": pa.array([2**64 - 1], pa.uint64())}
    pq.write_table(pa.table(data), tmp_path / "in.parquet")
    with pytest.raises(mr.OutputError, match="no type for the column 'wait'"):
        lake.run([{"wait": timedelta(1)}])
    lake.write(mr.read_parquet(tmp_path / "in.parquet")).run(local=True)
    assert lake.rows() == [{"small": 255, "huge": Decimal(2**64 - 1)}]


def test_iceberg_holds_times_and_uuids(iceberg):
    given = [{"id": UUID(int=n), "at": time(1, 2, n)} for n in (1, 2)]
    iceberg.run(given, splits=1)
    iceberg.run([{**given[0], "at": None}], "merge", key="id")
    assert iceberg.rows() == iceberg.collect() == ordered([{**given[0], "at": None}, given[1]])


def test_iceberg_partitions_by_transforms_as_pyiceberg_does(iceberg):
    def events(n):
        days = [NOON.replace(year=year) for year in (1969, 2026)]
        return [{"at": at, "id": id, "name": "éab", "n": n} for at in days for id in (1, None)]

    spec = [
        ("at", transforms.DayTransform()),
        ("id", transforms.BucketTransform(4)),
        ("name", transforms.TruncateTransform(2)),
    ]
    iceberg.create(pa.Table.from_pylist(events(0)), spec)
    theirs = {task.file.partition for task in iceberg.table().scan().plan_files()}
    iceberg.run(events(1)[1:], "overwrite_partitions")
    assert {task.file.partition for task in iceberg.table().scan().plan_files()} == theirs
    assert iceberg.rows() == ordered(events(0)[:1] + events(1)[1:])
    one = iceberg.read(filters=[("id", "=", 1), ("at", ">", NOON - timedelta(1))])
    assert one.collect(local=True) == [events(1)[2]]


def test_other_readers_prune_by_our_statistics_and_lose_no_row(lake):
    def row(n):
        return {"n": n, "at": NOON.replace(tzinfo=UTC) + timedelta(microseconds=n), "t": "x" * n}

    lake.run([row(1), row(2), row(100), {**row(3), "t": None}], splits=2)
    frame = lake.polars()
    for test, expected in [
        (polars.col("at") >= row(100)["at"], [100]),
        (polars.col("at") <= row(1)["at"], [1]),
        (polars.col("t") == "x" * 100, [100]),
        (polars.col("t").is_null(), [3]),
    ]:
        assert frame.filter(test).collect()["n"].to_list() == expected
    if lake.format == "delta":
        assert len(lake.table().file_uris(file_pruning_predicate="n > 2")) == 1
        assert lake.table().to_pyarrow_dataset().count_rows(pc.field("t") == "x" * 100) == 1
    else:
        assert len(list(lake.table().scan("n > 2").plan_files())) == 1


def test_a_value_too_long_for_statistics_is_still_found(lake, monkeypatch):
    monkeypatch.setattr("mr_dag.output.formats.parquet.row_groups.ParquetEncoder.buffer_bytes", 0)
    long = "z" * 10_000
    batches = [pa.record_batch({"t": [text]}) for text in ("a", long)]
    source = mr.from_items(["one"], splits=1).map_batches(lambda _: pa.Table.from_batches(batches))
    (file,) = lake.write(source).run(local=True).files
    assert pq.read_metadata(file).num_row_groups == 2
    assert lake.collect(filters=[("t", ">", "m")]) == [{"t": long}]


def test_rows_take_the_columns_of_an_evolved_table(lake):
    lake.create(pa.table({"id": pa.array([1], pa.int32())}))
    with pytest.raises(mr.OutputError, match="'note', and the table has only"):
        lake.run([{"id": 2, "note": "x"}], "append")
    lake.add_column("note")
    lake.run([{"note": "x", "id": 2}, {"id": 3}], "append")
    with pytest.raises(mr.OutputError, match="'id' does not fit int32"):
        lake.run([{"id": 2**40}], "append")
    assert lake.rows() == [{"id": n, "note": "x" if n == 2 else None} for n in (1, 2, 3)]
    assert lake.staged() == []


def test_no_rows(lake):
    with pytest.raises(mr.OutputError, match="give schema="):
        lake.run([])
    schema = pa.schema([pa.field("id", pa.int32(), nullable=False), ("p", pa.string())])
    lake.run([], schema=schema, partition_by="p")
    assert lake.collect() == [] and lake.arrow().schema.field("id").type == pa.int32()
    with pytest.raises(mr.OutputError, match="'id' has nulls, which the table forbids"):
        lake.run([{"p": "a"}])
    lake.run([{"id": 1, "p": "a"}], schema=schema)
    for mode, key in [("append", None), ("overwrite_partitions", None), ("merge", "id")]:
        lake.run([], mode, key=key)
    assert lake.rows() == [{"id": 1, "p": "a"}]
    lake.run([], "overwrite")
    assert lake.rows() == []


def test_a_merge_rewrites_only_the_files_that_hold_its_keys(lake, monkeypatch):
    monkeypatch.setattr(merge, "LOOKUP", 1)
    before = lake.run(rows([1, 2, 2, 3, 5, 7, 10, 11, 12]), splits=3).files
    lake.run(rows([2, 4, 6], value=1), "merge", key="id", splits=1)
    assert lake.rows() == ordered(rows([1, 3, 5, 7, 10, 11, 12]) + rows([2, 4, 6], value=1))
    reader = lake.read().node.reader
    live = {file.url for file in reader.table.load().files()}
    assert [file in live for file in before] == [False, True, True]


@pytest.mark.parametrize(
    ("given", "key", "message"),
    [
        (rows([2, 2]), "id", r"several rows to merge have the key \{'id': 2\}"),
        (rows([None]), "id", "None for the key 'id'"),
        ([{"id": 1, "day": "a"}], "id", "lack the column 'value'"),
        (rows([1]), "nope", "key='nope'"),
        (rows(range(4)), "id", "at most 3 rows"),
    ],
)
def test_a_merge_that_has_no_one_meaning_changes_nothing(delta, monkeypatch, given, key, message):
    monkeypatch.setattr(merge, "MOST_ROWS", 3)
    delta.run(rows([1]))
    with pytest.raises(mr.OutputError, match=message):
        delta.run(given, "merge", key=key)
    assert delta.rows() == rows([1]) and delta.staged() == []


def test_arguments_that_contradict_the_table(lake):
    lake.run(rows([1]))
    for options, message in [
        ({"mode": "append", "partition_by": "day"}, "is partitioned by"),
        ({"mode": "overwrite_partitions"}, "needs partitions"),
        ({"mode": "append", "schema": pa.schema([("id", pa.string())])}, "schema= has 'id'"),
        ({"mode": "upsert"}, "is not one of"),
        ({"mode": "merge"}, "needs key="),
        ({"mode": "append", "key": "id"}, "no other mode takes it"),
    ]:
        with pytest.raises(mr.OutputError, match=message):
            lake.run(rows([2]), **options)


def test_a_failed_gate_leaves_no_table(delta):
    with pytest.raises(mr.OutputError, match="require"):
        delta.run(rows([1]), require=lambda counters: False)
    assert list(delta.folder.iterdir()) == []


@pytest.mark.parametrize(
    ("settings", "mode", "feature"),
    [
        ({"delta.appendOnly": "true"}, "overwrite", "delta.appendOnly"),
        ({"delta.enableChangeDataFeed": "true"}, "merge", "change data feed"),
        ({"delta.columnMapping.mode": "name"}, "append", "column mapping"),
        ({}, "append", "CHECK constraints"),
    ],
)
def test_a_rule_of_a_delta_table_that_we_cannot_keep_is_named(delta, settings, mode, feature):
    delta.create(pa.Table.from_pylist(rows([1])), configuration=settings)
    if not settings:
        delta.table().alter.add_constraint({"positive": "id > 0"})
    with pytest.raises(mr.OutputError, match=f"cannot write .* uses .*{feature}"):
        delta.run(rows([-1]), mode, key="id" if mode == "merge" else None)


def test_an_overwrite_keeps_the_settings_of_a_delta_table(delta):
    settings = {"delta.enableDeletionVectors": "true", "delta.checkpointInterval": "2"}
    delta.create(pa.Table.from_pylist(rows([1])), configuration=settings)
    before = delta.table().metadata()
    for _ in range(3):
        delta.run(rows([2]), "overwrite")
    after = delta.table().metadata()
    assert (after.id, after.configuration) == (before.id, settings)
    assert delta.collect() == rows([2])
    assert any("checkpoint" in name for name in delta.stored())


def test_a_folder_of_other_files_does_not_become_a_delta_table(delta):
    mr.from_items(rows([1])).write_parquet(delta.root).run(local=True)
    with pytest.raises(mr.OutputError, match="is not a Delta table, and holds files"):
        delta.run(rows([2]), "overwrite")


def test_a_storage_option_that_deltalake_would_lose_is_refused(s3):
    options = {**s3.options, "profile": "other"}
    with pytest.raises(mr.OutputError, match="the storage option 'profile'"):
        mr.from_items(rows([1])).write_delta(s3.url, storage_options=options).run(local=True)


def test_iceberg_partitions_from_an_earlier_spec_are_not_guessed(iceberg):
    iceberg.run(rows([1, 2]), splits=1)
    with iceberg.table().update_spec() as spec:
        spec.add_identity("day")
    with pytest.raises(mr.OutputError, match="before its partitioning was changed"):
        iceberg.run(rows([3]), "overwrite_partitions")
    iceberg.run(rows([2], "b"), "merge", key="id")
    assert iceberg.rows() == iceberg.collect() == ordered(rows([1]) + rows([2], "b"))


def test_a_pyiceberg_table_brings_its_catalog_and_credentials(s3, tmp_path, client):
    lake = Iceberg(tmp_path, s3)
    mr.from_items(rows([1])).write_iceberg("db.t", catalog=lake.catalog()).run(client)
    table = lake.table()
    mr.from_items(rows([2])).write_iceberg(table, "append").run(client)
    assert ordered(mr.read_iceberg(table).collect(client)) == lake.rows() == rows([1, 2])
    with pytest.raises(mr.OutputError, match="no namespace 'other'"):
        mr.from_items(rows([1])).write_iceberg("other.t", catalog=lake.catalog()).run(client)


def test_a_missing_extra_is_refused_when_the_job_is_built(lake, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    monkeypatch.setitem(sys.modules, "pyiceberg", None)
    for build in (lake.read, lambda: lake.job([])):
        with pytest.raises(ImportError, match=rf"pip install 'mr-dag\[{lake.format}\]'"):
            build()


def test_pydantic_exclusions_and_serializers_apply(lake):
    class Card(pydantic.BaseModel):
        number: Annotated[str, pydantic.PlainSerializer(lambda value: "***")] = "4111"
        pin: str = pydantic.Field("1234", exclude=True)

    class User(Card):
        cards: list[Card] = pydantic.Field([Card()])

    lake.run([User()])
    lake.run([User()], "append")
    assert lake.rows() == [{"number": "***", "cards": [{"number": "***"}]}] * 2
