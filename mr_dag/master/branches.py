"""The branches of a stage, and which map output each of their tasks reads.

A task reads a range of partitions from a range of maps. ``Need`` alone chooses these ranges: the
task is told them in its ``Launch``, and lineage and locality ask here.
"""

from bisect import bisect_left, bisect_right
from collections import deque
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

from mr_dag.protocol.events import InputRange
from mr_dag.protocol.layouts import RIGHT, Group, Layout
from mr_dag.protocol.specs import DependencyKind, Phase

if TYPE_CHECKING:
    from mr_dag.master.state import StageState, TaskState

#: By how many recent winners the pace of a task is judged.
TIMINGS_KEPT = 101


class Share(NamedTuple):
    """What one task reads of a shuffle. Each range is (first, one past the last)."""

    partitions: tuple[int, int]
    #: The maps of the side of a join that its group splits, if it does not read them all.
    maps: tuple[int, int] | None
    group: Group


def shares_of(layout: Layout) -> list[Share]:
    edges = pairwise(accumulate((group.partitions for group in layout), initial=0))
    shares: list[Share] = []
    for group, partitions in zip(layout, edges, strict=True):
        ranges = pairwise(accumulate(group.maps, initial=0))
        shares += (Share(partitions, maps, group) for maps in ranges)
        if not group.maps or group.side == RIGHT:
            shares.append(Share(partitions, None, group))
    return shares


@dataclass(slots=True, eq=False)
class BranchState:
    """The tasks of a stage that run the same code. Only a union's stage has more than one."""

    stage: StageState
    index: int
    phase: Phase
    #: The indices of its tasks in the stage.
    span: range
    needs: list[Need] = field(default_factory=list)
    #: One for each task, if the master has replaced the planned tasks. See ``adaptation``.
    shares: list[Share] = field(default_factory=list)
    completed: int = 0
    #: The bytes of its shuffled input on each host and in all, and the host that has most.
    input_at: dict[str, int] = field(default_factory=dict)
    input_bytes: int = 0
    main_host: str = ""
    #: The (seconds, bytes) of recent winners.
    timings: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=TIMINGS_KEPT))

    @property
    def tasks(self) -> list[TaskState]:
        return self.stage.tasks[self.span.start : self.span.stop]

    @property
    def complete(self) -> bool:
        return self.completed == len(self.span)


@dataclass(frozen=True, slots=True, eq=False)
class Need:
    """A branch's dependency on the output of an earlier stage."""

    source: StageState
    branch: BranchState
    kind: DependencyKind
    #: How many partitions each planned task of a shuffle reads, and how many there are.
    width: int
    partitions: int

    @property
    def pending(self) -> bool:
        """Some task has yet to read the output."""
        return self.branch.stage.wanted and not self.branch.complete

    def range_for(self, task: TaskState) -> InputRange:
        source, place = self.source, task.index - self.branch.span.start
        maps = (place, place + 1) if self.kind == "narrow" else (0, len(source.tasks))
        partitions, copied, small = (0, 1), False, False
        if self.branch.shares:
            partitions, own_maps, group = self.branch.shares[place]
            if self is not self.branch.needs[group.side]:
                copied, small = bool(group.maps), group.small
            elif own_maps:
                maps = own_maps
            else:
                copied = bool(group.maps)
        elif self.kind == "shuffle":
            partitions = place * self.width, (place + 1) * self.width
        return InputRange(source.index, len(source.outputs), maps, partitions, copied, small)

    def readers_of_maps(self, maps: range) -> range:
        """The indices of the tasks that may read any of these maps."""
        span = self.branch.span
        return span[maps.start : maps.stop] if self.kind == "narrow" else span

    def readers_of_partition(self, partition: int) -> range:
        """The indices of the tasks that read a partition of a shuffle."""
        if shares := self.branch.shares:
            first = bisect_right(shares, partition, key=lambda share: share.partitions[1])
            stop = bisect_left(shares, partition + 1, key=lambda share: share.partitions[0])
            return range(first, stop)
        return self.branch.span[partition // self.width :][:1]
