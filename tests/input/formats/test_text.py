import bz2
import gzip
import io
import lzma
import tracemalloc

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr
from mr_dag.input import limits
from mr_dag.input.formats.record_boundaries import Framing
from tests.fixtures.reading import TaskEnv, cut_everywhere, read, write

both_ways = pytest.mark.parametrize("columnar", [False, True])


@pytest.fixture(autouse=True)
def arrow_for_small_files(monkeypatch):
    monkeypatch.setattr("mr_dag.input.formats.text.WORTH_ARROW", 0)


def as_open_cuts(text):
    return [line.removesuffix("\n") for line in io.StringIO(text, newline=None)]


def as_split_cuts(text, delimiter):
    records = text.split(delimiter)
    return records if records[-1] else records[:-1]


@settings(max_examples=120)
@given(st.text("ab\r\n\né\u2028\x0c\x85😀\0", max_size=14), st.booleans(), st.booleans())
def test_lines_are_the_same_wherever_the_file_is_cut(tmp_path, text, mark, columnar):
    path = write(tmp_path / "a.txt", "\ufeff" * mark + text)
    for records in cut_everywhere(mr.read_text(path), columnar):
        assert records == as_open_cuts(text)


@settings(max_examples=200)
@given(st.text("AB\n", max_size=16), st.text("AB\n", min_size=1, max_size=4), st.booleans())
def test_delimited_records_are_the_same_wherever_the_file_is_cut(tmp_path, text, mark, columnar):
    path = write(tmp_path / "a.txt", text)
    for records in cut_everywhere(mr.read_text(path, delimiter=mark), columnar):
        assert records == as_split_cuts(text, mark)


@both_ways
@pytest.mark.parametrize(
    ("text", "delimiter", "expected"),
    [
        ("ab\r\ncd\r\nlast", None, ["ab", "cd", "last"]),
        ("a\u2028b\x0cc\r\nd\n", None, ["a\u2028b\x0cc", "d"]),
        ("ABABCD", "ABC", ["AB", "D"]),
        ("a\n\n\nb\n\nc", "\n\n", ["a", "\nb", "c"]),
        ("a\r\nb§c§", "§", ["a\r\nb", "c"]),
        ("\ufeffa\n\ufeffb\n", None, ["a", "\ufeffb"]),
        ("\ufeff", None, []),
        ("", None, []),
        ("\n", None, [""]),
    ],
)
def test_known_traps(tmp_path, text, delimiter, expected, columnar):
    path = write(tmp_path / "a.txt", text)
    for size in range(1, 16):
        assert read(mr.read_text(path, delimiter=delimiter, split_size=size), columnar) == expected


def test_a_record_belongs_to_the_split_with_its_first_byte(tmp_path):
    dataset = mr.read_text(write(tmp_path / "a", "a\r\nbcdefg\nh\n"), split_size=2)
    env = TaskEnv()
    found = [env.read(dataset, [split]) for split in env.plan(dataset)]
    assert found == [["a"], ["bcdefg"], [], [], [], ["h"]]


@both_ways
def test_a_line_longer_than_blocks_and_splits(tmp_path, columnar):
    lines = ["a", "é" * 1_500_000, "b", "c" * 300_000]
    path = write(tmp_path / "a", "\r\n".join(lines))
    assert read(mr.read_text(path, split_size=400_000), columnar) == lines


def test_a_run_of_overlapping_delimiters_longer_than_the_search_window(tmp_path):
    text = "a" + "\n" * 150_001 + "b"
    dataset = mr.read_text(write(tmp_path / "a", text), delimiter="\n\n", split_size=70_001)
    assert read(dataset) == text.split("\n\n")


def test_keys_are_byte_offsets(tmp_path):
    path = write(tmp_path / "a", "\ufeffé\r\n\nb")
    expected = [((str(path), 3), "é"), ((str(path), 7), ""), ((str(path), 8), "b")]
    for records in cut_everywhere(mr.read_text(path, keyed=True)):
        assert records == expected


def test_arrow_gets_the_column_line(tmp_path):
    (block,) = TaskEnv().blocks(mr.read_text(write(tmp_path / "a", "a\nb\n")), columnar=True)
    assert block.batch() == pa.record_batch({"line": ["a", "b"]})
    assert block.column() == pa.array(["a", "b"])


@both_ways
@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
def test_latin1_read_as_utf8_names_the_file_the_line_and_the_cure(tmp_path, name, columnar):
    content = b"plain\r\n" * 50_000 + b"caf\xe9\r\nend"
    path = write(tmp_path / name, gzip.compress(content) if name.endswith("gz") else content)
    dataset = mr.read_text(path, split_size=100_001)
    with pytest.raises(mr.InputError, match=rf"{name}, line 50001: .*encoding="):
        read(dataset, columnar)
    env = TaskEnv(skip=True)
    assert env.read(dataset, columnar=columnar) == ["plain"] * 50_000 + ["end"]
    assert [bad[:2] for bad in env.bad] == [("line 50001", b"caf\xe9")]


