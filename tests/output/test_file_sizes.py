"""``target_file_size``, and the advice that names it."""

import json
import random
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest

import mr_dag as mr

TARGET = 50_000


def events(count):
    """Six in ten lie in one folder, and the rest in two dozen."""
    draw = random.Random(0)
    days = (0 if draw.random() < 0.6 else draw.randrange(1, 25) for _ in range(count))
    return [{"n": n, "text": draw.randbytes(12).hex(), "day": day} for n, day in enumerate(days)]


def sizes_by_folder(result):
    sizes = defaultdict(list)
    for file in map(Path, result.files):
        sizes[file.parent.name].append(file.stat().st_size)
    return sizes


@pytest.mark.parametrize(
    ("format", "options"), [("parquet", {}), ("jsonl", {"compression": "gzip"}), ("csv", {})]
)
@pytest.mark.parametrize("splits", [1, 20])
def test_parts_have_about_the_size_and_keep_the_order(tmp_path, format, options, splits):
    rows = events(15_000)
    write = getattr(mr.from_items(rows, splits), f"write_{format}")
    result = write(tmp_path, target_file_size=TARGET, **options).run(local=True)
    (sizes,) = sizes_by_folder(result).values()
    assert len(sizes) > 4 and all(0.7 * TARGET < size < 1.3 * TARGET for size in sizes)
    found = getattr(mr, f"read_{format}")(tmp_path).collect(local=True)
    assert [(int(row["n"]), row["text"]) for row in found] == [(r["n"], r["text"]) for r in rows]


def test_small_folders_get_one_file_and_a_large_one_several(tmp_path, client):
    rows = events(10_000)
    source = mr.from_items(rows, 6)
    plain = source.write_jsonl(tmp_path / "plain", partition_by="day").run(local=True)
    assert "The output is 150 files of" in plain.advice[0]
    job = source.write_jsonl(tmp_path / "sized", partition_by="day", target_file_size="50kB")
    result = job.run(client, task_memory="1MB")
    sizes = sizes_by_folder(result)
    assert all(0.8 * TARGET < size < 1.2 * TARGET for size in sizes.pop("day=0"))
    assert [len(each) for each in sizes.values()] == [1] * 24
    assert (result.advice, result.counters["mr.output.files"]) == ([], len(result.files))
    found = mr.read_jsonl(tmp_path / "sized").collect(local=True)
    assert found == sorted(rows, key=lambda row: f"{row['day']}/")


class Row(NamedTuple):
    day: str
    n: int


def test_typed_rows_bad_records_and_no_records(tmp_path):
    options = {"partition_by": "day", "target_file_size": TARGET}
    job = mr.from_items([Row("a", 1), Row("", 2), Row("a", 3)], 3).write_jsonl(tmp_path, **options)
    (file,) = job.run(local=True, max_bad_records=1).files
    assert [json.loads(line)["n"] for line in Path(file).read_text().splitlines()] == [1, 3]
    none = mr.from_items([1, 2], 2).filter(lambda n: False)
    empty = none.write_text(tmp_path / "none", target_file_size=TARGET).run(local=True)
    assert list(sizes_by_folder(empty).values()) == [[0]]


def test_a_size_that_was_meant_as_megabytes_is_refused():
    with pytest.raises(ValueError, match='like "128MB"'):
        mr.from_items([1]).write_text("out", target_file_size=128)
