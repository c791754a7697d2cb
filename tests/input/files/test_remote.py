import gzip
import io
import tarfile
import threading
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.tar import TarFileSystem

import mr_dag as mr
from mr_dag.input.files import remote
from mr_dag.storage import filesystems
from tests.fixtures.reading import TaskEnv, read, write

LINES = [f"line {n}" for n in range(1000)]
TEXT = "\n".join(LINES).encode()


@pytest.fixture(autouse=True)
def small_ranges(monkeypatch):
    monkeypatch.setattr(filesystems, "PAUSES", (0, 0))
    for name, value in {"FIRST_RANGE": 500, "SMALL_FILE": 100}.items():
        monkeypatch.setattr(remote, name, value)


def test_every_format_from_s3(s3):
    table = io.BytesIO()
    pq.write_table(pa.table({"n": range(100)}), table, row_group_size=30)
    contents = {"t/a b[1]+é": TEXT, "t/z.gz": gzip.compress(TEXT), "t/empty": b"", "t/_x": b"x"}
    contents |= {"c.csv": b"a\n" + TEXT, "p/day=7/a": table.getvalue()}
    s3.fs.pipe({f"{s3.name}/{key}": value for key, value in contents.items()})
    s3.fs.call_s3("put_object", Bucket=s3.name, Key="t/folder/")
    options = {"storage_options": s3.options, "split_size": 4000}
    for path in ("t", "t/", "t/*"):
        assert read(mr.read_text(f"{s3.url}/{path}", **options)) == LINES * 2, path
    named = f"{s3.url}/t/a b[1]+é"
    assert read(mr.read_text(named, keyed=True, **options))[1] == ((named, 7), "line 1")
    assert read(mr.read_csv(f"{s3.url}/*.csv", **options)) == [{"a": line} for line in LINES]
    assert read(mr.read_parquet(f"{s3.url}/p", **options)) == [
        {"n": n, "day": 7} for n in range(100)
    ]
    for missing in (f"{s3.url}/none/*", f"{s3.url}/none", f"{s3.url}-none/a"):
        with pytest.raises(mr.InputError, match="No input file matches"):
            read(mr.read_text(missing, **options))


@pytest.mark.parametrize("after", [b"new\n", b"", None])
def test_an_object_changed_after_planning_is_an_error(s3, after):
    s3.fs.pipe(f"{s3.name}/a", b"old\n")
    dataset, env = mr.read_text(s3.url, storage_options=s3.options), TaskEnv()
    splits = env.plan(dataset)
    s3.fs.rm(f"{s3.name}/a") if after is None else s3.fs.pipe(f"{s3.name}/a", after)
    with pytest.raises(mr.InputError, match=f"{s3.url}/a was (changed|removed)"):
        env.read(dataset, splits)
    if after:
        assert env.read(dataset) == ["new"]


def test_a_jobs_output_on_s3_is_read_through_its_manifest(s3):
    job = mr.from_items(["b", "a"]).write_text(f"{s3.url}/out", storage_options=s3.options)
    job.run(local=True)
    s3.fs.pipe(f"{s3.name}/out/part-00000-3f9c2a7e51bd.txt", b"stray\n")
    for path in ("", "/out", "/out/*.txt"):
        assert read(mr.read_text(s3.url + path, storage_options=s3.options)) == ["b", "a"]


@pytest.mark.slow
def test_a_listing_of_several_pages(s3):
    s3.fs.pipe({f"{s3.name}/{n:04}": b"%d" % n for n in range(1100)})
    assert read(mr.read_jsonl(s3.url, storage_options=s3.options)) == list(range(1100))


