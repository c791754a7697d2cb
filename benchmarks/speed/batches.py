"""Call a job's Python functions on Arrow batches, for Daft and Ray Data.

Both are several times as fast with a function of batches as with a function of rows. Each function
here takes a table and returns one.
"""

import functools
import pickle
from itertools import chain

import pyarrow as pa

from benchmarks.speed import functions as f


def records(table):
    """Lines of text, or dict rows. This is faster than the table's `to_pylist`."""
    columns = [column.to_numpy(zero_copy_only=False).tolist() for column in table.columns]
    if table.column_names == ["text"]:
        return columns[0]
    names = table.column_names
    return [dict(zip(names, row)) for row in zip(*columns)]  # noqa: B905


def lines(texts):
    return pa.table({"text": pa.array(list(texts), pa.large_string())})


def pairs(table, mapper):
    found = list(chain.from_iterable(map(mapper, records(table))))
    return pa.table({"key": list(map(f.first, found)), "value": list(map(f.second, found))})


def merged_pairs(table, mapper, merge):
    """Each key of the batch once. Keys and values that are no Arrow scalars travel as pickles."""
    merged = {}
    for key, value in chain.from_iterable(map(mapper, records(table))):
        merged[key] = merge(merged[key], value) if key in merged else value
    return pa.table(
        {"key": list(map(repr, merged)), "value": list(map(pickle.dumps, merged.values()))}
    )


def merged_lines(groups, merge):
    keys, lists = groups["key"].to_pylist(), groups["value"].to_pylist()
    totals = (functools.reduce(merge, map(pickle.loads, values)) for values in lists)
    return lines(map(f.show, zip(keys, totals, strict=True)))


def reduced_lines(groups, reduce):
    """`groups` has a key and then, for each field of the values, a column of lists."""
    keys, *fields = groups.columns
    columns = [nested_lists(field.combine_chunks()) for field in fields]
    values = columns[0] if len(columns) == 1 else map(zip, *columns, strict=False)
    results = map(reduce, zip(keys.to_pylist(), values, strict=True))
    return lines(map(f.show, chain.from_iterable(results)))


def nested_lists(column):
    flat = column.flatten().to_numpy(zero_copy_only=False).tolist()
    ends = (column.offsets.to_numpy() - column.offsets[0].as_py()).tolist()
    return map(flat.__getitem__, map(slice, ends, ends[1:], strict=False))


def shown(table):
    return lines(map(f.show, zip(*(column.to_pylist() for column in table.columns), strict=True)))


def matching(table):
    return lines(filter(f.has_needle, records(table)))


def sort_keys(table):
    return pa.table({"key": list(map(f.first_ten, records(table))), "text": table["text"]})


def long_words(table):
    return lines(f.long_ones(chain.from_iterable(map(str.split, records(table)))))


def discounted(table):
    return pa.Table.from_struct_array(
        pa.array(list(map(f.discounted, records(table))), pa.struct(table.schema))
    )
