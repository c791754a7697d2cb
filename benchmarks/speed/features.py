"""A job for each source, step and sink that the main benchmarks leave out, for each engine."""

import csv
import heapq
import io
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

import msgspec
import pyarrow as pa

import mr_dag as mr
from benchmarks.speed import functions as f
from benchmarks.speed.forms import COLUMNS, MapReduce, bag, ours, rdd, save_bag

SCHEMA = "id long, user string, time long, page string, country string, cents long"
META = {
    name: "int64" if kind == "long" else "string"
    for name, kind in map(str.split, SCHEMA.split(","))
}


def files_in(folder):
    return sorted(map(str, Path(folder).iterdir()))


def all_lines(folder):
    return [line for file in files_in(folder) for line in Path(file).read_text().splitlines()]


def as_bag(items):
    import dask.bag

    return dask.bag.from_sequence(items, npartitions=4)


class Files:
    def mr_dag(self, source, output):
        return ours(source, "files").map(f.word_total).write_text(output)

    def bag(self, source, output):
        files = as_bag(files_in(source)).map(lambda path: (path, Path(path).read_bytes()))
        save_bag(files.map(f.word_total), output)


class Records:
    """Fixed-size records in and out. Neither peer has such a sink, so their tasks write files."""

    def mr_dag(self, source, output):
        return ours(source, "records", size=100).map(bytes.upper).write_records(output)

    def rdd(self, spark, source, output):
        def write(number, records):
            yield (output / f"part-{number}").write_bytes(b"".join(records))

        output.mkdir()
        records = spark.sparkContext.binaryRecords(str(source), 100)
        records.map(bytes.upper).mapPartitionsWithIndex(write).collect()

    def bag(self, source, output):
        import dask.bag

        def read(path):
            data = Path(path).read_bytes()
            return [data[start : start + 100] for start in range(0, len(data), 100)]

        def write(part, number):
            return (output / f"part-{number}").write_bytes(b"".join(part))

        output.mkdir()
        records = dask.bag.from_sequence(files_in(source)).map(read).flatten().map(bytes.upper)
        parts = enumerate(records.to_delayed())
        dask.compute([dask.delayed(write)(part, number) for number, part in parts])


class Items(MapReduce):
    def our_records(self, source):
        return mr.from_items(all_lines(source))

    def rdd_records(self, spark, source):
        return spark.sparkContext.parallelize(all_lines(source))


class FromBag(MapReduce):
    def our_records(self, source):
        return mr.from_dask(bag(source))


class Partitions:
    def mr_dag(self, source, output):
        return ours(source).flat_map(str.split).map_partitions(f.long_ones).write_text(output)

    def rdd(self, spark, source, output):
        words = rdd(spark, source).flatMap(str.split)
        words.mapPartitions(f.long_ones).saveAsTextFile(str(output))

    def bag(self, source, output):
        save_bag(bag(source).map(str.split).flatten().map_partitions(f.long_ones), output)


class BroadcastJoin:
    def mr_dag(self, events, users, output):
        pairs = ours(events, "jsonl").join(ours(users, "jsonl"), "user", broadcast=True)
        return pairs.map(f.show_plan).write_text(output)

    def rdd(self, spark, events, users, output):
        table = spark.sparkContext.broadcast(
            rdd(spark, users, "jsonl").keyBy(f.user).collectAsMap()
        )

        def matches(rows):
            known = table.value
            return ((row, known[row["user"]]) for row in rows if row["user"] in known)

        pairs = rdd(spark, events, "jsonl").mapPartitions(matches)
        pairs.map(f.show_plan).saveAsTextFile(str(output))


class RowAggregate(MapReduce):
    def mr_dag(self, source, output):
        return ours(source, "jsonl").aggregate("user", total=("cents", mr.sum)).write_text(output)


class Top:
    def mr_dag(self, source, output):
        tops = ours(source, "jsonl").map_reduce(f.page_cents, mr.top(3))
        return tops.map(f.show).write_text(output)

    def rdd(self, spark, source, output):
        pairs = rdd(spark, source, "jsonl").flatMap(f.page_cents)
        tops = pairs.aggregateByKey([], keep_three, merge_threes).mapValues(descending)
        tops.map(f.show).saveAsTextFile(str(output))

    def bag(self, source, output):
        pairs = bag(source, "jsonl").map(f.page_cents).flatten()
        tops = pairs.foldby(itemgetter(0), lambda h, p: keep_three(h, p[1]), list, merge_threes)
        save_bag(tops.starmap(lambda page, heap: f.show((page, descending(heap)))), output)


