"""In a step that names a column, a missing field is None, and a dotted name is a nested field."""

import json
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr

OTHER = mr.from_items([{"key": 1}, {"key": 2}])
STEPS = {
    "sort": lambda rows, key: rows.sort(key),
    "distinct": lambda rows, key: rows.distinct(key, partitions=1),
    "sample": lambda rows, key: rows.sample(0.5, key),
    "split": lambda rows, key: rows.split(0.5, 0.5, key=key)[1],
    "left join": lambda rows, key: rows.join(
        OTHER, left_on=key, right_on="key", how="left", partitions=1
    ),
    "broadcast join": lambda rows, key: OTHER.join(
        rows, left_on="key", right_on=key, how="outer", broadcast=True
    ),
    "cogroup": lambda rows, key: rows.cogroup(OTHER, left_on=key, right_on="key", partitions=1),
}
ALL_STEPS = STEPS | {"aggregate": lambda rows, key: rows.aggregate([], total=(key, mr.sum))}
VALUES = st.none() | st.integers(1, 3)
DEVICES = st.none() | st.just("text") | st.fixed_dictionaries({}, optional={"os": VALUES})
ROWS = st.fixed_dictionaries({}, optional={"device": DEVICES, "device.os": VALUES, "n": VALUES})


@dataclass
class Device:
    os: int


@dataclass
class Visit:
    device: Device | None


def get_os(row):
    device = row.get("device")
    return row.get("device.os", device.get("os") if isinstance(device, dict) else None)


def write_jsonl(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return mr.read_jsonl(path)


@pytest.mark.parametrize("step", STEPS)
@settings(max_examples=12)
@given(rows=st.lists(ROWS, max_size=8), split_count=st.integers(1, 4), is_columnar=st.booleans())
def test_a_name_equals_its_key_function(step, rows, split_count, is_columnar):
    dataset = mr.from_items([*rows, {"device": {"os": 1}}], split_count)
    dataset = dataset.limit(100) if is_columnar else dataset
    expected = STEPS[step](dataset, get_os).collect(local=True)
    assert STEPS[step](dataset, "device.os").collect(local=True) == expected


@pytest.mark.parametrize("max_bad_records", [0, 10])
def test_valid_rows_that_lack_a_field_are_not_skipped(max_bad_records, how, tmp_path):
    rows = [{"n": 1} | ({"key": 1} if n % 200 else {}) for n in range(1000)]
    dataset, options = (
        write_jsonl(tmp_path / "rows", rows),
        how | {"max_bad_records": max_bad_records},
    )
    totals = dataset.aggregate("key", total=("n", mr.sum)).sort("key").collect(**options)
    assert totals == [{"key": None, "total": 5}, {"key": 1, "total": 995}]
    assert dataset.join(OTHER, "key", how="left", merge=True).count(**options) == 1000


@pytest.mark.parametrize("source", ["jsonl", "arrow", "typed rows"])
def test_field_selection_keeps_the_parent_of_a_nested_name(source, tmp_path):
    rows = [{"device": {"os": 2}, "unread": 0}, {"device": None, "unread": 0}] * 2
    dataset = {
        "jsonl": write_jsonl(tmp_path / "rows", rows),
        "arrow": mr.from_arrow(pa.Table.from_pylist(rows)),
        "typed rows": mr.from_items([Visit(Device(2)), Visit(None)] * 2),
    }[source]
    counts = dataset.aggregate("device.os", count=mr.count).sort("device.os")
    assert counts.collect(local=True) == [{"device.os": os, "count": 2} for os in (None, 2)]


def test_one_file_may_nest_a_field_that_another_has_as_a_column(tmp_path):
    pq.write_table(pa.table({"device.os": [1]}), tmp_path / "flat.parquet")
    pq.write_table(pa.table({"device": [{"os": 1}]}), tmp_path / "nested.parquet")
    counts = mr.read_parquet(tmp_path).aggregate("device.os", count=mr.count)
    assert counts.collect(local=True) == [{"device.os": 1, "count": 2}]


def test_a_row_without_its_key_stays_true_after_field_selection(tmp_path):
    pairs = write_jsonl(tmp_path / "rows", [{"key": 1}, {"n": 1}]).join(OTHER, "key", how="left")
    assert pairs.map(lambda pair: 1 if pair[0] else 0).collect(local=True) == [1, 1]


@pytest.mark.parametrize("broadcast", [False, True])
def test_a_merged_outer_join_keeps_rows_that_lack_the_key(broadcast):
    left = mr.from_items([{"key": 1, "a": 1}, {"a": 2}], 2)
    right = mr.from_items([{"key": 1, "b": 1}, {"b": 2}], 2)
    rows = left.join(right, "key", how="outer", merge=True, broadcast=broadcast).sort(["a", "b"])
    assert rows.collect(local=True) == [
        {"key": None, "a": None, "b": 2},
        {"key": 1, "a": 1, "b": 1},
        {"a": 2, "b": None},
    ]


@pytest.mark.parametrize("step", ALL_STEPS)
@pytest.mark.parametrize("name", ["typo", "device.typo"])
def test_a_name_that_no_row_has_fails_before_the_commit(step, name, tmp_path):
    rows = mr.from_items([{"device": {"os": 1}}, {"device": None}] * 2, 2)
    job = ALL_STEPS[step](rows, name).write_jsonl(tmp_path / "output")
    with pytest.raises(mr.UserCodeError, match=f"no column '{name}' in any input row"):
        job.run(local=True, max_bad_records=10)
    assert not list(tmp_path.glob("output/part*"))


def test_a_missing_name_fails_again_from_the_cache(how, tmp_path):
    rows = write_jsonl(tmp_path / "rows", [{"key": 1}])
    for _ in range(2):
        with pytest.raises(mr.UserCodeError, match="no column 'typo' in any input row of sort"):
            rows.sort("typo").collect(cache=tmp_path / "cache", **how)


def test_each_sample_of_a_stage_checks_its_own_input():
    samples = (mr.from_items([{name: 1}]).sample(1, "key") for name in ("key", "other"))
    with pytest.raises(mr.UserCodeError, match="no column 'key'"):
        mr.Dataset.union(*samples).collect(local=True)


@pytest.mark.parametrize("split_count", [1, 3])
def test_stopping_early_still_decides_over_all_rows(split_count):
    numbers = mr.from_items([40_000, 0, 0], split_count)
    rows = numbers.flat_map(lambda count: [{}] * count if count else [{"key": 1}])
    assert rows.sample(1, "key").take(1, local=True) == [{}]
    assert rows.sample(1, "key").limit(1).collect(local=True) == [{}]
    with pytest.raises(mr.UserCodeError, match="no column 'typo'"):
        rows.sample(1, "typo").take(1, local=True)
