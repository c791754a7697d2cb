"""Filters compare by value, in every source and at every level of pruning."""

import math
import operator
import random
import time as clock
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

import mr_dag as mr
from tests.fixtures.reading import read, write
from tests.tables.lakes import Delta, Iceberg

MIDNIGHT = datetime(2026, 3, 2, tzinfo=UTC)
INSTANTS = [MIDNIGHT + timedelta(microseconds=n) for n in (-1, 0, 1, 999, 1001)]
TOKYO = timezone(timedelta(hours=9))
LONG_TEXT = "é" * 70
FLOAT32_TENTH = float(np.float32(0.1))


def pair_with_self(*values):
    return [(value, value) for value in values]


#: For each column: its type, its values, and pairs of a filter value and its meaning in Python.
COLUMNS = {
    "count": (
        pa.int32(),
        [-(2**31), 0, 1, 2, 2**31 - 1],
        [*pair_with_self(0, 1.0, 1.5, -0.5, 2**31, -(2**70), math.inf, math.nan), ("2", 2)],
    ),
    "big": (
        pa.int64(),
        [2**62 - 1, 2**62, 2**62 + 1, -1, 0],
        [*pair_with_self(2**62, 2.0**62, 2**63, Decimal("-0.5")), (np.uint8(0), 0)],
    ),
    "price": (
        pa.decimal128(6, 2),
        list(map(Decimal, ["0.10", "19.98", "19.99", "20.00", "9999.99"])),
        [
            *((value, Fraction("19.99")) for value in (19.99, "19.99", np.float32(19.99))),
            *((value, Fraction(str(value))) for value in (0.1, 19.985, 20, 1e30, -1e-30)),
            (Decimal("19.990"), Fraction("19.99")),
        ],
    ),
    "ratio": (
        pa.float32(),
        [-0.0, FLOAT32_TENTH, math.nan, 1.0, math.inf],
        [
            *((value, FLOAT32_TENTH) for value in (0.1, "0.1", Decimal("0.1"), FLOAT32_TENTH)),
            *pair_with_self(0, 1, 1e300, -1e300, 10**400, math.inf, math.nan),
        ],
    ),
    "score": (
        pa.float64(),
        [0.0, 0.1, 0.5, math.nan, 2.0],
        [*pair_with_self(-0.0, 0.1, 2, math.nan), (Decimal("0.1"), 0.1)],
    ),
    "text": (
        pa.string(),
        ["a", "b", LONG_TEXT, LONG_TEXT + "\U0001f600", "\U0010ffff"],
        pair_with_self("a", "aa", LONG_TEXT, LONG_TEXT + "\U0001f600", "\U0010ffff"),
    ),
    "flag": (pa.bool_(), [True, False, True, True, False], [(True, True), ("false", False)]),
    "day": (
        pa.date32(),
        [date(2026, 3, n) for n in (1, 2, 2, 3, 4)],
        [
            *((v, date(2026, 3, 2)) for v in ("2026-03-02", MIDNIGHT, np.datetime64("2026-03-02"))),
            *pair_with_self(date(2026, 3, 3), date.min, date.max),
        ],
    ),
    "at": (
        pa.timestamp("us", "UTC"),
        INSTANTS,
        [
            *((v, MIDNIGHT) for v in ("2026-03-02", "2026-03-02T09:00+09:00", MIDNIGHT.date())),
            *pair_with_self(*INSTANTS, INSTANTS[2].astimezone(TOKYO)),
            ("2026-03-02 00:00:00.0000015", pd.Timestamp("2026-03-02 00:00:00.0000015Z")),
        ],
    ),
    "key": (
        pa.uuid(),
        [UUID(int=n) for n in (0, 1, 2**127 - 1, 2**127, 2**128 - 1)],
        [*pair_with_self(UUID(int=1), UUID(int=2), UUID(int=2**127)), ("0" * 32, UUID(int=0))],
    ),
}
OPERATORS = {
    **{"=": operator.eq, "!=": operator.ne, "<": operator.lt},
    **{"<=": operator.le, ">": operator.gt, ">=": operator.ge},
}


def make_table(names):
    columns = {name: pa.array([*COLUMNS[name][1], None], COLUMNS[name][0]) for name in names}
    return pa.table({"id": range(6), **columns})


def evaluate_condition(value, test, meaning):
    if test in OPERATORS:
        return value is not None and OPERATORS[test](value, meaning)
    is_member = any(value == item or (value != value and item != item) for item in meaning)
    return is_member == (test == "in")


def generate_condition(generator, table):
    """A condition, and the ids of the rows that satisfy it."""
    name = generator.choice(table.column_names[1:])
    test = generator.choice([*OPERATORS, "in", "not in"])
    value, meaning = generator.choice(COLUMNS[name][2])
    if test not in OPERATORS:
        pairs = generator.sample([*COLUMNS[name][2], (None, None)], generator.randrange(4))
        value, meaning = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    values = enumerate(table[name].to_pylist())
    return (name, test, value), {n for n, v in values if evaluate_condition(v, test, meaning)}


