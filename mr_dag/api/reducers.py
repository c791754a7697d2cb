"""The built-in reducers. All but ``count`` pass over ``None``."""

from numbers import Real
from typing import SupportsFloat

from mr_dag.api.arguments import plain_function
from mr_dag.nodes import Function, Reducer

sum = Reducer("sum")
count = Reducer("count")
min = Reducer("min")
max = Reducer("max")
mean = Reducer("mean")
std = Reducer("std")
first = Reducer("first")
last = Reducer("last")
count_distinct = Reducer("count_distinct")
approx_distinct = Reducer("approx_distinct")


def quantile(q: SupportsFloat) -> Reducer:
    """The exact quantile, interpolated between its neighbours. ``quantile(0.5)`` is the median."""
    if isinstance(q, bool) or not isinstance(q, Real) or not 0 <= float(q) <= 1:
        raise ValueError(f"q must be one number from 0 to 1, such as 0.5 for the median, not {q!r}")
    return Reducer("quantile", q=float(q))


def top(k: int, key: Function | None = None) -> Reducer:
    """The ``k`` greatest values, as a list that starts with the greatest."""
    if not isinstance(k, int) or k < 1:
        raise ValueError(f"k must be a whole number of at least 1, not {k!r}")
    if key is not None:
        plain_function("key", key)
    return Reducer("top", k, key)
