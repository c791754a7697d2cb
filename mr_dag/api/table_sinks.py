"""Turn the arguments of ``write_delta`` and ``write_iceberg`` into a job."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from mr_dag.api.arguments import column_names, known_keywords
from mr_dag.api.job import Job, Output, Require
from mr_dag.nodes import Node
from mr_dag.output.formats.parquet.format import ParquetFormat
from mr_dag.tables.base import Table
from mr_dag.tables.destination import TableDestination

if TYPE_CHECKING:
    import pyarrow as pa

Columns = str | Sequence[str] | None


class TableWriteOptions(TypedDict, total=False):
    """What both table sinks take."""

    #: The columns of a new table, in place of those that its rows show.
    schema: pa.Schema | None
    compression: str | None
    storage_options: Mapping[str, Any] | None
    require: Require | None


def table_job(
    node: Node,
    table: Table,
    mode: str,
    partition_by: Columns,
    key: Columns,
    options: TableWriteOptions,
) -> Job:
    known_keywords(options, sorted(TableWriteOptions.__optional_keys__))
    destination = TableDestination(
        table,
        mode,
        column_names("partition_by", partition_by or None) or (),
        column_names("key", key) or (),
        ParquetFormat(options.get("schema")),
        options.get("compression"),
    )
    return Job((Output(node, destination, options.get("require")),))
