import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mr_dag.status import text


@given(st.text(st.characters(categories=["Cc", "Cs", "Zl", "Zp", "L"])))
def test_a_line_holds_no_control_code_and_always_encodes(anything):
    line = text.one_line(anything)
    assert line.encode().decode() == line
    assert not {unicodedata.category(character) for character in line} & {"Cc", "Zl", "Zp"}


def test_ordinary_text_is_untouched():
    ordinary = "naïve 東京 שלום 👩‍🔬 C:\\logs\n\tnext"
    assert text.plain(ordinary) == ordinary


@pytest.mark.parametrize(
    ("function", "value", "expected"),
    [
        (text.size, 0, "0 B"),
        (text.size, 999_600, "1 MB"),
        (text.size, 1_234_000_000, "1.23 GB"),
        (text.duration, 0.26, "0.3 s"),
        (text.duration, 59.7, "1 min 00 s"),
        (text.duration, 7_380, "2 h 03 min"),
        (text.percent, 0.999, "99%"),
        (text.percent, 0.29, "29%"),
        (text.number, 2**64, "18,446,744,073,709,551,616"),
        (text.number, 1234.5, "1,234.5"),
    ],
)
def test_figures(function, value, expected):
    assert function(value) == expected
