import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr
from tests.fixtures.reading import TaskEnv, cut_everywhere, read, same_wherever_cut, write

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)
TRAPS = [
    *("NaN", "-Infinity", "1e999", "-0", "-0.0", "1E2", "1.0", "1e-400", "0.1e1", "5e-324"),
    *("123456789012345678901234567890", "-9223372036854775809", "18446744073709551616"),
    *("18446744073709551615", "28446744073709551616", "2.2250738585072011e-308"),
    *('"\\ud800"', '"\\ud83d\\ude00"', '"\\u0000"', '"a\u2028b"', '{"a":1,"b":2,"a":3}', " [1] \t"),
]


@settings(max_examples=40)
@given(st.lists(VALUES, max_size=3), st.sampled_from(["\n", "\r\n", "\n\n", "\n \n"]))
def test_values_are_the_same_wherever_the_file_is_cut(tmp_path, values, end):
    lines = [json.dumps(value) for value in values]
    path = write(tmp_path / "a.jsonl", "\ufeff" + end.join(lines))
    for records in cut_everywhere(mr.read_jsonl(path)):
        assert repr(records) == repr([json.loads(line) for line in lines])


NUMBER = r"-?(0|[1-9][0-9]{0,25})(\.[0-9]{1,25})?(e-?[0-9]{1,3})?"


@given(st.lists(st.from_regex(NUMBER, fullmatch=True), max_size=5))
def test_numbers_are_as_json_loads_reads_them(tmp_path, lines):
    path = write(tmp_path / "a", "\n".join(lines))
    assert repr(read(mr.read_jsonl(path))) == repr([json.loads(line) for line in lines])


def test_what_other_decoders_refuse_or_round(tmp_path):
    path = write(tmp_path / "a", "\n".join(TRAPS))
    assert repr(read(mr.read_jsonl(path))) == repr([json.loads(line) for line in TRAPS])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"a": 1} x', "Extra data"),
        (b'{"a": ', "not valid JSON"),
        (b"[", "read_json"),
        (b'"a\tb"', "control character"),
        (b'"caf\xe9"', "encoding="),
        (b"[" * 200_000 + b"]" * 200_000, "nested deeper"),
        (b"1" * 5000, "digits"),
    ],
    ids=range(7),
)
def test_a_bad_line_is_named_or_skipped(tmp_path, line, reason):
    path = write(tmp_path / "a.jsonl", b"1\n\n" + line + b"\n2\n")
    with pytest.raises(mr.InputError, match=rf"a\.jsonl, line 3: .*{reason}"):
        read(mr.read_jsonl(path))
    env = TaskEnv(skip=True)
    keyed = env.read(mr.read_jsonl(path, keyed=True))
    assert keyed == [((str(path), 0), 1), ((str(path), len(line) + 4), 2)]
    assert [bad[:2] for bad in env.bad] == [("line 3", line)]
    assert env.places(mr.read_jsonl(path)) == ["line 1", "line 4"]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings(tmp_path, encoding):
    path = write(tmp_path / "a", '"Ã©"\r\nNaN\r\n'.encode(encoding))
    assert repr(read(mr.read_jsonl(path, encoding))) == "['Ã©', nan]"


def test_values_with_no_line_break_between_them_each_count_as_bad(tmp_path):
    path = write(tmp_path / "a.jsonl", '{"a":1}{"a":2} [3]{"a\n4\n')
    with pytest.raises(mr.InputError, match=r"line 1: the line holds 4 JSON values.*line break"):
        read(mr.read_jsonl(path))
    env = TaskEnv(skip=True)
    assert env.read(mr.read_jsonl(path)) == [4]
    assert [text for _, text, _ in env.bad] == [b'{"a":1}', b'{"a":2} ', b"[3]", b'{"a']


@pytest.mark.parametrize(
    "text", ['[{"a": 1}, {"a": 2}]', "\ufeff\n [1]\r\n\n", '[\n{"a": 1}\n]', '{\n"a":\n1\n}\n']
)
def test_a_json_document_is_refused_even_if_bad_records_may_be_skipped(tmp_path, text):
    plain = write(tmp_path / "a.json", text)
    for path in (plain, write(tmp_path / "a.JSON.gz", gzip.compress(text.encode()))):
        for size in (1, None):
            with pytest.raises(mr.InputError, match=r"is one JSON document.*read_json"):
                TaskEnv(skip=True).read(mr.read_jsonl(path, split_size=size))


def test_lines_that_are_arrays_are_records(tmp_path):
    assert same_wherever_cut(mr.read_jsonl(write(tmp_path / "a.json", "[1]\n\n[2]"))) == [[1], [2]]
    assert read(mr.read_jsonl(write(tmp_path / "a.jsonl", "[1, 2]\n"))) == [[1, 2]]


def test_folders_give_fields_that_a_row_lacks(tmp_path):
    write(tmp_path / "day=1/part-0.json", '{"a": 1}\n{"day": null}\n[2]\n')
    write(tmp_path / "day=2/part-0.json", '{"a": 3}\n')
    expected = [{"a": 1, "day": 1}, {"day": None}, [2], {"a": 3, "day": 2}]
    for size in (3, None):
        assert read(mr.read_jsonl(tmp_path, split_size=size)) == expected
