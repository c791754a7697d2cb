"""MapReduce in Python, on Dask and Airflow."""

import ctypes
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from mr_dag.errors import (
    ClusterError,
    Error,
    InputError,
    JobCancelled,
    MissingColumnError,
    OutputError,
    UnknownJob,
    UserCodeError,
)

if TYPE_CHECKING:
    from mr_dag.api.dataset import Dataset
    from mr_dag.api.handle import JobHandle, attach
    from mr_dag.api.job import Job, together
    from mr_dag.api.reducers import (
        approx_distinct,
        count,
        count_distinct,
        first,
        last,
        max,
        mean,
        min,
        quantile,
        std,
        sum,
        top,
    )
    from mr_dag.api.result import Result
    from mr_dag.api.sources import (
        from_arrow,
        from_dask,
        from_items,
        on_workers,
        read,
        read_avro,
        read_csv,
        read_files,
        read_json,
        read_jsonl,
        read_orc,
        read_parquet,
        read_records,
        read_sql,
        read_text,
    )
    from mr_dag.api.tables import read_delta, read_iceberg
    from mr_dag.api.user_context import Counter, broadcast, context
    from mr_dag.input.custom import Source
    from mr_dag.output.custom import Sink
    from mr_dag.protocol.planning import Split

__version__ = "0.1.0"

# A process loads one libstdc++. The wheels of Arrow and NumPy load the system's, which is too old
# for the extension modules of a conda Python, such as sqlite3. Loading it through ctypes first
# selects the interpreter's. Platforms without libstdc++ raise OSError.
with suppress(OSError):
    ctypes.CDLL("libstdc++.so.6")

__all__ = [
    "ClusterError", "Counter", "Dataset", "Error", "InputError", "Job", "JobCancelled", "JobHandle",
    "MissingColumnError", "OutputError", "Result", "Sink", "Source", "Split", "UnknownJob",
    "UserCodeError",
    "approx_distinct", "attach", "broadcast", "context", "count", "count_distinct", "first",
    "from_arrow", "from_dask", "from_items", "last", "max", "mean", "min", "on_workers", "quantile",
    "read", "read_avro", "read_csv", "read_delta", "read_files", "read_iceberg", "read_json",
    "read_jsonl", "read_orc", "read_parquet", "read_records", "read_sql", "read_text", "std", "sum",
    "together", "top",
]  # fmt: skip

#: Where the names are. Each is imported at its first use, which keeps DAG files quick to parse.
_HOMES = (
    "api.user_context",
    "api.reducers",
    "api.sources",
    "api.tables",
    "api.job",
    "api.handle",
    "input.custom",
    "output.custom",
    "protocol.planning",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            if (found := getattr(import_module(f"mr_dag.{home}"), name, None)) is not None:
                globals()[name] = found
                return found
    raise AttributeError(f"module 'mr_dag' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
