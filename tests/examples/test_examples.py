"""Each example against a plain-Python answer."""

import csv
import gzip
import json
import random
import runpy
from collections import Counter, defaultdict
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

import mr_dag as mr

EXAMPLES = Path(__file__).parents[2] / "examples"
BOOKS = {"a.txt": "The café's the_end, x²y 42\n\nthe end\n" * 3, "b.txt": "End of a café"}


def example(name, **parameters):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["job"](**parameters)


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def lines(result):
    return [line for file in result.files for line in Path(file).read_text().splitlines()]


def table(result, value):
    return {key: value(text) for key, text in (line.split("\t") for line in lines(result))}


@pytest.fixture
def rng():
    return random.Random(7)


@pytest.fixture
def run(tmp_path):
    def run(name, files, **parameters):
        (tmp_path / "in").mkdir()
        for file, data in files.items():
            (tmp_path / "in" / file).write_bytes(data.encode() if type(data) is str else data)
        job = example(name, source=str(tmp_path / "in"), output=tmp_path / "out", **parameters)
        job.check()
        return job.run(local=True)

    return run


@pytest.fixture
def pages(rng):
    urls = [f"/{n}" for n in range(30)]
    return [{"url": url, "links": rng.choices(urls, k=rng.randrange(4))} for url in urls[:25]]


def test_word_count(run):
    letters = "".join(c if c.isalpha() else " " for c in " ".join(BOOKS.values()))
    assert table(run("word_count", BOOKS), int) == Counter(letters.split())


def test_word_count_of_eight_books(public_data, tmp_path):
    job = example("word_count", source=public_data / "gutenberg", output=tmp_path / "out")
    counts = table(job.run(local=True), int)
    assert (sum(counts.values()), len(counts)) == (623_948, 22_107)
    assert (counts["the"], counts["A"]) == (29_748, 509)


def test_grep(run):
    expected = [line for text in BOOKS.values() for line in text.splitlines() if "café" in line]
    assert lines(run("grep", BOOKS, pattern="caf.")) == expected


def test_sort(run, rng):
    records = [rng.randbytes(1) * 10 + rng.randbytes(90) for _ in range(600)]
    result = run("sort", {"a": b"".join(records[:250]), "b": b"".join(records[250:])})
    expected = b"".join(sorted(records, key=lambda record: record[:10]))
    assert b"".join(Path(file).read_bytes() for file in result.files) == expected


def test_url_frequency(run, rng):
    urls = rng.choices(["/", "/a?b=1", "/img/x.png"], k=100)
    log = [f'10.0.0.1 - - [01/Jan/2026:00:00:00 +0000] "GET {u} HTTP/1.1" 200 5\n' for u in urls]
    result = run("url_frequency", {"a.log": "".join(log), "b.log": "noise\n"})
    assert table(result, int) == Counter(urls) and result.counters["malformed_lines"] == 1


def test_reverse_links(run, pages):
    targets = {target for page in pages for target in page["links"]}
    expected = {t: sorted(page["url"] for page in pages if t in page["links"]) for t in targets}
    rows = map(json.loads, lines(run("reverse_links", {"pages.jsonl": jsonl(pages)})))
    assert {row["url"]: row["linked_from"] for row in rows} == expected


def test_inverted_index(run):
    rows = map(json.loads, lines(run("inverted_index", {"a": "Red, red fish", "b": "blue fish"})))
    index = {row["word"]: [Path(path).name for path in row["documents"]] for row in rows}
    assert index == {"red": ["a"], "fish": ["a", "b"], "blue": ["b"]}


def test_sessions(run, rng):
    clicks = [{"user": rng.choice("abc"), "time": rng.randrange(300) * 600} for _ in range(200)]
    expected = []
    for user, time in sorted((click["user"], click["time"]) for click in clicks):
        if not expected or expected[-1]["user"] != user or time - expected[-1]["end"] > 1800:
            expected.append({"user": user, "start": time, "clicks": 0})
        expected[-1] |= {"end": time, "clicks": expected[-1]["clicks"] + 1}
    result = run("sessions", {"a.jsonl": jsonl(clicks[:90]), "b.jsonl": jsonl(clicks[90:])})
    rows = pq.read_table(list(result.files)).to_pylist()
    assert sorted(rows, key=lambda row: (row["user"], row["start"])) == expected


def test_join(run, rng):
    s, r = ([(str(rng.randrange(30)), f"{side}{n}") for n in range(40)] for side in "sr")
    s_text, r_text = ("id,v\n" + "".join(f"{id},{v}\n" for id, v in rows) for rows in (s, r))
    rows = csv.reader(lines(run("join", {"S.csv": s_text, "R.csv": r_text})))
    found = sorted(tuple(row) for row in rows if row != ["S.id", "S.v", "R.id", "R.v"])
    assert found == sorted(left + right for left in s for right in r if left[0] == right[0])


def test_pagerank(run, pages):
    ranks = {url: 1.0 for page in pages for url in [page["url"], *page["links"]]}
    for _ in range(4):
        given = defaultdict(float)
        for page in pages:
            for target in page["links"]:
                given[target] += ranks[page["url"]] / len(page["links"])
        ranks = {url: 0.15 + 0.85 * given[url] for url in ranks}
    result = run("pagerank", {"pages.jsonl": jsonl(pages)}, iterations="4")
    assert table(result, float) == pytest.approx(ranks)


def test_daily_totals_replace_one_day_on_s3(s3, rng, tmp_path):
    countries = {id: rng.choice(["DE", "FR"]) for id in range(20)}
    users = "id,country\n" + "".join(f"{id},{country}\n" for id, country in countries.items())
    s3.fs.pipe(f"{s3.name}/raw/users/all.csv.gz", gzip.compress(users.encode()))

    def nightly(day, buyers):
        orders = [{"user": user, "cents": rng.randrange(10_000)} for user in buyers]
        for n in (0, 1):
            data = gzip.compress(jsonl(orders[n::2]).encode())
            s3.fs.pipe(f"{s3.name}/raw/orders/{day}/{n}.jsonl.gz", data)
        paths = {"source": f"{s3.url}/raw", "output": f"{s3.url}/spend"}
        totals = [
            (day, user, countries.get(user), len(cents), sum(cents))
            for user in sorted(set(buyers))
            if (cents := [order["cents"] for order in orders if order["user"] == user])
        ]
        return example("daily_totals", **paths, day=day, storage_options=s3.options), totals

    job, first = nightly("2026-01-01", [*rng.choices(range(20), k=300), 99])
    job.check()
    job.run(local=True)
    nightly("2026-01-02", rng.choices(range(20), k=50))[0].run(local=True)
    job, second = nightly("2026-01-02", rng.choices(range(5), k=50))
    job.run()
    with pytest.raises(mr.Error, match="require"):
        nightly("2026-01-02", [1, 98, 99])[0].run(local=True)

    s3.fs.get(f"{s3.name}/spend/", f"{tmp_path}/spend/", recursive=True)
    query = f"select day::text, user, country, orders, cents from '{tmp_path}/spend/*/*.parquet'"
    assert duckdb.sql(f"{query} order by day, user").fetchall() == first + second
    assert not s3.pending_uploads()
