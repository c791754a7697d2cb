"""A table to which other tools add, and tables that are not ours to read or write."""

import io
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mr_dag as mr
from mr_dag.errors import InputError, OutputError
from mr_dag.output.filesystems.generic import FsspecOutputFileSystem
from mr_dag.output.filesystems.s3 import S3OutputFileSystem
from mr_dag.output.formats.csv import CsvFormat
from mr_dag.output.formats.parquet.format import ParquetFormat
from tests.fixtures.reading import read
from tests.output.driving import Place, claim, stage, write

on_disk = pytest.mark.parametrize("place", ["disk"], indirect=True)
disk_and_s3 = pytest.mark.parametrize("place", ["disk", "s3"], indirect=True)
remote = pytest.mark.parametrize("place", ["s3", "memory"], indirect=True)
SPARK_PART = "part-00000-7c1f0b52-9d0e-4a63-8f55-2b6e4d3a91c0.c000.snappy.parquet"
HERE = Path(__file__).parents[1]


def table(place, mode="overwrite_partitions", by="day"):
    return place.folder(mode, ParquetFormat(), partition_by=by)


def put_parquet(place, name, *numbers):
    file = io.BytesIO()
    pq.write_table(pa.table({"n": numbers}), file)
    place.put(name, file.getvalue())


def append_as_spark(place, partition, n):
    put_parquet(place, f"{partition}/{SPARK_PART}", n)
    for name in ("_SUCCESS", "._SUCCESS.crc", f"{partition}/.{SPARK_PART}.crc"):
        place.put(name, b"")


def lose_manifest(place):
    """As an output is whose only manifest was in ``_SUCCESS``, once Spark has appended."""
    place.fs.rm_file(f"{place.root}/_MANIFEST")
    place.put("_SUCCESS", b"")


def numbers(place, pattern=""):
    rows = read(mr.read_parquet(place.url + pattern, storage_options=place.options))
    return [row["n"] for row in rows]


def numbers_for_others(place):
    return sorted(pq.read_table(place.root, filesystem=place.fs)["n"].to_pylist())


@pytest.mark.parametrize("manifest_is_lost", [False, True])
def test_reads_and_writes_go_on_after_spark_appends(place, manifest_is_lost):
    write(table(place), [{"day": 1, "n": 1}, {"day": 2, "n": 2}])
    append_as_spark(place, "day=2", 20)
    append_as_spark(place, "day=3", 30)
    if manifest_is_lost:
        lose_manifest(place)
    assert sorted(numbers(place)) == [1, 2, 20, 30]
    with pytest.raises(OutputError, match='mode="overwrite"'):
        claim(table(place, "error"))

    committer = claim(table(place))
    outcome = stage(committer, [[{"day": 2, "n": 200}]])
    assert sorted(numbers(place)) == [1, 2, 20, 30]
    committer.commit(outcome)
    assert numbers(place) == [1, 200, 30]
    assert numbers_for_others(place) == [1, 30, 200]
    assert place.cat("_SUCCESS") == place.cat("_MANIFEST")

    write(table(place, "overwrite"), [{"day": 4, "n": 4}])
    place.assert_tidy()


@disk_and_s3
def test_files_that_others_add_are_read_by_any_path(place):
    write(table(place), [{"day": 1, "n": 1}])
    put_parquet(place, "day=1/0b7e1d9c44aa4f0e9d1c5a3b2e8f6a70-0.parquet", 10)
    put_parquet(place, "day=2/part-0.parquet", 20)
    put_parquet(place, "day=3/000000_0", 30)  # Hive's.
    put_parquet(place, "day=4/part-00000.parquet", 40)  # Copied from another of our tables.
    put_parquet(place, f"_temporary/0/day=1/{SPARK_PART}", -1)
    for pattern in ("", "/day=*", "/*/*", "/**"):
        assert numbers(place, pattern) == [1, 10, 20, 30, 40], pattern
    assert numbers(place, "/day=1") == numbers(place, "/day=1/*.parquet") == [1, 10]
    assert numbers(place, "/day=2") == [20]

    write(table(place), [{"day": day, "n": day} for day in (1, 3, 4)])
    assert numbers_for_others(place) == [1, 3, 4, 20]
    assert f"_temporary/0/day=1/{SPARK_PART}" in place.names()


@on_disk
def test_pyarrow_adds_a_partition_and_a_file(place):
    write(table(place), [{"day": 1, "n": 1}])
    pq.write_to_dataset(pa.table({"day": [1, 2], "n": [10, 20]}), place.root, ["day"])
    assert numbers(place) == numbers(place, "/*/*.parquet") == [1, 10, 20]
    write(table(place, "overwrite"), [{"day": 3, "n": 3}])
    place.assert_tidy()


