"""What every output format gives to the writer of a folder."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, NamedTuple

from mr_dag.output.formats import compression as codecs
from mr_dag.output.formats.rows import as_row

if TYPE_CHECKING:
    import pyarrow as pa

    from mr_dag.output.formats.part_schemas import Layout

#: The endings of each format's files. Ours is the first.
ENDINGS = {
    "parquet": ("parquet", "parq", "pq"),
    "csv": ("csv", "tsv"),
    "jsonl": ("jsonl", "json", "ndjson"),
    "text": ("txt", "tsv", "csv", "log"),
    "records": ("bin",),
}


class SourceColumns(NamedTuple):
    """The columns of the source that a sink's records stem from."""

    schema: pa.Schema
    #: The records are the source's own rows: steps have only dropped or ordered them.
    unchanged: bool


class EncodedChunk(NamedTuple):
    """Encoded records that wait for their file."""

    data: Any
    #: The memory that they take.
    size: int


class PartFile(ABC):
    """One file being filled. It leaves open the file object that it was given."""

    @abstractmethod
    def write(self, data: Any) -> None:
        """Append the data of a chunk."""

    @abstractmethod
    def close(self) -> Layout | None:
        """Finish, and return the file's ``Encoder.layout``."""

    @abstractmethod
    def discard(self) -> None: ...


class StreamFile(PartFile):
    """A file that is its chunks end to end, after the encoder's header."""

    def __init__(self, encoder: Encoder, file: BinaryIO, compression: str | None) -> None:
        self._encoder = encoder
        self._compression = compression
        self._stream = codecs.compressing(file, compression)
        self._stream.write(encoder.header)

    def write(self, data: Any) -> None:
        self._stream.write(data)

    def close(self) -> Layout | None:
        self._stream.close()
        return self._encoder.layout(self._compression)

    def discard(self) -> None:
        self._stream.close()


class Encoder(ABC):
    """Encodes one attempt's records, for one file or for several."""

    #: As ``PartWriter.plain``.
    plain: type | None = None
    #: How many bytes of chunks are collected before they are written to a file.
    buffer_bytes = 0
    #: Other programs can read a file that has no records.
    blank_is_valid = True
    #: The first bytes of a ``StreamFile``.
    header = b""

    def expect(self, source: SourceColumns) -> None:  # noqa: B027
        """As ``PartWriter.expect``."""

    def expect_table(self, table: Layout, stays: bool) -> None:  # noqa: B027
        """The records are for a table with these columns. ``stays``: some of its files will."""

    def note_folder(self, column: str, kind: str) -> None:  # noqa: B027
        """A ``partition_by`` column has had a value of this type, as ``hive.type_name`` has it."""

    @abstractmethod
    def capture(self, record: Any) -> Any:
        """As ``PartWriter.capture``."""

    @abstractmethod
    def encode(self, captured: list[Any]) -> EncodedChunk: ...

    def encode_column(self, column: pa.Array) -> EncodedChunk:
        return self.encode([self.capture(record) for record in column.to_pylist()])

    def join(self, chunks: list[Any]) -> list[Any]:
        """The data of neighbouring chunks, in the pieces in which it is best written."""
        return chunks

    def layout(self, compression: str | None) -> Layout | None:
        """The columns of the records so far, if all parts must agree on them."""
        return None

    def open(self, file: BinaryIO, compression: str | None) -> PartFile:
        return StreamFile(self, file, compression)


class Format(ABC):
    """A file format. Subclasses are frozen dataclasses that import nothing heavy until used."""

    #: As in ``write_<name>``.
    name: ClassVar[str]

    def ending(self, compression: str | None) -> str:
        """The end of a part's name. Raises ``OutputError`` for an unknown compression."""
        return f".{ENDINGS[self.name][0]}{codecs.ending(compression)}"

    def row(self, record: Any) -> dict[str, Any]:
        """The record's values by column name."""
        return as_row(record, None)

    @abstractmethod
    def encoder(self, partition_by: tuple[str, ...]) -> Encoder: ...
