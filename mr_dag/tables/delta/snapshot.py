"""One version of a Delta table: its files, and the commit of the next version."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from urllib.parse import quote, unquote

import deltalake
import pyarrow as pa
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import (
    AddAction,
    CommitProperties,
    RemoveAction,
    Transaction,
    create_table_with_add_actions,
)

from mr_dag.errors import InputError, OutputError
from mr_dag.input.formats.parquet.filters import Alternatives, columns_of, may_pass
from mr_dag.output.filesystems.select import filesystem_at
from mr_dag.output.folder.contents import is_folder_marker, is_hidden
from mr_dag.output.folder.table_formats import table_above
from mr_dag.records import compute as pc
from mr_dag.storage.paths import redacted
from mr_dag.tables.base import (
    OWN_FILE,
    Commit,
    DataFile,
    Definition,
    JobRecord,
    PartitionField,
    Snapshot,
    Unsupported,
)
from mr_dag.tables.columns import FIELD_ID, STORED_NAMES, map_fields, narrow_offsets
from mr_dag.tables.data_file import packed
from mr_dag.tables.delta import features
from mr_dag.tables.delta.statistics import safe_bounds, statistics
from mr_dag.tables.delta.storage import client_options
from mr_dag.tables.delta.table import DeltaTable

_PHYSICAL_NAME = b"delta.columnMapping.physicalName"
_ABSOLUTE = re.compile(r"/|\w+:/")
#: What deltalake leaves as it is when it writes a path into the log.
_UNESCAPED = "/!$&'()+,:;=@"


def load(table: DeltaTable, version: int | None) -> Snapshot | None:
    options = client_options(table.path, table.storage_options)
    try:
        log = deltalake.DeltaTable(table.path, version, options)
    except TableNotFoundError:
        return None
    except DeltaError as error:
        if version is None:
            raise
        why = redacted(str(error))
        raise InputError(f"Cannot read version {version} of {table.describe()}: {why}") from None
    features.check_readable(log)
    metadata = log.metadata()
    mapping = metadata.configuration.get("delta.columnMapping.mode", "none")

    def described(field: pa.Field) -> pa.Field:
        own, found = field.metadata or {}, {}
        if mapping != "none" and _PHYSICAL_NAME in own:
            found[STORED_NAMES] = json.dumps([own[_PHYSICAL_NAME].decode()])
            if mapping == "id":
                found[FIELD_ID] = own[b"delta.columnMapping.id"]
        return narrow_offsets(field).with_metadata(found)

    schema = map_fields(pa.schema(log.schema().to_arrow()), described)
    by = (
        PartitionField(name, name, schema.field(name).type) for name in metadata.partition_columns
    )
    return DeltaSnapshot(
        table=table,
        folder=table.path,
        storage_options=table.storage_options,
        definition=Definition(schema, tuple(by)),
        uuid=str(metadata.id),
        version=log.version(),
        log=log,
    )


def unborn(table: DeltaTable) -> Snapshot:
    return DeltaSnapshot(table=table, folder=table.path, storage_options=table.storage_options)


@dataclass(kw_only=True)
class DeltaSnapshot(Snapshot):
    log: deltalake.DeltaTable | None = None
    #: The log's own spelling of each file that ``files`` has given.
    _listed: dict[str, str] = field(default_factory=dict)

    def files(self, filters: Alternatives | None = None) -> list[DataFile]:
        if self.log is None or self.definition is None:
            return []
        adds = pa.table(self.log.get_add_actions())
        if not len(adds):
            return []
        adds = adds.sort_by([("modification_time", "ascending"), ("path", "ascending")])
        by = [field.name for field in self.definition.partitioning]
        values = [self._values(adds, "partition", name, required=True) for name in by]
        bounds = {
            name: list(
                map(
                    safe_bounds,
                    *(self._values(adds, s, name) for s in ("min", "max")),
                    strict=True,
                )
            )
            for name in columns_of(filters)
        }
        vectors = self._deletion_vectors(adds)
        paths, sizes = adds["path"].to_pylist(), adds["size_bytes"].to_pylist()
        files = []
        for row, (path, size) in enumerate(zip(paths, sizes, strict=True)):
            known = {name: pair for name, pairs in bounds.items() if (pair := pairs[row])}
            if not filters or may_pass(filters, known):
                partition = tuple(column[row] for column in values)
                constants = tuple(zip(by, partition, strict=True))
                url = unquote(path) if _ABSOLUTE.match(path) else f"{self.folder}/{unquote(path)}"
                self._listed[url] = path
                files.append(DataFile(url, size, partition, constants, vectors.get(row, b"")))
        return files

    def _values(self, adds: pa.Table, group: str, name: str, required: bool = False) -> list[Any]:
        """Each file's partition value or bound for a column, which the log may name otherwise."""
        assert self.definition
        field = self.definition.schema.field(name)
        stored = json.loads((field.metadata or {}).get(STORED_NAMES, "[]"))
        present = adds[group].type.names if group in adds.column_names else []
        found = next((each for each in (*stored, name) if each in present), None)
        if not required and (found is None or field.type.num_fields):
            return [None] * len(adds)
        return list(pc.struct_field(adds[group], [found]).to_pylist())

    def _deletion_vectors(self, adds: pa.Table) -> dict[int, bytes]:
        """By the row of ``adds``."""
        assert self.log
        if "deletion_vector" not in adds.column_names:
            return {}
        rows = adds["deletion_vector"].is_valid().to_numpy().nonzero()[0].tolist()
        found = {}
        for batch in pa.RecordBatchReader.from_stream(self.log.deletion_vectors()) if rows else ():
            for url, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
                found[url.as_py()] = packed(~kept.values.to_numpy(zero_copy_only=False))
        by_name: dict[str, list[str]] = {}
        for url in found:
            by_name.setdefault(unquote(url).rpartition("/")[2], []).append(url)

        def vector(path: str) -> bytes:
            # The library spells a file's URL in its own way, so its end identifies it.
            candidates = by_name[path.rpartition("/")[2]]
            ending = path.rpartition(":/")[2].lstrip("/")
            (url,) = (url for url in candidates if unquote(url).endswith(f"/{ending}"))
            return found[url]

        return {row: vector(unquote(adds["path"][row].as_py())) for row in rows}

    def check_writable(self, mode: str) -> None:
        if self.log:
            return features.check_writable(self.log, mode)
        if outer := table_above(self.folder, self.storage_options):
            raise OutputError(f"{self.table.location()} lies in the table {outer.root}")
        for name in filesystem_at(self.folder, self.storage_options).files():
            ignored = any(map(is_hidden, name.split("/"))) or is_folder_marker(name)
            # A vacuum would delete them, as it does every file that the log does not name.
            if not ignored and not OWN_FILE.search(name) and not self.table.load():
                raise OutputError(
                    f"{self.table.location()} is not a Delta table, and holds files such as "
                    f"{name}; write to an empty folder, or convert this one with deltalake"
                )

    def record(self, key: str) -> JobRecord | None:
        numbers = []
        for name in JobRecord._fields:
            number = self.log.transaction_version(f"mr_dag/{key}/{name}") if self.log else None
            if number is None:
                return None
            numbers.append(number)
        return JobRecord(*numbers)

    def history(self) -> Iterator[str]:
        return (
            (entry["mr_dag"] for entry in self.log.history() if "mr_dag" in entry)
            if self.log
            else iter(())
        )

    def commit(self, commit: Commit) -> bool:
        now = time.time_ns() // 1_000_000
        by = [field.name for field in commit.definition.partitioning]

        def texts(partition: tuple[Any, ...] | None) -> dict[str, str | None]:
            return dict(zip(by, map(_partition_text, partition or ()), strict=True))

        adds = [
            AddAction(f.name, f.size, texts(f.partition), now, True, statistics(f.footer))
            for f in commit.added
        ]
        numbers = commit.record._asdict().items()
        properties = CommitProperties(
            custom_metadata={"mr_dag": commit.details},
            max_commit_retries=0,  # The committer must see what another writer has changed.
            app_transactions=[Transaction(f"mr_dag/{commit.key}/{k}", n, now) for k, n in numbers],
        )
        if self.log is None:
            return self._create(commit.definition.schema, by, adds, properties)
        removes = [
            RemoveAction(self._removable(f), True, now, f.size, texts(f.partition))
            for f in commit.removed
        ]
        try:
            self.log.create_write_transaction(
                [*adds, *removes], "append", self.log.schema(), by, commit_properties=properties
            )
        except CommitFailedError:
            if (newest := self.table.load()) and newest.version != self.version:
                return False
            raise
        return True

    def _removable(self, file: DataFile) -> str:
        """The path to give to deltalake. A removal counts only if it matches the file's entry."""
        spelled = self._listed[file.url]
        if file.deleted:
            raise Unsupported(
                "deletion vectors in files that this job must replace; compact the table first"
            )
        if quote(unquote(spelled), _UNESCAPED) != spelled:
            raise Unsupported(
                f"the path {spelled}, which deltalake would escape otherwise, and so could not "
                "remove; replace those rows with the tool that wrote them"
            )
        return unquote(spelled)

    def _create(
        self, schema: pa.Schema, by: list[str], adds: list[AddAction], properties: CommitProperties
    ) -> bool:
        try:
            create_table_with_add_actions(
                self.folder,
                deltalake.Schema.from_arrow(schema),
                adds,
                partition_by=by,
                storage_options=client_options(self.folder, self.storage_options),
                commit_properties=properties,
            )
        except Exception:
            if self.table.load():
                return False
            raise
        return True


def _partition_text(value: Any) -> str | None:
    """As the protocol's "Partition Value Serialization" has it."""
    if isinstance(value, datetime):
        if value.tzinfo:
            return value.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"
        return value.isoformat(" ", "microseconds")
    if isinstance(value, bool | Decimal):
        return str(value).lower() if isinstance(value, bool) else f"{value:f}"
    return None if value is None else str(value)
