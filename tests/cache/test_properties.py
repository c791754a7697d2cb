"""Random pipelines under random edits: each cached run must equal a plain one."""

import gzip
import json
import os
import random
import shutil
import signal
from collections import Counter
from functools import partial
from operator import itemgetter
from pathlib import Path

import pytest

import mr_dag as mr
from mr_dag.local import LocalRunner


def weigh(row, bonus, side_file, bomb):
    try:
        os.unlink(bomb)
        os.kill(os.getpid(), signal.SIGKILL)
    except FileNotFoundError:
        pass
    if row["n"] % 41 == 0:
        raise ValueError("a bad row")
    mr.Counter("weighed").add()
    # The name is made here, so that only the audit hook can know of the file.
    factor = int(Path(side_file[::-1]).read_text()) if row["n"] % 5 == 0 else 1
    return {"k": row["k"], "n": row["n"] * factor + bonus}


def in_order(key, values, sign):
    mr.Counter("keys").add()
    yield {"k": key, "n": sign * sum(place * n for place, n in enumerate(values, 1)) % 9973}


def pair(row):
    yield row["k"], row["n"]


def as_row(found):
    return {"k": found[0], "n": found[1]}


def added(match):
    left, right = (side or {"k": None, "n": 0} for side in match)
    return {"k": left["k"] or right["k"], "n": left["n"] + right["n"]}


def by_length(key, partitions):
    return len(key) % partitions


def verbs(world):
    reducer = partial(in_order, sign=world.sign)
    table = mr.read_jsonl(world.root / "table").map_reduce(pair, mr.max).map(as_row)
    join = partial(mr.Dataset.join, other=table, on="k")
    return {
        "ordered": lambda rows: rows.map_reduce(pair, reducer),
        "own partitioner": lambda rows: rows.map_reduce(pair, reducer, partitioner=by_length),
        "sum": lambda rows: rows.map_reduce(pair, mr.sum).map(as_row),
        "aggregate": lambda rows: rows.aggregate("k", n=("n", mr.last)),
        "distinct": lambda rows: rows.distinct("k"),
        "sort": lambda rows: rows.sort("n"),
        "limit": lambda rows: rows.sample(0.8).limit(70),
        "join": lambda rows: join(rows, how="outer").map(added),
        "merge": lambda rows: join(rows, how="outer", merge=True, suffix="2").map(filled),
        "broadcast": lambda rows: join(rows, how="right", broadcast=True).map(added),
        "union": lambda rows: rows.union(table, rows.filter(lambda row: row["n"] % 2)),
    }


def filled(row):
    return {"k": row["k"], "n": (row["n"] or 0) + (row.get("n2") or 0)}


class World:
    def __init__(self, root, rng):
        self.root, self.rng = root, rng
        self.bonus, self.sign, self.slots = 0, 1, 2
        for folder in ("days", "table"):
            (root / folder).mkdir(parents=True)
        (root / "factor").write_text("2")
        for name in ("days/3", "days/5", "days/7", "table/0"):
            self.write(name)
        self.verbs = rng.sample(list(verbs(self)), rng.randint(0, 3))
        self.sink = rng.choice(["collect", "jsonl", "csv", "together"])

    def write(self, name):
        rng = self.rng
        rows = ({"k": "k" * rng.randint(1, 12), "n": rng.randrange(200)} for _ in range(30))
        text = "".join(json.dumps(row) + "\n" for row in rows) + "{\n" * (rng.random() < 0.2)
        (self.root / f"{name}.jsonl.gz").write_bytes(gzip.compress(text.encode()))

    def edit(self):
        rng = self.rng
        match edit := rng.choice(EDITS):
            case "file":
                self.write(rng.choice(["table/0", *(f"days/{day}" for day in range(9))]))
            case "remove" if len(days := sorted((self.root / "days").iterdir())) > 1:
                rng.choice(days).unlink()
            case "mapper":
                self.bonus = rng.randrange(3)
            case "reducer":
                self.sign = -self.sign
            case "side file":
                (self.root / "factor").write_text(str(rng.randrange(9)))
            case "cluster":
                self.slots = rng.choice([1, 2, 3, 7])
            case "damage":
                for entry in sorted((self.root / "cache/_entries").iterdir()):
                    if (data := bytearray(entry.read_bytes())) and rng.random() < 0.5:
                        data[at := rng.randrange(len(data))] ^= 1
                        entry.write_bytes(rng.choice([data, data[:at]]))
        return edit

    def run(self, **options):
        """The records in order, the counters that a user may rely on, and the skipped records."""
        places = {"side_file": str(self.root / "factor")[::-1], "bomb": self.root / "bomb" / "x"}
        rows = mr.read_jsonl(self.root / "days").map(partial(weigh, bonus=self.bonus, **places))
        first = rows
        for verb in self.verbs:
            rows = verbs(self)[verb](rows)
        options["max_bad_records"] = 999
        if self.sink == "collect":
            return (rows.collect(**options), {}, set()), None
        shutil.rmtree(out := self.root / "out", ignore_errors=True)
        job = rows.write_csv(out / "a") if self.sink == "csv" else rows.write_jsonl(out / "a")
        if self.sink == "together":
            job = mr.together(a=job, b=first.write_jsonl(out / "b", partition_by="k"))
        result = job.run(**options)
        texts = [(Path(file).parent, Path(file).read_text()) for file in sorted(result.files)]
        lines = [(folder, line) for folder, text in texts for line in text.split() if line != "k,n"]
        stable = ("weighed", "keys", "mr.skipped", "mr.input.", "mr.output.records", "mr.join.")
        counters = {name: n for name, n in result.counters.items() if name.startswith(stable)}
        return (sorted(lines, key=itemgetter(0)), counters, set(result.skipped)), result


EDITS = ["file", "file", "remove", "mapper", "reducer", "side file", "cluster", "cluster", "damage"]


def compare(seed, root, set_slots, runs=5, before=lambda world: None, **how):
    world, seen, edits = World(root / str(seed), random.Random(seed)), Counter(), []
    for _ in range(runs):
        set_slots(world.slots)
        plain, _ = world.run(**how)
        before(world)
        cached, result = world.run(**how, cache=world.root / "cache")
        assert cached == plain, (seed, world.verbs, world.sink, edits)
        for stage in result.status.stages if result else ():
            seen.update({why.replace(str(world.root), ""): n for why, n in stage.reuse})
        edits.append(world.edit())
    return seen


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 30), marks=pytest.mark.slow)])
def test_a_cached_run_equals_a_plain_one(seeds, tmp_path, monkeypatch):
    set_slots = partial(monkeypatch.setattr, LocalRunner, "slots")
    seen = sum((compare(seed, tmp_path, set_slots, local=True) for seed in seeds), Counter())
    assert seen["reused"] > seen.total() / 5
    assert {"its entry was damaged", "the file /factor changed"} <= seen.keys()


@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 6), marks=pytest.mark.slow)])
def test_the_same_on_a_cluster_whose_slots_are_killed(seeds, tmp_path, client, monkeypatch):
    def arm(world):
        (world.root / "bomb").mkdir(exist_ok=True)
        (world.root / "bomb/x").touch()

    set_slots = partial(monkeypatch.setattr, "mr_dag.cluster.client.runner.DaskRunner.slots")
    for seed in seeds:
        compare(seed, tmp_path, set_slots, runs=3, before=arm, client=client)
