"""Fix a value as it is when it is yielded, since user code may change it afterwards."""

import copy
import pickle
from itertools import repeat
from typing import Any

from mr_dag.records.object_sizes import SCALARS

#: Instances of exactly these classes cannot change.
ATOMS = SCALARS | {str, bytes}
_all_atoms = ATOMS.issuperset

_beyond_pickle: set[type] = set()


class Pickled(bytes):
    """The snapshot of a value that had parts which could change."""

    __slots__ = ()


def snapshot(value: Any, usable: bool = False) -> Any:
    """A copy that needs ``restore``, or, if ``usable``, one that can be read as it is."""
    kind = type(value)
    if kind is tuple:
        if _all_atoms(map(type, value)):
            return value
    elif kind is dict:
        if _all_atoms(map(type, value.values())):
            return value.copy()
    elif kind is list:
        if _all_atoms(map(type, value)):
            return value.copy()
    elif kind in ATOMS:
        return value
    if not usable:
        return Pickled(dumps(value))
    if kind is dict:
        return {name: snapshot(item, True) for name, item in value.items()}
    if kind is list or kind is tuple:
        return kind(map(snapshot, value, repeat(True)))
    return copy.deepcopy(value)


def restore(captured: list[Any]) -> list[Any]:
    """The values of these snapshots."""
    if Pickled not in map(type, captured):
        return captured
    return [pickle.loads(value) if type(value) is Pickled else value for value in captured]


def dumps(value: Any) -> bytes:
    if type(value) not in _beyond_pickle:
        try:
            return pickle.dumps(value, 5)
        except pickle.PicklingError, AttributeError:  # a lambda, or a class made in a function
            _beyond_pickle.add(type(value))
    from mr_dag.shipping import bundle  # Describing a job need not load it.

    return bundle.dumps(value)
