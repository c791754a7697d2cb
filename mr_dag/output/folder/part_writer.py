"""Write one attempt's records into staged files, one for each ``partition_by`` folder."""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import pyarrow as pa

from mr_dag.output.base import PartWriter
from mr_dag.output.filesystems.base import OutputFileSystem
from mr_dag.output.folder import part_copies
from mr_dag.output.folder.destination import Folder
from mr_dag.output.folder.metadata import Move
from mr_dag.output.folder.partition_folders import PartitionFolders
from mr_dag.output.formats.base import EncodedChunk, PartFile, SourceColumns
from mr_dag.output.formats.compression import borrowed
from mr_dag.output.formats.part_schemas import Layout
from mr_dag.records.row_sizes import bounded
from mr_dag.storage.hive import agreed_types

#: The bytes that wait, over all partition folders, before the fullest are written.
MAX_WAITING = 32 << 20
#: Past this, the file that was written longest ago is finished, and its folder gets another.
MAX_OPEN = 64
#: Arrow data is encoded this many bytes at a time, since that may copy it several times over.
MAX_ENCODED = 16 << 20
_CHUNK_OVERHEAD = 1024


class Part(msgspec.Struct, array_like=True):
    """What an attempt has staged."""

    #: Each file, with the index of its layout.
    files: list[tuple[Move, int]]
    layouts: list[Layout | None]
    #: Its one file has no records, and is published only if no part has any.
    blank: bool = False
    #: Each ``partition_by`` column with each type that its values have had.
    partition_types: list[tuple[str, str]] = []
    #: The bytes that it has for each partition folder.
    sizes: dict[str, int] = {}


def partition_types(parts: list[Part]) -> dict[str, str]:
    """The type of each ``partition_by`` column whose values all have one."""
    return agreed_types(pair for part in parts for pair in part.partition_types)


def files_to_publish(parts: list[Part]) -> list[tuple[Move, Layout | None]]:
    """Each file with its layout. Blank parts are left out, but for one if there are no others."""
    useful = [part for part in parts if not part.blank] or parts[:1]
    return [(move, part.layouts[index]) for part in useful for move, index in part.files]


class _Open(NamedTuple):
    move: Move
    spool: BinaryIO
    file: PartFile


@dataclass
class _Waiting:
    chunks: list[Any] = field(default_factory=list)
    size: int = 0


