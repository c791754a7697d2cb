"""Shuffle a repeated key once, with a list of its values.

Such rows have a column of lists in place of ``value``. A key may still have many rows, and its
values keep their order within and among them.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from mr_dag.records import compute as pc
from mr_dag.records.columns import Column, Ints, Rows, rows_of
from mr_dag.records.factorize import repeats
from mr_dag.records.row_sizes import cuts, row_bytes
from mr_dag.records.sort_keys import factorize, stable_order

_LISTS = "\x1fvalues"
#: Fewer rows are not worth grouping.
_FEWEST_ROWS = 1 << 14
#: A list is cut at so many bytes or values, so that a reducer can stream a hot key.
_LIST_BYTES, _LONGEST = 1 << 16, 4096


def worth_listing(rows: Rows) -> bool:
    """Whether these pairs have text keys that repeat, and are a good part of their bytes."""
    keys = rows["key"]
    return (
        len(rows) >= _FEWEST_ROWS
        and keys.type in (pa.string(), pa.binary())
        and 3 * keys.nbytes >= rows.nbytes
        and repeats(keys)
    )


def listed(rows: Rows, partition_of: Callable[[Column], Ints]) -> tuple[Rows, Ints]:
    """Pairs as rows with lists, in the order of their partitions, and the partition of each."""
    groups, keys = factorize(rows["key"])
    chosen = partition_of(keys)
    order = stable_order(chosen, int(chosen.max()) + 1)
    places = np.empty_like(groups, shape=len(keys))
    places[order] = np.arange(len(keys))
    groups = places.take(groups)
    values = rows["value"].take(stable_order(groups, len(keys)))
    opens, ends = np.zeros(len(values) + 1, bool), np.cumsum(np.bincount(groups))
    opens[ends] = True
    opens[[part.start for part in cuts(row_bytes(values), _LIST_BYTES, _LONGEST)]] = True
    edges = np.flatnonzero(opens).astype(np.int32)
    owners = order.take(ends.searchsorted(edges[:-1], side="right"))
    return _with_lists(keys.take(owners), edges, values), chosen.take(owners)


def _with_lists(keys: Column, edges: np.ndarray, values: Column) -> Rows:
    return rows_of(key=keys, **{_LISTS: pa.ListArray.from_arrays(edges, values)})


def has_lists(rows: Rows | pa.Table) -> bool:
    return bool(rows.schema.names[-1] == _LISTS)


def unlisted(rows: Rows) -> tuple[Column, Ints]:
    """The values of rows in either form; where each row's start, and then where the last end."""
    if not has_lists(rows):
        return rows["value"], np.arange(len(rows) + 1)
    offsets = rows[_LISTS].offsets.to_numpy()
    return rows[_LISTS].flatten(), offsets - offsets[0]


def lengths(rows: Rows | pa.Table) -> Ints | None:
    """How many values each row has, or ``None`` if they are plain pairs."""
    return pc.list_value_length(rows[_LISTS]).to_numpy() if has_lists(rows) else None


def in_one_form(batches: Iterable[Rows]) -> Iterator[Rows]:
    """The same pairs, all with lists or all without, as the first batch is."""
    wanted = None
    for rows in batches:
        wanted = has_lists(rows) if wanted is None else wanted
        if wanted == has_lists(rows):
            yield rows
        elif wanted:
            yield _with_lists(rows["key"], np.arange(len(rows) + 1, dtype=np.int32), rows["value"])
        else:
            values, edges = unlisted(rows)
            keys = rows["key"].take(np.arange(len(rows)).repeat(np.diff(edges)))
            yield rows_of(key=keys, value=values)
