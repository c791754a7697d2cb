"""``mode="append"``, other tools' tables, deleted partitions, and the advice on a table."""

import io
import shutil
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mr_dag as mr
from mr_dag.errors import InputError, OutputError
from mr_dag.output.formats.csv import CsvFormat
from mr_dag.output.formats.parquet.format import ParquetLayout
from mr_dag.protocol.reports import Skipped
from tests.fixtures.reading import read
from tests.output.driving import claim, stage, write
from tests.output.folder.test_sharing import (
    SPARK_PART,
    append_as_spark,
    disk_and_s3,
    numbers,
    numbers_for_others,
    on_disk,
    put_parquet,
    table,
)


def rows(day, *numbers):
    return [{"day": day, "n": n} for n in numbers]


def append(place, job_id, *parts, code="code"):
    return write(table(place, "append"), *parts, job_id=job_id, fingerprint=code)


def test_each_job_id_counts_once(place):
    write(table(place, "error"), rows(1, 1))
    first = append(place, "a", rows(1, 2), rows(2, 3))
    append(place, "b", rows(1, 4))
    assert numbers(place) == [1, 2, 4, 3]
    assert sorted(claim(table(place, "append"), "a").committed.files) == first
    append(place, "a", rows(3, 5), code="changed")
    assert numbers(place) == numbers_for_others(place) == [1, 4, 5]
    append(place, "b", [], code="changed")
    assert numbers(place) == [1, 5]
    place.assert_tidy()


@on_disk
def test_an_append_without_partitions_replaces_its_skipped_records_too(place):
    for job_id, code, lines in [("a", "1", "x"), ("b", "1", "y"), ("a", "2", "z"), ("c", "1", "")]:
        committer = claim(place.folder("append"), job_id, code)
        skipped = tuple(Skipped("in", "1", "bad", line) for line in lines)
        committer.commit(stage(committer, [list(lines), []], skipped=skipped))
    assert place.lines() == ["y", "z"]
    kinds = [name.partition("-")[0] for name in sorted(place.names())]
    assert kinds == ["_MANIFEST", "_SKIPPED", "_SKIPPED", "_SUCCESS", "part", "part"]


@on_disk
def test_an_append_whose_rows_were_compacted_is_not_added_again(place):
    append(place, "a", rows(1, 1))
    write(table(place), rows(1, 1))
    assert claim(table(place, "append"), "a").committed
    with pytest.raises(OutputError, match="could count twice"):
        append(place, "a", rows(1, 1), code="changed")
    assert numbers(place) == [1]


@disk_and_s3
@pytest.mark.parametrize(("mode", "by"), [("overwrite_partitions", "day"), ("overwrite", None)])
def test_an_overwrite_does_not_wipe_an_append_that_was_submitted_after_it(place, mode, by):
    earlier = claim(table(place, mode, by))
    outcome = stage(earlier, [rows(1, 1)])
    write(table(place, "append", by), rows(1, 2))
    with pytest.raises(OutputError, match="submitted after it"):
        earlier.commit(outcome)
    assert numbers(place) == [2]


def test_deleted_partitions_leave_a_table_readable(place):
    def delete(day):
        place.fs.rm(f"{place.root}/day={day}", recursive=True)

    append(place, "a", rows(1, 1), rows(2, 2), rows(3, 3))
    delete(1)
    assert numbers(place) == numbers(place, "/day=*/*.parquet") == [2, 3]
    with pytest.raises(InputError, match="No input file matches"):
        numbers(place, "/day=1")
    assert len(claim(table(place, "append"), "a").committed.files) == 2
    append(place, "b", rows(1, 4))
    assert numbers(place) == [4, 2, 3]
    place.assert_tidy()
    for day in (1, 2, 3):
        delete(day)
    assert numbers(place) == []


@on_disk
def test_a_partition_that_lacks_only_some_parts_is_still_an_error(place):
    place.fs.rm_file(append(place, "a", rows(1, 1), rows(1, 2))[0])
    append(place, "b", rows(1, 3))
    with pytest.raises(InputError, match="is missing"):
        numbers(place)


