import io
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mr_dag as mr
from mr_dag.storage import extras
from tests.fixtures.reading import TaskEnv, cut_everywhere, read, write

ROWS = [{"n": n, "s": f"row {n}"} for n in range(12)]


def avro(rows, codec="null", **types):
    fields = [{"name": n, "type": t} for n, t in (types or {"n": "int", "s": "string"}).items()]
    file = io.BytesIO()
    schema = {"type": "record", "name": "Row", "fields": fields}
    fastavro.writer(file, schema, rows, codec, sync_interval=20, sync_marker=bytes(range(200, 216)))
    return file.getvalue()


def test_each_block_is_read_once_wherever_the_file_is_cut(tmp_path):
    path = write(tmp_path / "a", avro(ROWS))
    assert all(rows == ROWS for rows in cut_everywhere(mr.read_avro(path)))
    env, rows = TaskEnv(), mr.read_avro(path, split_size=40, keyed=True)
    assert sum(bool(env.read(rows, [split])) for split in env.plan(rows)) > 2
    keys = [key for key, _ in read(rows)]
    assert keys == sorted(set(keys)) == [key for key, _ in read(mr.read_avro(path, keyed=True))]
    assert env.places(rows)[1] == f"row 1 of the block at byte {keys[0][1][0]}"


@pytest.mark.parametrize("codec", ["deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_codecs(tmp_path, codec):
    assert read(mr.read_avro(write(tmp_path / "a", avro(ROWS, codec)), split_size=50)) == ROWS


def test_a_file_on_s3(s3):
    s3.fs.pipe(f"{s3.url}/a", avro(ROWS))
    assert read(mr.read_avro(f"{s3.url}/a", split_size=150, storage_options=s3.options)) == ROWS


def test_folders_and_a_column_that_was_added(tmp_path, how):
    write(tmp_path / "day=1/a.avro", avro([{"n": 1}], n="int"))
    write(tmp_path / "day=1/empty.avro", avro([], n="int"))
    write(tmp_path / "day=2/a.avro", avro(ROWS[:1]))
    assert mr.read_avro(tmp_path).collect(**how) == [{"n": 1, "day": 1}, {**ROWS[0], "day": 2}]
    chosen = read(mr.read_avro(tmp_path, ["day", "s"]))
    assert [list(row.values()) for row in chosen] == [[1, None], [2, "row 0"]]
    assert mr.read_avro(tmp_path).aggregate([], n=("s", mr.count)).collect(**how) == [{"n": 1}]
    with pytest.raises(mr.InputError, match="has a column named 'x'"):
        read(mr.read_avro(tmp_path, ["x"]))


def test_parquet_output_keeps_the_types(tmp_path):
    price = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
    instant = {"type": "long", "logicalType": "timestamp-millis"}
    columns = {
        "n": ("int", 1, pa.int32()),
        "nothing": (["null", "float"], None, pa.float32()),
        "price": (price, Decimal("1.50"), pa.decimal128(6, 2)),
        "at": (instant, datetime(2024, 1, 2, tzinfo=UTC), pa.timestamp("ms", "UTC")),
        "day": ({"type": "int", "logicalType": "date"}, date(2024, 1, 2), pa.date32()),
        "id": ({"type": "string", "logicalType": "uuid"}, UUID(int=5), pa.uuid()),
        "tags": ({"type": "map", "values": "int"}, {"a": 1}, pa.map_(pa.string(), pa.int32())),
        "either": (["long", "string"], "a", pa.string()),
        "next": (["null", "Row"], None, None),
    }
    types, row, kinds = ({name: column[n] for name, column in columns.items()} for n in range(3))
    rows = mr.read_avro(write(tmp_path / "a", avro([row], **types)))
    assert read(rows) == [row]
    rows.write_parquet(tmp_path / "out").run(local=True)
    assert pq.read_table(tmp_path / "out").schema.types[:-1] == list(kinds.values())[:-1]


def test_a_file_of_other_values_than_records(tmp_path):
    with (tmp_path / "a").open("wb") as file:
        fastavro.writer(file, "string", ["a", "b"])
    assert read(mr.read_avro(tmp_path)) == ["a", "b"]


def outcome(path, content, split_size=None):
    try:
        return TaskEnv(skip=True).read(mr.read_avro(write(path, content), split_size=split_size))
    except mr.InputError as error:
        assert f"{path} is truncated, corrupt or not Avro: " in str(error)
        return None


def test_damage_never_drops_or_changes_a_row(tmp_path):
    whole = avro(ROWS, "snappy")
    sync, path = whole[-16:], tmp_path / "a"
    for at in range(1, len(whole)):
        if not whole[:at].endswith(sync):  # Avro cannot show a cut between blocks.
            assert outcome(path, whole[:at], at % 2 * 100 or None) is None, at
    for at in range(whole.index(sync), len(whole)):
        changed = whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :]
        assert outcome(path, changed, at % 2 * 100 or None) in (None, ROWS), at
    assert outcome(path, whole + b"\x80") is None


def test_a_date_that_python_cannot_hold(tmp_path):
    path = write(tmp_path / "a", avro([{"d": 10**7}], d={"type": "int", "logicalType": "date"}))
    with pytest.raises(mr.InputError, match="outside Python's years"):
        read(mr.read_avro(path))


@pytest.mark.parametrize("source", [mr.read_parquet, mr.read_orc, mr.read_json, mr.read_text])
def test_other_sources_name_read_avro(tmp_path, source):
    path = write(tmp_path / "a", avro(ROWS))
    with pytest.raises(mr.InputError, match=r"is an Avro file.*read_avro"):
        read(source(path))


def test_a_missing_extra_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(extras.importlib.util, "find_spec", lambda name: None)
    for name in ("avro", "orc"):
        with pytest.raises(ImportError, match=rf"pip install 'mr-dag\[{name}\]'"):
            getattr(mr, f"read_{name}")("a")
