"""Let PyIceberg and the tasks reach a table's files in one way, whichever was configured."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from pyiceberg.io import PY_IO_IMPL, S3_SIGNER, FileIO
from pyiceberg.io.fsspec import FsspecFileIO

from mr_dag.storage.filesystems import connect
from mr_dag.storage.paths import is_url
from mr_dag.tables.base import Unsupported

_OPTIONS = "mr_dag.storage_options"


class OptionsFileIO(FsspecFileIO):
    """Opens PyIceberg's files with the user's ``storage_options``."""

    def get_fs(self, scheme: str, hostname: str | None = None) -> Any:
        if scheme in ("", "file"):
            return super().get_fs(scheme)
        return connect(f"{scheme}://", self.properties[_OPTIONS])[0]


def io_properties(storage_options: Mapping[str, Any] | None) -> dict[str, Any]:
    """What to add to a catalog's properties."""
    if not storage_options:
        return {}
    return {PY_IO_IMPL: f"{__name__}.OptionsFileIO", _OPTIONS: dict(storage_options)}


def options_of(io: FileIO, folder: str) -> Mapping[str, Any] | None:
    """fsspec's options: the user's, or else those for the credentials of the table's catalog."""
    if _OPTIONS in io.properties or not is_url(folder):
        return io.properties.get(_OPTIONS)
    if S3_SIGNER in io.properties:
        raise Unsupported("remote signing of S3 requests; give storage_options")
    url = urlsplit(folder)
    return dict(FsspecFileIO(io.properties).get_fs(url.scheme, url.hostname).storage_options)
