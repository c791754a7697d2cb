"""A Dask future's key as the name of a split's input, beside the paths of workers' files."""

import json
from typing import Any


def name_of(key: object) -> str:
    """A Dask key as an entry of ``Split.worker_local``."""
    return f"dask:{json.dumps(key)}"


def key_of(name: str) -> Any:
    """The Dask key that such an entry stands for, or ``None`` if it is a path."""

    def tuples(value: object) -> object:
        return tuple(map(tuples, value)) if isinstance(value, list) else value

    return tuples(json.loads(name[5:])) if name.startswith("dask:") else None
