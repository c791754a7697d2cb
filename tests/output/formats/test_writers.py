"""What each format writes, from Python records and from Arrow columns."""

import json
import math
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mr_dag.errors import OutputError
from mr_dag.output.folder.destination import Folder
from mr_dag.output.formats.csv import CsvFormat
from mr_dag.output.formats.jsonl import JsonlFormat
from mr_dag.output.formats.parquet.format import ParquetFormat
from mr_dag.output.formats.parquet.row_groups import ParquetEncoder
from mr_dag.output.formats.records import RecordsFormat
from mr_dag.output.formats.text import TextFormat
from mr_dag.protocol.status import Outcome
from tests.output.driving import attempt, claim, write

Point = namedtuple("Point", "x y z")


@dataclass
class Visit:
    user: str
    pages: list


@pytest.fixture
def written(tmp_path):
    """The bytes of one part that was given these batches."""

    def run(format, *batches, **options):
        committer = claim(Folder(tmp_path, format, "overwrite", **options))
        (file,) = committer.commit(Outcome({}, results=(attempt(committer, 0, *batches),)))
        return Path(file).read_bytes()

    return run


def parquet_rows(data):
    return pq.read_table(pa.BufferReader(data)).to_pylist()


def test_text(written):
    records = ["a\u2028b", "", ("k", 1), ("k", None, 2.5), {"a": "x", "b": b"y"}, 7, b"\xc3\xa9"]
    expected = "a\u2028b\n\nk\t1\nk\tNone\t2.5\nx\ty\n7\né\n"
    assert written(TextFormat(), records, []) == expected.encode()
    assert written(TextFormat("utf-16"), ["é"], pa.array(["b"])) == "é\nb\n".encode("utf-16")


def test_jsonl_loses_nothing(written):
    records = [
        {"a": None, "b": [math.inf]},
        "\ud800\n",
        10**30,
        {None: 1},
        [None, 10**30],
        -math.inf,
    ]
    lines = written(JsonlFormat(), [*records, math.nan]).splitlines()
    records[3] = {"null": 1}
    assert list(map(json.loads, lines[:-1])) == records and lines[-1] == b"NaN"
    others = [
        np.int64(1),
        np.array([1.5]),
        date(2020, 1, 2),
        Visit("é", []),
        ("k", Decimal("1.10")),
    ]
    expected = '1\n[1.5]\n"2020-01-02"\n{"user":"é","pages":[]}\n["k","1.10"]\n'
    assert written(JsonlFormat(), others) == expected.encode()


def test_csv(written):
    rows = [{"a": 'x,"\n', "b": None}, {"b": [1, "é"], "a": np.float64(0.5)}]
    assert written(CsvFormat(), rows) == 'a,b\r\n"x,""\n",\r\n0.5,"[1,""é""]"\r\n'.encode()
    assert written(CsvFormat(), [("k", 1)]) == b"key,value\r\nk,1\r\n"
    assert written(CsvFormat(), [Point(1, 2, 3)]) == b"x,y,z\r\n1,2,3\r\n"
    assert written(CsvFormat(";", ["b", "a"]), [(1, 2), {"a": 3}]) == b"b;a\r\n1;2\r\n;3\r\n"
    empty = [(None, ""), ("\n,\r\n", None)]
    assert written(CsvFormat(), empty) == b'key,value\r\n"",\r\n"\n,\r\n",\r\n'
    assert written(CsvFormat(), pa.array([{"a": "", "b": ""}])) == b'a,b\r\n"",\r\n'
    assert written(CsvFormat(columns=["a"])) == b"a\r\n"


def test_records(written):
    assert written(RecordsFormat(), [b"ab", bytearray(b"cd"), (b"e", b"f")]) == b"abcdef"


def test_parquet_keeps_types(written):
    row = {
        "n": 2**62,
        "money": Decimal("1.25"),
        "at": datetime(9999, 1, 1, tzinfo=timezone(timedelta(hours=2))),
        "day": date(2020, 1, 2),
        "raw": b"\xff",
        "deep": {"list": [{"a": 1.5}, None]},
    }
    assert parquet_rows(written(ParquetFormat(), [row])) == [row]


