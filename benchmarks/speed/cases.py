"""The jobs that are timed, their peers, and the ratio that each should reach."""

from dataclasses import dataclass
from itertools import chain

from benchmarks.speed import features, forms, verbs
from benchmarks.speed import functions as f
from benchmarks.speed.forms import MapReduce
from benchmarks.speed.join_query import JoinQuery
from benchmarks.speed.outputs import ThreeOutputs
from benchmarks.speed.pagerank import PageRank
from benchmarks.speed.wide_rows import WideRows

FLOOR = "floor"
SPARK, BAG, DAFT = ("PySpark RDD",), ("dask.bag",), ("Daft",)
SQL, DUCK = ("Spark SQL",), ("DuckDB",)
PYTHON = (*SPARK, *BAG)
EVERY = (*PYTHON, *DAFT, "Ray Data")
COLUMNAR = (*SQL, "dask.dataframe")
API = ("mr_dag",)
INTERFACES = (*API, "mr-dag run", "operator")


@dataclass
class Case:
    name: str
    inputs: tuple[str, ...]
    form: object
    #: For each group of peers, how many times as fast as the fastest of them mr_dag should be.
    #: The chart shows the first.
    targets: dict
    also: tuple[str, ...] = ()
    ours: tuple[str, ...] = API
    has_floor: bool = True
    #: The order of the output's lines must agree too.
    ordered: bool = False
    on_s3: bool = False
    #: mr_dag is given `cache=`, which an untimed run of the same job has filled.
    cached: bool = False

    @property
    def peers(self):
        return tuple(dict.fromkeys(chain(*self.targets, self.also)))

    @property
    def engines(self):
        return (*self.ours, *self.peers, *[FLOOR] * self.has_floor)

    def prepare(self, output):
        if isinstance(self.form, features.DeltaAppend):
            self.form.prepare(output)


COUNT = MapReduce(f.words)
LINKS = MapReduce(f.reversed_links, f.sorted_list)
INDEX = MapReduce(f.postings, f.sorted_list)
SESSIONS = MapReduce(
    f.visits, f.sessions, order_by=f.when, kind="jsonl", fields=["user", "time", "page"]
)
THREE_FIELDS = ["page", "country", "cents"]
STATISTICS = {"merge": f.merge_statistics, "kind": "jsonl", "fields": THREE_FIELDS}
TWO_HOSTS = ("mr_dag", "mr_dag, two hosts")
COLD = ("mr_dag, cold", "mr-dag run, cold")


def wide_rows(name, kind):
    form = WideRows(f.foreign_revenue, kind=kind, fields=THREE_FIELDS)
    return Case(name, (f"wide {kind}",), form, {EVERY: 2, SPARK: 5})


def dict_values(name, form):
    return Case(name, ("events",), form(f.page_statistics, **STATISTICS), {EVERY: 2})


MAIN = [
    Case("word count", ("text",), COUNT, {EVERY: 3.5, SPARK: 3.5}, ours=TWO_HOSTS),
    Case("reverse links", ("links",), LINKS, {EVERY: 1, SPARK: 4}, ours=TWO_HOSTS),
    Case("inverted index", ("documents",), INDEX, {EVERY: 1, SPARK: 4}),
    Case("sessions", ("events",), SESSIONS, {EVERY: 1.6, SPARK: 4}, ours=TWO_HOSTS),
    Case("join", ("left", "right"), forms.Join(), {SPARK: 3}, ours=TWO_HOSTS),
    dict_values("dict values, Python combiner", MapReduce),
    dict_values("dict values, reduce_by_key", forms.ReduceByKey),
    Case("three outputs", ("gzip logs",), ThreeOutputs(), {SPARK: 2.5}),
    wide_rows("wide JSON Lines", "jsonl"),
    wide_rows("wide Parquet", "parquet"),
    wide_rows("wide CSV", "csv"),
    Case("grep", ("large text",), forms.Grep(), {EVERY: 1.5}),
    Case(
        "sort",
        ("records",),
        forms.Sort(),
        {(*SPARK, *DAFT, "Ray Data"): 1, SPARK: 10, SQL: 1.5, DUCK: 0.7},
        ours=TWO_HOSTS,
        ordered=True,
    ),
    *(
        Case(f"{name}, map_batches", (source,), form, {COLUMNAR: 2}, DUCK, has_floor=False)
        for name, source, form in (
            ("word count", "text", forms.BatchWordCount()),
            ("grep", "large text", forms.BatchGrep()),
        )
    ),
    Case("Parquet aggregate", ("event table",), forms.Aggregate(), {COLUMNAR: 2}, DUCK),
    Case("join query", ("visits", "rankings"), JoinQuery(), {SQL: 2, DUCK: 0.5}),
    Case("distinct", ("events",), verbs.Distinct(), {SPARK: 3}, SQL),
    Case("cogroup", ("left", "right"), verbs.CoGroup(), {SPARK: 3}),
    Case("median", ("events",), verbs.Median(), {SPARK: 3}, SQL),
    Case("PageRank", ("graph",), PageRank(), {SPARK: 4}),
    Case("100 lines, warm", ("100 lines",), COUNT, {SPARK: 2}, has_floor=False),
    Case("100 lines, cold", ("100 lines",), COUNT, {("PySpark, cold",): 4}, (), COLD, False),
]


