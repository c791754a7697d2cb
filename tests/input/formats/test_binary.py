import gzip

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr
from tests.fixtures.reading import TaskEnv, cut_everywhere, read, write


@settings(max_examples=40)
@given(st.binary(max_size=20), st.integers(1, 7), st.booleans())
def test_fixed_records_are_the_same_wherever_the_file_is_cut(tmp_path, data, size, columnar):
    whole = len(data) - len(data) % size
    env = TaskEnv(skip=True)
    dataset = mr.read_records(write(tmp_path / "a", data), size)
    for records in cut_everywhere(dataset, columnar, env):
        assert records == [data[at : at + size] for at in range(0, whole, size)]
        assert [bad[:2] for bad in env.bad] == [(f"byte {whole}", data[whole:])][: len(data) % size]
        env.bad.clear()


def test_fixed_records_compressed_keyed_and_as_arrow(tmp_path):
    path = write(tmp_path / "a.gz", gzip.compress(b"a\0\0b\0\0"))
    assert read(mr.read_records(path, 3, keyed=True))[1] == ((str(path), 3), b"b\0\0")
    (block,) = TaskEnv().blocks(mr.read_records(path, 3), columnar=True)
    assert block.batch() == pa.record_batch({"record": [b"a\0\0", b"b\0\0"]})
    with pytest.raises(mr.InputError, match=r"a\.gz, byte 4: the file ends with 2 bytes"):
        read(mr.read_records(path, 4))


def test_whole_files(tmp_path):
    contents = {"a": b"x" * 100, "b": b"", "c.gz": b"inside"}
    for name, content in contents.items():
        write(tmp_path / name, gzip.compress(content) if name.endswith(".gz") else content)
    expected = [(str(tmp_path / name), content) for name, content in contents.items()]
    assert read(mr.read_files(tmp_path, split_size=10)) == read(mr.read_files(tmp_path)) == expected
    assert read(mr.read_files(tmp_path / "b", keyed=True)) == [((expected[1][0], 0), expected[1])]


def test_a_whole_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("mr_dag.input.formats.whole_file.LARGEST_WHOLE_FILE", 1000)
    for path in (
        write(tmp_path / "a", bytes(1001)),
        write(tmp_path / "b.gz", gzip.compress(bytes(1001))),
    ):
        with pytest.raises(mr.InputError, match="that read_files takes as one record"):
            read(mr.read_files(path))
