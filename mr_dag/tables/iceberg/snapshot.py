"""One snapshot of an Iceberg table: its files, and the commit of the next snapshot."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
from pyiceberg import manifest
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.exceptions import CommitFailedException, NoSuchTableError, TableAlreadyExistsError
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import pyarrow_to_schema, schema_to_pyarrow
from pyiceberg.partitioning import PartitionField as SpecField
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema, index_by_id
from pyiceberg.table import StaticTable, Table, TableProperties, Transaction
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.table.snapshots import ancestors_of
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import NestedField, StringType

from mr_dag.errors import InputError, OutputError
from mr_dag.input.formats.parquet.filters import Alternatives
from mr_dag.storage.paths import is_url, local_path
from mr_dag.tables.base import (
    Commit,
    DataFile,
    Definition,
    JobRecord,
    PartitionField,
    Snapshot,
    Unsupported,
)
from mr_dag.tables.columns import STORED_NAMES, field_id, map_fields, narrow_offsets
from mr_dag.tables.iceberg.entries import entry_of, manifest_entry
from mr_dag.tables.iceberg.expressions import row_filter
from mr_dag.tables.iceberg.storage import io_properties, options_of
from mr_dag.tables.iceberg.table import IcebergTable

#: The table property that holds the ``JobRecord`` of each job id. Snapshots expire too soon.
RECORDS = "mr_dag.jobs"
#: How many job ids it remembers.
REMEMBERED = 2_000


def _catalog(table: IcebergTable) -> tuple[Catalog, IcebergTable]:
    """The catalog, and the table with all of its properties: a worker has no configuration file."""
    added = io_properties(table.storage_options)
    catalog = load_catalog(**{**table.catalog, **added})
    own = {name: value for name, value in catalog.properties.items() if name not in added}
    return catalog, replace(table, catalog={**own, **table.catalog, "name": catalog.name})


def _data_folder(log: Table) -> str:
    url = log.properties.get(TableProperties.WRITE_DATA_PATH) or f"{log.location()}/data"
    return url.rstrip("/")


def _place(log: Table) -> dict[str, Any]:
    url = _data_folder(log)
    folder = url if is_url(url) else local_path(url).removeprefix("file:")
    return {"folder": folder, "storage_options": options_of(log.io, url)}


def load(table: IcebergTable, version: int | None) -> Snapshot | None:
    log: Table
    if table.is_file:
        properties = {k: v for k, v in table.catalog.items() if k != "name"}
        properties |= io_properties(table.storage_options)
        log = StaticTable.from_metadata(str(table.name), properties)
    else:
        catalog, table = _catalog(table)
        try:
            log = catalog.load_table(table.name)
        except NoSuchTableError:
            return None
    if version is not None and log.snapshot_by_id(version) is None:
        raise InputError(f"{table.describe()} has no snapshot {version}. It may have expired.")
    return IcebergSnapshot(
        table=table,
        **_place(log),
        definition=_definition(log, log.scan(snapshot_id=version).projection()),
        uuid=str(log.metadata.table_uuid),
        version=log.metadata.current_snapshot_id if version is None else version,
        log=log,
    )


def unborn(table: IcebergTable, folder: str | None) -> Snapshot:
    catalog, table = _catalog(table)
    if not catalog.namespace_exists(namespace := Catalog.namespace_from(table.name)):
        raise OutputError(
            f"the catalog {catalog.name} has no namespace {'.'.join(namespace)!r}; "
            "create it, and name the table like db.events"
        )
    # A staged table tells where the catalog would put it, and leaves no trace.
    columns = Schema(NestedField(1, "unknown", StringType()))
    staged = catalog.create_table_transaction(table.name, columns)
    log = Table((), staged.table_metadata, "", _staged_io(staged), catalog)
    place = _place(log)
    if folder and folder != place["folder"]:  # Some catalogs make up a new location each time.
        place |= {"folder": folder, "moved": True}
    return IcebergSnapshot(table=table, **place)


def _staged_io(staged: Transaction) -> Any:
    """With the credentials that the catalog gave for the new table. PyIceberg keeps it private."""
    return staged._table.io


def _mapped_names(fields: list[MappedField]) -> Iterator[tuple[int | None, list[str]]]:
    for each in fields:
        yield each.field_id, each.names
        yield from _mapped_names(each.fields)


def _definition(log: Table, schema: Schema) -> Definition:
    for column in index_by_id(schema).values():
        if column.initial_default is not None:
            raise Unsupported(f"a default value for the old rows of the column {column.name!r}")
    mapping = log.name_mapping()
    names = dict(_mapped_names(mapping.root if mapping else []))

    def described(field: pa.Field) -> pa.Field:
        known = {STORED_NAMES: json.dumps(names.get(int(field_id(field) or 0), []))}
        return narrow_offsets(field).with_metadata(field.metadata | (known if names else {}))

    def partition_field(each: SpecField) -> PartitionField:
        source = log.schema().find_field(each.source_id)
        result = Schema(NestedField(1, each.name, each.transform.result_type(source.field_type)))
        kind = narrow_offsets(schema_to_pyarrow(result)[0]).type
        path = str(log.schema().find_column_name(each.source_id))
        return PartitionField(each.name, path, kind, str(each.transform))

    live = (each for each in log.spec().fields if each.source_id in log.schema().field_ids)
    return Definition(
        map_fields(schema_to_pyarrow(schema), described), tuple(map(partition_field, live))
    )


@dataclass(kw_only=True)
class IcebergSnapshot(Snapshot):
    log: Table | None = None
    #: The table is to be created in ``folder``, and not where the catalog now offers.
    moved: bool = False
    #: PyIceberg's entry for each file that ``files`` has given.
    _listed: dict[str, manifest.DataFile] = field(default_factory=dict)

    def files(self, filters: Alternatives | None = None) -> list[DataFile]:
        if self.log is None or self.definition is None or self.version is None:
            return []
        # PyIceberg looks a filter's columns up in today's schema, even for an old snapshot.
        today = {f.name: f.field_id for f in self.log.schema().fields}
        schema = self.definition.schema
        types = {f.name: f.type for f in schema if today.get(f.name) == int(field_id(f) or 0)}
        scan = self.log.scan(row_filter(filters, types), snapshot_id=self.version)
        try:
            tasks = list(scan.plan_files())
        except (ValueError, NotImplementedError) as error:
            if "equality deletes" in str(error):
                raise Unsupported("equality delete files; compact the table first") from None
            raise
        self._listed |= {task.file.file_path: task.file for task in tasks}
        return [entry_of(task, self.log.metadata, schema) for task in tasks]

    def check_writable(self, mode: str) -> None:
        if self.log is None or self.definition is None:
            return
        if isinstance(self.log, StaticTable):
            raise Unsupported("a metadata file in place of a catalog, which every commit needs")
        if self.log.metadata.format_version > 2:
            raise Unsupported(f"format version {self.log.metadata.format_version}")
        if len(self.definition.partitioning) < len(self.log.spec().fields):
            raise Unsupported("a partition field whose column was dropped")

    def _records(self) -> dict[str, list[int]]:
        return dict(json.loads(self.log.properties.get(RECORDS, "{}"))) if self.log else {}

    def record(self, key: str) -> JobRecord | None:
        numbers = self._records().get(key)
        return JobRecord(*numbers) if numbers else None

    def history(self) -> Iterator[str]:
        if self.log:
            for snapshot in ancestors_of(self.log.current_snapshot(), self.log.metadata):
                if snapshot.summary and (details := snapshot.summary["mr_dag"]):
                    yield str(details)

    def commit(self, commit: Commit) -> bool:
        transaction = self.log.transaction() if self.log else self._creation(commit.definition)
        update = transaction.update_snapshot({"mr_dag": commit.details})
        with update.overwrite() if commit.removed else update.fast_append() as producer:
            if commit.removed:
                # It would look only in the manifests that a predicate of its own making admits.
                producer.delete_by_predicate(AlwaysTrue())
            for old in commit.removed:
                producer.delete_data_file(self._listed[old.url])
            metadata = transaction.table_metadata
            scheme = "file://" if metadata.location.startswith("file:") else ""
            folder = self.folder if is_url(self.folder) else scheme + self.folder
            for new in commit.added:
                producer.append_data_file(manifest_entry(new, folder, metadata))
        records = {k: v for k, v in self._records().items() if k != commit.key}
        kept = [*records.items(), (commit.key, commit.record)][-REMEMBERED:]
        transaction.set_properties({RECORDS: json.dumps(dict(kept), separators=(",", ":"))})
        if self.log:
            # In this copy alone. The committer must see what another writer has changed, so
            # PyIceberg may not try again by itself.
            once = {**self.log.properties, TableProperties.COMMIT_NUM_RETRIES: "0"}
            self.log.metadata = self.log.metadata.model_copy(update={"properties": once})
        try:
            transaction.commit_transaction()
        except CommitFailedException, TableAlreadyExistsError:
            return False
        return True

    def _creation(self, definition: Definition) -> Transaction:
        assert isinstance(self.table, IcebergTable)
        schema = pyarrow_to_schema(definition.schema)
        fields = (
            SpecField(schema.find_field(each.source).field_id, id, IdentityTransform(), each.name)
            for id, each in enumerate(definition.partitioning, 1000)
        )
        location = self.folder.removesuffix("/data") if self.moved else None
        catalog = _catalog(self.table)[0]
        return catalog.create_table_transaction(
            self.table.name, schema, location, PartitionSpec(*fields)
        )
