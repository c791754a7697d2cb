"""Run calls in forked processes, each of which sends itself SIGKILL before its n-th change.

It is a process of its own since forking pytest, with its threads, is not safe.
It imports beforehand what each child would otherwise load again.
"""

import itertools
import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress

import aiohttp
import botocore.session
import pandas  # noqa: F401
import pyarrow.acero
import pyarrow.parquet  # noqa: F401
import s3fs

import mr_dag.api.sources
import mr_dag.api.submit
import mr_dag.local
import mr_dag.output.folder.setup  # noqa: F401
from mr_dag.output.filesystems.s3_conditions import PROBE

with suppress(ImportError):  # Only the tests marked ``servers`` need them.
    import adlfs  # noqa: F401
    import gcsfs  # noqa: F401

DISK_CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir"}


def die_at(step):
    steps = itertools.count()

    def change():
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    call = s3fs.S3FileSystem._call_s3

    async def counted(self, method, *args, **kwargs):
        if not method.startswith(("get_", "list_", "head_")) and PROBE not in kwargs.get("Key", ""):
            change()
        return await call(self, method, *args, **kwargs)

    s3fs.S3FileSystem._call_s3 = counted
    s3fs.S3FileSystem.call_s3 = s3fs.core.sync_wrapper(counted)

    send = aiohttp.ClientSession._request

    async def sent(self, method, url, **kwargs):
        """Azure's client and gcsfs make their requests with aiohttp, and botocore signs its own."""
        if method not in ("GET", "HEAD") and "X-Amz-Date" not in (kwargs.get("headers") or ()):
            change()
        return await send(self, method, url, **kwargs)

    aiohttp.ClientSession._request = sent
    sys.addaudithook(lambda event, _: change() if event in DISK_CHANGES else None)


def load_the_s3_model():
    """Once, here: parsing it would take each child longer than its commit. No request is made."""
    session = botocore.session.get_session()
    dummy = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    session.create_client("s3", "us-east-1", endpoint_url="http://127.0.0.1", **dummy)
    loader = session.get_component("data_loader")
    botocore.session.create_loader = lambda *_: loader


def main():
    sys.dont_write_bytecode = True
    load_the_s3_model()
    while sys.stdin.buffer.peek(1):
        call, step = pickle.load(sys.stdin.buffer)
        if not (child := os.fork()):
            try:
                die_at(step)
                call()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    main()
