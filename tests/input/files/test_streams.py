"""What the sources of text, JSON Lines and CSV share: codecs, bad bytes, growth and memory."""

import bz2
import gzip
import lzma
import tracemalloc

import pyarrow as pa
import pytest

import mr_dag as mr
from tests.fixtures.reading import TaskEnv, read, same_wherever_cut, write

every_source = pytest.mark.parametrize("source", [mr.read_text, mr.read_jsonl, mr.read_csv])
CODECS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}
LINES = b"".join(b"%d\n" % n**3 for n in range(300))


@every_source
@pytest.mark.parametrize("codec", CODECS)
def test_a_compressed_file_with_no_ending(tmp_path, source, codec):
    path = write(tmp_path / "stream-1-2026-03-02", CODECS[codec](LINES))
    for options in ({}, {"encoding": "latin-1"}, {"encoding": "utf-16"}, {"errors": "replace"}):
        with pytest.raises(mr.InputError, match=f'with {codec}. Pass compression="{codec}".$'):
            TaskEnv(skip=True).read(source(path, **options))
    expected = read(source(write(tmp_path / "plain", LINES)))
    assert read(source(path, compression=codec, split_size=100)) == expected


def test_a_task_that_starts_inside_gzip_does_not_blame_the_encoding(tmp_path):
    dataset = mr.read_text(write(tmp_path / "a", gzip.compress(LINES)), split_size=100)
    with pytest.raises(mr.InputError, match="is compressed with gzip"):
        TaskEnv().read(dataset, TaskEnv().plan(dataset)[1:])


def test_compression_overrides_the_ending(tmp_path):
    packed = gzip.compress(b"abcd")
    assert read(mr.read_records(write(tmp_path / "a", packed), 2, compression="gzip")) == [
        b"ab",
        b"cd",
    ]
    path = write(tmp_path / "a.gz", packed)
    assert read(mr.read_files(path, compression=None)) == [(str(path), packed)]
    with pytest.raises(mr.InputError, match="compression=None"):
        read(mr.read_text(write(path, "plain\n")))
    assert read(mr.read_text(path, compression=None, split_size=2)) == ["plain"]
    with pytest.raises(mr.InputError, match="compressed twice"):
        read(mr.read_text(write(path, gzip.compress(packed))))


@pytest.mark.parametrize("errors", ["replace", "ignore", "backslashreplace", "surrogateescape"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "shift_jis"])
def test_errors_are_handled_as_open_does(tmp_path, errors, encoding):
    path = write(tmp_path / "a", b'"a"\n"b\x81 "\r\n"c"\n')
    with open(path, encoding=encoding, errors=errors) as file:
        lines = file.read().splitlines()
    values = [line.strip('"') for line in lines]
    options = {"encoding": encoding, "errors": errors}
    assert same_wherever_cut(mr.read_text(path, **options)) == lines
    # JSON has no escape \x81, so that line is a bad record.
    valid = [value for value in values if "\\" not in value]
    assert same_wherever_cut(mr.read_jsonl(path, **options)) == valid
    assert same_wherever_cut(mr.read_csv(path, **options)) == [{"a": v} for v in values[1:]]


def test_an_ignored_byte_moves_no_line_break(tmp_path):
    dataset = mr.read_text(write(tmp_path / "a", b"a\r\xff\nb\n\xff"), errors="ignore")
    assert same_wherever_cut(dataset) == ["a", "", "b", ""]


@every_source
def test_the_advice_is_not_the_encoding_that_failed(tmp_path, source):
    with pytest.raises(
        mr.InputError, match=r'not valid cp1252.*encoding="utf-8".*errors='
    ) as error:
        read(source(write(tmp_path / "a", '"с"\n'), encoding="cp1252"))
    assert 'encoding="cp1252"' not in str(error.value)


