from hypothesis import given
from hypothesis import strategies as st

from mr_dag.master.masking import Masker

SECRET = "wJalrXUtnFEMI/K7MDENG/bPxRfiCY"


@given(st.integers(0, len(SECRET) - 8))
def test_a_cut_leaves_no_part_of_a_secret(cut):
    mask = Masker([SECRET]).text
    head, tail = SECRET[: len(SECRET) - cut], SECRET[cut:]
    assert mask(f"{tail} and {head} ... {tail} and {head}") == "*** and *** ... *** and ***"


def test_the_forms_in_which_a_secret_is_printed():
    secret = "first\\line\nsecond line"
    mask = Masker([secret, "first", "abc"]).text
    assert mask(f"{secret}, {secret!r}, second line, abc") == "***, '***', ***, abc"
