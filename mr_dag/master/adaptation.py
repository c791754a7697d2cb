"""Give a stage its tasks once its input is complete, and say what was chosen.

A stage is laid out once. Every layout gives the right records for any input, so it stands if a map
runs again with other output. It is in the checkpoint, so it stands in a resumed job too.
"""

import zlib
from collections import Counter, defaultdict

from msgspec.structs import replace

from mr_dag.master import attempts, locality, sizing
from mr_dag.master.branches import shares_of
from mr_dag.master.cluster_state import ClusterState
from mr_dag.master.state import JobState, StageState
from mr_dag.protocol import layouts
from mr_dag.protocol.counters import JOIN_MATCHED
from mr_dag.protocol.layouts import LEFT, Layout
from mr_dag.protocol.reports import Failure, Success


def kept_sizes(stage: StageState, report: Success) -> tuple[tuple[int, int], ...]:
    """What must be remembered of a map's ``heavy``, for the layout of its reader."""
    for need in stage.readers:
        if need.branch.stage.spec.adaptation:
            return sizing.outliers(report, need.partitions)
    return ()


def adapt(cluster: ClusterState, stage: StageState) -> None:
    """Choose the tasks of a stage that has become runnable, if they are still open to choice."""
    bounds, job = stage.spec.adaptation, stage.job
    if stage.layout is not None or not (bounds or _is_coalescing(stage)):
        return
    sides = [
        sizing.Sizes([task.result for task in need.source.tasks if task.result], need.partitions)
        for need in stage.needs
    ]
    if bounds:
        layout = sizing.choose(sides, stage.spec.tasks, max(job.spec.slots, 1), bounds)
    else:
        layout = sizing.coalesce_maps(sides[0].by_map, stage.spec.tasks)
    job.unsaved = True
    if not (changed := lay_out(stage, layout)):
        return
    locality.attract_again(cluster, stage.branches[0])
    shares = stage.branches[0].shares

    def size(index: int) -> float:
        (first, stop), maps, group = shares[index]
        whole = sum(sum(side.by_partition[first:stop]) for side in sides)
        return whole * (maps[1] - maps[0]) / len(sides[group.side].by_map) if maps else whole

    # The queue is last in, first out. The largest go first, or they would run alone at the end.
    order = sorted(range(len(shares)), key=lambda index: (int(size(index)).bit_length(), -index))
    for each in changed:
        for index in order:
            attempts.requeue(cluster, each.tasks[index])


def lay_out(stage: StageState, layout: Layout) -> list[StageState]:
    """Gives the stages that have new tasks, which are not yet queued."""
    stage.layout = layout
    if layout == planned(stage):
        return []
    shares = stage.branches[0].shares = shares_of(layout)
    if _is_coalescing(stage):  # It keeps its number of tasks, so a union may read it.
        stage.resize(len(shares))
        return [stage]
    # A stage that reads task by task needs as many tasks.
    changed = [stage]
    for each in changed:
        each.resize(len(shares))
        narrow = (need.branch.stage for need in each.readers if need.kind == "narrow")
        changed += (reader for reader in narrow if reader not in changed)
    return changed


def _is_coalescing(stage: StageState) -> bool:
    return any(need.kind == "coalesce" for need in stage.needs)


def planned(stage: StageState) -> Layout:
    return sizing.even(stage.needs[0].partitions, stage.spec.tasks)


def with_layouts(job: JobState, failure: Failure, last: int) -> Failure:
    """Add to a record's id what a replay needs to give each task up to stage ``last`` its input."""
    stages = job.stages[: last + 1] if failure.record else []
    changed = {s.index: s.layout for s in stages if s.layout and s.branches[0].shares}
    if not changed:
        return failure
    return replace(failure, record=f"{failure.record}@{layouts.to_text(changed)}")


def matched_copies(stage: StageState) -> Counter[str]:
    """The counters of the records that several tasks of a join read, and that found a partner."""
    shares = stage.branches[0].shares
    if not shares or len(stage.counted) < len(shares):
        return Counter()
    if stage.matched_copies is None:
        bits = defaultdict[tuple[str, tuple[int, int]], int](int)
        for task, share in zip(stage.tasks, shares, strict=True):
            if task.result and task.result.matched:
                own = zlib.decompress(task.result.matched)
                name = JOIN_MATCHED["right" if share.group.side == LEFT else "left"]
                bits[name, share.partitions] |= int.from_bytes(own, "little")
        stage.matched_copies = Counter()
        for (name, _), matched in bits.items():
            stage.matched_copies[name] += matched.bit_count()
    return stage.matched_copies


def described(stage: StageState) -> tuple[str, ...]:
    if not stage.layout or not stage.branches[0].shares:
        return ()
    tasks, before = len(stage.tasks), stage.spec.tasks
    if _is_coalescing(stage):
        return (f"The output of {len(stage.needs[0].source.tasks):,} tasks is coalesced by size.",)
    split = [group for group in stage.layout if group.maps]
    if split and len(stage.layout) == 1:
        return (f"The right side is small, so each of {tasks:,} tasks joins it with one left map.",)
    plural = "" if tasks == 1 else "s"
    lines = [f"The size of its input calls for {tasks:,} task{plural}; {before:,} planned."]
    looks_up = not split and stage.layout[0].small
    if tasks == before:
        lines = [] if looks_up else ["Its partitions are grouped by size, since some are skewed."]
    if looks_up:
        lines.append("Each task holds its share of the right side, so nothing is sorted.")
    if split:
        which = "A skewed partition is" if len(split) == 1 else f"{len(split):,} skewed ones are"
        among = sum(bool(share.group.maps) for share in stage.branches[0].shares)
        sides = " or ".join(sorted({("left", "right")[group.side] for group in split}))
        lines.append(f"{which} split among {among:,} tasks, by {sides} maps.")
    return tuple(lines)
