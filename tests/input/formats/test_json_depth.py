import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr
from mr_dag.input.limits import MAX_JSON_DEPTH
from tests.fixtures.reading import TaskEnv, write

READERS = [mr.read_jsonl, mr.read_json]


def format_nested(depth, opening='{"a":', closing="}"):
    return f'{{"id":{depth},"value":{opening * (depth - 1)}1{closing * (depth - 1)}}}\n'


@settings(max_examples=30)
@given(
    st.lists(st.integers(MAX_JSON_DEPTH - 2, MAX_JSON_DEPTH + 2), min_size=1, max_size=4),
    st.text('[]{}"\\é', max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([None, ["id"]]),
)
def test_the_limit_is_exact_whatever_the_strings_hold(tmp_path, depths, string, newline, columns):
    opening = f"[{json.dumps(string, ensure_ascii=False)},"
    text = "".join(format_nested(depth, opening, "]") for depth in depths)
    path = write(tmp_path / "a.jsonl", text.replace("\n", newline))
    expected = [depth for depth in depths if depth <= MAX_JSON_DEPTH]
    for reader in READERS:
        env = TaskEnv(skip=True)
        assert [row["id"] for row in env.read(reader(path, columns=columns))] == expected
        assert len(env.bad) == len(depths) - len(expected)


@pytest.mark.parametrize("reader", READERS)
def test_many_shallow_containers_are_valid(tmp_path, reader):
    row = {"points": [[n, {"label": "[" * 100}] for n in range(200)]}
    assert TaskEnv().read(reader(write(tmp_path / "a.jsonl", json.dumps(row)))) == [row]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("brackets", [('{"a":', "}"), ("[", "]")])
def test_a_deep_record_is_a_bad_record_with_its_line(tmp_path, reader, brackets):
    text = "".join(format_nested(depth, *brackets) for depth in (MAX_JSON_DEPTH, 200, 5000))
    dataset = reader(write(tmp_path / "a.jsonl", text))
    with pytest.raises(mr.InputError, match=r"line 2.*deeper than the limit of 60 levels"):
        dataset.collect(local=True)
    options = {"local": True, "max_bad_records": 2}
    assert dataset.distinct().collect(**options) == [json.loads(text.splitlines()[0])]
    assert dataset.to_arrow(**options).num_rows == 1
    result = dataset.write_parquet(tmp_path / "out").run(**options)
    assert [record.position[:6] for record in result.skipped] == ["line 2", "line 3"]


@pytest.mark.parametrize("brackets", [('{"a":', "}"), ("[", "]")])
def test_parquet_round_trips_up_to_the_depth_limit_of_arrow(tmp_path, brackets):
    row, too_deep = (json.loads(format_nested(depth, *brackets)) for depth in (63, 64))
    for mode in ("error", "append"):
        mr.from_items([row]).write_parquet(tmp_path / "a", mode=mode).run(local=True)
    assert mr.read_parquet(tmp_path / "a").collect(local=True) == [row, row]
    with pytest.raises(mr.OutputError, match="'value' is nested deeper than"):
        mr.from_items([too_deep]).write_parquet(tmp_path / "b").run(local=True)
