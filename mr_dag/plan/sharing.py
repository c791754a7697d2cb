"""Plan a dataset that several steps read: it is computed once, with their first steps."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from mr_dag import nodes
from mr_dag.nodes import Adapted, Node, name_of
from mr_dag.operators.fan_out import FanOutOutput, ForkInput
from mr_dag.operators.map_reduce import kept_pairs
from mr_dag.plan.operations import stages_of
from mr_dag.plan.stages import Plan, StageBuilder
from mr_dag.protocol.calls import PLAIN, is_async
from mr_dag.protocol.specs import Dependency
from mr_dag.task.pipeline.pipeline import MAX_FUSED_STEPS
from mr_dag.task.program import Step


class Sharing:
    def __init__(self, ends: Sequence[Node]) -> None:
        order = nodes.in_order(*ends)
        #: What reads each node. ``None`` stands for one of the job's targets.
        self._readers: dict[Node, list[Node | None]] = {node: [] for node in order}
        for node in order:
            for parent in node.parents:
                self._readers[parent].append(node)
        for end in ends:
            self._readers[end].append(None)
        #: As ``only_reader``, but past unions, which only hand the records on.
        self.next_steps: dict[Node, Node | None] = {}
        for node in reversed(order):
            reader = self.only_reader(node)
            self.next_steps[node] = (
                self.next_steps[reader] if isinstance(reader, nodes.Union) else reader
            )
        #: For each step that has run in the stage of a shared dataset, where its output is read.
        self.forked: dict[Node, StageBuilder] = {}

    def is_shared(self, node: Node) -> bool:
        return len(self._readers[node]) > 1

    def only_reader(self, node: Node) -> Node | None:
        return None if self.is_shared(node) else self._readers[node][0]

    def share(self, plan: Plan, node: Node, builder: StageBuilder) -> StageBuilder:
        """Close the stage of a shared node. Gives where its readers without a fork begin."""
        # All of those have the one empty chain, which comes first.
        chains = sorted(dict.fromkeys(map(self._chain, self._readers[node])), key=bool)
        forks = tuple(tuple(filter(None, map(_step, chain))) for chain in chains)
        described = (", ".join(map(_label, chain)) or "as is" for chain in chains)
        stage = plan.close(builder.then(f"keep({' | '.join(described)})"), FanOutOutput(forks))
        need = Dependency(stage, "narrow")
        for partition, chain in enumerate(chains):
            self.forked |= dict.fromkeys(chain, builder.beside(ForkInput(partition), need))
        return builder.beside(ForkInput(0), need)

    def after_fork(self, plan: Plan, node: Node) -> StageBuilder:
        """Add what is left to do of a step in ``forked``, and give the stage with its records."""
        if isinstance(node, nodes.MapReduce):
            return stages_of(plan, replace(node, mapper=kept_pairs), [self.forked[node]])
        return self.forked[node]

    def _chain(self, reader: Node | None) -> tuple[Node, ...]:
        """A reader's first steps, as far as they take one record at a time and fit in one loop."""
        chain: list[Node] = []
        while reader and _step(reader) and len(chain) < MAX_FUSED_STEPS:
            chain.append(reader)
            reader = self.only_reader(reader) if isinstance(reader, nodes.Apply) else None
        return tuple(chain)


def _step(node: Node) -> Step | None:
    """What a fork runs of this node. A step with set-up or slow calls needs a stage of its own."""
    match node:
        case nodes.Apply(kind="map" | "filter" | "flat_map") if node.calls == PLAIN:
            step = Step(node.kind, node.function)
        case nodes.MapReduce():
            step = Step("mapper", node.mapper)
        case _:
            return None
    own = step.function.args[0] if isinstance(step.function, Adapted) else step.function
    return None if isinstance(own, AbstractContextManager) or is_async(own) else step


def _label(node: Node) -> str:
    return f"map {name_of(node.mapper)}" if isinstance(node, nodes.MapReduce) else node.describe()
