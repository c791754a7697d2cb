"""`distinct`, `cogroup` and an exact median, on JSON Lines. The forms are as in `forms.py`."""

import statistics
from operator import itemgetter

import mr_dag as mr
from benchmarks.speed import functions as f
from benchmarks.speed.forms import ours, rdd


def show_group(id, events, orders):
    return f"{id}\t{len(events)}\t{sum(order['units'] for order in orders)}"


def write_frame(frame, output):
    frame.write.csv(str(output), sep="\t")


class Distinct:
    """The pairs of user and page."""

    pair = itemgetter("user", "page")

    def mr_dag(self, source, output):
        return ours(source, "jsonl").map(self.pair).distinct().write_text(output)

    def rdd(self, spark, source, output):
        rdd(spark, source, "jsonl").map(self.pair).distinct().map(f.show).saveAsTextFile(
            str(output)
        )

    def sql(self, spark, source, output):
        write_frame(spark.read.json(str(source), "user string, page string").distinct(), output)


class CoGroup:
    """Each event with its orders."""

    def mr_dag(self, left, right, output):
        groups = ours(left, "jsonl").cogroup(ours(right, "jsonl"), "id")
        return groups.map(lambda group: show_group(*group)).write_text(output)

    def rdd(self, spark, left, right, output):
        events, orders = (rdd(spark, side, "jsonl").keyBy(f.identifier) for side in (left, right))
        lines = events.cogroup(orders).map(lambda group: show_group(group[0], *group[1]))
        lines.saveAsTextFile(str(output))


class Median:
    """Of each user's cents."""

    def mr_dag(self, source, output):
        medians = ours(source, "jsonl").aggregate("user", median=("cents", mr.quantile(0.5)))
        return medians.write_text(output)

    def rdd(self, spark, source, output):
        groups = rdd(spark, source, "jsonl").map(itemgetter("user", "cents")).groupByKey()
        medians = groups.mapValues(lambda cents: float(statistics.median(cents)))
        medians.map(f.show).saveAsTextFile(str(output))

    def sql(self, spark, source, output):
        from pyspark.sql.functions import median

        rows = spark.read.json(str(source), "user string, cents long")
        write_frame(rows.groupBy("user").agg(median("cents")), output)
