"""Serve the benchmarks' input from moto's S3 server, on loopback."""

import logging
import os
from contextlib import contextmanager
from functools import cache


@contextmanager
def bucket():
    """Gives a function that uploads a folder and returns its URL. Start engines inside it."""
    import s3fs
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    os.environ |= {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
    }
    s3fs.S3FileSystem.clear_instance_cache()
    files = s3fs.S3FileSystem()
    files.call_s3("create_bucket", Bucket="bench")

    @cache
    def uploaded(folder):
        # moto keeps the files of an earlier server, and without the slash they would be doubled.
        files.put(f"{folder}/", f"bench/{folder.name}", recursive=True)
        return f"s3://bench/{folder.name}"

    try:
        yield uploaded
    finally:
        server.stop()