class FolderWriter(PartWriter):
    def __init__(
        self,
        folder: Folder,
        fs: OutputFileSystem,
        staged: str,
        final: str,
        check: Callable[[], None],
        table: Layout | None = None,
    ) -> None:
        self._folder = folder
        self._by = folder.columns
        #: The folder of each string, if there is one ``partition_by`` column.
        self._known: dict[str, str] = {}
        self._fs = fs
        self._staged = staged
        self._final = final
        self._check_claim = check
        self._table = table
        self._copy: Path | None = None
        self._encoder = folder.format.encoder(self._by)
        if table:
            self._encoder.expect_table(table, stays=folder.appends)
        self._folders = PartitionFolders(self._by, self._note_folder)
        self._limit = MAX_WAITING if self._by else self._encoder.buffer_bytes
        self._waiting: dict[str, _Waiting] = defaultdict(_Waiting)
        self._size = 0
        self._open: dict[str, _Open] = {}
        self._begun: dict[str, int] = defaultdict(int)
        self._moves: list[Move] = []
        keeps_blank = self._encoder.blank_is_valid and not folder.target_file_size
        self._part = Part([], [], blank=not self._by and not keeps_blank)
        if not self._by or self._encoder.plain is dict:  # A dict still shows its folder later.
            self.plain, self.checks_plain = self._encoder.plain, bool(self._by)
        if not self._by:
            # This is called for each record, so it gets no frame of its own.
            self.capture = self._encoder.capture  # type: ignore[method-assign]
        if not self._by and not folder.appends:
            self._waiting[""] = _Waiting()  # A part with no records is a file too.

    def expect(self, source: SourceColumns) -> None:
        self._encoder.expect(source)

    def _note_folder(self, column: str, kind: str) -> None:
        if (column, kind) not in self._part.partition_types:
            self._encoder.note_folder(column, kind)
            self._part.partition_types.append((column, kind))

    def capture(self, record: Any) -> Any:
        row = record if type(record) is dict else self._folder.format.row(record)
        folder = self._folder_of(row)
        captured = self._encoder.capture(record)
        if type(captured) is dict:
            return captured
        # A tuple within a tuple would take several times as long to measure.
        return (*captured, folder) if type(captured) is tuple else [captured, folder]

    def _folder_of(self, row: dict[str, Any]) -> str:
        value = row.get(self._by[0])
        folder = self._known.get(value) if type(value) is str else None
        if folder is None:
            folder = self._folders.of(row)
            if type(value) is str and len(self._by) == 1:
                self._known[value] = folder
        return folder

    def write(self, captured: list[Any]) -> None:
        if self._by:
            groups: dict[str, list[Any]] = defaultdict(list)
            for each in captured:
                if type(each) is dict:
                    groups[self._folder_of(each)].append(each)
                else:
                    groups[each[-1]].append(each[:-1] if type(each) is tuple else each[0])
            for partition, records in groups.items():
                self._add(partition, self._encoder.encode(records))
        elif captured:
            self._add("", self._encoder.encode(captured))

    def write_column(self, column: pa.Array) -> None:
        for piece, _ in bounded(column, MAX_ENCODED) if len(column) else ():
            if not self._by:
                self._add("", self._encoder.encode_column(piece))
            elif pa.types.is_struct(piece.type) and not piece.null_count:
                for partition, rows in self._folders.split(piece):
                    self._add(partition, self._encoder.encode_column(rows))
            else:
                super().write_column(piece)

    def _add(self, partition: str, chunk: EncodedChunk) -> None:
        self._part.blank = False
        waiting = self._waiting[partition]
        waiting.chunks.append(chunk.data)
        waiting.size += chunk.size + _CHUNK_OVERHEAD
        self._size += chunk.size + _CHUNK_OVERHEAD
        self.bytes_written += chunk.size  # An estimate, until ``close`` knows the files' sizes.
        if self._size > self._limit:
            for fullest in sorted(self._waiting, key=lambda name: -self._waiting[name].size):
                if self._size > self._limit // 2:
                    self._flush(fullest)

    def _flush(self, partition: str) -> None:
        waiting = self._waiting.pop(partition)
        self._size -= waiting.size
        target = self._open.pop(partition, None) or self._begin(partition)
        self._open[partition] = target
        if waiting.chunks:
            for data in self._encoder.join(waiting.chunks):
                target.file.write(data)
            self._fs.wrote(target.spool)

    def _begin(self, partition: str) -> _Open:
        if len(self._open) >= MAX_OPEN:
            self._finish(next(iter(self._open)))
        folder, earlier = self._folder, self._begun[partition]
        self._begun[partition] += 1
        number = f"_{earlier:04d}" if earlier else ""
        final = f"{partition}{self._final}{number}{folder.format.ending(folder.compression)}"
        move, spool = self._spool(final)
        return _Open(move, spool, self._encoder.open(spool, folder.compression))

    def _spool(self, final: str) -> tuple[Move, BinaryIO]:
        move = Move(f"{self._staged}-{len(self._moves)}.staged", final)
        spool = self._fs.spool(move.staged)
        self._moves.append(move)
        return move, spool

    def copy_to(self, copy: Path) -> None:
        self._copy = copy
        part_copies.begin(copy, self._table)

    def restore(self, copy: Path, result: bytes) -> bytes | None:
        if not part_copies.is_for(copy, self._table):
            return None
        self._part = msgspec.msgpack.decode(result, type=Part)
        layouts = {move.final: layout for move, layout in self._part.files}
        self._part.files, self._waiting = [], {}
        for (folder, name, ending), data in part_copies.files(copy):
            move, spool = self._spool(f"{folder}{self._final}{ending}")
            with spool:
                with borrowed(spool, "wb") as file:
                    file.writelines(data)
                move.receipt = self._fs.stage(spool, move.staged, move.final)
            self._part.files.append((move, layouts[f"{folder}{name}{ending}"]))
        return self.close()

    def _finish(self, partition: str) -> None:
        move, spool, file = self._open[partition]
        layout = file.close()
        sizes, name = self._part.sizes, partition.rstrip("/")
        sizes[name] = sizes.get(name, 0) + os.fstat(spool.fileno()).st_size
        if self._copy:
            part_copies.add(self._copy, move.final.rpartition(self._final), spool)
        move.receipt = self._fs.stage(spool, move.staged, move.final)
        del self._open[partition]
        spool.close()
        if layout not in self._part.layouts:
            self._part.layouts.append(layout)
        self._part.files.append((move, self._part.layouts.index(layout)))

    def end_file(self) -> None:
        for partition in [*self._open, *self._waiting]:
            if partition in self._waiting:
                self._flush(partition)
            if partition in self._open:
                self._finish(partition)

    def close(self) -> bytes:
        self.end_file()
        self.bytes_written = sum(self._part.sizes.values())
        self.files_written = 0 if self._part.blank else len(self._part.files)
        # If the staging folder was dropped meanwhile, only ``discard`` will remove these files.
        self._check_claim()
        self._part.files.sort(key=lambda file: file[0].final)
        return msgspec.msgpack.encode(self._part)

    def discard(self) -> None:
        # What cannot be removed now goes with the staging folder; the first error must show.
        while self._open:
            _, (_, spool, file) = self._open.popitem()
            with suppress(Exception), spool:
                file.discard()
        while self._moves:
            with suppress(Exception):
                self._fs.unstage(self._moves.pop())