def keep_three(heap, value):
    (heapq.heappush if len(heap) < 3 else heapq.heappushpop)(heap, value)
    return heap


def merge_threes(one, other):
    return sorted(one + other)[-3:]


def descending(heap):
    return sorted(heap, reverse=True)


@dataclass
class Sink:
    """Reads JSON Lines, changes each row, and writes it in one format."""

    kind: str
    partition_by: str | None = None
    compression: str | None = None

    def mr_dag(self, source, output):
        options = {name: value for name, value in vars(self).items() if value and name != "kind"}
        rows = ours(source, "jsonl").map(f.discounted)
        return getattr(rows, f"write_{self.kind}")(output, **options)

    def rdd(self, spark, source, output):
        rows = rdd(spark, source, "jsonl").map(f.discounted)
        if self.kind == "parquet":
            frame = spark.createDataFrame(
                rows.map(itemgetter(*COLUMNS)), SCHEMA, verifySchema=False
            )
            frame.write.parquet(str(output), partitionBy=self.partition_by)
        else:
            codec = self.compression and "org.apache.hadoop.io.compress.GzipCodec"
            rows.mapPartitions(LINES[self.kind]).saveAsTextFile(str(output), codec)

    def bag(self, source, output):
        rows = bag(source, "jsonl").map(f.discounted)
        if self.kind == "parquet":
            frame = rows.to_dataframe(META)
            frame.to_parquet(output, write_index=False, partition_on=self.partition_by)
        else:
            save_bag(rows.map_partitions(LINES[self.kind]), output, ".gz" * bool(self.compression))


class DeltaAppend:
    """Changes each row as `Sink` does, and appends it to a Delta table that is there."""

    def prepare(self, output):
        from deltalake import DeltaTable

        DeltaTable.create(output, pa.schema(META))

    def mr_dag(self, source, output):
        return ours(source, "jsonl").map(f.discounted).write_delta(output, mode="append")


class Union(MapReduce):
    def mr_dag(self, one, other, output):
        lines = ours(one).union(ours(other))
        return lines.map_reduce(self.mapper, mr.sum).write_text(output)

    def rdd(self, spark, one, other, output):
        pairs = rdd(spark, one).union(rdd(spark, other)).flatMap(self.mapper)
        pairs.reduceByKey(self.merge).map(f.show).saveAsTextFile(str(output))


class AntiJoin:
    """The events of unknown users."""

    def mr_dag(self, events, users, output):
        unknown = ours(events, "jsonl").join(ours(users, "jsonl"), "user", how="anti")
        return unknown.map(f.show_event).write_text(output)

    def rdd(self, spark, events, users, output):
        known = spark.sparkContext.broadcast(set(rdd(spark, users, "jsonl").map(f.user).collect()))
        unknown = rdd(spark, events, "jsonl").filter(lambda row: row["user"] not in known.value)
        unknown.map(f.show_event).saveAsTextFile(str(output))


def json_lines(rows):
    return map(bytes.decode, map(msgspec.json.encode, rows))


def csv_lines(rows):
    text = io.StringIO()
    csv.writer(text).writerows(map(dict.values, rows))
    return [",".join(COLUMNS), *text.getvalue().splitlines()]


LINES = {"jsonl": json_lines, "csv": csv_lines}


@dataclass
class Collect:
    """Brings the rows to the client, which writes down one field of each."""

    source: Path | None = None
    output: Path | None = None

    def mr_dag(self, source, output):
        return Collect(source, output)

    def run(self):
        note(ours(self.source, "jsonl").map(f.discounted).collect(), self.output)

    def rdd(self, spark, source, output):
        note(rdd(spark, source, "jsonl").map(f.discounted).collect(), output)


def note(rows, output):
    output.mkdir()
    (output / "part-0").write_text("".join(f"{row['cents']}\n" for row in rows))
