"""A table of an SQL database, as the user names it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Self, get_args

from mr_dag.errors import OutputError
from mr_dag.output.base import Committer, Destination, SetupRequest
from mr_dag.storage.paths import redacted
from mr_dag.storage.sql import uri as uris

if TYPE_CHECKING:
    from mr_dag.output.sql.table import Table
    from mr_dag.protocol.rewriting import Rewriter
    from mr_dag.storage.sql.database import Database

SqlMode = Literal["error", "append", "overwrite", "merge"]


@dataclass(frozen=True)
class SqlDestination(Destination):
    #: As the user gave it, since a template's dots divide nothing until it is rendered.
    table: str | tuple[str, ...]
    uri: str = field(repr=False)
    mode: SqlMode = "error"
    key: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        uris.check(self.uri, "write_sql")
        if self.mode not in get_args(SqlMode):
            raise ValueError(
                f"mode must be one of {', '.join(get_args(SqlMode))}, not {self.mode!r}"
            )
        if (self.mode == "merge") != bool(self.key):
            raise ValueError('mode="merge" needs key=, and no other mode takes one')

    @property
    def names(self) -> tuple[str, ...]:
        """The table's name, after its schema's if that is given."""
        names = tuple(self.table.split(".") if isinstance(self.table, str) else self.table)
        if len(names) not in (1, 2) or not all(names):
            raise ValueError(
                'table must be like "name", "schema.name" or ("schema", "name"), '
                f"not {self.table!r}"
            )
        return names

    @property
    def _name(self) -> str:
        return self.table if isinstance(self.table, str) else ".".join(self.table)

    def describe(self) -> str:
        return f"write_sql({self._name}, {redacted(self.uri)}, {self.mode})"

    def rewritten(self, rewriter: Rewriter) -> Self:
        table = rewriter.parameter("write_sql.table", self.table)
        return replace(self, table=table, uri=uris.rewritten(self.uri, "output", rewriter))

    def location(self) -> str:
        return f"{redacted(uris.absolute(self.uri))}/{self._name}"

    @property
    def appends(self) -> bool:
        return self.mode == "append"

    def holds(self, other: Destination) -> bool:
        return self.mode in ("error", "overwrite") and self.location() == other.location()

    def earlier_slots(self, job_id: str) -> int | None:
        from mr_dag.output.sql.ledger import Ledger

        with suppress(OutputError, OSError), self.pinned().opened() as table:
            return Ledger(table).slots_of(job_id)
        return None

    def set_up_job(self, request: SetupRequest) -> Committer:
        from mr_dag.output.sql.committer import set_up

        pinned = self.pinned()
        connection = uris.connect_once(pinned.uri, OutputError, self._writing, create=True)
        with pinned.opened(connection) as table:
            uris.check_shared(pinned.uri, request.cluster, OutputError)
            return set_up(replace(pinned, table=table.names), table, request, self.location())

    def pinned(self) -> Self:
        """This destination, for processes with other working directories."""
        return replace(self, uri=uris.absolute(self.uri))

    @property
    def _writing(self) -> str:
        return f"write {self.location()}"

    @contextmanager
    def opened(self, connection: AbstractContextManager[Database] | None = None) -> Iterator[Table]:
        kind: type[Table]
        with connection or uris.connect(self.uri, OutputError, self._writing) as database:
            if self.uri.startswith(uris.SQLITE):
                from mr_dag.output.sql.sqlite import SqliteTable as kind
            else:
                from mr_dag.output.sql.postgres import PostgresTable as kind
            yield kind(database, self.names)
