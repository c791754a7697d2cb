"""The steps of a streaming job, as functions for ``map_partitions`` and ``map_reduce``."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter

from mr_dag.streaming.key_fields import KeyFields, Pair, Splitter
from mr_dag.streaming.options import BYTES
from mr_dag.streaming.program import Executable

#: The memory of the pairs that one run of the combiner gets.
COMBINE_BYTES = 48 << 20
_PAIR_OVERHEAD = 170

#: ((path, offset), line)
Keyed = tuple[tuple[str, int], str]


@dataclass(frozen=True)
class StreamingMapper:
    program: Executable
    splitter: Splitter

    def mapper(self, records: Iterable[Keyed]) -> Iterator[Pair]:
        # A task may hold several small files, and programs ask which one they are reading.
        for path, own in groupby(records, lambda record: record[0][0]):
            (_, offset), first = next(own)
            if offset == 0:
                first = first.removeprefix(BOM_UTF8.decode(BYTES))
            for lines in self.program.run(chain([first], map(itemgetter(1), own)), path):
                yield from self.splitter.pairs(lines)


@dataclass(frozen=True)
class StreamingReducer:
    program: Executable
    keys: KeyFields
    #: What stands between a key and its value in the program's input.
    separator: str
    splitter: Splitter

    def reducer(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        lines = map(self.separator.join, pairs)
        # Hadoop drops what a reducer writes for no input.
        if (first := next(lines, None)) is not None:
            for output in self.program.run(chain([first], lines)):
                yield from self.splitter.pairs(output)

    def combiner(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        groups: dict[str, list[str]] = {}
        size = 0
        for key, value in pairs:
            if key in groups:
                groups[key].append(value)
            else:
                groups[key] = [value]
                size += len(key) + _PAIR_OVERHEAD
            size += len(value) + _PAIR_OVERHEAD // 3
            if size > COMBINE_BYTES:
                yield from self._combine(groups)
                groups, size = {}, 0
        yield from self._combine(groups)

    def _combine(self, groups: dict[str, list[str]]) -> Iterator[Pair]:
        ordered = sorted(groups, key=self.keys.ranked)
        return self.reducer((key, value) for key in ordered for value in groups[key])