def test_splits_follow_hdfs_blocks(hdfs):
    hdfs.put("/logs/a", TEXT, 3000, [["h2", "h1"], ["h3", "h2"]])
    hdfs.put("/logs/b.gz", gzip.compress(TEXT), 1500, [["h4"], ["h5"]])
    dataset, env = mr.read_text(f"{hdfs.url}/logs"), TaskEnv()
    splits = env.plan(dataset)
    assert [(split.data[1][0].start, split.hosts, split.worker_local) for split in splits] == [
        (0, ("h1", "h2"), ()),
        (3000, ("h2", "h3"), ()),
        (6000, ("h1", "h2"), ()),
        (0, ("h4",), ()),
    ]
    assert dataset.node.reader.files(splits) == [f"{hdfs.url}/logs/a", f"{hdfs.url}/logs/b.gz"]
    assert env.read(dataset) == LINES * 2


def test_a_gateway_that_gives_no_locations(hdfs):
    hdfs.put("/logs/a", TEXT, 3000)
    hdfs.knows_locations = False
    dataset = mr.read_text(f"{hdfs.url}/logs/*")
    assert [split.hosts for split in TaskEnv().plan(dataset)] == [()]
    assert read(dataset) == LINES


@pytest.mark.parametrize("url", ["webhdfs://{}/a.gz", "http://{}/plain/a.gz?sig=hunter2"])
def test_reads_are_retried_and_a_lasting_failure_is_an_oserror(hdfs, url, caplog):
    hdfs.put("/a.gz", gzip.compress(TEXT))
    options = {"token": "hunter2"} if url.startswith("webhdfs") else None
    dataset, env = (
        mr.read_text(url.format(hdfs.address), storage_options=options),
        TaskEnv(skip=True),
    )
    splits = env.plan(dataset)
    hdfs.failures = [503, 500]
    assert env.read(dataset, splits) == LINES
    hdfs.failures = [503] * 3
    with pytest.raises(OSError, match=r"a\.gz") as caught:
        env.read(dataset, splits)
    assert (
        "hunter2" not in f"{caught.value} {caught.value.__cause__} {splits[0].label} {caplog.text}"
    )
    hdfs.put("/a.gz", gzip.compress(TEXT))
    with pytest.raises(mr.InputError, match="was changed"):
        env.read(dataset, splits)


@pytest.mark.parametrize("honoured", [True, False])
def test_http_with_and_without_ranges(hdfs, honoured):
    hdfs.put("/a", TEXT)
    hdfs.honours_ranges = honoured
    assert read(mr.read_text(f"http://{hdfs.address}/plain/a", split_size=4000)) == LINES
    with pytest.raises(mr.InputError, match="No input file matches"):
        read(mr.read_text(f"http://{hdfs.address}/plain/b"))


def test_files_inside_a_zip_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("d/a.txt", TEXT)
        archive.writestr("d/b.txt.gz", gzip.compress(b"last"))
    assert read(mr.read_text(f"zip://d/*::{tmp_path}/a.zip")) == [*LINES, "last"]


def test_a_tar_file_is_opened_once_a_split_and_read_by_one_thread(tmp_path, monkeypatch):
    def noting(fs, *arguments, **options):
        users.add((id(fs), threading.get_ident()))
        kept.append(fs)
        return real(fs, *arguments, **options)

    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name, content in {"a": TEXT, "b": b"small", "c": b"last"}.items():
            archive.add(write(tmp_path / name, content), name)
    users, kept, real = set(), [], TarFileSystem.cat_file
    dataset = mr.read_text(f"tar://*::{tmp_path}/a.tar")
    splits = TaskEnv(slots=1).plan(dataset)
    monkeypatch.setattr(TarFileSystem, "cat_file", noting)
    assert TaskEnv().read(dataset, splits) == [*LINES, "small", "last"]
    assert users == {(id(kept[0]), threading.get_ident())}


@pytest.mark.parametrize("cache", ["simplecache", "filecache"])
def test_a_url_with_a_cache(s3, cache):
    options = {"s3": s3.options}
    mr.from_items(LINES, 2).write_text(f"{s3.url}/out", storage_options=s3.options).run(local=True)
    for path in "out", "out/*.txt":
        assert read(mr.read_text(f"{cache}::{s3.url}/{path}", storage_options=options)) == LINES


