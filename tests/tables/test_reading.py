"""Tables that deltalake and PyIceberg wrote, as mr_dag reads them."""

import json
import os
import struct
import zlib
from datetime import date
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import manifest
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestContent
from pyiceberg.typedef import Record
from pyiceberg.types import LongType
from pyroaring import BitMap

import mr_dag as mr
from tests.tables.lakes import TYPED, ordered


def numbers(*ids):
    return pa.table({"id": pa.array(ids, pa.int64())})


def ids(rows):
    return sorted(row["id"] for row in rows)


def planned_files(dataset):
    from mr_dag.local import LocalRunner

    splits = dataset.node.reader.plan(LocalRunner())
    return len({piece.file for split in splits for piece in split.data[1]})


def test_every_type(any_lake, tmp_path):
    any_lake.create(TYPED, ["text"])
    assert any_lake.collect() == ordered(TYPED.to_pylist())
    files = any_lake.read().write_parquet(tmp_path / "copy").run(local=True).files
    assert [pq.read_schema(file) for file in files] == [TYPED.schema] * 2


def test_deletes_added_columns_and_time_travel(lake):
    lake.create(numbers(1, 2, 3))
    first = lake.version()
    lake.delete("id = 2")
    lake.add_column("note")
    lake.append(pa.table({"id": [4], "note": ["new"]}))
    assert lake.collect() == [{"id": n, "note": "new" if n == 4 else None} for n in (1, 3, 4)]
    assert lake.collect(first) == numbers(1, 2, 3).to_pylist()
    assert lake.collect(columns=["note"], filters=[("id", ">", 1)]) == [
        {"note": "new"},
        {"note": None},
    ]
    assert lake.read().count(local=True) == 3
    with pytest.raises(mr.InputError, match="12345"):
        lake.collect(12345)
    with pytest.raises(mr.InputError, match="has no column named 'note'"):
        lake.collect(first, columns=["note"])


def test_a_missing_table(lake):
    with pytest.raises(mr.InputError, match=f"There is no {lake.format} table"):
        lake.collect()


def test_partitions_and_statistics_leave_files_out(lake):
    def day(n, ids):
        return pa.table({"day": [date(2026, 3, n)] * len(ids), "id": ids})

    lake.create(day(1, [1, 2]), ["day"])
    lake.append(day(1, [10, 11]))
    lake.append(day(2, [1, 20]))
    for filters, files, expected in [
        ([("day", "=", "2026-03-02")], 1, [1, 20]),
        ([("day", "!=", date(2026, 3, 2))], 2, [1, 2, 10, 11]),
        ([("id", ">", 11)], 1, [20]),
        ([[("id", "=", 2), ("day", "<", "2026-03-02")], [("id", "in", [20])]], 2, [2, 20]),
        ([("id", ">", 20)], 0, []),
    ]:
        assert planned_files(lake.read(filters=filters)) == files
        assert ids(lake.collect(filters=filters)) == expected
    assert lake.collect(columns=["day"], filters=[("id", "=", 20)]) == [{"day": date(2026, 3, 2)}]
    with pytest.raises(mr.InputError, match="the filters do not fit"):
        lake.collect(filters=[("day", "=", "soon")])


def test_iceberg_follows_renamed_dropped_and_widened_columns(iceberg):
    inner = [{"x": 1, "y": 2}]
    iceberg.create(pa.table({"a": pa.array([1], pa.int32()), "b": [5], "c": [7], "s": [inner]}))
    first = iceberg.version()
    for change in (
        lambda update: update.rename_column("a", "was_a").delete_column("c"),
        lambda update: update.rename_column("b", "a").update_column("was_a", LongType()),
        lambda update: update.add_column("c", LongType()).delete_column("s.element.x"),
        lambda update: update.rename_column("s.element.y", "x"),
    ):
        with iceberg.table().update_schema() as update:
            change(update)
    now = [{"was_a": 1, "a": 5, "s": [{"x": 2}], "c": None}]
    assert iceberg.collect() == iceberg.collect(filters=[("a", "=", 5)]) == iceberg.rows() == now
    assert iceberg.collect(first, filters=[("a", "=", 1)]) == [{"a": 1, "b": 5, "c": 7, "s": inner}]


