"""A failure here means that fsspec has changed a private name that we use."""

from fsspec.implementations.webhdfs import WebHDFS

from mr_dag.storage import fsspec_private, webhdfs
from mr_dag.storage.filesystems import connect


def test_strip_protocol_gives_the_path():
    assert fsspec_private.path_in(WebHDFS, "webhdfs://node:9870/a/b") == "/a/b"


def test_get_kwargs_from_urls_gives_the_server():
    options = fsspec_private.options_in(WebHDFS, "webhdfs://node:9870/a/b")
    assert options == {"host": "node", "port": 9870}


def test_call_makes_a_webhdfs_request(hdfs):
    hdfs.put("/a", b"abc")
    fs, path = connect(f"{hdfs.url}/a", None)
    answer = fsspec_private.webhdfs_request(fs, "GETFILESTATUS", "get", path)
    assert answer.json()["FileStatus"]["length"] == 3


def test_webhdfs_makes_its_session_in_connect(hdfs):
    fs, _ = connect(hdfs.url, None)
    assert webhdfs._check_read in fs.session.hooks["response"], "WebHDFS._connect was not called"