def test_an_unknown_protocol_is_named():
    with pytest.raises(mr.InputError, match="Cannot list nonesuch://a"):
        read(mr.read_text("nonesuch://a"))


def write_archive(path, member_text):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("a.txt", member_text)
    else:
        with tarfile.open(path, "w:gz") as archive:
            archive.add(write(path.parent / "member", member_text), "a.txt")
    return path.read_bytes()


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize(("protocol", "extension"), [("zip", "zip"), ("tar", "tar.gz")])
def test_a_pattern_reads_every_archive(tmp_path, monkeypatch, protocol, extension, expand):
    monkeypatch.setattr("fsspec.core.DEFAULT_EXPAND", expand)
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        write_archive(tmp_path / f"{name}.{extension}", name)
    assert read(mr.read_text(f"{protocol}://*.txt::*.{extension}", keyed=True)) == [
        ((f"{protocol}://a.txt::{tmp_path}/{name}.{extension}", 0), name) for name in "abc"
    ]
    with pytest.raises(mr.InputError, match="No input file matches"):
        read(mr.read_text(f"{protocol}://*.txt::missing*.{extension}"))


def test_a_pattern_reads_archives_inside_archives(tmp_path):
    for outer in "ab":
        with zipfile.ZipFile(tmp_path / f"{outer}.zip", "w") as archive:
            for inner in "12":
                archive.writestr(f"{inner}.zip", write_archive(tmp_path / "t/t.zip", outer + inner))
    dataset = mr.read_text(f"zip://*.txt::zip://*.zip::{tmp_path}/*.zip")
    assert dataset.collect(local=True) == ["a1", "a2", "b1", "b2"]


@pytest.mark.parametrize("cache", ["filecache", "simplecache", "blockcache"])
def test_a_cached_url_gives_the_current_content(s3, tmp_path, cache):
    options = {"s3": s3.options, cache: {"cache_storage": str(tmp_path / "cache")}}
    urls = [
        f"{cache}::{s3.url}/a.txt",
        f"zip://*.txt::{cache}::{s3.url}/a.zip",
        f"zip://*.txt::{cache}::{s3.url}/*.zip",
        f"{cache}::zip://*.txt::{s3.url}/a.zip",
    ]
    for text in ("old", "new", "longer"):
        s3.fs.pipe(f"{s3.name}/a.txt", text.encode())
        s3.fs.pipe(f"{s3.name}/a.zip", write_archive(tmp_path / "a.zip", text))
        for url in urls:
            assert read(mr.read_text(url, storage_options=options)) == [text], url


def test_a_cached_archive_needs_no_range_requests(hdfs, tmp_path):
    hdfs.honours_ranges = False
    for text in ("old", "new"):
        hdfs.put("/a.zip", write_archive(tmp_path / "a.zip", text))
        url = f"zip://*.txt::filecache::http://{hdfs.address}/plain/a.zip"
        assert read(mr.read_text(url)) == [text]


def test_a_task_downloads_a_file_once_from_a_server_that_ignores_ranges(hdfs):
    lines = [f"{index:999}" for index in range(4000)]
    hdfs.put("/a", "\n".join(lines).encode())
    hdfs.honours_ranges = False
    env = TaskEnv()
    dataset = mr.read_text(f"simplecache::http://{hdfs.address}/plain/a", split_size=2**30)
    splits = env.plan(dataset)
    hdfs.range_request_count = 0
    assert env.read(dataset, splits) == lines
    assert hdfs.range_request_count == 1


def test_an_archive_is_retried_without_revealing_its_signed_url(hdfs, tmp_path, caplog):
    hdfs.put("/a.zip", write_archive(tmp_path / "a.zip", "text"))
    dataset = mr.read_text(f"zip://*.txt::http://{hdfs.address}/plain/a.zip?sig=hunter2")
    hdfs.failures = [503]
    assert read(dataset) == ["text"]
    hdfs.failures = [503] * 20
    with pytest.raises(mr.InputError, match="503") as caught:
        read(dataset)
    assert "hunter2" not in f"{caught.value} {caplog.text}"
