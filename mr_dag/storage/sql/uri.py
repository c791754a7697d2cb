"""Check a database's URI, and connect to it. No message here quotes a URI with its password."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Literal

from mr_dag.errors import Error
from mr_dag.protocol.rewriting import PathSet, Rewriter
from mr_dag.storage.extras import require_extra

if TYPE_CHECKING:
    from mr_dag.protocol.planning import ClusterInfo
    from mr_dag.storage.sql.database import Database

SQLITE = "sqlite:///"
#: SQLAlchemy's URIs may name a driver, as in ``postgresql+psycopg2://``.
_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?://")
#: In anything else it is unclear where the password ends, so it could not be masked.
_ESCAPED = re.compile(r"([^@/?\s]*@)?[^@\s]*")
_BAD_ESCAPE = re.compile(r"%(?![0-9a-fA-F]{2})|%00")
_FORMS = "postgresql://user:password@host/database or sqlite:///path"


def is_connection_id(uri: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+", uri))


def check(uri: str, needed_by: str) -> None:
    if not isinstance(uri, str):
        raise TypeError(f"uri must be a str such as {_FORMS}, not a {type(uri).__name__}")
    if is_connection_id(uri) or "{{" in uri or "{%" in uri:
        return  # It is checked again when Airflow has filled it in.
    if scheme := _POSTGRES.match(uri):
        require_extra("sql", needed_by, "psycopg")
        if not _ESCAPED.fullmatch(uri, scheme.end()) or _BAD_ESCAPE.search(uri):
            raise ValueError(
                "the uri has a space, @, /, ? or % out of place; "
                'escape the password with urllib.parse.quote(password, safe="")'
            )
    elif not uri.startswith(SQLITE) or uri.removeprefix(SQLITE) in ("", ":memory:"):
        raise ValueError(f"uri must be like {_FORMS}, or in Airflow the id of a connection")


def rewritten(uri: str, role: Literal["input", "output"], rewriter: Rewriter) -> str:
    return rewriter.paths(PathSet(role, (uri,), database=True)).paths[0]


def absolute(uri: str) -> str:
    """The URI that means the same in any working directory."""
    if uri.startswith(SQLITE):
        return SQLITE + os.path.abspath(os.path.expanduser(uri.removeprefix(SQLITE)))
    return _POSTGRES.sub("postgresql://", uri, count=1)


def sqlite_files(uri: str) -> list[str]:
    """The files that a write changes; none for another kind of database."""
    path = uri.removeprefix(SQLITE)
    return [] if path == uri else [path, f"{path}-wal"]


def check_shared(uri: str, cluster: ClusterInfo, error: type[Error]) -> None:
    path = uri.removeprefix(SQLITE)
    if path != uri and (hosts := cluster.hosts_without(path)):
        raise error(
            f"the SQLite file {path} is not on {', '.join(sorted(hosts)[:5])}. "
            "Run the job on one machine, or use PostgreSQL."
        )


@contextmanager
def connect(uri: str, error: type[Error], what: str, create: bool = False) -> Iterator[Database]:
    """Connect to an ``absolute`` URI. ``create`` makes a SQLite file that does not exist.

    What the database refuses raises ``error``. What may pass, such as a lost connection or a
    deadlock, raises ``OSError``, so that it is tried again as for any storage.
    """
    kind: type[Database]
    if uri.startswith(SQLITE):
        from mr_dag.storage.sql.sqlite import Sqlite as kind
    elif _POSTGRES.match(uri):
        require_extra("sql", "A worker that connects to PostgreSQL", "psycopg")
        from mr_dag.storage.sql.postgres import Postgres as kind
    else:
        raise error(
            f"Cannot {what}: only in an Airflow task can the uri be a template or the id of a "
            f"connection. Give one like {_FORMS}."
        )
    try:
        with closing(kind(uri, create)) as database:
            yield database
    except kind.Failure as failure:
        text = " ".join(str(failure).split())
        if kind.may_pass(failure):
            raise OSError(text) from None
        raise error(f"Cannot {what}: {text}") from failure


@contextmanager
def connect_once(
    uri: str, error: type[Error], what: str, create: bool = False
) -> Iterator[Database]:
    """``connect`` for the submitter, where nothing is tried again."""
    try:
        with connect(uri, error, what, create) as database:
            yield database
    except OSError as failure:
        raise error(f"Cannot {what}: {failure}") from None
