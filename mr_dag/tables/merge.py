"""Find the rows of a table that a merge replaces. Only the new rows' keys are held in memory."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from mr_dag.errors import OutputError
from mr_dag.input.formats.parquet.filters import Alternatives
from mr_dag.records import compute as pc
from mr_dag.tables.base import DataFile, Snapshot
from mr_dag.tables.data_file import TableFile, TableStorage

#: The most rows in one merge, and the most bytes in their keys.
MOST_ROWS, MOST_KEY_BYTES = 20_000_000, 512 << 20
#: The table's keys are looked up at least this many at a time.
LOOKUP = 1_000_000


def check_size(rows: int, key_bytes: int = 0) -> None:
    if rows > MOST_ROWS or key_bytes > MOST_KEY_BYTES:
        raise OutputError(
            f"a merge takes at most {MOST_ROWS:,} rows, with {MOST_KEY_BYTES >> 20} MiB of keys; "
            'merge them in several jobs, or join them with the table and use mode="overwrite"'
        )


class Merge:
    def __init__(
        self, snapshot: Snapshot, schema: pa.Schema, key: Sequence[str], new: Sequence[DataFile]
    ) -> None:
        self._storage = TableStorage(snapshot.folder, snapshot.storage_options)
        self._schema = schema
        self._key = list(key)
        #: By number, so that no column of the user's clashes with "file" or "row".
        self._names = [str(number) for number in range(len(key))]
        batches, size = [], 0
        for batch in self._keys_of(new):
            batches.append(batch.select(self._names))
            check_size(0, size := size + batches[-1].nbytes)
        self._keys = pa.Table.from_batches(batches)
        self._check_keys()

    def rows(
        self, entry: DataFile, columns: Sequence[str]
    ) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        with self._storage.open(self._storage.file(entry.url, entry.size)) as handle:
            yield from TableFile(handle, entry, self._schema, self._storage).live_rows(columns)

    def _keys_of(self, files: Sequence[DataFile]) -> Iterator[pa.RecordBatch]:
        for number, entry in enumerate(files):
            for batch, positions in self.rows(entry, self._key):
                # Arrow does not join on an extension type, such as UUID.
                keys = [getattr(column, "storage", column) for column in batch.columns]
                where = pa.array(np.full(len(batch), number, np.int32)), pa.array(positions)
                yield pa.record_batch([*keys, *where], [*self._names, "file", "row"])

    def _check_keys(self) -> None:
        for name, column in zip(self._key, self._keys.columns, strict=True):
            if column.null_count:
                raise OutputError(f"a row to merge has None for the key {name!r}; filter it out")
        counts = self._keys.group_by(self._names, use_threads=False).aggregate([([], "count_all")])
        if len(counts) < len(self._keys):
            twice = counts.filter(pc.field("count_all") > 1).slice(0, 1).to_pylist()[0]
            key = dict(zip(self._key, twice.values(), strict=False))
            raise OutputError(
                f"several rows to merge have the key {key}; keep one of each, as with distinct(key)"
            )

    def filters(self) -> Alternatives | None:
        """What every new key passes, so that statistics can rule files out."""
        conditions = []
        for name, column in zip(self._key, self._keys.columns, strict=True):
            if not pa.types.is_fixed_size_binary(column.type):
                ends = pc.min_max(column).as_py()
                conditions += [(name, ">=", ends["min"]), (name, "<=", ends["max"])]
        return (tuple(conditions),) if conditions else None

    def matches(self, files: Sequence[DataFile]) -> dict[DataFile, np.ndarray]:
        """The files that hold some of the new keys, with the positions of those rows."""
        found: dict[int, list[np.ndarray]] = {}
        for keys in self._gathered(files):
            hits = keys.join(self._keys, self._names, join_type="left semi", use_threads=False)
            by_file = hits.group_by("file", use_threads=False).aggregate([("row", "list")])
            for number, rows in zip(by_file["file"].to_pylist(), by_file["row_list"], strict=True):
                found.setdefault(number, []).append(rows.values.to_numpy())
        return {files[number]: np.sort(np.concatenate(found[number])) for number in sorted(found)}

    def _gathered(self, files: Sequence[DataFile]) -> Iterator[pa.Table]:
        """Each look-up hashes all of the new keys, so it must serve at least as many old ones."""
        batches, rows = [], 0
        for batch in self._keys_of(files):
            batches.append(batch)
            if (rows := rows + len(batch)) >= max(LOOKUP, len(self._keys)):
                yield pa.Table.from_batches(batches)
                batches, rows = [], 0
        if batches:
            yield pa.Table.from_batches(batches)

    def kept(self, entry: DataFile, replaced: np.ndarray) -> Iterator[pa.StructArray]:
        """A file's rows, less those at the sorted positions ``replaced``."""
        for batch, positions in self.rows(entry, self._schema.names):
            nearest = np.searchsorted(replaced, positions).clip(max=len(replaced) - 1)
            yield batch.filter(replaced[nearest] != positions).to_struct_array()
