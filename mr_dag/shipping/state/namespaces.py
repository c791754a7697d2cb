"""Select the globals of a script, notebook or DAG file that its code may find by reflection.

Such code is serialized by value, with only the globals that it names. With ``globals()`` or
``eval`` it can reach any other, but those may be secrets. So the likely ones are sent, and the rest
become placeholders that fail the job if they are used.
"""

import functools
import re
import sys
import traceback
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from types import FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple

from mr_dag.shipping.bytecode import outline, variables
from mr_dag.shipping.fingerprint import find_serialization_error
from mr_dag.shipping.modules import MODULE_ATTRIBUTES
from mr_dag.shipping.withheld import GlobalDescription, describe_global

_NOT_NAMED = (
    "it was not sent to the workers, since it may be a secret. Name it in the function, or look it "
    "up in a dict instead of the module's namespace"
)
_FORMAT_FIELD = re.compile(r"%[sdr]|\{[^{}]*\}")
_MAX_STRING_LENGTH = 10_000


class NamespaceState(NamedTuple):
    """What a worker adds to the globals of by-value functions."""

    #: Every name, in the order of definition.
    names: list[str]
    values: dict[str, Any]
    withheld: dict[str, GlobalDescription]

    def restore(self, namespace: dict[str, Any]) -> None:
        for name in self.names:
            if name in self.values:
                namespace[name] = self.values[name]
            elif name not in namespace:
                namespace[name] = self.withheld[name].create_placeholder()
            namespace[name] = namespace.pop(name)


@dataclass
class ReflectedNamespace:
    """The globals of by-value code that uses reflection on them."""

    members: dict[str, Any]
    #: The functions that use reflection.
    readers: set[FunctionType] = field(default_factory=set)
    selected: dict[str, Any] = field(default_factory=dict)
    #: Why each global that was selected cannot be serialized.
    errors: dict[str, str] = field(default_factory=dict)

    def select_names(self, names: Iterable[str]) -> None:
        for name in (self.members.keys() & names) - MODULE_ATTRIBUTES:
            if name in self.selected or name in self.errors:
                continue
            if error := find_serialization_error(self.members[name]):
                self.errors[name] = error
            else:
                self.selected[name] = self.members[name]

    def select_reflected_globals(self, strings: set[str], classes: Collection[type]) -> None:
        """Select what ``readers`` are likely to look up, given the job's strings and classes.

        A global is selected if a string has its name, or a prefix or suffix such as ``"handle_"``.
        For a reader with no such affix, so is every function, class and module, and every instance
        of ``classes``.
        """
        names = {word for text in strings for word in re.findall(r"\w+", text)}
        # Code tests for these by identity, which a placeholder cannot intercept.
        names.update(
            name
            for name, value in self.members.items()
            if type(value) in (bool, NoneType) and not name.startswith("_")
        )
        matches = [set(_match_affixes(reader, self.members)) for reader in self.readers]
        names.update(*matches)
        if not all(matches):
            # A running function, such as ``main``, submits the job and is not part of it.
            running = {frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())}
            names.update(
                name
                for name, value in self.members.items()
                if _is_definition(value, classes)
                and not (type(value) is FunctionType and value.__code__ in running)
            )
        self.select_names(names)

    def get_fingerprint_values(self) -> dict[str, Any]:
        return {name: self.selected[name] for name in self.members if name in self.selected}

    def get_state(self) -> NamespaceState:
        values = self.get_fingerprint_values()
        for name in ("__name__", "__package__", "__file__"):
            if name in self.members:
                values[name] = self.members[name]
        withheld = {
            name: describe_global(name, value, self.errors.get(name, _NOT_NAMED))
            for name, value in self.members.items()
            if name not in values and name not in MODULE_ATTRIBUTES
        }
        names = [name for name in self.members if name in values or name in withheld]
        return NamespaceState(names, values, withheld)


def _is_definition(value: object, classes: Collection[type]) -> bool:
    cls = type(value)
    is_instance = any(base in classes for base in cls.__mro__)
    return callable(value) or issubclass(cls, ModuleType) or is_instance


def _match_affixes(reader: FunctionType, names: Iterable[str]) -> Iterator[str]:
    """Yield the names that start or end, at a word boundary, with a string in ``reader``."""
    texts = outline(reader.__code__).strings + [v for *_, v in variables(reader) if type(v) is str]
    affixes = {part for text in texts for part in _FORMAT_FIELD.split(text) if part.strip("_")}
    prefixes = tuple(affix for affix in affixes if affix.endswith("_"))
    suffixes = tuple(affix for affix in affixes if affix[0] == "_" or affix.istitle())
    for name in names:
        if name not in affixes and (name.startswith(prefixes) or name.endswith(suffixes)):
            yield name


def collect_strings(functions: Iterable[FunctionType], objects: Iterable[object]) -> set[str]:
    """Return the strings in the user's ``functions`` and ``objects`` that may name a global."""
    strings: set[str] = set()
    pending: list[Any] = list(objects)
    for function in functions:
        code = outline(function.__code__)
        strings |= set(code.strings) - {function.__doc__, *code.parameter_keys}
        pending += [function.__defaults__, function.__kwdefaults__]
        pending += [value for *_, value in variables(function)]
    visited: dict[int, object] = {}
    while pending:
        value = pending.pop()
        cls = type(value)
        if cls is str and len(value) <= _MAX_STRING_LENGTH:
            strings.add(value)
        elif id(value) not in visited:
            visited[id(value)] = value
            if issubclass(cls, dict):
                pending += value.values()
            elif issubclass(cls, list | tuple | set | frozenset):
                pending += value
            elif issubclass(cls, functools.partial):
                pending += [value.args, value.keywords]
    return strings
