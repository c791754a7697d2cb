"""How input files are named: by users, in splits and in messages."""

import os
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

#: In Azure's ``abfs://container@account``, what looks like a user is a part of the address.
_CONTAINER = "|".join(f"(?<={scheme}://)" for scheme in ("abfs", "abfss", "az", "wasb", "wasbs"))
_USER = re.compile(rf"(?<=://)(?!(?:{_CONTAINER})[$\w-]+@[^/\s@]*(?![^/\s]))[^/\s]*@")
_QUERY = re.compile(r"\?[\w.%-]+=[^\s'\"]*")


@dataclass(frozen=True)
class OnWorkers:
    """The files that match ``pattern`` on the workers' own disks."""

    pattern: str
    replicated: bool = False

    def __str__(self) -> str:
        return f"on_workers({self.pattern})"


#: Identifies a file system: an index into a reader's ``paths``, or the URL into one of the archives
#: that a pattern matched.
type Origin = int | str


class File(NamedTuple):
    """An input file, as it was when the job was planned."""

    #: What its file system calls it.
    path: str
    #: What users call it: an absolute path or a URL, without credentials.
    name: str
    size: int
    #: Changes with the content. For a worker-local file, the ``mtime_ns`` of each replica.
    version: Any
    #: ``None`` unless it is a URL.
    origin: Origin | None = None
    #: The only hosts that have it, if it is on the workers' disks.
    replica_hosts: tuple[str, ...] = ()
    #: ``InputFile.digest`` at planning, if the file may be appended to while the job runs.
    digest: str = ""
    #: The codec with which its source reads it.
    compression: str | None = None


class Piece(NamedTuple):
    """A range of a file. It owns the records whose first byte it holds."""

    file: File
    start: int
    end: int


class Pieces(tuple[Piece, ...]):
    """Those of one split. They pickle as plain tuples, which are sent and digested at C speed."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _pieces, ([(start, end, *file) for file, start, end in self],)


def _pieces(rows: list[tuple[Any, ...]]) -> Pieces:
    return Pieces(Piece(File(*file), start, end) for start, end, *file in rows)


def as_text(path: Any) -> tuple[str, dict[str, Any]]:
    """A path or URL, and the storage options that it carries, as Airflow's path objects do."""
    if hasattr(path, "protocol") and hasattr(path, "storage_options"):
        return str(path), dict(path.storage_options)
    return os.fsdecode(path), {}


def is_url(path: str) -> bool:
    return "://" in path and not path.startswith(("file://", "local://"))


def get_protocols(url: str) -> list[str]:
    """The protocol of each link of a chained URL. A link that is a local path is unchanged."""
    return [link.partition("://")[0] for link in url.split("::")]


def local_path(path: str) -> str:
    """What the operating system calls a path for which ``is_url`` is false."""
    return os.path.expanduser(re.sub(r"^(file|local)://", "", path))


def redacted(text: str) -> str:
    """``text`` without the passwords and query parameters of the URLs in it."""
    return _QUERY.sub("", _USER.sub("", text))


def logins(url: str) -> tuple[str, ...]:
    """What ``redacted`` leaves out before the hosts. Each user may see files of their own."""
    return tuple(_USER.findall(url))


def url_secrets(text: str) -> list[str]:
    """The logins that have a password, and the query parameters, of the URLs in ``text``."""
    passwords = [login.removesuffix("@") for login in logins(text) if ":" in login]
    return passwords + _QUERY.findall(text.partition("://")[2])
