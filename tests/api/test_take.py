"""`take(n)` returns the first records, whatever follows them."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr

ROW_COUNT = 100


def make_lines(bad_indices, format_line, bad_line):
    return [bad_line if n in bad_indices else format_line(n) for n in range(ROW_COUNT)]


def make_jsonl(directory, bad_indices):
    lines = make_lines(bad_indices, lambda n: json.dumps({"n": n}), "{oops")
    (directory / "rows.jsonl").write_text("\n".join(lines))
    return mr.read_jsonl(directory / "rows.jsonl", split_size=300)


def make_gzip_jsonl(directory, bad_indices):
    lines = make_lines(bad_indices, lambda n: json.dumps({"n": n}), "{oops")
    (directory / "rows.jsonl.gz").write_bytes(gzip.compress("\n\n".join(lines).encode()))
    return mr.read_jsonl(directory / "rows.jsonl.gz")


def make_small_files(directory, bad_indices):
    for n, line in enumerate(make_lines(bad_indices, lambda n: json.dumps({"n": n}), "{oops")):
        (directory / f"{n:03}.jsonl").write_text(line + "\n")
    return mr.read_jsonl(directory / "*.jsonl")


def make_json_array(directory, bad_indices):
    lines = make_lines(bad_indices, lambda n: json.dumps({"n": n}), '{"n": oops}')
    (directory / "rows.json").write_text(f"[{','.join(lines)}]")
    return mr.read_json(directory / "rows.json")


def make_csv(directory, bad_indices):
    (directory / "rows.csv").write_text("\n".join(["n", *make_lines(bad_indices, str, "oops")]))
    return mr.read_csv(directory / "rows.csv", types={"n": int})


def make_mapped_text(directory, bad_indices):
    (directory / "rows.txt").write_text("\n".join(make_lines(bad_indices, str, "oops")))
    return mr.read_text(directory / "rows.txt", split_size=40).map(lambda line: {"n": int(line)})


def make_long_pipeline(directory, bad_indices):
    dataset = make_mapped_text(directory, bad_indices)
    for _ in range(20):
        dataset = dataset.map(dict)
    return dataset


def make_batched_csv(directory, bad_indices):
    return make_csv(directory, bad_indices).map_batches(lambda batch: batch)


SOURCES = [
    make_jsonl, make_gzip_jsonl, make_small_files, make_json_array, make_csv, make_mapped_text,
    make_long_pipeline, make_batched_csv,
]  # fmt: skip


@pytest.mark.parametrize("make_dataset", SOURCES)
def test_take_ignores_a_bad_record_after_the_first_n(make_dataset, tmp_path, how):
    dataset = make_dataset(tmp_path, {60})
    assert dataset.take(2, **how) == [{"n": 0}, {"n": 1}]
    assert dataset.take(60, **how) == [{"n": n} for n in range(60)]
    with pytest.raises((mr.InputError, mr.UserCodeError)):
        dataset.take(61, max_attempts=1, **how)


@settings(max_examples=60)
@given(
    st.sampled_from(SOURCES),
    st.sets(st.integers(1, ROW_COUNT - 1), max_size=4),
    st.integers(1, ROW_COUNT // 3),
)
def test_take_fails_only_if_a_bad_record_precedes_the_last_result(
    tmp_path_factory, make_dataset, bad_indices, count
):
    dataset = make_dataset(tmp_path_factory.mktemp("take"), bad_indices)
    dataset = dataset.filter(lambda row: row["n"] % 3 == 0)
    expected = [{"n": 3 * n} for n in range(count)]
    if min(bad_indices, default=ROW_COUNT) > expected[-1]["n"]:
        assert dataset.take(count, local=True, max_attempts=1) == expected
    else:
        with pytest.raises((mr.InputError, mr.UserCodeError)):
            dataset.take(count, local=True, max_attempts=1)


def test_bad_records_after_the_first_n_do_not_count_against_max_bad_records(tmp_path):
    dataset = make_gzip_jsonl(tmp_path, {1, 50, 51, 52})
    assert dataset.take(2, local=True, max_bad_records=1) == [{"n": 0}, {"n": 2}]


def test_take_numbers_tasks_as_collect_does(tmp_path):
    dataset = make_jsonl(tmp_path, ()).map(lambda _: mr.context().task)
    expected = dataset.collect(local=True)
    assert len(set(expected)) > 1
    assert dataset.take(ROW_COUNT, local=True) == expected
