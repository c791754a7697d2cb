"""Read an Arrow table that the submitter has in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from mr_dag.input.base import Block, Reader, Reading
from mr_dag.input.blocks import ArrowBlock
from mr_dag.input.items import InMemoryReader, Numbered
from mr_dag.input.limits import block_size
from mr_dag.protocol.planning import ClusterInfo, Split

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, eq=False)
class ArrowReader(InMemoryReader):
    table: pa.Table = field(repr=False)
    splits: int | None = None
    #: The only ones that are needed, if that is known.
    columns: tuple[str, ...] = ()

    def describe(self) -> str:
        return f"from_arrow({len(self.table):,} rows)"

    def plan(self, cluster: ClusterInfo) -> list[Split]:
        total, size = len(self.table), self.table.nbytes
        return self.even_splits(total, size, self.splits, cluster.slots, self._split)

    def _split(self, low: int, high: int) -> Split:
        import pyarrow as pa

        from mr_dag.records.columns import portable
        from mr_dag.records.tables import to_stream

        # A slice of a dictionary or of string views would take along the values of all the rows.
        batches = self.table[low:high].combine_chunks().to_batches()
        parts = [pa.Table.from_struct_array(portable(b.to_struct_array())) for b in batches]
        stream = to_stream(pa.concat_tables(parts) if parts else pa.table({}))
        return Split((low, stream), len(stream), label=f"rows {low}-{high}")

    def schema(self, splits: Sequence[Split]) -> pa.Schema:
        return self.table.schema

    def only(self, columns: Sequence[str]) -> Reader:
        return replace(self, columns=tuple(columns))

    def shipped(self) -> Reader:
        return replace(self, table=None)

    def blocks(self, split: Split, reading: Reading, columnar: bool) -> Iterator[Block]:
        from mr_dag.records.tables import from_stream

        first, stream = split.data
        table = from_stream(stream)
        if needed := [name for name in table.column_names if name in self.columns]:
            table = table.select(needed)
        return table_blocks(table, "from_arrow", first, split.size, columnar)


def table_blocks(
    table: pa.Table, source: str, first: int, size: int, columnar: bool, bare: bool = False
) -> Iterator[Block]:
    """Rows in blocks whose sizes add up to ``size``. ``first`` is the number of the first."""
    from mr_dag.records.row_sizes import cuts, row_bytes

    rows, done = len(table), 0
    for whole in table.replace_schema_metadata().to_batches():
        for part in cuts(row_bytes(whole.to_struct_array()), block_size(columnar), rows):
            batch = whole[part]
            share = size * (done + len(batch)) // rows - size * done // rows
            yield ArrowBlock(batch, Numbered(source, "row", first + done), share, bare)
            done += len(batch)
