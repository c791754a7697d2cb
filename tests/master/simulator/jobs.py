"""Random jobs, and what their tasks compute: a record of which version of each task they saw."""

import random
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from mr_dag.protocol.layouts import LEFT, RIGHT, Adaptation
from mr_dag.protocol.reports import Failure, Skipped, Success
from mr_dag.protocol.specs import BranchSpec, Dependency, JobSpec, OutputSpec, SplitSpec, StageSpec

#: Each stage as its needs: map only, map and reduce, a chain, a sampled sort, a join, a diamond,
#: two with several outputs, and two in which a reduce is read task by task.
#: A stage that no other reads is a result stage. Last come unions,
#: where a tuple holds the needs of each branch.
SHAPES = [
    [[]],
    [[], [(0, "shuffle")]],
    [[], [(0, "shuffle")]],
    [[], [(0, "shuffle")], [(1, "shuffle")]],
    [[], [(0, "broadcast")], [(0, "narrow"), (1, "broadcast")], [(2, "shuffle")]],
    [[], [], [(0, "shuffle"), (1, "shuffle")]],
    [[], [(0, "narrow")], [(1, "shuffle")], [(0, "shuffle"), (2, "shuffle")]],
    [[], [(0, "narrow")], [(0, "narrow")], [(2, "shuffle")]],
    [[], [], [(1, "shuffle")], [(1, "narrow")]],
    [[], [], [(0, "shuffle"), (1, "shuffle")], [(2, "narrow")], [(3, "shuffle")]],
    [[], [], [(0, "shuffle"), (1, "shuffle")], [(2, "narrow")], [(2, "narrow")]],
    [[], ([], [(0, "shuffle")])],
    [[], ([(0, "narrow")], [], [(0, "narrow")]), [(1, "shuffle")]],
    [[], [], ([(0, "shuffle")], [(1, "shuffle")]), ([], [(2, "narrow")], [(1, "narrow")])],
    [[], [(0, "broadcast")], ([], [(0, "narrow"), (1, "broadcast")]), [(2, "narrow")]],
    [[], [(0, "coalesce")], ([(1, "narrow")], [(1, "narrow")]), [(2, "shuffle")]],
]


class Value(NamedTuple):
    digest: int
    #: The (stage, task, version) of every task that it was made from, and of its own.
    sources: frozenset
    #: The (stage, task, the maps, partitions and ``copied`` of each read) of the same tasks.
    reads: frozenset = frozenset()


