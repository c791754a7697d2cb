"""Lines of text: a string as it is, and a tuple's or dict's values with tabs between."""

import codecs
import reprlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mr_dag.errors import OutputError
from mr_dag.output.formats.base import EncodedChunk, Encoder, Format
from mr_dag.output.formats.rows import printed
from mr_dag.records.snapshot import ATOMS

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class TextFormat(Format):
    encoding: str = "utf-8"

    name = "text"

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except LookupError as error:
            raise OutputError(f"write_text: {error}") from None

    def encoder(self, partition_by: tuple[str, ...]) -> Encoder:
        return _TextEncoder(self.encoding)


class _TextEncoder(Encoder):
    plain = str

    def __init__(self, encoding: str) -> None:
        self._encoding = codecs.lookup(encoding).name
        self._encode = codecs.getincrementalencoder(encoding)().encode
        # An encoding with a byte order mark gives it on the first call alone.
        self.header = self._encode("")

    def capture(self, record: Any) -> str:
        if type(record) is tuple and len(record) == 2:
            key, value = record
            if type(key) is str and type(value) in (int, str, float):
                return f"{key}\t{value}"
        if isinstance(record, dict):
            record = record.values()
        elif not isinstance(record, tuple):
            return self._field(record)
        return "\t".join([value if type(value) is str else self._field(value) for value in record])

    def _field(self, value: Any) -> str:
        if not isinstance(value, bytes | bytearray):
            return str(value) if type(value) in ATOMS else printed(value)
        try:
            return value.decode(self._encoding)
        except UnicodeDecodeError:
            raise OutputError(
                f"{reprlib.repr(value)} is not {self._encoding} text; use write_records for bytes"
            ) from None

    def encode(self, captured: list[str]) -> EncodedChunk:
        text = "\n".join([*captured, ""])
        if text.count("\n") != len(captured) or "\r" in text:
            broken = next(line for line in captured if "\n" in line or "\r" in line)
            raise OutputError(
                f"the record {reprlib.repr(broken)} holds a line break, so it would be read back "
                "as two; strip it, or use write_jsonl"
            )
        try:
            data = self._encode(text, True)
        except UnicodeEncodeError as error:
            line = captured[text.count("\n", 0, error.start)]
            raise OutputError(
                f"the record {reprlib.repr(line)} holds {text[error.start]!r}, "
                f"which {self._encoding} cannot encode"
            ) from None
        return EncodedChunk(data, len(data))

    def encode_column(self, column: pa.Array) -> EncodedChunk:
        import pyarrow as pa

        from mr_dag.output.formats import buffers

        if self._encoding == "utf-8":
            try:
                text = column.cast(pa.large_string()) if buffers.is_binary(column.type) else column
            except pa.ArrowInvalid:
                return super().encode_column(column)  # It names the record at fault.
            data = buffers.delimited(text, "\t")
            if data and buffers.count(data, "\n") == len(column) and not buffers.count(data, "\r"):
                return EncodedChunk(data, len(data))
        return super().encode_column(column)
