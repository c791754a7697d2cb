"""The functions that start a dataset. None does any I/O, and each imports its own reader."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from mr_dag.api.arguments import byte_count, column_names, flag, plain_function, whole_number
from mr_dag.api.dataset import Dataset
from mr_dag.input.custom import Source, SourceReader
from mr_dag.input.files.reader import FileReader
from mr_dag.input.formats.encoding import ERRORS, Encoding
from mr_dag.input.formats.schema_reader import SchemaReader
from mr_dag.input.limits import LONGEST_RECORD
from mr_dag.nodes import Read
from mr_dag.storage.compression import CODECS
from mr_dag.storage.extras import require_extra
from mr_dag.storage.paths import OnWorkers, as_text

if TYPE_CHECKING:
    from mr_dag.api.csv_options import NullMarkers
    from mr_dag.input.formats.parquet.filters import Filters

Path = str | os.PathLike[str] | OnWorkers
Paths = Path | Iterable[Path]


class FileOptions(TypedDict, total=False):
    """What every file source takes."""

    #: The bytes of one map task's input, as a number or as ``"32MB"``.
    split_size: int | str | None
    #: Passed to the fsspec file system of each URL.
    storage_options: Mapping[str, Any] | None
    #: Accept a path or pattern that matches nothing.
    allow_empty: bool
    #: Give ``((path, position), record)`` for each record.
    keyed: bool


class StreamOptions(FileOptions, total=False):
    """What every file source takes but Parquet, ORC and Avro, which name their own codecs."""

    #: ``"gzip"``, ``"bz2"``, ``"xz"``, ``"zstd"``, ``"lz4"``, ``None``, or by ending: ``"infer"``.
    compression: str | None


def read_text(
    paths: Paths,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    *,
    errors: str = "strict",
    **options: Unpack[StreamOptions],
) -> Dataset:
    """Lines without their line ends, cut where ``open()`` cuts them, or at ``delimiter``."""
    from mr_dag.input.formats.text import TextReader

    decoding = _decoding(encoding, errors)
    if delimiter is not None and not (isinstance(delimiter, str) and delimiter):
        raise ValueError(f"delimiter must be a str that is not empty, not {delimiter!r}")
    if delimiter:
        try:
            delimiter.encode(Encoding(encoding).codec)
        except UnicodeEncodeError:
            raise ValueError(f"{encoding} text cannot hold the delimiter {delimiter!r}") from None
    return _files(TextReader, paths, options, delimiter=delimiter, **decoding)


def read_jsonl(
    paths: Paths,
    encoding: str = "utf-8",
    *,
    columns: Sequence[str] | None = None,
    errors: str = "strict",
    **options: Unpack[StreamOptions],
) -> Dataset:
    """One value a line, as ``json.loads`` gives it. Blank lines are left out.

    With ``columns``, each row has just those, and ``None`` for one that its line lacks.
    """
    from mr_dag.input.formats.jsonl import JsonlReader

    selected = column_names("columns", columns)
    return _files(JsonlReader, paths, options, columns=selected, **_decoding(encoding, errors))


def read_json(
    paths: Paths,
    encoding: str = "utf-8",
    *,
    columns: Sequence[str] | None = None,
    errors: str = "strict",
    **options: Unpack[StreamOptions],
) -> Dataset:
    """The elements of an array, or documents that follow one another, on any number of lines."""
    from mr_dag.input.formats.json_documents import JsonReader

    selected = column_names("columns", columns)
    return _files(JsonReader, paths, options, columns=selected, **_decoding(encoding, errors))


def read_csv(
    paths: Paths,
    delimiter: str | None = None,
    types: Mapping[str, Callable[[str], Any]] | None = None,
    skip_rows: int | None = None,
    encoding: str = "utf-8",
    *,
    columns: Sequence[str] | None = None,
    names: Sequence[str] | None = None,
    errors: str = "strict",
    quotechar: str = '"',
    quoting: int | None = None,
    escapechar: str | None = None,
    comment: str | None = None,
    skipinitialspace: bool | None = None,
    na_values: "NullMarkers | None" = None,
    decimal: str | None = None,
    thousands: str | None = None,
    dayfirst: bool | None = None,
    **options: Unpack[StreamOptions],
) -> Dataset:
    """A dict a row. Values are ``str`` unless ``types`` names their column.

    The header comes after ``skip_rows`` lines, and settles the delimiter unless it is given.
    ``names`` gives the columns of files that have no header. The options from ``quotechar`` on
    are named as in pandas, and ``quoting=csv.QUOTE_NONE`` makes a quote an ordinary character.
    """
    from mr_dag.api.csv_options import csv_dialect, csv_notation, null_markers
    from mr_dag.input.formats.csv.reader import CsvReader

    for name, kind in (types or {}).items():
        if not callable(kind):
            raise TypeError(f"types[{name!r}] must be a type or function such as int, not {kind!r}")
        plain_function(f"types[{name!r}]", kind)
    return _files(
        CsvReader,
        paths,
        options,
        dialect=csv_dialect(delimiter, quotechar, quoting, escapechar, comment, skipinitialspace),
        notation=csv_notation(decimal, thousands, dayfirst),
        na_values=null_markers(na_values),
        types=tuple((types or {}).items()),
        skip_rows=None if skip_rows is None else whole_number("skip_rows", skip_rows, least=0),
        names=column_names("names", names),
        columns=column_names("columns", columns),
        **_decoding(encoding, errors),
    )


def read_parquet(
    paths: Paths,
    columns: Sequence[str] | None = None,
    filters: "Filters | None" = None,
    **options: Unpack[FileOptions],
) -> Dataset:
    """A dict a row, with a column for each ``key=value`` folder.

    ``filters`` is a list of ``(column, operator, value)`` that must all hold, or a list of such
    lists of which one must.
    """
    from mr_dag.input.formats.parquet.filters import normalized
    from mr_dag.input.formats.parquet.reader import ParquetReader

    selected = column_names("columns", columns)
    return _files(ParquetReader, paths, options, columns=selected, filters=normalized(filters))


def read_orc(
    paths: Paths,
    columns: Sequence[str] | None = None,
    filters: "Filters | None" = None,
    **options: Unpack[FileOptions],
) -> Dataset:
    """As ``read_parquet``, for ORC files."""
    from mr_dag.input.formats.orc.reader import OrcReader
    from mr_dag.input.formats.parquet.filters import normalized

    require_extra("orc", "read_orc", "cramjam")
    selected = column_names("columns", columns)
    return _files(OrcReader, paths, options, columns=selected, filters=normalized(filters))


def read_avro(
    paths: Paths, columns: Sequence[str] | None = None, **options: Unpack[FileOptions]
) -> Dataset:
    """A dict a record, with a column for each ``key=value`` folder."""
    from mr_dag.input.formats.avro.reader import AvroReader

    require_extra("avro", "read_avro", "fastavro", "cramjam")
    return _files(AvroReader, paths, options, columns=column_names("columns", columns))


def read_records(paths: Paths, size: int, **options: Unpack[StreamOptions]) -> Dataset:
    """``bytes`` of ``size`` each."""
    from mr_dag.input.formats.records import RecordsReader

    if whole_number("size", size) > LONGEST_RECORD:
        raise ValueError(f"size must be at most {LONGEST_RECORD:,}, not {size:,}")
    return _files(RecordsReader, paths, options, size=size)


def read_files(paths: Paths, **options: Unpack[StreamOptions]) -> Dataset:
    """``(path, bytes)`` for each file."""
    from mr_dag.input.formats.whole_file import WholeFileReader

    return _files(WholeFileReader, paths, options)


def read_sql(
    query: str, uri: str, split_on: str | None = None, params: Sequence[Any] = ()
) -> Dataset:
    """Dict rows, read in parallel by ranges of ``split_on``. ``params`` fill ``$1``, ``$2``..."""
    from mr_dag.api import sql

    return Dataset(Read(sql.reader(query, uri, split_on, params)))


def from_items(items: Iterable[Any], splits: int | None = None) -> Dataset:
    """The items, shared among ``splits`` map tasks."""
    from mr_dag.input.items import ItemsReader

    if isinstance(items, str | bytes):
        raise TypeError(f"items is one {type(items).__name__}; put it in a list")
    if hasattr(items, "columns") and hasattr(items, "shape"):
        raise TypeError(
            f"the items of a {type(items).__name__} are its columns; use from_arrow or from_dask, "
            'or pass its rows, as with to_dict("records"), to_dicts() or to_pylist()'
        )
    kept = items if isinstance(items, range) else tuple(items)
    count = None if splits is None else whole_number("splits", splits)
    return Dataset(Read(ItemsReader(kept, count)))


def from_arrow(data: Any, splits: int | None = None) -> Dataset:
    """The rows of a pandas or Polars frame, or of anything with Arrow's stream interface.

    A stream is read now, since it may allow only one reading.
    """
    from mr_dag.input.arrow import ArrowReader
    from mr_dag.records.tables import as_table

    count = None if splits is None else whole_number("splits", splits)
    try:
        table = as_table(data)
    except ValueError as error:
        raise ValueError(f"from_arrow needs named columns, each of one type: {error}") from None
    if table is None:
        raise TypeError(
            f"from_arrow takes a data frame or an Arrow table or stream, not a "
            f"{type(data).__name__}; for Python records, use from_items"
        )
    if not (names := table.column_names) or len(set(names)) < len(names):
        raise ValueError(f"from_arrow needs named columns, and none twice: {names!r:.200}")
    return Dataset(Read(ArrowReader(table.replace_schema_metadata(), count)))


def from_dask(x: Any) -> Dataset:
    """A bag's items, a dataframe's rows, or the items of each of a list of futures."""
    from mr_dag.input.dask_collection import DaskReader

    if not isinstance(x, list | tuple) and not hasattr(x, "npartitions"):
        raise TypeError(
            f"from_dask takes a bag, a dataframe or a list of futures, not {type(x).__name__}"
        )
    return Dataset(Read(DaskReader(list(x) if isinstance(x, list | tuple) else x)))


def read(source: Source) -> Dataset:
    """The records of a ``Source`` of your own."""
    if not isinstance(source, Source):
        raise TypeError(f"read takes an instance of a subclass of mr.Source, not {source!r}")
    for method in ("splits", "read"):
        plain_function(f"{type(source).__name__}.{method}", getattr(source, method))
    return Dataset(Read(SourceReader(source)))


def on_workers(glob: str | os.PathLike[str], replicated: bool = False) -> OnWorkers:
    """Stands for ``paths`` on the workers' own disks.

    Each host's matches are separate files. With ``replicated``, one path on several hosts is one.
    """
    return OnWorkers(os.fspath(glob), flag("replicated", replicated))


def _files(kind: type[FileReader], paths: Paths, options: FileOptions, **own: Any) -> Dataset:
    known = FileOptions if issubclass(kind, SchemaReader) else StreamOptions
    for name in options.keys() - known.__annotations__.keys():
        raise TypeError(f"{kind.call}() got an unexpected keyword argument {name!r}")
    for name in ("allow_empty", "keyed"):
        flag(name, options.get(name, False))
    if (compression := options.get("compression")) not in (None, "infer", *CODECS):
        raise ValueError(
            f"compression must be gzip, bz2, xz, zstd, lz4, infer or None, not {compression!r}"
        )
    given = (
        list(paths)
        if isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
        else [paths]
    )
    if not given and not options.get("allow_empty"):
        raise ValueError("paths is an empty list. Pass allow_empty=True if that is expected.")
    pairs: list[tuple[str | OnWorkers, dict[str, Any]]]
    pairs = [(path, {}) if isinstance(path, OnWorkers) else as_text(path) for path in given]
    named = tuple(path for path, _ in pairs)
    if "" in named:
        raise ValueError('a path is empty; the working directory is "."')
    # A path object, such as a UPath, may bring storage options of its own.
    embedded = [found for _, found in pairs if found]
    if any(found != embedded[0] for found in embedded):
        raise ValueError("the paths of one source must have the same storage options")
    storage = {**(embedded[0] if embedded else {}), **(options.get("storage_options") or {})}
    size = byte_count("split_size", options.get("split_size"))
    own |= {"split_size": size, "storage_options": storage or None}
    return Dataset(Read(kind(paths=named, **{**options, **own})))


def _decoding(encoding: str, errors: str) -> dict[str, str]:
    "".encode(encoding)  # Raises LookupError, also for a codec that is not for text.
    if errors not in ERRORS:
        raise ValueError(f"errors must be one of {', '.join(ERRORS)}, not {errors!r}")
    return {"encoding": encoding, "errors": errors}
