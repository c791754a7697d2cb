"""Shared frames and merged files: few reads, every row once and in map order, whatever fails."""

import fcntl
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mr_dag as mr
from mr_dag.cluster.transport import shuffle_batches
from mr_dag.protocol.reports import AttemptId, FetchError, MapOutput
from mr_dag.records import buckets, frames, host_outputs, map_file, merged_file
from mr_dag.records.columns import column, rows_of, values_of

PARTITIONS = 32


def write(root, task, host, batches, shared=True):
    """A map output with these batches of (partition, value)."""
    output = MapOutput(AttemptId("job", 1, 0, task, 0), str(root / host))
    path = Path(map_file.path(output.scratch_id, output.attempt))
    path.parent.mkdir(parents=True, exist_ok=True)
    file = map_file.MapFileWriter(str(path), PARTITIONS)
    if shared:
        file.share(sorted({0, task % PARTITIONS, 7 * task % PARTITIONS, PARTITIONS}))
    for batch in batches:
        chosen, values = zip(*batch, strict=True)
        buckets.write(file, rows_of(key=column(chosen), value=column(values)), np.array(chosen))
    file.finish()
    assert file.size - PARTITIONS * len(batches) <= sum(file.sizes) <= file.size
    return output


def pulled(scratch, pages, partitions, limit):
    cursor = shuffle_batches.PullCursor(pages, partitions)
    while not cursor.done:
        yield from cursor.advance(shuffle_batches.read_batch(scratch, cursor.pull(limit), "none"))


def fetch(outputs, partitions, limit=1 << 20):
    """The frames that a reducer on host ``a`` gets."""
    return list(
        host_outputs.interleaved(
            (host_outputs.read_local if host.endswith("a") else pulled)(
                host, pages, partitions, limit
            )
            for host, pages in host_outputs.Directory().pages(outputs).items()
        )
    )


def read(outputs, partitions, limit=1 << 20):
    """Their (partition, value), by partition and then as they arrive."""
    batches = (
        (output.attempt.task, rows)
        for output, frame in fetch(outputs, partitions, limit)
        if (rows := buckets.within(frames.decode(frame), partitions))
    )
    pairs = [
        pair
        for rows in merged_file.in_map_order(batches)
        for pair in zip(*map(values_of, rows.columns), strict=True)
    ]
    return sorted(pairs, key=lambda pair: pair[0])


def uniform(root, maps, hosts="ab"):
    return [
        write(root, task, hosts[task % len(hosts)], [[(p, task) for p in range(PARTITIONS)]])
        for task in range(maps)
    ]


