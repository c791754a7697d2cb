"""Find the one Arrow schema that holds several."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import pyarrow as pa
from pyarrow import types

from mr_dag.errors import OutputError
from mr_dag.output.formats.buffers import is_binary
from mr_dag.output.formats.rows import added_column
from mr_dag.records.nested import children, is_list, with_children

#: Parquet has no struct without fields, so this stands for ``{}`` until a field turns up.
EMPTY = pa.struct([("_empty", pa.null())])
#: The schema of a file with no rows and no known columns. DuckDB refuses an empty schema.
NO_COLUMNS = pa.schema(EMPTY)
#: The type of a column whose lists, or maps, are all empty.
NO_ITEMS = pa.list_(pa.null())
Fields = Iterable[pa.Field]
_UNITS = ["s", "ms", "us", "ns"]


def widen(left: pa.Schema, right: pa.Schema) -> pa.Schema:
    """The schema that holds both."""
    return right if left == right else pa.schema(_wider_fields("", left, right))


def union(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """``widen``, but a column whose types have nothing in common gets the null type."""
    kinds: dict[str, pa.DataType] = {}
    clashing = {}
    for field in (field for schema in schemas for field in schema):
        try:
            kinds[field.name] = _wider(field.name, kinds.get(field.name, pa.null()), field.type)
        except OutputError:
            clashing[field.name] = pa.null()
    return pa.schema(kinds | clashing)


def _wider_fields(prefix: str, left: Fields, right: Fields) -> dict[str, pa.DataType]:
    kinds = {field.name: field.type for field in left}
    for field in right:
        known = kinds.get(field.name, pa.null())
        kinds[field.name] = _wider(prefix + field.name, known, field.type)
    return kinds


def _says_nothing(kind: pa.DataType, other: pa.DataType) -> bool:
    """Whether ``kind`` is that of nulls, or of empty values that ``other`` can hold."""
    if kind == EMPTY:
        return bool(types.is_struct(other))
    return bool(types.is_null(kind) or (kind == NO_ITEMS and types.is_map(other)))


def _same_nesting(left: pa.DataType, right: pa.DataType) -> bool:
    return any(test(left) and test(right) for test in (types.is_struct, types.is_map, is_list))


def _wider(name: str, left: pa.DataType, right: pa.DataType) -> pa.DataType:
    if left == right or _says_nothing(right, left):
        return left
    if _says_nothing(left, right):
        return right
    if types.is_struct(left) and types.is_struct(right):
        return pa.struct(_wider_fields(f"{name}.", left, right))
    if _same_nesting(left, right):
        others = children(right)
        inner = [_wider(name + part, kind, others[part]) for part, kind in children(left).items()]
        return with_children(left, inner)
    if (wider := _wider_scalar(left, right)) is None:
        raise OutputError(
            f"the column {name!r} is {left} in some rows and {right} in others; "
            "convert its values, or give schema="
        )
    return wider


def _wider_scalar(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    both = (left, right)
    if all(types.is_decimal(kind) or types.is_integer(kind) for kind in both):
        if scales := [kind.scale for kind in both if types.is_decimal(kind)]:
            wide = any(map(types.is_decimal256, both))
            return pa.decimal256(76, max(scales)) if wide else pa.decimal128(38, max(scales))
        unsigned = all(map(types.is_unsigned_integer, both))
        return pa.uint64() if unsigned and pa.uint64() in both else pa.int64()
    if all(types.is_floating(kind) or types.is_integer(kind) for kind in both):
        return pa.float64()
    if all(map(is_binary, both)):
        return pa.binary()
    if all(map(types.is_time, both)):
        return pa.time64("ns" if "ns" in (left.unit, right.unit) else "us")
    if all(map(types.is_timestamp, both)) and bool(left.tz) == bool(right.tz):
        return pa.timestamp("ns" if "ns" in (left.unit, right.unit) else "us", left.tz and "UTC")
    if all(map(types.is_duration, both)):
        return pa.duration(max(left.unit, right.unit, key=_UNITS.index))
    return None


def file_schema(seen: pa.Schema, *guides: pa.Schema) -> pa.Schema:
    """The schema to write for rows that have shown ``seen``."""
    return (
        pa.schema(_filled(pa.struct(seen), *map(pa.struct, guides))) if seen.names else NO_COLUMNS
    )


def _filled(kind: pa.DataType, *guides: pa.DataType) -> pa.DataType:
    """A type for each part of ``kind`` that has held only nulls: that of a guide, or else text.

    No reader takes the null type in one file together with a real type in the next.
    """
    guides = tuple(guide for guide in guides if not types.is_null(guide))
    if known := [guide for guide in guides if guide != kind and _says_nothing(kind, guide)]:
        return _filled(known[0])
    if kind == EMPTY or not (inner := children(kind)):
        return pa.string() if types.is_null(kind) else kind
    others = [children(guide) for guide in guides]
    parts = [_filled(child, *(o[p] for o in others if p in o)) for p, child in inner.items()]
    return with_children(kind, parts)


def extended(kept: pa.Schema, new: pa.Schema, may_add: bool) -> pa.Schema:
    """The schema for new files beside those of ``kept``, which cannot change."""
    return pa.schema(_extended("", pa.struct(kept), pa.struct(new), may_add))


def _extended(name: str, kept: pa.DataType, new: pa.DataType, may_add: bool) -> pa.DataType:
    if kept == new or _says_nothing(new, kept):
        return kept
    if types.is_map(new) and is_list(kept):
        # A table may hold its maps as lists of [key, value].
        with suppress(OutputError):
            new = pa.list_(pa.list_(_wider(name, new.key_type, new.item_type)))
    if _same_nesting(kept, new):
        ours, theirs = children(kept), children(new)
        added = [part for part in theirs if part not in ours]
        if added and not may_add:
            raise added_column((name + added[0])[1:], "schema=")
        inner = [_extended(name + p, k, theirs.get(p, k), may_add) for p, k in ours.items()]
        if inner == list(ours.values()) and not added:
            return kept
        grown = with_children(kept, inner)
        return (
            pa.struct([*grown, *((p[1:], _filled(theirs[p])) for p in added)]) if added else grown
        )
    with suppress(OutputError):
        wider = _wider(name, kept, new)
        # For these the cast checks each value, so a narrower type may do.
        checked = (types.is_integer, types.is_decimal, types.is_timestamp)
        if wider == kept or any(test(kept) and test(wider) for test in checked):
            return kept
    hint = " (as is a column that held only None)" if kept in (pa.string(), pa.null()) else ""
    raise OutputError(
        f"the column {name[1:]!r} is {kept} in the partitions that stay{hint} and {new} in the "
        'new rows; convert its values, or write the whole table with mode="overwrite" and schema='
    )
