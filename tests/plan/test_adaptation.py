"""Whatever tasks the master chooses, a job gives the records and counters of a fixed plan."""

import json
import os
import random
from collections import Counter
from functools import partial
from operator import itemgetter
from pathlib import Path

import pytest
from msgspec import msgpack

import mr_dag as mr
from mr_dag.master import checkpoint
from mr_dag.output.folder import metadata
from mr_dag.plan import partitioning
from tests.cluster.jobs import Gate
from tests.cluster.processes import until
from tests.cluster.test_worker_faults import IMPATIENT
from tests.operators.test_differential import kill_worker

#: By the words of ``StageStatus.adapted``.
CHOICES = {
    "calls for": "resized",
    "by left": "split",
    "right maps": "split right",
    "is small": "small table",
}
#: Between them, these make every choice.
KILLED_SEEDS = [1, 3, 6]


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    """So that a few thousand records are enough for every choice."""
    monkeypatch.setattr(partitioning, "LEAST_BYTES", 2_000)
    monkeypatch.setattr(partitioning, "TASK_BYTES", 100_000)


def choices(result):
    said = " ".join(line for stage in result.status.stages for line in stage.adapted)
    return {name for words, name in CHOICES.items() if words in said}


def rows(name, count, keys, hot=0.0, hot_key=7, seed=0):
    draw = random.Random(seed)
    chosen = (hot_key if draw.random() < hot else draw.randrange(keys) for _ in range(count))
    return [{"key": key, name: f"{n:040}"} for n, key in enumerate(chosen)]


def skewed_join(**options):
    left = mr.from_items(rows("left", 3000, 900, hot=0.9), 6)
    return left.join(
        mr.from_items([{"key": n, "right": "r" * 40} for n in range(900)], 2), "key", **options
    )


def counted(record):
    mr.Counter("seen").add()
    return record


def by_key(record):
    yield record["key"], record["left"]


def listed(key, values):
    yield key, list(values)


def random_job(seed, partitions):
    """A dataset, and whether the order of its records is defined."""
    draw = random.Random(seed)
    keys, hot_key = draw.choice([40, 900, 900]), draw.choice([7, 7, 8, None])
    lefts = rows(
        "left", draw.choice([0, 3000, 3000, 3000]), keys, draw.choice([0, 0.9, 0.9]), hot_key
    )
    rights = rows("right", draw.choice([0, 12, 900, 900, 900]), keys * 2) + rows(
        "right", 2, 1, 1, 7
    )
    staged = seed % 4  # A hot key on either side and a small table are not left to chance.
    if seed % 4 == 1:
        lefts = rows("left", 3000, 900, 0.9, hot_key)
        rights = rows("right", 900, 1800) + rows("right", 2, 1, 1, 7)
    elif seed % 4 == 2:
        lefts, rights = rows("left", 3000, 40), rows("right", 12, 80)
    elif seed % 4 == 3:
        # Some keys have several left rows, and at times the hot one has too.
        lefts = rows("left", 900, 1800, 0.02, None) + rows("left", draw.choice([0, 1, 1, 3]), 1, 1)
        rights = rows("right", 3000, 900, 0.9, hot_key)
    # The planner sees only a few numbers, so the master must find the size.
    splits = 6 if staged else draw.choice([1, 4, 6])
    left = mr.from_items(range(12), splits).flat_map(lambda n: lefts[n * 250 : n * 250 + 250])
    right = mr.from_items(rights, 6 if staged == 3 else draw.randint(1, 2))
    step = draw.choice(["join"] * 3 + ["reduce", "aggregate", "distinct", "sort", "cogroup"])
    step = "join" if staged else step
    if step == "join":
        hows = ["inner", "left"] + ["semi", "anti"] * (staged != 3)
        how = draw.choice(hows + ["right", "outer"] * (staged in (0, 3)))
        merge = how not in ("semi", "anti") and draw.random() < 0.5
        data = left.join(right, "key", how=how, merge=merge, partitions=partitions)
        if merge and draw.random() < 0.5:  # Shows each key's order.
            data = data.map(lambda row: (row["key"], row)).group_by_key(partitions)
    else:
        data = {
            "reduce": left.map_reduce(by_key, listed, partitions=partitions),
            "aggregate": left.aggregate("left", partitions=partitions, first=("key", mr.first)),
            "distinct": left.distinct("key", partitions),
            "sort": left.sort("key", partitions=partitions),
            "cogroup": left.cogroup(right, "key", partitions=partitions),
        }[step]
    data = data.map(counted)
    follower = draw.choice(["", "", "", "limit", "union", "fork"])
    if follower == "limit":
        data = data.limit(10**6)
    elif follower == "union":
        data = mr.from_items([1], 1).union(data)
    elif follower == "fork":
        data = data.map(repr).union(data.map(str)) if draw.random() < 0.3 else data.sample(1.0)
    return data, step == "sort"


