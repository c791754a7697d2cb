from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from mr_dag.records.to_python import to_list, to_rows

MOMENTS = [datetime(1, 1, 1), None, datetime(9999, 12, 31, 23, 59, 59), datetime(1969, 1, 1)]
COLUMNS = [
    pa.array([1, None, 2**63 - 1, -(2**63)]),
    pa.array([0, None, 2**64 - 1, 1], pa.uint64()),
    pa.array([1, 2, 3, 4], pa.int8()),
    pa.array([0.1, None, float("nan"), -0.0]),
    pa.array([0.1, None, float("inf"), 1], pa.float32()),
    pa.array([True, None, False, True]),
    pa.array(["a\0", None, "é", ""]),
    pa.array(["a", None, "é", ""], pa.string_view()),
    pa.array([b"a\0", None, b"", b"\0"], pa.large_binary()),
    pa.array([date.min, None, date.max, date(1970, 1, 1)]),
    *(pa.array(MOMENTS, pa.timestamp(unit)) for unit in ("s", "ms", "us")),
    pa.array([1, None, 2000, -1], pa.timestamp("ns")),
    pa.array([datetime(2020, 1, 1, tzinfo=UTC), None, *MOMENTS[3:] * 2], pa.timestamp("us", "UTC")),
    pa.array([0, None, 10**15 + 1, -1], pa.timestamp("us", "Europe/Paris")),
    pa.array([time(1), None, time(2), time(3)]),
    pa.array([timedelta(1), None, timedelta(-1), timedelta(0)]),
    pa.array([Decimal("1.50"), None, Decimal(0), Decimal("-0.01")]),
    pa.array([[1, None], None, [], [3]]),
    pa.array([{"a": [{"b": date.min}]}, None, {"a": None}, {"a": [None]}]),
    pa.array([{}, None, {}, {}], pa.struct([])),
    pa.array([[("k", 1)], None, [], [("k", None)]], pa.map_(pa.string(), pa.int8())),
    pa.array(["x", None, "y", "x"]).dictionary_encode(),
    pa.array([b"1" * 16, None, b"2" * 16, b"3" * 16], pa.uuid()),
    pa.nulls(4),
]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.type))
def test_every_slice_is_as_to_pylist_gives_it(column):
    for start in range(5):
        for end in range(start, 5):
            assert repr(to_list(column[start:end])) == repr(column[start:end].to_pylist())


def test_rows():
    names = [f"'}}{n}" for n in range(len(COLUMNS))]
    batch = pa.record_batch(COLUMNS, names)[1:]
    assert repr(to_rows(batch)) == repr(to_list(batch.to_struct_array())) == repr(batch.to_pylist())
    assert to_rows(batch.select([0])) == batch.select([0]).to_pylist()


@pytest.mark.parametrize(
    "column",
    [
        pa.array([10**8], pa.date32()),
        pa.array([-(2**63)], pa.timestamp("us")),
        pa.array([2**62], pa.timestamp("s")),
    ],
)
def test_a_time_outside_pythons_years_is_never_a_number_or_none(column):
    with pytest.raises((OverflowError, ValueError)):
        to_list(column)