def assert_matches_oracle(read_source, table, example_count):
    generator = random.Random(24)
    for _ in range(example_count):
        groups = [
            [generate_condition(generator, table) for _ in range(generator.choice([1, 1, 2]))]
            for _ in range(generator.choice([1, 1, 2]))
        ]
        filters = [[condition for condition, _ in group] for group in groups]
        expected = set().union(*(set.intersection(*(ids for _, ids in g)) for g in groups))
        assert get_ids(read_source(columns=["id"], filters=filters)) == sorted(expected), filters


def get_ids(dataset):
    return sorted(row["id"] for row in read(dataset))


@pytest.mark.parametrize("row_group_size", [1, 2, 6])
def test_parquet_matches_the_oracle(tmp_path, row_group_size):
    table = make_table(COLUMNS)
    pq.write_table(table, tmp_path / "a", row_group_size=row_group_size)
    assert_matches_oracle(lambda **options: mr.read_parquet(tmp_path, **options), table, 200)


def test_orc_matches_the_oracle(tmp_path):
    table = make_table(name for name in COLUMNS if name != "key")
    orc.write_table(table, tmp_path / "a")
    assert_matches_oracle(lambda **options: mr.read_orc(tmp_path, **options), table, 100)


@pytest.mark.parametrize("name", ["count", "price", "score", "flag", "day", "at", "key"])
def test_partition_directories_match_the_oracle(tmp_path, name):
    table, path = make_table([name]), tmp_path / "table"
    mr.from_items(table.to_pylist()).write_parquet(path, partition_by=name).run(local=True)
    assert_matches_oracle(lambda **options: mr.read_parquet(path, **options), table, 30)


@pytest.mark.parametrize("lake_class", [Delta, Iceberg])
@pytest.mark.parametrize("partition_by", [[], ["price", "day", "at"]])
def test_tables_match_the_oracle(tmp_path, lake_class, partition_by):
    lake = lake_class(tmp_path)
    table = make_table(name for name in COLUMNS if name != "key" or lake_class is Iceberg)
    lake.create(table[:2], partition_by)
    lake.append(table[2:4])
    lake.write(mr.from_arrow(table[4:]), "append").run(local=True)
    assert_matches_oracle(lake.read, table, 50)


@pytest.mark.parametrize(
    ("values", "data_type", "operand"),
    [
        ([0.05, 0.1, 0.2], pa.float16(), 0.1),
        ([0, 2**63, 2**64 - 1], pa.uint64(), 2**63),
        ([Decimal("0.1"), Decimal("0.2"), Decimal("0.3")], pa.decimal32(3, 1), 0.2),
        ([Decimal(10**70 + n) for n in range(3)], pa.decimal256(76, 2), 10**70 + 1),
        (["a", "b", "c"], pa.dictionary(pa.int8(), pa.string()), "b"),
        (["a", "b", "c"], pa.large_string(), "b"),
        (["a", "b", "c"], pa.string_view(), "b"),
        (["1", "2", "3"], pa.json_(), "2"),
        ([b"aa", b"bb", b"cc"], pa.binary(2), b"bb"),
        ([time(8), time(9, 30), time(10)], pa.time32("ms"), "09:30"),
        ([timedelta(n) for n in range(3)], pa.duration("s"), timedelta(1)),
        ([0, 1, 2], pa.timestamp("ns"), "1970-01-01 00:00:00.000000001"),
        ([0, 1, 2], pa.timestamp("ns", "UTC"), pd.Timestamp(1, tz="Asia/Tokyo")),
        ([-1, 0, 1], pa.timestamp("ms"), date(1970, 1, 1)),
        ([-1, 0, 1], pa.timestamp("ms", "Asia/Tokyo"), "1970-01-01"),
        # New York's clocks showed 01:30 at both the first and the second.
        (
            [1636263000000 + n * 3600000 for n in range(3)],
            pa.timestamp("ms", "America/New_York"),
            "2021-11-07T06:30Z",
        ),
    ],
)
def test_every_operator_on_other_types(tmp_path, values, data_type, operand):
    table = pa.table({"id": range(3), "x": pa.array(values, data_type)})
    for row_group_size in (1, 3):
        pq.write_table(table, tmp_path / "a", row_group_size=row_group_size)
        for test, compare in OPERATORS.items():
            dataset = mr.read_parquet(tmp_path, ["id"], [("x", test, operand)])
            assert get_ids(dataset) == [n for n in range(3) if compare(n, 1)], test
        assert get_ids(mr.read_parquet(tmp_path, ["id"], [("x", "in", [operand])])) == [1]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (("day", ">=", datetime(2026, 3, 1, 12)), [1]),
        (("day", "=", datetime(2026, 3, 1, 12)), []),
        (("day", ">=", "2026-03"), [0, 1]),
        (("day", "<", "2027"), [0, 1]),
        (("nanos", "<", date.max), [0, 1]),
        (("nanos", "<=", date.min), []),
        (("tags", "in", [None]), [1]),
        (("nothing", "!=", 1), []),
        (("nothing", "in", [1, None]), [0, 1]),
        (("id", "<", "1e999999999"), [0, 1]),
        (("id", ">", Decimal("1e-999999999")), [1]),
    ],
)
def test_values_that_the_column_cannot_hold(tmp_path, condition, expected):
    columns = {"id": [0, 1], "day": [date(2026, 3, 1), date(2026, 3, 2)], "tags": [[1], None]}
    columns |= {"nanos": pa.array([0, 1], pa.timestamp("ns")), "nothing": [None, None]}
    pq.write_table(pa.table(columns), tmp_path / "a")
    assert get_ids(mr.read_parquet(tmp_path, ["id"], [condition])) == expected


