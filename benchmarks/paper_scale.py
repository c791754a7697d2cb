"""Drive the real master on simulated clusters of the size that the MapReduce paper describes.

    python benchmarks/paper_scale.py [scale] [sort] [--seeds N]

Only the master is real. A task takes a drawn time and moves no data. Each worker has its own host
and one slot, and sends a heartbeat a second. Each split lies on three hosts drawn at random.
The shuffle's reads and bytes are worked out by the real rules for sharing frames and for merging,
from where the master ran the maps, for evenly spread rows of 100 bytes.
"""

import argparse
import heapq
import random
import resource
import statistics
import sys
import time
from collections import Counter
from dataclasses import dataclass

from mr_dag.master.master import Master
from mr_dag.protocol import events as m
from mr_dag.protocol.reports import Failure, Progress, Success
from mr_dag.protocol.specs import Dependency, JobSpec, SplitSpec, StageSpec
from mr_dag.records import host_outputs

SPLIT = 64_000_000
RACK = 40
LATENCY = 0.01
RESTART_AFTER = 3.0
#: When 200 workers are killed. The target is judged around the end of the map phase, when most
#: finished map output is at stake.
JUDGED_KILLS = (160, 180, 200)
OTHER_KILLS = (60, 400, 700)
#: What a map emits: as much as it reads, as in a sort, or a hundredth or a ten-thousandth of that.
EMITTED = (SPLIT, SPLIT // 100, SPLIT // 10_000)
#: The bytes of a row; what a shared frame, and then a merged file, add to it; a frame's own.
ROW, PARTITION_NUMBER, ORIGIN, FRAME = 100, 2, 8, 500
COUNTERS = ["input_records", "input_bytes", "output_records", "output_bytes", "spills"]


@dataclass(frozen=True)
class Setup:
    maps: int
    reduces: int
    workers: int
    #: Mean seconds. Each task's time is drawn once, from 0.8 to 1.2 times this.
    map_seconds: float
    reduce_seconds: float


SCALE = Setup(200_000, 5_000, 2_000, 3.0, 10.0)
#: With these times the maps end near 200 s and the job near 820 s.
SORT = Setup(15_000, 4_000, 1_746, 20.0, 205.0)


class Simulation:
    def __init__(self, setup, seed):
        self.setup = setup
        self.rng = rng = random.Random(seed)
        self.master = Master()
        self.now = 0.0
        self.agenda = []
        self.order = 0
        self.running = {}
        self.host_of = {}
        self.cpu, self.events, self.longest = Counter(), Counter(), Counter()
        self.ended = False
        self.maps_at = Counter()
        self.hosts = [f"host{i}" for i in range(setup.workers)]
        self.seconds = [
            [mean * rng.uniform(0.8, 1.2) for _ in range(tasks)]
            for mean, tasks in [
                (setup.map_seconds, setup.maps),
                (setup.reduce_seconds, setup.reduces),
            ]
        ]
        splits = tuple(
            SplitSpec(SPLIT, tuple(rng.sample(self.hosts, 3)), label=f"input/part-{i:06}")
            for i in range(setup.maps)
        )
        shuffle = (Dependency(0, "shuffle"),)
        stages = (
            StageSpec("map", "map", setup.maps, splits=splits),
            StageSpec("reduce", "reduce", setup.reduces, shuffle, durable=True),
        )
        self.spec = JobSpec("job", 1, "job", "", stages)

    def run(self):
        for index in range(self.setup.workers):
            self.join(f"worker{index}", index)
        self.tell(m.JobSubmitted(self.now, self.spec))
        self.after(0.1, self.tick, 0)
        while not self.ended:
            self.now, _, action, arguments = heapq.heappop(self.agenda)
            action(*arguments)
        status = self.master.status("job", self.now)
        if status.state != "succeeded":
            sys.exit(f"the job failed: {status.failure}")
        return self

    def after(self, seconds, action, *arguments):
        self.order += 1
        heapq.heappush(self.agenda, (self.now + seconds, self.order, action, arguments))

    def tell(self, event):
        before = time.thread_time()
        commands = self.master.handle(event)
        spent, kind = time.thread_time() - before, type(event).__name__
        self.cpu[kind] += spent
        self.events[kind] += 1
        self.longest[kind] = max(self.longest[kind], spent)
        for command in commands:
            if isinstance(command, m.Launch):
                name = command.attempt
                seconds = self.seconds[name.stage][name.task]
                self.running[command.worker] = name, self.now, seconds
                self.after(LATENCY + seconds, self.end, command.worker, name, None)
            elif isinstance(command, m.Kill):
                killed = Failure("killed", "JobCancelled", "")
                self.after(LATENCY, self.end, command.worker, command.attempt, killed)
            elif isinstance(command, m.JobEnded):
                self.ended = True

    def join(self, worker, index, scratch_id=None):
        host = self.hosts[index]
        self.host_of[index] = worker
        self.tell(
            m.WorkerJoined(self.now, worker, host, f"rack{index // RACK}", scratch_id or host, 1)
        )

    def tick(self, turn):
        for index in range(turn % 10, self.setup.workers, 10):
            worker, running = self.host_of[index], ()
            if worker in self.running:
                name, start, seconds = self.running[worker]
                done = int(SPLIT * (self.now - start) / seconds)
                running = ((name, Progress(done, SPLIT, done)),)
            if worker:
                self.tell(m.Heartbeat(self.now, worker, running))
        self.tell(m.Tick(self.now))
        self.after(0.1, self.tick, turn + 1)

    def end(self, worker, name, failure):
        if self.running.get(worker, [None])[0] == name:
            _, start, _ = self.running.pop(worker)
            self.maps_at[worker] += not (name.stage or failure)
            self.tell(
                m.AttemptEnded(self.now, name, failure or self.success(name), self.now - start)
            )

    def success(self, name):
        """A report of the size that a real one has, sharing no number with another."""
        draw = self.rng.getrandbits
        counters = {key: draw(26) for key in COUNTER_NAMES[name.stage]}
        share = SPLIT // self.setup.reduces
        heavy = tuple((draw(11), share + draw(8)) for _ in range(0 if name.stage else 4))
        return Success(counters, draw(64), SPLIT, SPLIT + draw(8), heavy)

    def kill(self, count, wipe):
        for index in self.rng.sample(range(self.setup.workers), count):
            worker, self.host_of[index] = self.host_of[index], None
            self.running.pop(worker, None)
            self.tell(m.WorkerLeft(self.now, worker))
            scratch_id = f"new scratch {index}" if wipe else None
            self.after(RESTART_AFTER, self.join, f"{worker} again", index, scratch_id)

    @property
    def local_share(self):
        return self.master.outcome("job").counters["mr.locality.host"] / self.setup.maps


COUNTER_NAMES = [
    [f"mr.{phase}.{name}" for name in COUNTERS] + [f"mr.{side}.records", f"mr.{side}.bytes"]
    for phase, side in [("map", "input"), ("reduce", "output")]
]


def shuffle_cost(maps_at, partitions, emitted):
    """The shuffle's reads, the bytes that reducers get, and the bytes written to merged files."""
    from mr_dag.records import buckets  # Arrow must not count in the master's peak memory.

    shared = buckets.worth_sharing(emitted, partitions)
    size = emitted + shared * emitted * PARTITION_NUMBER // ROW
    limit = host_outputs.batch_limit(1 << 30, len(maps_at))
    reads = sent = merged = 0
    for maps in maps_at.values():
        for start in range(0, maps, host_outputs.PAGE_OUTPUTS):
            page = [(size, partitions * shared)] * min(maps - start, host_outputs.PAGE_OUTPUTS)
            for group in host_outputs.grouped(page):
                files, content = len(group.span), group.size
                if group.worth_merging(1, limit):
                    reads += files
                    files, content = 1, content + files * emitted * ORIGIN // ROW
                    merged += content
                reads += files * partitions
                sent += content + files * partitions * FRAME
    return reads, sent, merged


def print_shuffle(run):
    maps, partitions = run.setup.maps, run.setup.reduces
    print(f"  the shuffle, of {maps * partitions:,} pairs of a map and a reducer:")
    for emitted in EMITTED:
        reads, sent, merged = shuffle_cost(run.maps_at, partitions, emitted)
        print(
            f"    {maps * emitted / 1e9:8,.1f} GB emitted: {reads:13,} reads, "
            f"{sent / 1e9:8,.1f} GB fetched, {merged / 1e9:5,.1f} GB merged"
        )


def scale():
    run = Simulation(SCALE, seed=0).run()
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(f"M = {SCALE.maps:,}, R = {SCALE.reduces:,}, {SCALE.workers:,} workers")
    for kind, count in run.events.most_common():
        mean, longest = 1e6 * run.cpu[kind] / count, 1e3 * run.longest[kind]
        print(f"  {kind:13} {count:9,} events, mean {mean:9,.1f} us, longest {longest:7.1f} ms")
    print_shuffle(run)
    mean = 1e6 * run.cpu.total() / run.events.total()
    return [
        report("master CPU time an event", f"{mean:.1f} us", "under 100", mean < 100),
        report(
            "peak memory, simulator included", f"{megabytes:.0f} MB", "under 500", megabytes < 500
        ),
    ]


def sort(seeds):
    print(f"The paper's sort: M = {SORT.maps:,}, R = {SORT.reduces:,}, {SORT.workers:,} workers")
    healthy = [Simulation(SORT, seed).run() for seed in range(seeds)]
    print("  with no fault: " + ", ".join(f"{run.now:.0f} s" for run in healthy), flush=True)

    def cost(when, wipe=False):
        percents = []
        for seed, baseline in enumerate(healthy):
            run = Simulation(SORT, seed)
            run.after(when, run.kill, 200, wipe)
            percents.append(100 * (run.run().now / baseline.now - 1))
        disks = "lost" if wipe else "kept"
        mean = statistics.mean(percents)
        print(f"  200 workers restarted at {when} s, disks {disks}: {mean:+.2f}%", flush=True)
        return mean

    costs = {when: cost(when) for when in sorted(JUDGED_KILLS + OTHER_KILLS)}
    cost(JUDGED_KILLS[1], wipe=True)
    worst = max(costs[when] for when in JUDGED_KILLS)
    local = statistics.mean(100 * run.local_share for run in healthy)
    return [
        report("worst cost around the last maps", f"{worst:+.2f}%", "under 2.5", worst < 2.5),
        report("host-local maps", f"{local:.2f}%", "at least 98", local >= 98),
    ]


def report(what, figure, target, met):
    print(f"  {what}: {figure} (target: {target}{'' if met else '; MISSED'})", flush=True)
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["scale", "sort"], help="scale, sort or both")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    parts = {"scale": scale, "sort": lambda: sort(arguments.seeds)}
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    met = [ok for name, part in parts.items() if name in arguments.parts for ok in part()]
    sys.exit(not all(met))
