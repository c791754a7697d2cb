"""The stages of each operation of a dataset. A job imports only the operators that it has."""

from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import structs

from mr_dag import nodes
from mr_dag.nodes import Node, Reducer, name_of
from mr_dag.operators.aggregate import AggregateOutput, FoldInput, FoldOutput
from mr_dag.operators.map_reduce import GroupsInput, PairsOutput
from mr_dag.plan.partitioning import Partitioning
from mr_dag.plan.stages import Plan, StageBuilder
from mr_dag.protocol.specs import Dependency
from mr_dag.task.program import NoInput, StageOutput, Step

if TYPE_CHECKING:
    from mr_dag.operators.merge_join import JoinOutput

_SAMPLES_A_PARTITION = 400


def stages_of(plan: Plan, node: Node, parents: list[StageBuilder]) -> StageBuilder:
    """Add the stages that an operation ends, and give the one that has its records."""
    match node:
        case nodes.MapReduce():
            return _map_reduce(plan, node, *parents)
        case nodes.Aggregate():
            last = _aggregate(plan, node, *parents)
        case nodes.Sort():
            last = _sort(plan, node, *parents)
        case nodes.Distinct():
            last = _distinct(plan, node, *parents)
        case nodes.CoGroup():
            last = _cogroup(plan, node, *parents)
        case nodes.Permute():
            last = _permute(plan, node, *parents)
        case nodes.Limit():
            from mr_dag.operators.numbering import LimitInput

            last = replace(_numbered(plan, parents[0], node.n), input=LimitInput(node.n))
        case nodes.Sample() if node.key is None:
            from mr_dag.operators.sampling import SampleInput

            last = replace(_numbered(plan, parents[0]), input=SampleInput(node.share))
        case nodes.Sample() if node.key is not None:
            from mr_dag.operators.sampling import SampleByKey

            plan.keyed_samples += 1
            step = Step("columns", SampleByKey(node.key, node.share, plan.keyed_samples))
            return parents[0].then(node.describe(), step)
        case _:
            raise NotImplementedError(f"no stages are defined for {node.describe()}")
    return last.then(node.describe())


def aggregate_output(node: nodes.Aggregate, partitions: int) -> AggregateOutput:
    inputs = tuple(column for _, column, _ in node.outputs)
    return AggregateOutput(partitions, node.by, inputs, tuple(r for _, _, r in node.outputs))


def _map_reduce(plan: Plan, node: nodes.MapReduce, parent: StageBuilder) -> StageBuilder:
    by = plan.partitioning(node.partitions, parent)
    by = by.fixed() if node.partitioner else by
    count = by.partitions
    maps = parent.then(f"map {name_of(node.mapper)}", Step("mapper", node.mapper))
    label = f"reduce {name_of(node.reducer)}"
    output: StageOutput
    if isinstance(node.reducer, Reducer):
        output = FoldOutput(count, node.reducer, node.partitioner)
        return plan.shuffled(FoldInput((node.reducer,)), by, (maps, output)).then(label)
    # A combiner would see values out of their order, so with order_by it runs zero times.
    combiner = None if node.order_by else node.combiner
    if isinstance(combiner, Reducer):
        output = FoldOutput(count, combiner, node.partitioner, combiner=True)
    else:
        output = PairsOutput(count, node.partitioner, combiner, node.order_by)
    reduces = plan.shuffled(GroupsInput(combiner is not None), by, (maps, output))
    return reduces.then(label, Step("reducer", node.reducer))


def _aggregate(plan: Plan, node: nodes.Aggregate, parent: StageBuilder) -> StageBuilder:
    by = plan.partitioning(node.partitions if node.by else 1, parent)
    output = aggregate_output(node, by.partitions)
    input = FoldInput(output.reducers, output.inputs, node.by, tuple(o[0] for o in node.outputs))
    return plan.shuffled(input, by, (parent.then("combine"), output))


