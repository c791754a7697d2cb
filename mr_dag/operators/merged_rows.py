"""``join(merge=True)``: make one dict row of each pair."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from mr_dag.errors import UserCodeError
from mr_dag.nodes import Join
from mr_dag.records import buckets
from mr_dag.records.columns import Column, Rows, coalesced, column, holds_dicts, rows_of, values_of
from mr_dag.records.display import format_record
from mr_dag.records.fields import fields_of
from mr_dag.records.map_file import MapFileWriter


class ColumnNames:
    """All the columns of one side of a join, in the order in which they first appear.

    A row with no partner gets ``None`` in these, whichever rows its own task happens to see.
    So each map task sends its names, after its rows, to every task that reads it.
    """

    def __init__(self) -> None:
        self.names: dict[str, None] = {}

    def note(self, records: Column) -> None:
        if holds_dicts(records.type) and not records.null_count:
            self.names |= dict.fromkeys(records.type.names)
        else:
            self.names |= {name: None for record in values_of(records) for name in _row(record)}

    def rows(self) -> Rows:
        return rows_of(name=column(list(self.names)))

    def send(self, file: MapFileWriter) -> None:
        if self.names:
            buckets.write_to_all(file, self.rows())

    def taken_from(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        """The batches without those that ``rows`` made, whose names are noted."""
        for rows in batches:
            if "name" in rows.schema.names:
                self.names |= dict.fromkeys(values_of(rows["name"]))
            else:
                yield rows


@dataclass(frozen=True)
class Merge:
    #: The key columns that have one name on both sides. They appear once.
    shared: tuple[str, ...]
    #: Added to the name of a right column that the left row has too.
    suffix: str | None
    #: The columns that each side declares. They are filled in even if no row of the side has them.
    left_names: tuple[str, ...] = ()
    right_names: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, join: Join, left_names: tuple[str, ...] = (), right_names: tuple[str, ...] = ()
    ) -> Self:
        left, right = ((key,) if isinstance(key, str) else key for key in join.selectors())
        shared: tuple[str, ...] = ()
        if isinstance(left, tuple) and isinstance(right, tuple):
            shared = tuple(a for a, b in zip(left, right, strict=False) if a == b)
        return cls(shared, join.suffix, left_names, right_names)

    def rows(self, pairs: Column, left: ColumnNames, right: ColumnNames) -> Column:
        names = (
            left.names | dict.fromkeys(self.left_names),
            right.names | dict.fromkeys(self.right_names),
        )
        left_fields, right_fields = map(_fields, pairs.flatten(), names, strict=True)
        if left_fields is not None and right_fields is not None:
            # Where there is no left row, the key columns come from the right row.
            key_names = [n for n in self.shared if n in right_fields and pairs.field(0).null_count]
            if left_fields.keys() >= set(key_names):
                fields = self.merge_fields(left_fields, right_fields)
                fields |= {name: coalesced(fields[name], right_fields[name]) for name in key_names}
                return pa.StructArray.from_arrays(list(fields.values()), list(fields))
        return column([self._merge_pair(a, b, *names) for a, b in values_of(pairs)])

    def _merge_pair(
        self, left: Any, right: Any, empty_left: dict[str, None], empty_right: dict[str, None]
    ) -> dict[str, Any]:
        right_row = empty_right if right is None else _row(right)
        if left is not None:
            return self.merge_fields(_row(left), right_row)
        keys = {name: right_row[name] for name in self.shared if name in right_row}
        return self.merge_fields(empty_left | keys, right_row)

    def merge_fields(self, left: Mapping[str, Any], right: Mapping[str, Any]) -> dict[str, Any]:
        row = dict(left)
        for name, value in right.items():
            if name in self.shared:
                continue
            new = f"{name}{self.suffix or ''}" if name in left else name
            if new in row or (new != name and new in right):
                raise UserCodeError(
                    f"Both sides of a join with merge=True have the column {new!r}. "
                    'Pass a suffix for the right one, such as suffix="_right", or rename it.'
                )
            row[new] = value
        return row


def _fields(records: Column, names: Mapping[str, None]) -> dict[str, Column] | None:
    """One side's columns, if all its rows have the same, with nulls where it has no row."""
    if names and records.null_count == len(records):
        return dict.fromkeys(names, pa.nulls(len(records)))
    if holds_dicts(records.type) and (not records.null_count or records.type.names == [*names]):
        return dict(zip(records.type.names, records.flatten(), strict=True))
    return None


def _row(record: Any) -> Mapping[str, Any]:
    if (row := fields_of(record)) is None:
        raise UserCodeError(
            "A join with merge=True takes rows with named columns, and got "
            f"{format_record(record):.100}."
        )
    return row
