"""JSON Lines: one value a line, in UTF-8."""

import copy
import json
import marshal
import re
from dataclasses import dataclass
from sys import modules
from typing import TYPE_CHECKING, Any

import msgspec

from mr_dag.errors import OutputError
from mr_dag.output.formats.base import EncodedChunk, Encoder, Format
from mr_dag.output.formats.rows import is_missing
from mr_dag.records.fields import fields_of, is_typed_row
from mr_dag.records.snapshot import ATOMS

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class JsonlFormat(Format):
    name = "jsonl"

    def encoder(self, partition_by: tuple[str, ...]) -> Encoder:
        return _JsonlEncoder()


def _builtin(value: Any) -> Any:
    if is_missing(value):
        return None
    if (row := fields_of(value)) is not None:
        return _named(row)
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays
        is_time = getattr(getattr(value, "dtype", None), "kind", "") == "M"
        return (value.astype(str) if is_time else value).tolist()  # Or nanoseconds become ints.
    if hasattr(value, "isoformat"):  # pandas's timestamps
        return value.isoformat()
    raise TypeError(f"JSON has no form for a {type(value).__name__}")


_ENCODER = msgspec.json.Encoder(enc_hook=_builtin)
_fast = _ENCODER.encode
#: Twice as fast as ``in`` on a short line.
_has_null = re.compile(b"null").search
_BRACKET = ord("[")
_packed = msgspec.msgpack.Encoder(enc_hook=_builtin).encode


def _maybe_not_finite(record: Any) -> bool:
    """False only if there is no NaN or infinity, whose MessagePack forms all start alike."""
    try:
        packed = _packed(record)
    except OverflowError:
        return True
    return b"\xcb\x7f" in packed or b"\xcb\xff" in packed


def _exact(record: Any) -> bytes:
    """What msgspec cannot write: it turns NaN and infinity to null, and refuses some keys."""
    try:
        value = msgspec.to_builtins(_named(record), enc_hook=_builtin)
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise OutputError(f"write_jsonl cannot write a record: {error}") from None
    # A lone surrogate becomes \udXXX, which is its JSON escape too.
    return text.encode(errors="backslashreplace")


def _named(value: Any) -> Any:
    """The value with dicts for its typed rows.

    msgspec would write a named tuple as an array, and every field of a pydantic dataclass.
    """
    kind = type(value)
    if kind in ATOMS:
        return value
    if isinstance(value, msgspec.Struct):  # It stays one, to keep its options, such as ``rename``.
        value = copy.copy(value)
        for name in value.__struct_fields__:
            msgspec.structs.force_setattr(value, name, _named(getattr(value, name)))
    elif is_typed_row(kind):
        value = fields_of(value)
    if isinstance(value, dict):
        return {k: v if type(v) in ATOMS else _named(v) for k, v in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [item if type(item) in ATOMS else _named(item) for item in value]
    return value


class _JsonlEncoder(Encoder):
    blank_is_valid = False

    def capture(self, record: Any) -> bytes:
        try:
            if type(record) is not dict and hasattr(type(record), "__pydantic_serializer__"):
                record = fields_of(record)  # Otherwise its serializers would run twice.
            line = _fast(record)
            # Any array may be a named tuple, but for that of a plain tuple of scalars.
            # Any object may be a pydantic dataclass, but for that of a flat dict.
            if (_BRACKET in line and (type(record) is not tuple or _BRACKET in line[1:])) or (
                "pydantic_core" in modules and line.rfind(b"{") >= (type(record) is dict)
            ):
                try:
                    marshal.dumps(record)  # The fastest proof that it holds no class of a user's.
                except ValueError:
                    line = _fast(record := _named(record))
        except TypeError, ValueError, RecursionError:
            return _exact(record)
        return _exact(record) if _has_null(line) and _maybe_not_finite(record) else line

    def encode(self, captured: list[bytes]) -> EncodedChunk:
        data = b"\n".join([*captured, b""])
        return EncodedChunk(data, len(data))

    def encode_column(self, column: pa.Array) -> EncodedChunk:
        records = column.to_pylist()
        try:
            data = _ENCODER.encode_lines(records)
            if b"null" not in data or not _maybe_not_finite(records):
                return EncodedChunk(data, len(data))
        except TypeError:
            pass  # ``capture`` says which value is at fault.
        return self.encode(list(map(self.capture, records)))