@pytest.mark.parametrize(
    ("source", "planned", "appended", "expected"),
    [
        (mr.read_text, "a\nb\n", "c\n", ["a", "b"]),
        (mr.read_text, "a\nbc", "d\n", ["a"]),
        (mr.read_text, "a\nbc", "d", ["a"]),
        (mr.read_text, "a\nbc", "\nd", ["a", "bc"]),
        (mr.read_text, "a\nbc", "\r", ["a", "bc"]),
        (mr.read_text, "a\r\nb\r", "\nc\r\n", ["a", "b"]),
        (mr.read_text, "a\rb\r", "c\r", ["a", "b"]),
        (mr.read_text, b"a\n\xc3", b"\xa9\n", ["a"]),
        (lambda *a, **k: mr.read_text(*a, delimiter="<>", **k), "a<>b<", ">c", ["a", "b"]),
        (lambda *a, **k: mr.read_text(*a, delimiter="<>", **k), "a<>b<", "c<>", ["a"]),
        (mr.read_jsonl, "1\n23", "4\n", [1]),
        (mr.read_csv, "a\n1\n23", "4\n", [{"a": "1"}]),
        (mr.read_csv, 'a\n1\n"2\n', '\n3"\n', [{"a": "1"}]),
        (mr.read_csv, 'a\n1\n"2"', "\n3", [{"a": "1"}, {"a": "2"}]),
        (mr.read_csv, "a,b", "c\n1,2\n", []),
        (lambda *a, **k: mr.read_records(*a, 2, **k), "abc", "def", [b"ab"]),
    ],
)
def test_a_growing_file_gives_its_whole_records(tmp_path, source, planned, appended, expected):
    for size in (*range(1, 8), None):
        dataset = source(path := write(tmp_path / "log", planned), split_size=size)
        splits = TaskEnv().plan(dataset)
        with open(path, "ab") as file:
            file.write(appended.encode() if isinstance(appended, str) else appended)
        for columnar in (False, True):
            assert TaskEnv().read(dataset, splits, columnar) == expected


@every_source
@pytest.mark.parametrize("name", ["a", "a.gz"])
def test_blocks_are_bounded_by_bytes_however_uneven_the_records(tmp_path, source, name):
    content = (b'"x"\n' * 49 + b'"%b"\n' % (b"y" * 2**21)) * 20
    path = write(tmp_path / name, gzip.compress(content, 1) if "." in name else content)
    for columnar in (False, True):
        read(source(write(tmp_path / "imports", b'"x"\n' * 2000)), columnar)
        tracemalloc.start()
        try:
            blocks = TaskEnv(slots=1).blocks(source(path, split_size=2**30), columnar=columnar)
            lengths = [len(block.records()) for block in blocks]
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert sum(lengths) >= 999
        assert max(lengths) <= 150
        assert peak < 36 * 2**20


async def later(text):
    return text


class AsyncSource(mr.Source):
    splits = list
    read = later


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: mr.read_text("a", keyed="no"), "keyed must be True or False"),
        (lambda: mr.read_text("a", allow_empty="no"), "allow_empty must be"),
        (lambda: mr.on_workers("a", replicated="no"), "replicated must be"),
        (lambda: mr.read_csv("a", dayfirst="no"), "dayfirst must be"),
        (lambda: mr.read_csv("a", skipinitialspace="no"), "skipinitialspace must be"),
        (lambda: mr.read_csv("a", types={"a": later}), "async def"),
        (lambda: mr.read(AsyncSource()), "AsyncSource.read is an async def"),
        (lambda: mr.read_text("a", compression="zip"), "compression must be gzip"),
        (lambda: mr.read_parquet("a", compression="gzip"), "unexpected keyword"),
        (lambda: mr.read_jsonl("a", errors="skip"), "errors must be one of"),
        (lambda: mr.read_csv("a", quoting=False), "csv.QUOTE_NONE"),
        (lambda: mr.read_csv("a", quotechar=None), "csv.QUOTE_NONE"),
        (lambda: mr.read_csv("a", comment="//"), "one visible ASCII character"),
        (lambda: mr.read_csv("a", delimiter="#", comment="#"), "must differ"),
        (lambda: mr.read_csv("a", na_values=[-1]), "must be texts"),
        (lambda: mr.read_csv("a", decimal=",", thousands=","), "thousands must be"),
    ],
)
def test_wrong_options_are_refused_at_once(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
