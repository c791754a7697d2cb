"""Ten rounds of PageRank. A line is a page's URL and then those that it links to."""

import operator
import os

import mr_dag as mr
from benchmarks.speed import functions as f
from benchmarks.speed.forms import ours, rdd

ROUNDS = 10


class PageRank:
    def mr_dag(self, source, output):
        links = ours(source).map(f.page_links).persist()
        ranks = links.map_values(f.first_rank)
        for _ in range(ROUNDS):
            pages = links.join(ranks, on=f.first)
            ranks = pages.map_reduce(f.shares_of_match, mr.sum).map_values(f.damped).persist()
        return ranks.map(f.show).write_text(output)

    def rdd(self, spark, source, output):
        """The links are partitioned once, and the ranks alike, so that no join shuffles."""
        parts = os.cpu_count()
        links = rdd(spark, source).map(f.page_links).partitionBy(parts).cache()
        ranks = links.mapValues(f.first_rank)
        for _ in range(ROUNDS):
            shares = links.join(ranks, parts).flatMap(f.shares_of_group)
            ranks = shares.reduceByKey(operator.add, parts).mapValues(f.damped)
        ranks.map(f.show).saveAsTextFile(str(output))
        links.unpersist()
