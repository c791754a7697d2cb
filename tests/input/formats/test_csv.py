import csv
import gzip
import io
import json
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr
from mr_dag.input.formats.csv.row_boundaries import CsvFraming
from tests.fixtures.reading import TaskEnv, cut_everywhere, read, same_wherever_cut, write

FIELD = st.text('a,"\r\né; ', max_size=4)
CLEAN = [{"a": "1", "b": "x"}, {"a": "2", "b": "y"}]


@pytest.fixture(params=["python", "arrow"])
def parser(request, monkeypatch):
    """Small files go to Python's parser, so Arrow's needs asking for."""
    if request.param == "arrow":
        monkeypatch.setattr("mr_dag.input.formats.csv.fields.WORTH_ARROW", 0)


pytestmark = pytest.mark.usefixtures("parser")


def rows(tmp_path, text, **options):
    return read(mr.read_csv(write(tmp_path / "a.csv", text), **options))


@settings(max_examples=40)
@given(
    st.lists(st.tuples(FIELD, FIELD).filter(any), max_size=4),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(",;"),
)
def test_rows_are_the_same_wherever_the_file_is_cut(tmp_path, table, quoting, delimiter):
    text = io.StringIO()
    csv.writer(text, quoting=quoting, delimiter=delimiter).writerows([("a\n", "b"), *table])
    path = write(tmp_path / "a.csv", "\ufeff" + text.getvalue())
    for records in cut_everywhere(mr.read_csv(path)):
        assert records == [{"a\n": a, "b": b} for a, b in table]


@settings(max_examples=80)
@given(st.text('a,""\n\n\r', max_size=20))
def test_malformed_files_give_the_same_rows_and_faults_wherever_they_are_cut(tmp_path, body):
    dataset = mr.read_csv(write(tmp_path / "a.csv", 'un"even\na,b\n' + body), skip_rows=1)
    expected = same_wherever_cut(dataset)
    lenient = [row for row in csv.reader(io.StringIO(body, newline="")) if len(row) == 2]
    remaining = iter(lenient)
    assert all(list(row.values()) in remaining for row in expected or ())


@settings(max_examples=60)
@given(
    st.text("a,, ''\\#\n\n\r", max_size=16),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_NONE]),
    st.sampled_from([None, None, "\\"]),
    st.sampled_from([None, None, "#"]),
    st.booleans(),
)
def test_every_dialect_reads_as_pythons_csv_does(tmp_path, body, quoting, escape, comment, spaces):
    options = {"quoting": quoting, "escapechar": escape, "skipinitialspace": spaces}
    path = write(tmp_path / "a.csv", "a,b\n" + body)
    found = same_wherever_cut(mr.read_csv(path, quotechar="'", comment=comment, **options))
    if not comment or "#" not in body:
        lines = io.StringIO(body, newline="")
        with suppress(csv.Error):
            parsed = list(csv.reader(lines, quotechar="'", strict=True, **options))
            if all(len(row) == 2 and any(row) for row in parsed):
                assert found == [{"a": a, "b": b} for a, b in parsed]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(*[st.text("a,'\\#\r\n ", max_size=4)] * 2).filter(any), max_size=3),
    st.sampled_from(["doubled", "escaped", "spaced", "commented"]),
)
def test_each_dialect_gives_back_the_rows_that_were_written(tmp_path, table, style):
    def quoted(value):
        if style == "escaped":
            return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
        return "'" + value.replace("'", "''") + "'"

    between = ",  " if style == "spaced" else ","
    end = "\n#,'open\n" if style == "commented" else "\n"
    text = "".join(between.join(map(quoted, row)) + end for row in [("a'\n", "b"), *table])
    options = {
        "escaped": {"escapechar": "\\"},
        "spaced": {"skipinitialspace": True},
        "commented": {"comment": "#"},
    }.get(style, {})
    dataset = mr.read_csv(write(tmp_path / "a.csv", text), quotechar="'", **options)
    assert same_wherever_cut(dataset) == [{"a'\n": a, "b": b} for a, b in table]


