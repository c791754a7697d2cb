"""Plan a shuffle before its size is known, so that the master can fit its tasks to the data."""

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from mr_dag.master.sizing import tasks_for
from mr_dag.protocol.layouts import Adaptation
from mr_dag.task.program import Stage, UnionStage

if TYPE_CHECKING:
    from mr_dag.plan.stages import Plan

#: See ``Adaptation``.
TASK_BYTES, LEAST_BYTES = 64_000_000, 250_000
#: However small a shuffle proves, it keeps as many of its planned tasks as this.
SPREAD = 16
MOST_DEFAULT_PARTITIONS = 10_000
#: The maps write so many partitions for each planned task or slot, and at least the second number.
_FINER, _LEAST_PARTITIONS = 4, 32
#: Each partition of each map has a cost. Past so many, each must stand for so many bytes of input.
_FREE_PIECES, _PIECE_BYTES = 8192, 64_000


class Partitioning(NamedTuple):
    #: The planned number of reduce tasks.
    tasks: int
    #: How many partitions each of them reads.
    width: int = 1
    #: ``None`` if the number of tasks is final.
    adaptation: Adaptation | None = None

    @property
    def partitions(self) -> int:
        return self.tasks * self.width

    def fixed(self) -> Partitioning:
        return Partitioning(self.tasks)


def estimated(size: int, maps: int, slots: int) -> Partitioning:
    """For a shuffle of ``size`` bytes of source input, whose largest side has ``maps`` tasks."""
    maps = max(maps, 1)
    tasks = min(tasks_for(size, TASK_BYTES, slots, min(slots, maps)), MOST_DEFAULT_PARTITIONS)
    affordable = max(_FREE_PIECES, size // _PIECE_BYTES) // maps
    wanted = max(_LEAST_PARTITIONS, _FINER * max(tasks, slots))
    partitions = min(wanted, affordable, MOST_DEFAULT_PARTITIONS)
    width = max(partitions // tasks, ceil(slots / tasks))
    return Partitioning(
        tasks, width, Adaptation(min(tasks, slots, SPREAD), LEAST_BYTES, TASK_BYTES)
    )


def adaptations(plan: Plan) -> Sequence[Adaptation | None]:
    """The bounds of each stage's layout, or ``None`` where its planned tasks are final."""
    fixed = _add_upstream_stages(plan, {n for n, s in enumerate(plan.stages) if _counts_tasks(s)})
    observers = {n for n, stage in enumerate(plan.stages) if _has_map_partitions(stage)}
    # Code that sees a task's records as a whole must find all of a key's pairs in one task.
    unsplittable = _add_upstream_stages(plan, observers | plan.retained_stages)
    bounds = [None if n in fixed else builder.adaptation for n, builder in enumerate(plan.builders)]
    return [
        structs.replace(adaptation, splittable=())
        if adaptation and n in unsplittable
        else adaptation
        for n, adaptation in enumerate(bounds)
    ]


def _add_upstream_stages(plan: Plan, stages: set[int]) -> set[int]:
    """Add to ``stages`` every stage whose task boundaries they inherit, and return the set."""
    for number in reversed(range(len(plan.stages))):
        if number in stages:
            needs = plan.builders[number].needs
            stages.update(need.stage for need in needs if need.kind in ("narrow", "coalesce"))
    return stages


def _has_map_partitions(stage: Stage | UnionStage) -> bool:
    return any(step.role == "map_partitions" for branch in stage.branches for step in branch.steps)


def _counts_tasks(stage: Stage | UnionStage) -> bool:
    """Its code, or the numbering of its splits, has the planned number of tasks in it."""
    return (
        isinstance(stage, UnionStage) or stage.input.counts_tasks() or stage.output.counts_tasks()
    )
