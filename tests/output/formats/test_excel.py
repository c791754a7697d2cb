import codecs
import csv
import io
import re
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr
from mr_dag.output.formats.formulas import escaped

CELLS = {
    "=1+1": "'=1+1",
    "+49 30": "'+49 30",
    "-2+3": "'-2+3",
    "@SUM(A1)": "'@SUM(A1)",
    " \t=1": " \t'=1",
    "＝1": "'＝1",
    "a;=1": "a;'=1",
    "a,=1": "a,=1",
    "a=b - c": "a=b - c",
    "-1.5": "-1.5",
    "Zürich": "Zürich",
}


def parts(folder):
    for path in sorted(folder.rglob("*.csv")):
        assert path.read_bytes().startswith(codecs.BOM_UTF8)
        yield list(csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize("columnar", [False, True])
def test_text_and_headers_are_escaped_and_numbers_are_not(tmp_path, columnar):
    for number, (text, expected) in enumerate(CELLS.items()):
        row = {"=name": text, "n": -5}
        pq.write_table(pa.Table.from_pylist([row]), tmp_path / "in")
        rows = mr.read_parquet(tmp_path / "in") if columnar else mr.from_items([row], 1)
        rows.write_csv(tmp_path / str(number), excel=True).run(local=True)
        assert list(parts(tmp_path / str(number))) == [[["'=name", "n"], [expected, "-5"]]]


def test_values_that_are_not_text_are_judged_as_printed():
    values = [-1e-30, Decimal("-1.50"), float("-inf"), None]
    assert escaped([values], ",") == [["-1e-30", "-1.50", "'-inf", ""]]


def test_parts_that_are_rewritten_for_a_late_column_are_escaped_once(tmp_path, how):
    rows = mr.from_items([{"=a": "=1"}, {"+b": "@2", "=a": "é"}], splits=2)
    rows.write_csv(tmp_path / "out", excel=True).run(**how)
    header = ["'=a", "'+b"]
    assert list(parts(tmp_path / "out")) == [[header, ["'=1", ""]], [header, ["é", "'@2"]]]
    assert list(mr.read_csv(tmp_path / "out").collect(**how)[0]) == header


def test_a_table_s_partitions_agree_on_it(tmp_path):
    def night(day, excel):
        rows = mr.from_items([{"=a": "=1", "day": day}], 1)
        options = {"partition_by": "day", "mode": "overwrite_partitions"}
        rows.write_csv(tmp_path, excel=excel, **options).run(local=True)

    night(1, True)
    night(2, True)
    assert list(parts(tmp_path)) == [[["'=a", "day"], ["'=1", day]] for day in "12"]
    with pytest.raises(mr.OutputError, match="excel=True"):
        night(3, False)


def test_names_that_would_become_one_are_refused(tmp_path):
    with pytest.raises(mr.OutputError, match="one name"):
        mr.from_items([{"=a": 1, "'=a": 2}]).write_csv(tmp_path, excel=True).run(local=True)


@settings(max_examples=100)
@given(
    st.lists(st.text('=@a;,\t\n\r" ', max_size=5), min_size=1, max_size=3), st.sampled_from(",;\t")
)
def test_no_cell_is_a_formula_whatever_delimiter_the_reader_expects(row, delimiter):
    once = escaped([row], delimiter)
    assert escaped(once, delimiter) == once
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=delimiter).writerows(once)
    for expected in ",;\t":
        lines = csv.reader(io.StringIO(text.getvalue(), newline=""), delimiter=expected)
        assert not any(re.match(r"\s*[=@]", cell) for cells in lines for cell in cells)
