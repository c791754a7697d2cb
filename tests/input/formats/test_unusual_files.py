"""A valid file from an unusual writer is read, or rejected with the true reason."""

import base64
from datetime import time

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc
from pyarrow.parquet import encryption

import mr_dag as mr
from tests.fixtures.reading import read, write
from tests.tables.lakes import Delta

TABLE = pa.table({"id": range(5)})


def replace_last(path, old, new):
    head, separator, tail = path.read_bytes().rpartition(old)
    assert separator
    path.write_bytes(head + new + tail)


def set_footer_total(path, total):
    """In Thrift: field 3, an i64 of 5, and then the list of row groups."""
    replace_last(path, b"\x16\x0a\x19\x1c", bytes([0x16, 2 * total, 0x19, 0x1C]))
    assert pq.read_metadata(path).num_rows == total


@pytest.mark.parametrize("total", [0, 2, 9])
def test_row_groups_take_precedence_over_the_footer_total(tmp_path, total):
    pq.write_table(TABLE, path := tmp_path / "a")
    set_footer_total(path, total)
    assert read(mr.read_parquet(path)) == TABLE.to_pylist()
    assert mr.read_parquet(path).count(local=True) == 5


def test_a_merge_keeps_the_rows_of_a_file_with_a_wrong_total(tmp_path):
    delta = Delta(tmp_path)
    (path,) = delta.run(TABLE.to_pylist(), splits=1).files
    set_footer_total(tmp_path / path, 0)
    delta.run([{"id": 4}], "merge", key="id")
    assert delta.collect() == TABLE.to_pylist()


def test_a_row_group_with_fewer_rows_than_it_declares(tmp_path):
    pq.write_table(TABLE, path := tmp_path / "a", store_schema=False)
    replace_last(path, b"\x16\x0a\x26\x08", b"\x16\x0c\x26\x08")
    assert pq.read_metadata(path).row_group(0).num_rows == 6
    with pytest.raises(mr.InputError, match="row group 0 has 5 rows, but declares 6"):
        read(mr.read_parquet(path))


def test_statistics_of_another_type_than_the_column(tmp_path):
    pq.write_table(TABLE, path := tmp_path / "a", store_schema=False)
    replace_last(path, b"\x1c\x15\x04\x19", b"\x1c\x15\x02\x19")
    with pytest.raises(mr.InputError, match="'id' has another type in row group 0"):
        read(mr.read_parquet(path, filters=[("id", ">", 0)]))


class LocalKeys(encryption.KmsClient):
    def __init__(self, config):
        super().__init__()

    def wrap_key(self, key_bytes, master_key_identifier):
        return base64.b64encode(key_bytes)


def write_encrypted(path, **options):
    properties = encryption.CryptoFactory(LocalKeys).file_encryption_properties(
        encryption.KmsConnectionConfig(), encryption.EncryptionConfiguration("footer", **options)
    )
    table = pa.table({"secret": ["a", "b"], "id": [1, 2], "nested": [{"x": 1, "y": 2}] * 2})
    pq.write_table(table, path, encryption_properties=properties)
    return path


def test_only_the_encrypted_columns_are_rejected(tmp_path):
    keys = {"key": ["secret", "nested.y"]}
    path = write_encrypted(tmp_path / "a", column_keys=keys, plaintext_footer=True)
    assert read(mr.read_parquet(path, ["id"], [("id", ">", 1)])) == [{"id": 2}]
    for options in [{}, {"columns": ["id"], "filters": [("secret", "=", "a")]}]:
        with pytest.raises(mr.InputError, match="the column 'secret' is encrypted"):
            read(mr.read_parquet(path, **options))
    with pytest.raises(mr.InputError, match="the column 'nested' is encrypted"):
        read(mr.read_parquet(path, ["nested"]))


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_a_uniformly_encrypted_file_is_rejected(tmp_path, plaintext_footer):
    path = write_encrypted(
        tmp_path / "a", uniform_encryption=True, plaintext_footer=plaintext_footer
    )
    with pytest.raises(mr.InputError, match="cannot decrypt"):
        read(mr.read_parquet(path))


def test_an_unsupported_codec_is_not_called_corruption(tmp_path):
    pq.write_table(TABLE, path := tmp_path / "a", compression="snappy")
    replace_last(path, b"id\x15\x02", b"id\x15\x06")
    with pytest.raises(mr.InputError, match=r"uses an unsupported feature of Parquet: .*LZO"):
        read(mr.read_parquet(path))


def test_only_the_orc_columns_with_a_union_are_rejected(tmp_path):
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1]), pa.array(["a"])])
    table = pa.table({"id": [1], "top": union, "nested": pa.ListArray.from_arrays([0, 1], union)})
    orc.write_table(table, tmp_path / "a")
    assert read(mr.read_orc(tmp_path, ["id"])) == [{"id": 1}]
    for name in ("top", "nested"):
        with pytest.raises(mr.InputError, match=f"'{name}' holds an ORC uniontype"):
            read(mr.read_orc(tmp_path, [name]))


@pytest.mark.parametrize(
    ("attributes", "value"),
    [
        ({"spark.sql.catalyst.type": "time(6)"}, 45_296_789_012_000),
        ({"iceberg.long-type": "TIME"}, 45_296_789_012),
    ],
)
def test_an_orc_time(tmp_path, attributes, value):
    schema = pa.schema([pa.field("t", pa.int64(), metadata=attributes)])
    orc.write_table(pa.table({"t": [value, None]}, schema), tmp_path / "a")
    dataset = mr.read_orc(tmp_path, filters=[("t", ">", "12:00")])
    assert read(dataset) == [{"t": time(12, 34, 56, 789012)}]


def test_an_orc_file_of_zero_bytes_has_no_rows(tmp_path):
    write(tmp_path / "000000_0", b"")
    assert read(mr.read_orc(tmp_path, ["id"])) == []
    orc.write_table(TABLE, tmp_path / "000001_0")
    assert mr.read_orc(tmp_path).to_arrow(local=True) == TABLE


@pytest.mark.parametrize("source", [mr.read_parquet, mr.read_avro])
def test_other_files_of_zero_bytes_are_rejected_as_empty(tmp_path, source):
    with pytest.raises(mr.InputError, match=r"is empty \(0 bytes\)"):
        read(source(write(tmp_path / "a", b"")))


@pytest.mark.parametrize("format", ["parquet", "orc", "avro"])
def test_the_schema_of_a_file_with_no_rows_survives(tmp_path, format):
    table, path = pa.table({"id": pa.array([], pa.int32())}), tmp_path / "a"
    if format == "avro":
        schema = {"type": "record", "name": "Row", "fields": [{"name": "id", "type": "int"}]}
        with path.open("wb") as file:
            fastavro.writer(file, schema, [])
    else:
        (pq if format == "parquet" else orc).write_table(table, path)
    dataset = getattr(mr, f"read_{format}")(path)
    assert dataset.to_arrow(local=True) == table
    dataset.write_parquet(tmp_path / "output").run(local=True)
    assert pq.read_table(tmp_path / "output") == table
