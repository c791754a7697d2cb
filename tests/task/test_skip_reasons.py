"""The error for an exceeded ``max_bad_records`` counts the bad records by reason."""

import pytest

import mr_dag as mr
from tests.fixtures.reading import write


@pytest.mark.parametrize("budget", [999, 0.5])
@pytest.mark.parametrize("rare_index", [0, 999])
def test_the_error_counts_each_reason(tmp_path, budget, rare_index):
    lines = [f"x{n},1" for n in range(999)]
    lines.insert(rare_index, "1,y")
    path = write(tmp_path / "a.csv", "\n".join(["a,b", *lines]))
    with pytest.raises(mr.InputError) as caught:
        mr.read_csv(path, types={"a": int, "b": int}).collect(local=True, max_bad_records=budget)
    frequent, rare = str(caught.value).splitlines()[-2:]
    assert frequent.startswith("  999 like: ") and "column 'a' holds 'x0'" in frequent
    assert rare.startswith("  1 like: ") and f"line {rare_index + 2}: column 'b'" in rare


def test_the_summary_is_bounded_and_groups_unquoted_values():
    def reject(number):
        name = chr(ord("a") + number % 26)
        raise type(f"{name}Error" if number < 10 else "Frequent", (Exception,), {})(name * 5000)

    with pytest.raises(mr.UserCodeError) as caught:
        mr.from_items(range(100), 4).map(reject).collect(local=True, max_bad_records=0.5)
    lines = str(caught.value).splitlines()
    assert lines[1].startswith("  90 like: ") and lines[-1] == "  6 for other reasons"
    assert len(str(caught.value)) < 5000
