"""What must hold after every event. The referee keeps its own books, from messages alone."""

import math
from collections import Counter
from itertools import product

from msgspec.structs import replace

from mr_dag.protocol import events as m
from mr_dag.protocol.layouts import LEFT
from mr_dag.protocol.reports import Failure, Success

#: The causes that are no fault of the task.
BLAMELESS = ("killed", "fetch")


class Violation(AssertionError):
    pass


def require(condition, invariant):
    if not condition:
        raise Violation(invariant)


def planned_input(spec, name):
    """A task's branch, and the (stage, maps, partitions) that it should read."""
    stage = spec.stages[name.stage]
    sizes = [branch.tasks for branch in stage.branches] or [stage.tasks]
    branch, place = [(n, at) for n, size in enumerate(sizes) for at in range(size)][name.task]
    reads = []
    for need in (need for need in stage.needs if need.branch == branch):
        every = 0, spec.stages[need.stage].tasks
        own = place * need.width, (place + 1) * need.width
        ranges = {"shuffle": (every, own), "broadcast": (every, (0, 1)), "narrow": (own, (0, 1))}
        reads.append((need.stage, *ranges[need.kind]))
    return branch, reads


def is_coalescing(stage):
    return any(need.kind == "coalesce" for need in stage.needs)


def check_coverage(planned, spec, reads):
    """In each partition of a shuffle, each map, or each pair of maps of a join, is read once."""
    require(len({each[:2] for each in reads}) == len(reads), "a stage has one layout")
    for index, stage in enumerate(spec.stages):
        if is_coalescing(stage):
            ranges = [own[0][0] for number, _, own in sorted(reads) if number == index]
            expected = list(range(spec.stages[stage.needs[0].stage].tasks))
            actual = [task for maps in ranges for task in range(*maps)]
            require(actual == expected, "coalesced maps are read once, in order")
        if stage.adaptation:
            tasks = [own for number, _, own in reads if number == index]
            # Where a join's right side is split, one task has the keys that the others leave.
            rests = [own for own in tasks if all(copied for *_, copied in own)]
            split = {own[0][1] for own in tasks if own[0][2] and own not in rests}
            whole = tuple((0, spec.stages[need.stage].tasks) for need in stage.needs)
            require(
                sorted((own[0][1], tuple(maps for maps, *_ in own)) for own in rests)
                == [(partitions, whole) for partitions in sorted(split)],
                "one task has the rest of a split right side",
            )
            found = Counter(
                piece
                for own in (own for own in tasks if own not in rests)
                for piece in product(range(*own[0][1]), *(range(*maps) for maps, *_ in own))
            )
            maps = (range(spec.stages[need.stage].tasks) for need in stage.needs)
            wanted = Counter(
                product(range(planned.stages[index].tasks * stage.needs[0].width), *maps)
            )
            require(found == wanted, "every piece of a shuffle is read once")


