"""Match a table's columns with those of a data file, which may be older than a schema change."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import count

import pyarrow as pa
from pyarrow import types

from mr_dag.output.formats.parquet.source_types import canonical
from mr_dag.records.nested import child_arrays, children, is_list, lengths, nest

#: In a field's metadata: the number that stays when the field is renamed.
FIELD_ID = b"PARQUET:field_id"
#: In a field's metadata: its names in files that have no such numbers, as a JSON list.
STORED_NAMES = b"mr_dag.stored_names"


def inner_fields(kind: pa.DataType) -> list[pa.Field]:
    if types.is_map(kind):
        return [kind.key_field, kind.item_field]
    return list(kind) if types.is_struct(kind) else [kind.value_field] if is_list(kind) else []


def _with_fields(kind: pa.DataType, fields: list[pa.Field]) -> pa.DataType:
    if types.is_map(kind):
        return pa.map_(fields[0].with_nullable(False), fields[1])
    return pa.struct(fields) if types.is_struct(kind) else pa.list_(fields[0])


def all_fields(fields: Iterable[pa.Field]) -> Iterator[pa.Field]:
    for field in fields:
        yield field
        yield from all_fields(inner_fields(field.type))


def map_fields(fields: Iterable[pa.Field], change: Callable[[pa.Field], pa.Field]) -> pa.Schema:
    """Apply ``change`` at every depth: first to the fields of a struct, then inside each."""

    def deeper(field: pa.Field) -> pa.Field:
        inner = inner_fields(field.type)
        if not inner:
            return field
        return field.with_type(_with_fields(field.type, list(map_fields(inner, change))))

    return pa.schema(map(deeper, [change(field) for field in fields]))


def numbered(schema: pa.Schema) -> pa.Schema:
    """With the field ids that an Iceberg catalog gives to a new table."""
    ids = count(1)
    return map_fields(schema, lambda field: field.with_metadata({FIELD_ID: str(next(ids))}))


def narrow_offsets(field: pa.Field) -> pa.Field:
    """Strings and bytes in the types that the rest of mr_dag works on."""
    is_large = field.type in (pa.large_string(), pa.large_binary())
    return field.with_type(canonical(field.type)) if is_large else field


def plain(schema: pa.Schema) -> pa.Schema:
    """The columns as users see them."""

    def bare(field: pa.Field) -> pa.Field:
        return pa.field(field.name, field.type)

    return map_fields(schema, bare)


def field_id(field: pa.Field) -> bytes | None:
    return (field.metadata or {}).get(FIELD_ID)


def same_columns(one: pa.Schema, other: pa.Schema) -> bool:
    """Whether files that were written for one schema suit the other."""
    ids = [list(map(field_id, all_fields(schema))) for schema in (one, other)]
    return bool(one == other) and ids[0] == ids[1]


def stored_name(field: pa.Field, stored: list[pa.Field]) -> str | None:
    """What a file calls ``field``; ``None`` if the file was written before it was added."""
    if field_id(field) and any(map(field_id, stored)):
        return next((each.name for each in stored if field_id(each) == field_id(field)), None)
    known = (field.metadata or {}).get(STORED_NAMES)
    names = json.loads(known) if known else [field.name]
    # Spark ignores case, so a table that was converted from a folder may have it either way.
    for fold in (str, str.lower):
        for each in stored:
            if fold(each.name) in map(fold, names):
                return str(each.name)
    return None


def projected(array: pa.Array, kind: pa.DataType, result: pa.DataType) -> pa.Array:
    """A file's column as the table has it. ``result`` is the ``plain`` form of its ``kind``."""
    if types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if not children(kind) or not children(array.type):
        return array if array.type == result else array.cast(result)
    stored = child_arrays(array)
    pairs = list(zip(inner_fields(kind), children(result).values(), strict=True))
    if not types.is_struct(kind):
        parts = [projected(a, f.type, r) for a, (f, r) in zip(stored.values(), pairs, strict=True)]
        return nest(lengths(array), parts, array.is_null()).cast(result)
    parts = [
        pa.nulls(len(array), wanted)
        if (name := stored_name(field, list(array.type))) is None
        else projected(stored[f".{name}"], field.type, wanted)
        for field, wanted in pairs
    ]
    mask = array.is_null() if array.null_count else None
    return pa.StructArray.from_arrays(parts, fields=list(result), mask=mask)
