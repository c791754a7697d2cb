"""The jobs in Ray Data. It decodes, shuffles, sorts and writes with Arrow."""

import operator
from functools import partial, singledispatch

import pyarrow as pa
import pyarrow.csv
import ray.data
from ray.data.datasource import BlockBasedFileDatasink

from benchmarks.speed import batches, features, forms
from benchmarks.speed import functions as f
from benchmarks.speed.engines import CORES

BATCH_ROWS = 65_536


def read(source, kind="text", columns=None):
    if kind == "text":
        # This is several times as fast as `read_text`, which builds its blocks row by row.
        return ray.data.read_csv(
            str(source),
            file_extensions=None,
            read_options=pyarrow.csv.ReadOptions(column_names=["text"], block_size=1 << 24),
            parse_options=pyarrow.csv.ParseOptions(delimiter="\1", quote_char=False),
        )
    if kind == "csv":
        only = pyarrow.csv.ConvertOptions(include_columns=columns)
        return ray.data.read_csv(str(source), convert_options=only)
    rows = (ray.data.read_json if kind == "jsonl" else ray.data.read_parquet)(str(source))
    return rows.select_columns(list(columns)) if columns else rows


def apply(rows, function, batch_size=BATCH_ROWS):
    return rows.map_batches(function, batch_format="pyarrow", batch_size=batch_size)


def grouped(pairs, how, finish, key="key"):
    """A shuffle by key, then Arrow's group-by. `map_groups` would build a block for each key."""

    def reduce(table):
        if not len(table):
            return batches.lines([])
        fields = [(name, how) for name in table.column_names if name != key]
        groups = table.group_by(key, use_threads=False).aggregate(fields)
        return finish(groups.rename_columns([key, *(name for name, _ in fields)]))

    return apply(pairs.repartition(2 * CORES, keys=[key]), reduce, batch_size=None)


class TextSink(BlockBasedFileDatasink):
    """Ray Data has no sink for plain lines."""

    def write_block_to_file(self, block, file):
        lines = block.to_arrow()["text"].to_numpy().tolist()
        file.write("\n".join([*lines, ""]).encode())


def write_text(lines, output):
    lines.write_datasink(TextSink(str(output), file_format="txt"))


def summed_pairs(table, mapper):
    sums = batches.pairs(table, mapper).group_by("key", use_threads=False)
    return sums.aggregate([("value", "sum")]).rename_columns(["key", "value"])


@singledispatch
def run(form, *paths):
    raise NotImplementedError(form)


@run.register
def map_reduce(form: forms.MapReduce, source, output):
    rows = read(source, form.kind, form.fields)
    reduced = partial(batches.reduced_lines, reduce=form.reduce())
    if form.mapper is f.visits:
        # This mapper only picks columns, which the reader has done.
        lines = grouped(rows, "list", reduced, key="user")
    elif form.reducer:
        size = 32 if form.mapper is f.megabytes else BATCH_ROWS
        pairs = apply(rows, partial(batches.pairs, mapper=form.mapper), size)
        lines = grouped(pairs, "list", reduced)
    elif form.merge is operator.add:
        pairs = apply(rows, partial(summed_pairs, mapper=form.mapper))
        lines = grouped(pairs, "sum", batches.shown)
    else:
        pairs = apply(rows, partial(batches.merged_pairs, mapper=form.mapper, merge=form.merge))
        lines = grouped(pairs, "list", partial(batches.merged_lines, merge=form.merge))
    write_text(lines, output)


@run.register
def grep(form: forms.Grep, source, output):
    write_text(apply(read(source), batches.matching), output)


@run.register
def sort(form: forms.Sort, source, output):
    ordered = apply(read(source), batches.sort_keys).sort("key")
    # Without this, the numbers of the files would not follow the order of the blocks.
    ordered.context.execution_options.preserve_order = True
    write_text(ordered, output)


@run.register
def partitions(form: features.Partitions, source, output):
    write_text(apply(read(source), batches.long_words), output)


def discounted(source):
    return apply(read(source, "jsonl"), batches.discounted)


@run.register
def sink(form: features.Sink, source, output):
    by = form.partition_by and [form.partition_by]
    discounted(source).write_parquet(str(output), partition_cols=by)


@run.register
def collect(form: features.Collect, source, output):
    blocks = ray.get(discounted(source).to_arrow_refs())
    features.note(batches.records(pa.concat_tables(blocks)), output)
