"""Bad records: named by default, and skipped whole under max_bad_records."""

from pathlib import Path

import pytest

import mr_dag as mr


def numbers(line):
    for word in line.split():
        mr.Counter("words").add()
        yield "total", int(word)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.txt").write_text("1 2\n3 oops 4\n5\n")
    return mr.read_text(tmp_path / "in.txt")


def output(result):
    return "".join(Path(file).read_text() for file in result.files)


def test_the_error_names_the_file_line_and_function(source, tmp_path, how):
    with pytest.raises(mr.UserCodeError) as raised:
        source.map(str.strip).map_reduce(numbers, mr.sum).write_text(tmp_path / "out").run(**how)
    assert str(raised.value).startswith(f"The mapper numbers failed on {tmp_path}/in.txt, line 2: ")
    assert "int(word)" in raised.value.remote_traceback
    assert not (tmp_path / "out").exists()


def test_a_skipped_record_leaves_no_output_or_count(source, tmp_path, how):
    job = source.map_reduce(numbers, mr.sum).write_text(tmp_path / "out")
    result = job.run(max_bad_records=1, **how)
    assert output(result) == "total\t8\n"
    assert result.counters["words"] == 3
    assert [(s.position, s.record) for s in result.skipped] == [("line 2", "3 oops 4")]


def test_a_record_that_fails_after_many_outputs_leaves_none(tmp_path, how):
    def many(n):
        for _ in range(50_000):
            mr.Counter("outputs").add()
            yield str(n)
        1 / n

    job = mr.from_items([1, 0, 2], 1).flat_map(many).write_text(tmp_path / "out")
    result = job.run(max_bad_records=1, **how)
    assert output(result) == "1\n" * 50_000 + "2\n" * 50_000
    assert (result.counters["outputs"], result.counters["mr.skipped"]) == (100_000, 1)


@pytest.mark.parametrize("reducer", [mr.sum, lambda key, values: [(key, sum(values))]])
def test_a_key_that_breaks_the_reducer_is_skipped(reducer, tmp_path):
    job = mr.from_items([("a", 1), ("b", 1), ("b", "x"), ("a", 2)]).map_reduce(
        lambda p: [p], reducer
    )
    result = job.write_text(tmp_path / "out").run(local=True, max_bad_records=1)
    assert output(result) == "a\t3\n"
    assert [skipped.position for skipped in result.skipped] == ["key 'b'"]


@pytest.mark.parametrize("limit", [1, 0.1])
def test_too_many_bad_records_fail_the_job(limit):
    with pytest.raises(mr.UserCodeError, match="max_bad_records"):
        mr.from_items([0, 1, 0, 2]).map(lambda n: 1 / n).collect(local=True, max_bad_records=limit)


def test_an_io_error_is_never_skipped(tmp_path):
    with pytest.raises(mr.UserCodeError, match="FileNotFoundError"):
        mr.from_items([tmp_path / "none"]).map(open).collect(local=True, max_bad_records=9)


def test_user_code_cannot_hide_an_error_in_its_input():
    def careless(records):
        try:
            yield from records
        except Exception:
            return

    job = mr.from_items([1, 0], 1).map(lambda n: 1 / n).map_partitions(careless)
    with pytest.raises(mr.UserCodeError, match="ZeroDivisionError"):
        job.collect(local=True)


def test_a_failed_combiner_gives_the_reducer_nothing():
    pairs = mr.from_items([("a", 1), ("a", "x")], 1)
    job = pairs.map_reduce(lambda pair: [pair], lambda key, values: values, mr.sum)
    with pytest.raises(mr.UserCodeError, match="combiner failed"):
        job.collect(local=True, max_bad_records=9)
