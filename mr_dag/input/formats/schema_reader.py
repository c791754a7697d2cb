"""Plan the reading of files that declare their columns: Parquet, ORC and Avro."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from mr_dag.errors import InputError
from mr_dag.input.base import Reader
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.files.reader import FileReader
from mr_dag.input.formats.parquet.filters import (
    Alternatives,
    columns_of,
    get_value_type,
    without_constants,
)
from mr_dag.protocol.planning import ClusterInfo, Split
from mr_dag.protocol.rewriting import Rewriter
from mr_dag.storage.hive import (
    PartitionTypes,
    agreed_types,
    folder_types,
    folder_values,
    parse,
)
from mr_dag.storage.paths import File

if TYPE_CHECKING:
    import pyarrow as pa

#: The Arrow types, besides integers, whose values a directory name gives in full.
_EXACT_TYPES = {"string": "str", "large_string": "str", "date32[day]": "date", "bool": "bool"}


@dataclass(frozen=True, kw_only=True)
class SchemaReader(FileReader):
    binary = True

    columns: tuple[str, ...] | None = None
    filters: Alternatives | None = None
    needed: frozenset[str] | None = None
    #: These are null in the files that lack them.
    expected: tuple[str, ...] = ()
    #: The keys of the ``key=value`` folders of all files.
    keys: PartitionTypes = ()
    #: The types of the columns that a file may lack: those of folders, and those asked for.
    optional: tuple[tuple[str, pa.DataType], ...] = ()
    #: The columns of the rows. Only the first split carries them, for ``schema``.
    planned: pa.Schema | None = None

    def rewritten(self, rewriter: Rewriter) -> Self:
        reader = super().rewritten(rewriter)
        filters = self.filters and tuple(
            tuple((name, test, rewriter.parameter(name, value)) for name, test, value in all_of)
            for all_of in self.filters
        )
        return replace(reader, filters=filters)

    def only(self, columns: Sequence[str]) -> Reader:
        return self if self.keyed else replace(self, needed=frozenset(columns))

    def expecting(self, columns: Sequence[str]) -> Reader:
        return self if self.keyed else replace(self, expected=tuple(columns))

    def can_cut(self, file: File) -> bool:
        return True

    def plan(self, cluster: ClusterInfo) -> list[Split]:
        import pyarrow as pa

        from mr_dag.input.formats.parquet.footers import folder_schema, read_footers
        from mr_dag.output.formats.parquet.schemas import union

        files = self.list_files(cluster)
        paths = [file.path for file in files]
        named = [*(self.columns or ()), *columns_of(self.filters)]
        wanted = {*named, *self.expected}
        # Only a task can open a file on the workers' disks.
        reachable = [file for file in files if not file.replica_hosts]
        found = read_footers(self, reachable, wanted - dict(folder_types(paths)).keys())
        footers = [footer for footer in found if footer]
        recorded = (pair for footer in footers for pair in footer.partition_types.items())
        keys = folder_types(paths, agreed_types(recorded))
        in_files = union([footer.schema for footer in footers])
        folders = folder_schema(paths, keys)
        types = {field.name: field.type for field in in_files}
        types |= {field.name: field.type for field in folders if field.name not in types}
        absent = [column for column in named if column not in types]
        if absent and in_files.names and all(found) and reachable == files:
            raise InputError(
                f"No file of the input has a column named {absent[0]!r}. "
                f"Its columns are {', '.join(map(repr, list(types)[:30]))}."
            )
        optional = {name: types[name] for name in sorted(wanted & types.keys())}
        optional |= {field.name: field.type for field in folders}
        matching = self._prune_files(files, keys, in_files, folders)
        splits = self.cut(matching, cluster, keys=keys, optional=tuple(optional.items()))
        if in_files.names:
            given = [(name, types[name]) for name in self.columns or types if name in types]
            settled, pieces = splits[0].data
            splits[0] = replace(splits[0], data=({**settled, "planned": pa.schema(given)}, pieces))
        return splits

    def schema(self, splits: Sequence[Split]) -> pa.Schema | None:
        return splits[0].data[0].get("planned")

    @abstractmethod
    def declared(self, handle: InputFile) -> tuple[pa.Schema, Mapping[str, str]]:
        """A file's columns, and the types that it records for the folders above it."""

    def _prune_files(
        self, files: list[File], keys: PartitionTypes, stored: pa.Schema, partitions: pa.Schema
    ) -> list[File]:
        """The files whose partition directories may pass the filters.

        A column that the files store takes precedence over a directory of the same name, which may
        hold less of it, such as the day of a timestamp. Only exact types are then pruned.
        """
        import pyarrow as pa

        from mr_dag.input.formats.parquet.binding import bind_filters

        if not self.filters:
            return files
        column_types = {field.name: field.type for field in partitions}
        key_types = {key: name for key, name in keys if key in columns_of(self.filters)}
        for key in key_types.keys() & stored.names:
            column_types[key] = data_type = get_value_type(stored.field(key).type)
            if pa.types.is_integer(data_type):
                key_types[key] = "int"
            elif name := _EXACT_TYPES.get(str(data_type)):
                key_types[key] = name
            else:
                del key_types[key]
        typed = {key: column_types[key] for key, name in key_types.items() if name != "str"}
        try:
            filters = bind_filters(self.filters, typed)
        except TypeError:
            return files  # Reading a file reports the mismatch.
        return [file for file in files if _may_match(file, filters, key_types)]


def _may_match(file: File, filters: Alternatives, key_types: Mapping[str, str]) -> bool:
    # A file that lies in no directory of some key may hold that column itself.
    constants: dict[str, Any] = {}
    for key, text in folder_values(file.path).items():
        value = None if text is None else parse(text, key_types.get(key))
        if value is not None or text is None:
            constants[key] = value
    try:
        return bool(without_constants(filters, constants))
    except TypeError:
        return True  # Reading the file reports the mismatch.
