"""Each job's floor: the CPU time of its decoding, user functions and encoding alone.

A floor does the whole job in one process, so that its output can be checked. It groups, sums, joins
and sorts with the clock stopped.
"""

import gzip
import operator
import statistics
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import singledispatch
from itertools import chain, repeat
from typing import Any, TypedDict

import msgspec
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.speed import batches, forms, join_query, outputs, pagerank, verbs
from benchmarks.speed import functions as f

#: Small enough that a block's records stay in the processor's cache.
BLOCK_BYTES = 1 << 16
BLOCK_ROWS = 1024


class Clock:
    def __init__(self):
        self._start = time.process_time()

    @property
    def seconds(self):
        return time.process_time() - self._start

    @contextmanager
    def stopped(self):
        before = self.seconds
        yield
        self._start += self.seconds - before


def blocks(source, kind="text", fields=None):
    """Lists of records, with only these fields."""
    for path in sorted(source.iterdir()):
        if kind == "parquet":
            yield from map(
                batches.records, pq.read_table(path, columns=fields).to_batches(BLOCK_ROWS)
            )
        elif kind == "csv":
            only = pyarrow.csv.ConvertOptions(
                include_columns=fields, column_types=dict.fromkeys(fields, pa.string())
            )
            table = pyarrow.csv.read_csv(path, convert_options=only)
            yield from map(batches.records, table.to_batches(BLOCK_ROWS))
        elif kind == "jsonl":
            row = TypedDict("Row", dict.fromkeys(fields, Any)) if fields else Any
            yield from map(msgspec.json.Decoder(row).decode_lines, whole_lines(path))
        else:
            yield from (block.decode().rstrip("\n").split("\n") for block in whole_lines(path))


