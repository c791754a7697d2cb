import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

import mr_dag as mr
from mr_dag.input.files.seekable import PagedFile
from tests.fixtures.reading import TaskEnv, read, write

NUMBERS = pa.table({"n": range(300), "s": [f"row {n}" for n in range(300)]})


def save(path, table, **options):
    path.parent.mkdir(exist_ok=True)
    orc.write_table(table, path, **{"stripe_size": 1, "batch_size": 50, **options})
    return path


@pytest.mark.parametrize("codec", ["zlib", "snappy", "lz4", "zstd"])
def test_codecs(tmp_path, codec):
    path = save(tmp_path / "a", NUMBERS, compression=codec)
    assert read(mr.read_orc(path)) == NUMBERS.to_pylist()


def test_each_stripe_is_read_once_at_any_split_size(tmp_path):
    path = save(tmp_path / "a", NUMBERS)
    for size in (37, 500, None):
        keyed = read(mr.read_orc(path, split_size=size, keyed=True))
        assert keyed == [((str(path), row["n"]), row) for row in NUMBERS.to_pylist()]
    env, rows = TaskEnv(), mr.read_orc(path, split_size=37)
    assert sum(bool(env.read(rows, [split])) for split in env.plan(rows)) == 6


def test_pyarrow_s_rows_and_types_come_back(tmp_path):
    table = pa.table(
        {
            "small": pa.array([1, None], pa.int8()),
            "ratio": pa.array([0.5, None], pa.float32()),
            "price": pa.array([Decimal("1.50"), None], pa.decimal128(6, 2)),
            "day": [date(1500, 3, 1), None],
            "wall": [datetime(2024, 7, 1, 12), None],
            "instant": [datetime(1969, 7, 1, 12, tzinfo=UTC), None],
            "tags": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int16())),
            "a.b": [{"bytes": [b"\0", None]}, None],
        }
    )
    rows = mr.read_orc(save(tmp_path / "a", table))
    assert read(rows) == table.to_pylist()
    rows.write_parquet(tmp_path / "out").run(local=True)
    assert pq.read_table(tmp_path / "out").equals(table)


def test_folders_columns_and_filters(tmp_path, how):
    save(tmp_path / "day=1/a.orc", NUMBERS.select(["n"]))
    save(tmp_path / "day=1/empty.orc", NUMBERS[:0])
    save(tmp_path / "day=2/a.orc", NUMBERS)
    rows = mr.read_orc(tmp_path, ["day", "s"], [("n", "==", 77)])
    assert rows.collect(**how) == [{"day": 1, "s": None}, {"day": 2, "s": "row 77"}]
    assert TaskEnv().places(rows) == ["row 77"] * 2
    assert mr.read_orc(tmp_path).count(**how) == ds.dataset(tmp_path, format="orc").count_rows()
    assert read(mr.read_orc(tmp_path, ["day"])) == [{"day": 1}] * 300 + [{"day": 2}] * 300


def test_long_values_come_a_few_at_a_time(tmp_path):
    table = pa.table({"s": pa.repeat("x" * 100_000, 300)})
    path = save(tmp_path / "a", table, stripe_size=2**30, compression="zstd")
    before = pa.total_allocated_bytes()
    used = [pa.total_allocated_bytes() - before for _ in TaskEnv().blocks(mr.read_orc(path))]
    assert max(used) < table.nbytes / 5


def test_a_file_on_s3_is_read_in_pages(tmp_path, monkeypatch, s3):
    monkeypatch.setattr(PagedFile, "PAGE", 1000)
    s3.fs.pipe(f"{s3.url}/a", save(tmp_path / "a", NUMBERS).read_bytes())
    rows = mr.read_orc(f"{s3.url}/a", split_size=2000, storage_options=s3.options)
    assert read(rows) == NUMBERS.to_pylist()


def test_damaged_files(tmp_path):
    whole = save(tmp_path / "a", NUMBERS, compression="zlib").read_bytes()
    cuts = random.Random(0).sample(range(1, len(whole)), 40)
    for content in (
        b"n,s\n",
        *(whole[:at] for at in cuts),
        whole[:9] + bytes(400) + whole[409:],
    ):
        with pytest.raises(mr.InputError, match="b is truncated, corrupt or not ORC"):
            read(mr.read_orc(write(tmp_path / "b", content)))
    pq.write_table(NUMBERS, tmp_path / "c")
    with pytest.raises(mr.InputError, match=r"and not ORC\. Read it with read_parquet"):
        read(mr.read_orc(tmp_path / "c"))


def test_a_transactional_hive_table_is_refused(tmp_path):
    names = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction"]
    table = pa.table({**{name: [0] for name in names}, "row": [{"n": 1}]})
    with pytest.raises(mr.InputError, match="transactional Hive table"):
        read(mr.read_orc(save(tmp_path / "bucket_00000", table)))
