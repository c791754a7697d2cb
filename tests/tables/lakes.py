"""One table in either format, on disk or on S3, as mr_dag and as the format's library see it."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import deltalake
import polars
import pyarrow as pa
from pyiceberg.catalog import load_catalog

import mr_dag as mr
from mr_dag.output.filesystems.select import filesystem_at
from tests.fixtures.s3 import Bucket

NOON = datetime(2026, 3, 1, 12, 0, 0, 123456)
TYPED = pa.table(
    {
        "id": pa.array([1, 2], pa.int32()),
        "big": [2**62, None],
        "text": ["é\n", None],
        "bytes": [b"\0\xff", None],
        "flag": [True, None],
        "single": pa.array([1.5, None], pa.float32()),
        "double": [0.1, None],
        "money": pa.array([Decimal("1.10"), None], pa.decimal128(9, 2)),
        "day": [date(2026, 3, 1), None],
        "local": [NOON, None],
        "instant": [NOON.replace(tzinfo=UTC), None],
        "list": [[1, None], None],
        "rows": [[{"x": 1}, None], []],  # PyIceberg reads a null in this place as [].
        "struct": [{"a": "b", "c": [1.0]}, None],
        "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int64())),
    }
)


def rows(ids, day="a", value=0):
    return [{"id": id, "day": day, "value": value} for id in ids]


def ordered(rows):
    return sorted(rows, key=lambda row: repr(sorted(row.items())))


@dataclass
class Lake:
    folder: Path
    bucket: Bucket | None = None

    @property
    def root(self):
        return f"{self.bucket.url}/{self.folder.name}" if self.bucket else f"{self.folder}/lake"

    @property
    def options(self):
        return self.bucket.options if self.bucket else None

    def job(self, rows, mode="error", splits=2, **options):
        return self.write(mr.from_items(rows, splits=splits), mode, **options)

    def run(self, rows, mode="error", job_id=None, **options):
        return self.job(rows, mode, **options).run(local=True, job_id=job_id)

    def rows(self):
        """As the format's own library reads them."""
        return ordered(self.arrow().to_pylist())

    def collect(self, *version, **options):
        return ordered(self.read(*version, **options).collect(local=True))

    def stored(self):
        return sorted(filesystem_at(self.root, self.options).files())

    def staged(self):
        uploads = self.bucket.pending_uploads() if self.bucket else []
        return uploads + [name for name in self.stored() if "_mr_dag/" in name]


class Delta(Lake):
    format = "delta"

    @property
    def native(self):
        return self.bucket and {
            "aws_access_key_id": "dummy-key",
            "aws_secret_access_key": "dummy-secret",
            "aws_endpoint_url": self.bucket.endpoint,
            "aws_region": "us-east-1",
            "aws_allow_http": "true",
        }

    def table(self):
        return deltalake.DeltaTable(self.root, storage_options=self.native)

    def write(self, dataset, mode="error", **options):
        return dataset.write_delta(self.root, mode, storage_options=self.options, **options)

    def read(self, *version, **options):
        return mr.read_delta(self.root, *version, storage_options=self.options, **options)

    def arrow(self):
        return self.table().to_pyarrow_dataset().to_table()

    def polars(self):
        return polars.scan_delta(self.root)

    def version(self):
        return self.table().version()

    def commits(self):
        return self.version() + 1

    def create(self, data, partition_by=(), **options):
        deltalake.write_deltalake(
            self.root, data, partition_by=list(partition_by), storage_options=self.native, **options
        )

    def append(self, data):
        deltalake.write_deltalake(self.root, data, mode="append", storage_options=self.native)

    def delete(self, predicate):
        self.table().delete(predicate)

    def add_column(self, name):
        self.table().alter.add_columns([deltalake.Field(name, "string")])


@dataclass
class Iceberg(Lake):
    format = "iceberg"

    def __post_init__(self):
        self.catalog().create_namespace("db")

    @property
    def properties(self):
        return {"name": "own", "uri": f"sqlite:///{self.folder}/catalog.db", "warehouse": self.root}

    @property
    def native(self):
        if not self.bucket:
            return {}
        return {
            "s3.access-key-id": "dummy-key",
            "s3.secret-access-key": "dummy-secret",
            "s3.endpoint": self.bucket.endpoint,
            "s3.region": "us-east-1",
        }

    def catalog(self):
        return load_catalog(**self.properties, **self.native)

    def table(self):
        return self.catalog().load_table("db.t")

    def write(self, dataset, mode="error", **options):
        options |= {"catalog": self.properties, "storage_options": self.options}
        return dataset.write_iceberg("db.t", mode, **options)

    def read(self, *version, **options):
        options |= {"catalog": self.properties, "storage_options": self.options}
        return mr.read_iceberg("db.t", *version, **options)

    def arrow(self):
        return self.table().scan().to_arrow()

    def polars(self):
        return polars.scan_iceberg(self.table())

    def version(self):
        return self.table().current_snapshot().snapshot_id

    def commits(self):
        return len(self.table().snapshots())

    def create(self, data, partition_by=(), **options):
        table = self.catalog().create_table("db.t", data.schema, **options)
        for field in partition_by:
            with table.update_spec() as spec:
                spec.add_identity(field) if isinstance(field, str) else spec.add_field(*field)
        if len(data):
            table.append(data)

    def append(self, data):
        self.table().append(data)

    def delete(self, predicate):
        self.table().delete(predicate)

    def add_column(self, name):
        with self.table().update_schema() as update:
            update.union_by_name(pa.schema([(name, pa.string())]))
