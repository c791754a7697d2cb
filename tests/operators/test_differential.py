"""Random pipelines over awkward values: `local=True`, a cluster and plain Python must agree."""

import datetime as dt
import os
import random
import signal
from decimal import Decimal
from enum import Enum
from functools import partial
from itertools import groupby
from operator import add, itemgetter

import pytest

import mr_dag as mr
from tests.cluster.test_worker_faults import IMPATIENT
from tests.operators.sequential import CLOCKS_GO_BACK, ENUMS, SPANS, UUIDS, Suit, exactly, order
from tests.operators.typed_rows import ROW_CLASSES

NAN = float("nan")
KEY_POOLS = [
    CLOCKS_GO_BACK,
    [1, 1.0, True, Decimal(1), 0, -0.0, 0.1, Decimal("0.1"), NAN, Decimal("NaN")],
    [2**53, 2**53 + 1, 2.0**53, 2**63, -(2**63), 10**30, 1e30],
    ["", "a", "a\0", "é", "e\u0301", "\ud800", "Zürich"],
    [b"", b"a", "a", 0, dt.date(1970, 1, 1), dt.datetime(1970, 1, 1), ()],
    UUIDS,
    [*UUIDS[:2], UUIDS[0].bytes, str(UUIDS[0]), *SPANS, 0],
    [*ENUMS, 1, 2, "a", "clubs"],
]
STEPS = [
    *("filter", "flat_map", "reduce", "combine", "top", "sort", "join", "join", "semi", "anti"),
    *("distinct", "distinct keys", "reduce_by_key", "group_by_key", "cogroup", "limit", "split"),
    *("shuffle", "typed sort", "typed distinct", "typed aggregate"),
    *("union", "union", "union with itself"),
]
VALUES = [None, 0, 0.0, False, "", b"", "x" * 300, [1], (1,), {"a": [None]}, {1, 2}, 2**70, NAN]
VALUES += [UUIDS[0], Suit.CLUBS, *(kind(id=1, key=Suit.HEARTS, value=[2]) for kind in ROW_CLASSES)]


def table(draw, keys):
    """Rows of (id, key, value). The id makes each row distinct, and gives them an order."""
    values = draw.sample(VALUES, draw.choice([1, 2, 6]))
    return [(n, draw.choice(keys), draw.choice(values)) for n in range(draw.choice([0, 5, 25, 40]))]


def by_key(row):
    yield row[1], (row[0], row[2])


def listed(key, values):
    values = list(values)
    yield values[0][0], key, values


def in_lists(row):
    yield row[1], [row[0]]


def chained(key, lists):
    yield key, [n for part in lists for n in part]


def id_by_key(row):
    yield row[1], row[0]


def as_row(pair):
    return pair[1][0], pair[0], pair[1]


def twice(row):
    return [((row[0], copy), *row[1:]) for copy in range(2)]


def marked(mark, row):
    return (mark, row[0]), *row[1:]


def is_kept(seed, row):
    return random.Random(f"{seed}{row[0]}").random() < 0.8


def joined(pair):
    left, right = pair
    return (left and left[0], right and right[0]), (left or right)[1], pair


def cogrouped(triple):
    key, left, right = triple
    return (left[0][0] if left else None, right[0][0] if right else None), key, (left, right)


def alone(key):
    return (key, repr(key)), key, None


def typed(classes, row):
    """The class goes by the row, so that a dataset may mix them."""
    return classes[len(repr(row[0])) % len(classes)](id=row[0], key=row[1], value=row[2])


def untyped(row):
    return tuple(row.values()) if isinstance(row, dict) else (row.id, row.key, row.value)


def groups(rows):
    ranked = sorted(rows, key=lambda row: order(row[1]))
    return [list(members) for _, members in groupby(ranked, lambda row: order(row[1]))]


def can_match(key):
    return all(map(can_match, key)) if isinstance(key, tuple) else key is not None


