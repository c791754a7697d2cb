"""What the scripted tests assume of real attempts: that a digest shows a changed output."""

import random
from pathlib import Path

import pytest

import mr_dag as mr


@pytest.mark.parametrize("scatter", [True, False])
def test_reruns_lose_and_repeat_no_rows(cluster, tmp_path, scatter):
    scratch, wiped = cluster.scratch, tmp_path / "wiped"

    def mapper(number):
        yield random.SystemRandom().randrange(99) if scatter else number % 99, number

    def reducer(key, numbers):
        # With two slots, some reducers have finished by now and others have yet to start.
        if mr.context().task == 4 and not wiped.exists():
            wiped.touch()
            for file in scratch.glob("*/job-*/*/0-*"):
                file.unlink()
        for number in numbers:
            mr.Counter("rows").add()
            yield number

    numbers = mr.from_items(range(2000), splits=4).map_reduce(mapper, reducer, partitions=12)
    result = numbers.write_text(tmp_path / "out").run(cluster.client, backups=False)
    rows = [int(row) for file in result.files for row in Path(file).read_text().split()]
    assert (sorted(rows), result.counters["rows"]) == (list(range(2000)), 2000)
    redone = {attempt.phase for attempt in result.attempts if attempt.outcome == "lost"}
    assert redone == ({"map", "reduce"} if scatter else {"map"})
