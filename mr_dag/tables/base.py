"""What a table format gives to the reader and the committer, which are the same for all."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from mr_dag.errors import Error, InputError, OutputError
from mr_dag.storage.paths import redacted

if TYPE_CHECKING:
    import pyarrow as pa

    from mr_dag.input.formats.parquet.filters import Alternatives
    from mr_dag.protocol.rewriting import Rewriter


#: The name of a data file that mr_dag wrote.
OWN_FILE = re.compile(r"(^|/)part-\d+-[0-9a-f]{16}-[0-9a-f]+(_\d+)?\.parquet\Z")


class Unsupported(Exception):
    """The table uses a feature that mr_dag cannot honour. The message names it."""


class PartitionField(NamedTuple):
    #: As in the name of a folder.
    name: str
    source: str
    #: The type of the partition's values.
    type: pa.DataType
    #: As Iceberg spells it, such as ``day`` or ``bucket[16]``.
    transform: str = "identity"


class Definition(NamedTuple):
    """A table's columns and partitioning. The fields' metadata says how files store them."""

    schema: pa.Schema
    partitioning: tuple[PartitionField, ...]


class DataFile(NamedTuple):
    url: str
    size: int
    #: The value of each partition field; ``None`` if it was written under another partitioning.
    partition: tuple[Any, ...] | None = ()
    #: The columns whose one value the log gives, since the file may not hold them.
    constants: tuple[tuple[str, Any], ...] = ()
    #: A deletion vector: a bit for each row, compressed.
    deleted: bytes = b""
    #: The URL and size of each file that lists deleted rows by their positions.
    delete_files: tuple[tuple[str, int], ...] = ()


class NewFile(NamedTuple):
    #: Its path below ``Snapshot.folder``.
    name: str
    size: int
    partition: tuple[Any, ...]
    footer: Any


class JobRecord(NamedTuple):
    """What a table remembers of the last commit under one job id. Delta stores only numbers."""

    epoch: int
    #: A hash of the id under which it was submitted.
    job: int
    #: A hash of its id and fingerprint, which is also in the names of its files. The last bit is
    #: flipped by a commit that replaces one with the same fingerprint and other side files.
    tag: int
    #: How many files it appended; 0 in the other modes.
    appended: int


class Commit(NamedTuple):
    """One transaction."""

    #: A hash of the job id.
    key: str
    record: JobRecord
    #: The job's id, counters and so on, as JSON, for the table's history.
    details: str
    definition: Definition
    added: Sequence[NewFile]
    removed: Sequence[DataFile]


@dataclass(kw_only=True)
class Snapshot(ABC):
    """One version of a table. If there is no table yet, it has no ``definition``."""

    #: The same table, named so that any process can load it.
    table: Table
    #: The folder of new data files, as an absolute path or URL.
    folder: str
    #: fsspec's options for the table's files.
    storage_options: Mapping[str, Any] | None = field(repr=False)
    definition: Definition | None = None
    #: Tells the table from an earlier one of the same name.
    uuid: str = ""
    #: ``None`` before the first commit.
    version: int | None = None

    @abstractmethod
    def files(self, filters: Alternatives | None = None) -> list[DataFile]:
        """The live files in a fixed order, less some that hold no row for bound ``filters``."""

    @abstractmethod
    def check_writable(self, mode: str) -> None:
        """Raise ``Unsupported`` if writing would break a rule of the table."""

    @abstractmethod
    def record(self, key: str) -> JobRecord | None: ...

    @abstractmethod
    def history(self) -> Iterator[str]:
        """``Commit.details`` of the commits that the table still lists, newest first."""

    @abstractmethod
    def commit(self, commit: Commit) -> bool:
        """Make the next version, or the table. False if another writer has made it first."""


class Table(ABC):
    """Names a table. Subclasses are frozen dataclasses, and building one does no I/O."""

    #: As in ``read_<format>``.
    format: ClassVar[str]
    #: Data files hold the columns that the table is partitioned by.
    stores_partition_columns: ClassVar[bool]
    #: Data files and the schema number their fields.
    numbers_fields: ClassVar[bool]

    @abstractmethod
    def describe(self) -> str:
        """Its name or path, without credentials."""

    @abstractmethod
    def location(self) -> str:
        """As ``Destination.location``."""

    def catalog_files(self) -> list[str]:
        """The local files outside the table's folder that a commit changes."""
        return []

    @abstractmethod
    def rewritten(self, rewriter: Rewriter, role: Literal["input", "output"]) -> Self: ...

    @abstractmethod
    def load(self, version: int | None = None) -> Snapshot | None:
        """The latest version or the given one; ``None`` if there is no such table."""

    @abstractmethod
    def unborn(self, folder: str | None = None) -> Snapshot:
        """The snapshot whose commit creates the table. ``folder`` is that of an earlier answer."""

    @abstractmethod
    def column_type(self, kind: pa.DataType) -> pa.DataType | None:
        """The format's type for values of a type that is not nested, if it has one."""

    def partition_value(self, value: pa.Scalar) -> Any:
        """As ``DataFile.partition`` holds it."""
        return value.as_py()

    def latest(self, folder: str | None = None) -> Snapshot:
        return self.load() or self.unborn(folder)


@contextmanager
def reported(kind: type[Exception], verb: str, table: Table) -> Iterator[None]:
    """Raise ``kind`` for the errors of a table's library, catalog and storage."""
    try:
        yield
    except Error, MemoryError:
        raise
    except Unsupported as error:
        refusal = InputError if verb == "read" else OutputError
        raise refusal(f"mr_dag cannot {verb} {table.describe()}: it uses {error}") from None
    except Exception as error:
        why = f"{type(error).__name__}: {error}"
        raise kind(redacted(f"cannot {verb} {table.describe()}: {why}")) from None
