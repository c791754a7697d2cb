"""``pyarrow.compute``, imported at its first use.

That takes as long as importing the rest of Arrow. A client imports the operators only to plan them.
"""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # Python's own tools ask every module for such names.
        raise AttributeError(name)
    return globals().setdefault(name, getattr(import_module("pyarrow.compute"), name))
