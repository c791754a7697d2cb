"""Open an Avro container file: its schema, and the records of the blocks in a range of bytes."""

import zlib
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any, BinaryIO, NamedTuple, cast

import fastavro

from mr_dag.errors import InputError
from mr_dag.input.files.binary import damaged
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.files.seekable import PagedFile
from mr_dag.input.formats.avro.rebase import install_rebase
from mr_dag.input.formats.avro.schema import columns_of
from mr_dag.input.formats.spark_calendar import RebaseError, SparkCalendar
from mr_dag.input.limits import KB, LONGEST_RECORD, MB

_MAGIC = b"Obj\x01"
#: The length of the marker that ends the header and each block.
_SYNC = 16
_CRC = 4
_MOST_RECORDS = 8192


class Run(NamedTuple):
    """Some records of the block at ``offset``, from its record ``first`` on."""

    records: list[Any]
    offset: int
    first: int
    #: The stored bytes that they stand for, and their bytes once decompressed.
    size: int
    content: int


class _Source(PagedFile):
    def read(self, size: int = -1) -> bytes:
        if size > LONGEST_RECORD:  # A damaged length would bring in the rest of the file.
            raise ValueError(f"a block is longer than the limit of {LONGEST_RECORD // MB} MB")
        return super().read(size)


class AvroFile:
    def __init__(self, handle: InputFile) -> None:
        self._handle = handle
        self._source = _Source(handle)
        with self._read_errors():
            if self._read(0, len(_MAGIC)) != _MAGIC:
                raise ValueError("it does not begin as a container file does")
            self._source.seek(0)
            self._blocks = fastavro.block_reader(cast(BinaryIO, self._source))
            self._first = self._source.tell()
            self._sync = self._read(self._first - _SYNC, _SYNC)
            self.schema = columns_of(self._blocks.writer_schema)

    def runs(
        self, start: int, end: int, size: int, columns: Collection[str] | None
    ) -> Iterator[Run]:
        """The blocks that start in the range, in runs of about ``size`` bytes.

        Call it once. Fields outside ``columns`` are present, but may not be converted.
        """
        with self._read_errors():
            if calendar := SparkCalendar.from_metadata(self._blocks.metadata):
                install_rebase(self._blocks.writer_schema, calendar, columns)
            offset, end = self._block_from(start, end), min(end, self._handle.file.size)
            while offset < end:
                self._source.forget(offset)
                self._source.seek(offset)
                if (block := next(self._blocks, None)) is None:
                    raise ValueError(f"it ends inside the block at byte {offset}")
                yield from self._runs_of(block, offset, size)
                offset += block.size

    def _block_from(self, start: int, end: int) -> int:
        """Where the first block starts from ``start`` on, or else ``end``."""
        if start <= self._first:
            return self._first
        for at in range(start - _SYNC, end - _SYNC, 64 * KB):
            self._source.forget(at)
            if (found := self._read(at, 64 * KB + _SYNC).find(self._sync)) >= 0:
                return at + found + _SYNC
        return end

    def _runs_of(self, block: Any, offset: int, size: int) -> Iterator[Run]:
        """fastavro checks neither Snappy's checksum, nor that the records fill their block."""
        content, count = block.bytes_.getvalue(), block.num_records
        if block.codec == "snappy":
            stored = self._read(offset + block.size - _SYNC - _CRC, _CRC)
            if zlib.crc32(content) != int.from_bytes(stored):
                raise ValueError(f"the block at byte {offset} does not match its checksum")
        records = iter(block)
        step = max(1, min(_MOST_RECORDS, count * size // max(1, len(content))))
        for first in range(0, count, step):
            before = block.bytes_.tell()
            taken = list(islice(records, step))
            size_of_run = block.size * len(taken) // count
            yield Run(taken, offset, first, size_of_run, block.bytes_.tell() - before)
        if block.bytes_.tell() != len(content):
            raise ValueError(f"the block at byte {offset} holds more than its {count} records")

    def _read(self, start: int, length: int) -> bytes:
        self._source.seek(start)
        return self._source.read(length)

    def _read_errors(self) -> AbstractContextManager[None]:
        # fastavro and each codec have classes of their own.
        return self._source.read_errors((Exception,), self._explained)

    def _explained(self, error: Exception) -> Exception:
        if isinstance(error, RebaseError):
            return InputError(f"{self._handle.file.name}: {error}")
        if isinstance(error, OverflowError | ValueError) and _is_of_a_date(str(error)):
            return InputError(
                f"{self._handle.file.name} is corrupt, or holds a date or time outside "
                f"Python's years 1 to 9999: {error}"
            )
        return damaged(self._handle, "Avro", error)


def _is_of_a_date(message: str) -> bool:
    return message.startswith(("year ", "date value", "days=", "ordinal "))
