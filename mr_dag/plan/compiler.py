"""Turn a dataset's steps into stages: list its input, and cut it at each shuffle."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa
import xxhash

from mr_dag import nodes
from mr_dag.errors import UserCodeError
from mr_dag.input.base import Reader
from mr_dag.nodes import Node, RowProperties
from mr_dag.operators.fan_out import FanOutOutput, ForkInput
from mr_dag.operators.materialize import MaterializeOutput
from mr_dag.operators.source_sink import SinkOutput, SourceInput
from mr_dag.output.formats.base import SourceColumns
from mr_dag.plan.fields import Demand, demands, select_join_columns, unread_keys
from mr_dag.plan.operations import aggregate_output, join_stages, stages_of
from mr_dag.plan.partitioning import TASK_BYTES
from mr_dag.plan.row_properties import derive_properties, get_independent_share
from mr_dag.plan.sharing import Sharing
from mr_dag.plan.source_columns import columns_after
from mr_dag.plan.stages import Plan, StageBuilder
from mr_dag.protocol.planning import ClusterInfo, Split, WorkerLocalFile
from mr_dag.protocol.specs import Dependency
from mr_dag.shipping.identity import digest_of
from mr_dag.task.program import StageOutput, Step

if TYPE_CHECKING:
    from mr_dag.operators.file_sizes import FileSizing


class Target(NamedTuple):
    """A dataset, and what is to become of its records."""

    node: Node
    output: StageOutput
    #: Describes the output.
    label: str
    sizing: FileSizing | None = None
    #: A cache can stand in for the output, as it can for a folder and not for a database.
    cacheable: bool = True
    #: Later jobs read the output, with a task for each of its parts.
    is_persisted: bool = False


def compile_plan(
    targets: Sequence[Target], cluster: ClusterInfo, slots: int, cached: bool = False
) -> Plan:
    """``slots`` is the size of the cluster to plan for, and ``cached`` says that it has a cache."""
    plan = Plan(slots)
    sized = _Sized(
        slots, cluster.list_worker_files, cluster.hosts_without, cluster.file_versions, cluster.hold
    )
    ends = [target.node for target in targets]
    order = nodes.in_order(*ends)
    sharing = Sharing(ends)
    demand = demands((target.node, target.label) for target in targets)
    builders: dict[Node, StageBuilder] = {}
    columns: dict[Node, SourceColumns | None] = {}
    properties: dict[Node, RowProperties] = {}
    #: The inputs of each union that only another union reads. The outermost makes the stage.
    union_inputs: dict[Node, list[StageBuilder]] = {}
    for index, node in enumerate(order):
        builder = None
        if isinstance(node, nodes.Union):
            inputs = _gather_union_inputs(node, builders, union_inputs)
            if isinstance(sharing.only_reader(node), nodes.Union):
                union_inputs[node] = inputs
            else:
                builder = StageBuilder.union(f"union of {len(inputs)}", inputs)
        elif node in sharing.forked:
            builder = sharing.after_fork(plan, node)
        elif isinstance(node, nodes.Read):
            builder = _read(plan, node, sharing.next_steps[node], demand[node], sized, cached)
        elif isinstance(node, nodes.Apply):
            step = _step(node, index, columns[node.parents[0]])
            builder = builders[node.parents[0]].then(node.describe(), step)
        else:
            builder = _plan_operation(plan, node, builders, properties, demand[node])
        splits = builder.splits if builder else ()
        columns[node] = columns_after(node, columns, splits)
        properties[node] = derive_properties(node, properties, splits)
        if builder is None:
            continue
        if isinstance(node, nodes.Persisted):
            # On a cluster, the master fills in the stage that keeps a persisted dataset.
            builder = plan.materialize(builder)
        elif sharing.is_shared(node):
            builder = sharing.share(plan, node, plan.limit_tasks(builder))
        builders[node] = plan.limit_depth(builder)
    for last, output, label, sizing, cacheable, is_persisted in targets:
        plan.columns, plan.properties = columns[last], properties[last]
        if isinstance(output, SinkOutput):
            output = replace(output, source=columns[last])
        builder = builders[last]
        if is_persisted and not isinstance(last, nodes.Persisted):
            builder = plan.limit_tasks(builder)
        if cached and (sizing or not cacheable):
            kept = plan.close(builder.then("keep"), FanOutOutput(((),)))
            builder = builder.beside(ForkInput(0), Dependency(kept, "narrow"))
        if sizing:
            from mr_dag.plan.sized_files import sized_files

            builder, output = sized_files(plan, builder, output, sizing, columns[last])
        plan.results.append(plan.close(builder.then(label), output))
        if is_persisted or isinstance(output, MaterializeOutput):
            plan.retained_stages.add(plan.results[-1])
    return plan


def _gather_union_inputs(
    node: nodes.Union,
    builders: Mapping[Node, StageBuilder],
    union_inputs: dict[Node, list[StageBuilder]],
) -> list[StageBuilder]:
    """Extend the first parent's list in place, so that a loop of unions takes linear time."""
    inputs, *others = (
        union_inputs.pop(parent, []) or [builders[parent]] for parent in node.parents
    )
    inputs.extend(builder for other in others for builder in other)
    return inputs