def test_nanoseconds_are_kept(written):
    text = "2020-01-02T00:00:00.000000001"
    rows = parquet_rows(written(ParquetFormat(), [{"at": pd.Timestamp(text)}, {"at": pd.NaT}]))
    assert rows == [{"at": pd.Timestamp(text)}, {"at": None}]
    assert written(JsonlFormat(), [np.datetime64(text)]) == f'"{text}"\n'.encode()


def test_nanoseconds_are_kept_in_durations_and_at_any_depth(written):
    at, took = pd.Timestamp("2020-01-02T00:00:00.000000001Z"), pd.Timedelta(1)
    fine = {"took": took, "deep": {"at": [at], "took": took, "end": datetime.max}}
    coarse = {"took": timedelta(1), "deep": {"at": [], "took": timedelta(1), "end": None}}
    for batches in [[coarse, fine]], [[coarse], [fine]]:
        assert parquet_rows(written(ParquetFormat(), *batches)) == [coarse, fine]


def test_an_enum_that_is_a_str_or_int_is_written_as_its_value(tmp_path):
    colour, size = Enum("Colour", {"RED": "red"}, type=str), Enum("Size", {"BIG": 7}, type=int)
    row = {"colour": colour.RED, "size": size.BIG}
    (file,) = write(Folder(tmp_path, CsvFormat(), partition_by=list(row)), [row])
    assert file == f"{tmp_path}/colour=red/size=7/part-00000.csv"
    assert Path(file).read_bytes() == b"colour,size\r\nred,7\r\n"


def test_parquet_with_a_schema(written):
    schema = pa.schema({"n": pa.uint64(), "m": pa.map_(pa.string(), pa.int8()), "f": pa.float32()})
    data = written(ParquetFormat(schema), [(2**63, {"a": 1}, 1), {"f": 0.5}])
    assert pq.read_schema(pa.BufferReader(data)).types == schema.types
    assert parquet_rows(data) == [
        {"n": 2**63, "m": [("a", 1)], "f": 1.0},
        {"n": None, "m": None, "f": 0.5},
    ]


NESTED = ParquetFormat(pa.schema([("n", pa.int64()), ("s", pa.struct([("a", pa.int64())]))]))
COUNTS = pa.struct({"counts": pa.list_(pa.map_(pa.string(), pa.int64()))})
MAPS = ParquetFormat(pa.schema({"s": COUNTS}))


def test_maps_are_given_as_dicts_or_as_pairs(written):
    data = written(MAPS, [{"s": {"counts": [{"a": 1}, [("b", None)], None, {}]}}, {"s": None}])
    counts = [[("a", 1)], [("b", None)], None, []]
    assert parquet_rows(data) == [{"s": {"counts": counts}}, {"s": None}]