@pytest.mark.parametrize("seed", range(12))
def test_any_range_gives_its_rows_once_and_in_map_order(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(host_outputs, "PAGE_OUTPUTS", rng.choice([7, 1024]))
    monkeypatch.setattr(host_outputs, "GROUP_BYTES", rng.choice([30_000, 1 << 25]))
    monkeypatch.setattr(merged_file, "_GATHERED", rng.choice([0, 1 << 22]))
    monkeypatch.setattr(buckets, "BUCKET_BYTES", rng.choice([500, 1 << 14]))
    outputs, everything = [], []
    for task in range(60):
        batches = []
        for _ in range(rng.choice([0, 1, 1, 3])):
            kind, first = rng.choice([int, int, str, float]), len(everything)
            chosen = [
                rng.choice([3, rng.randrange(PARTITIONS)]) for _ in range(rng.randint(1, 150))
            ]
            batches.append([(p, kind(n)) for n, p in enumerate(chosen, first)])
            everything += batches[-1]
        outputs.append(write(tmp_path, task, rng.choice("abc"), batches, rng.random() < 0.93))
    everything.sort(key=lambda pair: pair[0])
    for partitions in (range(1), range(3, 4), range(2, 6), range(30, 32), range(32)):
        expected = [pair for pair in everything if pair[0] in partitions]
        assert repr(read(outputs, partitions, rng.choice([3000, 1 << 20]))) == repr(expected)
    assert list(tmp_path.rglob("*.merged-*"))


def test_a_reducer_gets_one_frame_a_host_however_many_maps_ran(tmp_path):
    for maps in (10, 200):
        assert len(fetch(uniform(tmp_path / str(maps), maps), range(5, 6))) == 2


@pytest.mark.parametrize("fault", ["flipped", "cut", "being written"])
def test_the_originals_stand_in_for_a_merged_file(tmp_path, fault):
    outputs, expected = uniform(tmp_path, 8, "b"), [(0, task) for task in range(8)]
    assert read(outputs, range(1)) == expected
    (merged,) = tmp_path.rglob("*.merged-*")
    content = bytearray(merged.read_bytes())
    content[600] ^= 1
    merged.write_bytes(content[: 100 if fault == "cut" else None])
    with open(f"{merged}.partial", "wb") as lock:
        if fault == "being written":
            merged.unlink()
            fcntl.flock(lock, fcntl.LOCK_EX)
        assert len(fetch(outputs, range(1))) == 8
        assert read(outputs, range(1)) == expected


@pytest.mark.parametrize("host", "ab")
def test_an_output_that_cannot_be_merged_is_the_one_that_is_blamed(tmp_path, host):
    outputs = uniform(tmp_path, 8, host)
    fetch(outputs, range(PARTITIONS))
    Path(map_file.path(outputs[5].scratch_id, outputs[5].attempt)).unlink()
    with pytest.raises(FetchError) as raised:
        fetch(outputs, range(1))
    assert raised.value.output == outputs[5]


def test_a_damaged_output_is_not_merged_under_a_new_checksum(tmp_path):
    outputs = uniform(tmp_path, 8, "a")
    path = Path(map_file.path(outputs[5].scratch_id, outputs[5].attempt))
    content = bytearray(path.read_bytes())
    content[400] ^= 1
    path.write_bytes(content)
    with pytest.raises(OSError, match="checksum"):
        read(outputs, range(1))


def test_many_small_maps_and_partitions_on_two_hosts(cluster):
    rows = mr.from_items([{"k": n % 50, f"c{n // 200}": n} for n in range(400)], splits=24)
    others = mr.from_items([{"k": k, "x": k} for k in range(40, 60)], splits=10)
    joined = rows.join(others, on="k", how="right", merge=True, partitions=16)
    found = joined.collect(cluster.client)
    assert found == joined.collect(local=True)
    assert [list(row) for row in found if row["k"] == 55] == [["k", "c0", "c1", "x"]]
    assert [row.get("c0", row.get("c1")) for row in found if row["k"] == 45] == [
        *range(45, 400, 50)
    ]


def test_cached_shared_frames_are_partitioned_again(tmp_path):
    (tmp_path / "in.txt").write_text("".join(f"{n}\n" for n in range(200)))
    pairs = mr.read_text(tmp_path / "in.txt", split_size=150).map(lambda n: (int(n) % 30, int(n)))
    for partitions in (12, 8):
        job = pairs.group_by_key(partitions).write_text(tmp_path / str(partitions))
        result = job.run(local=True, cache=tmp_path / "cache")
    assert result.counters["mr.cache.reused_tasks"] == 5
    lines = {line for file in result.files for line in Path(file).read_text().splitlines()}
    assert lines == {f"{key}\t{[*range(key, 200, 30)]}" for key in range(30)}


def test_a_worker_merges_and_trims_without_importing_pandas(tmp_path):
    """Every reducer would wait for that import."""
    outputs = [write(tmp_path, task, "b", [[(n % 32, n) for n in range(999)]]) for task in range(4)]
    (page,) = host_outputs.paged(outputs)
    pull = shuffle_batches.PullCursor([page], range(1, 2)).pull(1 << 20)
    script = (
        "import pickle, sys; from mr_dag.cluster.transport.shuffle_batches import read_batch; "
        "assert read_batch(*pickle.load(sys.stdin.buffer), 'none').lengths; "
        "assert 'pandas' not in sys.modules"
    )
    request = pickle.dumps((pull.scratch_id, pull))
    subprocess.run([sys.executable, "-c", script], input=request, check=True)
    assert list(tmp_path.rglob("*.merged-*"))
