"""Clients whose copies of mr_dag differ share one cluster."""

import json
import shutil
import subprocess
import sys
import time
import urllib.request

import pytest

import mr_dag as mr
from mr_dag.cluster.client.connect import connect
from mr_dag.cluster.scheduler.versions import KEPT_VERSIONS
from tests.cluster.jobs import COUNTS, word_count
from tests.cluster.processes import CHECKOUT, until

PRELUDE = """
import json, sys, time
import mr_dag as mr
from mr_dag.cluster.client.connect import connect
address = sys.argv[1]
"""


def release(folder, edition):
    """A copy of the package with a constant and a field of the status that no other has."""
    shutil.copytree(CHECKOUT / "mr_dag", folder / "mr_dag")
    with open(folder / "mr_dag/errors.py", "a") as file:
        file.write(f"EDITION = {edition!r}\n")
    status = folder / "mr_dag/protocol/status.py"
    text = status.read_text()
    assert text.count('    owner: str = ""\n') == 1
    status.write_text(
        text.replace('    owner: str = ""\n', '    new: int = 1\n    owner: str = ""\n')
    )
    return folder


def run_with(folder, cluster, script):
    command = [sys.executable, "-c", PRELUDE + script, cluster.address]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout or "null")


def versions_on(cluster):
    def names(dask_scheduler):
        return [name for name in dask_scheduler.plugins if name.startswith("mr_dag")]

    return cluster.client.run_on_scheduler(names)


@pytest.mark.slow
def test_another_version_watches_and_cancels_old_jobs_and_runs_its_own(make_cluster, tmp_path):
    cluster = make_cluster(2)
    sleeper = mr.from_items([600]).map(time.sleep).write_text(tmp_path / "never")
    old = sleeper.submit(cluster.client, job_id="old", owner="me", backups=False)
    done = word_count().write_text(tmp_path / "counts").run(cluster.client, job_id="done")
    script = f"""
def edition(n):
    from mr_dag.errors import EDITION
    yield EDITION, n
counted = mr.from_items(range(10), splits=4).map_reduce(edition, mr.sum, partitions=2)
old = mr.attach(address, "old")
seen = [old.status().state, old.status().owner, mr.attach(address, "done").result().files]
seen += [counted.collect(address), counted.to_bag(address).npartitions]
old.cancel()
mr.from_items([600]).map(time.sleep).write_text({str(tmp_path / "new")!r}).submit(
    address, job_id="new", owner="you"
)
print(json.dumps(seen))
"""
    seen = run_with(release(tmp_path / "b", "b"), cluster, script)
    assert seen == ["running", "me", done.files, [["b", 45]], 2]
    assert old.status().state == "cancelled"

    # The first version goes on, also on a worker that joins now, and sees the other's jobs.
    cluster.add_worker()
    assert dict(word_count().collect(cluster.client)) == COUNTS
    new = mr.attach(cluster.client, "new")
    until(lambda: new.status(attempts=True).attempts)
    assert (new.status().state, new.status().owner) == ("running", "you")
    assert {"old", "done", "new"} <= {status.id for status in connect(cluster.client).jobs()}
    for handle in (old, new):
        with urllib.request.urlopen(handle.page) as page:
            assert page.status == 200
    with pytest.raises(mr.ClusterError, match="is running with other code"):
        word_count().write_text(tmp_path / "clash").submit(cluster.client, job_id="new")
    new.cancel()
    assert new.status().state == "cancelled"
    until(lambda: not cluster.scratch_files())


@pytest.mark.slow
def test_an_idle_version_makes_room_and_comes_back_when_it_is_used(make_cluster, tmp_path):
    cluster = make_cluster(1)
    first = connect(cluster.client)
    for number in range(KEPT_VERSIONS):
        run_with(release(tmp_path / str(number), number), cluster, "connect(address).close()")
    until(lambda: "mr_dag" not in versions_on(cluster))
    until(lambda: len(cluster.workers[0].descendants()) == KEPT_VERSIONS)

    assert first.jobs() == []
    assert dict(word_count().collect(cluster.client)) == COUNTS
    assert len(versions_on(cluster)) == KEPT_VERSIONS
