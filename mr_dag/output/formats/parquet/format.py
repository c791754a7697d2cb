"""Parquet, with the same schema in every part."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO

from msgspec import Struct
from msgspec.structs import replace

from mr_dag.errors import OutputError
from mr_dag.output.formats.base import Encoder, Format
from mr_dag.output.formats.rows import as_row
from mr_dag.storage.hive import PartitionTypes

if TYPE_CHECKING:
    import pyarrow as pa

_CODECS = (None, "none", "snappy", "gzip", "zstd", "lz4", "brotli")


@dataclass(frozen=True)
class ParquetFormat(Format):
    schema: pa.Schema | None = None

    name = "parquet"

    def __post_init__(self) -> None:
        if self.schema is not None and not hasattr(self.schema, "empty_table"):
            raise OutputError(f"schema= takes a pyarrow.Schema, not a {type(self.schema).__name__}")

    def ending(self, compression: str | None) -> str:
        if compression not in _CODECS:
            raise OutputError(f"compression={compression!r} is not one of {_CODECS[1:]}")
        return super().ending(None)  # The compression is inside the file.

    def row(self, record: Any) -> dict[str, Any]:
        return as_row(record, None if self.schema is None else self.schema.names)

    def encoder(self, partition_by: tuple[str, ...]) -> Encoder:
        from mr_dag.output.formats.parquet.row_groups import ParquetEncoder

        return ParquetEncoder(self, partition_by)


class ParquetLayout(Struct, frozen=True, tag="parquet"):
    #: The file's Arrow schema, as an IPC message.
    schema: bytes
    compression: str | None
    partition_types: PartitionTypes = ()
    #: The schema that the rows themselves show, in which a column of nulls has no type yet.
    seen: bytes | None = None
    #: The user gave ``schema=``.
    declared: bool = False

    def arrow(self) -> pa.Schema:
        return _schema(self.schema)

    def written(self) -> ParquetLayout:
        """Only what shows in the file."""
        return replace(self, seen=None, declared=False)

    def merge(self, other: ParquetLayout) -> ParquetLayout:
        from mr_dag.output.formats.parquet.schemas import file_schema, widen

        keys = merged_types(self.partition_types, other.partition_types)
        if self.declared:
            return replace(self, partition_types=keys)
        seen = widen(_schema(self.seen or self.schema), _schema(other.seen or other.schema))
        schema = file_schema(seen, self.arrow(), other.arrow()) if seen.names else self.arrow()
        return ParquetLayout(serialized(schema), other.compression, keys, serialized(seen))

    def extend(self, other: ParquetLayout) -> ParquetLayout:
        """``merge``, where the files that have this layout stay as they are."""
        from mr_dag.output.formats.parquet.schemas import extended

        keys = merged_types(self.partition_types, other.partition_types)
        new = _schema(other.seen or other.schema)
        schema = extended(self.arrow(), new, may_add=other.declared)
        same = schema == other.arrow()  # Equal schemas may differ in their metadata.
        return ParquetLayout(other.schema if same else serialized(schema), other.compression, keys)

    def conform(self, source: BinaryIO, target: BinaryIO) -> None:
        """Copy a file into this layout."""
        from mr_dag.output.formats.parquet.row_groups import row_groups, write_all

        write_all(row_groups(source), target, self)


def serialized(schema: pa.Schema) -> bytes:
    return bytes(schema.serialize())


def _schema(message: bytes) -> pa.Schema:
    import pyarrow as pa

    return pa.ipc.read_schema(pa.py_buffer(message))


def merged_types(left: PartitionTypes, right: PartitionTypes) -> PartitionTypes:
    """One type for each ``partition_by`` column, since the files do not hold its values."""
    kinds = dict(left)
    for column, kind in right:
        both = {kind, kinds.get(column, kind)}
        if both not in ({kind}, {"int", "float"}, {"int", "Decimal"}):
            raise OutputError(
                f"the partition_by column {column!r} is {kinds[column]} in some of the table's "
                f"rows and {kind} in others; convert its values"
            )
        kinds[column] = min(both - {"int"}, default="int")
    return tuple(sorted(kinds.items()))
