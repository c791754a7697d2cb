"""Each kind of job, written for each engine in its best idiomatic form.

A form takes the engine's handle, the input folders and the output folder.
"""

import csv
import functools
import operator
from dataclasses import dataclass
from operator import itemgetter

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

import mr_dag as mr
from benchmarks.speed import functions as f

COLUMNS = ["id", "user", "time", "page", "country", "cents"]
BLOCK = "32MB"


def ours(folder, kind="text", **options):
    return getattr(mr, f"read_{kind}")(f"{folder}/*", **options)


def rdd(spark, folder, kind="text"):
    if kind == "parquet":
        return spark.read.parquet(str(folder)).rdd
    lines = spark.sparkContext.textFile(str(folder))
    if kind == "csv":
        return lines.mapPartitions(csv_rows)
    return lines.map(msgspec.json.decode) if kind == "jsonl" else lines


def bag(folder, kind="text", **options):
    import dask.bag
    import dask.dataframe

    if kind == "parquet":
        return dask.dataframe.read_parquet(folder).to_bag(format="dict")
    lines = dask.bag.read_text(f"{folder}/*", **(options or {"blocksize": BLOCK}))
    if kind == "csv":
        return lines.map_partitions(csv_rows)
    return lines.map(msgspec.json.decode) if kind == "jsonl" else lines


def save_bag(lines, output, ending=""):
    lines.to_textfiles(f"{output}/part-*{ending}", last_endline=True)


def csv_rows(lines):
    return (row for row in csv.DictReader(lines, COLUMNS) if row["id"] != "id")


def appended(values, pair):
    values.append(pair[1])
    return values


def extended(values, more):
    values.extend(more)
    return values


def grouped(pairs):
    """foldby, which is many times as fast as a bag's groupby."""
    return pairs.foldby(itemgetter(0), appended, list, combine=extended)


@dataclass
class MapReduce:
    """A mapper, with either a reducer or an associative function that merges two values."""

    mapper: object
    reducer: object = None
    merge: object = operator.add
    order_by: object = None
    kind: str = "text"
    #: Those that the mapper reads, for the peers that must be told.
    fields: list[str] | None = None
    bag_options: dict | None = None

    def our_records(self, source):
        return ours(source, self.kind)

    def rdd_records(self, spark, source):
        return rdd(spark, source, self.kind)

    def bag_records(self, source):
        return bag(source, self.kind, **self.bag_options or {})

    def mr_dag(self, source, output):
        merge = self.merge

        def combiner(key, values):
            yield key, functools.reduce(merge, values)

        if self.reducer:
            how = {"reducer": self.reducer, "order_by": self.order_by}
        else:
            how = (
                {"reducer": mr.sum}
                if merge is operator.add
                else {"reducer": combiner, "combiner": combiner}
            )
        reduced = self.our_records(source).map_reduce(self.mapper, **how)
        return reduced.map(f.show).write_text(output)

    def rdd(self, spark, source, output):
        pairs = self.rdd_records(spark, source).flatMap(self.mapper)
        if self.reducer:
            reduced = pairs.groupByKey().flatMap(self.reduce())
        else:
            reduced = pairs.reduceByKey(self.merge)
        reduced.map(f.show).saveAsTextFile(str(output))

    def bag(self, source, output):
        pairs = self.bag_records(source).map(self.mapper).flatten()
        merge = self.merge
        if self.reducer:
            reduced = grouped(pairs).map(self.reduce()).flatten()
        elif merge is operator.add:
            reduced = pairs.foldby(itemgetter(0), lambda total, pair: total + pair[1], 0, merge, 0)
        else:
            merged = pairs.foldby(itemgetter(0), lambda a, b: (a[0], merge(a[1], b[1])))
            reduced = merged.pluck(1)
        save_bag(reduced.map(f.show), output)

    def reduce(self):
        """The reducer, as a function of a key and its unsorted values."""
        reducer, order_by = self.reducer, self.order_by
        if order_by:
            return lambda group: reducer(group[0], sorted(group[1], key=order_by))
        return lambda group: reducer(*group)


class ReduceByKey(MapReduce):
    """The mapper's pairs are records, and mr_dag is given the merging function itself."""

    def mr_dag(self, source, output):
        pairs = self.our_records(source).flat_map(self.mapper)
        return pairs.reduce_by_key(self.merge).map(f.show).write_text(output)