def wide(name, source, form=COUNT, peers=SPARK, target=1, ours=INTERFACES, **more):
    """By default the peer is PySpark, since dask.bag is far behind it on jobs with many keys."""
    inputs = (source,) if isinstance(source, str) else source
    return Case(name, inputs, form, {peers: target}, ours=ours, has_floor=False, **more)


def keyed(name, key):
    peers = PYTHON if name in ("date keys", "one hot key") else SPARK
    return wide(name, "numbers", MapReduce(f.keyed_by(key), f.spread), peers, ours=API)


PACKED = MapReduce(f.words, bag_options={"files_per_partition": 5000})
EVENTS, WITH_USERS = "few events", ("few events", "users")

WIDE = [
    wide("word count, small", "small text", COUNT, PYTHON, 1, (*INTERFACES, "mr_dag, two threads")),
    wide("ten times the size", "ten times the text", ours=API),
    wide("non-ASCII text", "world text", ours=API),
    *(keyed(name, key) for name, key in f.KEYS.items()),
    wide("all keys distinct", "numbers", MapReduce(f.distinct_keys, f.spread), ours=API),
    wide("1 MB values", "few numbers", MapReduce(f.megabytes, f.total_length), EVERY, 2),
    wide("CSV", "csv", MapReduce(f.spending, kind="csv")),
    wide("Parquet rows", "parquet", MapReduce(f.spending, kind="parquet")),
    wide("gzip", "gzip"),
    wide("S3", "small text", peers=BAG, on_s3=True),
    wide("20,000 tiny files", "tiny files", PACKED, BAG),
    wide("one large file", "one file", ours=API),
    wide("read_files", "2,000 files", features.Files(), BAG),
    wide("read_records, write_records", "few records", features.Records(), PYTHON),
    wide("from_items", "small text", features.Items(f.words)),
    wide("from_dask", "small text", features.FromBag(f.words), BAG),
    wide("flat_map, map_partitions", "one file", features.Partitions(), EVERY, 2),
    wide("union", ("small text", "world text"), features.Union(f.words)),
    wide("broadcast join", WITH_USERS, features.BroadcastJoin()),
    wide("anti join", WITH_USERS, features.AntiJoin()),
    wide("aggregate of JSON rows", EVENTS, features.RowAggregate(f.spending, kind="jsonl")),
    wide("mr.top", EVENTS, features.Top(), PYTHON),
    wide("write_jsonl", EVENTS, features.Sink("jsonl"), (*PYTHON, *DAFT)),
    wide("write_jsonl, gzip", EVENTS, features.Sink("jsonl", compression="gzip"), PYTHON),
    wide("write_csv", EVENTS, features.Sink("csv"), (*PYTHON, *DAFT)),
    wide("write_parquet", EVENTS, features.Sink("parquet"), EVERY, 2),
    wide("write_parquet, partition_by", EVENTS, features.Sink("parquet", "country"), EVERY, 2),
    wide("write_delta, append", EVENTS, features.DeltaAppend(), DAFT),
    wide("cache=, nothing changed", "one file", cached=True),
    wide("collect", EVENTS, features.Collect(), (*SPARK, *DAFT, "Ray Data"), 2, API),
]


def named(name):
    return next(case for case in MAIN + WIDE if case.name == name)


def job_of(case: str, paths: list[str]):
    """A case's job, for the command line and the operator."""
    return named(case).form.mr_dag(*paths)
