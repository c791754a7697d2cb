"""Read the partitions of a Dask collection, or the values of futures, where they lie."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mr_dag.errors import InputError
from mr_dag.input.arrow import table_blocks
from mr_dag.input.base import Block, Reader, Reading
from mr_dag.input.items import item_blocks
from mr_dag.protocol.planning import ClusterInfo, Split


@dataclass(frozen=True, eq=False)
class DaskReader(Reader):
    collection: Any = field(repr=False)

    def describe(self) -> str:
        return f"from_dask({type(self.collection).__name__})"

    def plan(self, cluster: ClusterInfo) -> list[Split]:
        return cluster.hold(self.collection) or [Split(None, label="no partitions")]

    def shipped(self) -> Reader:
        return replace(self, collection=None)

    def blocks(self, split: Split, reading: Reading, columnar: bool) -> Iterator[Block]:
        for name in split.worker_local:
            value = reading.read_future(name)
            source = split.label or name
            if type(value).__module__.partition(".")[0] in ("pandas", "pyarrow", "polars"):
                yield from _table_blocks(value, source, split.size, columnar)
            elif isinstance(value, str | bytes | Mapping) or not hasattr(value, "__iter__"):
                raise InputError(
                    f"{source} is a {type(value).__name__}. from_dask reads the items of each "
                    "future, so each must give a list, such as [value], or a dataframe."
                )
            else:
                yield from item_blocks(list(value), source, 0, split.size, columnar)


def _table_blocks(value: Any, source: str, size: int, columnar: bool) -> Iterator[Block]:
    import pyarrow as pa

    from mr_dag.records.to_python import to_list, zip_rows

    bare = not hasattr(value, "columns")
    if not hasattr(value, "iloc"):
        table = pa.table({"value": value} if bare else value)
    else:
        frame = value.to_frame("value") if bare else value
        # A named index is data, such as the key of a group-by.
        if not bare and any(n is not None and n not in frame.columns for n in frame.index.names):
            frame = frame.reset_index()
        names = list(frame.columns)
        # Arrow would silently change the types of Python objects, such as tuples to lists.
        columns = [c.tolist() if c.dtype == object else pa.array(c) for _, c in frame.items()]
        if any(isinstance(c, list) for c in columns) or not all(isinstance(n, str) for n in names):
            lists = [c if isinstance(c, list) else to_list(c) for c in columns]
            items = lists[0] if bare else zip_rows(names, lists)
            yield from item_blocks(items, source, 0, size, columnar)
            return
        table = pa.table(columns, names)
    yield from table_blocks(table, source, 0, size, columnar, bare)
