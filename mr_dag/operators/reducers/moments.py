"""The partial results of ``mr.std``, merged by the formula of Chan, Golub and LeVeque.

Each is a count, an origin, the mean's distance from the origin, and the sum of squared distances
from the mean. The origin is the first value, so that an offset common to all costs no precision.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mr_dag.records.columns import Column, tuples


def of_each(floats: Column) -> Column:
    zeros = pa.array(np.zeros(len(floats)))
    return tuples([floats.is_valid().cast(pa.float64()), floats.fill_null(0.0), zeros, zeros])


def merged(moments: Column, groups: NDArray[Any], count: int) -> Column:
    fields = [field.fill_null(0.0).to_numpy() for field in moments.flatten()]
    filled = fields[0] > 0
    sizes, origins, means, squares = (field[filled] for field in fields)
    groups = groups[filled]
    origin = np.zeros(count)
    origin[groups[::-1]] = origins[::-1]  # Of several writes to a place, the last one stays.
    with np.errstate(all="ignore"):
        means = origins - origin[groups] + means
        size = np.bincount(groups, sizes, count)
        mean = np.bincount(groups, sizes * means, count) / np.maximum(size, 1)
        square = np.bincount(groups, squares + sizes * (means - mean[groups]) ** 2, count)
    return tuples([pa.array(part, pa.float64()) for part in (size, origin, mean, square)])


def deviations(moments: Column) -> Column:
    sizes, _, _, squares = (field.to_numpy() for field in moments.flatten())
    return pa.array(np.sqrt(squares / np.maximum(sizes - 1, 1)), mask=sizes < 2)
