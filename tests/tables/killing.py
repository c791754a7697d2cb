"""Run a job in a process of its own, which may be killed at a step of its commit."""

import functools
import itertools
import multiprocessing
import os
import signal

from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.catalog.sql import SqlCatalog

import mr_dag.api.submit  # noqa: F401  The server imports it once for all of its children.
from mr_dag.output.filesystems.posix import PosixOutputFileSystem
from mr_dag.output.filesystems.s3 import S3OutputFileSystem
from mr_dag.tables.committer import TableCommitter
from mr_dag.tables.delta.snapshot import DeltaSnapshot
from mr_dag.tables.iceberg.snapshot import IcebergSnapshot

#: Every call by which a commit changes storage, a log or a catalog.
STEPS = [
    (os, "replace"),
    *((PosixOutputFileSystem, name) for name in ("stage", "swap", "drop_staging_dir")),
    *((S3OutputFileSystem, name) for name in ("stage", "_publish", "swap", "remove")),
    (DeltaSnapshot, "commit"),
    (IcebergSnapshot, "commit"),
    (SqlCatalog, "commit_table"),
    (MetastoreCatalog, "_write_metadata"),
]
# deltalake's threads do not survive a fork, and the server that forks has started none.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload([__name__, "s3fs", "tests.tables.lakes"])


def start(function, *arguments):
    process = CONTEXT.Process(target=function, args=arguments)
    process.start()
    return process


def run_until_killed(lake, rows, mode, options, step):
    """Steps are counted from the start of the commit: one before each call, and one after it."""
    passed = itertools.count()

    def stepped(function):
        @functools.wraps(function)
        def call(*arguments, **keywords):
            if next(passed) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            result = function(*arguments, **keywords)
            if next(passed) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return call

    def commit(self, outcome, commit=TableCommitter.commit):
        for owner, name in STEPS:
            own = stepped(getattr(owner, name))
            setattr(owner, name, staticmethod(own) if name == "_write_metadata" else own)
        return commit(self, outcome)

    TableCommitter.commit = commit
    lake.run(rows, mode, job_id="night", **options)


def run_together(lake, rows, mode, options, barrier):
    """Every writer works out its first transaction against the same version."""
    first = iter([True])

    def waiting(commit):
        def call(self, transaction):
            if next(first, False):
                barrier.wait(120)
            return commit(self, transaction)

        return call

    for kind in (DeltaSnapshot, IcebergSnapshot):
        kind.commit = waiting(kind.commit)
    lake.run(rows, mode, **options)
