"""``partition_by``, and whether other programs read what is written."""

from datetime import date
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from mr_dag.errors import OutputError
from mr_dag.output.folder import part_writer
from mr_dag.output.folder.destination import Folder
from mr_dag.output.formats.csv import CsvFormat
from mr_dag.output.formats.jsonl import JsonlFormat
from mr_dag.output.formats.parquet.format import ParquetFormat
from mr_dag.protocol.status import Outcome
from tests.output.driving import attempt, claim, write

AWKWARD = [None, "Zürich", "a/b", "..", "a%2Fb", "é =*\n", "None"]


@pytest.mark.parametrize("as_batch", [list, pa.array])
def test_awkward_values_are_kept_apart_and_inside(tmp_path, as_batch):
    rows = [{"n": n, "k": value} for n, value in enumerate(AWKWARD)]
    out = tmp_path / "out"
    files = write(Folder(out, ParquetFormat(), partition_by="k"), as_batch(rows))
    assert len(files) == len(rows) and {Path(f).resolve().parents[1] for f in files} == {out}
    assert ds.dataset(out, partitioning="hive").to_table().sort_by("n").to_pylist() == rows
    found = duckdb.sql(f"select k from '{out}/*/*.parquet' order by n").fetchall()
    assert [value for (value,) in found] == AWKWARD


@pytest.mark.parametrize("as_batch", [list, pa.array])
def test_folder_names(tmp_path, as_batch):
    row = {"a b": True, "day": date(2020, 1, 2), "k": "__HIVE_DEFAULT_PARTITION__", "n": -1}
    (file,) = write(Folder(tmp_path, JsonlFormat(), partition_by=list(row)), as_batch([row]), [])
    folders = "a%20b=true/day=2020-01-02/k=%5F_HIVE_DEFAULT_PARTITION__/n=-1"
    assert file == f"{tmp_path}/{folders}/part-00000.jsonl"


@pytest.mark.parametrize("as_batch", [list, pa.array])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"n": 1}, "has only"),
        ({"k": [1]}, "not a list"),
        ({"k": "x" * 300}, "limit is 255"),
        ({"k": "é" * 130}, "262 bytes"),
        ({"k": ""}, "empty string.*map it to None"),
    ],
)
def test_values_that_name_no_folder_are_refused(tmp_path, row, message, as_batch):
    with pytest.raises(OutputError, match=message):
        write(Folder(tmp_path, JsonlFormat(), partition_by="k"), as_batch([row]))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("as_batch", [list, pa.array])
def test_more_partitions_than_open_files(tmp_path, monkeypatch, as_batch):
    monkeypatch.setattr(part_writer, "MAX_OPEN", 3)
    monkeypatch.setattr(part_writer, "MAX_WAITING", 4000)
    rows = [{"n": n, "k": n % 7} for n in range(200)]
    committer = claim(Folder(tmp_path, ParquetFormat(), partition_by="k"))
    result = attempt(committer, 0, *(as_batch(rows[n : n + 20]) for n in range(0, 200, 20)))
    assert len(committer.commit(Outcome({}, results=(result,)))) > 7
    assert pq.read_table(tmp_path).to_pylist() == sorted(rows, key=lambda row: row["k"])


def test_a_new_partition_takes_the_tables_schema(tmp_path):
    table = Folder(tmp_path, ParquetFormat(), "overwrite_partitions", "day")
    write(table, [{"day": 2, "x": 0.5, "note": "a"}])
    write(table, [{"day": 1, "x": 1, "note": None}])
    with pytest.raises(OutputError, match="'x' is double in the partitions that stay"):
        write(table, [{"day": 3, "x": "text"}])
    write(table, [])
    assert pq.read_table(tmp_path).to_pydict() == {
        "x": [1, 0.5],
        "note": [None, "a"],
        "day": [1, 2],
    }


ROWS = [
    {"n": 1, "k": "a/b", "text": None},
    {"n": 2, "k": None, "text": 'say "é",\nthen'},
    {"n": 3, "k": "c", "text": "x"},
]


def outputs(root):
    for format in (ParquetFormat(), JsonlFormat(), CsvFormat()):
        write(Folder(root / format.name, format), ROWS[:1], [], ROWS[1:])
    write(Folder(root / "table", ParquetFormat(), partition_by="k"), ROWS[:1], [], ROWS[1:])


def test_output_opens_in_pyarrow_pandas_and_duckdb(tmp_path):
    outputs(tmp_path)
    for name in ("parquet", "table"):
        table = ds.dataset(tmp_path / name, partitioning="hive").to_table()
        assert table.sort_by("n").to_pylist() == ROWS
    assert pa.Table.from_pandas(pd.read_parquet(tmp_path / "parquet")).to_pylist() == ROWS
    assert ds.dataset(tmp_path / "csv", format="csv").to_table(["n"])["n"].to_pylist() == [1, 2, 3]
    lines = ds.dataset(tmp_path / "jsonl", pa.Table.from_pylist(ROWS).schema, "json")
    assert lines.to_table().to_pylist() == ROWS
    for frame in (
        pd.read_csv(tmp_path / "csv" / "part-00002.csv"),
        pd.read_json(tmp_path / "jsonl" / "part-00002.jsonl", lines=True),
    ):
        assert pa.Table.from_pandas(frame).to_pylist() == ROWS[1:]
    for pattern in ("parquet/*.parquet", "jsonl/*.jsonl", "csv/*.csv", "table/**/*.parquet"):
        found = duckdb.sql(f"select n::int, k, text from '{tmp_path}/{pattern}' order by n")
        assert found.fetchall() == [tuple(row.values()) for row in ROWS]