class Join:
    def mr_dag(self, left, right, output):
        return (
            ours(left, "jsonl")
            .join(ours(right, "jsonl"), "id")
            .map(f.show_match)
            .write_text(output)
        )

    def rdd(self, spark, left, right, output):
        events, orders = (rdd(spark, side, "jsonl").keyBy(f.identifier) for side in (left, right))
        events.join(orders).values().map(f.show_match).saveAsTextFile(str(output))


class Grep:
    def mr_dag(self, source, output):
        return ours(source).filter(f.has_needle).write_text(output)

    def rdd(self, spark, source, output):
        rdd(spark, source).filter(f.has_needle).saveAsTextFile(str(output))

    def bag(self, source, output):
        found = bag(source, blocksize=None).filter(f.has_needle).map(str.rstrip)
        save_bag(found, output)


def duck_lines(source):
    return (
        f"read_csv('{source}/*', columns={{'line': 'VARCHAR'}}, delim='\x01', quote='', escape='', "
        "header=false, auto_detect=false)"
    )


def duck_write(duck, query, output):
    output.mkdir()
    duck.execute(
        f"COPY ({query}) TO '{output}/part-0' (HEADER false, DELIMITER '\t', QUOTE '', ESCAPE '')"
    )


def frame_lines(source):
    import dask.dataframe

    options = {"sep": "\x01", "names": ["line"], "quoting": csv.QUOTE_NONE, "na_filter": False}
    return dask.dataframe.read_csv(f"{source}/*", dtype="string[pyarrow]", **options)


def frame_write(frame, output, index):
    frame.to_csv(f"{output}/part-*", sep="\t", header=False, index=index)


class Sort:
    def mr_dag(self, source, output):
        return ours(source).sort(f.first_ten).write_text(output)

    def rdd(self, spark, source, output):
        rdd(spark, source).sortBy(f.first_ten).saveAsTextFile(str(output))

    def sql(self, spark, source, output):
        lines = spark.read.text(str(source))
        lines.orderBy(lines.value.substr(1, 10)).write.text(str(output))

    def duckdb(self, duck, source, output):
        duck_write(duck, f"SELECT line FROM {duck_lines(source)} ORDER BY left(line, 10)", output)


class BatchWordCount:
    def mr_dag(self, source, output):
        def split(batch):
            return pa.table({"word": pc.list_flatten(pc.split_pattern(batch["line"], " "))})

        return ours(source).map_batches(split).aggregate("word", n=mr.count).write_text(output)

    def sql(self, spark, source, output):
        words = spark.read.text(str(source)).selectExpr("explode(split(value, ' ')) AS word")
        words.groupBy("word").count().write.csv(str(output), sep="\t")

    def frame(self, source, output):
        import pandas

        lines = frame_lines(source).line.astype(pandas.ArrowDtype(pa.string()))
        frame_write(lines.str.split(" ").explode().value_counts(split_out=1), output, index=True)

    def duckdb(self, duck, source, output):
        words = f"SELECT unnest(string_split(line, ' ')) AS word FROM {duck_lines(source)}"
        duck_write(duck, f"SELECT word, count(*) FROM ({words}) GROUP BY word", output)


class BatchGrep:
    def mr_dag(self, source, output):
        def matching(batch):
            return batch.filter(pc.match_substring_regex(batch["line"], f.NEEDLE))

        return ours(source).map_batches(matching).write_text(output)

    def sql(self, spark, source, output):
        lines = spark.read.text(str(source))
        lines.filter(lines.value.contains(f.NEEDLE)).write.text(str(output))

    def frame(self, source, output):
        lines = frame_lines(source)
        frame_write(lines[lines.line.str.contains(f.NEEDLE)], output, index=False)

    def duckdb(self, duck, source, output):
        query = f"SELECT line FROM {duck_lines(source)} WHERE contains(line, '{f.NEEDLE}')"
        duck_write(duck, query, output)


class Aggregate:
    def mr_dag(self, source, output):
        totals = ours(source, "parquet").aggregate("user", n=mr.count, total=("cents", mr.sum))
        return totals.write_text(output)

    def sql(self, spark, source, output):
        from pyspark.sql import functions as sql

        totals = (
            spark.read.parquet(str(source)).groupBy("user").agg(sql.count("*"), sql.sum("cents"))
        )
        totals.write.csv(str(output), sep="\t")

    def frame(self, source, output):
        import dask.dataframe

        rows = dask.dataframe.read_parquet(source, columns=["user", "cents"])
        frame_write(rows.groupby("user").cents.agg(["size", "sum"]), output, index=True)

    def duckdb(self, duck, source, output):
        query = f"SELECT \"user\", count(*), sum(cents) FROM '{source}/*.parquet' GROUP BY 1"
        duck_write(duck, query, output)
