"""Give a fused loop a short way for the outputs that look like those it has seen.

Most steps emit one shape, such as a ``str`` key and a tuple of an ``int`` and a ``str``. Testing
for just that costs less than asking each part what it is, and columns need not test it again.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import groupby
from types import NoneType
from typing import Any, NamedTuple

from mr_dag.records.object_sizes import OBJECT_BYTES, SCALARS
from mr_dag.records.snapshot import ATOMS
from mr_dag.task.pipeline.measuring import SHORT

#: So many outputs show what a loop usually emits.
SAMPLE = 16
#: The classes that the lines name.
CLASSES = {kind.__name__: kind for kind in ATOMS}
_MOST_PARTS = 64


class Signature(NamedTuple):
    """The class of a small atom, or that of a tuple or dict of atoms and the class of each part.

    Any part may also be ``None``.
    """

    kind: type
    parts: tuple[type, ...] = ()


class Usual(NamedTuple):
    #: The signature of each of the loop's variables ``key``, ``order`` and ``value`` that has one.
    signatures: tuple[tuple[str, Signature], ...] = ()
    #: Pairs come in runs with one object as their value, such as a count's 1 or a document's name.
    #: It is tested and listed once for each run.
    runs: bool = False


def usual_of(lists: Mapping[str, list[Any]], paired: bool) -> Usual:
    """What most of the latest outputs look like, given each variable's list."""
    signatures = {}
    for name, values in lists.items():
        if (signature := _signature(values[-SAMPLE:])) is None:
            return Usual()
        signatures[name] = signature
    runs = len(list(groupby(lists["value"][-SAMPLE:], id))) if paired else SAMPLE
    return Usual(tuple(signatures.items()), 3 * runs < SAMPLE and not signatures["value"].parts)


def _signature(values: list[Any]) -> Signature | None:
    if (shape := _majority(list(map(_shape, values)))) is None:
        return None
    kind, width = shape
    if not width:
        return Signature(kind)
    rows = (v.values() if kind is dict else v for v in values if _shape(v) == shape)
    parts = tuple(
        _majority([type(part) for part in place if part is not None] or [NoneType])
        for place in zip(*rows, strict=True)
    )
    return Signature(kind, parts) if ATOMS.issuperset(parts) else None


def _shape(value: Any) -> tuple[type, int] | None:
    """A class and the number of parts, unless the value is too large or is of no such class."""
    kind = type(value)
    if kind in (tuple, dict):
        return (kind, len(value)) if 0 < len(value) <= _MOST_PARTS else None
    return (kind, 0) if kind in SCALARS or (kind in ATOMS and len(value) <= SHORT) else None


def _majority(items: list[Any]) -> Any:
    ((item, count),) = Counter(items).most_common(1)
    return item if 2 * count > len(items) else None


def lines(usual: Usual, pair: str | None, copies: bool, lists: Mapping[str, str]) -> list[str]:
    """Lines that keep a usual output and go on to the next, or set ``left`` to 0 for a flush.

    ``pair`` is the variable that the key and value came from, and ``lists`` says what to append
    to each list. An output that is not usual falls through, and leaves ``left`` above 0.
    """
    signatures, lists = dict(usual.signatures), dict(lists)
    if copies and "value" in signatures and signatures["value"].kind is dict:
        lists["values"] = "value.copy()"
    tests = [f"type({pair}) is tuple"] * bool(pair)
    if not usual.runs:
        return _keeping(tests, signatures, lists)
    opening = _keeping(tests, signatures, lists | {"values": "held := value"})
    del signatures["value"], lists["starts"], lists["values"]
    going_on = _keeping([], signatures, lists)
    return [*_only_if(["value is held"], going_on), "else:", *_indented(opening)]


def _keeping(
    tests: list[str], signatures: Mapping[str, Signature], lists: Mapping[str, str]
) -> list[str]:
    tests, unpacking, part_tests, sizes = tests[:], [], [], []
    for name, (kind, kinds) in signatures.items():
        tests.append(f"type({name}) is {kind.__name__}")
        if not kinds:
            tests += [f"len({name}) <= {SHORT}"] * (kind not in SCALARS)
            continue
        parts = {f"{name}{place}": each for place, each in enumerate(kinds)}
        tests.append(f"len({name}) == {len(parts)}")
        unpacking.append(f"{', '.join(parts)}, = {name}{'.values()' * (kind is dict)}")
        part_tests += [
            f"(type({p}) is {each.__name__} or {p} is None)" for p, each in parts.items()
        ]
        sizes.append(str(OBJECT_BYTES * len(parts)))
        sizes += [f"len({part} or '')" for part, each in parts.items() if each not in SCALARS]
    body = [f"{name}.append({item})" for name, item in lists.items()]
    body += [f"room -= {' + '.join(sizes)}"] * bool(sizes)
    body += ["left -= 1", f"if left > 0{' and room > 0' * bool(sizes)}: continue", "left = 0"]
    if part_tests:
        body = [*unpacking, *_only_if(part_tests, body)]
    return _only_if(tests, body)


def _only_if(tests: list[str], body: list[str]) -> list[str]:
    return [f"if {' and '.join(tests)}:", *_indented(body)]


def _indented(body: list[str]) -> list[str]:
    return [f"    {line}" for line in body]
