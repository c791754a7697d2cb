"""`persist`, in every way that a job can run, and with killed workers and clients."""

import gc
import os
import subprocess
import sys
from operator import itemgetter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mr_dag as mr
from tests.cluster.processes import CHECKOUT, until
from tests.cluster.test_worker_faults import IMPATIENT


def jobs_on_disk(cluster):
    return {path.name for path in cluster.scratch_files() if path.name.startswith("job-")}


def test_it_runs_once_and_its_counters_stay_with_it(how, tmp_path):
    def parse(text):
        mr.Counter("parsed").add()
        return int(text), os.urandom(8).hex()

    source = mr.from_items(["1", "x", "2", "3"], splits=3)
    kept = source.map(parse).persist(**how, max_bad_records=1)
    assert (kept.result.counters["parsed"], len(kept.result.skipped)) == (3, 1)
    records = kept.collect(**how)
    assert [n for n, _ in records] == [1, 2, 3]
    assert kept.collect(local=True) == records
    assert kept.take(2, **how) == records[:2]
    result = kept.join(kept, on=lambda r: r[1]).write_jsonl(tmp_path / "out").run(**how)
    assert result.counters["mr.input.records"] == result.counters["mr.output.records"] == 3
    assert "parsed" not in result.counters
    assert not result.skipped


def test_explain_check_and_replay(how):
    kept = mr.from_items(range(20), splits=3).persist(**how)
    assert kept.result.job_id in kept.explain()
    kept.map(str).check()
    with pytest.raises(mr.UserCodeError, match="differs"):
        kept.map(lambda n: os.urandom(8)).check()
    broken = kept.map(lambda n: 1 / (n - 13))
    with pytest.raises(mr.UserCodeError) as caught:
        broken.collect(**how, max_attempts=1)
    with pytest.raises(mr.UserCodeError, match="ZeroDivisionError"):
        broken.replay(caught.value.record)


def test_columns_keep_their_types(tmp_path):
    table = pa.table({"n": pa.array([1, 2], pa.int8())})
    pq.write_table(table, tmp_path / "in.parquet")
    kept = mr.read_parquet(tmp_path / "in.parquet").persist(local=True)
    kept.write_parquet(tmp_path / "out").run(local=True)
    assert pq.read_table(tmp_path / "out") == table


def test_nested_tuples_are_keyed_by_position_as_they_were_before():
    pages = mr.from_items([(1, ["a"]), (2.0, []), (None, ["b", "c"]), (1, ["d"])], splits=2)
    kept = pages.map(tuple).persist(local=True)
    expected = pages.join(pages, on=lambda page: page[0], how="left").collect(local=True)
    assert repr(kept.join(kept, on=itemgetter(0), how="left").collect(local=True)) == repr(expected)
    with pytest.raises(mr.UserCodeError, match="IndexError"):
        kept.sort(itemgetter(2)).collect(local=True, max_attempts=1)


def test_refusals(client):
    with pytest.raises(ValueError, match="no job_id"):
        mr.from_items([1]).persist(client, job_id="mine")
    with pytest.raises(mr.ClusterError, match="same client"):
        mr.from_items([1]).persist(local=True).collect(client)


def test_a_local_dataset_goes_with_its_object(tmp_path, monkeypatch):
    def open_files():
        return [fd for fd in Path("/proc/self/fd").iterdir() if str(tmp_path) in str(fd.resolve())]

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    kept = mr.from_items([1, {2}, None]).persist(local=True)
    assert kept.collect(local=True) == [1, {2}, None]
    # Its one file has no name, so a killed process leaves nothing either.
    assert (len(open_files()), list(tmp_path.iterdir())) == (1, [])
    del kept
    assert not open_files()


def test_the_embedded_cluster_frees_its_disk_at_exit(tmp_path):
    code = "import mr_dag as mr; kept = mr.from_items([1, 2]).persist(); print(kept.collect())"
    env = os.environ | {"TMPDIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", code], env=env) == b"[1, 2]\n"
    assert not list(tmp_path.iterdir())


def test_a_long_loop_stays_the_same_size_and_survives_a_host(make_cluster, monkeypatch):
    monkeypatch.setattr("mr_dag.api.persist.MOST_GENERATIONS", 3)
    cluster = make_cluster(2, env=IMPATIENT)
    pairs, shapes, ids = mr.from_items([(n, 1) for n in range(8)], splits=4), set(), []
    for _ in range(8):
        doubled = pairs.join(pairs, on=itemgetter(0)).map(lambda r: (r[0][0], r[0][1] + r[1][1]))
        pairs = doubled.persist(cluster.client)
        shapes.add(tuple(stage.tasks for stage in pairs.result.status.stages[:4]))
        ids.append(f"job-{pairs.result.job_id}")
    del doubled
    assert shapes == {(4, 4, 4, 2), (2, 2, 2, 2)}
    until(lambda: jobs_on_disk(cluster) == {ids[5], ids[7]})
    cluster.workers[0].kill()
    assert sorted(pairs.collect(cluster.client)) == [(n, 256) for n in range(8)]


def test_a_loop_holds_one_round_and_survives_a_host(make_cluster, tmp_path):
    cluster = make_cluster(1, env=IMPATIENT)
    client = cluster.client
    (tmp_path / "in.txt").write_text("a\nb\nc\nd\n")
    lines = mr.read_text(tmp_path / "in.txt", split_size=2).persist(client)
    cluster.add_worker(env=IMPATIENT)  # Only now, so that the first worker has all of the lines.
    numbers = mr.from_items(range(8), splits=4).persist(client)
    for step in range(4):
        # A lost part must be made with the step that the function saw at the time.
        numbers = numbers.map(lambda n: n + step).persist(client)  # noqa: B023
    noise = mr.from_items(range(8), splits=4).map(lambda n: os.urandom(8)).persist(client)
    copy = noise.shuffle().persist(client)
    held = {f"job-{each.result.job_id}" for each in (lines, numbers, noise, copy)}
    until(lambda: jobs_on_disk(cluster) == held)

    cluster.workers[0].kill()
    assert numbers.collect(client) == list(range(6, 14))
    assert noise.join(copy, on=lambda key: key).count(client) == 8
    assert noise.collect(client) == noise.collect(client)
    (tmp_path / "in.txt").write_text("A\nB\nC\nD\n")
    with pytest.raises(mr.InputError, match="changed"):
        lines.collect(client)

    del lines, numbers, noise, copy
    gc.collect()  # The error's traceback has a cycle.
    cluster.add_worker(cluster.workers[0].host)
    until(lambda: not cluster.scratch_files())


def test_the_parts_go_with_a_killed_client(cluster):
    code = (
        f"import mr_dag as mr; kept = mr.from_items([1]).persist({cluster.address!r}); "
        "print(kept.result.job_id, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], cwd=CHECKOUT, **pipes) as script:
        folder = f"job-{script.stdout.readline().strip()}"
        assert folder in jobs_on_disk(cluster)
        script.kill()
    until(lambda: folder not in jobs_on_disk(cluster))
