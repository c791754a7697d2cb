"""What the fork server imports, so that no slot has to.

What few jobs need would delay the first job, by up to half a second for one library, and make every
fork slower. So the server imports that only after a slot has used it.
"""

import contextlib
import gc
import importlib
import mmap
import pkgutil
import sys

_PACKAGES = ("input", "operators", "output", "shipping")
_MODULES = ("api.reducers", "api.user_context", "task.attempt", "task.commit", "task.profiler")
#: None of these starts a thread or opens a connection as it is imported, so forking stays safe.
ON_DEMAND = (
    "mr_dag.api.dataset",
    "mr_dag.api.persist",
    "mr_dag.api.sources",
    "mr_dag.api.tables",
    "mr_dag.cache.reuse",
    "mr_dag.streaming.steps",
    "mr_dag.tables.committer",
    "mr_dag.tables.reader",
    "mr_dag.input.formats.avro.file",
    "mr_dag.output.sql.postgres",
    "mr_dag.storage.sql.postgres",
    "mr_dag.tables.iceberg.snapshot",
    "pyiceberg.catalog.rest",
    "pyiceberg.catalog.sql",
    "s3fs",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
)
#: A byte for each of those, in memory that the slots share with the server.
_used = mmap.mmap(-1, len(ON_DEMAND))
_tried: set[str] = set()


def import_engine() -> None:
    for name in _PACKAGES:
        package = importlib.import_module(f"mr_dag.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"mr_dag.{name}."):
            if module.name not in ON_DEMAND:
                with contextlib.suppress(ImportError):  # It may be for an optional dependency.
                    importlib.import_module(module.name)
    for name in _MODULES:
        importlib.import_module(f"mr_dag.{name}")
    from mr_dag.records.columns import column

    for library in ("numpy.random", "pyarrow.compute"):  # The engine imports them at first use.
        importlib.import_module(library)
    column(["pyarrow imports pandas here, if it is installed"])


def note_used() -> None:
    """Called in a slot."""
    for number, name in enumerate(ON_DEMAND):
        if name in sys.modules:
            _used[number] = 1


def import_used() -> None:
    """Called in the server. If an import fails here, the slot that needs it says why."""
    for number, name in enumerate(ON_DEMAND):
        if _used[number] and name not in _tried:
            _tried.add(name)
            with contextlib.suppress(Exception):
                importlib.import_module(name)
            gc.freeze()
