"""A plan: the stages of a job, and the ways to add one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from mr_dag.nodes import RowProperties
from mr_dag.operators.materialize import MaterializedInput, MaterializeOutput
from mr_dag.output.formats.base import SourceColumns
from mr_dag.plan.partitioning import Partitioning, estimated
from mr_dag.protocol.layouts import Adaptation
from mr_dag.protocol.planning import Split
from mr_dag.protocol.specs import Dependency, Phase
from mr_dag.shipping.pickler import Definitions
from mr_dag.task.pipeline.pipeline import MAX_FUSED_STEPS
from mr_dag.task.program import (
    NoInput,
    PreCommitCheck,
    Stage,
    StageInput,
    StageOutput,
    Step,
    UnionStage,
)

#: Holds the place of a task that reads map output, in a stage whose other tasks read sources.
_NO_SPLIT = Split(None)
#: A task's segments are nested generators, so their number is bounded by the recursion limit.
_MAX_STAGE_DEPTH = 48 * MAX_FUSED_STEPS
#: A dataset is coalesced when unions have multiplied its tasks by more than this factor.
_COALESCE_THRESHOLD = 4


def _get_step_depth(step: Step) -> int:
    """A step that is not fused into a loop adds about as many stack frames as a whole loop."""
    is_fused = step.role not in ("map_batches", "map_partitions", "columns")
    return 1 if is_fused and step.calls.concurrency == 1 else MAX_FUSED_STEPS


@dataclass(frozen=True)
class StageBuilder:
    """A stage that may still get steps, and has no output yet."""

    phase: Phase
    input: StageInput
    tasks: int
    #: The bytes of source input that it stems from.
    size: int
    needs: tuple[Dependency, ...] = ()
    splits: tuple[Split, ...] = ()
    steps: tuple[Step, ...] = ()
    #: What it does, in the user's words.
    labels: tuple[str, ...] = ()
    #: Which fields it decodes, in words, if its source can leave some out.
    fields: str = ""
    #: The datasets of a union, which stand for ``input``. The steps follow those of each branch.
    branches: tuple[StageBuilder, ...] = ()

    #: How many more tasks it has for a cache. They must not change the number of partitions.
    surplus: int = 0
    #: It reads a shuffle, and the master may choose another number of tasks.
    adaptation: Adaptation | None = None
    #: The sum of ``_get_step_depth`` over its longest branch. A union counts as a whole loop.
    depth: int = 0

    @classmethod
    def union(cls, label: str, parents: list[StageBuilder]) -> StageBuilder:
        """One stage with the tasks of all these, in order."""
        branches = tuple(branch for parent in parents for branch in parent.flattened())
        needs = tuple(
            structs.replace(need, branch=number)
            for number, branch in enumerate(branches)
            for need in branch.needs
        )
        splits = tuple(
            s for branch in branches for s in branch.splits or [_NO_SPLIT] * branch.tasks
        )
        return cls(
            "reduce" if all(branch.phase == "reduce" for branch in branches) else "map",
            NoInput(),
            sum(branch.tasks for branch in branches),
            sum(branch.size for branch in branches),
            needs,
            splits if any(branch.splits for branch in branches) else (),
            labels=(label,),
            branches=branches,
            surplus=sum(branch.surplus for branch in branches),
            depth=max(parent.depth for parent in parents) + MAX_FUSED_STEPS,
        )

    def flattened(self) -> list[StageBuilder]:
        """Its branches, each with all the steps that its tasks run. Most stages are one branch."""
        return [
            replace(each, steps=each.steps + self.steps, labels=each.labels + self.labels[1:])
            for each in self.branches
        ] or [self]

    def part(self, start: int, stop: int) -> StageBuilder:
        """Only these tasks, of a stage that reads nothing but sources."""
        splits, branches = self.splits[start:stop], []
        for branch in self.branches:
            branches.append(branch.part(start, stop))
            start, stop = max(start - branch.tasks, 0), max(stop - branch.tasks, 0)
        return replace(self, splits=splits, tasks=len(splits), branches=tuple(branches))

    def then(self, label: str, *steps: Step) -> StageBuilder:
        depth = self.depth + sum(map(_get_step_depth, steps))
        return replace(self, steps=self.steps + steps, labels=(*self.labels, label), depth=depth)

    def beside(self, input: StageInput, *needs: Dependency) -> StageBuilder:
        """A new stage with one task for each task of this one."""
        return StageBuilder("map", input, self.tasks, self.size, needs, surplus=self.surplus)


@dataclass
class Plan:
    slots: int
    builders: list[StageBuilder] = field(default_factory=list)
    stages: list[Stage | UnionStage] = field(default_factory=list)
    checks: list[PreCommitCheck] = field(default_factory=list)
    #: The result stage of each of the job's targets.
    results: list[int] = field(default_factory=list)
    #: The paths and URLs that the job reads.
    files: list[str] = field(default_factory=list)
    #: A digest of ``Reader.get_version`` of each source, by which ``replay`` detects new input.
    input_digest: str = ""
    #: For ``take``, which runs a range of a stage's tasks: the index of the range's first task.
    first_task: int = 0
    #: What is known of the types of the last target's columns.
    columns: SourceColumns | None = None
    #: Those of the last target.
    properties: RowProperties = field(default_factory=RowProperties)
    #: The result stages whose parts later jobs or Dask read task by task.
    retained_stages: set[int] = field(default_factory=set)
    #: The total bytes and tasks of the sources that have been planned so far.
    source_bytes: int = 0
    source_tasks: int = 0
    #: The maximum tasks of any one source or shuffle so far.
    max_origin_tasks: int = 1
    keyed_samples: int = 0
    #: Filled in when the job is sent to a cluster.
    definitions: Definitions = field(default_factory=Definitions)

    def close(self, builder: StageBuilder, output: StageOutput) -> int:
        """Add a stage, and give its number."""
        self.builders.append(builder)
        branches = tuple(Stage(b.phase, b.input, b.steps, output) for b in builder.flattened())
        tasks = tuple(branch.tasks for branch in builder.branches)
        self.stages.append(UnionStage(branches, tasks) if tasks else branches[0])
        return len(self.stages) - 1

    def materialize(self, builder: StageBuilder) -> StageBuilder:
        """Close a stage, and begin one that reads its records task by task."""
        stage = self.close(builder.then("keep"), MaterializeOutput())
        return builder.beside(MaterializedInput(), Dependency(stage, "narrow"))

    def limit_depth(self, builder: StageBuilder) -> StageBuilder:
        """Continue in a new stage if ``builder`` has reached ``_MAX_STAGE_DEPTH``."""
        return builder if builder.depth < _MAX_STAGE_DEPTH else self.materialize(builder)

    def limit_tasks(self, builder: StageBuilder) -> StageBuilder:
        """Coalesce the tasks of ``builder`` if they far outnumber those that its data came from.

        Each union of a dataset with itself doubles the tasks, even if the records stay the same.
        """
        task_count = max(self.source_tasks, self.max_origin_tasks, self.slots)
        if builder.tasks <= _COALESCE_THRESHOLD * task_count:
            return builder
        need = Dependency(self.close(builder.then("keep"), MaterializeOutput()), "coalesce")
        size = self._size_of([builder])
        return StageBuilder("map", MaterializedInput(), task_count, size, (need,)).then("coalesce")

    def replicate(self) -> None:
        """Add a result stage that copies the only one there is."""
        (stage,) = self.results
        copy = self.builders[stage].beside(MaterializedInput(), Dependency(stage, "narrow"))
        self.results.append(self.close(copy.then("replicate"), MaterializeOutput()))

    def partitioning(self, given: int | None, *parents: StageBuilder) -> Partitioning:
        if given:
            return Partitioning(given)
        maps = max(each.tasks - each.surplus for each in parents)
        return estimated(self._size_of(parents), maps, self.slots)

    def _size_of(self, parents: Sequence[StageBuilder]) -> int:
        """At most all that the job has read, or each self-join would double it."""
        return min(sum(each.size for each in parents), self.source_bytes)

    def shuffled(
        self, input: StageInput, by: Partitioning, *sides: tuple[StageBuilder, StageOutput]
    ) -> StageBuilder:
        """Close the map stages, and begin the stage that reads their partitions."""
        size = self._size_of([builder for builder, _ in sides])
        self.max_origin_tasks = max(self.max_origin_tasks, by.tasks)
        needs = tuple(Dependency(self.close(*side), "shuffle", width=by.width) for side in sides)
        return StageBuilder("reduce", input, by.tasks, size, needs, adaptation=by.adaptation)

    def summarized(
        self, builder: StageBuilder, output: StageOutput, label: str, summary: StageOutput
    ) -> StageBuilder:
        """Close a stage, and add one task that sums up all its output.

        Each task of the new stage needs its own task's output, and then the summary.
        """
        stage = self.close(builder, output)
        single = StageBuilder("map", NoInput(), 1, 0, (Dependency(stage, "broadcast"),))
        summary_stage = self.close(single.then(label), summary)
        needs = Dependency(stage, "narrow"), Dependency(summary_stage, "broadcast")
        return builder.beside(NoInput(), *needs)
