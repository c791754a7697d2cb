"""Check the arguments of a dataset's steps, and put them in the form that the plan has."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from numbers import Real

from mr_dag.api.arguments import byte_count, flag, plain_function, whole_number
from mr_dag.nodes import Function, Reducer, Selector, Share, StepKind
from mr_dag.protocol.calls import Calls, is_async

MOST_PARTITIONS = 100_000
MOST_CONCURRENCY = 10_000
LEAST_FILE_SIZE = 10_000
Key = Function | str | Sequence[str]


def all_str(values: Sequence[object]) -> bool:
    return all(isinstance(value, str) for value in values)


def partitions(count: int | None) -> int | None:
    if count is not None and whole_number("partitions", count) > MOST_PARTITIONS:
        raise ValueError(f"partitions must be at most {MOST_PARTITIONS:,}, not {count:,}")
    return count and int(count)


def calls(
    kind: StepKind, fn: Function, concurrency: int, rate: float | None, batch_size: int | None
) -> Calls:
    if kind == "map_partitions" or not is_async(fn):
        plain_function("fn", fn)
    if whole_number("concurrency", concurrency) > MOST_CONCURRENCY:
        raise ValueError(f"concurrency must be at most {MOST_CONCURRENCY:,}, not {concurrency:,}")
    if rate is not None and not (isinstance(rate, Real) and 0 < float(rate) < math.inf):
        raise ValueError(f"rate must be a number of calls a second above 0, or None, not {rate!r}")
    size = None if batch_size is None else whole_number("batch_size", batch_size)
    return Calls(int(concurrency), rate and float(rate), size)


def selector(name: str, key: Key) -> Selector:
    if isinstance(key, str):
        return key
    if callable(key):
        plain_function(name, key)
        return key
    if not isinstance(key, list | tuple) or not key or not all_str(key):
        raise TypeError(f"{name} must be a function, a column's name or a list of names: {key!r}")
    return tuple(key)


def aggregate_output(name: str, output: object) -> tuple[str | None, Reducer]:
    match output:
        case Reducer(name="count"):
            return None, output
        case (str(column), Reducer() as reducer):
            return column, reducer
    raise TypeError(f'{name} must be mr.count or like ("column", mr.sum), not {output!r:.100}')


def optional_selector(key: Key | None) -> Selector | None:
    return None if key is None else selector("key", key)


def join_keys(on: Key | None, left: Key | None, right: Key | None) -> tuple[Selector, Selector]:
    if on is not None and left is None and right is None:
        left = right = on
    elif on is not None or left is None or right is None:
        raise ValueError("pass either on, or both left_on and right_on")
    return selector("left_on", left), selector("right_on", right)


def directions(reverse: bool | Sequence[bool], key: Selector | None) -> bool | tuple[bool, ...]:
    if not isinstance(reverse, list | tuple):
        return flag("reverse", reverse)
    names = (key,) if isinstance(key, str) else key
    if not isinstance(names, tuple) or len(names) != len(reverse):
        raise TypeError(
            f"reverse must be True or False, or a list with one for each column of key: {reverse!r}"
        )
    flags = tuple(flag("reverse", direction) for direction in reverse)
    return flags if len(set(flags)) > 1 else flags[0]


def shares(verb: str, fractions: Sequence[float], seed: int) -> list[Share]:
    """The planner extends the salt of a nested sample: see ``get_independent_share``."""
    for fraction in fractions:
        if not isinstance(fraction, Real) or not 0 <= float(fraction) <= 1:
            raise ValueError(f"a fraction is a number from 0 to 1, not {fraction!r}")
    edges = [0.0, *accumulate(map(float, fractions))]
    if verb == "split":
        if not math.isclose(edges[-1], 1):
            raise ValueError(f"the fractions of split must add up to 1, not {edges[-1]:g}")
        edges[-1] = 1.0
    salt = f"{verb} {whole_number('seed', seed, least=0)}"
    return [Share(low, high, salt) for low, high in pairwise(edges)]


def file_size(size: int | str | None) -> int | None:
    """The limit catches a number that was meant as megabytes."""
    if (count := byte_count("target_file_size", size)) is not None and count < LEAST_FILE_SIZE:
        raise ValueError(f'target_file_size is in bytes, or like "128MB", not {size!r}')
    return count
