"""Partial results that are one value for each key: sums, extremes, and first and last values.

Each is merged by Arrow where Arrow is exact, and by Python otherwise. NaN is the greatest number.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timezone
from decimal import MAX_PREC, Decimal, localcontext
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mr_dag.errors import UserCodeError
from mr_dag.nodes import Reducer
from mr_dag.records import compute as pc
from mr_dag.records.columns import PICKLED, Column, column, values_of
from mr_dag.records.display import format_record
from mr_dag.records.sort_keys import sort_order


class Broken(NamedTuple):
    """Stands for the result of a key whose values the reducer cannot take."""

    reason: str


def merged(
    operation: str, reducer: Reducer, state: Column, groups: NDArray[Any], count: int
) -> Column:
    if pa.types.is_duration(state.type) and operation != "top":
        ticks = merged(operation, reducer, state.view(pa.int64()), groups, count)
        if ticks.type == pa.int64():
            return ticks.view(state.type)
    if operation == "sum" and _adds_exactly(state):
        return _sums(state, groups, count)
    if not suits_arrow(operation, state):
        if operation in ("min", "max") and (
            pa.types.is_floating(state.type) or state.type == pa.uuid()
        ):
            order = sort_order(state, reverse=operation == "max")
            return ends(state.take(order), groups[order], count, last=False)
        return _in_python(operation, reducer, state, groups, count)
    table = pa.table({"group": groups, "state": state}).group_by("group", use_threads=False)
    result = table.aggregate([("state", operation)]).sort_by("group")
    return result[f"state_{operation}"].combine_chunks()


def ends(state: Column, groups: NDArray[Any], count: int, last: bool) -> Column:
    """The first or the last value of each group that is not ``None``."""
    rows = np.flatnonzero(state.is_valid().to_numpy(zero_copy_only=False))[:: 1 if last else -1]
    chosen = np.full(count, -1)
    chosen[groups[rows]] = rows  # Of several writes to a place, the last one stays.
    return state.take(pa.array(chosen, mask=chosen < 0))


def floats(values: Column) -> Column:
    """The nearest float to each number, and null for anything else."""
    if not _holds_numbers(values):
        return pa.array(map(_float, values_of(values)), pa.float64())
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.string())  # Arrow's direct cast may miss the nearest float.
    return values.cast(pa.float64(), safe=False)


def non_numbers(reducer: Reducer, values: Column) -> Column:
    """``Broken`` for each value that ``floats`` leaves out, and null for the others."""
    if _holds_numbers(values):
        return pa.nulls(len(values))
    return column(
        [
            Broken(
                f"mr.{reducer.name}: {format_record(value):.100} is not a number "
                "that a float can hold"
            )
            if value is not None and _float(value) is None
            else None
            for value in values_of(values)
        ]
    )


def _holds_numbers(values: Column) -> bool:
    types = pa.types
    tests = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_null
    return any(test(values.type) for test in tests)


def _float(value: Any) -> float | None:
    if isinstance(value, np.timedelta64) or not isinstance(value, Real | Decimal | np.bool_):
        return None
    try:
        return float(value)
    except OverflowError, ValueError:
        return None


def means(totals: Column, counts: Column) -> Column:
    is_small = pa.types.is_integer(totals.type) and _magnitude(totals) <= 1 << 53
    if is_small or totals.type == pa.float64():  # Then Arrow rounds as Python does.
        return pc.divide(totals.cast(pa.float64()), counts.cast(pa.float64()))
    return column(list(map(_mean, values_of(totals), values_of(counts), strict=True)))


def _mean(total: Any, count: int) -> Any:
    if total is None or type(total) is Broken:
        return total
    try:
        return total / count
    except (TypeError, OverflowError) as error:
        return Broken(f"mr.mean: {error}")


def broken(states: Sequence[Column]) -> Iterator[tuple[int, Broken]]:
    for state in states:
        if state.type == PICKLED:
            yield from (item for item in enumerate(values_of(state)) if type(item[1]) is Broken)


def as_combined(state: Column) -> Column:
    """Partial results as the values that a combiner gives. It cannot skip a key that is broken."""
    for _, (reason,) in broken([state]):
        raise UserCodeError(f"The combiner failed: {reason}")
    return state


def _adds_exactly(state: Column) -> bool:
    if pa.types.is_integer(state.type):
        return bool(_magnitude(state) * len(state) < 1 << 63)
    return bool(pa.types.is_floating(state.type))


def _magnitude(state: Column) -> Any:
    return max(abs(extreme or 0) for extreme in pc.min_max(state).as_py().values())


def _sums(state: Column, groups: NDArray[Any], count: int) -> Column:
    state = state.cast(pa.int64() if pa.types.is_integer(state.type) else pa.float64())
    empty = None
    if state.null_count:
        groups = groups[state.is_valid().to_numpy(zero_copy_only=False)]
        state, empty = state.drop_null(), np.bincount(groups, minlength=count) == 0
    addends = state.to_numpy()
    totals = np.zeros(count, addends.dtype)
    with np.errstate(all="ignore"):  # infinities add up silently, as in Python
        np.add.at(totals, groups, addends)
    return pa.array(totals, mask=empty)


def suits_arrow(operation: str, state: Column) -> bool:
    kind, types = state.type, pa.types
    if operation == "sum":
        return bool(
            types.is_decimal128(kind) and _magnitude(state) * len(state) < 10 ** (38 - kind.scale)
        )
    if operation == "top":
        return False
    if types.is_floating(kind):
        return not (types.is_float16(kind) or pc.any(pc.is_nan(state)).as_py())
    ordered = types.is_integer, types.is_date, types.is_time, types.is_timestamp, types.is_decimal
    return kind in (pa.string(), pa.binary(), pa.bool_()) or any(test(kind) for test in ordered)


def _in_python(
    operation: str, reducer: Reducer, state: Column, groups: NDArray[Any], count: int
) -> Column:
    members: list[list[Any]] = [[] for _ in range(count)]
    for group, value in zip(groups.tolist(), values_of(state), strict=True):
        if value is not None:
            members[group].append(value)
    fold = _FOLDS[operation]
    results = []
    for values in members:
        try:
            damage = [value for value in values if type(value) is Broken]
            results.append(damage[0] if damage else fold(values, reducer) if values else None)
        except OSError, MemoryError:
            raise
        except Exception as error:
            results.append(Broken(f"mr.{reducer.name}: {type(error).__name__}: {error}"))
    return column(results)


def _sum(values: list[Any], reducer: Reducer) -> Any:
    first, *rest = values
    if isinstance(first, str | bytes):
        raise TypeError(f"cannot add up the text {first!r:.100}; turn it into a number first")
    if isinstance(first, int | np.integer | np.bool_):
        first = int(first)
    # NumPy's integers would wrap.
    addends = (int(v) if isinstance(v, np.integer | np.bool_) else v for v in rest)
    # Decimals are not rounded, as Arrow's are not. Rounding would depend on the splits.
    with localcontext(prec=MAX_PREC):
        return sum(addends, first)


def _nan_last(value: Any) -> tuple[bool, Any]:
    if isinstance(value, datetime) and value == value and (offset := value.utcoffset()) is not None:
        # Python compares two times of one zone by the clock, which goes back once a year.
        value = value.replace(tzinfo=timezone(offset))
    return value != value, value


def _top(lists: list[list[Any]], reducer: Reducer) -> list[Any]:
    values = [value for part in lists for value in part]
    key = reducer.key
    if key is None and all(v == v and not isinstance(v, datetime) for v in values):
        return heapq.nlargest(reducer.k, values)
    return heapq.nlargest(reducer.k, values, key=lambda v: _nan_last(key(v) if key else v))


_FOLDS: dict[str, Callable[[list[Any], Reducer], Any]] = {
    "sum": _sum,
    "min": lambda values, _: min(values, key=_nan_last),
    "max": lambda values, _: max(values, key=_nan_last),
    "top": _top,
}
