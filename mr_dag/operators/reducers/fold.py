"""Run the built-in reducers: start partial results from values, merge them, and finish them.

All but ``count`` pass over ``None``, and a partial result that is null changes nothing in a merge.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mr_dag.errors import UserCodeError
from mr_dag.nodes import Reducer
from mr_dag.operators.reducers import moments, scalars, value_lists
from mr_dag.operators.reducers.hot_keys import SpilledValues
from mr_dag.records.columns import Column, coalesced

#: The partial results of the reducers that need other than one, of their own name.
_OPERATIONS = {
    "mean": ("sum", "count"),
    "std": ("moments", "non_number"),
    "quantile": ("numbers", "non_number"),
}


class State(NamedTuple):
    """One column of partial results."""

    operation: str
    input: str | None
    reducer: Reducer


class Fold:
    """Some reducers, each with the name of its input. Quantiles of one input share their state."""

    def __init__(self, outputs: Iterable[tuple[str | None, Reducer]]) -> None:
        self._states: list[State] = []
        self._outputs = [(reducer, self._places(input, reducer)) for input, reducer in outputs]
        self.inputs = {state.input for state in self._states}
        #: The places of the states that are lists which grow with a key's values.
        self.unbounded = [
            place
            for place, state in enumerate(self._states)
            if state.operation in ("numbers", "count_distinct")
        ]

    def _places(self, input: str | None, reducer: Reducer) -> list[int]:
        operations = _OPERATIONS.get(reducer.name, (reducer.name,))
        states = [State(operation, input, replace(reducer, q=0)) for operation in operations]
        self._states += [state for state in states if state not in self._states]
        return list(map(self._states.index, states))

    def init(self, inputs: Mapping[str | None, Column]) -> list[Column]:
        """The partial results of groups of one value each."""
        return [_init(state, inputs[state.input]) for state in self._states]

    def merge(self, partials: Sequence[Column], groups: NDArray[Any], count: int) -> list[Column]:
        """One row of partial results for each of ``count`` groups, given each row's group."""
        pairs = zip(self._states, partials, strict=True)
        return [_merge(state, partial, groups, count) for state, partial in pairs]

    def finish(self, partials: Sequence[Column | SpilledValues]) -> list[Column]:
        """A column of results for each reducer."""
        return [_finish(r, *(partials[place] for place in places)) for r, places in self._outputs]


def _init(state: State, values: Column) -> Column:
    match state.operation:
        case "count" if not values.null_count:
            return ones(len(values))
        case "count":
            return values.is_valid().cast(pa.int64())
        case "sum" if pa.types.is_boolean(values.type):
            return values.cast(pa.int64())
        case "top" | "count_distinct":
            return value_lists.singletons(values)
        case "approx_distinct":
            try:
                return value_lists.sketches(values)
            except UserCodeError as error:
                raise _not_a_key(state, error) from None
        case "numbers":
            return value_lists.singletons(scalars.floats(values))
        case "moments":
            return moments.of_each(scalars.floats(values))
        case "non_number":
            return scalars.non_numbers(state.reducer, values)
    return values


def _merge(state: State, partial: Column, groups: NDArray[Any], count: int) -> Column:
    match state.operation:
        case "first" | "last" | "non_number":
            return scalars.ends(partial, groups, count, last=state.operation == "last")
        case "moments":
            return moments.merged(partial, groups, count)
        case "numbers":
            return value_lists.chained(partial, groups, count)
        case "count_distinct":
            try:
                return value_lists.united(partial, groups, count)
            except UserCodeError as error:
                raise _not_a_key(state, error) from None
        case "approx_distinct":
            return value_lists.merged_sketches(partial, groups, count)
        case "top" if not state.reducer.key and _is_ordered(partial):
            return value_lists.greatest(partial, groups, count, state.reducer.k)
    operation = "sum" if state.operation == "count" else state.operation
    return scalars.merged(operation, state.reducer, partial, groups, count)


def _finish(reducer: Reducer, partial: Column | SpilledValues, *others: Column) -> Column:
    match reducer.name:
        case "mean":
            return scalars.means(partial, *others)
        case "std":
            return coalesced(others[0], moments.deviations(partial))
        case "quantile" if isinstance(partial, SpilledValues):
            found = value_lists.quantile_of_sorted(partial.sorted(), partial.count, reducer.q)
            return coalesced(others[0], found)
        case "quantile":
            return coalesced(others[0], value_lists.quantiles(partial, reducer.q))
        case "count_distinct" if isinstance(partial, SpilledValues):
            return value_lists.distinct_of_sorted(partial.sorted())
        case "count_distinct":
            return pa.array(value_lists.lengths(partial))
        case "approx_distinct":
            return value_lists.estimates(partial)
    return partial


def _is_ordered(lists: Column) -> bool:
    return pa.types.is_list(lists.type) and scalars.suits_arrow("max", lists.flatten())


def _not_a_key(state: State, error: UserCodeError) -> UserCodeError:
    of = "" if state.input is None else f" of the column {state.input!r}"
    return UserCodeError(f"{state.reducer} compares the values{of} as keys. {error}")


def ones(count: int) -> Column:
    """The input of a reducer that counts records."""
    return pa.array(np.ones(count, np.int64))
