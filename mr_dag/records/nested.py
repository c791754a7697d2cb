"""Take Arrow's structs, lists and maps apart and put them together again, all in one way."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from pyarrow import types


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and (
        not types.is_map(kind)
    )


def children(kind: pa.DataType) -> dict[str, pa.DataType]:
    """The types inside ``kind``, each under what it adds to the name of a column."""
    if types.is_struct(kind):
        return {f".{field.name}": field.type for field in kind}
    if types.is_map(kind):
        return {"[key]": kind.key_type, "[value]": kind.item_type}
    return {"[]": kind.value_type} if is_list(kind) else {}


def with_children(kind: pa.DataType, inner: Sequence[pa.DataType]) -> pa.DataType:
    """The plain struct, map or list that is like ``kind``, but holds these types."""
    if types.is_struct(kind):
        return pa.struct(zip(kind.names, inner, strict=False))
    return pa.map_(*inner) if types.is_map(kind) else pa.list_(*inner)


def leaves(kind: pa.DataType) -> Iterator[pa.DataType]:
    """The types that hold no others, in the order of a Parquet file's columns."""
    if not (inner := children(kind)):
        yield kind
    for child in inner.values():
        yield from leaves(child)


def child_arrays(array: pa.Array) -> dict[str, pa.Array]:
    """The values inside ``array``, under the names of ``children``."""
    kind = array.type
    if types.is_map(kind):
        inner = array.cast(pa.list_(kind.field(0))).flatten().flatten()
    else:
        inner = array.flatten() if types.is_struct(kind) else [array.flatten()]
    return dict(zip(children(kind), inner, strict=True))


def lengths(array: pa.Array) -> pa.Array:
    """The number of items in each list or map, and 0 for a null."""
    if types.is_map(array.type):
        array = array.cast(pa.list_(array.type.field(0)))
    return array.value_lengths().fill_null(0)


def nest(sizes: Sequence[int] | pa.Array, inner: Sequence[pa.Array], nulls: pa.Array) -> pa.Array:
    """Lists of these sizes from one array of items, or maps from their keys and values."""
    ends = np.cumsum(np.asarray(sizes), dtype=np.int64)
    # A null offset makes a null list.
    mask = np.append(nulls.to_numpy(zero_copy_only=False), False)
    offsets = pa.array(np.append(0, ends), pa.int32(), mask=mask)
    return (pa.MapArray if len(inner) == 2 else pa.ListArray).from_arrays(offsets, *inner)