def outcome(data, ordered, folder, **how):
    result = data.map(repr).write_text(folder).run(**how)
    lines = [line for file in result.files for line in Path(file).read_text().splitlines()]
    counters = {n: v for n, v in result.counters.items() if n == "seen" or "mr.join" in n}
    return (lines if ordered else sorted(lines), counters), choices(result)


def agree(seeds, folder, before=lambda seed, data: data, **how):
    made = Counter()
    for seed in seeds:
        fixed, none = outcome(*random_job(seed, 3), folder / f"fixed-{seed}", local=True)
        data, ordered = random_job(seed, None)
        memory = 40_000 if seed % 3 == 0 else None  # A hot key then comes in chunks.
        found, chosen = outcome(
            before(seed, data), ordered, folder / str(seed), task_memory=memory, **how
        )
        assert found == fixed, f"seed {seed}, {chosen}"
        assert not none, "the user's partitions= is kept"
        made.update(chosen)
    return made


def test_each_choice_gives_the_records_and_counters_of_a_fixed_plan(tmp_path):
    assert set(agree(range(12), tmp_path, local=True)) == set(CHOICES.values())


@pytest.mark.slow
def test_many_more_jobs(tmp_path, how):
    assert set(agree(range(12, 60), tmp_path, **how)) == set(CHOICES.values())


@pytest.mark.slow
def test_with_killed_workers(make_cluster, tmp_path):
    cluster = make_cluster(2, env=IMPATIENT)

    def with_a_kill(seed, data):
        while sum(worker.process.poll() is None for worker in cluster.workers) < 2:
            cluster.add_worker()
        pids = {worker.address: worker.process.pid for worker in cluster.workers}
        return data.map(partial(kill_worker, tmp_path / f"killed-{seed}", pids))

    made = agree(KILLED_SEEDS, tmp_path, with_a_kill, client=cluster.client)
    assert set(made) == set(CHOICES.values())
    assert len(list(tmp_path.glob("killed-*"))) == len(KILLED_SEEDS)


def fickle(hot, number):
    """Each run of a map gives other keys, and so other sizes."""
    draw = random.SystemRandom()
    return {"key": 7 if draw.random() < hot else draw.randrange(900), "left": f"{number:040}"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hot", "rights", "choice"),
    [
        (0.9, 900, "split"),
        (0.9, 900, "split right"),
        (0.0, 10, "small table"),
        (0.0, 900, "resized"),
    ],
)
def test_a_mapper_that_is_not_deterministic_loses_no_row_in_a_kill(
    make_cluster, tmp_path, hot, rights, choice
):
    cluster = make_cluster(2, env=IMPATIENT)
    pids = {worker.address: worker.process.pid for worker in cluster.workers}

    def kill_late(row):
        """By then some tasks of the join have finished with the output that is lost."""
        return kill_worker(tmp_path / "killed", pids, row) if mr.context().task >= 3 else row

    numbers = mr.from_items(range(0, 6000, 1000), 6).flat_map(lambda n: range(n, n + 1000))
    left = numbers.map(partial(fickle, hot))
    right = mr.from_items([{"key": n, "right": "r" * 40} for n in range(rights)], 2)
    sides, how = ((right, left), "right") if choice == "split right" else ((left, right), "left")
    joined = sides[0].join(sides[1], "key", how=how, merge=True).map(kill_late)
    result = joined.write_jsonl(tmp_path / "out").run(cluster.client)
    found = mr.read_jsonl(tmp_path / "out").collect(local=True)
    assert sorted(int(row["left"]) for row in found) == list(range(6000))
    matched = {row["key"] for row in found if row["right"]}
    assert result.counters[f"mr.join.matched_{'left' if how == 'right' else 'right'}"] == len(
        matched
    )
    assert choice in choices(result)
    assert any(a.phase == "map" and a.outcome == "lost" for a in result.attempts)