def test_positions_count_skipped_lines(tmp_path):
    dataset = mr.read_text(write(tmp_path / "a", b"a\n\xff\nb\rc\n"), split_size=3)
    assert TaskEnv(skip=True).places(dataset) == ["line 1", "line 3", "line 4"]


def test_far_into_a_file_positions_are_offsets(tmp_path, monkeypatch):
    monkeypatch.setattr("mr_dag.input.formats.chunks.NUMBERED", 3)
    dataset = mr.read_text(write(tmp_path / "a", "a\nb\nc\n"), split_size=2)
    assert TaskEnv().places(dataset) == ["line 1", "line 2", "byte 4"]


@both_ways
@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *((name, "\u0a0a\u0d0a😀") for name in ["utf-16", "utf-16-be", "utf-32", "utf-8-sig"]),
        ("latin-1", "café\x85"),
        ("cp1252", "€5"),
        ("shift_jis", "表示"),
        ("cp037", "café"),
    ],
)
def test_encodings_at_any_split_size(tmp_path, encoding, word, columnar):
    path = write(tmp_path / "a", f"{word}\r\nb\n{word}".encode(encoding))
    for size in (1, 2, 3, 5, None):
        assert read(mr.read_text(path, encoding, split_size=size), columnar) == [word, "b", word]


def test_broken_utf16_names_its_line(tmp_path):
    path = write(tmp_path / "a", "a\nb\ud800c\n".encode("utf-16", "surrogatepass"))
    with pytest.raises(mr.InputError, match="line 2: the text is not valid utf-16"):
        read(mr.read_text(path, "utf-16"))


COMPRESS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}
NUMBERS = [str(n * n) for n in range(40_000)]


@pytest.mark.parametrize("ending", COMPRESS)
def test_every_member_of_a_compressed_file_is_read(tmp_path, ending):
    members = ["\ufeffa\nb", "", "c\n" + "\n".join(NUMBERS)]
    path = write(tmp_path / f"a.{ending}", b"".join(COMPRESS[ending](m.encode()) for m in members))
    dataset = mr.read_text(path, split_size=10)
    assert read(dataset) == ["a", "bc", *NUMBERS]
    assert sum(block.size for block in TaskEnv().blocks(dataset)) == path.stat().st_size
    assert read(mr.read_text(write(tmp_path / f"empty.{ending}", b""))) == []


@pytest.mark.parametrize("ending", COMPRESS)
def test_damaged_compressed_files_are_refused_even_when_skipping(tmp_path, ending):
    whole = COMPRESS[ending]("\n".join(NUMBERS[:3000]).encode())
    cut = [whole[:length] for length in (1, 5, len(whole) // 2, len(whole) - 1)]
    second = [whole + whole[:20], whole + b"\xff" * 4 + whole[4:]]
    for content in [*cut, *second, b"plain text, wrongly named\n"]:
        path = write(tmp_path / f"a.{ending}", content)
        with pytest.raises(mr.InputError, match=rf"a\.{ending} is truncated, corrupt"):
            TaskEnv(skip=True).read(mr.read_text(path))


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
@pytest.mark.parametrize("size", [7, 150, None])
def test_the_longest_record_does_not_depend_on_the_split_size(tmp_path, monkeypatch, name, size):
    monkeypatch.setattr(Framing, "limit", 100)
    monkeypatch.setattr(limits, "BLOCK", 16)
    pack = gzip.compress if name.endswith("gz") else bytes
    path = write(tmp_path / name, pack(b"a\n" + b"x" * 99 + b"\nb\n"))
    assert read(mr.read_text(path, split_size=size)) == ["a", "x" * 99, "b"]
    write(path, pack(b"a\n" + b"x" * 100 + b"\nb\n"))
    with pytest.raises(mr.InputError, match="line 2: the record is longer than the limit"):
        TaskEnv(skip=True).read(mr.read_text(path, split_size=size))


@pytest.mark.parametrize("source", [mr.read_text, mr.read_jsonl, mr.read_csv])
def test_five_gigabytes_with_no_line_break_are_refused_in_bounded_memory(tmp_path, source):
    with open(tmp_path / "a", "wb") as file:
        file.truncate(5 * limits.GB)
    tracemalloc.start()
    try:
        with pytest.raises(mr.InputError, match=r"line 1: .* longer than the limit of \d+ MB"):
            read(source(tmp_path / "a"))
        assert tracemalloc.get_traced_memory()[1] < 1.5 * limits.LONGEST_RECORD
    finally:
        tracemalloc.stop()


def test_the_books(public_data):
    books = sorted((public_data / "gutenberg").glob("*.txt"))
    expected = [line for book in books for line in as_open_cuts(book.read_text("utf-8-sig"))]
    dataset = mr.read_text(public_data / "gutenberg", split_size=100_000)
    assert read(dataset) == read(dataset, columnar=True) == expected