class Referee:
    """Watches one master. A restarted master gets a new referee."""

    def __init__(self, world):
        self.world = world
        self.master = world.master
        self.slots = {}
        #: When each attempt was launched, in events; and those not yet reported, killed or lost.
        self.launched = {}
        self.open = {}
        self.reported = set()
        #: What each task of an adaptive stage was first told to read.
        self.reads = {}
        #: For each (job, stage, task), when it was last won, and how often it has been at fault.
        self.won = {}
        self.faults = Counter()
        self.log_lengths = {}
        self.committing = set()
        self.commits = {}
        self.prepares = set()
        self.prepared = set()
        self.committed = set()
        self.ended = set()
        self.retiring = set()
        #: The (attempt, scratch folder) of each copy that a worker has reported.
        self.copies = set()
        self.events = 0

    def check(self, event, commands):
        self.events += 1
        winner = self._take_event(event, commands)
        for command in commands:
            self._take_command(command)
        for name, job in {**self.master._history.jobs, **self.master._active}.items():
            self._check_log(name, job, event, winner)
            if not job.done:
                self._check_tasks(job)

    def _as_laid_out(self, job):
        """The job's spec, with the numbers of tasks that the master has chosen."""
        spec = self.world.scripts[job].spec
        pairs = zip(spec.stages, self.master._job(job).stages, strict=True)
        return replace(spec, stages=tuple(replace(s, tasks=len(own.tasks)) for s, own in pairs))

    def _take_event(self, event, commands):
        """Returns the attempt that the event entitles to win, if any."""
        match event:
            case m.WorkerJoined():
                self.slots[event.worker] = event.slots
            case m.WorkerRetiring() if event.worker in self.master._cluster.live:
                self.retiring.add(event.worker)
            case m.OutputsCopied():
                host = self.world.nodes[event.worker].host
                self.copies |= {(output.attempt, host) for output in event.copied}
            case m.WorkerLeft():
                self.slots.pop(event.worker, None)
                self.open = {a: w for a, w in self.open.items() if w != event.worker}
            case m.CommitActionEnded() if event.number in self.commits and not event.failure:
                self.committed.add(event.job)
            case m.CommitActionEnded() if event.number in self.prepares and not event.failure:
                self.prepared.add(event.job)
            case m.AttemptEnded(attempt=name, report=report):
                require(name not in self.reported or not commands, "a repeat changes nothing")
                self.reported.add(name)
                if self.open.pop(name, None):
                    if isinstance(report, Success):
                        return name
                    if report.cause not in BLAMELESS:
                        self.faults[name.job, name.stage, name.task] += 1
        return None

    def _take_command(self, command):
        match command:
            case m.Launch():
                self._check_launch(command)
            case m.Kill(attempt=name):
                if self.open.pop(name, None) and name in self.world.hung:
                    self.faults[name.job, name.stage, name.task] += 1
            case m.CommitAction(job=job, kind="prepare"):
                self.committing.add(job)
                self.prepares.add(command.number)
                self._check_result(job)
            case m.CommitAction(job=job, kind="abort"):
                begun = job in self.prepared and job in self.commits.values()
                require(not begun, "several outputs are not aborted once one may be published")
            case m.CommitAction(job=job, kind="commit"):
                alone = len(self.world.scripts[job].spec.outputs) == 1
                require(alone or job in self.prepared, "several outputs are prepared first")
                require(all(a.job != job for a in self.open), "nothing runs during a commit")
                self.committing.add(job)
                self.commits[command.number] = job
                self._check_result(job)
            case m.JobEnded(job=job):
                require(job not in self.ended, "a job ends once")
                require(all(a.job != job for a in self.open), "an ended job leaves nothing running")
                self.ended.add(job)
                self._check_end(job)
            case m.DropScratch(job=job):
                require(job in self.ended, "scratch files outlast their job")

    def _check_launch(self, launch):
        name = launch.attempt
        require(name not in self.launched, "attempt ids are never reused")
        require(name.job not in self.ended | self.committing, "a finished job starts nothing")
        require(launch.worker not in self.retiring, "a retiring worker takes no new work")
        self.launched[name] = self.events
        self.open[name] = launch.worker
        busy = sum(worker == launch.worker for worker in self.open.values())
        require(busy <= self.slots.get(launch.worker, 0), "an attempt has a slot on a live worker")
        key = name.job, name.stage, name.task
        twins = sum((a.job, a.stage, a.task) == key for a in self.open)
        spec = self._as_laid_out(name.job)
        require(twins <= 1 + spec.backups, "a task has at most one backup at a time")
        reads = [(read.stage, read.maps, read.partitions) for read in launch.reads]
        if spec.stages[name.stage].adaptation:
            require(self.reads.setdefault(key, reads) == reads, "a task's input never changes")
            require(len({read.partitions for read in launch.reads}) == 1, "a join's sides agree")
            for side, read in enumerate(launch.reads):
                if read.maps != (0, spec.stages[read.stage].tasks):
                    allowed = side in spec.stages[name.stage].adaptation.splittable
                    require(allowed, "a side is split only where the join allows it")
                    other = launch.reads[1 - side]
                    require(other.copied and not read.copied, "the other side is copied")
                    require(side == LEFT or other.small, "a copied left side is small")
        elif is_coalescing(spec.stages[name.stage]):
            require(self.reads.setdefault(key, reads) == reads, "a task's input never changes")
        else:
            planned = planned_input(spec, name)
            require((launch.branch, reads) == planned, "a task reads its own input")
        self.world.seen["launches in a later branch"] += launch.branch > 0
        for output in self.world.inputs(launch):
            require(output, "a task starts only when all its input exists")
            require(self.master.scratch_workers(output.scratch_id), "a task's input can be served")
        poison = self.world.scripts[name.job].poison.get((name.stage, name.task), ())
        require(set(launch.crashed) <= set(poison), "only records that crash are skipped")

    def _check_log(self, name, job, event, winner):
        for stage in job.stages:
            log = stage.outputs
            known = self.log_lengths.get((name, stage.index), len(log))
            self.log_lengths[name, stage.index] = len(log)
            if isinstance(event, m.OutputsCopied):
                moved = {(output.attempt, output.scratch_id) for output in log[known:]}
                require(moved <= self.copies, "an output moves only to where it was copied")
            elif known != len(log):
                require([o.attempt for o in log[known:]] == [winner], "late reports never win")
                key = name, winner.stage, winner.task
                require(self.launched[winner] > self.won.get(key, 0), "a task has one winner")
                self.won[key] = self.events

    def _check_tasks(self, job):
        counted = 0
        for stage in job.stages:
            completed = queued = 0
            for task in stage.tasks:
                completed += task.output is not None
                queued += task.queued
                counted += task.result is not None
                if job.state == "running":
                    idle = task.queued or task in stage.queue.unavailable
                    states = idle + bool(task.running) + (task.output is not None)
                    require(states == 1, "a task is idle, in progress or completed")
                if task.failure_history:
                    faults = self.faults[job.spec.id, stage.index, task.index]
                    require(
                        task.failure_history.failures <= faults,
                        "only a task's faults spend retries",
                    )
            for branch in stage.branches:
                done = sum(task.output is not None for task in branch.tasks)
                require(done == branch.completed, "tallies are right")
            require((completed, queued) == (stage.completed, stage.queue.size), "tallies are right")
        total = job.totals.get("version 0") + job.totals.get("version 1")
        require(total == counted, "each task is counted once")

    def _check_result(self, job):
        script, outcome = self.world.scripts[job], self.master.outcome(job)
        spec = self._as_laid_out(job)
        stages = spec.stages
        for output in script.spec.outputs:
            parts = outcome.of(output.name).results
            require(len(parts) == stages[output.stage].tasks, "every part is there")
            require(all(b" stage=%d," % output.stage in part for part in parts), "in its output")
        sources = frozenset().union(*[self.world.made[part].sources for part in outcome.results])
        require(len({s[:2] for s in sources}) == len(sources), "all read one version of an output")
        if not all(part.tasks for stage in stages for part in stage.branches or [stage]):
            return
        require(len(sources) == sum(stage.tasks for stage in stages), "no task is left out")
        reads = frozenset().union(*[self.world.made[part].reads for part in outcome.results])
        check_coverage(script.spec, spec, reads)
        shares = [script.counters(*source) for source in sources]
        expected = {key: math.fsum(c.get(key, 0) for c in shares) for c in shares for key in c}
        counters = {k: v for k, v in outcome.counters.items() if not k.startswith("mr.locality")}
        require(counters == expected, "counters are exact")
        require(len(outcome.skipped) == counters["mr.skipped"], "skipped records are listed")
        require(counters["mr.skipped"] <= script.spec.max_bad_records, "skips keep to the budget")

    def _check_end(self, job):
        status = self.master.status(job, self.world.now, attempts=True)
        spec = self.world.scripts[job].spec
        require(all(attempt.outcome for attempt in status.attempts), "every attempt has an outcome")
        if status.state == "succeeded":
            require(job in self.committed or not spec.commits, "success needs a commit")
            self._check_result(job)
        else:
            require(self._is_earned(job, status.failure), f"no failure without cause: {status}")

    def _is_earned(self, job, failure: Failure):
        world, script = self.world, self.world.scripts[job]
        if failure.error == "JobCancelled":
            return job in world.cancelled
        if failure.cause == "holder":
            return "file-" in failure.message and world.had_faults
        if job in self.committing:
            return world.had_faults or failure.message == "commit action"
        if failure.cause == "fatal":
            return bool(script.poison) and "poison" in failure.message
        if failure.message == "bug" and (failure.traceback, failure.record.partition("@")[0]) != (
            "its traceback",
            "0:0:3",
        ):
            return False
        faults = [count for key, count in self.faults.items() if key[0] == job]
        return max(faults, default=0) >= script.spec.max_attempts

    def check_departure(self, node):
        """The master has let a retiring worker go before its notice ended."""
        live = self.master._cluster.live
        staying = [self.world.nodes[name] for name in live if name not in self.retiring]
        if node.name not in live or not staying:
            return
        require(node.name not in self.open.values(), "a retiring worker finishes its attempts")
        failed_on = self.master._cluster.hand_overs[node.host].failed_on
        heard = [other for other in staying if not live[other.name].quiet]
        if heard and not failed_on and all(other.host != node.host for other in staying):
            stages = [stage for job in self.master._active.values() for stage in job.stages]
            outputs = [task.output for stage in stages if stage.needed for task in stage.tasks]
            left = [
                o for o in outputs if o and o.scratch_id == node.host and not self._is_durable(o)
            ]
            require(not left, "a retiring worker hands over all that is needed")
            self.world.seen["orderly retirements"] += 1

    def _is_durable(self, output):
        return self.world.scripts[output.attempt.job].spec.stages[output.attempt.stage].durable

    def check_nothing_is_left(self):
        cluster = self.master._cluster
        require(not self.master._active and not self.master.backlog(), "no job is left")
        require(not cluster.dying, "no killed attempt is left")
        require(not any(w.attempts for w in cluster.live.values()), "every slot is free")
        require(
            set(cluster.free) == set(cluster.live) - self.retiring, "every worker can be given work"
        )
        require(not self.master.needed_workers(), "no worker is needed")
