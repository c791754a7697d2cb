"""A folder of part files, as the destination of a job."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from mr_dag.errors import OutputError
from mr_dag.output.base import Committer, Destination, SetupRequest
from mr_dag.output.formats.base import Format
from mr_dag.output.formats.rows import check_names
from mr_dag.protocol.rewriting import PathSet, Rewriter
from mr_dag.storage.paths import as_text, is_url, local_path, redacted

MODES = ("error", "overwrite", "overwrite_partitions", "append")


@dataclass(frozen=True, repr=False)
class Folder(Destination):
    path: str | os.PathLike[str]
    format: Format
    mode: str = "error"
    partition_by: str | Sequence[str] | None = None
    compression: str | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, hash=False)
    #: In bytes.
    target_file_size: int | None = None

    def __post_init__(self) -> None:
        path, carried = as_text(self.path)
        if not path:
            raise OutputError("the output's path is empty")
        object.__setattr__(self, "path", path)
        if carried:
            object.__setattr__(self, "storage_options", {**carried, **(self.storage_options or {})})
        if self.mode not in MODES:
            raise OutputError(f"mode={self.mode!r} is not one of {', '.join(MODES)}")
        if self.mode == "overwrite_partitions" and not self.columns:
            raise OutputError('mode="overwrite_partitions" needs partition_by')
        check_names(self.columns)
        for name in self.columns:
            if not name or name.startswith(("_", ".")):
                raise OutputError(
                    f"partition_by={name!r}: readers skip folders whose names start with _ or ."
                )
        self.format.ending(self.compression)

    @property
    def columns(self) -> tuple[str, ...]:
        """The ``partition_by`` columns."""
        by = self.partition_by
        return (by,) if isinstance(by, str) else tuple(by or ())

    @property
    def whole(self) -> bool:
        """Whether a commit replaces everything in the folder."""
        return self.mode in ("error", "overwrite")

    @property
    def appends(self) -> bool:
        return self.mode == "append"

    def describe(self) -> str:
        options = "" if self.mode == "error" else f", mode={self.mode}"
        if self.columns:
            options += f", partition_by={','.join(self.columns)}"
        return f"write_{self.format.name}({redacted(os.fspath(self.path))}{options})"

    __repr__ = describe

    def rewritten(self, rewriter: Rewriter) -> Self:
        new = rewriter.paths(PathSet("output", (str(self.path),), self.storage_options))
        return replace(self, path=new.paths[0], storage_options=new.storage_options)

    def address(self) -> str:
        """The path as this process means it, for any other. A URL may hold credentials."""
        path = os.fspath(self.path)
        return path.rstrip("/") if is_url(path) else os.path.abspath(local_path(path))

    def location(self) -> str:
        return redacted(self.address())

    def encoding(self) -> object:
        return self.format, self.columns, self.compression, self.appends

    def holds(self, other: Destination) -> bool:
        from mr_dag.output.folder.setup import holds

        return holds(self, other.address() if isinstance(other, Folder) else other.location())

    def earlier_slots(self, job_id: str) -> int | None:
        from mr_dag.output.folder.setup import earlier_slots

        return earlier_slots(self, job_id)

    def set_up_job(self, request: SetupRequest) -> Committer:
        from mr_dag.output.folder.setup import set_up_job

        return set_up_job(self, request)