def test_spaces_before_a_quote_are_followed_back_from_any_split(tmp_path):
    value = "1,2\n" * 100
    text = "a,b\n" + f'1,{" " * 2000}"{value}"\n' * 3
    found = rows(tmp_path, text, skipinitialspace=True, split_size=333)
    assert found == [{"a": "1", "b": value}] * 3


@pytest.mark.parametrize(
    "bad",
    ['1,"Open\n{}', '1,"Open\n{}2,"x"\n', '1,"Open\n{}2,12",extra\n', 'x,"Open\n{}2,12"\n'],
    ids=["never closed", "closed by an opening quote", "too many fields", "of the wrong type"],
)
def test_a_skipped_row_hides_no_other(tmp_path, bad):
    good = "".join(f"{n},title\n" for n in range(999))
    path = write(tmp_path / "a.csv", "id,title\n" + bad.format(good))
    for size in (1000, None):
        with pytest.raises(mr.InputError, match=r"line 2: .*runs over 1,00. lines.*QUOTE_NONE"):
            TaskEnv(skip=True).read(mr.read_csv(path, types={"id": int}, split_size=size))


@pytest.mark.parametrize("mark", ["\t", "|"])
def test_two_stray_quotes_do_not_join_the_rows_of_a_file_without_quoting(tmp_path, mark):
    titles = ['"Open', "Plain", 'Single 12"', "Last"]
    text = f"id{mark}title\n" + "".join(f"{n}{mark}{title}\n" for n, title in enumerate(titles))
    path = write(tmp_path / "a.tsv", text)
    for size in (4, None):
        with pytest.raises(mr.InputError, match=r"line 2: a quote joins 3 lines.*csv.QUOTE_NONE"):
            TaskEnv(skip=True).read(mr.read_csv(path, split_size=size))
    found = same_wherever_cut(mr.read_csv(path, quoting=csv.QUOTE_NONE))
    assert [row["title"] for row in found] == titles
    assert len(read(mr.read_csv(path, quoting=csv.QUOTE_MINIMAL))) == 2
    assert rows(tmp_path, f'a{mark}b\n1{mark}"x\ny"\n') == [{"a": "1", "b": "x\ny"}]


def test_a_comment_is_not_taken_for_the_header(tmp_path):
    text = "# made by tool, v2\na,b\n1,x\n2,y\n"
    with pytest.raises(mr.InputError, match=r'line 1: this looks like a comment. Pass comment="#"'):
        rows(tmp_path, text)
    assert rows(tmp_path, text + '# "the end\n', comment="#") == CLEAN
    assert rows(tmp_path, text, types={"a": str}) == CLEAN
    assert rows(tmp_path, "# a,b\n1,x\n", skip_rows=0) == [{"# a": "1", "b": "x"}]
    assert rows(tmp_path, "#,b\n1,x\n") == [{"#": "1", "b": "x"}]
    assert rows(tmp_path, "#id,b\n#1,x\n") == [{"#id": "#1", "b": "x"}]


@pytest.mark.parametrize(
    "text",
    [
        "N,DAY,item\n1,2026-03-02,a b\n",
        " n , day ,item\n 1 , 2026-03-02 ,a b\n",
        "n, day, item\n1, 2026-03-02, a b\n",
        '"n", "day", "item"\n"1", "2026-03-02", "a b"\n',
        "Sales\nn,day,item\n1,2026-03-02,a b\n",
        'Sales, March, 2026\n"Draft;;\n\nn;Day;item\n1;2026-03-02;a b\n',
    ],
)
def test_types_find_their_columns(tmp_path, text):
    dataset = mr.read_csv(write(tmp_path / "a.csv", text), types={"n": int, "day": date})
    assert same_wherever_cut(dataset) == [{"n": 1, "day": date(2026, 3, 2), "item": "a b"}]


