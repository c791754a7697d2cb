"""The two whole pipelines among the examples, against DuckDB and plain Python."""

import gzip
import json
import random
from operator import itemgetter
from pathlib import Path

import duckdb
import pytest

import mr_dag as mr
from tests.examples.test_examples import example, jsonl

COLUMNS = "id, user, page, time, country, section"
CLICKS = """
    CREATE VIEW clicks AS
    WITH both_systems AS (FROM '{0}/web/*/*.jsonl.gz' UNION ALL BY NAME FROM '{0}/app/*/*.csv')
    SELECT * FROM (SELECT DISTINCT * FROM both_systems)
    LEFT JOIN '{0}/users.csv' USING (user) LEFT JOIN '{0}/pages.csv' USING (page)
"""
SESSIONS = """
    WITH gaps AS (
        SELECT *, time - lag(time) OVER (PARTITION BY user ORDER BY time) AS gap
        FROM clicks WHERE country NOT NULL AND section NOT NULL
    ), numbered AS (
        SELECT *, count(*) FILTER (gap > 1800) OVER (PARTITION BY user ORDER BY time) AS n FROM gaps
    )
    SELECT user, min(time), max(time) FROM numbered GROUP BY user, n
"""


def write_clicks(raw, strangers):
    """400 clicks, of which 100 are in both systems, and `strangers` name no user or no page."""
    rng = random.Random(strangers)
    rows = [
        [f"c{n}", f"u{rng.randrange(9)}", f"/{rng.randrange(4)}", 600 * rng.randrange(144)]
        for n in range(400)
    ]
    for n, row in enumerate(rng.sample(rows, strangers)):
        row[1 + n % 2] = "unknown"
    names = ["id", "user", "page", "time"]
    web = jsonl(dict(zip(names, row, strict=True)) for row in rows[:250])
    tables = {
        "app/mon/a.csv": [names, *rows[150:]],
        "users.csv": [["user", "country"], *([f"u{n}", f"land {n % 3}"] for n in range(9))],
        "pages.csv": [["page", "section"], *([f"/{n}", f"part {n % 2}"] for n in range(4))],
    }
    for system in ("web", "app"):
        (raw / system / "mon").mkdir(parents=True, exist_ok=True)
    (raw / "web/mon/a.jsonl.gz").write_bytes(gzip.compress(web.encode()))
    for name, table in tables.items():
        (raw / name).write_text("".join(",".join(map(str, row)) + "\n" for row in table))


def test_nightly(tmp_path, how):
    raw, out = tmp_path / "raw", tmp_path / "out"
    job = example("nightly", source=raw, output=out, day="mon")
    write_clicks(raw, strangers=10)
    job.check()
    result = job.run(**how)
    assert (result.counters["clicks"], result.counters["rejected"]) == (400, 10)
    assert result.counters["mr.input.records"] == 500 + 9 + 4

    duck = duckdb.connect()
    duck.execute(CLICKS.format(raw))

    def rows(query):
        return duck.sql(f"FROM ({query}) ORDER BY ALL").fetchall()

    def tables():
        return [
            rows(f"SELECT {COLUMNS} FROM '{out}/events/*/*.parquet'"),
            rows(f"SELECT {COLUMNS} FROM '{out}/rejects/*/*.jsonl'"),
            rows(f"SELECT user, start, \"end\" FROM '{out}/sessions/*/*.parquet'"),
        ]

    clicks = rows(f"SELECT {COLUMNS} FROM clicks")
    events, rejects = ([row for row in clicks if (None in row) == bad] for bad in (False, True))
    expected = [events, rejects, rows(SESSIONS)]
    assert tables() == expected

    write_clicks(raw, strangers=30)
    with pytest.raises(mr.Error, match="require"):
        job.run(**how)
    assert tables() == expected

    write_clicks(raw, strangers=0)
    job.run(**how)
    assert mr.read_jsonl(out / "rejects/day=mon").count(local=True) == 0


def test_near_duplicates(tmp_path, client):
    rng = random.Random(7)

    def words(count):
        return [f"w{rng.randrange(9999)}" for _ in range(count)]

    families = [[words(200)] for _ in range(30)] + [[["short"], ["Short"]], [[], []]]
    for family in families[:5]:
        family += [family[0], [*family[0][:-1], "changed"]]
    # Each text is nearly the one before it, but the last shares no word with the first.
    drifting = words(400)
    families.append([drifting[n : n + 200] for n in range(0, 201, 5)])
    ids = iter(rng.sample(range(1000), 1000))
    families = [[{"id": next(ids), "text": " ".join(text)} for text in each] for each in families]
    documents = [document for family in families for document in family]
    rng.shuffle(documents)
    for n in (0, 1):
        (tmp_path / f"{n}.jsonl").write_text(jsonl(documents[n::2]))

    with client.as_current():
        job = example("near_duplicates", source=f"{tmp_path}/*.jsonl", output=tmp_path / "out")
        shards = [Path(file).read_text().splitlines() for file in job.run().files]
    assert sorted(map(len, shards)) == [4] * 7 + [5]
    kept = sorted((json.loads(line) for shard in shards for line in shard), key=itemgetter("id"))
    least = [min(family, key=itemgetter("id")) for family in families]
    assert kept == sorted(least, key=itemgetter("id"))
