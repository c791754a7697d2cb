"""Binary records, end to end."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from mr_dag.errors import OutputError
from mr_dag.output.formats.base import EncodedChunk, Encoder, Format
from mr_dag.records import compute as pc
from mr_dag.records.display import format_record

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class RecordsFormat(Format):
    name = "records"

    def encoder(self, partition_by: tuple[str, ...]) -> Encoder:
        return _RecordsEncoder()


class RecordsLayout(Struct, frozen=True, tag="records"):
    """No file is ever rewritten for it, since two sizes do not merge."""

    size: int

    def written(self) -> RecordsLayout:
        return self

    def merge(self, other: RecordsLayout) -> RecordsLayout:
        if self != other:
            small, large = sorted((self.size, other.size))
            raise OutputError(
                f"write_records got records of {small} and {large} bytes; "
                "nothing parts them in the file, so they must have one size"
            )
        return self

    extend = merge


class _RecordsEncoder(Encoder):
    plain = bytes

    def __init__(self) -> None:
        self._layout: RecordsLayout | None = None

    def capture(self, record: Any) -> bytes:
        # A (key, value) pair is written end to end, and map_batches gives rows of one column.
        if isinstance(record, dict):
            record = tuple(record.values())
        try:
            return b"".join(record if isinstance(record, tuple) else (record,))
        except TypeError:
            raise OutputError(
                f"write_records takes bytes or tuples of bytes, not {format_record(record):.80}"
            ) from None

    def encode(self, captured: list[bytes]) -> EncodedChunk:
        self._check(set(map(len, captured)))
        data = b"".join(captured)
        return EncodedChunk(data, len(data))

    def encode_column(self, column: pa.Array) -> EncodedChunk:
        import pyarrow as pa

        from mr_dag.output.formats import buffers

        if pa.types.is_struct(column.type) and column.type.num_fields == 1:
            (column,) = column.flatten()
        if column.null_count or not buffers.is_binary(column.type):
            return super().encode_column(column)
        if pa.types.is_fixed_size_binary(column.type):
            self._check({column.type.byte_width})
        else:
            column = column.cast(pa.large_binary())
            self._check(set(pc.min_max(pc.binary_length(column)).as_py().values()))
        data = buffers.contents(column)
        return EncodedChunk(data, len(data))

    def _check(self, sizes: set[int]) -> None:
        for size in sorted(sizes):
            self._layout = RecordsLayout(size).merge(self._layout or RecordsLayout(size))

    def layout(self, compression: str | None) -> RecordsLayout | None:
        return self._layout