@on_disk
def test_a_partition_that_pyarrow_has_rewritten_is_read_and_a_lost_part_is_missed(place):
    write(table(place), [{"day": 1, "n": 1}, {"day": 2, "n": 2}], [{"day": 2, "n": 3}])
    rows = pa.table({"day": [1], "n": [10]})
    pq.write_to_dataset(rows, place.root, ["day"], existing_data_behavior="delete_matching")
    assert numbers(place) == numbers(place, "/*/*.parquet") == [10, 2, 3]
    append_as_spark(place, "day=2", 20)
    place.fs.rm_file(f"{place.root}/day=2/part-00001.parquet")
    with pytest.raises(InputError, match="is missing"):
        numbers(place)


@on_disk
def test_the_table_keeps_its_types_while_another_tools_partition_stays(place):
    write(table(place), [{"day": 1, "n": 1}])
    put_parquet(place, "day=2/part-0.parquet", 2)
    with pytest.raises(OutputError, match="'n' is int64 in the partitions that stay"):
        write(table(place), [{"day": 1, "n": "text"}])


@on_disk
def test_a_partition_that_is_the_output_of_its_own_job_is_replaced_whole(place):
    write(table(place), [{"day": 1, "n": 1}])
    write(place.child("day=2").folder(format=ParquetFormat()), [{"n": 20}], [{"n": 21}])
    assert numbers(place) == [1, 20, 21]
    write(table(place), [{"day": 2, "n": 2}])
    assert numbers(place) == [1, 2]
    place.assert_tidy()


@on_disk
@pytest.mark.parametrize("name", ["README", "day=1/notes.txt", "a.parquet", "k=1/part-0.parquet"])
@pytest.mark.parametrize("mode", ["overwrite", "overwrite_partitions"])
def test_unrelated_files_in_a_table_are_refused(place, name, mode):
    write(table(place), [{"day": 1, "n": 1}])
    place.put(name, b"")
    with pytest.raises(OutputError, match=name):
        claim(table(place, mode))


@on_disk
def test_an_unpartitioned_output_loses_only_the_files_that_tools_have_named(place):
    output = place.folder("overwrite", ParquetFormat())
    write(output, [{"n": 1}])
    put_parquet(place, SPARK_PART, 2)
    committer = claim(output)
    put_parquet(place, "summary.parquet", 3)
    committer.commit(stage(committer, [[{"n": 4}]]))
    assert numbers(place) == [4, 3]
    with pytest.raises(OutputError, match=r"summary\.parquet"):
        claim(output)


@on_disk
def test_a_table_that_only_spark_wrote_is_not_overwritten_whole(place):
    append_as_spark(place, "day=1", 1)
    with pytest.raises(OutputError, match="no mr_dag job wrote"):
        claim(table(place, "overwrite"))


@remote
@pytest.mark.parametrize("manifest_is_lost", [False, True])
def test_a_commit_under_way_is_read_as_before_it_or_after_it(place, monkeypatch, manifest_is_lost):
    write(table(place), [{"day": 1, "n": 1}, {"day": 2, "n": 2}])
    append_as_spark(place, "day=2", 20)
    if manifest_is_lost:
        lose_manifest(place)
    kind, seen = S3OutputFileSystem if place.bucket else FsspecOutputFileSystem, []
    swap = kind.swap

    def looking(*arguments):
        seen.extend(sorted(numbers(place, pattern)) for pattern in ("", "/*/*.parquet"))
        return swap(*arguments)

    committer = claim(table(place))
    outcome = stage(committer, [[{"day": 2, "n": 200}, {"day": 3, "n": 300}]])
    monkeypatch.setattr(kind, "swap", looking)
    committer.commit(outcome)
    assert seen == [[1, 2, 20]] * 6 + [[1, 200, 300]] * 4


@on_disk
@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
def test_a_csv_table_whose_manifest_is_lost_keeps_its_header(place, compression):
    def csv(delimiter=","):
        format = CsvFormat(delimiter)
        return place.folder("overwrite_partitions", format, partition_by="day")

    first = place.folder(format=CsvFormat(), partition_by="day", compression=compression)
    write(first, [{"a\nb": 1, "day": 1, "c": 2}])
    lose_manifest(place)
    with pytest.raises(OutputError, match="delimiter=';'"):
        write(csv(";"), [{"c": 3, "day": 2}])
    (file,) = write(csv(), [{"c": 3, "day": 2}])
    assert Path(file).read_bytes() == b'"a\nb",day,c\r\n,2,3\r\n'


