"""Name a Delta table by its folder."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from mr_dag.protocol.rewriting import PathSet, Rewriter
from mr_dag.storage.extras import require_extra
from mr_dag.storage.paths import as_text, is_url, local_path, redacted
from mr_dag.tables.base import Snapshot, Table

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class DeltaTable(Table):
    format = "delta"
    stores_partition_columns = False
    numbers_fields = False

    path: str = field(repr=False)
    storage_options: Mapping[str, Any] | None = field(repr=False)

    @classmethod
    def of(cls, call: str, path: Any, storage_options: Mapping[str, Any] | None) -> Self:
        require_extra("delta", call, "deltalake", floor="1.8")
        text, carried = as_text(path)
        if not text:
            raise ValueError("the table's path is empty")
        return cls(text, {**carried, **(storage_options or {})} or None)

    def describe(self) -> str:
        return redacted(self.path)

    def location(self) -> str:
        return redacted(self._absolute().path)

    def _absolute(self) -> Self:
        path = self.path
        return replace(
            self, path=path.rstrip("/") if is_url(path) else os.path.abspath(local_path(path))
        )

    def rewritten(self, rewriter: Rewriter, role: Literal["input", "output"]) -> Self:
        new = rewriter.paths(PathSet(role, (self.path,), self.storage_options))
        return replace(self, path=new.paths[0], storage_options=new.storage_options)

    def load(self, version: int | None = None) -> Snapshot | None:
        from mr_dag.tables.delta.snapshot import load

        return load(self._absolute(), version)

    def unborn(self, folder: str | None = None) -> Snapshot:
        from mr_dag.tables.delta.snapshot import unborn

        return unborn(self._absolute())

    def column_type(self, kind: pa.DataType) -> pa.DataType | None:
        import pyarrow as pa

        if pa.types.is_time(kind) or kind == pa.uuid():
            return None
        return pa.binary() if pa.types.is_fixed_size_binary(kind) else kind
