"""Split lines into keys and values, and order and partition keys by ``-k`` specifications."""

import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from mr_dag.streaming.options import BYTES, UsageError

Pair = tuple[str, str]

_SPEC = re.compile(r"-k([1-9]\d*)(?:\.([1-9]\d*))?([nr]*)(?:,(\d+)(?:\.(\d+))?([nr]*))?")
_NUMBER = re.compile(r"-?[0-9]*(\.[0-9]+)?")
_INVERSE = {code: 255 - code for code in range(256)}


@dataclass(frozen=True)
class Splitter:
    """The key is a line's first ``fields`` fields, or the whole of a line that has no more."""

    separator: str
    fields: int

    def pairs(self, lines: Iterable[str]) -> list[Pair]:
        separator, count = self.separator, self.fields
        if count == 1:
            return [line.partition(separator)[::2] for line in lines]
        split = (line.split(separator, count) for line in lines)
        return [(separator.join(fields[:count]), "".join(fields[count:])) for fields in split]


@dataclass(frozen=True)
class KeySpec:
    """``-k F[.C][nr][,F[.C][nr]]``. A last field or character of 0 stands for the end."""

    first_field: int = 1
    first_character: int = 1
    last_field: int = 0
    last_character: int = 0
    numeric: bool = False
    reverse: bool = False

    def select(self, key: str, separator: str) -> str | None:
        """The part of ``key`` that is named, or ``None`` if the key ends before it."""
        fields = key.split(separator)

        def start_of(field: int) -> int:
            return sum(map(len, fields[: field - 1])) + len(separator) * (field - 1)

        start = start_of(self.first_field) + self.first_character - 1
        if self.first_field > len(fields) or start >= len(key):
            return None
        if not 0 < self.last_field <= len(fields):
            return key[start:]
        length = self.last_character or len(fields[self.last_field - 1])
        return key[start : start_of(self.last_field) + length]

    def rank(self, text: str | None) -> tuple[int, Any]:
        """A value that ascends as the comparator's order does."""
        sign = -1 if self.reverse else 1
        if text is None:
            return -sign, 0
        if self.numeric:
            return 0, sign * _number(text)
        # The last character outranks every byte, so that a longer text comes first.
        return 0, text.translate(_INVERSE) + "\u0100" if self.reverse else text


def _number(text: str) -> int | float:
    found = _NUMBER.match(text)
    assert found  # Every part of the pattern is optional.
    if found[0] in ("", "-"):
        return 0
    return float(found[0]) if found[1] or len(found[0]) > 300 else int(found[0])


def parse_specs(options: str) -> tuple[KeySpec, ...]:
    specs, flags = [], ""
    for word in re.sub(r"-k\s+", "-k", options).split():
        if word in ("-n", "-r", "-nr"):
            flags += word
        elif found := _SPEC.fullmatch(word):
            own = found[3] + (found[6] or "")
            place = int(found[1]), int(found[2] or 1), int(found[4] or 0), int(found[5] or 0)
            specs.append((KeySpec(*place), own))
        else:
            raise UsageError(f"{word!r} in {options!r} is not -n, -r, -nr or -kF[.C][,F[.C]][nr]")
    if flags and not specs:
        specs.append((KeySpec(), ""))
    return tuple(
        replace(spec, numeric="n" in (own or flags), reverse="r" in (own or flags))
        for spec, own in specs
    )


@dataclass(frozen=True)
class KeyFields:
    """Hadoop's ``KeyFieldBasedComparator`` and ``KeyFieldBasedPartitioner``."""

    separator: str
    order: tuple[KeySpec, ...]
    partition_by: tuple[KeySpec, ...]

    def ranked(self, key: str) -> Any:
        """The key for the shuffle. The text comes last, so equal keys stay together."""
        if not self.order:
            return key
        ranks = (spec.rank(spec.select(key, self.separator)) for spec in self.order)
        return (*(part for rank in ranks for part in rank), key)

    def text(self, ranked: Any) -> str:
        key: str = ranked[-1] if self.order else ranked
        return key

    def emit(self, pair: Pair) -> list[tuple[Any, str]]:
        return [(self.ranked(pair[0]), pair[1]) if self.order else pair]

    def collect(self, ranked: Any, values: Iterable[str]) -> Iterator[Pair]:
        key = self.text(ranked)
        for value in values:
            yield key, value

    def partition(self, ranked: Any, partitions: int) -> int:
        key = self.text(ranked)
        chosen = "".join(spec.select(key, self.separator) or "" for spec in self.partition_by)
        return zlib.crc32(chosen.encode(BYTES)) % partitions
