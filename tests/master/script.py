"""Feed the master scripted events, and keep track of what it has commanded."""

from mr_dag.master.master import Master
from mr_dag.protocol import events as m
from mr_dag.protocol.reports import Failure, Success
from mr_dag.protocol.specs import Dependency, JobSpec, SplitSpec, StageSpec


def maps(splits, durable=False):
    splits = (SplitSpec(100),) * splits if isinstance(splits, int) else tuple(splits)
    return StageSpec("map", "map", len(splits), splits=splits, durable=durable)


def reduces(tasks, *needs, durable=True):
    needs = tuple(Dependency(*need) for need in needs or [(0, "shuffle")])
    return StageSpec("reduce", "reduce", tasks, needs, durable=durable)


def on(*hosts, worker_local=False, label=""):
    return SplitSpec(100, hosts, worker_local, label)


class Script:
    """A worker's name starts with its host's: ``a`` and ``a2`` are both on the host ``a``."""

    def __init__(self, workers="", slots=1, **options):
        self.master = Master(**options)
        self.now = 1000.0
        self.commands = []
        #: The launches that have not been answered or killed.
        self.running = []
        self.beating = set()
        for worker in workers.split():
            self.join(worker, slots)

    def tell(self, kind, *fields):
        commands = self.master.handle(kind(self.now, *fields))
        self.commands += commands
        for command in commands:
            if isinstance(command, m.Launch):
                self.running.append(command)
            elif isinstance(command, m.Kill):
                self.running = [each for each in self.running if each.attempt != command.attempt]
        return commands

    def join(self, worker, slots=1, rack="", scratch_id=None):
        self.beating.add(worker)
        return self.tell(m.WorkerJoined, worker, worker[0], rack, scratch_id or worker[0], slots)

    def leave(self, worker):
        self.beating.discard(worker)
        self.running = [launch for launch in self.running if launch.worker != worker]
        return self.tell(m.WorkerLeft, worker)

    def submit(self, *stages, job="j", epoch=1, checkpoint=None, fingerprint="f", **options):
        spec = JobSpec(job, epoch, job, fingerprint, stages, **options)
        return self.tell(m.JobSubmitted, spec, checkpoint)

    def end(self, launch, report, seconds=1.0):
        self.running = [each for each in self.running if each != launch]
        return self.tell(m.AttemptEnded, launch.attempt, report, seconds)

    def win(self, launch=None, seconds=1.0, **fields):
        return self.end(launch or self.running[0], Success(**fields), seconds)

    def fail(self, launch=None, cause="user", error="UserCodeError", message="broken", **fields):
        return self.end(launch or self.running[0], Failure(cause, error, message, **fields))

    def finish(self, stage=None, **fields):
        """Let every attempt win, or every attempt of one stage, until none is left."""
        while found := [each for each in self.running if stage in (None, each.attempt.stage)]:
            self.win(found[0], **fields)

    def wait(self, seconds, progress=lambda launch: None):
        """Let time pass, with heartbeats that give each attempt's ``progress``."""
        for _ in range(round(seconds * 4)):
            self.now += 0.25
            for worker in sorted(self.beating):
                own = [(e.attempt, progress(e)) for e in self.running if e.worker == worker]
                self.tell(m.Heartbeat, worker, tuple(pair for pair in own if pair[1]))
            self.tell(m.Tick)

    def end_commit_action(self, failure=None, files=()):
        action = self.given(m.CommitAction)[-1]
        return self.tell(m.CommitActionEnded, action.job, action.number, failure, files)

    def given(self, kind):
        return [command for command in self.commands if isinstance(command, kind)]

    def commits(self):
        return [action for action in self.given(m.CommitAction) if action.kind == "commit"]

    def at(self, worker):
        return next(launch for launch in self.running if launch.worker == worker)

    def placed(self):
        """The running attempts, as (stage, task, worker)."""
        return sorted((each.attempt.stage, each.attempt.task, each.worker) for each in self.running)

    def status(self, job="j"):
        return self.master.status(job, self.now, attempts=True)

    def launched(self, stage):
        return [each.attempt.task for each in self.given(m.Launch) if each.attempt.stage == stage]
