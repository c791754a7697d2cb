"""First use of a cluster that has never heard of mr_dag, or that cannot run it."""

import re
import shutil
import socket
import venv
from importlib.metadata import distribution
from pathlib import Path

import dask
import pytest
from packaging.requirements import Requirement

import mr_dag as mr
from mr_dag.cluster.client.bootstrap import SCHEDULER_NEEDS, WORKER_NEEDS, digest_of, read_package
from mr_dag.cluster.client.connect import connect
from tests.cluster.jobs import COUNTS, word_count
from tests.cluster.processes import CHECKOUT, until


def environment_with(folder, *names):
    """A Python with only these packages, ``distributed``, and what they require."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    pending = ["distributed", *names]
    for name in pending:
        found = distribution(name)
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(found.locate_file(top))
        for need in map(Requirement, found.requires or ()):
            if need.name not in pending and (
                not need.marker or need.marker.evaluate({"extra": ""})
            ):
                pending.append(need.name)
    return str(folder / "bin" / "python")


@pytest.mark.parametrize(
    ("row", "needs"), [("Workers", WORKER_NEEDS), ("Scheduler", SCHEDULER_NEEDS)]
)
def test_the_manual_lists_what_is_checked(row, needs):
    (line,) = re.findall(rf"^\| {row} \|.*", (CHECKOUT / "docs/cluster.md").read_text(), re.M)
    assert re.findall(r"`(\w+)`", line) == ["distributed", *needs]


def test_a_cluster_with_only_the_dependencies(make_cluster, tmp_path):
    cluster = make_cluster(
        0, python=environment_with(tmp_path / "s", *SCHEDULER_NEEDS), env={"PYTHONPATH": ""}
    )
    python = environment_with(tmp_path / "bare", *WORKER_NEEDS)
    cluster.add_worker(python=python)
    cluster.wait_for_workers()
    for absent in ("mr_dag", "pandas", "rich"):
        find = f"__import__('importlib.util').util.find_spec({absent!r}) is None"
        assert all(cluster.client.run(eval, find).values())
    assert dict(word_count().collect(cluster.client)) == COUNTS

    rows = [{"word": "one"}, {"word": "two"}]
    dataset = mr.from_items(rows)
    for format, compression in [("jsonl", "gzip"), ("csv", "zstd"), ("parquet", "zstd")]:
        write = getattr(dataset, f"write_{format}")
        write(tmp_path / format, compression=compression).run(cluster.client)
        dataset = getattr(mr, f"read_{format}")(tmp_path / format)
    assert dataset.sort("word").collect(cluster.client) == rows

    cluster.add_worker(python=python)
    places = mr.from_items(range(4), splits=4).map(lambda _: (mr.context().host, mr.__file__))
    until(lambda: "host-1" in dict(places.collect(cluster.client)))
    assert all(str(cluster.folder) in file for _, file in places.collect(cluster.client))

    # A worker that lacks a package is named, and the cluster is fit again once it has gone.
    poor = environment_with(tmp_path / "poor", *set(WORKER_NEEDS) - {"isal"})
    lacking = cluster.add_worker(python=poor)
    with pytest.raises(mr.ClusterError, match=rf"worker-2 \({lacking.address}\).* lacks isal"):
        word_count().collect(cluster.client)
    lacking.kill()
    until(lambda: len(cluster.client.nthreads()) == 2)
    assert dict(word_count().collect(cluster.client)) == COUNTS


def test_a_job_fails_if_no_worker_that_joins_can_run_it(make_cluster, tmp_path):
    cluster = make_cluster(0)
    handle = word_count().write_text(tmp_path / "out").submit(cluster.client)
    cluster.add_worker(env={"DASK_MR_DAG__COMPRESSION": "rar"})
    with pytest.raises(mr.ClusterError, match=r"worker-0 .*mr_dag\.compression is 'rar'"):
        handle.result()


def test_another_python_is_refused(client, monkeypatch):
    monkeypatch.setattr("mr_dag.cluster.client.runner._PYTHON", "3.99")
    with pytest.raises(mr.ClusterError, match=r"worker-\d .* runs Python 3\.\d+, .* Python 3\.99"):
        word_count().collect(client)


def copy_of_the_package(folder, file):
    """A folder with mr_dag in it, and one more line in one of its files."""
    shutil.copytree(CHECKOUT / "mr_dag", folder / "mr_dag")
    with open(folder / "mr_dag" / file, "a") as changed:
        changed.write("# changed\n")
    return folder


def test_a_file_that_is_no_source_makes_no_other_version(tmp_path):
    folders = CHECKOUT, copy_of_the_package(tmp_path, ".DS_Store")
    assert len({digest_of(read_package(folder / "mr_dag")) for folder in folders}) == 1


def test_a_worker_with_other_source_takes_the_clusters_if_it_still_can(make_cluster, tmp_path):
    other = copy_of_the_package(tmp_path, "records/keys.py")
    cluster = make_cluster(2, env={"PYTHONPATH": str(other)})
    stale = cluster.workers[1]
    cluster.client.run(exec, "import mr_dag", {}, workers=[stale.address])
    with pytest.raises(mr.ClusterError, match=r"worker-1 .* imported another version of mr_dag"):
        word_count().collect(cluster.client)
    stale.kill()
    until(lambda: len(cluster.client.nthreads()) == 1)
    (file,) = mr.from_items([0]).map(lambda _: mr.__file__).collect(cluster.client)
    assert Path(file).is_relative_to(cluster.folder)


def test_an_address_with_no_scheduler():
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(mr.ClusterError, match="No Dask scheduler can be reached"):
            connect(f"tcp://127.0.0.1:{silent.getsockname()[1]}")
    with pytest.raises(TypeError, match="Client or an address, not int"):
        connect(8786)
