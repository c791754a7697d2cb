import asyncio
import os
import shutil

import pytest

from mr_dag.cluster.worker.scratch import ScratchDir
from mr_dag.errors import ClusterError
from mr_dag.protocol.reports import AttemptId
from mr_dag.records import map_file


def put(scratch_id, job, epoch, name="0-0-0"):
    file = map_file.job_folder(scratch_id.folder, job) / str(epoch) / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()
    return file


def test_a_hosts_workers_share_one_scratch_folder_until_the_last_leaves(tmp_path):
    first, second, other = (ScratchDir(tmp_path, host) for host in ("a", "a", "../b"))
    assert first.id == second.id != other.id
    assert os.path.dirname(other.folder) == str(tmp_path)
    first.close()
    assert os.path.isdir(second.folder)
    second.close()
    other.close()
    assert not list(tmp_path.iterdir())


def test_map_output_outlives_the_workers(tmp_path):
    first = ScratchDir(tmp_path, "a")
    file = put(first, "job", 1)
    first.close()
    assert ScratchDir(tmp_path, "a").id == first.id
    assert file.exists()


@pytest.mark.parametrize("flaw", ["open to others", "a link"])
def test_a_folder_that_is_not_private_is_refused(tmp_path, flaw):
    folder = ScratchDir(tmp_path, "a").folder
    if flaw == "a link":
        os.rename(folder, tmp_path / "elsewhere")
        os.symlink(tmp_path / "elsewhere", folder)
    else:
        os.chmod(folder, 0o777)
    with pytest.raises(ClusterError, match="not private"):
        ScratchDir(tmp_path, "a")


def test_a_scratch_folder_that_was_wiped_under_an_attempt_is_put_back(tmp_path):
    scratch_id = ScratchDir(tmp_path, "a")
    shutil.rmtree(scratch_id.folder)
    put(scratch_id, "job", 1)
    scratch_id.prepare()
    assert os.stat(scratch_id.folder).st_mode & 0o777 == 0o700
    assert ScratchDir(tmp_path, "a").id == scratch_id.id


def test_drop_spares_later_epochs(tmp_path):
    scratch_id = ScratchDir(tmp_path, "a")
    files = [put(scratch_id, "job", epoch) for epoch in (9, 10, 11)]
    asyncio.run(scratch_id.drop("job", 10))
    assert [file.exists() for file in files] == [False, False, True]


def test_discard_takes_only_one_attempts_files(tmp_path):
    scratch_id = ScratchDir(tmp_path, "a")
    files = [put(scratch_id, "job", 1, name) for name in ("0-1-1", "0-1-1.spill", "0-1-10")]
    asyncio.run(scratch_id.discard(AttemptId("job", 1, 0, 1, 1)))
    assert [file.exists() for file in files] == [False, False, True]


def test_sweep_takes_only_abandoned_jobs(tmp_path):
    scratch_id = ScratchDir(tmp_path, "a")
    files = [put(scratch_id, job, 1) for job in ("abandoned", "kept", "recent")]
    for file in files[:2]:
        os.utime(file.parents[1], (0, 0))
    scratch_id.keep(["kept"])
    asyncio.run(scratch_id.sweep(3600))
    assert [file.exists() for file in files] == [False, True, True]
