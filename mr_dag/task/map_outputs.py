"""A slot's copy of the master's logs of map outputs, and what an attempt takes from them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from mr_dag.protocol.events import InputRange
from mr_dag.protocol.reports import MapOutput


class _Log:
    """Keeps its last answer, since the next attempt nearly always wants the same or a later one."""

    def __init__(self) -> None:
        self.entries: list[MapOutput] = []
        self._version = 0
        self._latest: dict[int, MapOutput] = {}
        self._last: tuple[InputRange | None, tuple[MapOutput, ...]] = None, ()

    def select(self, read: InputRange) -> tuple[MapOutput, ...]:
        last, outputs = self._last
        if last is None or (last.version, last.maps) != (read.version, read.maps):
            self._seek(read.version)
            outputs = tuple(self._latest[task] for task in range(*read.maps))
            self._last = read, outputs
        return outputs

    def _seek(self, version: int) -> None:
        if version < self._version:
            self._version, self._latest = 0, {}
        for output in self.entries[self._version : version]:
            self._latest[output.attempt.task] = output
        self._version = version


class Inputs:
    def __init__(self) -> None:
        self._logs: defaultdict[int, _Log] = defaultdict(_Log)

    def extend(self, stage: int, entries: Iterable[MapOutput]) -> None:
        self._logs[stage].entries.extend(entries)

    def select(self, reads: Sequence[InputRange]) -> tuple[tuple[MapOutput, ...], ...]:
        return tuple(self._logs[read.stage].select(read) for read in reads)
