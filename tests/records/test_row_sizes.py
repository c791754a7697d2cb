import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mr_dag.records.row_sizes import cuts, row_bytes

SHAPES = {
    "text": lambda texts: pa.array(texts, pa.string()),
    "dictionary": lambda texts: pa.array(texts, pa.string()).dictionary_encode(),
    "list": lambda texts: pa.array([t and [t] for t in texts], pa.list_(pa.large_string())),
    "struct": lambda texts: pa.array([{"a": 1, "b": t} for t in texts]),
    "map": lambda texts: pa.array([t and {1: t} for t in texts], pa.map_(pa.int8(), pa.string())),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_row_has_its_own_size(shape):
    lengths = [5000, 1, None, 9000, 1, 700]
    array = SHAPES[shape]([length and "x" * length for length in lengths])
    excess = row_bytes(array[1:]) - [length or 0 for length in lengths[1:]]
    assert all(0 <= excess[row] < 40 for row in (0, 2, 3, 4))
    assert len(row_bytes(array[:0])) == 0


@given(st.lists(st.integers(1, 30)), st.integers(1, 40), st.integers(1, 6))
def test_cuts_cover_the_rows_and_are_full(sizes, most_bytes, most_rows):
    parts = list(cuts(np.array(sizes, np.int64), most_bytes, most_rows))
    assert [size for part in parts for size in sizes[part]] == sizes
    for part in parts:
        run = sizes[part]
        assert len(run) == 1 or (sum(run) <= most_bytes and len(run) <= most_rows)
        if part.stop < len(sizes):
            assert len(run) == most_rows or sum(run) + sizes[part.stop] > most_bytes
