"""A lazy description of records, and the steps and sinks that follow from it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, get_args

from mr_dag import nodes
from mr_dag.api import actions, reducers
from mr_dag.api import step_arguments as parse
from mr_dag.api.arguments import flag, known_keywords, plain_function, whole_number
from mr_dag.api.job import Job, Output, Require
from mr_dag.api.job_defaults import with_defaults
from mr_dag.api.pipeline import Pipeline
from mr_dag.api.step_arguments import Key
from mr_dag.nodes import FILTERING, Adapted, Function, How, Reducer, name_of
from mr_dag.output.custom import Sink, SinkDestination
from mr_dag.output.folder.destination import Folder
from mr_dag.output.formats.base import Format
from mr_dag.storage.extras import require_extra
from mr_dag.task import pairs

if TYPE_CHECKING:
    import pyarrow as pa

    from mr_dag.api.result import Result
    from mr_dag.api.submit import Action
    from mr_dag.api.table_sinks import Columns, TableWriteOptions
    from mr_dag.output.sql.destination import SqlMode

_COMBINERS = reducers.sum, reducers.min, reducers.max, reducers.first, reducers.last
Path = str | os.PathLike[str]


class WriteOptions(TypedDict, total=False):
    """What every file sink takes."""

    mode: str
    partition_by: str | Sequence[str] | None
    compression: str | None
    target_file_size: int | str | None
    storage_options: Mapping[str, Any] | None
    require: Require | None


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Pipeline):
    node: nodes.Node

    def map(self, fn: Function, *, concurrency: int = 1, rate: float | None = None) -> Dataset:
        """``concurrency`` counts calls in flight in each task; ``rate``, the job's each second."""
        return self._apply("map", fn, concurrency, rate)

    def flat_map(self, fn: Function, *, concurrency: int = 1, rate: float | None = None) -> Dataset:
        return self._apply("flat_map", fn, concurrency, rate)

    def filter(self, fn: Function, *, concurrency: int = 1, rate: float | None = None) -> Dataset:
        return self._apply("filter", fn, concurrency, rate)

    def map_batches(
        self,
        fn: Function,
        *,
        batch_size: int | None = None,
        concurrency: int = 1,
        rate: float | None = None,
    ) -> Dataset:
        """``fn`` takes a ``pyarrow.RecordBatch`` and returns Arrow, Polars or pandas data."""
        return self._apply("map_batches", fn, concurrency, rate, batch_size)

    def map_partitions(self, fn: Function) -> Dataset:
        """``fn`` takes an iterator of one task's records, and yields records."""
        return self._apply("map_partitions", fn)

    def map_reduce(
        self,
        mapper: Function,
        reducer: Function | Reducer,
        combiner: Function | Reducer | None = None,
        order_by: Function | None = None,
        partitioner: Function | None = None,
        partitions: int | None = None,
    ) -> Dataset:
        """``mapper(record)`` yields ``(key, value)``; ``reducer(key, values)`` yields records."""
        plain_function("mapper", mapper)
        optional = {"combiner": combiner, "order_by": order_by, "partitioner": partitioner}
        given = {name: f for name, f in optional.items() if f is not None} | {"reducer": reducer}
        for name, function in given.items():
            if name in ("reducer", "combiner") and function in (sum, min, max, len):
                raise TypeError(
                    f"{name} takes (key, values): use mr.sum, mr.min, mr.max or mr.count"
                )
            if not (name in ("reducer", "combiner") and isinstance(function, Reducer)):
                plain_function(name, function)
        if isinstance(combiner, Reducer) and combiner not in (reducer, *_COMBINERS):
            raise ValueError(f"{combiner} cannot be a combiner: its result is not a value")
        if isinstance(reducer, Reducer) and (order_by or combiner not in (None, reducer)):
            raise ValueError(f"{reducer} combines by itself, and takes no combiner or order_by")
        functions = mapper, reducer, combiner, order_by, partitioner
        return Dataset(nodes.MapReduce((self.node,), parse.partitions(partitions), *functions))

    def aggregate(
        self,
        by: str | Sequence[str],
        *,
        partitions: int | None = None,
        **outputs: Reducer | tuple[str, Reducer],
    ) -> Dataset:
        """Group dict rows: ``aggregate("ip", n=mr.count, total=("revenue", mr.sum))``."""
        if callable(by):
            raise TypeError("aggregate groups by column names; add the key as a column with map")
        names = (by,) if isinstance(by, str) else tuple(by)
        columns = [*names, *outputs]
        if not columns or len(set(columns)) < len(columns) or not parse.all_str(names):
            raise ValueError(f"aggregate needs column names, and none twice: {columns!r}")
        parsed = tuple(
            (name, *parse.aggregate_output(name, output)) for name, output in outputs.items()
        )
        return Dataset(nodes.Aggregate((self.node,), parse.partitions(partitions), names, parsed))

    def map_values(self, fn: Function) -> Dataset:
        """``(key, fn(value))`` for each ``(key, value)``."""
        plain_function("fn", fn)
        return self.map(Adapted(pairs.on_value, fn))

    def reduce_by_key(self, fn: Function, partitions: int | None = None) -> Dataset:
        """Fold each key's values in input order. ``fn(a, b)`` must be associative."""
        if isinstance(fn, Reducer):
            raise TypeError(f"fn takes two values; for {fn}, use map_reduce(lambda r: [r], {fn})")
        plain_function("fn", fn)
        fold = Adapted(pairs.folded, fn)
        return self.map_reduce(pairs.pair, fold, combiner=fold, partitions=partitions)

    def group_by_key(self, partitions: int | None = None) -> Dataset:
        """``(key, list of its values)``, from ``(key, value)`` records."""
        return self.map_reduce(pairs.pair, pairs.listed, partitions=partitions)

    def distinct(self, key: Key | None = None, partitions: int | None = None) -> Dataset:
        """The first record of each key. With no key, whole records are compared."""
        selector = parse.optional_selector(key)
        return Dataset(nodes.Distinct((self.node,), selector, parse.partitions(partitions)))

    def sort(
        self,
        key: Key | None = None,
        reverse: bool | Sequence[bool] = False,
        partitions: int | None = None,
    ) -> Dataset:
        """A stable order across all parts, by a function, a column or several columns."""
        selector, count = parse.optional_selector(key), parse.partitions(partitions)
        return Dataset(
            nodes.Sort((self.node,), selector, count, parse.directions(reverse, selector))
        )

    def shuffle(self, seed: int = 0, partitions: int | None = None) -> Dataset:
        """A random order, in parts whose numbers of records differ by one at most."""
        seed = whole_number("seed", seed, least=0)
        return Dataset(nodes.Permute((self.node,), parse.partitions(partitions), seed))

    def limit(self, n: int) -> Dataset:
        """The first ``n`` records."""
        return Dataset(nodes.Limit((self.node,), whole_number("n", n, least=0)))

    def sample(self, fraction: float, key: Key | None = None, seed: int = 0) -> Dataset:
        """Each record with this chance. With ``key``, all of a key's records go together."""
        (share,) = parse.shares("sample", [fraction], seed)
        return Dataset(nodes.Sample((self.node,), parse.optional_selector(key), share))

    def split(self, *fractions: float, key: Key | None = None, seed: int = 0) -> list[Dataset]:
        """A sample for each fraction. Every record is in exactly one."""
        selector, shares = parse.optional_selector(key), parse.shares("split", fractions, seed)
        return [Dataset(nodes.Sample((self.node,), selector, share)) for share in shares]

    def union(self, *others: Dataset) -> Dataset:
        """The records of this dataset, and then those of each other. Nothing is shuffled."""
        if any(isinstance(other, Iterable) for other in others):
            raise TypeError("union takes datasets one by one; for a list, write union(*others)")
        return Dataset(nodes.Union(self._with(*others))) if others else self

    def cogroup(
        self,
        other: Dataset,
        on: Key | None = None,
        left_on: Key | None = None,
        right_on: Key | None = None,
        partitions: int | None = None,
    ) -> Dataset:
        """``(key, list of left records, list of right records)`` for each key of either side."""
        keys = parse.join_keys(on, left_on, right_on)
        return Dataset(nodes.CoGroup(self._with(other), parse.partitions(partitions), *keys))

    def join(
        self,
        other: Dataset,
        on: Key | None = None,
        left_on: Key | None = None,
        right_on: Key | None = None,
        how: How = "inner",
        broadcast: bool = False,
        partitions: int | None = None,
        merge: bool = False,
        suffix: str | None = None,
    ) -> Dataset:
        """``(left, right)`` pairs, with ``None`` for a missing side; or with ``merge``, dict rows.

        ``broadcast`` sends all of ``other`` to every task, and shuffles nothing.
        """
        if how not in get_args(How):
            raise ValueError(f"how must be one of {', '.join(get_args(How))}, not {how!r}")
        if flag("merge", merge) and how in FILTERING:
            raise ValueError(f"how={how!r} gives left records as they are; leave out merge=True")
        if suffix is not None and not (merge and suffix and isinstance(suffix, str)):
            raise ValueError(f'suffix goes with merge=True, and is like "_right", not {suffix!r}')
        left, right = parse.join_keys(on, left_on, right_on)
        options = how, flag("broadcast", broadcast), bool(merge), suffix
        return Dataset(
            nodes.Join(self._with(other), parse.partitions(partitions), left, right, *options)
        )

    def write_text(
        self, path: Path, encoding: str = "utf-8", **options: Unpack[WriteOptions]
    ) -> Job:
        """A line a record: a ``str`` as it is, a tuple's or dict's values with tabs between."""
        from mr_dag.output.formats.text import TextFormat

        return self._write(path, TextFormat(encoding), options)

    def write_jsonl(self, path: Path, **options: Unpack[WriteOptions]) -> Job:
        from mr_dag.output.formats.jsonl import JsonlFormat

        return self._write(path, JsonlFormat(), options)

    def write_csv(
        self,
        path: Path,
        delimiter: str = ",",
        columns: Sequence[str] | None = None,
        *,
        excel: bool = False,
        **options: Unpack[WriteOptions],
    ) -> Job:
        """``excel`` adds a byte order mark, and escapes text that would pass for a formula."""
        from mr_dag.output.formats.csv import CsvFormat

        return self._write(path, CsvFormat(delimiter, columns, flag("excel", excel)), options)

    def write_parquet(
        self, path: Path, schema: "pa.Schema | None" = None, **options: Unpack[WriteOptions]
    ) -> Job:
        from mr_dag.output.formats.parquet.format import ParquetFormat

        return self._write(path, ParquetFormat(schema), options)

    def write_records(self, path: Path, **options: Unpack[WriteOptions]) -> Job:
        """``bytes`` records of one size, back to back."""
        from mr_dag.output.formats.records import RecordsFormat

        return self._write(path, RecordsFormat(), options)

    def write_sql(
        self,
        table: str | Sequence[str],
        uri: str,
        mode: "SqlMode" = "error",
        key: str | Sequence[str] | None = None,
        require: Require | None = None,
    ) -> Job:
        """Stage the rows, and publish them in one transaction. ``merge`` matches by ``key``."""
        from mr_dag.api import sql

        return Job((Output(self.node, sql.destination(table, uri, mode, key), require),))

    def write_delta(
        self,
        path: Path,
        mode: str = "error",
        partition_by: "Columns" = None,
        key: "Columns" = None,
        **options: "Unpack[TableWriteOptions]",
    ) -> Job:
        """One transaction on a Delta table. ``mode="merge"`` updates or inserts by ``key``."""
        from mr_dag.api.table_sinks import table_job
        from mr_dag.tables.delta.table import DeltaTable

        table = DeltaTable.of("write_delta", path, options.get("storage_options"))
        return table_job(self.node, table, mode, partition_by, key, options)

    def write_iceberg(
        self,
        table: Any,
        mode: str = "error",
        key: "Columns" = None,
        *,
        catalog: Any = None,
        partition_by: "Columns" = None,
        **options: "Unpack[TableWriteOptions]",
    ) -> Job:
        """The same, for a PyIceberg ``Table`` or a name in ``catalog``."""
        from mr_dag.api.table_sinks import table_job
        from mr_dag.tables.iceberg.table import IcebergTable

        named = IcebergTable.of("write_iceberg", table, catalog, options.get("storage_options"))
        return table_job(self.node, named, mode, partition_by, key, options)

    def write(self, sink: Sink, require: Require | None = None) -> Job:
        if not isinstance(sink, Sink):
            raise TypeError(f"write takes an instance of a subclass of mr.Sink, not {sink!r}")
        for method in (sink.open, sink.commit, sink.abort):
            plain_function(f"the sink's {name_of(method)}", method)
        return Job((Output(self.node, SinkDestination(sink), require),))

    def collect(self, client: Any = None, **options: Any) -> list[Any]:
        """Run, and bring all of the records to this process."""
        return actions.collect(*with_defaults(self.node, client, options))

    def take(self, n: int, client: Any = None, **options: Any) -> list[Any]:
        """The first ``n`` records. Without a shuffle, this reads only as much as they need."""
        if not whole_number("n", n, least=0):
            return []
        return actions.collect(*with_defaults(self.node, client, options), n)

    def count(self, client: Any = None, **options: Any) -> int:
        """Run, and give the number of records."""
        rows = self.aggregate([], records=reducers.count).collect(client, **options)
        return int(rows[0]["records"]) if rows else 0

    def persist(self, client: Any = None, **options: Any) -> PersistedDataset:
        """Run, and keep the records on the workers' disks for as long as the result is in use."""
        arguments = with_defaults(self.node, client, options)
        from mr_dag.api.persist import persist

        return PersistedDataset(*persist(*arguments))

    def to_arrow(
        self, client: Any = None, schema: "pa.Schema | None" = None, **options: Any
    ) -> "pa.Table":
        """Run, and bring all of the rows to this process as one table."""
        from mr_dag.output.formats.parquet.format import ParquetFormat

        return actions.to_arrow(*with_defaults(self.node, client, options), ParquetFormat(schema))

    def to_pandas(
        self, client: Any = None, schema: "pa.Schema | None" = None, **options: Any
    ) -> Any:
        """``to_arrow``, as a ``pandas.DataFrame``."""
        require_extra("pandas", "to_pandas", "pandas")
        from mr_dag.records.tables import as_frame

        return as_frame(self.to_arrow(client, schema, **options))

    def to_bag(self, client: Any = None, **options: Any) -> Any:
        """Run, and leave the records on the cluster as a ``dask.bag.Bag``."""
        return actions.to_bag(*with_defaults(self.node, client, options))

    def _action(self) -> Action:
        return actions.collecting(self.node)

    def _steps(self) -> list[str]:
        return [node.describe() for node in nodes.in_order(self.node)]

    def _with(self, *others: Dataset) -> tuple[nodes.Node, ...]:
        for other in others:
            if not isinstance(other, Dataset):
                raise TypeError(f"other must be a Dataset, not {type(other).__name__}")
        return self.node, *(other.node for other in others)

    def _apply(
        self,
        kind: nodes.StepKind,
        fn: Function,
        concurrency: int = 1,
        rate: float | None = None,
        batch_size: int | None = None,
    ) -> Dataset:
        calls = parse.calls(kind, fn, concurrency, rate, batch_size)
        return Dataset(nodes.Apply((self.node,), kind, fn, calls))

    def _write(self, path: Path, format: Format, options: Mapping[str, Any]) -> Job:
        known_keywords(options, WriteOptions.__annotations__)
        rest = {name: value for name, value in options.items() if name != "require"}
        rest["target_file_size"] = parse.file_size(rest.get("target_file_size"))
        return Job((Output(self.node, Folder(path, format, **rest), options.get("require")),))


@dataclass(frozen=True, eq=False, repr=False)
class PersistedDataset(Dataset):
    #: That of the job that made it, with its counters and skipped records.
    result: Result
