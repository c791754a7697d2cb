"""The columns that a job's rows have shown, and whether a table can take them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa
from pyarrow import types

from mr_dag.errors import OutputError
from mr_dag.output.formats.base import SourceColumns
from mr_dag.output.formats.parquet.schemas import file_schema, widen
from mr_dag.records.nested import is_list


@dataclass(frozen=True)
class Columns:
    #: A column of nulls has no type yet.
    seen: pa.Schema = field(default_factory=lambda: pa.schema([]))
    #: ``pa.json_()`` or ``pa.uuid()``, for columns whose text stands for such values.
    meanings: Mapping[str, pa.DataType] = field(default_factory=dict)
    #: Gives their types to columns of nulls, and its columns to a job without rows.
    source: SourceColumns = field(default_factory=lambda: SourceColumns(pa.schema([]), False))

    def merged(self, other: Columns) -> Columns:
        meanings = {**self.meanings, **other.meanings}
        return Columns(widen(self.seen, other.seen), meanings, other.source)

    @property
    def staged(self) -> pa.Schema:
        """The schema in which the rows are loaded."""
        seen = self.source.schema if self.source.unchanged and not self.seen.names else self.seen
        return file_schema(seen, self.source.schema) if seen.names else seen

    @property
    def declared(self) -> pa.Schema:
        """The schema of a new table."""

        def meant(name: str, kind: pa.DataType) -> pa.DataType:
            if is_list(kind):
                return pa.list_(meant(name, kind.value_type))
            return self.meanings.get(name, kind)

        return pa.schema((each.name, meant(each.name, each.type)) for each in self.staged)

    def check(self, existing: Mapping[str, str] | None) -> None:
        """Refuse what a table with these column types lacks, or would change without a word."""
        for each in self.seen:
            name, kind = each.name, each.type
            while is_list(kind):
                kind = kind.value_type
            if getattr(kind, "unit", "") == "ns":
                raise OutputError(f"the column {name!r} has nanoseconds; round it to microseconds")
            if existing is None:
                continue
            if name not in existing:
                raise OutputError(
                    f"the rows have the column {name!r}, and the table only {list(existing)}; "
                    "leave it out, or add it with ALTER TABLE"
                )
            stored = existing[name].removesuffix("[]")
            if types.is_timestamp(kind) and stored.startswith(("date", "time")):
                zone = "with" if kind.tz else "without"
                if stored != f"timestamp {zone} time zone":
                    raise OutputError(
                        f"the column {name!r} is a {stored} in the table, and the rows have "
                        f"datetimes {zone} a time zone; convert them"
                    )
