import errno
import os
from urllib.parse import unquote

import pytest

import mr_dag as mr
from mr_dag.input.files import worker_local
from tests.fixtures.faulty_proxy import faulty_proxy
from tests.fixtures.reading import read, write

NAMES = ["logs/a/1.txt", "logs/b/1.txt", "logs/c/1.txt"]
PATTERNS = ["logs/*/*.txt", "logs/*/1.txt", "lo*/*/*", "logs/**/*.txt", "logs/*", "logs"]


def lists(folder):
    """S3 lists a folder by itself, or with all that is under a prefix."""

    def where(request):
        request = unquote(request)
        if "list-type" in request:
            prefix = request.partition("prefix=")[2].partition("&")[0]
            is_deep = "delimiter=/" not in request
            return prefix.startswith(folder) or (is_deep and folder.startswith(prefix))
        return "LISTSTATUS" in request and f"{folder}?" in request

    return where


@pytest.mark.parametrize("status", [403, pytest.param(500, marks=pytest.mark.slow), 503])
def test_a_folder_that_cannot_be_listed_is_tried_again_and_then_an_error(faulty, status):
    for name in NAMES:
        faulty.direct.put(name, name.encode())
    proxy, where = faulty.proxy, lists("logs/b")
    for pattern in PATTERNS:
        dataset = mr.read_text(f"{faulty.url}/{pattern}", storage_options=faulty.options)
        proxy.fail(status, lambda request: where(request) and not proxy.failed)
        assert read(dataset) == NAMES and proxy.failed, pattern
        proxy.fail(status, where)
        with pytest.raises(mr.InputError, match=r"Cannot list .*/lo"):
            read(dataset)


def test_folders_that_a_pattern_leaves_out_are_not_listed(faulty):
    for name in (*NAMES, "logs/_b/1.txt"):
        faulty.direct.put(name, name.encode())
    for folder, pattern, found in [("b", "[ac]", NAMES[::2]), ("_b", "*", NAMES)]:
        faulty.proxy.fail(403, lists(f"logs/{folder}"))
        url = f"{faulty.url}/logs/{pattern}/*.txt"
        assert read(mr.read_text(url, storage_options=faulty.options)) == found


def test_a_web_servers_index_pages(hdfs):
    hdfs.put("/logs/", b'<a href="a/">a</a> <a href="b/">b</a> <a href="../">up</a>')
    for folder in "ab":
        hdfs.put(f"/logs/{folder}", b'<a href="1.txt">1</a>')
        hdfs.put(f"/logs/{folder}/1.txt", folder.encode())
    hdfs.files["/logs"] = hdfs.files["/logs/"]
    with faulty_proxy(hdfs.address) as proxy:
        dataset = mr.read_text(f"http://{proxy.address}/plain/logs/*/*.txt")
        assert read(dataset) == ["a", "b"]
        proxy.fail("lost", lambda request: request.endswith("/logs/b"))
        with pytest.raises(mr.InputError, match=r"Cannot list .*/logs/b"):
            read(dataset)


def test_a_data_nodes_error_page_is_not_data(hdfs):
    page = b"<Error><Code>ServiceUnavailable</Code></Error>"
    hdfs.put("/a", b"x" * len(page))
    with faulty_proxy(hdfs.address) as proxy:
        proxy.fail(503, lambda request: "datanode" in request)
        with pytest.raises((OSError, mr.InputError), match="503"):
            read(mr.read_text(f"webhdfs://{proxy.address}/a"))


@pytest.mark.parametrize("code", [errno.EACCES, errno.EIO])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_local_folder_that_cannot_be_read_is_an_error(tmp_path, monkeypatch, pattern, code):
    """The fault is injected, since permissions do not bind root."""

    def failing(real):
        def call(path, **options):
            is_listed = real.__name__ in ("scandir", "listdir") and str(path).endswith(unreadable)
            if is_listed or f"{unreadable}/" in str(path):
                raise OSError(code, os.strerror(code), path)
            return real(path, **options)

        return call

    for name in (*NAMES, "logs/_b/1.txt"):
        write(tmp_path / name, name)
    unreadable = "logs/_b"
    for name in ("scandir", "listdir", "stat", "lstat"):
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    assert read(mr.read_text(tmp_path / pattern)) == NAMES
    unreadable = "logs/b"
    with pytest.raises(mr.InputError, match=f"{os.strerror(code)}.*logs/b"):
        read(mr.read_text(tmp_path / pattern))
    with pytest.raises(mr.InputError, match=f"{os.strerror(code)}.*logs/b"):
        worker_local.list_files("host", str(tmp_path / pattern))
