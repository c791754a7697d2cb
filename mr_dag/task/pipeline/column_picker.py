"""Read named columns from rows, and record which of the names the rows have.

A field that a row lacks is ``None``. ``"device.os"`` is a nested field unless the row has a column
with that exact name. The master fails a job in which no row has a name: ``master.named_columns``.
"""

from collections.abc import Callable, Generator
from contextlib import suppress
from operator import itemgetter
from typing import Any

import pyarrow as pa

from mr_dag.errors import UserCodeError
from mr_dag.protocol.reports import NamedColumn
from mr_dag.records.columns import Column, column, holds_dicts, tuples, values_of
from mr_dag.records.display import format_record
from mr_dag.records.fields import ROW_KINDS, getter, split_nested_name

#: The row lacks the field; or the field's parent is ``None``, which says nothing about the name.
_MISSING, _NULL_PARENT = object(), object()


class ColumnPicker:
    """Gives a row's value for one name, or a tuple of values for several."""

    def __init__(self, step: str, names: tuple[str, ...]) -> None:
        self._step, self._names = step, names
        self._is_present: dict[str, bool] = {}
        self.__name__ = f"[{', '.join(map(repr, names))}]"
        #: The step's output, if its consumer may stop before the end.
        self.unread_output: Generator[object] | None = None

    def __call__(self, record: Any) -> Any:
        """Raises ``TypeError`` if ``record`` is not a row."""
        values = [self._pick_value(record, name) for name in self._names]
        return values[0] if len(values) == 1 else tuple(values)

    def choose_getter(self, record: Any) -> Callable[[Any], Any]:
        """Return the fastest function for rows like ``record``.

        For other rows it may raise ``TypeError`` or ``LookupError``: then call this method again.
        """
        get = itemgetter(*self._names) if type(record) is dict else getter(*self._names)
        try:
            get(record)
        except LookupError:
            return self
        self._is_present = dict.fromkeys(self._names, True)
        return get

    def pick_columns(self, records: Column) -> list[Column]:
        """Return a column for each name."""
        if not self._names or (holds_dicts(records.type) and not records.null_count):
            columns = [self._pick_field(records, name, name) for name in self._names]
            if all(values is not None for values in columns):
                return columns
        rows = values_of(records)
        with suppress(LookupError, TypeError):
            return self.transpose(list(map(self.choose_getter(rows[0]), rows)))
        return self.transpose(list(map(self._pick_or_reject, rows)))

    def pick_keys(self, records: Column) -> Column:
        columns = self.pick_columns(records)
        return columns[0] if len(columns) == 1 else tuples(columns)

    def read_until_found(self) -> None:
        """After ``take`` or ``limit`` has stopped early, a later row may still have a name."""
        if self.unread_output is not None:
            while not all(self._is_present.values()) and next(self.unread_output, None) is not None:
                pass
            self.unread_output.close()

    def get_named_columns(self) -> list[NamedColumn]:
        return [NamedColumn(self._step, *entry) for entry in self._is_present.items()]

    def _pick_value(self, record: Any, name: str) -> Any:
        value = _get_nested_value(record, name)
        if value is _MISSING:
            self._is_present.setdefault(name, False)
        elif value is not _NULL_PARENT:
            self._is_present[name] = True
            return value
        return None

    def _pick_or_reject(self, record: Any) -> Any:
        try:
            return self(record)
        except TypeError:
            raise UserCodeError(
                f"There is no column {self._names[0]!r} in the record "
                f"{format_record(record):.200}: only {ROW_KINDS} has columns."
            ) from None

    def transpose(self, picked: list[Any]) -> list[Column]:
        """Return a column for each name. ``zip(*picked)`` would make an iterator for each row."""
        if len(self._names) == 1:
            return [column(picked)]
        return [column(list(map(itemgetter(n), picked))) for n in range(len(self._names))]

    def _pick_field(self, rows: Column, path: str, name: str) -> Column | None:
        """As ``_get_nested_value`` for a struct column; ``None`` if that needs Python objects."""
        if path in rows.type.names:
            self._is_present[name] = True
            return _get_struct_field(rows, path)
        for parent_name, child_path in split_nested_name(path):
            if parent_name in rows.type.names:
                parent = _get_struct_field(rows, parent_name)
                if parent.null_count == len(parent):
                    return pa.nulls(len(rows))
                return (
                    self._pick_field(parent, child_path, name) if holds_dicts(parent.type) else None
                )
        self._is_present.setdefault(name, False)
        return pa.nulls(len(rows))


def _get_struct_field(rows: Column, name: str) -> Column:
    """``field`` alone ignores the nulls of ``rows``."""
    return rows.flatten()[rows.type.names.index(name)] if rows.null_count else rows.field(name)


def _get_nested_value(row: Any, path: str) -> Any:
    if (value := _get_value(row, path)) is not _MISSING:
        return value
    for parent_name, child_path in split_nested_name(path):
        if (parent := _get_value(row, parent_name)) is not _MISSING:
            try:
                return _NULL_PARENT if parent is None else _get_nested_value(parent, child_path)
            except TypeError:  # The parent is a scalar or a list.
                break
    return _MISSING


def _get_value(row: Any, name: str) -> Any:
    if type(row) is dict:
        return row.get(name, _MISSING)
    try:
        return getter(name)(row)
    except LookupError:
        return _MISSING
