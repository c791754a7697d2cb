"""Describe a plan in words."""

from collections.abc import Iterator, Mapping

from mr_dag.plan.partitioning import adaptations
from mr_dag.plan.stages import Plan, StageBuilder
from mr_dag.protocol.layouts import LEFT
from mr_dag.status.text import size

_BRANCHES_SHOWN = 10


def stage_name(builder: StageBuilder) -> str:
    return " > ".join(builder.labels)


def explain(plan: Plan, reuse: Mapping[int, str] | None = None) -> str:
    """``reuse`` says, by stage, what a cache will spare."""
    lines = [f"Planned for {_counted(plan.slots, 'slot')}."]
    adaptive = adaptations(plan)
    for number, builder in enumerate(plan.builders):
        letter = "M" if builder.phase == "map" else "R"
        lines.append(
            f"Stage {number}, {builder.phase}, {letter} = {builder.tasks:,}: {stage_name(builder)}"
        )
        if not builder.branches:
            lines += [f"  {line}" for line in _input(builder)]
        for branch in builder.branches[:_BRANCHES_SHOWN]:
            steps = stage_name(branch) or "kept records"
            lines.append(f"  branch of {_counted(branch.tasks, 'task')}: {steps}")
            lines += [f"    {line}" for line in _input(branch)]
        if more := builder.branches[_BRANCHES_SHOWN:]:
            lines.append(f"  and {len(more):,} more")
        if bounds := adaptive[number]:
            small = "; a small right side is not shuffled" * (LEFT in bounds.splittable)
            hot = "; a hot key is split" * bool(bounds.splittable)
            lines.append(f"  adapts: R follows the measured input{small}{hot}")
        if reuse and number in reuse:
            lines.append(f"  cache: {reuse[number]}")
    return "\n".join(lines)


def _input(builder: StageBuilder) -> Iterator[str]:
    if builder.splits:
        hosts = {host for split in builder.splits for host in split.hosts}
        placed = sum(bool(split.hosts) for split in builder.splits)
        yield f"input: {size(builder.size)} in {_counted(builder.tasks, 'split')}"
        yield (
            f"locality: {_counted(placed, 'split')} on {_counted(len(hosts), 'host')}"
            if placed
            else "locality: any host"
        )
    if builder.fields:
        yield f"fields: {builder.fields}"
    for need in builder.needs:
        yield f"input: stage {need.stage}, {_HOW[need.kind]}"


_HOW = {
    "shuffle": "shuffled",
    "broadcast": "whole to each task",
    "narrow": "task by task",
    "coalesce": "consecutive tasks merged by size",
}


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
