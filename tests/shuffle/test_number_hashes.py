"""Numbers and times hash uniformly, and equal values hash equally in every representation."""

from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import mr_dag as mr
from mr_dag.records.columns import column
from mr_dag.shuffle.partitioner import by_hash, hashes

BASE = 1_800_000_000_000_000_000
KEY_COUNT = 2000
KEY_FACTORIES = {
    "int64": lambda n: BASE + n,
    "negative": lambda n: -BASE - n,
    "big int": lambda n: 10**30 + n,
    "beyond float": lambda n: 10**400 + n,
    "integral Decimal": lambda n: Decimal(BASE + n),
    "long Decimal": lambda n: Decimal(f"1.{n:025}"),
    "huge Decimal": lambda n: Decimal(f"{n + 1}E+999999999"),
    "Fraction": lambda n: Fraction(1, 3) + Fraction(n, 10**30),
    "far datetime": lambda n: datetime(9000, 1, 1) + timedelta(microseconds=n),
    "zoned datetime": lambda n: datetime(9000, 1, 1, tzinfo=UTC) + timedelta(microseconds=n),
    "Timestamp": lambda n: pd.Timestamp(BASE + n),
    "time": lambda n: time(23, 59, 59, n),
    "long timedelta": lambda n: timedelta(days=999_999_999 // 10, microseconds=n),
    "Timedelta": lambda n: pd.Timedelta(n),
    "tuple": lambda n: ("a", (BASE + n, None)),
}
ARROW_TYPES = [pa.uint64(), pa.timestamp("ns"), pa.duration("ns"), pa.decimal128(38, 0)]


def assert_uniform(keys):
    assert len(set(hashes(keys).tolist())) == KEY_COUNT
    assert np.bincount(by_hash(keys, 10), minlength=10).min() > 150


@pytest.mark.parametrize("name", KEY_FACTORIES)
def test_neighbouring_keys_hash_uniformly(name):
    assert_uniform(column(list(map(KEY_FACTORIES[name], range(KEY_COUNT)))))


@pytest.mark.parametrize("data_type", ARROW_TYPES, ids=str)
def test_neighbouring_arrow_keys_hash_uniformly(data_type):
    assert_uniform(pa.array(range(BASE, BASE + KEY_COUNT)).cast(data_type))


@pytest.mark.parametrize("name", ["int64", "long Decimal", "Timestamp", "tuple"])
def test_sample_and_approx_distinct_tell_neighbouring_keys_apart(name):
    rows = mr.from_items([{"id": KEY_FACTORIES[name](n)} for n in range(KEY_COUNT)])
    assert 150 < rows.sample(0.1, key="id").count(local=True) < 250
    (result,) = rows.aggregate([], count=("id", mr.approx_distinct)).collect(local=True)
    assert result["count"] == pytest.approx(KEY_COUNT, rel=0.05)


@given(st.integers(-(2**65), 2**65) | st.integers(2**53 - 3, 2**53 + 3), st.integers(0, 18))
@example(2**63 - 1, 0)
@example(-(2**63), 0)
@example(2**64 - 1, 0)
@example(2**60, 0)
@example(5**18, 18)
@example(10**19, 0)
def test_equal_numbers_hash_equally(coefficient, scale):
    decimal, fraction = Decimal(f"{coefficient}E-{scale}"), Fraction(coefficient, 10**scale)
    columns = [column([decimal]), column([fraction]), column([decimal, "other kind"])]
    columns += [pa.array([decimal], t) for t in (pa.decimal128(38, scale), pa.decimal256(70, 30))]
    if float(fraction) == fraction:
        columns.append(column([float(fraction)]))
    if fraction.is_integer():
        columns.append(column([int(fraction)]))
        if 0 <= fraction < 2**64:
            columns.append(pa.array([int(fraction)], pa.uint64()))
    assert len({hashes(keys)[0] for keys in columns}) == 1


@given(st.integers(-(2**63) + 1, 2**63 - 1), st.timedeltas())
def test_equal_times_hash_equally(nanoseconds, duration):
    seconds = duration // timedelta(seconds=1)
    for value, ticks, data_type in [
        (pd.Timedelta(nanoseconds), nanoseconds, pa.duration("ns")),
        (pd.Timestamp(nanoseconds // 2), nanoseconds // 2, pa.timestamp("ns")),
        (timedelta(seconds=seconds), seconds, pa.duration("s")),
    ]:
        assert hashes(column([value]))[0] == hashes(pa.array([ticks], data_type))[0]


@pytest.mark.parametrize("key", [True, -7, 2**53, 2**70, 0.1, Decimal("19.99"), Fraction(1, 10)])
def test_a_key_that_a_float_identifies_hashes_to_its_bits(key):
    """Existing samples depend on these values."""
    assert hashes(column([key]))[0] == np.float64(key).view(np.uint64)
