"""The Airflow provider. Airflow imports this package while it starts, so names load lazily."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mr_dag.airflow.hook import DaskHook
    from mr_dag.airflow.operator import MapReduceOperator

__all__ = ["DaskHook", "MapReduceOperator"]

_MODULES = {"DaskHook": "hook", "MapReduceOperator": "operator"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
