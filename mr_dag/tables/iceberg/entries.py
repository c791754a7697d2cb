"""Convert between the entries of Iceberg's manifests and mr_dag's data files."""

import pyarrow as pa
from pyiceberg import manifest
from pyiceberg.io.pyarrow import (
    compute_statistics_plan,
    data_file_statistics_from_parquet_metadata,
    parquet_path_to_id_mapping,
    pyarrow_to_schema,
)
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.table import FileScanTask
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import IdentityTransform, parse_transform
from pyiceberg.typedef import Record

from mr_dag.tables.base import DataFile, NewFile, PartitionField, Unsupported
from mr_dag.tables.columns import field_id, numbered


def entry_of(task: FileScanTask, metadata: TableMetadata, schema: pa.Schema) -> DataFile:
    file = task.file
    for each in (file, *task.delete_files):
        if each.file_format == FileFormat.PUFFIN:
            raise Unsupported("deletion vectors in Puffin files; compact the table first")
        if each.file_format != FileFormat.PARQUET:
            raise Unsupported(f"{each.file_format.name} files, such as {each.file_path}")
        if each.key_metadata:
            raise Unsupported("encrypted files")
    columns = {int(field_id(field) or 0): field for field in schema}
    constants, partition = {}, []
    for index, field in enumerate(metadata.specs()[file.spec_id].fields):
        value, source = file.partition[index], columns.get(field.source_id)
        partition.append(value)
        if source is not None and isinstance(field.transform, IdentityTransform):
            constants[source.name] = pa.scalar(value, source.type).as_py()
    deletes = sorted((each.file_path, each.file_size_in_bytes) for each in task.delete_files)
    return DataFile(
        file.file_path,
        file.file_size_in_bytes,
        tuple(partition) if file.spec_id == metadata.default_spec_id else None,
        tuple(constants.items()),
        delete_files=tuple(deletes),
    )


def manifest_entry(new: NewFile, folder: str, metadata: TableMetadata) -> manifest.DataFile:
    schema, footer = metadata.schema(), new.footer
    ids = parquet_path_to_id_mapping(schema)
    plan = compute_statistics_plan(schema, metadata.properties)
    statistics = data_file_statistics_from_parquet_metadata(footer, plan, ids)
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            # Parquet gives no bounds for a long value, and PyIceberg would take the other
            # row groups' bounds for those of the whole file.
            if (own := chunk.statistics) and own.num_values and not own.has_min_max:
                statistics.column_aggregates.pop(ids[chunk.path_in_schema], None)
    entry = manifest.DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=f"{folder}/{new.name}",
        file_format=FileFormat.PARQUET,
        partition=Record(*new.partition),
        file_size_in_bytes=new.size,
        **statistics.to_serialized_dict(),
    )
    entry.spec_id = metadata.default_spec_id
    return entry


def transformed(column: pa.Array, field: PartitionField) -> pa.Array:
    """The partition of each value."""
    source = pyarrow_to_schema(numbered(pa.schema([(field.source, column.type)]))).fields[0]
    values = parse_transform(field.transform).pyarrow_transform(source.field_type)(column)
    return (values.cast(pa.int32()) if field.type == pa.date32() else values).cast(field.type)
