"""Choose the ``OutputFileSystem`` for a path or URL."""

from collections.abc import Mapping
from typing import Any

from mr_dag.output.filesystems.azure import AzureOutputFileSystem
from mr_dag.output.filesystems.base import OutputFileSystem
from mr_dag.output.filesystems.gcs import GcsOutputFileSystem
from mr_dag.output.filesystems.generic import FsspecOutputFileSystem
from mr_dag.output.filesystems.posix import PosixOutputFileSystem
from mr_dag.output.filesystems.s3 import S3OutputFileSystem
from mr_dag.storage.filesystems import connect, speaks
from mr_dag.storage.paths import is_url, redacted


def filesystem_at(address: str, options: Mapping[str, Any] | None) -> OutputFileSystem:
    if not is_url(address):
        return PosixOutputFileSystem(address)
    fs, path = connect(address, options)
    return filesystem_on(fs, path, redacted(address))


def filesystem_on(fs: Any, path: str, location: str) -> OutputFileSystem:
    """That for a folder of an fsspec file system; ``None`` is the local one."""
    if fs is None or speaks(fs, "file"):
        return PosixOutputFileSystem(path)
    if hasattr(fs, "call_s3"):
        return S3OutputFileSystem(fs, path, location)
    if speaks(fs, "gs"):
        return GcsOutputFileSystem(fs, path, location)
    kind = AzureOutputFileSystem if speaks(fs, "abfs") else FsspecOutputFileSystem
    return kind(fs, path, location)