def test_iceberg_files_without_field_ids_are_read_by_the_name_mapping(iceberg, tmp_path):
    pq.write_table(numbers(1), tmp_path / "added.parquet")
    iceberg.create(numbers())
    iceberg.table().add_files([str(tmp_path / "added.parquet")])
    with iceberg.table().update_schema() as update:
        update.rename_column("id", "key")
    assert iceberg.collect() == [{"key": 1}]
    assert mr.read_iceberg(iceberg.table().metadata_location).collect(local=True) == [{"key": 1}]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_column_mapping(delta, mode):
    data = pa.table({"p": ["a", "b"], "id": [1, 2], "s": [{"x": [{"y": 1}]}, None]})
    delta.create(data, ["p"], configuration={"delta.columnMapping.mode": mode})
    assert delta.collect() == ordered(data.to_pylist())
    assert planned_files(delta.read(filters=[("id", "=", 2)])) == 1


def add_delta_version(delta, *actions):
    """For what deltalake reads and cannot write."""
    log = Path(delta.root, "_delta_log", f"{delta.version() + 1:020}.json")
    log.write_text("".join(json.dumps(action) + "\n" for action in actions))


def delete_by_vector(delta, positions):
    """As the protocol's "Deletion Vector Format" lays it out."""
    lines = Path(delta.root, "_delta_log", f"{0:020}.json").read_text().splitlines()
    (add,) = (action["add"] for action in map(json.loads, lines) if "add" in action)
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(positions).serialize()
    file = Path(delta.root, "vector.bin")
    size, checksum = (struct.pack(">I", n) for n in (len(bitmap), zlib.crc32(bitmap)))
    file.write_bytes(b"\1" + size + bitmap + checksum)
    vector = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(positions)}
    removal = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    add_delta_version(delta, {"remove": removal}, {"add": {**add, "deletionVector": vector}})


def test_delta_deletion_vectors_are_honoured(delta):
    from deltalake import WriterProperties

    delta.create(
        numbers(*range(100)).append_column("p", [["é %"] * 100]),
        ["p"],
        configuration={"delta.enableDeletionVectors": "true"},
        writer_properties=WriterProperties(max_row_group_size=10),
    )
    delete_by_vector(delta, [0, 11, 12, 50])
    live = sorted(set(range(100)) - {0, 11, 12, 50})
    assert ids(pa.table(delta.table().scan()).to_pylist()) == live
    assert ids(delta.collect(split_size=1000)) == live
    assert ids(delta.collect(filters=[("id", ">=", 10), ("id", "<", 14)])) == [10, 13]
    keyed = delta.read(keyed=True).collect(local=True)
    assert [position for (_, position), _ in keyed] == live
    assert len(delta.collect(0)) == 100
    with pytest.raises(mr.OutputError, match="uses deletion vectors in files"):
        delta.run([{"id": 1, "p": "a"}], "overwrite")
    delta.run([{"id": 100, "p": "a"}], "append")
    assert ids(delta.collect()) == [*live, 100]


@pytest.mark.parametrize("name", ["é.parquet", "a%2Bb.parquet"])
def test_a_delta_path_that_deltalake_cannot_remove_is_read_and_never_doubled(delta, name):
    """Its removal would be spelled otherwise than the entry, which would therefore stay."""
    delta.create(numbers(1))
    pq.write_table(numbers(2), file := Path(delta.root, unquote(name)))
    add = {"path": name, "size": file.stat().st_size, "modificationTime": 1, "dataChange": True}
    add_delta_version(delta, {"add": {**add, "partitionValues": {}}})
    with pytest.raises(mr.OutputError, match=f"the path {name}"):
        delta.run([{"id": 2}], "merge", key="id")
    assert ids(delta.collect()) == [1, 2]


def test_an_unknown_delta_feature_is_named(delta):
    delta.create(numbers(1))
    features = {"readerFeatures": ["fromTheFuture"], "writerFeatures": ["fromTheFuture"]}
    add_delta_version(
        delta, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}
    )
    with pytest.raises(mr.InputError, match="fromTheFuture"):
        delta.collect()


