"""Tell whether two runs gave the same records, apart from the rounding of their floats."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import numpy as np

from mr_dag.records.snapshot import ATOMS, dumps

_NUMBERS = (float, complex, np.inexact, np.ndarray)
#: Nine digits for a double, and about half of its digits for a narrower float.
_TOLERANCE = {"float16": 1e-2, "float32": 1e-4, "complex64": 1e-4}
_DOUBLE_TOLERANCE = 1e-9

#: The pairs of objects that are being compared, by their ids. A cycle leads back to one.
_Ancestors = frozenset[tuple[int, int]]


class _Nothing:
    def __repr__(self) -> str:
        return "nothing"


def difference(first: Iterable[Any], second: Iterable[Any]) -> tuple[Any, Any] | None:
    """The first two records that are not alike."""
    pairs = zip_longest(first, second, fillvalue=_Nothing())
    return next((pair for pair in pairs if not _alike(*pair)), None)


def sort_key(record: Any, depth: int = 8) -> str:
    """Text that sorts records alike whatever the rounding of their floats, or their addresses."""
    if isinstance(record, float | np.floating):
        return f"{record:.4g}"
    if type(record) in ATOMS:
        return repr(record)
    if not depth:
        return ""
    return f"[{', '.join(sort_key(part, depth - 1) for part in _parts(record))}]"


def _parts(record: Any) -> Iterable[Any]:
    if isinstance(record, dict):
        return sorted(record.items(), key=lambda item: sort_key(item[0]))
    if isinstance(record, set | frozenset):
        return sorted(record, key=sort_key)
    if isinstance(record, tuple | list):
        return record
    if isinstance(record, np.ndarray):
        return [record.tolist()]
    with suppress(TypeError):  # a function, a class or the like, which has no parts
        return _state(record)[1:]
    return ()


def _alike(first: Any, second: Any, outer: _Ancestors = frozenset()) -> bool:
    # An object's own == may raise anything, as a data frame's does for one of another shape.
    with suppress(Exception):
        equal = first == second
        if equal is True or equal is np.True_:
            return True
    if isinstance(first, _NUMBERS) or isinstance(second, _NUMBERS):
        return _close(first, second, outer)
    if type(first) is not type(second):
        return False
    if (pair := (id(first), id(second))) in outer or dumps(first) == dumps(second):
        return True
    if isinstance(first, dict):
        if first.keys() != second.keys():
            return False
        parts = list(first.values()), [second[key] for key in first]
    elif isinstance(first, tuple | list):
        parts = list(first), list(second)
    elif type(first) in ATOMS:
        return False
    else:
        try:
            parts = _state(first), _state(second)
        except TypeError:  # a function, a class or the like, which has no parts
            return False
    inner = outer | {pair}
    return len(parts[0]) == len(parts[1]) and all(
        _alike(one, other, inner) for one, other in zip(*parts, strict=True)
    )


def _close(first: Any, second: Any, outer: _Ancestors) -> bool:
    if not all(isinstance(each, (*_NUMBERS, int, np.integer)) for each in (first, second)):
        return False
    one, other = np.asarray(first), np.asarray(second)
    if one.shape != other.shape:
        return False
    kinds = {one.dtype.kind, other.dtype.kind}
    if kinds <= set("iufc") and kinds & set("fc"):
        share = max(_TOLERANCE.get(each.dtype.name, _DOUBLE_TOLERANCE) for each in (one, other))
        return bool(np.allclose(one, other, rtol=share, atol=share, equal_nan=True))
    # An int beyond 64 bits has no type of NumPy's, and is not equal to this float.
    return one.dtype == other.dtype and _alike([one.tolist()], [other.tolist()], outer)


def _state(obj: Any) -> list[Any]:
    """What pickle saves of an object. The fourth and fifth parts iterate over its items."""
    reduced = obj.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced]
    return [*reduced[:3], *(list(part or ()) for part in reduced[3:5])]
