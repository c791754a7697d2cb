"""Read records of a fixed size."""

from collections.abc import Iterator
from dataclasses import dataclass

from mr_dag.input.base import ListBlock, Position, Reading
from mr_dag.input.blocks import ArrowBlock, FileBlock, Measured
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.files.reader import FileReader
from mr_dag.input.items import Numbered
from mr_dag.input.limits import block_size
from mr_dag.storage.paths import File, Piece


@dataclass(frozen=True, kw_only=True)
class RecordsReader(FileReader):
    call = "read_records"
    binary = True

    size: int

    def can_grow(self, file: File) -> bool:
        return self.can_cut(file)

    def read_piece(
        self, handle: InputFile, piece: Piece, reading: Reading, columnar: bool
    ) -> Iterator[Measured]:
        file, size = piece.file, self.size
        step = max(1, block_size(columnar) // size) * size
        offset, end = (min(file.size, -(-edge // size) * size) for edge in (piece.start, piece.end))
        parts = handle.content(step) if file.compression else handle.counted(offset, end, step)
        rest = b""
        counted = 0
        for part, used in parts:
            data = rest + part
            whole = len(data) - len(data) % size
            data, rest = data[:whole], data[whole:]
            yield self._block(data, file.name, offset, used - counted, columnar), whole
            offset += whole
            counted = used
        if rest and not handle.appended:
            reason = f"the file ends with {len(rest)} bytes, less than a record of {size}"
            reading.bad_record(Position(file.name, f"byte {offset}"), rest, reason)

    def _block(self, data: bytes, name: str, offset: int, used: int, columnar: bool) -> FileBlock:
        import numpy as np

        size = self.size
        locate = Numbered(name, "byte", offset, size)
        if columnar:
            import pyarrow as pa

            offsets = pa.py_buffer(np.arange(0, len(data) + 1, size, dtype=np.int32))
            buffers = [None, offsets, pa.py_buffer(data)]
            column = pa.Array.from_buffers(pa.binary(), len(data) // size, buffers)
            batch = pa.RecordBatch.from_arrays([column], ["record"])
            return ArrowBlock(batch, locate, used, bare=True)
        records = np.frombuffer(data, f"V{size}").tolist()
        if self.keyed:
            records = [((name, offset + n * size), record) for n, record in enumerate(records)]
        return ListBlock(records, locate, used)