def test_types_take_no_column_that_is_in_doubt(tmp_path):
    assert rows(tmp_path, "N,n\nx,1\n", types={"n": int}) == [{"N": "x", "n": 1}]
    assert rows(tmp_path, "n, b\n1, x\n", types={"n": int}) == [{"n": 1, " b": " x"}]
    with pytest.raises(mr.InputError, match="could be 'DAY' or 'Day'"):
        rows(tmp_path, "DAY,Day\n1,2\n", types={"day": int})
    with pytest.raises(
        mr.InputError, match="line 1: columns=, types= or na_values= names the column 'day'"
    ):
        rows(tmp_path, "unit,n\nweek,1\nday,2\nyear,3\n", types={"day": str})


MARCH_2 = date(2026, 3, 2)


@pytest.mark.parametrize(
    ("kind", "fields", "options", "expected"),
    [
        (date, ["2026/03/02", "2026.3.2", "2 Mar 2026", "02-MAR-2026"], {}, MARCH_2),
        (date, ["March 2, 2026", "2026-03-02 00:00:00"], {}, MARCH_2),
        (date, ["02/03/2026", "2.3.2026", "2026-03-02", "Mar 2 2026"], {"dayfirst": True}, MARCH_2),
        (date, ["03/02/2026", "2 Mar 2026"], {"dayfirst": False}, MARCH_2),
        (datetime, ["2026/03/02 0:05", "2 Mar 2026 12:05 AM"], {}, datetime(2026, 3, 2, 0, 5)),
        (time, ["1:05 pm", "13:05:00"], {}, time(13, 5)),
        (float, ["1,50", "1.5", " 1,5000"], {}, 1.5),
        (float, ["-1,234.5", "-1\xa0234,5", "\u22121234.5"], {}, -1234.5),
        (int, ["1,234,567", "1 234 567"], {}, 1234567),
        (Decimal, ["0,125"], {}, Decimal("0.125")),
        (int, ["12.0", "12,00", "12"], {}, 12),
        (int, ["9007199254740993.0"], {}, 2**53 + 1),
        (int, ["1,234", "1234", "1,234.00"], {"thousands": ","}, 1234),
        (int, ["1 234", "1\xa0234"], {"thousands": " "}, 1234),
        (float, ["1,234"], {"decimal": ","}, 1.234),
        (float, ["1.234"], {"decimal": "."}, 1.234),
        (float, ["0.125", "0,125"], {}, 0.125),
        (float, ["1.234", "1.234,0"], {"decimal": ",", "thousands": "."}, 1234.0),
        (int, [" ", "NA", "-1"], {"na_values": ["NA", "-1"]}, None),
    ],
)
def test_numbers_and_dates_as_people_write_them(tmp_path, kind, fields, options, expected):
    for field in fields:
        path = write(tmp_path / "a.csv", f"a;b\n{field};x\n")
        for columnar in (False, True):
            found = read(mr.read_csv(path, types={"a": kind}, **options), columnar)
            assert repr(found) == repr([{"a": expected, "b": "x"}]), field


@pytest.mark.parametrize(
    ("kind", "fields", "options", "cure"),
    [
        (date, ["03/02/2026", "13/02/2026", "3.2.2026"], {}, "dayfirst=True"),
        (date, ["03/02/26", "2026-03-02 10:00", "2 Foo 2026"], {"dayfirst": True}, "a function"),
        (float, ["1,234", "1.234,5", "12,34,567"], {}, 'thousands="," or decimal=","'),
        (float, ["1.234", "-12.345", " 1.234 "], {}, 'thousands="." or decimal="."'),
        (Decimal, ["1.234"], {}, 'thousands="." or decimal="."'),
        (int, ["1,234", "1.000", "12.5"], {}, "thousands="),
        (float, ["1,5", "1,2345"], {"thousands": ","}, "decimal="),
        (float, ["1.5"], {"decimal": ","}, "decimal="),
        (int, ["NA"], {}, "na_values="),
    ],
)
def test_a_value_with_two_readings_names_the_cure(tmp_path, kind, fields, options, cure):
    for field in fields:
        with pytest.raises(mr.InputError, match=f"line 2: column 'a' holds '{field}'.*{cure}"):
            rows(tmp_path, f"a;b\n{field};x\n", types={"a": kind}, **options)


