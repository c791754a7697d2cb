"""Words and numbers as every view prints them, with users' text made harmless."""

import re
from collections.abc import Iterable

from mr_dag.protocol.counters import INPUT_BYTES, OUTPUT_BYTES, PREFIX, SHUFFLE_BYTES
from mr_dag.protocol.reports import REUSED
from mr_dag.protocol.status import JobStatus, StageStatus

# Control codes drive a terminal, direction overrides disguise their neighbours, and a lone
# surrogate cannot be encoded. Tabs and line feeds are left out.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

COMMITTED_EARLIER = "An earlier run with this id committed the output, so nothing ran."


def plain(text: str) -> str:
    """``text``, with all that a screen would act on spelled out, as in ``\\x1b``."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return plain(text).replace("\n", "\\n").replace("\t", "\\t")


def number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.10g}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} PB"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def ago(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length * (2 if unit == "d" else 1):
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def percent(fraction: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{int(fraction * 100 + 1e-9)}%"


def elapsed(status: JobStatus) -> str:
    return duration((status.now if status.end is None else status.end) - status.start)


def broad_state(status: JobStatus) -> str:
    """A job that is committing or aborting is still running."""
    return status.state if status.done else "running"


def crashes(status: JobStatus) -> int:
    """How many workers have failed under the job, as against those that were retired."""
    return sum(not worker.retired for worker in status.failed_workers)


def fraction_done(status: JobStatus) -> float:
    """The job's progress, with each stage given the same weight."""
    return sum(stage.fraction for stage in status.stages) / max(len(status.stages), 1)


def reuse_text(counts: Iterable[tuple[str, int]]) -> str:
    """Such as ``29 reused; 1 run, since the input is new or has changed``."""
    ranked = sorted(counts, key=lambda item: (item[0] != REUSED, -item[1], item[0]))
    said = [f"{n:,} {why if why == REUSED else f'run, since {why}'}" for why, n in ranked[:4]]
    if others := sum(n for _, n in ranked[4:]):
        said.append(f"{others:,} run for other reasons")
    return "; ".join(said)


def reuse_lines(status: JobStatus) -> list[str]:
    stages = ((label, stage.reuse) for label, stage in labelled(status) if stage.reuse)
    return [one_line(f"Cache, {label}: {reuse_text(counts)}") for label, counts in stages]


def labelled(status: JobStatus) -> list[tuple[str, StageStatus]]:
    """The stages with short labels: the phase and, if phases repeat, the number in the plan."""
    repeats = len({stage.phase for stage in status.stages}) < len(status.stages)
    return [
        (f"{stage.phase} {number}" if repeats else stage.phase, stage)
        for number, stage in enumerate(status.stages)
    ]


def shown_counters(status: JobStatus) -> list[tuple[str, float]]:
    """The user's counters, and then the built-in ones."""
    return sorted(status.counters.items(), key=lambda item: (item[0].startswith(PREFIX), item[0]))


def bytes_moved(status: JobStatus) -> dict[str, float]:
    flows = {"input": INPUT_BYTES, "shuffle": SHUFFLE_BYTES, "output": OUTPUT_BYTES}
    return {flow: status.counters.get(name, 0) for flow, name in flows.items()}


def tasks_done(stage: StageStatus) -> str:
    return f"{stage.completed:,}/{stage.tasks:,}"


def outlook(stage: StageStatus, status: JobStatus) -> str:
    """What remains of a stage, as in ``4 running, 12 s left``."""
    if stage.completed == stage.tasks:
        return "done"
    if status.state != "running":
        return "stopped"
    if not stage.running:
        return "waiting"
    left = "" if stage.seconds_left is None else f", {duration(stage.seconds_left)} left"
    return f"{stage.running:,} running{left}"


def headline(status: JobStatus) -> str:
    """The whole job in one line, for a log."""
    if status.committed_earlier:
        return one_line(f"{status.name or status.id}: {COMMITTED_EARLIER}")
    stages = ", ".join(f"{label} {tasks_done(stage)}" for label, stage in labelled(status))
    return one_line(f"{status.name or status.id}: {status.state}, {elapsed(status)}: {stages}")
