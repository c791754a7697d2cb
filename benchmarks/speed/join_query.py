"""The join task of Pavlo et al., "A Comparison of Approaches to Large-Scale Data Analysis" (2009).

Visits in a range of dates are joined to the ranks of their pages, and summed by address. The paper
keeps the mean rank of the one best address. This writes every address, with its visits and the sum
of their ranks, so that the engines' outputs can be compared exactly.
"""

import datetime

import mr_dag as mr
from benchmarks.speed.forms import duck_write, ours

FIRST, LAST = datetime.date(2026, 4, 1), datetime.date(2026, 6, 30)
DATES = [("date", ">=", FIRST), ("date", "<=", LAST)]
QUERY = f"""
    SELECT address, count(*), sum(rank), sum(revenue)
    FROM {{visits}} JOIN {{rankings}} USING (url)
    WHERE date BETWEEN DATE '{FIRST}' AND DATE '{LAST}'
    GROUP BY address
"""


class JoinQuery:
    def mr_dag(self, visits, rankings, output):
        visited = ours(visits, "parquet", filters=DATES)
        rows = visited.join(ours(rankings, "parquet"), "url", merge=True)
        sums = {"ranks": ("rank", mr.sum), "total": ("revenue", mr.sum)}
        return rows.aggregate("address", visits=mr.count, **sums).write_text(output)

    def sql(self, spark, visits, rankings, output):
        query = QUERY.format(visits=f"parquet.`{visits}`", rankings=f"parquet.`{rankings}`")
        spark.sql(query).write.csv(str(output), sep="\t")

    def duckdb(self, duck, visits, rankings, output):
        query = QUERY.format(visits=f"'{visits}/*.parquet'", rankings=f"'{rankings}/*.parquet'")
        duck_write(duck, query, output)
