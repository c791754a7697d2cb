"""Say, before a job runs, which of its tasks the cache will spare."""

from collections import Counter
from functools import partial

from msgspec.structs import replace

from mr_dag.cache.reuse import UNVERSIONED, Cache, StageCode
from mr_dag.cache.stages import NEW_INPUT
from mr_dag.cache.store import Damaged
from mr_dag.plan.stages import Plan
from mr_dag.protocol.planning import Split
from mr_dag.protocol.reports import REUSED
from mr_dag.protocol.specs import JobSpec
from mr_dag.status.text import reuse_text
from mr_dag.storage.filesystems import ahead


def forecast(plan: Plan, cache: Cache, max_bad_records: float | None) -> dict[int, str]:
    """A line for each stage. Side files and packages are judged as this process sees them."""
    lines: dict[int, str] = {}
    changed: set[int] = set()
    for number, builder in enumerate(plan.builders):
        fates, doubts = Counter[str](), []
        upstream = sorted({need.stage for need in builder.needs} & changed)
        for branch, own in enumerate(builder.flattened()):
            if (code := cache.code.get((number, branch))) is None:
                continue
            if own.splits:
                fate = partial(_fate, cache, code, max_bad_records)
                fates.update(ahead(fate, own.splits, cache.store.concurrency))
            elif code.reason != NEW_INPUT:
                fates[code.reason] += own.tasks
            elif upstream:
                doubts = [f"runs where the output of stage {upstream[0]} changes"]
            else:
                doubts = ["reused, if it has run on this input before"]
        if upstream or fates.keys() - {REUSED}:
            changed.add(number)
        if fates or doubts:
            lines[number] = "; ".join(filter(None, [reuse_text(fates.items()), *doubts]))
    return lines


def with_misses_first(spec: JobSpec, plan: Plan, cache: Cache) -> JobSpec:
    """The master starts the largest splits first, and one that has an entry is next to no work."""
    stages = list(spec.stages)
    for number, builder in enumerate(plan.builders):
        found: list[bool] = []
        for branch, own in enumerate(builder.flattened()):
            code = cache.code.get((number, branch))
            keys = [code.key(split.identity) for split in own.splits] if code else []
            found += [*ahead(cache.store.has, keys, cache.store.concurrency)] or [False] * own.tasks
        pairs = zip(stages[number].splits, found, strict=False)
        splits = tuple(replace(split, size=0) if kept else split for split, kept in pairs)
        stages[number] = replace(stages[number], splits=splits)
    return replace(spec, stages=tuple(stages))


def _fate(cache: Cache, code: StageCode, max_bad_records: float | None, split: Split) -> str:
    if not code.digest or not split.identity:
        return UNVERSIONED if code.digest else code.reason
    try:
        header = cache.store.header(code.key(split.identity))
    except Damaged, PermissionError:
        return "its entry cannot be read"
    return code.objection(header, max_bad_records) or REUSED if header else code.reason
