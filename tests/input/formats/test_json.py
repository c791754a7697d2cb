import gzip
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr
from mr_dag.input.formats import json_documents
from tests.fixtures.reading import TaskEnv, read, same_wherever_cut, write
from tests.input.formats.test_jsonl import VALUES


@settings(max_examples=40)
@given(st.lists(VALUES, max_size=4), st.sampled_from([None, 1]), st.booleans(), st.booleans())
def test_records_are_those_of_json_loads(tmp_path_factory, values, indent, ascii, in_array):
    texts = [
        json.dumps(v, indent=indent, ensure_ascii=ascii) for v in ([values] if in_array else values)
    ]
    content = " ".join(texts).encode(errors="surrogatepass")
    path = write(tmp_path_factory.mktemp("json") / "a", content)
    documents = map(json.loads, texts)
    expected = [v for d in documents for v in (d if isinstance(d, list) else [d])]
    assert repr(read(mr.read_json(path, errors="surrogatepass"))) == repr(expected)


@pytest.mark.parametrize(
    ("text", "records"),
    [
        ("", []),
        (" [ ]\n[]", []),
        (
            '[123456789.5e-3 ,"a\\"]\\u00e9é",[[1]],-Infinity]',
            [123456.7895, 'a"]éé', [[1]], -1e999],
        ),
        (
            '\ufeff{"a":\r\n[1]}{"a":{}}\x1e\ufeff[3]true 1234567890123',
            [{"a": [1]}, {"a": {}}, 3, True, 1234567890123],
        ),
    ],
)
def test_wherever_a_part_of_the_file_ends(tmp_path, text, records):
    for padding in range(10):
        path = write(tmp_path / "a", " " * padding + text)
        assert same_wherever_cut(mr.read_json(path)) == records


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (b'{"a": tru, "b": "]}"}', "Expecting value at line 2, column 8"),
        (b"{'a': [1,]}", "double quotes"),
        (b"12abc", "Extra data"),
        (b'"caf\xe9"', "encoding="),
        (b"[" * 100_000 + b"]" * 100_000, "nested deeper"),
        (b"1" * 5000, "digits"),
    ],
    ids=range(6),
)
def test_a_bad_element_is_named_or_skipped(tmp_path, record, reason):
    path = write(tmp_path / "a", b"[1,\n " + record + b",\n2]")
    with pytest.raises(mr.InputError, match=f"a, line 2, column 2: .*{reason}"):
        read(mr.read_json(path))
    env = TaskEnv(skip=True)
    assert env.read(mr.read_json(path, keyed=True)) == [((str(path), 0), 1), ((str(path), 2), 2)]
    assert len(env.bad) == 1
    assert env.places(mr.read_json(path)) == ["line 1, column 2", "line 3, column 1"]
    assert len(record) > 99 or same_wherever_cut(mr.read_json(path)) == [1, 2]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('[{"a": 1}, {"a": 2}', "column 20: the file ends inside its array"),
        ("[1, 23,", "ends inside its array"),
        ('[{"a": 1}, {"a": "x', "column 12: .*truncated"),
        ('[{"a": 1, {"a": 2}, {"a": 3}]', "cannot be skipped"),
        ('[{"a":"x},{"a":"y},{"a":"z"}]', "cannot be skipped"),
        ('{"a":"x}\n{"a":1}\n', "read_jsonl can skip"),
        ("[1 2]", "expected ',' or ']'"),
        ("[1,]", "expected a value after the comma"),
        ("Report 2026\n[1]", "Remove any title.*'Report'"),
        ("[1, // 2, 3\n4]", "comment"),
        ("{},{}", "expected a value"),
    ],
)
def test_damage_that_could_hide_records_is_never_skipped(tmp_path, text, reason):
    with pytest.raises(mr.InputError, match=reason):
        TaskEnv(skip=True).read(mr.read_json(write(tmp_path / "a", text)))


def test_a_long_array_is_never_whole_in_memory(tmp_path):
    path = write(tmp_path / "a", json.dumps([{"text": "x" * 1000}] * 8000))
    tracemalloc.start()
    try:
        count = sum(len(block.records()) for block in TaskEnv().blocks(mr.read_json(path)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 8000
    assert peak < path.stat().st_size / 8


def test_a_record_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(json_documents, "LONGEST_RECORD", 200_000)
    rows = {"rows": list(range(20_000))}
    assert read(mr.read_json(write(tmp_path / "a", json.dumps(rows)))) == [rows]
    with pytest.raises(mr.InputError, match="line 1, column 1: the record is longer"):
        read(mr.read_json(write(tmp_path / "a", json.dumps({"rows": list(range(99_000))}))))


def test_folders_compression_and_encodings(tmp_path, how):
    write(tmp_path / "day=1/a.json.gz", gzip.compress('[{"a": "é"}, 5]'.encode("utf-16")))
    write(tmp_path / "day=2/a.json", '{"day": 7}'.encode("utf-16"))
    rows = mr.read_json(tmp_path / "*/*.json*", "utf-16").collect(**how)
    assert rows == [{"a": "é", "day": 1}, 5, {"day": 7}]
    with pytest.raises(mr.InputError, match='encoding="utf-16"'):
        read(mr.read_json(tmp_path / "day=2"))


def test_columns(tmp_path):
    env, path = TaskEnv(skip=True), write(tmp_path / "day=1/a", '[{"a": 1, "b": 2}, 7, {}]')
    rows = env.read(mr.read_json(path, columns=["day", "a"]))
    assert rows == [{"day": 1, "a": 1}, {"day": 1, "a": None}]
    assert env.bad == [("line 1, column 20", "7", "not a JSON object, which columns= needs")]