def _sort(plan: Plan, node: nodes.Sort, parent: StageBuilder) -> StageBuilder:
    from mr_dag.operators.sort import BoundsOutput, KeyedOutput, RangeOutput, SortedInput

    by = plan.partitioning(node.partitions, parent)
    input = SortedInput(node.reverse)
    # One partition needs no sample, but a cache may give this output to a run that has more.
    keyed = KeyedOutput(node.key, max(16, _SAMPLES_A_PARTITION * by.tasks // parent.tasks))
    if by.tasks == 1:
        return plan.shuffled(input, by.fixed(), (parent, keyed))
    bounds = BoundsOutput(by.partitions, node.reverse)
    ranges = plan.summarized(parent.then("sample"), keyed, "choose ranges", bounds)
    output = RangeOutput(by.partitions, node.reverse)
    return plan.shuffled(input, by, (ranges.then("partition by range"), output))


def _distinct(plan: Plan, node: nodes.Distinct, parent: StageBuilder) -> StageBuilder:
    from mr_dag.operators.distinct import DistinctInput, DistinctOutput

    by = plan.partitioning(node.partitions, parent)
    maps = parent.then("drop duplicates"), DistinctOutput(by.partitions, node.key)
    return plan.shuffled(DistinctInput(whole=node.key is None), by, maps)


def _numbered(plan: Plan, parent: StageBuilder, limit: int | None = None) -> StageBuilder:
    from mr_dag.operators.numbering import CountedOutput, OffsetsOutput

    return plan.summarized(parent.then("count"), CountedOutput(limit), "number", OffsetsOutput())


def _permute(plan: Plan, node: nodes.Permute, parent: StageBuilder) -> StageBuilder:
    from mr_dag.operators.sampling import PermutedOutput
    from mr_dag.operators.sort import SortedInput

    by = plan.partitioning(node.partitions, parent).fixed()
    maps = _numbered(plan, parent).then("permute"), PermutedOutput(by.tasks, node.seed)
    return plan.shuffled(SortedInput(reverse=False), by, maps)


def _keyed_sides(plan: Plan, node: nodes.CoGroup, by: Partitioning | None) -> list[JoinOutput]:
    from mr_dag.operators.merge_join import SIDES, JoinOutput, KeyKindsCheck

    number, count = len(plan.checks), by.partitions if by else None
    plan.checks.append(KeyKindsCheck(number))
    keys = {"left": node.left_on, "right": node.right_on}
    return [JoinOutput(number, side, keys[side], count, outer=True) for side in SIDES]


def _cogroup(
    plan: Plan, node: nodes.CoGroup, left: StageBuilder, right: StageBuilder
) -> StageBuilder:
    from mr_dag.operators.cogroup import CoGroupInput

    by = plan.partitioning(node.partitions, left, right)
    sides = zip((left.then("key"), right.then("key")), _keyed_sides(plan, node, by), strict=True)
    return plan.shuffled(CoGroupInput(), by, *sides)


def join_stages(
    plan: Plan,
    node: nodes.Join,
    parents: list[StageBuilder],
    unread: list[tuple[str, ...]],
    declared_names: list[tuple[str, ...]],
) -> StageBuilder:
    """As ``stages_of``, with two tuples of column names for each side.

    ``unread`` has the key columns that no later step reads, and ``declared_names`` the columns that
    the side has even without any row.
    """
    from mr_dag.operators.broadcast_join import BroadcastJoinInput, MatchesOutput
    from mr_dag.operators.merged_rows import Merge
    from mr_dag.operators.split_join import SPLITTABLE, SplitJoinInput

    left, right = parents
    by = None if node.broadcast else plan.partitioning(node.partitions, left, right)
    keeps_left, keeps_right = node.how in ("left", "outer", "anti"), node.how in ("right", "outer")
    lefts, rights = _keyed_sides(plan, node, by)
    lefts = replace(lefts, outer=keeps_left, sends_names=node.merge and keeps_right)
    rights = replace(rights, outer=keeps_right, sends_names=node.merge and keeps_left)
    lefts = replace(lefts, unread=unread[0])
    rights = replace(rights, unread=unread[1], keys_only=node.how in nodes.FILTERING)
    sides = (left.then("key"), lefts), (right.then("key"), rights)
    merge = None
    if node.merge:
        left_names, right_names = declared_names
        merge = Merge.of(node, left_names if keeps_right else (), right_names if keeps_left else ())
    if by:
        if by.adaptation:
            adaptation = structs.replace(by.adaptation, splittable=SPLITTABLE[node.how])
            by = by._replace(adaptation=adaptation)
        return plan.shuffled(SplitJoinInput(node.how, merge), by, *sides).then(node.describe())
    needs = [
        Dependency(plan.close(*sides[0]), "narrow"),
        Dependency(plan.close(*sides[1]), "broadcast"),
    ]
    if keeps_right:
        matching = left.beside(NoInput(), *needs).then("find matches")
        needs.append(Dependency(plan.close(matching, MatchesOutput()), "broadcast"))
    input = BroadcastJoinInput(node.how, merge, last_task=left.tasks - 1)
    return left.beside(input, *needs).then(node.describe())