@pytest.mark.slow
def test_a_resumed_job_keeps_its_layout_and_its_finished_tasks(make_cluster, tmp_path):
    cluster = make_cluster(2, env=IMPATIENT)
    gate = Gate(tmp_path, "reduce", [0])
    job = skewed_join().map(lambda pair: gate() or pair[0]["left"]).write_text(tmp_path / "out")
    handle = job.submit(cluster.client, job_id="resumed", backups=False)
    until(gate.waiting)
    before = handle.status().stages[2]
    done = set(range(1, before.tasks))
    assert "split among" in before.adapted[-1]

    def journalled():
        for file in tmp_path.glob("out/**/journal-*[0-9]"):
            data = metadata.decode(file.read_bytes(), metadata.Journal, str(file)).master
            entries = msgpack.decode(data[len(checkpoint.HEADER) + 4 :])["entries"]
            return {task for stage, task, *_ in entries if stage == 2} == done

    until(journalled)
    cluster.kill_scheduler()
    for worker in cluster.workers:
        worker.kill()
    gate.open()
    cluster.start_scheduler()
    cluster.workers.clear()
    cluster.add_worker("another-host")  # It has none of the map output.
    result = job.run(cluster.client, job_id="resumed")
    after = result.status.stages[2]
    assert (after.tasks, after.adapted) == (before.tasks, before.adapted)
    assert {a.task for a in result.attempts if a.stage == 2} == {0}
    assert sorted(map(int, mr.read_text(tmp_path / "out").collect(local=True))) == [*range(3000)]


@pytest.mark.parametrize("kind", ["inner", "left", "right", "outer"])
@pytest.mark.parametrize("partners", [1, 3])
def test_a_hot_right_key_keeps_the_order_of_each_keys_pairs(tmp_path, kind, partners):
    lefts = [{"key": n, "left": n} for n in [*range(8, 300), *range(8, 300, 3), None]]
    lefts += rows("left", partners, 1, 1)
    rights = [*rows("right", 1200, 400, 0.9), {"key": None, "right": ""}]
    joined = mr.from_items(lefts, 2).join(mr.from_items(rights, 6), "key", how=kind)
    result = joined.write_jsonl(tmp_path / "out").run(local=True)
    found = [json.loads(line) for f in result.files for line in Path(f).read_text().splitlines()]

    pairs = [[a, b] for a in lefts for b in rights if a["key"] == b["key"] is not None]
    matched = [{id(pair[side]) for pair in pairs} for side in (0, 1)]
    pairs += [[a, None] for a in lefts if kind in ("left", "outer") and id(a) not in matched[0]]
    pairs += [[None, b] for b in rights if kind in ("right", "outer") and id(b) not in matched[1]]

    def key(pair):
        return repr((pair[0] or pair[1])["key"]), pair[0] is None, pair[1] is None

    assert sorted(found, key=key) == sorted(pairs, key=key)
    counted = [result.counters[f"mr.join.matched_{side}"] for side in ("left", "right")]
    assert counted == list(map(len, matched))
    assert "split right" in choices(result)
    if partners == 1:
        assert max(len(Path(f).read_text().splitlines()) for f in result.files) < len(found) / 4


@pytest.mark.parametrize("kind", ["inner", "left", "semi", "anti", "right", "outer"])
@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("memory", [None, 40_000])
def test_a_share_of_the_right_side_that_fits_is_looked_up(tmp_path, kind, merge, memory):
    """With little memory a lookup has fewer keys than the table, and so goes by their hashes."""
    lefts, rights = rows("left", 4000, 900, 0.01, None), rows("right", 800, 1200, 0.01, None, 1)
    lefts[5]["key"] = float(rights[5]["key"])

    def run(partitions):
        options = {"how": kind, "merge": merge and kind not in ("semi", "anti")}
        joined = mr.from_items(lefts, 12).join(
            mr.from_items(rights, 2), "key", partitions=partitions, **options
        )
        result = joined.write_jsonl(tmp_path / str(partitions)).run(local=True, task_memory=memory)
        found = mr.read_jsonl(tmp_path / str(partitions)).collect(local=True)
        counters = {name: n for name, n in result.counters.items() if "mr.join" in name}
        return sorted(found, key=key_of), counters, " ".join(result.status.stages[2].adapted)

    def key_of(record):
        key = (record if type(record) is dict else record[0] or record[1])["key"]
        return -1 if key is None else key

    (*found, said), (*expected, _) = run(None), run(3)
    assert found == expected
    assert ("nothing is sorted" in said) == (kind not in ("right", "outer"))


