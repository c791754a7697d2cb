"""Three outputs from one regular-expression parse of gzip logs."""

import operator

import mr_dag as mr
from benchmarks.speed import forms
from benchmarks.speed import functions as f


class ThreeOutputs:
    """The failed requests, the hits on each page, and the bytes sent to each host."""

    def mr_dag(self, source, output):
        requests = forms.ours(source).map(f.parse_request)
        failures = requests.filter(f.has_failed).map(f.show_request)
        return mr.together(
            failures=failures.write_text(f"{output}/failures"),
            hits=requests.map_reduce(f.page_hits, mr.sum).write_text(f"{output}/hits"),
            sent=requests.map_reduce(f.host_bytes, mr.sum).write_text(f"{output}/sent"),
        )

    def rdd(self, spark, source, output):
        requests = forms.rdd(spark, source).map(f.parse_request).cache()
        requests.filter(f.has_failed).map(f.show_request).saveAsTextFile(f"{output}/failures")
        for name, pair in (("hits", f.page_hit), ("sent", f.host_and_bytes)):
            totals = requests.map(pair).reduceByKey(operator.add)
            totals.map(f.show).saveAsTextFile(f"{output}/{name}")
        requests.unpersist()
