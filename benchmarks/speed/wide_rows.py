"""Rows of 28 fields, of which the mapper reads three. mr_dag is not told which."""

import csv

from benchmarks.speed import data, forms

COLUMNS = [*forms.COLUMNS, *data.WIDE_NUMBERS, *data.WIDE_TEXTS]


def csv_rows(lines):
    return (row for row in csv.DictReader(lines, COLUMNS) if row["id"] != "id")


class WideRows(forms.MapReduce):
    def rdd_records(self, spark, source):
        if self.kind == "parquet":
            return spark.read.parquet(str(source)).select(*self.fields).rdd
        if self.kind == "csv":
            return forms.rdd(spark, source).mapPartitions(csv_rows)
        return super().rdd_records(spark, source)

    def bag_records(self, source):
        if self.kind == "parquet":
            import dask.dataframe

            return dask.dataframe.read_parquet(source, columns=self.fields).to_bag(format="dict")
        if self.kind == "csv":
            return forms.bag(source).map_partitions(csv_rows)
        return super().bag_records(source)
