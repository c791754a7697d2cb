"""Read one version of a table as a dict a row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from mr_dag.errors import InputError
from mr_dag.input.base import Reading
from mr_dag.input.blocks import Measured
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.formats.parquet.filters import Alternatives, columns_of, without_constants
from mr_dag.input.formats.parquet.reader import ParquetReader
from mr_dag.protocol.planning import ClusterInfo, Split
from mr_dag.protocol.rewriting import Rewriter
from mr_dag.storage.paths import File, Piece
from mr_dag.tables.base import DataFile, Table, reported

if TYPE_CHECKING:
    import pyarrow as pa

    from mr_dag.tables.data_file import TableStorage


@dataclass(frozen=True, kw_only=True)
class TableReader(ParquetReader):
    table: Table
    version: int | None = None

    # Planning settles these, and ``paths`` and ``storage_options`` too.
    paths: tuple[str, ...] = ()
    table_schema: pa.Schema | None = None
    #: What the log says of the files of one split, by their paths.
    entries: Mapping[str, DataFile] = field(default_factory=dict)
    #: Names the version that is read, unless the user chose it.
    mark: str = ""

    def describe(self) -> str:
        version = "" if self.version is None else f", version {self.version}"
        return f"read_{self.table.format}({self.table.describe()}{version})"

    def rewritten(self, rewriter: Rewriter) -> Self:
        table = self.table.rewritten(rewriter, "input")
        version = rewriter.parameter("version", self.version)
        return replace(super().rewritten(rewriter), table=table, version=version)

    def plan(self, cluster: ClusterInfo) -> list[Split]:
        import pyarrow as pa

        from mr_dag.tables.columns import plain
        from mr_dag.tables.data_file import TableStorage

        with reported(InputError, "read", self.table):
            snapshot = self.table.load(None if self.version is None else int(self.version))
            if snapshot is None or snapshot.definition is None:
                raise InputError(f"There is no {self.table.format} table {self.table.describe()}.")
            schema = plain(snapshot.definition.schema)
            for name in {*(self.columns or ()), *columns_of(self.filters)} - set(schema.names):
                raise InputError(
                    f"{self.table.describe()} has no column named {name!r}. "
                    f"Its columns are {', '.join(map(repr, schema.names[:30]))}."
                )
            filters = self.filters and self._bind_filters(self.filters, schema)
            entries = [
                entry
                for entry in snapshot.files(filters)
                if not filters or without_constants(filters, dict(entry.constants))
            ]
            storage = TableStorage(snapshot.folder, snapshot.storage_options)
        files = [storage.file(entry.url, entry.size) for entry in entries]
        by_path = {file.path: entry for file, entry in zip(files, entries, strict=True)}
        place: dict[str, Any] = {
            "paths": (snapshot.folder,),
            "storage_options": snapshot.storage_options,
        }
        stored = snapshot.definition.schema
        splits = []
        for split in replace(self, **place).cut(files, cluster):
            pieces = split.data[1]
            own = {piece.file.path: by_path[piece.file.path] for piece in pieces}
            found = {**place, "filters": filters, "table_schema": stored, "entries": own}
            splits.append(replace(split, data=(found, pieces)))
        first = splits[0].data[0]
        first["planned"] = pa.schema(map(schema.field, self.columns or schema.names))
        if self.version is None:
            first["mark"] = f"{self.table.location()}#{snapshot.uuid}@{snapshot.version}"
        return splits

    def _bind_filters(self, filters: Alternatives, schema: pa.Schema) -> Alternatives:
        from mr_dag.input.formats.parquet.binding import bind_filters

        try:
            return bind_filters(filters, {field.name: field.type for field in schema})
        except TypeError as error:
            table = self.table.describe()
            raise InputError(f"{table}: the filters do not fit its columns: {error}") from None

    def files(self, splits: Sequence[Split]) -> list[str]:
        mark = splits[0].data[0].get("mark")
        return super().files(splits) + ([mark] if mark else [])

    def options(self) -> object:
        """The splits say all that the table and its version mean for their files."""
        return self.columns, self.keyed

    def version_of(self, file: File) -> object:
        return "A table never writes a file twice."

    @cached_property
    def _storage(self) -> TableStorage:
        from mr_dag.tables.data_file import TableStorage

        return TableStorage(self.paths[0], self.storage_options)

    def blocks(self, split: Split, reading: Reading, columnar: bool) -> Iterator[Any]:
        settled = replace(self, **split.data[0])  # Opening a file needs them too.
        return super(TableReader, settled).blocks(split, reading, columnar)

    def open(
        self, file: File, filesystem: Callable[[int], Any], reading: Reading | None = None
    ) -> InputFile:
        return self._storage.open(file)

    def read_piece(
        self, handle: InputFile, piece: Piece, reading: Reading, columnar: bool
    ) -> Iterator[Measured]:
        from mr_dag.input.formats.parquet.row_groups import read_rows
        from mr_dag.tables.data_file import TableFile

        file = TableFile(handle, self.entries[piece.file.path], self.table_schema, self._storage)
        return read_rows(self, file, {}, piece, columnar)


def versions_read(inputs: Sequence[str], uuid: str) -> list[int | None]:
    """The versions of the table ``uuid`` that a job with these ``SetupRequest.inputs`` reads."""
    marks = (path.partition(f"#{uuid}@")[2] for path in inputs if uuid)
    return [None if mark == "None" else int(mark) for mark in marks if mark]