def plain_join(left, right, how):
    pairs = [(a, b) for a in left for b in right if can_match(a[1]) and order(a[1]) == order(b[1])]
    lefts, rights = ({pair[side][0] for pair in pairs} for side in (0, 1))
    if how in ("left", "outer"):
        pairs += [(a, None) for a in left if a[0] not in lefts]
    if how in ("right", "outer"):
        pairs += [(None, b) for b in right if b[0] not in rights]
    return list(map(joined, pairs))


def kinds(rows):
    def kind(key):
        if isinstance(key, tuple):
            return tuple(map(kind, key))
        is_plain_enum = isinstance(key, Enum) and not isinstance(key, int | str)
        return type(key) if is_plain_enum else max(order(key)[0], 2)

    return {kind(row[1]) for row in rows if can_match(row[1])}


def union(draw, branches):
    """The branches in a random order, each with ids of its own."""
    draw.shuffle(branches)
    first, *others = (data.map(partial(marked, n)) for n, (data, _) in enumerate(branches))
    return first.union(*others), [
        marked(n, r) for n, (_, rows) in enumerate(branches) for r in rows
    ]


def step(draw, data, rows, keys, broadcast):
    """One more step, on the dataset and on the list."""
    parts = draw.randint(1, 3)
    kind = draw.choice(STEPS)
    if kind in ("join", "semi", "anti", "cogroup"):
        other = table(draw, keys)[:8]
        if kinds(rows).isdisjoint(kinds(other)) and kinds(rows) and kinds(other):
            return data, rows  # It would be refused.
        right = mr.from_items(other, draw.randint(1, 3))
        join = partial(data.join, right, itemgetter(1), broadcast=broadcast, partitions=parts)
    if kind.startswith("typed"):
        data = data.map(partial(typed, draw.sample([dict, *ROW_CLASSES], draw.randint(1, 2))))
    match kind:
        case "typed sort":
            data = data.sort("key", partitions=parts).map(untyped)
            return data, sorted(rows, key=lambda row: order(row[1]))
        case "typed distinct":
            data, rows = data.distinct("key", parts).map(untyped), [g[0] for g in groups(rows)]
        case "typed aggregate":
            data = data.aggregate("key", partitions=parts, id=("id", mr.first), value=mr.count)
            data = data.map(itemgetter("id", "key", "value"))
            rows = [(g[0][0], g[0][1], len(g)) for g in groups(rows)]
        case "filter":
            kept = partial(is_kept, draw.random())
            return data.filter(kept), list(filter(kept, rows))
        case "flat_map":
            return data.flat_map(twice), [copy for row in rows for copy in twice(row)]
        case "union":
            others = [table(draw, keys)[:8] for _ in range(parts)]
            others = [(mr.from_items(other, draw.randint(1, 3)), other) for other in others]
            others[0] = step(draw, *others[0], keys, broadcast)
            return union(draw, [(data, rows), *others])
        case "union with itself":
            return union(draw, [(data, rows), step(draw, data, rows, keys, broadcast)])
        case "sort":
            reverse = draw.random() < 0.5
            expected = sorted(rows, key=lambda row: order(row[1]), reverse=reverse)
            return data.sort(itemgetter(1), reverse, parts), expected
        case "reduce":
            data = data.map_reduce(by_key, listed, partitions=parts)
            rows = [(g[0][0], g[0][1], [(row[0], row[2]) for row in g]) for g in groups(rows)]
        case "combine":
            data = data.map_reduce(in_lists, chained, chained, partitions=parts).map(as_row)
            rows = [(g[0][0], g[0][1], [row[0] for row in g]) for g in groups(rows)]
        case "top":
            data = data.map_reduce(id_by_key, mr.top(2, repr), partitions=parts).map(as_row)
            tops = [(g[0][1], sorted((row[0] for row in g), key=repr)) for g in groups(rows)]
            rows = [as_row((key, ids[:-3:-1])) for key, ids in tops]
        case "join":
            how = draw.choice(["inner", "left", "right", "outer"])
            data, rows = join(how=how).map(joined), plain_join(rows, other, how)
        case "semi" | "anti":
            matched = {row[0][0] for row in plain_join(rows, other, "inner")}
            data, rows = join(how=kind), [r for r in rows if (r[0] in matched) == (kind == "semi")]
        case "cogroup":
            data = data.cogroup(right, itemgetter(1), partitions=parts).map(cogrouped)
            both = groups([(side, row[1], row) for side in (0, 1) for row in (rows, other)[side]])
            sides = [[[row for s, _, row in g if s == side] for side in (0, 1)] for g in both]
            rows = [cogrouped((g[0][1], *lists)) for g, lists in zip(both, sides, strict=True)]
        case "distinct":
            data, rows = data.distinct(itemgetter(1), parts), [g[0] for g in groups(rows)]
        case "distinct keys":
            data = data.map(itemgetter(1)).distinct(partitions=parts).map(alone)
            rows = [alone(g[0][1]) for g in groups(rows)]
        case "reduce_by_key":
            data = data.flat_map(in_lists).reduce_by_key(add, parts).map(as_row)
            rows = [(g[0][0], g[0][1], [row[0] for row in g]) for g in groups(rows)]
        case "group_by_key":
            data = data.flat_map(by_key).map_values(itemgetter(0)).group_by_key(parts).map(as_row)
            rows = [(g[0][0], g[0][1], [row[0] for row in g]) for g in groups(rows)]
        case "limit":
            n = draw.choice([0, 1, 7, 1000])
            return data.limit(n), rows[:n]
        case "split":
            # One task's choice is the measure. `test_verbs.py` tests that it is a fair one.
            key, part = draw.choice([None, itemgetter(1)]), draw.randrange(2)
            one, many = (d.split(0.3, 0.7, key=key)[part] for d in (mr.from_items(rows, 1), data))
            return many, one.collect(local=True)
        case "shuffle":
            return data.shuffle(5, parts), mr.from_items(rows, 1).shuffle(5, 1).collect(local=True)
    # The order across hash partitions is not defined, and later steps depend on order.
    return data.sort(itemgetter(0), partitions=parts), sorted(rows, key=lambda row: order(row[0]))


