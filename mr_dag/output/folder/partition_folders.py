"""Name the ``column=value`` folders of ``partition_by``, as Hive, Spark and Arrow read them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, date
from enum import Enum
from functools import lru_cache
from typing import Any
from urllib.parse import quote
from uuid import UUID

import numpy as np
import pyarrow as pa

from mr_dag.errors import OutputError
from mr_dag.output.formats.rows import is_missing
from mr_dag.storage.hive import NULL, type_name

#: The longest name of a folder on common file systems.
MAX_NAME = 255
#: Equal values of one of these classes print alike, which ``0.0`` and ``-0.0`` do not.
_ONE_TEXT = frozenset({str, int, bool, date, UUID, type(None)})


class PartitionFolders:
    """Names the folder of each row, and tells ``note`` the type of each column's values."""

    def __init__(self, columns: Sequence[str], note: Callable[[str, str], None]) -> None:
        self._columns = columns
        self._note = note
        self._known: dict[tuple[str, type, Any], str] = {}

    def of(self, row: Mapping[str, Any]) -> str:
        """The row's folder, with a slash at the end."""
        folder = ""
        for column in self._columns:
            if column not in row:
                raise OutputError(f"partition_by={column!r}, but a row has only {list(row)[:20]}")
            value = row[column]
            if type(value) not in _ONE_TEXT:
                folder += self._segment(column, value)
            elif segment := self._known.get(key := (column, type(value), value)):
                folder += segment
            else:
                folder += self._known.setdefault(key, self._segment(column, value))
        return folder

    def split(self, rows: pa.StructArray) -> Iterator[tuple[str, pa.StructArray]]:
        """Each folder with its rows, in their order."""
        fields = dict(zip(rows.type.names, rows.flatten(), strict=True))
        self.of(rows[0].as_py())  # Its errors are clearer than Arrow's.
        named = pa.record_batch({column: fields[column] for column in self._columns})
        # Arrow does not group by an extension type, such as UUID.
        keys = {str(n): getattr(key, "storage", key) for n, key in enumerate(named.columns)}
        table = pa.table({**keys, "row": np.arange(len(rows))})
        groups = table.group_by(list(keys), use_threads=False)
        found = groups.aggregate([("row", "min"), ("row", "list")])
        firsts = named.take(found["row_min"].combine_chunks()).to_pylist()
        for row, indices in zip(firsts, found["row_list"], strict=True):
            yield self.of(row), rows.take(indices.values)

    def _segment(self, column: str, value: Any) -> str:
        value = _builtin(value)
        if value is None:
            return _name(column, None)
        if (kind := type_name(value)) is None:
            raise OutputError(
                f"partition_by={column!r} takes strings, numbers, dates and None, "
                f"not a {type(value).__name__}"
            )
        self._note(column, kind)
        if kind == "zoned datetime":
            value = value.astimezone(UTC)
        return _name(column, str(value).lower() if kind == "bool" else str(value))


def _builtin(value: Any) -> Any:
    if is_missing(value):
        return None
    if isinstance(value, np.generic):
        # For nanoseconds, ``item`` gives an int.
        return str(value) if value.dtype == "M8[ns]" else value.item()
    return value.value if isinstance(value, Enum) else value


@lru_cache(4096)
def _name(column: str, text: str | None) -> str:
    if text == "":
        raise OutputError(
            f"partition_by={column!r} has an empty string, and Spark cannot read a table with the "
            f"folder {column}=; map it to None or to a word"
        )
    escaped = NULL if text is None else "%5F" + NULL[1:] if text == NULL else _escaped(text)
    name = f"{_escaped(column)}={escaped}"
    try:
        size = len(name.encode())
    except UnicodeEncodeError:
        raise OutputError(f"partition_by={column!r}: {text!r} has a lone surrogate") from None
    if size > MAX_NAME:
        raise OutputError(
            f"partition_by={column!r}: the folder {name[:40]}... has {size} bytes, "
            f"and the limit is {MAX_NAME}"
        )
    return name + "/"


def _escaped(text: str) -> str:
    """Only ASCII is escaped, since Spark takes each ``%XX`` for a character, and not a byte."""
    return "".join(quote(letter, safe="") if letter.isascii() else letter for letter in text)