def add_iceberg_file(iceberg, monkeypatch, data, content, format=FileFormat.PARQUET):
    """PyIceberg reads delete files, and has no call that writes one."""
    path = str(iceberg.folder / f"{len(os.listdir(iceberg.folder))}.parquet")
    pq.write_table(data, path)
    entry = manifest.DataFile.from_args(
        content=content,
        file_path=path,
        file_format=format,
        partition=Record(),
        record_count=len(data),
        file_size_in_bytes=os.path.getsize(path),
    )
    with monkeypatch.context() as patch, iceberg.table().transaction() as transaction:
        if content != DataFileContent.DATA:
            patch.setattr(manifest.ManifestWriterV2, "content", lambda _: ManifestContent.DELETES)
        with transaction.update_snapshot().fast_append() as append:
            append.append_data_file(entry)


def test_iceberg_position_deletes_are_honoured(iceberg, monkeypatch):
    iceberg.create(numbers(0, 1, 2, 3))
    (task,) = iceberg.table().scan().plan_files()
    iceberg.append(numbers(4, 5))
    deletes = pa.table({"file_path": [task.file.file_path] * 2, "pos": [0, 2]})
    add_iceberg_file(iceberg, monkeypatch, deletes, DataFileContent.POSITION_DELETES)
    assert ids(iceberg.collect()) == ids(iceberg.rows()) == [1, 3, 4, 5]
    iceberg.run([{"id": 1}], "merge", key="id")
    assert ids(iceberg.collect()) == ids(iceberg.rows()) == [1, 3, 4, 5]


@pytest.mark.parametrize(
    ("content", "format", "feature"),
    [
        (DataFileContent.EQUALITY_DELETES, FileFormat.PARQUET, "equality delete files"),
        (DataFileContent.POSITION_DELETES, FileFormat.PUFFIN, "deletion vectors in Puffin files"),
        (DataFileContent.DATA, FileFormat.ORC, "ORC files"),
    ],
)
def test_iceberg_files_that_we_cannot_read_are_named(
    iceberg, monkeypatch, content, format, feature
):
    iceberg.create(numbers(1))
    add_iceberg_file(iceberg, monkeypatch, numbers(1), content, format)
    with pytest.raises(mr.InputError, match=f"cannot read db.t: it uses {feature}"):
        iceberg.collect()


def test_a_vacuumed_version(delta):
    delta.create(numbers(1))
    delta.run([{"id": 2}], "overwrite")
    delta.table().vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(mr.InputError, match="A vacuum removes"):
        delta.collect(0)
    assert ids(delta.collect()) == [2]


def test_explain_check_and_replay(lake):
    lake.create(numbers(1, 0))
    job = lake.write(lake.read().map(lambda row: {"id": 1 // row["id"]}), "append")
    assert f"read_{lake.format}(" in job.explain() and "mode=append" in job.explain()
    lake.write(lake.read(), "append").check()
    with pytest.raises(mr.UserCodeError, match="row 1") as caught:
        job.run(local=True)
    with pytest.raises(mr.UserCodeError, match="ZeroDivisionError"):
        job.replay(caught.value.record)
    assert lake.commits() == 1 and lake.staged() == []


def test_a_column_with_a_dot_is_not_pruned_by_a_nested_fields_statistics(delta):
    row = {"a.b": 1, "a": {"b": 7}}
    (file,) = delta.run([row], splits=1).files
    filters = [("a.b", "=", 1)]
    assert delta.collect(filters=filters) == [row]
    assert mr.read_parquet(file, filters=filters).collect(local=True) == [row]


def test_folders_point_to_the_functions_for_tables(lake):
    lake.create(numbers(1))
    with pytest.raises(mr.InputError, match=f"read_{lake.format}"):
        mr.read_parquet(lake.root).collect(local=True)
    with pytest.raises(mr.OutputError, match=f"write_{lake.format}"):
        mr.from_items([{"id": 1}]).write_parquet(lake.root).run(local=True)
