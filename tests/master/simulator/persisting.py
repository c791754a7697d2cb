"""The simulated cluster, with clients that persist datasets, read them and let go of them."""

import zlib
from dataclasses import dataclass

from mr_dag.protocol import events as m
from mr_dag.protocol.layouts import Adaptation
from mr_dag.protocol.reports import Success
from mr_dag.protocol.specs import Dependency, JobSpec, OutputSpec, SplitSpec, StageSpec
from tests.master.simulator.invariants import require
from tests.master.simulator.jobs import Value
from tests.master.simulator.world import World

JOBS = 7


@dataclass
class Script:
    spec: JobSpec
    #: The stage whose tasks may give another output each time, if any.
    fickle: int | None

    def run(self, rng, launch, inputs):
        name = launch.attempt
        if self.spec.stages[name.stage].replica:
            value = inputs[0]
        else:
            own = (name.job, name.stage), name.task, rng.randrange(2) * (name.stage == self.fickle)
            sources = frozenset([own]).union(*[value.sources for value in inputs])
            value = Value(zlib.crc32(repr(sorted(sources)).encode()), sources)
        size = 100 * (value.digest % 3)
        return Success(digest=value.digest, output_bytes=size, result=repr(name).encode()), value


class PersistingWorld(World):
    #: One slow slot may be left to compute a whole chain again.
    limit = 3 * World.limit

    def __init__(self, seed):
        #: The persisted jobs that their client still holds.
        self.held = []
        #: How many parts each job has made.
        self.parts = {}
        super().__init__(seed)

    def _start_master(self):
        super()._start_master()
        self.referee = Referee(self)

    def strike(self, fault):
        if fault != "master":  # A persisted dataset does not outlive the scheduler.
            super().strike(fault)

    def submit(self, name):
        rng = self.rng
        sources = rng.sample(self.held, min(len(self.held), rng.randint(1, 2)))
        parts = self.parts[sources[0]] if sources else 2
        sources = [job for job in sources if self.parts[job] == parts]
        stages = [StageSpec(job, "map", parts, persisted=job) for job in sources]
        stages = stages or [StageSpec("read", "map", 2, splits=(SplitSpec(100),) * 2)]
        persists = not sources or rng.random() < 0.6
        needs = tuple(Dependency(n, "narrow") for n in range(len(stages)))
        stages.append(StageSpec("map", "map", parts, needs))
        kind = rng.choice(["narrow", "shuffle"])
        needs = (Dependency(len(stages) - 1, kind, width=1 + (kind == "shuffle" and parts < 2)),)
        bounds = Adaptation(1, 100, 100) if kind == "shuffle" else None
        stages.append(
            StageSpec("last", "reduce", parts, needs, durable=not persists, adaptation=bounds)
        )
        outputs, fickle = [OutputSpec(stage=len(stages) - 1)], len(stages) - rng.randint(1, 2)
        if persists and rng.random() < 0.2:
            needs = (Dependency(len(stages) - 1, "narrow"),)
            stages.append(StageSpec("replicate", "map", parts, needs, replica=True))
            outputs.append(OutputSpec(stage=len(stages) - 1))
        options = {"retain": persists, "persist": persists, "task_timeout": 3.0, "max_attempts": 99}
        spec = JobSpec(name, 1, name, "", tuple(stages), outputs=tuple(outputs), **options)
        self.scripts[name] = Script(spec, fickle if rng.random() < 0.4 else None)
        self.tell(m.JobSubmitted(self.now, spec))

    def obey(self, command):
        if isinstance(command, m.DropScratch):
            for disk in self.disks.values():
                for name in [a for a in disk if a.job == command.job and a.epoch <= command.epoch]:
                    del disk[name]
            self.seen["files dropped, lineage kept"] += command.keep_code
        elif not isinstance(command, m.JobEnded):
            super().obey(command)
        elif command.job in self.unfinished:
            self.after(0, self._carry_on, command.job)

    def _carry_on(self, job):
        if job not in self.unfinished:
            return
        rng, state = self.rng, self.master.status(job, self.now).state
        self.seen[f"jobs {state}"] += 1
        self.unfinished.remove(job)
        if state == "succeeded" and self.scripts[job].spec.persist:
            self.held.append(job)
            self.parts[job] = self.master.status(job, self.now).stages[-1].tasks
        while len(self.held) > rng.randint(1, 3):
            self.tell(m.JobReleased(self.now, self.held.pop(rng.randrange(len(self.held)))))
        for _ in range(rng.choice([1, 1, 2])):
            if len(names := {*self.scripts, *self.unfinished}) < JOBS:
                self.unfinished.add(f"later{len(names)}")
                self.after(rng.random(), self.submit, f"later{len(names)}")
                if rng.random() < 0.6:
                    self.after(
                        2 * rng.random(),
                        self.strike,
                        rng.choice(["crash", "wipe", "flip", "retire"]),
                    )
                    self.after(3, self.calm)
        while self.held and not self.unfinished:
            self.tell(m.JobReleased(self.now, self.held.pop()))


class Referee:
    def __init__(self, world):
        self.world, self.master = world, world.master
        self.launched, self.ended, self.freed = set(), set(), set()
        #: For each job, the epoch up to which its files are dropped.
        self.dropped = {}

    def check(self, event, commands):
        for command in commands:
            match command:
                case m.Launch():
                    self._check_launch(command)
                case m.JobEnded(job=job) if job not in self.ended:
                    self.ended.add(job)
                    self._check_end(job)
                case m.DropScratch(job=job):
                    require(job not in self.world.held, "a held dataset keeps its files")
                    self.dropped[job] = command.epoch
                    if not command.keep_code:
                        self.freed.add(job)

    def _check_launch(self, launch):
        name = launch.attempt
        require(name not in self.launched, "attempt ids are never reused")
        require(name.job not in self.freed, "a freed job starts nothing")
        self.launched.add(name)
        self.world.seen["parts made again"] += name.job in self.ended
        for output in self.world.inputs(launch):
            require(output, "a task starts only when all its input exists")
            require(self.master.scratch_workers(output.scratch_id), "a task's input can be served")
            made = output.attempt
            require(made.epoch > self.dropped.get(made.job, 0), "nothing reads a dropped file")

    def _check_end(self, job):
        world, status = self.world, self.master.status(job, self.world.now)
        if failure := status.failure:
            replicated = any(s.spec.stages[-1].replica for s in world.scripts.values())
            beyond = "cannot be computed again" in failure.message and replicated
            earned = (beyond or "was set back" in failure.message) and world.had_faults
            require(earned or job in world.cancelled, f"no failure without cause: {failure}")
        elif not world.scripts[job].spec.persist:
            results = self.master.outcome(job).results
            sources = frozenset().union(*[world.made[part].sources for part in results])
            require(len(results) == status.stages[-1].tasks, "every part is there")
            versions = len({source[:2] for source in sources})
            require(versions == len(sources), "all read one version of an output")

    def check_departure(self, node):
        """The other referee judges when a worker may leave."""

    def check_nothing_is_left(self):
        require(self.freed == set(self.world.scripts), "every job is freed")
        require(all(a.epoch <= self.dropped[a.job] for a in self.launched), "no file is left")
        require(not self.master._active and not self.master._persisted.jobs, "no job is left")
        require(not self.master.needed_workers(), "no worker is needed")
