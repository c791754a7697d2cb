"""Name an Iceberg table by its catalog and identifier, or by a metadata file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from mr_dag.protocol.rewriting import PathSet, Rewriter
from mr_dag.storage.extras import require_extra
from mr_dag.storage.paths import as_text, is_url, redacted
from mr_dag.storage.sql.uri import sqlite_files
from mr_dag.tables.base import Snapshot, Table

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class IcebergTable(Table):
    format = "iceberg"
    stores_partition_columns = True
    numbers_fields = True

    #: An identifier, or the path of a metadata file.
    name: str | tuple[str, ...] = field(repr=False)
    #: The arguments of PyIceberg's ``load_catalog``.
    catalog: Mapping[str, Any] = field(repr=False)
    storage_options: Mapping[str, Any] | None = field(repr=False)

    @classmethod
    def of(
        cls, call: str, table: Any, catalog: Any, storage_options: Mapping[str, Any] | None
    ) -> Self:
        require_extra("iceberg", call, "pyiceberg", floor="0.12")
        if hasattr(table, "metadata_location"):
            if catalog is not None:
                raise ValueError("a PyIceberg Table has its catalog already; leave out catalog=")
            if type(table).__name__ == "StaticTable":
                return cls(table.metadata_location, dict(table.io.properties), storage_options)
            return cls(tuple(table.name()), _catalog_arguments(table.catalog), storage_options)
        if hasattr(table, "__fspath__"):
            table = as_text(table)[0]
        if not table or not isinstance(table, str | tuple):
            raise TypeError(f'table must be a PyIceberg Table or like "db.events", not {table!r}')
        return cls(table, _catalog_arguments(catalog), storage_options)

    @property
    def is_file(self) -> bool:
        return isinstance(self.name, str) and self.name.endswith(".metadata.json")

    def describe(self) -> str:
        return redacted(self.name if isinstance(self.name, str) else ".".join(self.name))

    def location(self) -> str:
        catalog = self.catalog.get("name") or "default"
        return self.describe() if self.is_file else f"iceberg://{catalog}/{self.describe()}"

    def catalog_files(self) -> list[str]:
        return sqlite_files(str(self.catalog.get("uri")))

    def rewritten(self, rewriter: Rewriter, role: Literal["input", "output"]) -> Self:
        if self.is_file:
            new = rewriter.paths(PathSet(role, (str(self.name),), self.storage_options))
            return replace(self, name=new.paths[0], storage_options=new.storage_options)
        catalog = {k: rewriter.parameter(f"catalog.{k}", v) for k, v in self.catalog.items()}
        rewriter.paths(PathSet(role, (), catalog))  # So that its passwords are masked.
        # A warehouse's URL may name an Airflow connection, as any other URL may.
        warehouse = (catalog["warehouse"],) if is_url(str(catalog.get("warehouse"))) else ()
        new = rewriter.paths(PathSet(role, warehouse, self.storage_options))
        if warehouse:
            catalog["warehouse"] = new.paths[0]
        return type(self)(rewriter.parameter("table", self.name), catalog, new.storage_options)

    def load(self, version: int | None = None) -> Snapshot | None:
        from mr_dag.tables.iceberg.snapshot import load

        return load(self, version)

    def unborn(self, folder: str | None = None) -> Snapshot:
        from mr_dag.tables.iceberg.snapshot import unborn

        return unborn(self, folder)

    def column_type(self, kind: pa.DataType) -> pa.DataType | None:
        import pyarrow as pa

        if pa.types.is_time(kind):
            return pa.time64("us")
        return pa.int32() if kind in (pa.int8(), pa.int16()) else kind

    def partition_value(self, value: pa.Scalar) -> Any:
        """Manifests hold a date or a time as a number."""
        import pyarrow as pa

        return value.value if pa.types.is_temporal(value.type) else value.as_py()


def _catalog_arguments(catalog: Any) -> dict[str, Any]:
    if catalog is None or isinstance(catalog, str):
        return {"name": catalog}
    if isinstance(catalog, Mapping):
        return dict(catalog)
    if not hasattr(catalog, "load_table"):
        raise TypeError(
            "catalog must be a name, a dict of properties or a PyIceberg Catalog, "
            f"not a {type(catalog).__name__}"
        )
    if "type" in catalog.properties:
        return {**catalog.properties, "name": catalog.name}
    kind = f"{type(catalog).__module__}.{type(catalog).__name__}"
    return {**catalog.properties, "name": catalog.name, "py-catalog-impl": kind}
