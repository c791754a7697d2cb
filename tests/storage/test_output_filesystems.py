import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mr_dag as mr
from mr_dag.output.filesystems import lock
from mr_dag.output.filesystems.select import filesystem_at
from tests.fixtures.faulty_proxy import faulty_proxy
from tests.fixtures.reading import read
from tests.fixtures.stores import STORES
from tests.output.driving import Place, claim, write

on_s3 = pytest.mark.parametrize("faulty", ["s3"], indirect=True)


@pytest.mark.parametrize("faulty", ["s3", "webhdfs", *STORES], indirect=True)
def test_of_swaps_from_one_version_exactly_one_wins(faulty):
    def swap(data):
        store = filesystem_at(f"{faulty.direct.url}/out", faulty.direct.options)
        together.wait()
        return store.swap("file", version, data)

    store, version = filesystem_at(f"{faulty.direct.url}/out", faulty.direct.options), None
    together = threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        for turn in range(3):
            contents = [b"%d %d" % (turn, n) for n in range(4)]
            won = list(pool.map(swap, contents))
            assert sum(won) == 1
            data, version = store.read("file")
            assert data == contents[won.index(True)]
    assert list(store.files()) == ["file"]


def test_a_process_that_stalls_with_the_lock_loses_it_and_changes_nothing(hdfs, monkeypatch):
    def overtake(request):
        if "op=RENAME" in request and not overtaken:
            with monkeypatch.context() as patch:
                patch.setattr(lock, "STALE", 1.0)
                while not store.swap("file", None, b"second"):
                    pass
            overtaken.append(request)

    store, overtaken = filesystem_at(f"{hdfs.url}/out", None), []
    with faulty_proxy(hdfs.address) as proxy:
        proxy.fail(None, overtake)
        assert not filesystem_at(f"webhdfs://{proxy.address}/out", None).swap(
            "file", None, b"first"
        )
    assert overtaken and store.read("file").data == b"second"


def test_a_job_that_has_committed_clears_the_lock_that_it_was_killed_with(hdfs, monkeypatch):
    store, folder = filesystem_at(f"{hdfs.url}/out", None), Place(f"{hdfs.url}/out").folder()
    write(folder, ["a"], job_id="job")
    published = list(store.files())
    store.write(f"{lock.PREFIX}-dead", b"")
    monkeypatch.setattr(lock, "STALE", 0.2)
    assert claim(folder, "job").committed
    assert list(store.files()) == published


@pytest.mark.parametrize("is_name_node", [True, False])
def test_output_on_webhdfs_is_replaced(hdfs, is_name_node):
    hdfs.knows_rename_options = is_name_node
    for lines in (["a", "b"], ["c"]):
        mr.from_items(lines).write_text(f"{hdfs.url}/out", mode="overwrite").run(local=True)
        assert read(mr.read_text(f"{hdfs.url}/out")) == lines
    assert not [path for path in hdfs.files if "_mr_dag" in path]


@on_s3
def test_a_409_is_tried_again_and_is_never_a_lost_race(faulty):
    store, proxy = filesystem_at(f"{faulty.url}/out", faulty.options), faulty.proxy
    proxy.fail_nth(409, 0)
    assert store.swap("file", None, b"one") and proxy.failed
    version = store.read("file").version
    proxy.fail_nth(409, 0, lasting=True)
    with pytest.raises(OSError, match="ConditionalRequestConflict"):
        store.swap("file", version, b"two")


@on_s3
def test_a_cache_hides_neither_the_input_nor_a_new_manifest(faulty):
    url, options = f"{faulty.url}/out", faulty.options
    cached = mr.read_text(f"simplecache::{url}", storage_options={"s3": options})
    for lines in (["a"], ["b"]):
        job = mr.from_items(lines).write_text(url, mode="overwrite", storage_options=options)
        job.run(local=True)
        assert read(cached) == lines
    with pytest.raises(mr.OutputError, match="holds this job's input"):
        cached.write_text(url, mode="overwrite", storage_options=options).run(local=True)
