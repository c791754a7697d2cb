from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mr_dag as mr
from mr_dag.input.files.splitting import Region, plan_splits
from mr_dag.input.limits import GB, KB, MB
from mr_dag.storage.paths import File, Piece
from tests.fixtures.reading import TaskEnv, write


def plan(sizes, slots, split_size=None, ending=""):
    files = [File(f"/{n}{ending}", f"/{n}{ending}", size, 0) for n, size in enumerate(sizes)]
    regions = [Region(Piece(file, 0, file.size), ()) for file in files]
    return plan_splits(regions, lambda file: not ending, slots, split_size)


@given(
    st.lists(st.integers(0, 100) | st.integers(0, 300 * MB), min_size=1, max_size=8),
    st.integers(1, 50),
    st.none() | st.integers(5 * MB, GB),
)
def test_splits_cover_every_byte_once_and_in_order(sizes, slots, split_size):
    splits = plan(sizes, slots, split_size)
    assert all(split.size <= (split_size or 66 * MB) for split in splits)
    pieces = [piece for split in splits for piece in split.data]
    assert [p.file.size for p in pieces if p.start == 0] == sizes
    assert pieces[-1].end == sizes[-1]
    for one, following in pairwise(pieces):
        assert following.start == (0 if one.end == one.file.size else one.end)


@pytest.mark.parametrize(
    ("sizes", "slots", "count"),
    [
        ([10 * KB], 8, 1),
        ([10 * KB] * 3, 8, 3),
        ([10] * 12, 2, 2),
        ([10] * 64, 500, 16),
        ([8 * MB], 4, 4),
        ([40 * MB], 2, 2),
        ([30 * MB] * 3, 4, 4),
        ([200 * MB], 2, 8),
        ([10_000 * MB], 4, 160),
        ([KB] * 20_000, 2, 6),
    ],
)
def test_every_slot_gets_an_equal_share(sizes, slots, count):
    found = [split.size for split in plan(sizes, slots)]
    assert len(found) == count
    assert min(found) > 0.99 * max(found)


def test_compressed_files_are_packed_but_not_cut():
    assert [split.size // MB for split in plan([500 * MB, MB, MB], 2, ending=".gz")] == [500, 2]
    assert len(plan([MB] * 8, 2, ending=".gz")) == 2


@pytest.mark.parametrize("columnar", [False, True])
@pytest.mark.parametrize("source", [mr.read_text, mr.read_csv])
def test_tiny_files_share_a_block_and_keep_their_positions(tmp_path, source, columnar):
    for n in range(50):
        write(tmp_path / f"{n:02}", "a\nb\n")
    (block,) = TaskEnv(slots=1).blocks(source(tmp_path), columnar=columnar)
    assert block.size == 200
    assert not columnar or block.column().to_pylist() == block.records()
    assert not columnar or block.batch().column(0)[-1].as_py() == "b"
    assert str(block.position(len(block.records()) - 1)) == f"{tmp_path}/49, line 2"