def test_an_ambiguous_point_is_a_bad_record_for_any_split_size(tmp_path):
    path = write(tmp_path / "a.csv", "a;b\n1.234;x\n1,50;y\n2.5;z\n1.234;x\n")
    records = same_wherever_cut(mr.read_csv(path, types={"a": float}))
    assert records == [{"a": 1.5, "b": "y"}, {"a": 2.5, "b": "z"}]
    assert rows(tmp_path, "a,b\n1.234,x\n", types={"a": float}) == [{"a": 1.234, "b": "x"}]


def test_as_spark_and_mysql_write_them(tmp_path):
    text = 'a,b\n"say \\"hi\\" now",NA\n\\N,"x,\\\\N,y"\nN,1\n'
    with pytest.raises(mr.InputError, match=r"line 2: the quotes are broken.*escapechar="):
        rows(tmp_path, text)
    dataset = mr.read_csv(tmp_path / "a.csv", escapechar="\\", na_values=["NA", "\\N"])
    assert same_wherever_cut(dataset) == [
        {"a": 'say "hi" now', "b": None},
        {"a": None, "b": "x,\\N,y"},
        {"a": "N", "b": "1"},
    ]
    assert rows(tmp_path, "a,b\nNA,NA\n", na_values={"b": "NA"}) == [{"a": "NA", "b": None}]
    with pytest.raises(mr.InputError, match="na_values= names the column 'c'"):
        rows(tmp_path, "a,b\nNA,NA\n", na_values={"c": "NA"})


def test_folders_give_columns_that_a_file_lacks(tmp_path):
    write(tmp_path / "day=2026-03-02/n=1/part-0.csv", "a\nx\n")
    write(tmp_path / "day=2026-03-03/n=2/part-0.csv", "a,n\ny,7\n")
    for columnar in (False, True):
        assert read(mr.read_csv(tmp_path), columnar) == [
            {"a": "x", "day": "2026-03-02", "n": 1},
            {"a": "y", "n": "7", "day": "2026-03-03"},
        ]
        typed = read(mr.read_csv(tmp_path, types={"day": date, "n": float}), columnar)
        assert repr([(r["day"].day, r["n"]) for r in typed]) == "[(2, 1.0), (3, 7.0)]"
    with pytest.raises(mr.InputError, match="its folder for 'day' holds '2026-03-02'"):
        read(mr.read_csv(tmp_path, types={"day": int}))


