"""`replay` runs the record that failed, or says why it cannot."""

import os

import pytest

import mr_dag as mr


@pytest.fixture
def input_directory(tmp_path):
    (tmp_path / "b.txt").write_text("1\n2\nx\n4\n")
    return tmp_path


def add_file(directory):
    (directory / "a.txt").write_text("5\n6\n7\n8\n")


def rewrite_file_with_same_size(directory):
    modified = (directory / "b.txt").stat().st_mtime
    (directory / "b.txt").write_text("x\n2\n3\n4\n")
    os.utime(directory / "b.txt", (modified + 1, modified + 1))


@pytest.mark.parametrize("change_input", [add_file, rewrite_file_with_same_size])
def test_replay_rejects_changed_input(input_directory, change_input, how):
    dataset = mr.read_text(input_directory).map(int)
    with pytest.raises(mr.UserCodeError) as failure:
        dataset.collect(max_attempts=1, **how)
    record = failure.value.record
    with pytest.raises(mr.UserCodeError, match=r"b\.txt, line 3"):
        dataset.replay(record)

    change_input(input_directory)
    with pytest.raises(mr.InputError, match="The input has changed") as rejection:
        dataset.replay(record)
    unchecked_record = record.partition("+")[0]
    assert str(rejection.value).endswith(f"pass {unchecked_record!r}.")
    assert dataset.replay(unchecked_record) is None


def test_replay_accepts_corrected_code(input_directory):
    with pytest.raises(mr.UserCodeError) as failure:
        mr.read_text(input_directory).map(int).collect(local=True)
    lines = []
    mr.read_text(input_directory).map(lambda line: lines.append(line)).replay(failure.value.record)
    assert lines == ["x"]


def test_replay_rejects_changed_input_of_a_persisted_dataset(input_directory):
    def build_dataset():
        return mr.read_text(input_directory).persist(local=True).map(int)

    with pytest.raises(mr.UserCodeError) as failure:
        build_dataset().collect(local=True)
    with pytest.raises(mr.UserCodeError, match="ValueError"):
        build_dataset().replay(failure.value.record)
    rewrite_file_with_same_size(input_directory)
    with pytest.raises(mr.InputError, match="The input has changed"):
        build_dataset().replay(failure.value.record)


def test_replay_rejects_another_number_of_items():
    with pytest.raises(mr.UserCodeError) as failure:
        mr.from_items(["1", "x"], 1).map(int).collect(local=True)
    with pytest.raises(mr.InputError, match="The input has changed"):
        mr.from_items(["0", "1", "x"], 1).map(int).replay(failure.value.record)


def test_the_status_of_a_failed_take_names_the_same_record_as_its_error():
    dataset = mr.from_items(range(100), 10).filter(lambda n: 1 / (n - 73) > 5)
    with pytest.raises(mr.UserCodeError) as failure:
        dataset.take(1, local=True)
    with pytest.raises(mr.UserCodeError, match="item 73"):
        dataset.replay(failure.value.status.failure.record)


@pytest.mark.parametrize("record", [("a", "b"), 7, None, b"2:0:0:0"])
def test_replay_rejects_a_record_that_is_not_a_str(record):
    with pytest.raises(TypeError, match="record must be the str"):
        mr.from_items([1]).replay(record)


@pytest.mark.parametrize("record", ["", "a line", "2:0:0", "0:0:0:0", "2:-1:0:0", "2:0:0:0@x"])
def test_replay_rejects_a_malformed_record(record):
    with pytest.raises(ValueError, match="does not name a record"):
        mr.from_items([1]).replay(record)
