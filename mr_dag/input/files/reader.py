"""What the readers of files share: listing, cutting and opening."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, ClassVar, Self

from mr_dag.input.base import Block, Reader, Reading
from mr_dag.input.blocks import Measured, coalesce
from mr_dag.input.files.appends import with_digests
from mr_dag.input.files.binary import refuse_packed
from mr_dag.input.files.hdfs_locations import locate
from mr_dag.input.files.input_file import InputFile, LocalFile, WorkerFile
from mr_dag.input.files.record_order import iter_blocks_in_record_order
from mr_dag.input.files.splitting import plan_splits, stable_splits
from mr_dag.input.limits import block_size
from mr_dag.protocol.planning import ClusterInfo, Split
from mr_dag.protocol.rewriting import PathSet, Rewriter
from mr_dag.storage.compression import codec_of
from mr_dag.storage.filesystems import ahead, concurrency, connect
from mr_dag.storage.paths import File, OnWorkers, Origin, Piece, redacted

#: Each archive holds a file descriptor.
_MAX_OPEN_FILESYSTEMS = 64


@dataclass(frozen=True, kw_only=True)
class FileReader(Reader):
    #: The name of the public function that builds it.
    call: ClassVar[str]
    #: It takes any file's bytes, so it does not refuse an archive.
    binary: ClassVar[bool] = False

    paths: tuple[str | OnWorkers, ...] = field(repr=False)
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    split_size: int | None = None
    allow_empty: bool = False
    keyed: bool = False
    compression: str | None = "infer"
    stable_splits: bool = False

    @abstractmethod
    def read_piece(
        self, handle: InputFile, piece: Piece, reading: Reading, columnar: bool
    ) -> Iterator[Measured]:
        """The records whose first byte is in ``piece``."""

    def can_cut(self, file: File) -> bool:
        return not file.compression

    def can_grow(self, file: File) -> bool:
        """Whether the records before a file's planned end mean the same once it is appended to."""
        return False

    def block_size(self, columnar: bool) -> int:
        return block_size(columnar)

    def describe(self) -> str:
        shown = [redacted(str(path)) for path in self.paths[:3]]
        if len(self.paths) > 3:
            shown.append(f"and {len(self.paths) - 3} more")
        return f"{self.call}({', '.join(shown)})"

    def rewritten(self, rewriter: Rewriter) -> Self:
        shared = tuple(path for path in self.paths if isinstance(path, str))
        new = PathSet("input", shared, self.storage_options)
        if shared:
            new = rewriter.paths(new)
        in_turn = iter(new.paths)
        paths = tuple(
            replace(path, pattern=rewriter.paths(PathSet("input", (path.pattern,))).paths[0])
            if isinstance(path, OnWorkers)
            else next(in_turn)
            for path in self.paths
        )
        return replace(self, paths=paths, storage_options=new.storage_options)

    def plan(self, cluster: ClusterInfo) -> list[Split]:
        files = self.list_files(cluster)
        return self.cut(files, cluster, **self.settle(files))

    def settle(self, files: Sequence[File]) -> dict[str, Any]:
        """The fields that depend on all the files, such as the order of columns."""
        return {}

    def list_files(self, cluster: ClusterInfo) -> list[File]:
        from mr_dag.input.files.listing import list_files

        files = list_files(self.paths, self.storage_options, self.allow_empty, cluster)
        if not self.binary:
            for file in files:
                refuse_packed(file.name)
        files = [file._replace(compression=codec_of(file.name, self.compression)) for file in files]
        return with_digests(files, self.can_grow, self.filesystem)

    def cut(self, files: Sequence[File], cluster: ClusterInfo, **found: Any) -> list[Split]:
        """``found`` holds the fields that planning has settled, for the reader in each task."""
        regions = locate(files, self.filesystem, self.can_cut)
        splits = plan_splits(regions, self.can_cut, cluster.slots, self.split_size)
        if self.stable_splits:
            stable = stable_splits(regions, self.can_cut, self.split_size)
            splits = [replace(split, share=len(splits) / len(stable)) for split in stable]
        return [replace(split, data=(found, split.data)) for split in splits]

    def stable(self) -> Reader:
        return replace(self, stable_splits=True)

    def options(self) -> object:
        return replace(self, paths=(), split_size=None, allow_empty=False)

    def identity(self, split: Split) -> object:
        found, pieces = split.data
        versions = [self.version_of(piece.file) for piece in pieces]
        if None in versions:
            return None
        ranges = [(file.name, file.size, file.compression, *range) for file, *range in pieces]
        # These two describe the whole input, for the planner.
        settled = {name: found[name] for name in found if name not in ("planned", "mark")}
        return settled, ranges, versions

    def version_of(self, file: File) -> object:
        if file.origin is None and not file.replica_hosts:
            # A file's other time can be set, as tar and cp -p do.
            with suppress(OSError):
                return file.version, os.stat(file.path).st_ctime_ns
        return file.version

    def files(self, splits: Sequence[Split]) -> list[str]:
        found = (piece.file for split in splits for piece in split.data[1])
        return list(dict.fromkeys(file.path if file.replica_hosts else file.name for file in found))

    def get_version(self, splits: Sequence[Split]) -> object:
        # The version of a worker-local file depends on which hosts were asked.
        files = (piece.file for split in splits for piece in split.data[1])
        return [(f.path, f.size, None if f.replica_hosts else f.version) for f in files]

    def blocks(self, split: Split, reading: Reading, columnar: bool) -> Iterator[Block]:
        found, pieces = split.data
        read_piece = replace(self, **found).read_piece

        wants_arrow = columnar and not self.keyed

        def iter_blocks() -> Iterator[Measured]:
            files = [piece.file for piece in pieces]
            opened = self.map_files(lambda handle: handle.prefetched(), files, reading)
            for piece, handle in zip(pieces, opened, strict=True):
                with handle:
                    if reading.stops_early:
                        read = partial(read_piece, handle, piece, columnar=wants_arrow)
                        yield from iter_blocks_in_record_order(read, reading)
                    else:
                        yield from read_piece(handle, piece, reading, wants_arrow)

        # With a minimum size of 0, no block waits for a later one that may raise.
        return coalesce(iter_blocks(), 0 if reading.stops_early else self.block_size(columnar))

    def map_files[T](
        self,
        action: Callable[[InputFile], T],
        files: Sequence[File],
        reading: Reading | None = None,
    ) -> Iterator[T]:
        """``action`` of each file in order. For remote files, several calls run ahead at once."""
        # fsspec does not keep an archive's file system, and each new one reads its index.
        filesystem = lru_cache(_MAX_OPEN_FILESYSTEMS)(self.filesystem)
        origins = {file.origin for file in files} - {None}
        has_archives = any(isinstance(origin, str) for origin in origins)
        depth = 0 if has_archives else concurrency(*map(filesystem, origins))
        return ahead(action, (self.open(file, filesystem, reading) for file in files), depth)

    def open(
        self, file: File, filesystem: Callable[[Origin], Any], reading: Reading | None = None
    ) -> InputFile:
        """``reading`` is needed for a worker-local file only."""
        if file.replica_hosts:
            assert reading is not None
            return WorkerFile(file, reading)
        if file.origin is None:
            return LocalFile(file)
        from mr_dag.input.files.remote import RemoteFile

        return RemoteFile(file, filesystem(file.origin))

    def filesystem(self, origin: Origin) -> Any:
        url = origin if isinstance(origin, str) else str(self.paths[origin])
        return connect(url, self.storage_options)[0]