def _plan_operation(
    plan: Plan,
    node: Node,
    builders: Mapping[Node, StageBuilder],
    properties: Mapping[Node, RowProperties],
    demand: Demand,
) -> StageBuilder:
    parents = [builders[parent] for parent in node.parents]
    if isinstance(node, nodes.Join):
        declared_names = [properties[parent].column_names for parent in node.parents]
        selected_names = select_join_columns(node, demand, declared_names)
        return join_stages(plan, node, parents, unread_keys(node, demand), selected_names)
    if isinstance(node, nodes.Sample):
        node = replace(node, share=get_independent_share(node, properties[node.parents[0]]))
    return stages_of(plan, node, parents)


class _Sized(NamedTuple):
    """A cluster with a given number of slots."""

    slots: int
    list_worker_files: Callable[..., list[WorkerLocalFile]]
    hosts_without: Callable[..., list[str]]
    file_versions: Callable[..., list[list[str]]]
    hold: Callable[..., list[Split]]


def _read(
    plan: Plan,
    node: nodes.Read,
    user: Node | None,
    demand: Demand,
    cluster: ClusterInfo,
    cached: bool,
) -> StageBuilder:
    reader = node.reader.stable() if cached else node.reader
    if isinstance(user, nodes.Aggregate):
        # A null column that is filled in for a dotted name would hide the nested field.
        names = aggregate_output(user, 1).columns
        reader = reader.expecting([name for name in names if "." not in name])
    splits = tuple(reader.plan(cluster))
    if cached:
        splits = tuple(replace(split, identity=_identity(reader, split)) for split in splits)
    surplus = round(sum(1 - split.share for split in splits))
    plan.files += reader.files(splits)
    version = ascii((plan.input_digest, reader.get_version(splits)))
    plan.input_digest = xxhash.xxh32_hexdigest(version.encode())
    size = sum(split.size for split in splits)
    origin_tasks = len(splits)
    if isinstance(node, nodes.Persisted):  # Unions in earlier jobs may have multiplied its parts.
        origin_tasks = min(origin_tasks, max(node.origin_tasks, ceil(size / TASK_BYTES)))
    plan.source_bytes += size
    plan.source_tasks += origin_tasks
    plan.max_origin_tasks = max(plan.max_origin_tasks, origin_tasks)
    selects = reader.only(()) is not reader
    input = SourceInput(reader.shipped(), demand.selection() if selects else None)
    fields = demand.describe() if selects else ""
    return StageBuilder(
        "map", input, len(splits), size, splits=splits, fields=fields, surplus=surplus
    ).then(node.describe())


def _identity(reader: Reader, split: Split) -> str:
    with suppress(UserCodeError):  # The items of a local job may be anything.
        if (data := reader.identity(split)) is not None:
            return digest_of(data)
    return ""


def _step(node: nodes.Apply, number: int, source: SourceColumns | None) -> Step:
    source_type = pa.struct(source.schema) if node.kind == "map_batches" and source else None
    calls = node.calls._replace(step=number) if node.calls.rate else node.calls
    return Step(node.kind, node.function, source_type, calls)
