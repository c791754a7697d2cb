"""Records as rows with named columns, and the text of their values."""

from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from typing import Any

from mr_dag.errors import OutputError
from mr_dag.records.display import format_record, redact_fields
from mr_dag.records.fields import ROW_KINDS, fields_of
from mr_dag.records.snapshot import ATOMS

#: The classes of ``pd.NA``, ``pd.NaT`` and ``msgspec.UNSET``, by name since pandas may be absent.
#: All mean ``None``.
MISSING = ("NAType", "NaTType", "UnsetType")
_PAIR = ("key", "value")


def is_missing(value: Any) -> bool:
    name = type(value).__name__
    return name in MISSING or (name in ("datetime64", "timedelta64") and bool(value != value))


def printed(value: Any) -> str:
    """``str(value)``, unless that is only the address of work that was never done."""
    _check_done(value)
    return redact_fields(str(None if is_missing(value) else value), value)


def _check_done(value: Any) -> None:
    if isinstance(value, Iterator | Awaitable | AsyncIterator):
        raise OutputError(
            f"a record holds a {type(value).__name__}, which has not been run; make a list of it "
            "with list(), use flat_map, or await it with asyncio.run"
        )
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        if not ATOMS.issuperset(map(type, items)):
            for item in items:
                _check_done(item)


def added_column(name: str, option: str) -> OutputError:
    return OutputError(
        f"the partitions that stay lack the column {name!r}, so other readers would leave it out "
        'or fail; write the whole table with mode="overwrite", or, if its readers merge schemas, '
        f"name the columns with {option}"
    )


def as_row(record: Any, names: Sequence[str] | None) -> dict[str, Any]:
    """A record as a dict, which may be the record itself. ``names`` name a tuple's values."""
    if type(record) is not tuple and (row := fields_of(record)) is not None:
        return row
    if isinstance(record, tuple | list):
        names = names or _PAIR
        if len(names) == len(record):
            return dict(zip(names, record, strict=True))
        raise OutputError(
            f"{format_record(record):.100} has {len(record)} values for the columns {list(names)}; "
            "yield dicts, or name the columns with columns= (CSV) or schema= (Parquet)"
        )
    raise OutputError(
        f"a row with named columns is a tuple, {ROW_KINDS}, "
        f"not the {type(record).__name__} {format_record(record):.100}"
    )


def check_names(names: Sequence[Any]) -> None:
    for name in names:
        if not isinstance(name, str):
            raise OutputError(f"a column's name is a str, not the {type(name).__name__} {name!r}")
    if len(set(names)) < len(names):
        raise OutputError(f"a column's name is repeated in {list(names)}")