@pytest.mark.parametrize(
    "field", ["1,2\n" * 3000, '"' * 9001 + "\n", '\n"' * 3000, "x" * 200_000 + "\n"], ids=range(4)
)
def test_a_long_field_that_looks_like_rows_is_not_cut(tmp_path, field):
    text = io.StringIO()
    table = [{"a": "\n", "b": field}, {"a": field, "b": ","}, {"a": "1", "b": "2"}]
    csv.writer(text).writerows([("a", "b"), *(row.values() for row in table)])
    assert rows(tmp_path, text.getvalue(), split_size=len(field) // 3) == table


def test_csv_spectrum(public_data):
    files = sorted((public_data / "csv-spectrum").glob("*.csv"))
    assert len(files) == 11
    for path in files:
        for records in cut_everywhere(mr.read_csv(path)):
            assert records == json.loads(path.with_suffix(".json").read_text("utf-8")), path.name


def test_a_quoted_line_break_with_eight_byte_splits(tmp_path):
    text = 'a,b\r\n1,"one\r\ntwo,\nthree"\r\n2,5" nails\r\n'
    expected = [{"a": "1", "b": "one\r\ntwo,\nthree"}, {"a": "2", "b": '5" nails'}]
    assert rows(tmp_path, text, split_size=8) == expected


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffa,b\r\n1,x\r\n2,y",
        '\ufeff"a","b"\n"1","x"\n"2","y"\n',
        "a;b\n1;x\n2;y\n",
        "a\tb\r1\tx\r2\ty\r",
        "a|b\n1|x\n2|y\n",
        "\n,\na,b\n\n1,x\n,\n  \n2,y\n\n\n",
        "a,b\r\n,\r\n1,x\r\n2,y\r\n,",
        "a,b,,\n1,x,,\n2,y,,\n,,,\n",
        "sep=;\r\na;b\r\n1;x\r\n2;y\r\n",
    ],
)
def test_as_spreadsheets_save_them(tmp_path, text):
    for size in (3, None):
        assert rows(tmp_path, text, split_size=size) == CLEAN
    assert read(mr.read_csv(write(tmp_path / "a.csv.gz", gzip.compress(text.encode())))) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    content = "é\tb\r\n€\t2\r\n".encode(encoding)
    assert rows(tmp_path, content, encoding=encoding, split_size=4) == [{"é": "€", "b": "2"}]
    with pytest.raises(mr.InputError, match=r"line 1: .*encoding="):
        rows(tmp_path, content)


def test_nothing_is_guessed(tmp_path):
    assert rows(tmp_path, 'a,b\n007,NA\n"",\n\ufeff, 1\n') == [
        {"a": "007", "b": "NA"},
        {"a": "", "b": ""},
        {"a": "\ufeff", "b": " 1"},
    ]
    assert rows(tmp_path, ",a\n0,1\n") == [{"": "0", "a": "1"}]
    assert rows(tmp_path, 'a\n1\n\n""\n') == [{"a": "1"}, {"a": ""}]


@pytest.mark.parametrize("text", ["", "\n", "a,b", "a,b\n\n"])
def test_no_rows(tmp_path, text):
    assert rows(tmp_path, text) == []


def test_columns_are_matched_by_name_and_keep_the_first_order(tmp_path):
    write(tmp_path / "1.csv", "a,b\n1,x\n")
    write(tmp_path / "2.csv", "b;a\ny;2\n")
    write(tmp_path / "3.csv", "c,a\nz,3\n")
    for size in (4, None):
        found = read(mr.read_csv(tmp_path, split_size=size))
        assert repr(found) == repr([*CLEAN, {"a": "3", "c": "z"}])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Sales\na,b\n1,x\n", r"line 2: the row has 2 fields.*skip_rows="),
        ("Sales,,\na,b,c\n1,x,y\n", r"line 2: the row has 3 fields.*skip_rows="),
        ("Sales\n\na;b\n1;x\n", r"line 1: the header is one column.*skip_rows="),
        ('a,b\n"1\n",x\n2\n', r"line 4: the row has 1 fields, but the header names 2"),
        ("a,b\nSmith, John,\n", r"line 2: the row has 3 fields"),
        ("a,b,a\n1,2,3\n", r"line 1: the header has 2 columns named 'a'.*names="),
        ("a,b;c\n1,2;3\n", r"line 1: the header could be cut at.*delimiter="),
        ('a,b\n1,"x\n2,"y"\n', r"line 2: the quotes are broken"),
        ('a,b\n1,x\n2,"y\n', r"line 3: the quotes are broken"),
        (b"a,b\n1,x\n2,\xe9\n", r"line 3: .*encoding="),
    ],
)
def test_errors_name_the_file_the_line_and_the_cure(tmp_path, text, message):
    for size in (5, None):
        with pytest.raises(mr.InputError, match=r"a\.csv, " + message):
            rows(tmp_path, text, split_size=size)