def whole_lines(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        while block := file.read(BLOCK_BYTES):
            yield block + file.readline()


def write(lines, output):
    output.mkdir(parents=True)
    (output / "part-0").write_text("\n".join([*lines, ""]))


def mapped(mapper, records):
    return list(chain.from_iterable(map(mapper, records)))


def add_up(clock, pairs, totals):
    with clock.stopped():
        for key, value in pairs:
            totals[key] += value


def grouped(clock, pair_lists):
    groups = defaultdict(list)
    for pairs in pair_lists:
        with clock.stopped():
            for key, value in pairs:
                groups[key].append(value)
    return groups


def keyed(clock, source, key, fields):
    """The rows of JSON Lines, grouped by a field."""
    rows = blocks(source, "jsonl", fields)
    return grouped(clock, (((row[key], row) for row in block) for block in rows))


@singledispatch
def run(form, clock, *paths):
    raise NotImplementedError(form)


@run.register
def map_reduce(form: forms.MapReduce, clock, source, output):
    pair_lists = (mapped(form.mapper, block) for block in blocks(source, form.kind, form.fields))
    if form.reducer:
        groups = grouped(clock, pair_lists)
        with clock.stopped():
            for values in groups.values() if form.order_by else ():
                values.sort(key=form.order_by)
        results = chain.from_iterable(map(form.reducer, groups, groups.values(), strict=True))
    elif form.merge is operator.add:
        totals = defaultdict(int)
        for pairs in pair_lists:
            add_up(clock, pairs, totals)
        results = totals.items()
    else:
        # Looking the key up costs less than stopping the clock for it would.
        totals, merge = {}, form.merge
        for key, value in chain.from_iterable(pair_lists):
            totals[key] = merge(totals[key], value) if key in totals else value
        results = totals.items()
    write(map(f.show, results), output)
    return clock.seconds


@run.register
def join(form: forms.Join, clock, left, right, output):
    events = keyed(clock, left, "id", ["id", "user"])
    orders = keyed(clock, right, "id", None)
    with clock.stopped():
        matches = [(a, b) for key, found in orders.items() for a in events[key] for b in found]
    write(map(f.show_match, matches), output)
    return clock.seconds


@run.register
def three_outputs(form: outputs.ThreeOutputs, clock, source, output):
    failures, hits, sent = [], defaultdict(int), defaultdict(int)
    for block in blocks(source):
        requests = list(map(f.parse_request, block))
        failures += map(f.show_request, filter(f.has_failed, requests))
        add_up(clock, mapped(f.page_hits, requests), hits)
        add_up(clock, mapped(f.host_bytes, requests), sent)
    write(failures, output / "failures")
    write(map(f.show, hits.items()), output / "hits")
    write(map(f.show, sent.items()), output / "sent")
    return clock.seconds


@run.register
def grep(form: forms.Grep, clock, source, output):
    write(filter(f.has_needle, chain.from_iterable(blocks(source))), output)
    return clock.seconds


@run.register
def sort(form: forms.Sort, clock, source, output):
    tables = []
    for block in blocks(source):
        keys = list(map(f.first_ten, block))
        with clock.stopped():
            tables.append(pa.table({"key": keys, "text": block}))
    output.mkdir()
    with clock.stopped():
        ordered = pa.concat_tables(tables).combine_chunks().sort_by("key").select(["text"])
    with open(output / "part-0", "w") as file:
        for batch in ordered.to_batches(BLOCK_ROWS):
            with clock.stopped():
                lines = batches.records(batch)
            file.write("\n".join([*lines, ""]))
    return clock.seconds


@run.register
def distinct(form: verbs.Distinct, clock, source, output):
    seen = set()
    for block in blocks(source, "jsonl", ["user", "page"]):
        pairs = list(map(form.pair, block))
        with clock.stopped():
            seen.update(pairs)
    write(map(f.show, seen), output)
    return clock.seconds


@run.register
def cogroup(form: verbs.CoGroup, clock, left, right, output):
    events, orders = keyed(clock, left, "id", ["id"]), keyed(clock, right, "id", ["id", "units"])
    with clock.stopped():
        keys = list(events.keys() | orders.keys())
        sides = [list(map(side.get, keys, repeat(()))) for side in (events, orders)]
    write(map(verbs.show_group, keys, *sides, strict=True), output)
    return clock.seconds


@run.register
def median(form: verbs.Median, clock, source, output):
    rows = blocks(source, "jsonl", ["user", "cents"])
    groups = grouped(clock, (map(operator.itemgetter("user", "cents"), block) for block in rows))
    with clock.stopped():
        medians = [(user, float(statistics.median(cents))) for user, cents in groups.items()]
    write(map(f.show, medians), output)
    return clock.seconds


@run.register
def page_rank(form: pagerank.PageRank, clock, source, output):
    links = dict(map(f.page_links, chain.from_iterable(blocks(source))))
    ranks = dict(zip(links, map(f.first_rank, links.values()), strict=True))
    for _ in range(pagerank.ROUNDS):
        with clock.stopped():
            matches = [(page, (page[0], ranks[page[0]])) for page in links.items()]
        totals = defaultdict(int)
        for start in range(0, len(matches), BLOCK_ROWS):
            add_up(clock, mapped(f.shares_of_match, matches[start : start + BLOCK_ROWS]), totals)
        damped = list(map(f.damped, totals.values()))
        with clock.stopped():
            ranks = dict(zip(totals, damped, strict=True))
    write(map(f.show, ranks.items()), output)
    return clock.seconds


def write_table(table, output):
    output.mkdir()
    plain = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    pyarrow.csv.write_csv(table, output / "part-0", plain)


@run.register
def aggregate(form: forms.Aggregate, clock, source, output):
    rows = pq.read_table(source, columns=["user", "cents"])
    with clock.stopped():
        totals = rows.group_by("user").aggregate([([], "count_all"), ("cents", "sum")])
    write_table(totals, output)
    return clock.seconds


@run.register
def revenue_by_address(form: join_query.JoinQuery, clock, visits, rankings, output):
    columns, dates = ["address", "url", "revenue"], pq.filters_to_expression(join_query.DATES)
    visited = pq.read_table(visits, columns=columns, filters=dates)
    ranks = pq.read_table(rankings, columns=["url", "rank"])
    with clock.stopped():
        sums = [([], "count_all"), ("rank", "sum"), ("revenue", "sum")]
        totals = visited.join(ranks, "url", join_type="inner").group_by("address").aggregate(sums)
    write_table(totals, output)
    return clock.seconds