def pipeline(seed, broadcast):
    draw = random.Random(seed)
    keys = [key for pool in draw.sample(KEY_POOLS, draw.choice([1, 1, 2])) for key in pool]
    keys = draw.sample([*keys, None], draw.randint(2, len(keys)))
    if draw.random() < 0.3:
        keys = [(key, draw.choice(keys)) for key in keys]
    rows = table(draw, keys)
    data = mr.from_items(rows, draw.randint(1, 4))
    for _ in range(draw.randint(1, 4)):
        data, rows = step(draw, data, rows, keys, broadcast)
    return data, rows, draw.choice([None, 20_000])


def agree(seeds, **how):
    for seed in seeds:
        for broadcast in (False, True):
            data, rows, memory = pipeline(seed, broadcast)
            found = data.collect(task_memory=memory, max_attempts=1, **how)
            assert exactly(found) == exactly(rows), f"seed {seed}, broadcast={broadcast}"


def test_local_runs_agree_with_plain_python():
    agree(range(150), local=True)


def test_a_cluster_agrees_with_plain_python(client):
    agree(range(30), client=client)


@pytest.mark.slow
def test_many_more_pipelines(how):
    agree(range(150, 450), **how)


def kill_worker(marker, pids, row):
    """The first call kills its own worker, and so loses that host's output of earlier stages."""
    try:
        os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return row
    os.kill(pids[mr.context().worker], signal.SIGKILL)
    signal.pause()


@pytest.mark.parametrize(
    "seeds", [range(500, 504), pytest.param(range(504, 560), marks=pytest.mark.slow)]
)
def test_with_a_killed_worker(make_cluster, tmp_path, seeds):
    cluster, kills = make_cluster(2, env=IMPATIENT), 0
    for seed in seeds:
        data, rows, memory = pipeline(seed, broadcast=seed % 2)
        pids = {worker.address: worker.process.pid for worker in cluster.workers}
        data = data.map(partial(kill_worker, tmp_path / str(seed), pids))
        assert exactly(data.collect(cluster.client, task_memory=memory)) == exactly(rows), seed
        if rows:
            kills += 1
            cluster.add_worker()
    assert sum(worker.process.poll() is not None for worker in cluster.workers) == kills > 0
