"""The table ``_mr_dag_jobs``: which epoch may commit, and what each job has committed.

It lies beside the user's table, so that one transaction changes both, under that table's lock.
"""

import time
from dataclasses import astuple, dataclass, fields

from mr_dag.output.folder.setup import ABANDONED
from mr_dag.output.sql.table import LEDGER, Table

_DEFINITION = """(
    target text, job_id text, fingerprint text, epoch bigint, slots bigint,
    claimed_at bigint, staging text, committed_epoch bigint, outcome bytea, receipt text,
    primary key (target, job_id)
)"""


@dataclass
class Entry:
    #: With ``:<output>`` after it, if the job has several.
    job_id: str
    #: These four are those of the last run that was set up.
    fingerprint: str = ""
    epoch: int = 0
    slots: int = 0
    claimed_at: int = 0
    #: Names that run's staging area, until it commits or aborts.
    staging: str | None = None
    committed_epoch: int = 0
    #: The last commit's fingerprint, side files and outcome in MessagePack, until overwritten.
    outcome: bytes | None = None
    #: Which rows the last commit added, in JSON, until they are overwritten.
    receipt: str | None = None


_COLUMNS = [each.name for each in fields(Entry)]


class Ledger:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._sql = table.beside(LEDGER)

    def create(self) -> None:
        self._table.create_once(LEDGER, _DEFINITION)

    def _select(self, condition: str, *values: object) -> list[Entry]:
        select = f"select {', '.join(_COLUMNS)} from {self._sql} where target = $1 and {condition}"
        rows = self._table.database.rows(select, self._table.target, *values)
        return [Entry(*row) for row in rows]

    def get(self, job_id: str) -> Entry:
        return next(iter(self._select("job_id = $2", job_id)), Entry(job_id))

    def slots_of(self, job_id: str) -> int | None:
        found = self._select("substr(job_id || ':', 1, length($2)) = $2", f"{job_id}:")
        return next((entry.slots for entry in found), None)

    def put(self, entry: Entry) -> None:
        execute, target = self._table.database.execute, self._table.target
        places = ", ".join(f"${number + 2}" for number in range(len(_COLUMNS)))
        changes = ", ".join(f"{name} = excluded.{name}" for name in _COLUMNS)
        execute(
            f"insert into {self._sql} (target, {', '.join(_COLUMNS)}) values ($1, {places}) "
            f"on conflict (target, job_id) do update set {changes}",
            *(target, *astuple(entry)),
        )

    def forget_rows(self) -> None:
        """The table holds nothing that earlier commits added."""
        self._table.database.execute(
            f"update {self._sql} set outcome = null, receipt = null "
            "where target = $1 and outcome is not null",
            self._table.target,
        )

    def sweep(self) -> None:
        """Drop every staging area that no job can commit any more."""
        with self._table.locked():
            oldest = int(time.time() - ABANDONED)
            for entry in self._select("staging is not null and claimed_at < $2", oldest):
                entry.staging = None
                self.put(entry)
            claimed = {entry.staging for entry in self._select("staging is not null")}
            for name in set(self._table.stagings()) - claimed:
                self._table.drop_staging(name)
