"""How a step, a reader or a destination shows its paths, parameters and functions.

Each has a method ``rewritten(rewriter)``, which passes them all through a ``Rewriter`` and returns
a copy that holds the answers. Airflow's templates and the masking of secrets rest on it.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Protocol


class PathSet(NamedTuple):
    """The paths of one source or sink, and how to reach them."""

    role: Literal["input", "output"]
    paths: tuple[str, ...]
    storage_options: Mapping[str, Any] | None = None
    #: The one path is the URI of a database, or the id of an Airflow connection to it.
    database: bool = False


class Rewriter(Protocol):
    def paths(self, paths: PathSet, /) -> PathSet: ...

    def parameter(self, name: str, value: Any, /) -> Any:
        """A value that may be a template, such as one in the ``filters`` of ``read_parquet``."""

    def function(self, function: Any, /) -> Any:
        """The user's code: a function, a reducer, a ``Source`` or a ``Sink``."""
