"""Workers that lack a job's packages or cannot see its files, and where their scratch goes."""

import importlib
import os
import sys

import pytest

import mr_dag as mr
from tests.cluster.jobs import COUNTS, word_count


def install(folder, name, version):
    """Put a package in a `site-packages` folder, as pip does."""
    packages = folder / "site-packages"
    (packages / f"{name}-{version}.dist-info").mkdir(parents=True)
    (packages / f"{name}-{version}.dist-info" / "top_level.txt").write_text(name)
    (packages / f"{name}.py").write_text("def double(n):\n    return 2 * n\n")
    return packages


def test_a_job_that_imports_what_workers_lack_is_refused(client, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install(tmp_path, "only_here", "1.2"))
    monkeypatch.setitem(sys.modules, "only_here", importlib.import_module("only_here"))

    def imports(n):
        import only_here

        return only_here.double(n)

    def may_import(n):
        try:
            import only_here
        except ImportError:
            return n
        return only_here.double(n)

    cure = r"only_here, which the workers on host-0, host-1 lack.*only_here==1\.2.*PipInstall"
    for function in (sys.modules["only_here"].double, imports):
        with pytest.raises(mr.ClusterError, match=cure) as refusal:
            mr.from_items([1]).map(function).write_text(tmp_path / "out").run(client)
        assert refusal.value.status is None
        assert not (tmp_path / "out").exists()
    assert mr.from_items([1]).map(may_import).collect(client) == [1]


def test_another_version_of_a_package_is_warned_of(client, tmp_path, monkeypatch, caplog):
    monkeypatch.syspath_prepend(install(tmp_path / "here", "two_faced", "2.0"))
    theirs = str(install(tmp_path / "there", "two_faced", "1.0"))

    def imports(n):
        import two_faced

        return two_faced.double(n)

    client.run(exec, f"import sys; sys.path.append({theirs!r})", {})
    try:
        assert mr.from_items([1]).map(imports).collect(client) == [2]
    finally:
        client.run(exec, f"import sys; sys.path.remove({theirs!r})", {})
    assert "two_faced is 2.0 here, but 1.0 on host-0, 1.0 on host-1" in caplog.text


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="a mount namespace needs root")
def test_a_host_that_joins_later_is_checked_for_the_output_folder(make_cluster, tmp_path):
    cluster = make_cluster(0)
    job = mr.from_items(range(4), splits=4).write_text(tmp_path / "out", mode="overwrite")
    handle = job.submit(cluster.client)
    hidden = f'mount -t tmpfs none {tmp_path} && exec "$@"'
    cluster.add_worker(prefix=["unshare", "--mount", "sh", "-c", hidden, "sh"])
    with pytest.raises(mr.ClusterError, match=r"host-0 cannot see .*probe.* every worker shares"):
        handle.result()
    assert not (tmp_path / "out" / "_SUCCESS").exists()


@pytest.mark.slow
def test_scratch_goes_to_the_local_directory(make_cluster, tmp_path):
    cluster = make_cluster(0)
    options = ["sh", "-c", f'exec "$@" --local-directory {tmp_path}', "sh"]
    cluster.add_worker(nanny=True, prefix=options, env={"DASK_MR_DAG__SCRATCH": ""})
    assert dict(word_count().collect(cluster.client)) == COUNTS
    assert (tmp_path / f"mr_dag-{os.getuid()}-host-0").is_dir()
