"""Drive a destination as the planner, the tasks and the commit do, with no cluster."""

import json
import os
import pickle
import uuid
from dataclasses import dataclass, field, replace

import fsspec
import pyarrow as pa

import mr_dag as mr
from mr_dag.output.base import SetupRequest
from mr_dag.output.folder.destination import Folder
from mr_dag.output.folder.manifest import committed_output
from mr_dag.output.formats.text import TextFormat
from mr_dag.protocol.status import Outcome


def listed_files(fs, folder):
    """The parts in a folder's manifest, if it has one."""
    output = committed_output(fs, folder)
    return output and list(output.parts)


class OneHost:
    def hosts_without(self, path):
        return [] if os.path.exists(path) else ["this"]


def claim(destination, job_id=None, fingerprint="code", inputs=(), cluster=None, slots=1):
    request = SetupRequest(
        job_id or uuid.uuid4().hex, fingerprint, 1, inputs, cluster or OneHost(), slots
    )
    return pickle.loads(pickle.dumps(destination.set_up_job(request)))


def attempt(committer, task, *batches, number=0):
    """Each batch is a list of records or an Arrow array."""
    writer = committer.open(task, number)
    try:
        for batch in batches:
            if isinstance(batch, pa.Array):
                writer.write_column(batch)
            else:
                writer.write([r if type(r) is writer.plain else writer.capture(r) for r in batch])
        return writer.close()
    except BaseException:
        writer.discard()
        raise


def stage(committer, parts, **outcome):
    results = tuple(attempt(committer, task, part) for task, part in enumerate(parts))
    return Outcome(outcome.pop("counters", {}), results=results, **outcome)


def write(destination, *parts, **options):
    committer = claim(destination, **options)
    try:
        return committer.commit(stage(committer, parts))
    except BaseException:
        committer.abort()
        raise


@dataclass
class Place:
    """An output folder on some file system."""

    url: str
    options: dict = field(default_factory=dict)
    bucket: object = None
    #: The server cannot delete on a condition, so an empty ledger stays.
    keeps_ledger: bool = False

    def __post_init__(self):
        self.fs, self.root = fsspec.url_to_fs(self.url, **self.options)

    def child(self, name):
        return replace(self, url=f"{self.url}/{name}")

    def folder(self, mode="error", format=None, **options):
        format = format or TextFormat()
        return Folder(self.url, format, mode, storage_options=self.options, **options)

    def names(self):
        self.fs.invalidate_cache()
        names = [path.removeprefix(f"{self.root}/") for path in self.fs.find(self.root)]
        return [name for name in names if not self._is_empty_ledger(name)]

    def _is_empty_ledger(self, name):
        is_ledger = self.keeps_ledger and name.endswith("_mr_dag/ledger")
        return is_ledger and not json.loads(self.cat(name))["claims"]

    def cat(self, name):
        return self.fs.cat_file(f"{self.root}/{name}")

    def put(self, name, data):
        if not self.options:
            self.fs.makedirs(f"{self.root}/{name}".rpartition("/")[0], exist_ok=True)
        self.fs.pipe_file(f"{self.root}/{name}", data)

    def copy(self, name):
        """A sibling with the same files, which is faster than writing them again."""
        other = replace(self, url=f"{self.url.rpartition('/')[0]}/{name}")
        for file in self.names():
            other.put(file, self.cat(file))
        return other

    def lines(self):
        """What a reader that follows the manifest gets."""
        files = listed_files(self.fs, self.root)
        return [line for file in files for line in self.fs.cat_file(file).decode().splitlines()]

    def visible_lines(self):
        """What a reader that lists the folder gets."""
        names = (name for name in self.names() if not name.startswith("_"))
        return [line for name in names for line in self.cat(name).decode().splitlines()]

    def assert_tidy(self):
        listed = [path.removeprefix(f"{self.root}/") for path in listed_files(self.fs, self.root)]
        assert sorted(self.names()) == sorted(["_MANIFEST", "_SUCCESS", *listed])
        assert not (self.bucket and self.bucket.pending_uploads())


def appending(sink, folder):
    """How to append a dataset to a sink of this kind, and how to read it back."""
    if sink == "sql":
        uri = f"sqlite:///{folder}/out"
        return lambda rows: rows.write_sql("t", uri, "append"), mr.read_sql("select * from t", uri)
    if sink == "iceberg":
        from pyiceberg.catalog import load_catalog

        catalog = {"uri": f"sqlite:///{folder}/out", "warehouse": f"file://{folder}"}
        load_catalog(**catalog).create_namespace("db")
        return (
            lambda rows: rows.write_iceberg("db.t", "append", catalog=catalog),
            mr.read_iceberg("db.t", catalog=catalog),
        )
    return (
        lambda rows: getattr(rows, f"write_{sink}")(folder / "out", mode="append"),
        getattr(mr, f"read_{sink}")(folder / "out"),
    )
