"""The readers inside whole jobs."""

import dask.bag as db
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mr_dag as mr
from tests.fixtures.reading import write

ROWS = [
    {"k": "a", "text": 'two\r\nlines, "quoted"'},
    {"k": "", "text": ""},
    {"k": "b/é", "text": " ; "},
]


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_what_a_job_wrote_reads_back(tmp_path, format, compression):
    sink = getattr(mr.from_items(ROWS, splits=4), f"write_{format}")
    sink(tmp_path / "out", compression=compression).run(local=True)
    assert getattr(mr, f"read_{format}")(tmp_path / "out").collect(local=True) == ROWS


def test_an_empty_file_and_a_filter_that_empties_a_split(tmp_path):
    write(tmp_path / "a", "")
    write(tmp_path / "b", "x\nx\nx\ny\n")
    assert mr.read_text(tmp_path / "a").sort().collect(local=True) == []
    kept = mr.read_text(tmp_path, split_size=2).filter(lambda line: line == "y")
    assert kept.sort().collect(local=True) == ["y"]


def test_malformed_records_are_skipped_and_listed(tmp_path):
    path = write(tmp_path / "a.jsonl", "1\n{\n3\n")
    job = mr.read_jsonl(path, split_size=3).write_jsonl(tmp_path / "out")
    with pytest.raises(mr.InputError, match=r"a\.jsonl, line 2"):
        job.run(local=True)
    (skipped,) = job.run(local=True, max_bad_records=1).skipped
    assert "line 2" in str(skipped)
    assert mr.read_jsonl(tmp_path / "out").collect(local=True) == [1, 3]


@pytest.mark.parametrize("size", [3, 5000])
def test_an_aggregate_over_tiny_and_large_files(tmp_path, size):
    write(tmp_path / "csv/a", "k,n,other\n" + "x,1,_\n" * size)
    write(tmp_path / "csv/b", "n,k\n2,x\n,y\n")
    pq.write_table(pa.table({"k": ["x"] * size, "n": [1] * size, "o": [0] * size}), tmp_path / "p")
    for rows, totals in [
        (mr.read_csv(tmp_path / "csv", types={"n": int}), [size + 1, 1]),
        (mr.read_parquet(tmp_path / "p"), [size]),
    ]:
        counts = rows.aggregate("k", n=mr.count).collect(local=True)
        assert sorted((row["n"] for row in counts), reverse=True) == totals


def test_dask_collections_and_futures(client):
    bag = db.from_sequence(range(10), npartitions=3)
    assert mr.from_dask(bag).collect(client) == list(range(10))
    frame = pd.DataFrame({"n": range(4), "s": list("abcd")})
    assert mr.from_dask(dd.from_pandas(frame, 2)).collect(client) == frame.to_dict("records")
    assert mr.from_dask(client.map(list, ["ab", "c"])).collect(client) == ["a", "b", "c"]


def test_files_on_the_workers(client, tmp_path):
    """Both hosts see the same folder here, so it is two files, or two replicas of one."""
    pq.write_table(pa.table({"n": range(4)}), tmp_path / "a", row_group_size=1)
    for replicated, copies in [(False, 2), (True, 1)]:
        rows = mr.read_parquet(mr.on_workers(tmp_path, replicated), split_size=400)
        assert [row["n"] for row in rows.collect(client)] == [0, 1, 2, 3] * copies


def test_maps_run_beside_their_hdfs_blocks(cluster, hdfs, tmp_path):
    hosts = [[worker.host] for worker in cluster.workers]
    hdfs.put("/a", b"123456789\n" * 40, 100, hosts)
    job = mr.read_text(f"{hdfs.url}/a").write_text(tmp_path / "out")
    result = job.run(cluster.client, locality_wait=60, backups=False)
    assert sorted((a.task, [a.host]) for a in result.attempts) == list(enumerate(hosts * 2))
    assert result.counters["mr.input.records"] == 40
