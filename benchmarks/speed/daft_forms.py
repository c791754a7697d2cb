"""The jobs in Daft. It decodes, groups, sums, sorts and writes natively."""

import operator
from functools import partial, singledispatch

import daft
import pyarrow as pa
from daft import DataType, col

from benchmarks.speed import batches, features, forms
from benchmarks.speed import functions as f
from benchmarks.speed.engines import CORES

TEXT = pa.schema({"text": pa.large_string()})


def read(source, kind="text", columns=None):
    reader = getattr(daft, f"read_{kind.removesuffix('l')}")
    frame = reader(f"{source}/*")
    return frame.select(*columns) if columns else frame


def apply(frame, function, schema, batch_size=None, light=False):
    """A function from a table to a table, on a process for each core.

    A `light` one runs in a thread, since starting the processes would take longer than it does.
    Daft wants a result for each row, so the first row gets a list of all the results.
    """
    names, fields = frame.column_names, pa.struct(schema)

    @daft.cls(use_process=not light, max_concurrency=1 if light else CORES)
    class Call:
        @daft.method.batch(
            return_dtype=DataType.from_arrow_type(pa.large_list(fields)), batch_size=batch_size
        )
        def call(self, *columns):
            table = function(pa.table([column.to_arrow() for column in columns], names))
            rows = table.cast(schema).to_struct_array().combine_chunks()
            ends = pa.repeat(len(rows), len(columns[0]))
            return pa.LargeListArray.from_arrays(pa.concat_arrays([pa.array([0]), ends]), rows)

    results = frame.select(Call().call(*map(col, names)).alias("row"))
    return results.explode("row", ignore_empty_and_null=True).select(col("row").unnest())


def pairs_of(value):
    return pa.schema({"key": pa.large_string(), "value": value})


def write_text(frame, output):
    """Daft has no sink for plain lines. This is CSV that never needs quotes."""
    delimiter = "\t" if len(frame.columns) > 1 else "\1"
    frame.write_csv(output, delimiter=delimiter, quote="\2", header=False)


@singledispatch
def run(form, *paths):
    raise NotImplementedError(form)


@run.register
def map_reduce(form: forms.MapReduce, source, output):
    rows = read(source, form.kind, form.fields)
    if form.mapper is f.visits:
        # This mapper only picks columns, which Daft does natively.
        groups = rows.groupby("user").agg(col("time").list_agg(), col("page").list_agg())
    elif form.mapper is f.megabytes:
        schema = pa.schema({"key": pa.int64(), "value": pa.large_string()})
        pairs = apply(rows, partial(batches.pairs, mapper=form.mapper), schema, batch_size=32)
        groups = pairs.groupby("key").agg(col("value").list_agg())
    elif form.reducer:
        pairs = apply(rows, partial(batches.pairs, mapper=form.mapper), pairs_of(pa.large_string()))
        groups = pairs.groupby("key").agg(col("value").list_agg())
    elif form.merge is operator.add:
        pairs = apply(rows, partial(batches.pairs, mapper=form.mapper), pairs_of(pa.int64()))
        return write_text(pairs.groupby("key").sum("value"), output)
    else:
        merged = partial(batches.merged_pairs, mapper=form.mapper, merge=form.merge)
        pairs = apply(rows, merged, pairs_of(pa.large_binary()))
        groups = pairs.groupby("key").agg(col("value").list_agg())
        lines = apply(groups, partial(batches.merged_lines, merge=form.merge), TEXT, light=True)
        return write_text(lines, output)
    write_text(apply(groups, partial(batches.reduced_lines, reduce=form.reduce()), TEXT), output)


@run.register
def grep(form: forms.Grep, source, output):
    write_text(apply(read(source), batches.matching, TEXT), output)


@run.register
def sort(form: forms.Sort, source, output):
    schema = pa.schema({"key": pa.large_string(), "text": pa.large_string()})
    write_text(apply(read(source), batches.sort_keys, schema).sort("key").select("text"), output)


@run.register
def partitions(form: features.Partitions, source, output):
    write_text(apply(read(source), batches.long_words, TEXT), output)


def discounted(source):
    rows = read(source, "jsonl")
    return apply(rows, batches.discounted, rows.schema().to_pyarrow_schema())


@run.register
def sink(form: features.Sink, source, output):
    rows = discounted(source)
    if form.kind == "parquet":
        rows.write_parquet(output, partition_cols=form.partition_by and [form.partition_by])
    else:
        {"jsonl": rows.write_json, "csv": rows.write_csv}[form.kind](output)


@run.register
def collect(form: features.Collect, source, output):
    features.note(batches.records(discounted(source).to_arrow()), output)


@run.register
def delta_append(form: features.DeltaAppend, source, output):
    discounted(source).write_deltalake(output, mode="append")
