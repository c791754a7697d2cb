"""A seeded cluster, with faults, that drives the real master."""

import heapq
import itertools
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from mr_dag.master.master import Master
from mr_dag.protocol import events as m
from mr_dag.protocol.reports import Failure, Progress
from tests.master.simulator.invariants import Referee, require
from tests.master.simulator.jobs import random_script

#: Faults strike until the first of these times, and every job must end by the second.
STORM, LIMIT = 7.0, 600.0
BEAT = 0.7
FAULTS = ["crash", "restart", "freeze", "wipe", "flip", "break", "master", "cancel", "retire"]


@dataclass(eq=False)
class Node:
    name: str
    host: str
    slots: int
    slowness: float
    alive: bool = True
    frozen_until: float = 0.0
    broken: bool = False
    retiring: bool = False
    #: The start and duration of each attempt.
    running: dict = field(default_factory=dict)


class World:
    limit = LIMIT

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.now = 0.0
        self.agenda = []
        self.order = itertools.count()
        self.hosts = [f"host{i}" for i in range(rng.randint(1, 4))]
        self.nodes = {}
        self.disks = defaultdict(dict)
        self.made = {}
        self.journal = {}
        self.scripts = {}
        self.unfinished = set()
        self.cancelled = set()
        self.hung = set()
        #: Some worker has failed.
        self.had_faults = False
        self.seen = Counter()
        self._start_master()
        for host in [*self.hosts, *rng.sample(self.hosts, rng.randrange(2))]:
            self.after(rng.choice([0, 0, 0, 1]), self.join, host)
        for index in range(rng.choice([1, 1, 2])):
            self.unfinished.add(f"job{index}")
            self.after(rng.random(), self.submit, f"job{index}")
        for _ in range(rng.randint(0, 9)):
            self.after(STORM * rng.random(), self.strike, rng.choice(FAULTS))
        self.after(STORM, self.calm)
        self.after(0, self.beat)

    def run(self):
        """Returns how often each thing of note happened."""
        while self.unfinished:
            require(self.now < self.limit, "every job ends")
            self.now, _, action, arguments = heapq.heappop(self.agenda)
            action(*arguments)
        self.now += 3
        self.tell(m.Tick(self.now))
        self.referee.check_nothing_is_left()
        return self.seen

    def after(self, seconds, action, *arguments):
        heapq.heappush(self.agenda, (self.now + seconds, next(self.order), action, arguments))

    def tell(self, event):
        self.seen["events"] += 1
        commands = self.master.handle(event)
        self.referee.check(event, commands)
        for command in commands:
            self.obey(command)

    def send(self, node, kind, *fields):
        """A worker's message: sometimes late, sometimes repeated, and held up by a freeze."""
        delays = [self.rng.choice([0.5, 3]) if self.rng.random() < 0.05 else 0]
        if self.rng.random() < 0.05:
            delays.append(self.rng.uniform(0, 4))
        for delay in delays:
            wait = max(delay, node.frozen_until - self.now)
            self.after(wait, self._deliver, self.master, kind, fields)

    def _deliver(self, master, kind, fields):
        if master is self.master:
            self.tell(kind(self.now, *fields))

    def _start_master(self):
        self.master = Master(4.0, restart_wait=2.0, holder_wait=5.0, checkpoint_interval=0.5)
        self.referee = Referee(self)

    def answers(self, node):
        return node.alive and node.frozen_until <= self.now

    def join(self, host):
        slowness = self.rng.choice([1, 1, 1, 1, 1, 8])
        node = Node(f"worker{len(self.nodes)}", host, self.rng.randint(1, 3), slowness)
        self.nodes[node.name] = node
        rack = f"rack{int(host[-1]) % 2}"
        self.tell(m.WorkerJoined(self.now, node.name, host, rack, host, node.slots))

    def submit(self, name):
        self.scripts[name] = random_script(self.rng, name, self.hosts)
        self.tell(m.JobSubmitted(self.now, self.scripts[name].spec))

    def beat(self):
        for node in self.nodes.values():
            if self.answers(node):
                running = tuple((name, self._progress(node, name)) for name in node.running)
                self.tell(m.Heartbeat(self.now, node.name, running))
        self.tell(m.Tick(self.now))
        self.after(BEAT, self.beat)

    def _progress(self, node, name):
        start, seconds = node.running[name]
        if name in self.hung:
            return Progress(0, 100)
        return Progress(int(100 * (self.now - start) / seconds), 100, int(100 * self.now))

    def inputs(self, launch):
        """The outputs that an attempt is told to read, with ``None`` for any that is not there."""
        for read in launch.reads:
            log = self.master.outputs(launch.attempt.job, read.stage)[: read.version]
            yield from map({o.attempt.task: o for o in log}.get, range(*read.maps))

    def obey(self, command):
        node = self.nodes.get(getattr(command, "worker", None))
        match command:
            case m.Launch(attempt=name):
                seconds = self.rng.uniform(0.3, 1.2) * node.slowness
                node.running[name] = self.now, seconds
                if self.rng.random() < 0.01:
                    self.hung.add(name)
                else:
                    inputs = list(self.inputs(command))
                    self.after(seconds * self.rng.random(), self._read, node, command, inputs)
            case m.Kill(attempt=name) if self.answers(node) and self.rng.random() < 0.9:
                self._end(node, name, Failure("killed", "JobCancelled", "killed"))
            case m.CommitAction():
                saved = command.kind == "checkpoint" and self.master.checkpoint(command.job)
                self.after(0.2 * self.rng.random(), self._run_commit_action, node, command, saved)
            case m.CopyOutputs():
                self.after(self.rng.choice([0.1, 0.1, 3]), self._copy, node, command.outputs)
            case m.JobEnded(job=job):
                status = self.master.status(job, self.now, attempts=True)
                self.seen[f"jobs {status.state}"] += 1
                self.seen["backups that won"] += sum(
                    a.backup and a.outcome == "won" for a in status.attempts
                )
                self.seen["records skipped"] += len(self.master.outcome(job).skipped)
                self._note_layouts(job, status)
                self.unfinished.remove(job)
                self.tell(m.JobReleased(self.now, job))

    def _copy(self, heir, outputs):
        if heir.alive:
            serving = {node.host for node in self.nodes.values() if self.answers(node)}
            there = [o for o in outputs if o.attempt in self.disks[o.scratch_id]]
            copied = tuple(o for o in there if o.scratch_id in serving and not heir.broken)
            for output in copied:
                self.disks[heir.host][output.attempt] = self.disks[output.scratch_id][
                    output.attempt
                ]
            failed = tuple(output for output in outputs if output not in copied)
            self.seen["outputs handed over"] += len(copied)
            self.send(heir, m.OutputsCopied, heir.name, copied, failed)

    def _leave_when_free(self, node, deadline):
        if not node.alive:
            return
        if self.now < deadline and not self.master.may_leave(node.name):
            self.after(0.2, self._leave_when_free, node, deadline)
            return
        if self.now < deadline:
            self.referee.check_departure(node)
        node.alive = False
        self.tell(m.WorkerLeft(self.now, node.name))
        self.after(STORM, self.calm)

    def _note_layouts(self, job, status):
        for planned, stage in zip(self.scripts[job].spec.stages, status.stages, strict=True):
            said = " ".join(stage.adapted)
            self.seen["stages with fewer tasks"] += stage.tasks < planned.tasks
            self.seen["stages with more tasks"] += stage.tasks > planned.tasks
            self.seen["joins with a split left side"] += "by left" in said
            self.seen["joins with a split right side"] += "right maps" in said
            self.seen["joins with a small table"] += "right side is small" in said
            self.seen["coalesced stages"] += "coalesced" in said
            self.seen["joins by lookup"] += "nothing is sorted" in said
            self.seen["adapted stages of resumed jobs"] += bool(said) and status.epoch > 1

    def _read(self, node, launch, inputs):
        name = launch.attempt
        if name not in node.running or not node.alive:
            return
        script = self.scripts[name.job]
        serving = {other.host for other in self.nodes.values() if self.answers(other)} | {node.host}
        splits = script.spec.stages[name.stage].splits
        missing = [
            o
            for o in inputs
            if o.scratch_id not in serving or o.attempt not in self.disks[o.scratch_id]
        ]
        value = None
        if node.broken:
            report = Failure(self.rng.choice(["disk", "worker", "user"]), "ClusterError", "broken")
        elif (
            splits
            and splits[name.task].worker_local
            and serving.isdisjoint(splits[name.task].hosts)
        ):
            report = Failure("holder", "InputError", "no holder answered")
        elif missing:
            self.seen["failed fetches"] += 1
            report = Failure("fetch", "ClusterError", "fetch", missing=missing[0])
        else:
            values = [self.disks[output.scratch_id][output.attempt] for output in inputs]
            report, value = script.run(self.rng, launch, values)
        start, seconds = node.running[name]
        self.after(max(start + seconds - self.now, 0), self._end, node, name, report, value)

    def _end(self, node, name, report, value=None):
        if node.alive and name in node.running:
            start, _ = node.running.pop(name)
            if value:
                self.disks[node.host][name] = self.made[report.result] = value
            self.send(node, m.AttemptEnded, name, report, self.now - start)

    def _run_commit_action(self, node, action, checkpoint):
        if node.alive:
            failure = (
                Failure("io", "OutputError", "commit action") if self.rng.random() < 0.1 else None
            )
            if checkpoint and not failure:
                self.journal[action.job] = checkpoint
            self.send(node, m.CommitActionEnded, action.job, action.number, failure)

    def strike(self, fault):
        rng = self.rng
        alive = [node for node in self.nodes.values() if node.alive]
        if not alive or not self.scripts:
            return
        self.seen[f"fault: {fault}"] += 1
        self.had_faults = True
        node = rng.choice(alive)
        if fault in ("crash", "restart"):
            node.alive = False
            self.send(node, m.WorkerLeft, node.name)
            if fault == "restart":
                self.after(rng.uniform(0, 3), self.join, node.host)
        elif fault == "retire" and not node.retiring:
            node.retiring, notice = True, rng.choice([0.5, 5, 20])
            self.tell(m.WorkerRetiring(self.now, node.name, notice))
            self.after(0, self._leave_when_free, node, self.now + notice)
        elif fault == "freeze":
            node.frozen_until = self.now + rng.uniform(1, 9)
        elif fault == "wipe":
            self.disks[node.host].clear()
        elif fault == "flip" and (disk := self.disks[node.host]):
            del disk[rng.choice(list(disk))]
        elif fault == "break":
            node.broken = True
        elif fault == "cancel" and rng.random() < 0.3:
            job = rng.choice(list(self.scripts))
            self.cancelled.add(job)
            self.tell(m.JobCancelRequested(self.now, job))
        elif fault == "master":
            self._restart_master(alive)

    def _restart_master(self, alive):
        self._start_master()
        for node in alive:
            node.alive = False
            self.after(self.rng.choice([0, 0, 0.5, 3]), self.join, node.host)
        for name in sorted(self.unfinished & set(self.scripts)):
            script = self.scripts[name]
            script.spec = replace(script.spec, epoch=script.spec.epoch + 1)
            self.seen["resumed jobs"] += name in self.journal
            self.tell(m.JobSubmitted(self.now, script.spec, self.journal.get(name)))

    def calm(self):
        if not any(node.alive and not node.broken for node in self.nodes.values()):
            self.join(self.rng.choice(self.hosts))