def test_a_small_input_that_expands_gets_more_tasks_unless_it_has_a_partitioner(tmp_path):
    def parts(name, **options):
        pairs = mr.from_items([0]).map_reduce(
            lambda _: ((n, f"{n:0100}") for n in range(8000)), listed, **options
        )
        result = pairs.map(itemgetter(0)).write_text(tmp_path / name).run(local=True)
        return [list(map(int, Path(file).read_text().split())) for file in result.files]

    chosen = parts("chosen")
    assert len(chosen) >= 8
    assert all(part == sorted(part) and len(part) < 1200 for part in chosen)
    assert parts("own", partitioner=lambda key, count: key % count) == [[*range(8000)]]


def test_a_large_input_that_shrinks_gets_fewer_tasks(tmp_path):
    (tmp_path / "in").write_text("word\n" * 200_000)
    counts = mr.read_text(tmp_path / "in").map_reduce(lambda word: [(word, 1)], mr.sum)
    assert "R = 10" in counts.explain()
    assert counts.write_text(tmp_path / "out").run(local=True).status.stages[1].tasks == 2


def test_joins_of_a_dataset_with_itself_do_not_double_the_tasks(monkeypatch, tmp_path):
    monkeypatch.undo()
    data = mr.from_items([{"key": n} for n in range(10)], 2)
    for _ in range(30):
        data = data.join(data, "key").map(itemgetter(0))
    result = data.write_jsonl(tmp_path / "out").run(local=True)
    assert {stage.tasks for stage in result.status.stages} == {2}
    assert result.counters["mr.output.records"] == 10


def test_a_record_of_an_adapted_stage_is_replayed(tmp_path):
    def check(pair):
        if pair[0]["left"].endswith("2500"):
            raise ValueError(pair[0]["left"])

    job = skewed_join().map(check).write_jsonl(tmp_path / "out")
    with pytest.raises(mr.UserCodeError) as failed:
        job.run(local=True)
    assert "@" in failed.value.record
    with pytest.raises(mr.UserCodeError, match="02500"):
        job.replay(failed.value.record)
    with pytest.raises(ValueError, match="does not name a record"):
        job.replay(failed.value.record[:-8])


def test_an_adapted_join_is_persisted(how):
    kept = skewed_join(merge=True).persist(**how)
    assert sorted(int(row["left"]) for row in kept.collect(**how)) == [*range(3000)]
    assert len(kept.map_partitions(lambda rows: [0]).collect(**how)) > 2


def test_an_adapted_join_is_cached(tmp_path):
    first, second = (
        skewed_join(merge=True).write_jsonl(tmp_path / name).run(local=True, cache=tmp_path / "c")
        for name in "ab"
    )
    assert "split" in choices(first) & choices(second)
    assert second.status.stages[2].reuse == (("reused", len(first.files)),)
    assert second.counters["mr.join.matched_right"] == first.counters["mr.join.matched_right"]
    texts = [[Path(file).read_text() for file in each.files] for each in (first, second)]
    assert texts[0] == texts[1]


def test_a_cluster_with_no_workers_is_planned_by_the_size_of_the_input(make_cluster, tmp_path):
    client = make_cluster(0).client
    (tmp_path / "in").write_text("word\n")
    assert "M = 1:" in mr.read_text(tmp_path / "in").explain(client)
    os.truncate(tmp_path / "in", 60_000_000)
    assert "M = 58:" in mr.read_text(tmp_path / "in").explain(client)


def count_pairs_by_key(pairs):
    return Counter(left["key"] for left, _ in pairs).items()


@pytest.mark.parametrize(
    "transform",
    [
        lambda pairs: pairs,
        lambda pairs: pairs.limit(10_000),
        lambda pairs: pairs.persist(local=True),
        lambda pairs: pairs.join(mr.from_items([0]), lambda _: 0, how="semi", broadcast=True),
    ],
)
@pytest.mark.parametrize("choice", ["split", "split right", "small table"])
def test_map_partitions_gets_all_pairs_of_a_key_in_one_call(choice, transform, tmp_path):
    hot = mr.from_items(rows("left", 3000, 900, hot=0.9), 6)
    unique = mr.from_items([{"key": n, "right": "r" * 40} for n in range(900)], 2)
    left, right = {
        "split": (hot, unique),
        "split right": (unique, hot),
        "small table": (mr.from_items(rows("left", 3000, 40), 6), mr.from_items([{"key": 7}])),
    }[choice]
    pairs = left.join(right, "key", how="left")
    assert choice in choices(pairs.write_jsonl(tmp_path / "pairs").run(local=True))
    counts = transform(pairs).map_partitions(count_pairs_by_key).sort(partitions=1)
    assert counts.collect(local=True) == sorted(count_pairs_by_key(pairs.collect(local=True)))
