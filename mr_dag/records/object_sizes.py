"""Measure Python records, so that batches can be cut by their real bytes."""

import gc
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from sys import getsizeof
from types import FunctionType, ModuleType
from typing import Any
from uuid import UUID

#: The immutable classes whose instances are small.
SCALARS: frozenset[type] = frozenset(
    {int, float, bool, type(None), date, datetime, time, timedelta, Decimal, UUID}
)
#: About what a scalar or an empty string takes, with its place in a container.
OBJECT_BYTES = 64
#: Code is shared by all records, and leads to everything else in the process.
_CODE = type, ModuleType, FunctionType


def size_of(value: Any) -> int:
    """About the memory that a value takes, with all that it refers to."""
    kind = type(value)
    if kind in SCALARS:
        return OBJECT_BYTES
    if isinstance(value, str | bytes):
        return OBJECT_BYTES + len(value)
    if kind is not dict and kind is not tuple and kind is not list:
        return OBJECT_BYTES if isinstance(value, Enum) else _reachable(value)
    size = OBJECT_BYTES * (len(value) + 1)
    for part in value.values() if kind is dict else value:
        if type(part) is str:
            size += len(part)
        elif type(part) not in SCALARS and not isinstance(part, Enum):
            return _reachable(value)
    return size


def _reachable(value: Any) -> int:
    size, seen, layer = 0, {id(value)}, [value]
    while layer:
        size += sum(map(getsizeof, layer))
        found = {id(part): part for part in gc.get_referents(*layer) if id(part) not in seen}
        seen.update(found)
        layer = [part for part in found.values() if not isinstance(part, _CODE)]
    return size