@pytest.mark.parametrize("spark_has_appended", [False, True])
def test_a_percent_encoded_partition_of_version_1_is_replaced(tmp_path, spark_has_appended):
    place = Place(str(shutil.copytree(HERE / "version_1_escaped/cities", tmp_path / "cities")))
    if spark_has_appended:
        append_as_spark(place, "city=Zürich", 0.5)
    assert sum(numbers(place)) == 4 + 0.5 * spark_has_appended

    (file,) = write(table(place, by="city"), [{"city": "Zürich", "n": 3}])

    rows = [{"n": 2.5, "city": "Bern"}, {"n": 3, "city": "Zürich"}]
    assert read(mr.read_parquet(place.url)) == pq.read_table(place.root).to_pylist() == rows
    assert pq.read_schema(file).types == [pa.float64()]
    assert len(list(Path(place.root).glob("city=*"))) == 2
    place.assert_tidy()


@on_disk
@pytest.mark.parametrize(
    ("value", "spelling"),
    [
        ("a b:c", "a b%3Ac"),
        ("a b:c", "a%20b%3ac"),
        (True, "True"),
        (9, "09"),
        (1e-5, "1.0E-5"),
        (float("nan"), "nan"),
        (None, "__HIVE_DEFAULT_PARTITION__"),
        (datetime(2026, 3, 2, 4), "2026-03-02%2004%3A00%3A00.000000"),
        (datetime(2026, 3, 2, 4, tzinfo=UTC), "2026-03-02 05%3A00%3A00+01%3A00"),
    ],
)
def test_another_tools_spelling_of_a_partition_is_replaced(place, value, spelling):
    write(table(place), [{"day": value, "n": 1}])
    put_parquet(place, f"day={spelling}/part-0.parquet", 2)
    write(table(place), [{"day": value, "n": 3}])
    assert numbers(place) == [3]
    place.assert_tidy()


@on_disk
@pytest.mark.parametrize("texts", [("09", "9"), ("True", "true")])
def test_strings_that_would_be_one_number_or_flag_are_two_partitions(place, texts):
    for n, text in enumerate(texts):
        write(table(place), [{"day": text, "n": n}])
    assert numbers(place) == [0, 1]


@disk_and_s3
def test_folder_markers_are_ignored(place):
    place.put("day=1_$folder$", b"")
    write(table(place, "error"), [{"day": 1, "n": 1}])
    write(table(place), [{"day": 2, "n": 2}])
    assert numbers(place) == [1, 2]
    other = place.child("other")
    put_parquet(other, "day=1/a.parquet", 3)
    other.put("day=1_$folder$", b"")
    assert numbers(other) == numbers(other, "/*") == numbers(other, "/**") == [3]


LOGGED = {
    "Delta Lake": ("_delta_log/00000000000000000000.json", "day=1"),
    "Apache Iceberg": ("metadata/00001-7c1f0b52.metadata.json", "data/day=1"),
    "Apache Hudi": (".hoodie/hoodie.properties", "2026/03/02"),
}


@disk_and_s3
@pytest.mark.parametrize("format", LOGGED)
def test_a_table_with_a_log_is_refused(place, format):
    log, partition = LOGGED[format]
    place.put(f"t/{log}", b"{}\n")
    put_parquet(place, f"t/{partition}/a.parquet", 1)
    before, refusal = place.names(), f"/t holds a table in the {format} format"
    for path in ("", "/t", "/*", "/**/*.parquet", f"/t/{partition}", f"/t/{partition}/*"):
        with pytest.raises(InputError, match=refusal):
            numbers(place, path)
    with pytest.raises(InputError, match=refusal):
        read(mr.read_files(f"{place.url}/t", storage_options=place.options))
    for path in ("t", f"t/{partition}", f"t/{partition}2"):
        with pytest.raises(OutputError, match=refusal):
            claim(place.child(path).folder("overwrite"))
    assert place.names() == before

    assert numbers(place, f"/t/{partition}/a.parquet") == [1]
    logs = f"{place.url}/t/{log.partition('/')[0]}/*"
    assert read(mr.read_text(logs, storage_options=place.options)) == ["{}"]


@on_disk
def test_our_table_is_refused_once_it_is_converted_to_delta(place):
    write(table(place), [{"day": 1, "n": 1}])
    place.put(LOGGED["Delta Lake"][0], b"{}\n")
    with pytest.raises(InputError, match="Delta Lake"):
        numbers(place)
    with pytest.raises(OutputError, match="Delta Lake"):
        claim(table(place))


@on_disk
@pytest.mark.parametrize("name", ["metadata", "metadata/columns.json"])
def test_folders_named_data_and_metadata_are_no_iceberg_table(place, name):
    place.put(name, b"{}")
    write(place.child("data").folder(format=ParquetFormat()), [{"n": 1}])
    assert numbers(place, "/data") == [1]
