"""Batches, cursors and copies, without a network."""

import asyncio
import os
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mr_dag.cluster.transport import compression, shuffle_batches
from mr_dag.cluster.worker import download
from mr_dag.protocol.events import InputRange
from mr_dag.protocol.reports import AttemptId, FetchError, MapOutput
from mr_dag.records import host_outputs, map_file
from mr_dag.task.map_outputs import Inputs

#: For each map, for each of three partitions, the sizes of its frames.
SHAPES = st.lists(
    st.lists(st.lists(st.integers(0, 30_000), max_size=3), min_size=3, max_size=3),
    min_size=1,
    max_size=5,
)


def output(task, attempt=0):
    return MapOutput(AttemptId("job", 1, 0, task, attempt), "store")


def write(scratch, shapes):
    os.makedirs(f"{scratch}/job-job/1")
    for task, partitions in enumerate(shapes):
        writer = map_file.MapFileWriter(map_file.path(scratch, output(task).attempt), 3)
        for partition, sizes in enumerate(partitions):
            for size in sizes:
                writer.append(partition, bytes([task, partition]), b"ab" * (size // 2))
        writer.finish()
    return [output(task) for task in range(len(shapes))]


def drain(scratch, outputs, partitions, limit, codec="none"):
    cursor, frames = shuffle_batches.PullCursor(host_outputs.paged(outputs), partitions), []
    while not cursor.done:
        batch = shuffle_batches.read_batch(scratch, cursor.pull(limit), codec)
        assert batch.frames.size < limit + 30_100
        frames += cursor.advance(batch)
    return frames


@given(
    SHAPES,
    st.sampled_from([range(1, 2), range(2), range(3)]),
    st.integers(1, 100_000),
    st.sampled_from(["none", "lz4", "zstd"]),
    st.sampled_from([1, 4, 1024]),
)
def test_batches_of_any_size_give_every_frame_once(shapes, partitions, limit, codec, page):
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setattr(host_outputs, "PAGE_OUTPUTS", page)
        outputs = write(scratch, shapes)
        expected = [
            (output(task), map_file.framed(bytes([task, partition]), b"ab" * (size // 2)))
            for task, shape in enumerate(shapes)
            for partition in partitions
            for size in shape[partition]
        ]
        assert drain(scratch, outputs, partitions, limit, codec) == expected


def test_the_missing_output_is_the_one_that_is_blamed(tmp_path):
    outputs = write(tmp_path, [[[10], [10], [10]]] * 4)
    os.unlink(map_file.path(tmp_path, outputs[2].attempt))
    with pytest.raises(FetchError) as raised:
        drain(tmp_path, outputs, range(2), 1000)
    assert raised.value.output == outputs[2]


def test_a_copy_is_whole_or_absent(tmp_path):
    class Direct:
        def __init__(self, breaks_at):
            self.breaks_at = breaks_at

        async def read_map_file(self, scratch_id, wanted):
            if wanted.start >= self.breaks_at:
                raise OSError("the link is down")
            return content[wanted.start :][: wanted.length], len(content)

    (source,) = write(tmp_path, [[[3_000_000] * 3]])
    content = bytearray(Path(map_file.path(tmp_path, source.attempt)).read_bytes())
    copy = tmp_path / "copies" / "copy"
    with pytest.raises(OSError, match="down"):
        asyncio.run(download.copy(Direct(breaks_at=7_000_000), source, str(copy)))
    assert not list(copy.parent.iterdir())

    asyncio.run(download.copy(Direct(len(content)), source, str(copy)))
    assert copy.read_bytes() == content

    content[7_000_000] ^= 1
    asyncio.run(download.copy(Direct(len(content)), source, str(copy)))
    with pytest.raises(OSError, match="checksum"):
        list(map(map_file.payload, map_file.read_frames(copy, range(1))))


def test_only_slow_links_and_data_that_shrinks_are_compressed():
    chosen = []
    for rate in (10e6, 100e6, 1000e6):
        speed = compression.LinkSpeed()
        speed.measure(1 << 22, (1 << 22) / rate)
        speed.measure(100, 1e-9)
        chosen.append(speed.codec())
    assert chosen == ["zstd", "lz4", "none"]
    assert compression.pack(random.Random(0).randbytes(1 << 20), "zstd").codec == "none"
    assert len(compression.pack(bytes(1 << 20), "lz4").data) < 1 << 14


def test_an_attempt_sees_the_log_as_it_was_at_its_launch():
    inputs = Inputs()
    inputs.extend(0, [output(1), output(0), output(1, attempt=1)])

    def select(maps, version):
        return inputs.select([InputRange(0, version, maps, (0, 1))])[0]

    assert select((0, 2), 3) == (output(0), output(1, attempt=1))
    assert select((0, 2), 2) == (output(0), output(1))
    assert select((1, 2), 3) == (output(1, attempt=1),)