@pytest.mark.parametrize("mode", ["append", "overwrite_partitions"])
def test_another_tools_table_is_read_before_during_and_after_our_first_job(place, mode):
    put_parquet(place, "day=1/part-00000.parquet", 1)  # Named like a part of ours.
    put_parquet(place, "day=2/0a1b-0.parquet", 2)
    before = place.names()
    claim(table(place, mode)).abort()
    assert place.names() == before
    committer = claim(table(place, mode))
    outcome = stage(committer, [rows(2, 3)])
    assert numbers(place) == [1, 2]
    committer.commit(outcome)
    append(place, "a", rows(1, 4))
    expected = [1, 2, 3, 4] if mode == "append" else [1, 3, 4]
    assert sorted(numbers(place)) == numbers_for_others(place) == expected


@on_disk
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("notes.txt", "such as notes.txt"),
        ("day=1/photo.jpg", "such as day=1/photo.jpg"),
        ("backup/part-0.parquet", "such as backup/"),
        ("_spark_metadata/0", "no mr_dag job wrote"),
        ("day=2/000000_0", "is not a Parquet file"),
    ],
)
def test_a_folder_with_unrelated_files_is_refused(place, name, message):
    append_as_spark(place, "day=1", 1)
    place.put(name, b"mine")
    before = place.names()
    with pytest.raises(OutputError, match=message):
        append(place, "a", rows(1, 2))
    assert place.names() == before


@on_disk
def test_a_table_of_another_shape_is_refused(place):
    append_as_spark(place, "month=1", 1)
    with pytest.raises(OutputError, match=r"partitioned by \['month'\], so it cannot be extended"):
        append(place, "a", rows(1, 2))
    with pytest.raises(OutputError, match="no data of a text table"):
        claim(place.folder("append"))


@on_disk
def test_appended_parts_are_written_in_the_tables_types(place, monkeypatch):
    schema = pa.schema({"n": pa.int16(), "at": pa.timestamp("us", "UTC"), "note": pa.string()})
    file, moment = io.BytesIO(), datetime(2026, 1, 1, tzinfo=UTC)
    theirs = pa.Table.from_pylist([{"n": 1, "at": moment}], schema)
    pq.write_table(theirs, file, use_deprecated_int96_timestamps=True, store_schema=False)
    place.put(f"day=1/{SPARK_PART}", file.getvalue())
    monkeypatch.delattr(ParquetLayout, "conform")  # The commit has nothing to rewrite.
    files = append(place, "a", [{"at": moment, "n": 2, "day": 1}], [{"n": None, "day": 2}])
    assert [pq.read_schema(name) for name in files] == [schema, schema]
    for row, message in [
        ({"n": 1 << 20}, "does not fit int16"),
        ({"n": "text"}, "is int16 in the partitions that stay"),
        ({"new": 1}, "lack the column 'new'"),
    ]:
        with pytest.raises(OutputError, match=message):
            append(place, "b", [row | {"day": 1}])
    assert numbers(place) == [2, 1, None]


@on_disk
def test_csv_follows_the_header_of_the_table(place):
    place.put("day=1/part-0.csv", b"b,a\n1,2\n")
    folder = place.folder("append", CsvFormat(), partition_by="day")
    write(folder, [{"day": 2, "a": 4, "b": 3}])
    assert place.lines() == ["b,a", "3,4"]
    assert [row["day"] for row in read(mr.read_csv(place.url))] == [1, 2]
    shutil.rmtree(place.root)
    place.put("day=1/part-0.csv", b"1,2\n")
    declared = place.folder("append", CsvFormat(",", ["day", "a"]), partition_by="day")
    with pytest.raises(OutputError, match="has no header"):
        write(declared, [{"day": 2, "a": 4}])


def test_jobs_that_share_an_append_id_replace_each_other(tmp_path):
    job = mr.from_items(["a", "b"], 1).map(str.upper).write_text(tmp_path, mode="append")
    first, second = (job.run(local=True, job_id=name, append_id="task") for name in "12")
    assert first.files != second.files == job.run(local=True, job_id="2", append_id="task").files
    assert read(mr.read_text(tmp_path)) == ["A", "B"]
    job.run(local=True)
    assert read(mr.read_text(tmp_path)) == ["A", "B", "A", "B"]


def test_advice_on_a_partition_that_shrinks_to_a_sliver(tmp_path, client):
    def night(count):
        rows_of_day = mr.from_items(rows("mon", *range(count)), 1)
        options = {"partition_by": "day", "mode": "overwrite_partitions"}
        return rows_of_day.write_jsonl(tmp_path, **options).run(client).advice

    assert night(2000) == night(1000) == []
    (line,) = night(1)
    assert f"shrank {tmp_path}/day=mon from at least 21,890 bytes to 20." in line
