"""A stand-in in memory for what Azurite does not show: copies that take time, and two accounts."""

from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import ClassVar
from urllib.parse import urlsplit

import pytest
from fsspec.asyn import get_loop
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.registry import _registry

import mr_dag as mr
from mr_dag.output.filesystems import azure
from mr_dag.storage.paths import redacted, url_secrets
from tests.fixtures.reading import read

EU, US = (f"abfs://c@{account}.dfs.core.windows.net" for account in ("eu", "us"))


class Blobs(MemoryFileSystem):
    protocol = ("abfs", "az", "abfss")
    accounts: ClassVar[dict] = {}
    #: For each target of a copy: its source, and what the next looks at its status will show.
    copies: ClassVar[dict] = {}
    #: How the next copies end.
    endings: ClassVar[list] = []

    def __init__(self, account_name):
        super().__init__()
        self.store, self.pseudo_dirs = self.accounts.setdefault(account_name, {}), []
        self.loop, self.service_client = get_loop(), self

    @classmethod
    def _strip_protocol(cls, path):
        if "://" not in path:
            return path.strip("/")
        url = urlsplit(path)
        return f"{url.username or url.netloc}{url.path}".strip("/")

    @staticmethod
    def _get_kwargs_from_urls(url):
        account, dot, _ = urlsplit(url).hostname.partition(".")
        return {"account_name": account} if dot else {}

    @classmethod
    def _parent(cls, path):
        return path.rpartition("/")[0]

    def makedirs(self, path, exist_ok=False):
        pass

    def cp_file(self, source, target, **_):
        self.info(source)
        self.pipe_file(target, b"")
        self.copies[target] = source, ["pending", self.endings.pop() if self.endings else "success"]

    @asynccontextmanager
    async def get_blob_client(self, container, name):
        path = f"{container}/{name}"

        async def exists():
            return path in self.store

        async def get_blob_properties():
            source, statuses = self.copies[path]
            status = statuses.pop(0) if len(statuses) > 1 else statuses[0]
            if status == "success" and source in self.store:
                self.pipe_file(path, self.cat_file(source))
            return SimpleNamespace(copy=SimpleNamespace(status=status, source=source))

        yield SimpleNamespace(exists=exists, get_blob_properties=get_blob_properties)


@pytest.fixture(autouse=True)
def blobs(monkeypatch):
    monkeypatch.setattr(azure, "POLL", 0)
    for name in ("_get", "swap"):  # They need Azure's client, and run against Azurite.
        monkeypatch.delattr(azure.AzureOutputFileSystem, name)
    for scheme in Blobs.protocol:
        monkeypatch.setitem(_registry, scheme, Blobs)
    for name, empty in {"accounts": {}, "copies": {}, "endings": [], "cachable": False}.items():
        monkeypatch.setattr(Blobs, name, empty)


def test_one_path_in_two_accounts_is_two_files():
    for account in ("eu", "us"):
        Blobs(account).pipe_file("c/p/a", account.encode())
    dataset = mr.read_text([f"{EU}/p", f"{US}/p/*"], keyed=True)
    assert read(dataset) == [((f"{EU}/p/a", 0), "eu"), ((f"{US}/p/a", 0), "us")]


@pytest.mark.parametrize("spelling", [EU, "abfss://c@eu.blob.core.windows.net", "az://c"])
def test_the_input_is_not_overwritten_under_any_of_its_names(spelling):
    for account in EU, US:
        mr.from_items(["old"]).write_text(f"{account}/p").run(local=True)
    options = {"account_name": "eu"} if "@" not in spelling else None
    lines = mr.read_text(f"{spelling}/p", storage_options=options).map(str.upper)
    with pytest.raises(mr.OutputError, match="holds this job's input"):
        lines.write_text(f"{EU}/p", mode="overwrite").run(local=True)
    if not options:
        lines.write_text(f"{US}/p", mode="overwrite").run(local=True)
        assert read(mr.read_text([f"{EU}/p", f"{US}/p"])) == ["old", "OLD"]


@pytest.mark.parametrize("endings", [[], ["failed", "aborted"]])
def test_a_part_is_published_only_once_its_copy_has_succeeded(endings):
    Blobs.endings += endings
    mr.from_items(["a", "b"], 2).write_text(f"{EU}/p").run(local=True)
    assert read(mr.read_text(f"{EU}/p")) == ["a", "b"]


@pytest.mark.parametrize("scheme", ["abfs", "abfss", "az", "wasbs"])
def test_a_container_is_shown_and_a_password_is_not(scheme):
    assert redacted(f"{scheme}://c@eu.net/p?sig=hunter2") == f"{scheme}://c@eu.net/p"
    for login in ("me:hunter2", "me@work:hunter2"):
        assert redacted(f"see {scheme}://{login}@eu.net/p") == f"see {scheme}://eu.net/p"
        assert url_secrets(f"{scheme}://{login}@eu.net/p") == [login]