def test_the_cures(tmp_path):
    assert rows(tmp_path, '"Sales\n\na;b\n1;x\n2;y\n', skip_rows=2, split_size=3) == CLEAN
    assert rows(tmp_path, "a,a\n1,x\n2,y\n", names=["a", "b"], skip_rows=1) == CLEAN
    assert rows(tmp_path, "\ufeff1;x\n2;y\n", names=["a", "b"], split_size=2) == CLEAN
    assert rows(tmp_path, "a\n1;2\n", delimiter=",") == [{"a": "1;2"}]


def test_types(tmp_path):
    types = {"i": int, "f": float, "b": bool, "d": date, "t": datetime, "m": Decimal, "s": str}
    text = "i,f,b,d,t,m,s\n007,1,False,2024-02-29,2024-01-02 03:04,1.10,\n,,,,,,x\n"
    values = [7, 1.0, False, date(2024, 2, 29), datetime(2024, 1, 2, 3, 4), Decimal("1.10"), ""]
    expected = [dict(zip(types, values, strict=True)), {**dict.fromkeys(types), "s": "x"}]
    assert repr(rows(tmp_path, text, types=types)) == repr(expected)
    with pytest.raises(mr.InputError, match="types= or na_values= names the column 'n'"):
        rows(tmp_path, text, types={"n": int})


@pytest.mark.parametrize("kind", [int, float, date])
def test_a_typed_value_is_what_python_makes_of_it(tmp_path, kind):
    parse = date.fromisoformat if kind is date else kind
    for field in [
        *("0x1F", "+1", "-0", "1_0", "1.5", "1e3", "1e999", "nan", "nan(1)", "-inf", "9" * 30, "-"),
        *(".5", "5.", "1d3", "0000-01-01", "2023-02-29", "20240102", "2024-01-02 01"),
    ]:
        try:
            expected = [{"a": parse(field)}]
        except ValueError:
            expected = []
        dataset = mr.read_csv(write(tmp_path / "a.csv", f"a\n{field}\n"), types={"a": kind})
        assert repr(TaskEnv(skip=True).read(dataset)) == repr(expected), field


def test_skipped_rows_leave_positions_and_keys_right(tmp_path):
    path = write(tmp_path / "a.csv", 'a,b\n\n1,"x\n"\nragged\nNA,y\n,\n4,z\n')
    env = TaskEnv(skip=True)
    assert env.read(mr.read_csv(path, types={"a": int}, keyed=True)) == [
        ((str(path), 5), {"a": 1, "b": "x\n"}),
        ((str(path), 26), {"a": 4, "b": "z"}),
    ]
    assert [bad[:2] for bad in env.bad] == [("line 5", b"ragged"), ("line 6", b"NA,y")]
    assert "column 'a' holds 'NA'" in env.bad[1][2]
    assert env.places(mr.read_csv(path, types={"a": int})) == ["line 3", "line 8"]


def test_batches_have_fixed_types_and_only_the_needed_columns(tmp_path):
    dataset = mr.read_csv(write(tmp_path / "a.csv", "a,b,c\n,x,y\n"), types={"a": int})
    env = TaskEnv()
    (split,) = env.plan(dataset)
    (block,) = dataset.node.reader.only(["c"]).blocks(split, env, True)
    assert block.batch() == pa.record_batch({"a": pa.array([None], pa.int64()), "c": ["y"]})


@pytest.mark.parametrize("size", [50, None])
def test_a_quote_that_is_never_closed_is_refused_at_the_limit(tmp_path, monkeypatch, size):
    monkeypatch.setattr(CsvFraming, "limit", 1000)
    path = write(tmp_path / "a.csv", 'a,b\n1,2\n3,"4\n' + "5,6\n" * 1000)
    with pytest.raises(mr.InputError, match=r"line 3: .*limit.*never closed"):
        TaskEnv(skip=True).read(mr.read_csv(path, split_size=size))
