"""Jobs that a test can stop at a chosen place, to do harm there."""

import json
import os
import time
from collections import Counter
from pathlib import Path

import mr_dag as mr

LINES = [" ".join(f"w{(line * 7 + word * word) % 97}" for word in range(20)) for line in range(240)]
COUNTS = Counter(word for line in LINES for word in line.split())


class Gate:
    """Attempts of some tasks of a phase wait here, and say who they are, until it is opened."""

    def __init__(self, folder, phase, tasks=None):
        self.folder = Path(folder, f"gate-{phase}")
        self.folder.mkdir()
        self.phase = phase
        self.tasks = tasks

    def __call__(self):
        here = mr.context()
        if here.phase != self.phase or (self.tasks is not None and here.task not in self.tasks):
            return
        while not (self.folder / "open").exists():
            card = self.folder / f"{here.task}-{os.getpid()}.json"
            if not card.exists():
                who = {"task": here.task, "worker": here.worker, "pid": os.getpid()}
                card.with_suffix(".new").write_text(json.dumps(who))
                card.with_suffix(".new").rename(card)
            time.sleep(0.01)

    def waiting(self, count=1):
        """Those who have come, if there are so many."""
        cards = [json.loads(card.read_text()) for card in sorted(self.folder.glob("*.json"))]
        return cards if len(cards) >= count else []

    def open(self):
        (self.folder / "open").touch()


def word_count(gate=lambda: None, splits=6, partitions=4, source=None):
    def words(line):
        gate()
        mr.Counter("lines").add()
        for word in line.split():
            yield word, 1

    def total(word, ones):
        gate()
        yield word, sum(ones)

    source = source or mr.from_items(LINES, splits=splits)
    return source.map_reduce(words, total, partitions=partitions)


def assert_exact(result):
    lines = [line for file in result.files for line in Path(file).read_text().splitlines()]
    assert sorted(lines) == sorted(f"{word}\t{count}" for word, count in COUNTS.items())
    assert result.counters["lines"] == len(LINES)


def attempts(result, phase, outcome=None):
    return [a for a in result.attempts if a.phase == phase and outcome in (None, a.outcome)]


def worker_of(cluster, card):
    return next(worker for worker in cluster.workers if worker.address == card["worker"])
