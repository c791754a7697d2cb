"""Decode only some fields of JSON objects, wherever that refuses what a full decoding does."""

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypedDict

from msgspec import json

_SAMPLES = 64
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def decoder_for(data: bytes, fields: tuple[str, ...]) -> Callable[[bytes], Any]:
    """For the lines of ``data``. It raises ``ValueError`` for a value that is not an object.

    msgspec checks the syntax of what it skips, but not its UTF-8 or the length of its integers.
    And it does not match a name outside ASCII with that name's escaped form.
    """
    if not all(map(str.isascii, fields)) or not _is_utf8(data) or _may_hold_huge_integer(data):
        return json.decode
    # In a file of arrays or numbers, every line would raise, and take a slow second try.
    return _decoder(fields) if data[:100].lstrip().startswith(b"{") else json.decode


@lru_cache(maxsize=64)
def _decoder(fields: tuple[str, ...]) -> Callable[[bytes], Any]:
    row = TypedDict("row", dict.fromkeys(fields, Any), total=False)  # type: ignore[misc]
    return json.Decoder(row).decode


def _is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def _may_hold_huge_integer(data: bytes) -> bool:
    """A run of digits past Python's limit would cover that many evenly spaced bytes."""
    limit = min(sys.get_int_max_str_digits() or sys.maxsize, sys.int_info.default_max_str_digits)
    return b"0" * _SAMPLES in data[:: limit // _SAMPLES].translate(_DIGITS_AS_ZEROS)