@pytest.mark.parametrize(
    ("format", "batches", "message"),
    [
        (TextFormat(), [["a", "b\nc"]], r"'b\\nc' holds a line break"),
        (TextFormat(), [[("a", "b\r")]], "line break"),
        (TextFormat(), [pa.array(["a", "b\n"])], "line break"),
        (TextFormat(), [pa.array([b"\xff"])], "not utf-8 text"),
        (TextFormat("ascii"), [["a", "né"]], "'né' holds 'é'"),
        (JsonlFormat(), [[object()]], "no form for a object"),
        (CsvFormat(), [["text"]], "not the str"),
        (CsvFormat(), [[(1, 2, 3)]], "columns="),
        (CsvFormat(), [[{1: 2}]], "name is a str"),
        (CsvFormat(), [[{"a": b"x"}]], "decode the bytes"),
        (CsvFormat(), [[{"a": "\ud800"}]], "lone surrogate"),
        (CsvFormat(columns=["a"]), [[{"a": 1, "b": 2}]], "'b', which columns="),
        (RecordsFormat(), [["text"]], "takes bytes"),
        (RecordsFormat(), [[b"a"], pa.array([b"bc"])], "1 and 2 bytes"),
        (ParquetFormat(), [[{"a": "x"}, {"a": b"x"}]], "'a' mixes bytes and str"),
        (ParquetFormat(), [[{"a": {"b": [1.5, True]}}]], r"'a.b\[\]' mixes bool and float"),
        (ParquetFormat(), [[{"a": date.min}, {"a": datetime.min}]], "mixes date and datetime"),
        (ParquetFormat(), [[{"a": datetime.now()}, {"a": datetime.now(UTC)}]], "time zone"),
        (ParquetFormat(), [[{"a": 1}], [{"a": "x"}]], "'a' is int64 in some rows and string"),
        (ParquetFormat(), [[{"a": 2**53 + 1}], [{"a": 0.5}]], "'a' does not fit double"),
        (ParquetFormat(), [[{"a": 2**64}]], "'a' does not fit"),
        (ParquetFormat(), [[{}]], "no columns"),
        (ParquetFormat(), [[{"a": [time(1, tzinfo=UTC)]}]], "time of day with a time zone"),
        (MAPS, [[{"s": {"counts": [{"a": 1.5}]}}]], r"value\]' does not fit int64"),
        (MAPS, [[{"s": {"other": 1}}]], "'s.other', which schema="),
        (NESTED, [[{"n": 1.5}]], "'n' does not fit int64"),
        (NESTED, [[{"other": 1}]], "'other', which schema="),
        (NESTED, [[{"s": {"a": 1, "b": 2}}]], "'s.b', which schema="),
    ],
)
def test_what_a_format_cannot_hold_is_refused(written, format, batches, message):
    with pytest.raises(OutputError, match=message):
        written(format, *batches)


def test_records_of_two_sizes_in_two_parts_are_refused(tmp_path):
    with pytest.raises(OutputError, match="1 and 2 bytes"):
        write(Folder(tmp_path, RecordsFormat()), [b"a"], [], [b"bc"])


@pytest.mark.parametrize("format", [TextFormat(), JsonlFormat(), CsvFormat(), ParquetFormat()])
def test_a_record_is_fixed_when_it_is_captured(tmp_path, written, format):
    expected = written(format, [{"a": [1]}, {"a": [1, 2]}])
    committer = claim(Folder(tmp_path, format, "overwrite"))
    writer, record, captured = committer.open(0, 0), {"a": []}, []
    for n in (1, 2):
        record["a"].append(n)
        captured.append(writer.capture(record))
    record.clear()
    writer.write(captured)
    (file,) = committer.commit(Outcome({}, results=(writer.close(),)))
    assert Path(file).read_bytes() == expected and writer.bytes_written == len(expected)


words = st.text('ab,"é\t ', max_size=3)
fields = st.sampled_from(
    [
        (pa.string(), words),
        (pa.large_string(), st.none() | words),
        (pa.string_view(), words),
        (pa.int64(), st.integers(-5, 5)),
        (pa.float64(), st.none() | st.floats()),
        (pa.bool_(), st.booleans()),
        (pa.list_(pa.int64()), st.lists(st.integers(0, 9), max_size=2)),
    ]
)


@st.composite
def columns(draw):
    rows = draw(st.integers(2, 5))
    arrays = [
        pa.array(draw(st.lists(values, min_size=rows, max_size=rows)), kind)
        for kind, values in draw(st.lists(fields, min_size=1, max_size=3))
    ]
    return pa.StructArray.from_arrays(arrays, list("abc")[: len(arrays)])[draw(st.integers(0, 1)) :]


@settings(max_examples=60)
@given(columns(), st.sampled_from([TextFormat(), JsonlFormat(), CsvFormat()]))
def test_a_column_is_written_as_its_records_are(written, column, format):
    assert written(format, column) == written(format, column.to_pylist())
    if not isinstance(format, CsvFormat):
        assert written(format, column.field(0)) == written(format, column.field(0).to_pylist())


CELLS = st.sampled_from([None, "", "None", "%s", " ", 1.5, -7, True, "a,b", '"', "\r", "\n", ";"])


