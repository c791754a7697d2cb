"""Whole jobs on Ceph, Azurite and the stand-in for GCS."""

import random
from urllib.parse import unquote

import pytest

import mr_dag as mr
from tests.fixtures.stores import STORES

pytestmark = pytest.mark.parametrize("faulty", STORES, indirect=True)


def test_a_cluster_writes_appends_and_reads_a_table(faulty, cluster):
    place, client = faulty.direct.child("table [1]"), cluster.client
    options = {"storage_options": place.options}
    rows = [{"n": n, "city": city} for n, city in enumerate(["Zürich", "a b", "[x]", "50%"])]
    for mode, part in (
        ("error", rows[:3]),
        ("append", rows[2:]),
        ("overwrite_partitions", rows[2:3]),
    ):
        job = mr.from_items(part, 2).write_parquet(
            place.url, mode=mode, partition_by="city", **options
        )
        job.run(client)
    found = mr.read_parquet(place.url, **options).collect(client)
    assert sorted(found, key=lambda row: row["n"]) == rows


def test_a_large_part_is_read_in_ranges_and_cached(faulty):
    url, options = faulty.direct.url, {"storage_options": faulty.direct.options}
    lines = [random.Random(n).randbytes(50_000).hex() for n in range(100)]
    mr.from_items(lines, 1).write_text(f"{url}/in", **options).run(local=True)
    starts = mr.read_text(f"{url}/in/part-*", split_size=3 << 20, **options).map(lambda s: s[:9])
    job = starts.write_text(f"{url}/out", mode="overwrite", **options)
    results = [job.run(local=True, cache=f"{url}/cache") for _ in range(2)]
    assert faulty.direct.child("out").lines() == [line[:9] for line in lines]
    assert results[1].counters["mr.cache.reused_tasks"] > 1


def test_a_reader_with_rights_to_one_partition(faulty):
    place = faulty.direct.child("table")
    rows = mr.from_items([{"day": 1, "n": 1}, {"day": 2, "n": 2}])
    rows.write_jsonl(place.url, partition_by="day", storage_options=place.options).run(local=True)

    def day(n):
        url = f"{faulty.url}/table/day={n}"
        return mr.read_jsonl(url, storage_options=faulty.options).collect(local=True)

    faulty.proxy.fail(403, lambda request: "table/day=1" not in unquote(request))
    assert [row["n"] for row in day(1)] == [1] and faulty.proxy.failed
    with pytest.raises(mr.InputError):
        day(2)


def test_a_missing_bucket_is_refused_and_not_made(faulty):
    place = faulty.direct
    job = mr.from_items(["a"]).write_text(f"{place.url}x/out", storage_options=place.options)
    with pytest.raises(mr.OutputError, match="cannot write"):
        job.run(local=True)
    place.fs.invalidate_cache()
    assert f"{place.root}x" not in [name.strip("/") for name in place.fs.ls("", detail=False)]
