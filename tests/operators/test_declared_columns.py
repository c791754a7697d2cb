"""A merged join has the declared columns of a side that has no rows."""

import sqlite3
from contextlib import closing

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

import mr_dag as mr

TABLE = pa.table({"id": [1], "town": ["Ulm"]})
ORDERS = mr.from_items([{"id": 1, "total": 5}])
EXPECTED = [{"id": 1, "total": 5, "town": None}]


def read_parquet(path, **options):
    pq.write_table(TABLE, path)
    return mr.read_parquet(path, **options)


def read_orc(path):
    orc.write_table(TABLE, path)
    return mr.read_orc(path)


def read_avro(path):
    fields = [{"name": "id", "type": "long"}, {"name": "town", "type": "string"}]
    with path.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "row", "fields": fields}, [])
    return mr.read_avro(path)


def read_csv(path):
    path.write_text("id,town\n")
    return mr.read_csv(path)


def read_jsonl(path):
    path.write_text("")
    return mr.read_jsonl(path, columns=["id", "town"])


def read_sql(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("create table shops (id integer, town text)")
    return mr.read_sql("select * from shops", f"sqlite:///{path}")


def read_delta(path):
    mr.from_arrow(TABLE).write_delta(path).run(local=True)
    return mr.read_delta(path, filters=[("id", ">", 1)])


def read_iceberg(path):
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("test", uri=f"sqlite:///{path}.db", warehouse=f"file://{path}")
    catalog.create_namespace("test")
    table = catalog.create_table("test.shops", TABLE.schema)
    catalog.close()
    return mr.read_iceberg(table)


def drop_rows(dataset):
    return dataset.filter(lambda row: row["id"] < 0)


@pytest.mark.parametrize(
    "read_empty",
    [
        lambda path: read_parquet(path, filters=[("id", ">", 1)]),
        lambda path: drop_rows(read_parquet(path)),
        lambda path: drop_rows(read_orc(path)),
        lambda path: mr.from_arrow(TABLE[:0]),
        *(read_avro, read_csv, read_jsonl, read_sql, read_delta, read_iceberg),
    ],
)
def test_each_source_declares_its_columns(read_empty, tmp_path):
    joined = ORDERS.join(read_empty(tmp_path / "shops"), "id", how="left", merge=True)
    assert joined.collect(local=True) == EXPECTED


@pytest.mark.parametrize("strategy", [{}, {"broadcast": True}, {"partitions": 3}], ids=str)
@pytest.mark.parametrize("how", ["left", "right", "outer"])
def test_each_join_fills_in_the_empty_side(how, strategy):
    empty = drop_rows(mr.from_arrow(TABLE))
    sides = {"left": [(ORDERS, empty)], "right": [(empty, ORDERS)]}
    for left, right in sides.get(how, [(ORDERS, empty), (empty, ORDERS)]):
        joined = left.join(right, "id", how=how, merge=True, **strategy)
        assert joined.collect(local=True) == EXPECTED
        assert joined.map(lambda row: row["town"]).collect(local=True) == [None]


@pytest.mark.parametrize(
    "transform",
    [
        lambda empty: empty.sort("id").distinct().limit(5),
        lambda empty: empty.union(mr.from_items([{"id": 2}])),
        lambda empty: empty.aggregate("id", town=("town", mr.first)),
        lambda empty: empty.aggregate("id").join(empty, "id", merge=True),
        lambda empty: empty.persist(local=True),
    ],
)
def test_declared_columns_pass_through_steps(transform):
    right = transform(drop_rows(mr.from_arrow(TABLE)))
    assert ORDERS.join(right, "id", how="left", merge=True).collect(local=True) == EXPECTED


def test_pruned_partitions_keep_their_columns_and_types(tmp_path):
    mr.from_arrow(TABLE).write_parquet(tmp_path / "shops", partition_by="id").run(local=True)
    shops = mr.read_parquet(tmp_path / "shops", filters=[("id", ">", 1)])
    table = ORDERS.join(shops, "id", how="left", merge=True).to_arrow(local=True)
    assert (table.to_pylist(), table["town"].type) == (EXPECTED, pa.string())