@settings(max_examples=80)
@given(st.lists(st.tuples(CELLS, CELLS), max_size=3), st.sampled_from(",;% 1N"))
def test_many_csv_rows_are_written_as_a_few_are(written, odd, delimiter):
    rows = [("a", 2)] * 100 + odd
    few_at_a_time = (rows[start : start + 20] for start in range(0, len(rows), 20))
    assert written(CsvFormat(delimiter), rows) == written(CsvFormat(delimiter), *few_at_a_time)


def test_parquet_rows_may_order_their_columns_differently(written):
    rows = [{"a": 1, "b": 2}, {"b": 3, "a": 4}]
    assert parquet_rows(written(ParquetFormat(), rows)) == rows
    sparse = parquet_rows(written(ParquetFormat(), [{"a": 1}, {"b": 2}]))
    assert sparse == [{"a": 1, "b": None}, {"a": None, "b": 2}]


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary(2), pa.binary_view()])
def test_slices_of_binary_columns(written, kind):
    column = pa.array([b"ab", b"cd", b"ef", b"gh"], kind)
    rows = pa.StructArray.from_arrays([column], ["record"])
    assert written(RecordsFormat(), column[1:3], column[:0], rows[3:]) == b"cdefgh"
    assert written(TextFormat(), column[1:3]) == b"cd\nef\n"


@pytest.mark.parametrize("compression", ["gzip", "bz2", "xz", "zstd", "lz4"])
def test_compression_with_a_late_column_and_an_empty_part(tmp_path, compression):
    committer = claim(Folder(tmp_path, CsvFormat(), compression=compression))
    long = "x" * 200_000
    results = (
        attempt(committer, 0, [{"a": "1\r\n"}], [{"b": long}, {"a": 3, "c": 4}]),
        attempt(committer, 1),
        attempt(committer, 2, pa.array([{"c": 5, "a": 6}])),
    )
    texts = []
    for file in committer.commit(Outcome({}, results=results)):
        with fsspec.open(file, compression="infer") as stream:
            texts.append(stream.read().decode())
    header = "a,b,c\r\n"
    assert texts == [f'{header}"1\r\n",,\r\n,{long},\r\n3,,4\r\n', header, f"{header}6,,5\r\n"]


@pytest.mark.parametrize("buffer_bytes", [0, ParquetEncoder.buffer_bytes])
def test_parquet_has_one_schema_over_all_parts(place, monkeypatch, buffer_bytes):
    monkeypatch.setattr(ParquetEncoder, "buffer_bytes", buffer_bytes)
    committer = claim(place.folder(format=ParquetFormat()))
    arrow = pa.array([{"n": 3, "late": "z"}], pa.struct({"n": pa.int8(), "late": pa.large_utf8()}))
    results = (
        attempt(
            committer, 0, [{"n": 1, "s": {}, "l": []}], [{"n": 2.5, "s": {"a": 1}}], [{"l": [{}]}]
        ),
        attempt(committer, 1),
        attempt(
            committer, 2, [{"late": None, "s": {"b": "x"}, "l": [{"c": Decimal("1.5")}]}], arrow
        ),
    )
    committer.commit(Outcome({}, results=results))

    parts = [pq.read_table(pa.BufferReader(place.cat(f"part-0000{n}.parquet"))) for n in range(3)]
    assert pa.concat_tables(parts).to_pydict() == {
        "n": [1, 2.5, None, None, 3],
        "s": [{"a": None, "b": None}, {"a": 1, "b": None}, None, {"a": None, "b": "x"}, None],
        "l": [[], None, [{"c": None}], [{"c": Decimal("1.5")}], None],
        "late": [None, None, None, None, "z"],
    }
    place.assert_tidy()


@pytest.mark.parametrize("other", ["text", 0.5])
def test_parts_that_no_schema_holds_leave_the_earlier_output(place, other):
    write(place.folder(), "a")
    with pytest.raises(OutputError, match="the column 'n'"):
        write(place.folder("overwrite", ParquetFormat()), [{"n": 2**53 + 1}], [{"n": other}])
    assert place.lines() == ["a"]
    place.assert_tidy()
