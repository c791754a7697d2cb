"""Arguments that Python would take for something other than what was meant."""

from functools import partial

import numpy as np
import pytest

import mr_dag as mr

ROWS = mr.from_items([{"a": 1, "b": 2}, {"a": 0, "b": 1}])


async def never(*_):
    return False


async def yielding(*_):
    yield 1


class Client:
    async def __call__(self, row):
        return False


@pytest.mark.parametrize("function", [never, yielding, partial(never, 1), Client()])
@pytest.mark.parametrize(
    "use",
    [
        ROWS.map_partitions,
        ROWS.map_values,
        ROWS.sort,
        partial(ROWS.join, ROWS),
        partial(ROWS.map_reduce, dict.items),
        partial(mr.top, 1),
        lambda function: ROWS.write_text("out", require=function),
    ],
)
def test_an_async_function_is_refused(use, function):
    with pytest.raises(TypeError, match=r"async def.*asyncio\.run"):
        use(function)


@pytest.mark.parametrize("function", [lambda row: never(row), lambda row: (False for _ in row)])
def test_a_filter_that_gives_no_answer_is_refused(function):
    with pytest.raises(mr.UserCodeError, match="true whatever the record"):
        ROWS.filter(function).collect(local=True, max_bad_records=5)


@pytest.mark.parametrize("value", [[False], "false", "", None, 2])
def test_a_flag_is_true_or_false(value):
    with pytest.raises(TypeError, match="reverse must be True or False"):
        ROWS.sort(["a", "b"], reverse=value)
    with pytest.raises(TypeError, match="broadcast must be True or False"):
        ROWS.join(ROWS, "a", broadcast=value)


def test_a_flag_may_come_from_numpy():
    assert ROWS.sort("a", reverse=np.False_).take(1, local=True) == [{"a": 0, "b": 1}]