def test_text_is_in_utc_whatever_the_process_time_zone(tmp_path, monkeypatch):
    pq.write_table(make_table(["at"]), tmp_path / "a")
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "Asia/Tokyo")
            clock.tzset()
            assert get_ids(mr.read_parquet(tmp_path, filters=[("at", "<", "2026-03-02")])) == [0]
    finally:
        clock.tzset()


@pytest.mark.parametrize(
    ("name", "invalid", "advice", "valid"),
    [
        ("at", datetime(2026, 3, 2), "pass a datetime with tzinfo=UTC", MIDNIGHT),
        ("at", "yesterday", 'ISO 8601 text such as "2026-03-02"', "2026-03-02"),
        ("naive", MIDNIGHT.isoformat(), "no UTC offset", "2026-03-02T00:00:00"),
        ("key", 1, "pass a uuid.UUID", UUID(int=1)),
        ("text", 1, "pass a str", "b"),
        ("flag", "maybe", "pass True or False", False),
    ],
)
def test_the_advice_of_an_error_can_be_followed(tmp_path, name, invalid, advice, valid):
    table = make_table(COLUMNS)
    table = table.append_column("naive", table["at"].cast(pa.timestamp("us")))
    pq.write_table(table, tmp_path / "a")
    with pytest.raises(mr.InputError, match=f"{name} is .*{advice}"):
        read(mr.read_parquet(tmp_path, filters=[(name, "=", invalid)]))
    assert 1 in get_ids(mr.read_parquet(tmp_path, filters=[(name, "=", valid)]))


def test_rows_with_view_types_are_filtered(tmp_path):
    columns = {"text": pa.array(["a", "é"], pa.string_view()), "key": [UUID(int=1), None]}
    table = pa.table(columns | {"list": pa.array([[], [b"b"]], pa.list_(pa.binary_view()))})
    pq.write_table(table, tmp_path / "a")
    assert read(mr.read_parquet(tmp_path, filters=[("text", ">", "a")])) == table[1:].to_pylist()


def test_each_file_is_filtered_in_its_own_types(tmp_path):
    for n, value in enumerate([np.float32(0.1), 0.1, Decimal("0.10"), 0]):
        pq.write_table(pa.table({"id": [n], "x": [value]}), tmp_path / str(n))
    dataset = mr.read_parquet(tmp_path, ["id"], [("x", "=", 0.1)], split_size="1MB")
    assert get_ids(dataset) == [0, 1, 2]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (("x", "=", np.float32(19.99)), [1]),
        (("x", "=", Decimal("1.50")), [0]),
        (("x", ">", 2), [1]),
    ],
)
def test_a_directory_of_unknown_type_is_parsed_as_a_number(tmp_path, condition, expected):
    for n, text in enumerate(["1.5", "19.99"]):
        pq.write_table(pa.table({"id": [n]}), write(tmp_path / f"x={text}/a", b""))
    assert get_ids(mr.read_parquet(tmp_path, filters=[condition])) == expected


def test_a_stored_column_takes_precedence_over_its_directory(tmp_path):
    path = write(tmp_path / "at=2026-03-02/count=01/a", b"")
    pq.write_table(make_table(["at", "count"])[2:3], path)
    filters = [("at", ">", "2026-03-02T00:00"), ("count", "=", "1")]
    assert get_ids(mr.read_parquet(tmp_path, filters=filters)) == [2]
    write(tmp_path / "at=2026-03-02/count=02/a", "pruned, so never read")
    assert get_ids(mr.read_parquet(tmp_path, filters=filters)) == [2]


def test_the_schema_survives_a_filter_that_no_row_passes(tmp_path):
    table, filters = make_table(["price", "at"]), [("id", ">", 9)]
    pq.write_table(table, tmp_path / "parquet")
    lakes = [Delta(tmp_path / "delta"), Iceberg(tmp_path)]
    for lake in lakes:
        lake.create(table)
    datasets = [lake.read(filters=filters) for lake in lakes]
    for dataset in [mr.read_parquet(tmp_path / "parquet", filters=filters), *datasets]:
        assert dataset.to_arrow(local=True) == table[:0]
