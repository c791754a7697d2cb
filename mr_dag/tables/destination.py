"""A table, as the destination of a job."""

from dataclasses import dataclass, replace
from typing import Self

from mr_dag.errors import OutputError
from mr_dag.output.base import Committer, Destination, SetupRequest
from mr_dag.output.formats.parquet.format import ParquetFormat
from mr_dag.output.formats.rows import check_names
from mr_dag.protocol.rewriting import Rewriter
from mr_dag.tables.base import Table

MODES = ("error", "append", "overwrite", "overwrite_partitions", "merge")


@dataclass(frozen=True, repr=False)
class TableDestination(Destination):
    table: Table
    mode: str
    partition_by: tuple[str, ...]
    key: tuple[str, ...]
    #: Its ``schema`` is the one for a new table.
    format: ParquetFormat
    compression: str | None

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise OutputError(f"mode={self.mode!r} is not one of {', '.join(MODES)}")
        if (self.mode == "merge") != bool(self.key):
            raise OutputError('mode="merge" needs key=, and no other mode takes it')
        check_names([*self.partition_by, *self.key])
        self.format.ending(self.compression)

    def describe(self) -> str:
        options = "" if self.mode == "error" else f", mode={self.mode}"
        for name, columns in (("partition_by", self.partition_by), ("key", self.key)):
            options += f", {name}={','.join(columns)}" if columns else ""
        return f"write_{self.table.format}({self.table.describe()}{options})"

    __repr__ = describe

    def rewritten(self, rewriter: Rewriter) -> Self:
        return replace(self, table=self.table.rewritten(rewriter, "output"))

    def location(self) -> str:
        return self.table.location()

    @property
    def appends(self) -> bool:
        return self.mode == "append"

    def holds(self, other: Destination) -> bool:
        return f"{other.location()}/".startswith(f"{self.location()}/")

    def earlier_slots(self, job_id: str) -> int | None:
        from mr_dag.tables.setup import earlier_slots

        return earlier_slots(self, job_id)

    def set_up_job(self, request: SetupRequest) -> Committer:
        from mr_dag.tables.setup import set_up_job

        return set_up_job(self, request)
