"""The functions that start a dataset from a Delta Lake or Iceberg table. Neither does any I/O."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from mr_dag.api.arguments import byte_count, column_names, flag, known_keywords, whole_number
from mr_dag.api.dataset import Dataset
from mr_dag.input.formats.parquet.filters import Filters, normalized
from mr_dag.nodes import Read
from mr_dag.tables.base import Table
from mr_dag.tables.delta.table import DeltaTable
from mr_dag.tables.iceberg.table import IcebergTable
from mr_dag.tables.reader import TableReader


class TableOptions(TypedDict, total=False):
    """As in ``FileOptions``."""

    split_size: int | str | None
    storage_options: Mapping[str, Any] | None
    keyed: bool


def read_delta(
    path: str | os.PathLike[str],
    version: int | str | None = None,
    columns: Sequence[str] | None = None,
    filters: Filters | None = None,
    **options: Unpack[TableOptions],
) -> Dataset:
    """A dict a row, from one version of a Delta table. ``filters`` is as in ``read_parquet``."""
    table = DeltaTable.of("read_delta", path, options.get("storage_options"))
    return _read(table, _version("version", version), columns, filters, options)


def read_iceberg(
    table: Any,
    snapshot_id: int | str | None = None,
    columns: Sequence[str] | None = None,
    filters: Filters | None = None,
    *,
    catalog: Any = None,
    **options: Unpack[TableOptions],
) -> Dataset:
    """The same, from a PyIceberg ``Table``, a name in ``catalog`` or a metadata file."""
    named = IcebergTable.of("read_iceberg", table, catalog, options.get("storage_options"))
    return _read(named, _version("snapshot_id", snapshot_id), columns, filters, options)


def _version(name: str, version: Any) -> Any:
    is_template = isinstance(version, str) and "{{" in version
    return version if version is None or is_template else whole_number(name, version, least=0)


def _read(
    table: Table,
    version: Any,
    columns: Sequence[str] | None,
    filters: Filters | None,
    options: TableOptions,
) -> Dataset:
    known_keywords(options, TableOptions.__annotations__)
    reader = TableReader(
        table=table,
        version=version,
        columns=column_names("columns", columns),
        filters=normalized(filters),
        split_size=byte_count("split_size", options.get("split_size")),
        keyed=flag("keyed", options.get("keyed", False)),
    )
    return Dataset(Read(reader))