@dataclass
class Script:
    """A job with its faults."""

    spec: JobSpec
    #: The stages whose tasks may give another output each time.
    fickle: set
    #: For some (stage, task), the positions that crash the process.
    poison: dict
    #: The (stage, task) that always raises, if any.
    bug: tuple | None
    #: The chance that an attempt fails by accident.
    flakiness: float
    #: Decides the sizes of its outputs.
    seed: float

    def run(self, rng, launch, inputs):
        """An attempt's report, and its output if it has one."""
        name = launch.attempt
        key = name.stage, name.task
        if key == self.bug:
            return Failure("user", "UserCodeError", "bug", "its traceback", 3, "0:0:3"), None
        if rng.random() < self.flakiness:
            cause = rng.choice(["user", "io", "memory", "crash"])
            return Failure(cause, "UserCodeError", "accident"), None
        for position in self.poison.get(key, ()):
            if position not in launch.crashed:
                seen = position if launch.watch else None
                return Failure("crash", "UserCodeError", "poison", position=seen), None
            if not self.spec.max_bad_records:
                return Failure("fatal", "UserCodeError", "poison", position=position), None
        version = rng.randrange(2) if name.stage in self.fickle else 0
        sources = frozenset([(*key, version)]).union(*[value.sources for value in inputs])
        own = tuple((read.maps, read.partitions, read.copied) for read in launch.reads)
        reads = frozenset([(*key, own)]).union(*[value.reads for value in inputs])
        value = Value(hash((key, version, own, *[each.digest for each in inputs])), sources, reads)
        skipped = tuple(Skipped(str(key), str(at), "poison", "") for at in launch.crashed)
        report = Success(
            counters=self.counters(*key, version),
            digest=value.digest,
            **self.sizes(*key, version),
            skipped=skipped,
            result=repr(name).encode(),
        )
        return report, value

    def sizes(self, stage, task, version):
        """Large or small by stage, and even or with most of it in one partition."""
        draw = random.Random(f"{self.seed} {stage}")
        size = draw.choice([10, 1000, 4000] if stage else [10, 4000, 4000, 4000]) * (
            3 + task % 2 + 9 * version
        )
        needs = [(each, need) for each in self.spec.stages for need in each.needs]
        widths = [
            need.width * (each.branches[need.branch] if each.branches else each).tasks
            for each, need in needs
            if (need.stage, need.kind) == (stage, "shuffle")
        ]
        hot = draw.randrange(min(widths, default=1) or 1)
        return {"output_bytes": size, "heavy": ((hot, size * 9 // 10),)[: draw.random() < 0.7]}

    def counters(self, stage, task, version):
        return {
            f"version {version}": 1,
            "share": 0.1 * (task + 1) + version,
            "mr.skipped": len(self.poison.get((stage, task), ())),
        }


def random_splits(rng, hosts, tasks):
    worker_local = rng.random() < 0.3
    return [
        SplitSpec(
            rng.choice([100, 100, 300]),
            tuple(rng.sample(hosts, rng.randint(worker_local, min(2, len(hosts))))),
            worker_local,
            f"file-{task}",
        )
        for task in range(tasks)
    ]


def random_stage(rng, hosts, earlier, shape):
    branches, needs, splits = [], [], []
    for number, own in enumerate(shape if isinstance(shape, tuple) else [shape]):
        narrow = [earlier[source].tasks for source, kind in own if kind == "narrow"]
        tasks = rng.randint(1, 3 if own else 6) if rng.random() > 0.03 else 0
        tasks = narrow[0] if narrow else tasks
        for source, kind in own:
            if kind == "coalesce":
                tasks = (earlier[source].tasks + 1) // 2
        branches.append(BranchSpec("reduce" if own else "map", tasks))
        width = rng.choice([1, 2, 4])
        needs += [Dependency(*need, number, width if need[1] == "shuffle" else 1) for need in own]
        splits += [SplitSpec()] * tasks if own else random_splits(rng, hosts, tasks)
    return StageSpec(
        f"stage {len(earlier)}",
        branches[0].phase,
        len(splits),
        tuple(needs),
        tuple(splits) if any(split.label for split in splits) else (),
        branches=tuple(branches) if len(branches) > 1 else (),
    )


def can_adapt(stages, index):
    """It only reads shuffles, and no union reads it task by task."""
    followers = {index}
    for number, stage in enumerate(stages):
        if any(need.kind == "narrow" and need.stage in followers for need in stage.needs):
            followers.add(number)
    kinds = {need.kind for need in stages[index].needs}
    is_plain = not any(stages[number].branches for number in followers)
    return kinds == {"shuffle"} and stages[index].tasks and is_plain


def random_script(rng, name, hosts):
    durable = rng.random() < 0.9
    stages = []
    for shape in rng.choice(SHAPES):
        stages.append(random_stage(rng, hosts, stages, shape))
    results = sorted(set(range(len(stages))) - {n.stage for stage in stages for n in stage.needs})
    for index in results:
        stages[index] = replace(stages[index], durable=durable)
    for index, stage in enumerate(stages):
        if can_adapt(stages, index) and rng.random() < 0.8:
            sides = rng.choice([(LEFT,), (RIGHT,), (LEFT, RIGHT), (LEFT, RIGHT)])
            bounds = Adaptation(
                1, 200, rng.choice([10_000, 100_000]), sides * (len(stage.needs) == 2)
            )
            stages[index] = replace(stage, adaptation=bounds)
    spec = JobSpec(
        name,
        1,
        name,
        "fingerprint",
        tuple(stages),
        outputs=tuple(OutputSpec(f"output{stage}", stage) for stage in results),
        commits=durable and rng.random() < 0.8,
        retain=not durable,
        backups=rng.random() < 0.8,
        max_attempts=rng.choice([1, 2, 4, 4, 4]),
        max_bad_records=rng.choice([0, 1, 9, 9]),
        task_timeout=3.0,
        locality_wait=rng.choice([0.0, 0.5, 2.0]),
        slots=rng.randint(1, 4),
    )
    return Script(
        spec,
        fickle={index for index in range(len(stages)) if rng.random() < 0.4},
        poison={(0, 0): (2, 7)[: rng.randint(1, 2)]} if rng.random() < 0.12 else {},
        bug=(rng.randrange(len(stages)), 0) if rng.random() < 0.03 else None,
        flakiness=rng.choice([0, 0, 0, 0.1]),
        seed=rng.random(),
    )
