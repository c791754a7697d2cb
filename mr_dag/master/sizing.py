"""Choose a stage's layout from the sizes that its maps have reported.

The choice depends on those sizes and on the number of slots that the job was planned for. It never
depends on the workers that are there now, so a fault does not change a job's parts.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise
from math import ceil
from statistics import fmean

from mr_dag.protocol.layouts import LEFT, RIGHT, Adaptation, Group, Layout
from mr_dag.protocol.reports import Success

#: A partition is skewed if it alone is so many times a task's fair share.
_SKEWED = 1.25
#: Beside a skewed partition, work is cut into so many tasks a slot, for the slots to end together.
_WAVES = 4
#: A join's right side is small if its copies for all the tasks come to this share of the left.
_SMALL_TABLE = 0.25
#: A task may hold so much of ``Adaptation.task_bytes`` in memory, as a table.
_TABLE_SHARE = 0.25


def outliers(report: Success, partitions: int) -> tuple[tuple[int, int], ...]:
    """Those of a map's largest partitions that are worth remembering."""
    least = 1.25 * report.output_bytes / partitions
    return tuple(entry for entry in report.heavy if entry[1] > least)


class Sizes:
    """The bytes of one side of a shuffle, by map and by partition.

    A map reports only its largest partitions, so that a report's size does not grow with their
    number. The rest of its output is taken to be spread evenly over the others.
    """

    def __init__(self, reports: Sequence[Success], partitions: int) -> None:
        self._reports = reports
        self._partitions = partitions
        self.by_map = [report.output_bytes for report in reports]
        self.total = sum(self.by_map)
        self.by_partition = [sum(map(self._usual, reports))] * partitions
        for report in reports:
            for partition, size in report.heavy:
                self.by_partition[partition] += size - self._usual(report)

    def of_partition(self, partition: int) -> list[float]:
        """Its bytes in each map."""
        return [dict(each.heavy).get(partition, self._usual(each)) for each in self._reports]

    def _usual(self, report: Success) -> float:
        rest = report.output_bytes - sum(size for _, size in report.heavy)
        return rest / max(1, self._partitions - len(report.heavy))


def tasks_for(size: float, task_bytes: int, slots: int, least: int) -> int:
    """One for each ``task_bytes``, in whole waves, and at least ``least``."""
    wanted = ceil(size / task_bytes)
    return ceil(wanted / slots) * slots if wanted > slots else max(wanted, least)


def even(partitions: int, tasks: int) -> Layout:
    edges = (partitions * task // tasks for task in range(tasks + 1))
    return tuple(Group(stop - start) for start, stop in pairwise(edges))


def coalesce_maps(map_bytes: Sequence[int], task_count: int) -> Layout:
    """Give each of ``task_count`` tasks one or more consecutive maps, of similar total size."""
    midpoints = [end - size / 2 for end, size in zip(accumulate(map_bytes), map_bytes, strict=True)]
    total_bytes, edges = sum(map_bytes), [0]
    for task in range(1, task_count):
        max_edge = len(map_bytes) - (task_count - task)
        edges.append(
            bisect_left(midpoints, total_bytes * task / task_count, edges[-1] + 1, max_edge)
        )
    return (Group(1, tuple(stop - start for start, stop in pairwise([*edges, len(map_bytes)]))),)


def choose(sides: Sequence[Sizes], planned: int, slots: int, bounds: Adaptation) -> Layout:
    sizes = list(map(sum, zip(*(side.by_partition for side in sides), strict=True)))
    total = sum(side.total for side in sides)
    busy = max(bounds.least_tasks, min(slots, total // bounds.least_bytes))
    count = min(tasks_for(total, bounds.task_bytes, slots, busy), len(sizes))
    if planned >= min(count, slots) and planned / 2 < count and count < 2 * planned:
        count = planned  # So that a job has the same parts each day, though its input varies.
    if LEFT in bounds.splittable and _is_small_table(sides[LEFT], sides[RIGHT], count, bounds):
        return (Group(len(sizes), (1,) * len(sides[LEFT].by_map), small=True),)
    limit = _SKEWED * max(total / count, _WAVES * bounds.least_bytes)
    if max(sizes) <= limit:
        layout = even(len(sizes), count)
        looks_up = LEFT in bounds.splittable and _has_small_shares(sides, layout, bounds)
        return tuple(Group(group.partitions, small=looks_up) for group in layout)
    grain = min(total / count, max(total / slots / _WAVES, bounds.least_bytes))
    groups: list[Group] = []
    for skewed, run in groupby(range(len(sizes)), lambda partition: sizes[partition] > limit):
        if not skewed:
            groups += map(Group, _cut([sizes[partition] for partition in run], grain))
        else:
            groups += (_split(sides, partition, grain, bounds) for partition in run)
    return tuple(groups)


def _is_small_table(left: Sizes, right: Sizes, count: int, bounds: Adaptation) -> bool:
    """One task for each left map would be as even as a shuffle, and move far fewer bytes."""
    return (
        right.total <= _TABLE_SHARE * bounds.task_bytes
        and right.total * len(left.by_map) <= _SMALL_TABLE * left.total
        and fmean(left.by_map or [0]) >= _WAVES * bounds.least_bytes
        and max(left.by_map) <= _SKEWED * left.total / count
    )


def _has_small_shares(sides: Sequence[Sizes], layout: Layout, bounds: Adaptation) -> bool:
    """Each task can hold its share of a join's right side, and so spare a longer sort of both."""
    left, right = sides
    edges = pairwise(accumulate((group.partitions for group in layout), initial=0))
    largest = max(sum(right.by_partition[start:stop]) for start, stop in edges)
    least_left = max(right.total, _WAVES * bounds.least_bytes * len(layout))
    return largest <= _TABLE_SHARE * bounds.task_bytes and left.total >= least_left


def _split(sides: Sequence[Sizes], partition: int, grain: float, bounds: Adaptation) -> Group:
    """The group of a skewed partition. In a join, the side that has more of it may be split."""
    sizes = [side.by_partition[partition] for side in sides]
    side, copied = sizes.index(max(sizes)), min(sizes)
    small = copied <= _TABLE_SHARE * bounds.task_bytes
    # A copied right side can be merged from disk, but a left one must be held in memory.
    fits = copied <= bounds.task_bytes if side == LEFT else small
    if side not in bounds.splittable or not fits:
        return Group(1)
    # No task is to spend longer on its copy of one side than on its own share of the other.
    maps = _cut(sides[side].of_partition(partition), max(grain, copied))
    return Group(1, maps, side, small) if len(maps) > 1 else Group(1)


def _cut(sizes: Sequence[float], grain: float) -> tuple[int, ...]:
    """The lengths of runs of neighbours that each come to about ``grain``."""
    total = sum(sizes)
    runs, before = ceil(total / grain), 0.0
    lengths = Counter[int]()
    for size in sizes:
        lengths[min(int((before + size / 2) * runs / (total or 1)), runs - 1)] += 1
        before += size
    return tuple(lengths.values())
