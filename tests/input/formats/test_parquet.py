import re
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

import mr_dag as mr
from mr_dag.input.files.input_file import LocalFile
from tests.fixtures.reading import TaskEnv, cut_everywhere, read, write


def save(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


@pytest.fixture
def bytes_read(monkeypatch):
    lengths = []
    real = LocalFile.read

    def counting(self, start, end):
        lengths.append(end - start)
        return real(self, start, end)

    monkeypatch.setattr(LocalFile, "read", counting)
    return lengths


def test_rows_are_the_same_wherever_the_file_is_cut(tmp_path):
    path = save(tmp_path / "a", {"n": range(5)}, row_group_size=2, store_schema=False)
    for records in cut_everywhere(mr.read_parquet(path, keyed=True), blocks=False):
        assert records == [((str(path), n), {"n": n}) for n in range(5)]


def test_row_groups_are_shared_among_splits(tmp_path):
    path = save(tmp_path / "a", {"n": range(40_000)}, row_group_size=10_000)
    dataset = mr.read_parquet(path, split_size=path.stat().st_size // 4 + 1)
    env = TaskEnv()
    assert [len(env.read(dataset, [split])) for split in env.plan(dataset)] == [10_000] * 4
    assert sum(block.size for block in env.blocks(dataset)) == path.stat().st_size
    assert env.places(dataset)[-1] == "row 39999"


def test_values_keep_their_types(tmp_path):
    rows = [
        {"n": 2**62 + 1, "d": date(1, 1, 1), "m": Decimal("1.50"), "l": [{"x": b"\0"}, None]},
        dict.fromkeys("ndml"),
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a")
    assert repr(read(mr.read_parquet(tmp_path / "a"))) == repr(rows)
    assert read(mr.read_parquet(tmp_path / "a", ["m", "n"]))[1] == {"m": None, "n": None}


def test_an_int96_timestamp_in_the_year_9999(tmp_path):
    last = datetime(9999, 12, 31, 23, 59, 59)
    path = save(tmp_path / "a", {"t": [last]}, use_deprecated_int96_timestamps=True)
    assert read(mr.read_parquet(path, filters=[("t", ">", datetime(3000, 1, 1))])) == [{"t": last}]


def test_a_value_that_python_cannot_hold_is_named(tmp_path):
    path = save(tmp_path / "a", {"d": pa.array([10**8], pa.date32())})
    with pytest.raises(mr.InputError, match=r"row 0: .*no Python form"):
        read(mr.read_parquet(path))


def test_a_name_with_a_dot_is_not_a_path(tmp_path):
    path = save(tmp_path / "a", {"a": [{"b": 1, "c": 2}], "a.b": [3]})
    assert read(mr.read_parquet(path, ["a.b"], [("a.b", "=", 3)])) == [{"a.b": 3}]
    assert read(mr.read_parquet(path, ["a"])) == [{"a": {"b": 1, "c": 2}}]


def test_unneeded_columns_and_row_groups_are_not_read(tmp_path, bytes_read):
    columns = {"n": range(50_000), "wide": [f"{n:0100}" for n in range(50_000)]}
    path = save(tmp_path / "a", columns, row_group_size=1000, compression="none")
    env, size = TaskEnv(slots=1), path.stat().st_size
    dataset = mr.read_parquet(path)
    (split,) = env.plan(dataset)
    blocks = list(dataset.node.reader.only(["n"]).blocks(split, env, True))
    assert pa.concat_batches([b.batch() for b in blocks]) == pa.record_batch({"n": range(50_000)})
    assert sum(bytes_read) < size / 5
    bytes_read.clear()
    found = env.read(mr.read_parquet(path, ["wide"], [("n", "=", 1234)], keyed=True))
    assert found == [((str(path), 1234), {"wide": f"{1234:0100}"})]
    assert sum(bytes_read) < size / 10


def test_key_value_folders_are_columns_with_one_type_for_the_table(tmp_path):
    save(tmp_path / "year=2023/zip=007/a", {"n": [1]})
    save(tmp_path / "year=2024/zip=10/a", {"n": [2]})
    save(tmp_path / "year=__HIVE_DEFAULT_PARTITION__/zip=a%2Fb/a", {"n": [3]})
    expected = [
        {"n": 1, "year": 2023, "zip": "007"},
        {"n": 2, "year": 2024, "zip": "10"},
        {"n": 3, "year": None, "zip": "a/b"},
    ]
    assert read(mr.read_parquet(tmp_path, split_size=100)) == expected
    assert read(mr.read_parquet(tmp_path, ["zip"])) == [{"zip": row["zip"]} for row in expected]
    write(tmp_path / "year=2023/zip=007/a", "never opened")
    assert read(mr.read_parquet(tmp_path, filters=[("year", ">", 2023)])) == expected[1:2]


def test_a_filter_of_the_wrong_type_is_an_error_and_not_an_empty_result(tmp_path):
    save(tmp_path / "day=2024-01-02/year=2024/a", {"n": [1]})
    for wrong in [("year", "=", "last"), ("n", "!=", "one"), ("day", "=", 5), ("n", "in", ["x"])]:
        with pytest.raises(mr.InputError, match="the filters do not fit its columns"):
            read(mr.read_parquet(tmp_path, filters=[wrong]))
    with pytest.raises(mr.InputError, match="No file of the input has a column named 'm'"):
        read(mr.read_parquet(tmp_path, ["m"]))


def test_long_values_behind_a_dictionary_come_in_bounded_blocks(tmp_path):
    column = pa.DictionaryArray.from_arrays([0] * 1500, ["x" * 100_000])
    path = save(tmp_path / "a", {"s": column}, store_schema=False)
    sizes = [
        block.batch().nbytes for block in TaskEnv().blocks(mr.read_parquet(path), columnar=True)
    ]
    assert sum(sizes) > 150e6
    assert max(sizes) < 20e6


def test_damage_is_an_input_error_and_a_failing_disk_is_not(tmp_path, monkeypatch):
    path = save(tmp_path / "a", {"n": range(1000)}, write_page_checksum=True, compression="none")
    whole = path.read_bytes()
    flipped = whole[:500] + b"\xff" + whole[501:]
    for content in [
        b"a,b\n1,2\n3,4\n",
        whole[:-9],
        flipped,
        whole[:4] + b"\xff" * 9 + whole[13:],
    ]:
        with pytest.raises(mr.InputError, match="a is truncated, corrupt or not Parquet"):
            read(mr.read_parquet(write(path, content)))

    def failing(self, start, end):
        raise OSError("the disk failed")

    env, dataset = TaskEnv(), mr.read_parquet(write(path, whole))
    splits = env.plan(dataset)
    monkeypatch.setattr(LocalFile, "read", failing)
    with pytest.raises(OSError, match="the disk failed"):
        env.read(dataset, splits)
    with pytest.raises(mr.InputError, match=r"Cannot read .*the disk failed"):
        env.plan(dataset)


def test_a_column_that_some_files_lack_is_null_in_them(tmp_path):
    for n in range(30):  # More than planning samples.
        save(tmp_path / f"{n:02}", {"n": [n]} | ({"rare": [5]} if n == 14 else {}))
    rows = read(mr.read_parquet(tmp_path, ["rare"]))
    assert rows == [{"rare": 5 if n == 14 else None} for n in range(30)]
    assert read(mr.read_parquet(tmp_path, ["n"], [("rare", ">", 1)])) == [{"n": 14}]
    lacking = [("rare", "in", [None]), ("n", ">", 28)]
    assert read(mr.read_parquet(tmp_path, filters=lacking)) == [{"n": 29}]
    counts = mr.read_parquet(tmp_path).aggregate("rare", files=mr.count).collect(local=True)
    assert {row["rare"]: row["files"] for row in counts} == {None: 29, 5: 1}
    with pytest.raises(mr.InputError, match="No file of the input has a column named 'rar'"):
        read(mr.read_parquet(tmp_path, filters=[("rar", "=", 1)]))
    with pytest.raises(mr.Error, match="'rar'"):
        mr.read_parquet(tmp_path).aggregate("rar", files=mr.count).collect(local=True)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (("dt", "=", "20260302"), [1]),
        (("dt", "in", ["20260301", 20260303]), [0, 2]),
        (("dt", ">", date(2026, 3, 2)), None),
        (("month", ">=", 10), [1, 2]),
        (("month", "not in", [9]), [1, 2]),
        (("month", "=", "09"), [0]),
        (("day", "<", date(2026, 3, 2)), [0]),
        (("open", "=", False), [0, 2]),
    ],
)
def test_a_filter_on_a_folder_matches_as_text_or_as_a_value(tmp_path, condition, expected):
    for n in range(3):
        folders = f"dt=2026030{n + 1}/month={9 + n:02}/day=2026-03-0{n + 1}/open={n == 1}"
        save(tmp_path / folders.lower() / "a", {"n": [n]})
    dataset = mr.read_parquet(tmp_path, ["n"], [condition])
    if expected is None:
        with pytest.raises(mr.InputError, match="dt is int64, which cannot be compared"):
            read(dataset)
    else:
        assert [row["n"] for row in read(dataset)] == expected


def test_the_column_and_row_of_a_timestamp_out_of_range_are_named(tmp_path):
    for zone in (None, "UTC"):
        far = pa.array([0, None, 2**62, 0], pa.timestamp("ms", zone))
        with pytest.raises(mr.InputError, match="row 2: the value in the column 'far'"):
            read(mr.read_parquet(save(tmp_path / "a", {"n": range(4), "far": far})))


def test_other_columnar_formats_are_named(tmp_path):
    table = pa.table({"n": [1]})
    orc.write_table(table, tmp_path / "ORC file")
    for name, new in [("IPC (Feather) file", pa.ipc.new_file), ("IPC stream", pa.ipc.new_stream)]:
        with new(tmp_path / f"Arrow {name}", table.schema) as writer:
            writer.write(table)
    write(tmp_path / "Avro file", b'Obj\x01\x02\x16avro.schema\x0c"long"\x00' + bytes(16))
    for path in tmp_path.iterdir():
        with pytest.raises(mr.InputError, match=re.escape(f"is an {path.name}, and not Parquet")):
            read(mr.read_parquet([path]))


@pytest.mark.parametrize("columnar", [False, True])
@pytest.mark.parametrize("nested", [False, True])
def test_long_values_after_many_short_ones_are_decoded_a_few_at_a_time(tmp_path, columnar, nested):
    column = pa.DictionaryArray.from_arrays([0] * 20_000 + [1] * 400, ["", "x" * 500_000])
    if nested:
        column = pa.ListArray.from_arrays([0, *range(len(column) + 1)], column)
    path = save(tmp_path / "a", {"s": column}, store_schema=False)
    before, worker_local, contents = pa.total_allocated_bytes(), [], []
    for block in TaskEnv().blocks(mr.read_parquet(path), columnar=columnar):
        worker_local.append(pa.total_allocated_bytes() - before)
        contents.append(block.content)
    assert sum(contents) > 200e6 and max(worker_local) < 150e6
    assert max(contents) < (24e6 if columnar else 3e6)
