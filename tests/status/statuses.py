"""Made-up job statuses, for views that have to draw what a short real job cannot give."""

import heapq
import random

from mr_dag.protocol.reports import Failure
from mr_dag.protocol.status import AttemptStatus, HotKey, JobStatus, StageStatus, WorkerFailure

START = 1_800_000_000.0
MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp; [bold]{{7*7}}[/] \x1b[2J\u202e\udc80"
#: ``MARKUP``, as a reader must see it.
SHOWN = "</script><img src=x onerror=alert(1)>\"'&amp; [bold]{{7*7}}[/] \\x1b[2J\\u202e\\udc80"


def stage(phase="map", tasks=4, **changes):
    fields = {
        "name": phase,
        "phase": phase,
        "tasks": tasks,
        "running": 0,
        "completed": tasks,
        "fraction": 1.0,
        "seconds_left": None,
        "reads_source": phase == "map",
        "durable": phase == "reduce",
    }
    return StageStatus(**fields | changes)


def attempt(task=0, start=0.0, end=1.0, phase="map", **changes):
    fields = {
        "stage": int(phase == "reduce"),
        "phase": phase,
        "task": task,
        "attempt": 0,
        "host": "a",
        "worker": "tcp://a:1",
        "start": START + start,
        "end": None if end is None else START + end,
        "backup": False,
        "locality": None,
        "outcome": None if end is None else "won",
    }
    return AttemptStatus(**fields | changes)


def job(state="succeeded", seconds=10.0, **changes):
    fields = {
        "id": "j1",
        "epoch": 0,
        "name": "count",
        "fingerprint": "f",
        "output": "/out",
        "state": state,
        "start": START,
        "end": None if state == "running" else START + seconds,
        "now": START + seconds,
        "stages": (stage("map"), stage("reduce", 2)),
        "counters": {},
    }
    return JobStatus(**fields | changes)


def marked_up():
    """A job with ``MARKUP`` wherever a user's text can go."""
    return job(
        "failed",
        name=f"name {MARKUP}",
        output=f"output {MARKUP}",
        stages=(
            stage("map", name=f"stage {MARKUP}"),
            stage("reduce", hot_keys=(HotKey(f"key {MARKUP}", 3),)),
        ),
        counters={f"counter {MARKUP}": 1},
        failure=Failure("user", "UserCodeError", f"message {MARKUP}", f"traceback {MARKUP}"),
        failed_workers=(WorkerFailure("tcp://a:1", "a", START + 1, f"reason {MARKUP}"),),
        attempts=(attempt(outcome="failed", error=f"error {MARKUP}", log=f"log {MARKUP}"),),
    )


def large(maps=95_000, reduces=5_000, workers=500):
    """A job of the paper's size, in which task 77,777 fails once."""
    rng = random.Random(1)
    free = [(0.0, worker) for worker in range(workers) for _ in range(2)]
    attempts = []
    for phase, tasks, seconds in (("map", maps, 5), ("reduce", reduces, 40)):
        for task in range(tasks):
            start, worker = heapq.heappop(free)
            end = start + seconds * rng.uniform(0.7, 1.3)
            heapq.heappush(free, (end + 0.1, worker))
            fields = {
                "host": f"node-{worker}",
                "worker": f"tcp://node-{worker}:4000",
                "input_bytes": int((end - start) * 1e7),
                "output_bytes": int((end - start) * 4e6),
            }
            if task == 77_777:
                attempts.append(
                    attempt(task, start, start + 1, outcome="failed", error="Boom", **fields)
                )
                start, fields["attempt"] = start + 1, 1
            attempts.append(attempt(task, start, end, phase, **fields))
        last = max(free)[0]
        free = sorted((last, worker) for _, worker in free)
    stages = (stage("map", maps), stage("reduce", reduces))
    return job(seconds=last, stages=stages, attempts=tuple(attempts))
