"""Reproduce on workers the relations between classes that nothing in a job's code names.

These are the result of ``__subclasses__()``, and the effects of ``ABC.register`` and of
``register`` on a library's ``singledispatch`` function.
"""

import abc
import collections.abc
import gc
import numbers
from collections.abc import Collection, Iterable, Iterator
from graphlib import TopologicalSorter
from itertools import pairwise
from types import FunctionType
from typing import Any, NamedTuple

from mr_dag.shipping.modules import Shipment, is_airflow
from mr_dag.shipping.pickler import has_name, module_of

_IMMUTABLE_TYPE = 1 << 8
_METHOD_TYPES = (FunctionType, classmethod, staticmethod)
_STANDARD_ABCS = [
    getattr(module, name) for module in (collections.abc, numbers) for name in module.__all__
]


class ClassRelations(NamedTuple):
    #: For each class whose subclasses the job may list, those subclasses in order.
    subclass_lists: list[list[type]]
    #: An ABC or a ``singledispatch`` function, followed by the arguments of its ``register``.
    registrations: list[tuple[Any, ...]]

    def restore(self) -> None:
        for owner, *arguments in self.registrations:
            owner.register(*arguments)
        order: TopologicalSorter[type] = TopologicalSorter()
        for subclasses in self.subclass_lists:
            for previous, subclass in pairwise(subclasses):
                order.add(subclass, previous)
        for subclass in order.static_order():
            if not subclass.__flags__ & _IMMUTABLE_TYPE:
                # This moves the class to the end of each base's ``__subclasses__()``.
                vars(type)["__bases__"].__set__(subclass, subclass.__bases__)


def list_subclasses(roots: Iterable[type], shipment: Shipment) -> list[list[type]]:
    """Return the direct subclasses of each of ``roots`` and of their descendants."""
    roots = sorted(roots, key=lambda cls: (module_of(cls), cls.__qualname__))
    # A class that was redefined stays in ``__subclasses__()`` until it is garbage collected.
    names = [(module_of(cls), cls.__qualname__) for cls in _list_descendants(roots)]
    if len(set(names)) < len(names):
        gc.collect()

    def is_relevant(cls: type) -> bool:
        is_installed = shipment.travel(module_of(cls)) == "installed"
        return not is_installed or (has_name(cls) and not is_airflow(module_of(cls)))

    lists: list[list[type]] = [type.__subclasses__(cls) for cls in _list_descendants(roots)]
    return [selected for classes in lists if (selected := list(filter(is_relevant, classes)))]


def tracks_subclasses(cls: type, shipment: Shipment) -> bool:
    """Whether a library's class lists its subclasses, or has a hook that saw one of the user's."""
    if "__init_subclass__" in vars(cls):
        modules = map(module_of, _list_descendants([cls]))
        if any(shipment.travel(module) != "installed" for module in modules):
            return True
    methods = (getattr(m, "__func__", m) for m in vars(cls).values() if type(m) in _METHOD_TYPES)
    return any(
        type(method) is FunctionType and "__subclasses__" in method.__code__.co_names
        for method in methods
    )


def iter_abc_registrations(
    user_classes: Collection[type], library_classes: Iterable[type]
) -> Iterator[tuple[type, type]]:
    """Yield (ABC, virtual subclass) where either is one of ``user_classes``."""
    # ``isinstance`` also consults the registries of an ABC's subclasses.
    user_abcs = _list_descendants(cls for cls in user_classes if isinstance(cls, abc.ABCMeta))
    library_abcs = [cls for cls in library_classes if isinstance(cls, abc.ABCMeta)]
    for base in dict.fromkeys([*user_abcs, *library_abcs, *_STANDARD_ABCS]):
        registry = (reference() for reference in abc._get_dump(base)[0])  # type: ignore[attr-defined]
        for cls in sorted(filter(None, registry), key=lambda c: (module_of(c), c.__qualname__)):
            if base in user_abcs or cls in user_classes:
                yield base, cls


def iter_dispatch_registrations(
    dispatchers: Iterable[Any], shipment: Shipment
) -> Iterator[tuple[Any, type, Any]]:
    """Yield (dispatcher, type, implementation) for what the user added to a library's functions."""
    for dispatcher in dispatchers:
        for entry in dispatcher.registry.items():
            if any(shipment.travel(module_of(part)) != "installed" for part in entry):
                yield dispatcher, *entry


def _list_descendants(roots: Iterable[type]) -> list[type]:
    """Return ``roots`` and all classes that derive from them."""
    classes = list(dict.fromkeys(roots))
    visited = set(classes)
    for cls in classes:
        subclasses: list[type] = type.__subclasses__(cls)
        classes += [subclass for subclass in subclasses if subclass not in visited]
        visited.update(subclasses)
    return classes
