"""Seeded input for the benchmarks. Each set is made once, and kept in a folder."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

LATIN = "abcdefghijklmnopqrstuvwxyz"
WORLD = "абвгдежзиклмнопрстуéüñçøαβγδε日本語中文字"
PRINTABLE = np.arange(33, 127, dtype=np.uint8)
WIDE_NUMBERS = [
    "status",
    "bytes",
    "ms",
    "width",
    "height",
    "scroll",
    "items",
    "visit",
    "zip",
    "score",
]
#: Each text column of a wide row, with how many values it has.
WIDE_TEXTS = {
    **{"session": 10**9, "request": 10**12, "referrer": 50_000, "agent": 300, "city": 5000},
    **{"region": 200, "language": 40, "device": 6, "system": 12, "campaign": 900},
    **{"variant": 4, "host": 64},
}


def zipf(random, size, count):
    """Ranks below `size`, where rank n is about 1/n as likely as the first."""
    return (np.exp(random.random(count) * np.log(size + 1)) - 1).astype(np.int64)


def vocabulary(letters, size):
    random = np.random.default_rng(0)
    lengths = np.clip(np.log2(np.arange(size) + 2) * 0.5 + random.normal(1, 1.5, size), 1, 14)
    picks = random.integers(len(letters), size=(size, 14)).tolist()
    rows = zip(picks, lengths.astype(int).tolist(), strict=True)
    return pa.array(["".join(letters[i] for i in row[:length]) for row, length in rows])


def joined(*parts):
    texts = [part if isinstance(part, str) else pa.array(part).cast(pa.string()) for part in parts]
    return pc.binary_join_element_wise(*texts, "")


def in_lines(words, width):
    offsets = np.arange(0, len(words) + 1, width, dtype=np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, words), " ")


def text(random, first, count, letters=LATIN, known={}):  # noqa: B006
    if letters not in known:
        known[letters] = vocabulary(letters, 200_000)
    return in_lines(known[letters].take(zipf(random, 200_000, count * 12)), 12)


def documents(random, first, count):
    return joined("doc", np.arange(first, first + count), " ", text(random, first, count))


def url(numbers):
    return joined("https://site", numbers % 997, ".example/page/", numbers)


def links(random, first, count, pages=800_000):
    targets = in_lines(url(zipf(random, pages, count * 10)), 10)
    return joined(url(np.arange(first, first + count)), " ", targets)


def records(random, first, count):
    """100-byte lines that open with a 10-byte key."""
    table = PRINTABLE[random.integers(len(PRINTABLE), size=(count, 99), dtype=np.uint8)]
    fixed = pa.FixedSizeBinaryArray.from_buffers(pa.binary(99), count, [None, pa.py_buffer(table)])
    return fixed.cast(pa.binary()).cast(pa.string())


def event_table(random, first, count):
    return pa.table(
        {
            "id": np.arange(first, first + count),
            "user": joined("u", random.integers(200_000, size=count)),
            "time": 1_700_000_000 + random.integers(86_400, size=count),
            "page": joined("/page/", zipf(random, 2000, count)),
            "country": pa.array(["DE", "US", "IN", "BR", "JP"]).take(zipf(random, 5, count)),
            "cents": random.integers(10_000, size=count),
        }
    )


def wide_table(random, first, count):
    made = event_table(random, first, count)
    for number, name in enumerate(WIDE_NUMBERS):
        made = made.append_column(
            name, pa.array(random.integers(10 ** (2 + number % 4), size=count))
        )
    for name, size in WIDE_TEXTS.items():
        made = made.append_column(name, joined(f"{name}-", random.integers(size, size=count)))
    return made


def as_json(table):
    parts = []
    for name in table.column_names:
        quote = '"' if table[name].type == pa.string() else ""
        parts += [f', "{name}": {quote}', table[name].combine_chunks(), quote]
    return joined("{" + parts[0][2:], *parts[1:], "}")


def events(random, first, count):
    return as_json(event_table(random, first, count))


def as_csv(table):
    parts = [part for column in table.columns for part in (",", column.combine_chunks())]
    return pa.concat_arrays([pa.array([",".join(table.column_names)]), joined(*parts[1:])])


def event_rows(random, first, count):
    return as_csv(event_table(random, first, count))


def orders(random, first, count):
    """Nine in ten of a million or more orders name an event."""
    ids = random.integers(int(count * 8 / 0.9), size=count)
    items = joined("item ", zipf(random, 50_000, count))
    return as_json(pa.table({"id": ids, "item": items, "units": random.integers(9, size=count)}))


def users(random, first, count):
    names = joined("u", np.arange(first, first + count))
    return as_json(pa.table({"user": names, "plan": random.integers(9, size=count)}))


def numbers(random, first, count):
    return joined(zipf(random, 500_000, count), " ", np.arange(first, first + count))


def requests(random, first, count):
    """In Apache's combined log format. One in twenty has failed."""
    host, page = zipf(random, 60_000, count), zipf(random, 5000, count)
    hours, minutes, seconds = (random.integers(10, top, size=count) for top in (24, 60, 60))
    status = random.choice([200, 304, 404, 500], count, p=[0.9, 0.05, 0.03, 0.02])
    return joined(
        *("10.0.", host // 250, ".", host % 250, " - - [04/Jan/2026:"),
        *(hours, ":", minutes, ":", seconds, ' +0000] "GET /item/', page, ' HTTP/1.1" ', status),
        *(" ", random.integers(50_000, size=count), ' "-" "Mozilla/5.0 (X11; Linux x86_64)"'),
    )


def rankings(random, first, count):
    return pa.table(
        {
            "url": url(np.arange(first, first + count)),
            "rank": zipf(random, 10_000, count),
            "duration": random.integers(100, size=count),
        }
    )


def visits(random, first, count):
    """A year's visits, in no order, to as many pages as one file has rows."""
    address = random.integers(500_000, size=count)
    days = np.datetime64("2026-01-01") + random.integers(365, size=count)
    return pa.table(
        {
            "address": joined("10.", address >> 16, ".", address >> 8 & 255, ".", address & 255),
            "url": url(random.integers(count, size=count)),
            "date": days,
            "revenue": random.integers(10_000, size=count),
            "agent": joined("agent-", zipf(random, 300, count)),
            "country": joined("country-", zipf(random, 200, count)),
            "search": joined("word-", zipf(random, 50_000, count)),
            "duration": random.integers(100, size=count),
        }
    )


#: For each set: what makes its lines, how many there are, in how many files, and their ending.
SETS = {
    "text": (text, 2_800_000, 8, "txt"),
    "large text": (text, 14_000_000, 16, "txt"),
    "documents": (documents, 800_000, 8, "txt"),
    "links": (links, 800_000, 8, "txt"),
    "records": (records, 10_000_000, 16, "txt"),
    "events": (events, 3_200_000, 8, "jsonl"),
    "event table": (event_table, 40_000_000, 16, "parquet"),
    "left": (events, 2_000_000, 8, "jsonl"),
    "right": (orders, 2_000_000, 8, "jsonl"),
    "100 lines": (text, 100, 1, "txt"),
    "small text": (text, 400_000, 4, "txt"),
    "ten times the text": (text, 4_000_000, 4, "txt"),
    "world text": (lambda *args: text(*args, letters=WORLD), 400_000, 4, "txt"),
    "gzip": (text, 400_000, 4, "txt.gz"),
    "tiny files": (text, 400_000, 20_000, "txt"),
    "2,000 files": (text, 400_000, 2000, "txt"),
    "one file": (text, 1_600_000, 1, "txt"),
    "numbers": (numbers, 2_000_000, 4, "txt"),
    "few numbers": (numbers, 600, 4, "txt"),
    "csv": (event_rows, 1_500_000, 4, "csv"),
    "parquet": (event_table, 1_500_000, 4, "parquet"),
    "few events": (events, 1_500_000, 4, "jsonl"),
    "few records": (records, 3_000_000, 4, "bin"),
    "users": (users, 150_000, 1, "jsonl"),
    "graph": (
        lambda random, first, count: links(random, first, count, 8 * count),
        400_000,
        8,
        "txt",
    ),
    "gzip logs": (requests, 2_400_000, 8, "log.gz"),
    "wide jsonl": (lambda *args: as_json(wide_table(*args)), 2_400_000, 8, "jsonl"),
    "wide parquet": (wide_table, 6_000_000, 8, "parquet"),
    "wide csv": (lambda *args: as_csv(wide_table(*args)), 2_400_000, 8, "csv"),
    "visits": (visits, 16_000_000, 16, "parquet"),
    "rankings": (rankings, 1_000_000, 4, "parquet"),
}


def write(make, count, files, ending, folder, seed=0):
    folder.mkdir(parents=True)
    each = max(1, count // files)
    for number in range(files):
        made = make(np.random.default_rng([seed, number]), number * each, each)
        path = folder / f"{number:05}.{ending}"
        if ending == "parquet":
            pq.write_table(made, path)
            continue
        lines = joined(made, "\n")
        content = lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]
        path.write_bytes(gzip.compress(content, 6) if ending.endswith("gz") else content)


def prepared(name, root: Path, scale=1.0):
    """The folder of a set, which is written if it is not there."""
    make, count, files, ending = SETS[name]
    folder = root / f"{name.replace(' ', '-').replace(',', '')}-x{scale:g}"
    if not folder.exists():
        partial = folder.with_name(f"{folder.name}-partial")
        shutil.rmtree(partial, ignore_errors=True)
        count = count if count <= 100 else max(1, int(count * scale))
        write(make, count, min(files, count), ending, partial, seed=list(SETS).index(name))
        partial.rename(folder)
    return folder
