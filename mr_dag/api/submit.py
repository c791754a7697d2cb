"""Plan a job, set up its destinations, and hand it to a master."""

import tempfile
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from mr_dag.api import secrets
from mr_dag.api.caching import cache_for, explained
from mr_dag.api.handle import JobHandle
from mr_dag.api.options import Options
from mr_dag.api.refusals import listed_if_refused
from mr_dag.api.resuming import names_in, valid_checkpoint, with_named_files
from mr_dag.api.rewrite import path_sets
from mr_dag.errors import ClusterError, UserCodeError
from mr_dag.nodes import Node, in_order
from mr_dag.operators.materialize import MaterializeOutput
from mr_dag.output.base import Destination, SetupRequest
from mr_dag.output.committers import Committers, refuse_overlaps
from mr_dag.plan.compiler import Target, compile_plan
from mr_dag.plan.explain import stage_name
from mr_dag.plan.partitioning import adaptations
from mr_dag.plan.stages import Plan
from mr_dag.plan.submission import Runner, Submission
from mr_dag.protocol.dask_keys import key_of
from mr_dag.protocol.planning import Split
from mr_dag.protocol.rewriting import PathSet
from mr_dag.protocol.specs import BranchSpec, JobSpec, OutputSpec, SplitSpec, StageSpec
from mr_dag.protocol.status import JobStatus, Outcome
from mr_dag.shipping import bundle
from mr_dag.shipping.requirements import required
from mr_dag.task.failures import clean
from mr_dag.task.program import PreCommitCheck, Program, StageOutput

if TYPE_CHECKING:
    from mr_dag.local import LocalRunner

MOST_TASKS = 2_000_000


@dataclass(frozen=True)
class Action:
    """All that one job is to make."""

    targets: tuple[Target, ...]
    label: str
    #: That of each target, by its output's name; or none, if the records stay on the cluster.
    destinations: Mapping[str, Destination] = field(default_factory=dict)
    checks: tuple[PreCommitCheck, ...] = ()
    #: Later jobs will read what it makes.
    persists: bool = False
    #: As in ``SetupRequest``.
    consulted: tuple[str, ...] = ()

    @classmethod
    def of(cls, node: Node, output: StageOutput, label: str) -> Action:
        """A job with one target, and no destination."""
        return cls((Target(node, output, label),), label)

    @property
    def nodes(self) -> list[Node]:
        return in_order(*(target.node for target in self.targets))

    def secrets(self, options: Options) -> tuple[str, ...]:
        cache = PathSet("output", (str(options.cache or ""),), options.cache_options)
        found = (
            secret for paths in (*path_sets(self), cache) for secret in secrets.in_paths(paths)
        )
        return tuple({*found, *options.secrets, *secrets.get_registered_secrets()})

    def plan_to_run(self, runner: Runner, options: Options, slots: int | None = None) -> Plan:
        with listed_if_refused(self, runner, options):
            return self.plan(runner, slots, bool(options.cache))

    def plan(self, runner: Runner, slots: int | None = None, cached: bool = False) -> Plan:
        refuse_overlaps(self.destinations)
        plan = compile_plan(self.targets, runner, slots or runner.slots, cached)
        plan.checks += self.checks
        if (tasks := sum(builder.tasks for builder in plan.builders)) > MOST_TASKS:
            raise ValueError(
                f"The job has {tasks:,} tasks, and may have {MOST_TASKS:,}. "
                "Raise split_size, or lower partitions."
            )
        return plan


def submit(
    action: Action,
    runner: Runner,
    options: Options,
    plan: Plan | None = None,
    blocking: bool = False,
) -> JobHandle:
    """Start the job; or attach to it, or resume it, if its id is known.

    ``blocking`` says that the caller will wait for it.
    """
    earlier = runner.status(options.job_id) if options.job_id else None
    plan = plan or action.plan_to_run(runner, options, _earlier_slots(action, options, earlier))
    cache = cache_for(action, plan, options, action.secrets(options))
    if options.on_plan:
        options.on_plan(explained(plan, cache, options.max_bad_records))
    spec = spec_of(action, plan, options, earlier)
    spec = replace(spec, ends_with_caller=blocking and options.job_id is None)
    if earlier and not earlier.done:
        if earlier.fingerprint != spec.fingerprint:
            raise ClusterError(
                f"A job with the id {spec.id!r} is running with other code or input. "
                "Cancel it, or use another id."
            )
        _advance_random_state(plan)
        return JobHandle(runner, spec.id)
    names = names_in(plan) if action.persists or action.destinations else None
    committers = None
    if action.destinations:
        fingerprint = with_named_files(spec.fingerprint, names or ())
        request = SetupRequest(
            spec.id,
            fingerprint,
            spec.epoch,
            plan.files,
            runner,
            plan.slots,
            consulted=action.consulted,
        )
        with listed_if_refused(action, runner, options):
            committers = Committers.set_up(action.destinations, request, options.append_id)
        if outcome := committers.committed:
            _advance_random_state(plan)
            return _committed(runner, spec, earlier, outcome)
        spec = replace(spec, epoch=committers.epoch)
    program = Program(
        tuple(plan.stages),
        plan.slots,
        committers,
        tuple(plan.checks),
        spec.max_bad_records,
        profile=options.profile,
        cache=cache,
        names=names,
        input_digest=plan.input_digest,
        first_task=plan.first_task,
    )
    try:
        if cache:
            from mr_dag.cache.forecast import with_misses_first

            spec = with_misses_first(spec, plan, cache)
        start(spec, program, plan, runner)
    except BaseException:
        # The master may have taken the job before the call was interrupted.
        with suppress(ClusterError):
            if runner.status(spec.id):
                JobHandle(runner, spec.id).cancel()
        if committers and committers.checkpoint is None:
            committers.abort()
        raise
    return JobHandle(runner, spec.id)._keeping(plan)


def described(action: Action, plan: Plan, options: Options) -> str:
    """The plan as ``explain`` gives it."""
    cache = cache_for(action, plan, options, (), runs=False)
    return explained(plan, cache, None)


def start(spec: JobSpec, program: Program, plan: Plan, runner: Runner) -> None:
    seen: set[object] = set()
    splits = tuple(tuple(bundle.dumps(s, seen) for s in stage.splits) for stage in plan.builders)
    names = (name for stage in plan.builders for s in stage.splits for name in s.worker_local)
    worker_local = tuple(dict.fromkeys(names))
    checkpoint = valid_checkpoint(program.committers, runner) if program.committers else None
    imports: tuple[str, ...] = ()
    with tempfile.TemporaryFile() as code:
        if runner.is_local:
            cast("LocalRunner", runner).program = program
        else:
            named: set[str] = set()
            bundle.write(code, program, seen, plan.definitions, named)
            branches = (each for builder in plan.builders for each in builder.flattened())
            imports = required(named, (step.function for each in branches for step in each.steps))
        runner.submit(Submission(spec, b"", splits, worker_local, checkpoint, imports), code)


def _advance_random_state(plan: Plan) -> None:
    """Starting a job draws its seeds. Draw them here too, or the next job would get this one's."""
    bundle.local_settings(plan.stages)


def _earlier_slots(action: Action, options: Options, earlier: JobStatus | None) -> int | None:
    """The size of the cluster that this id was planned for. Only the same splits can be resumed."""
    if earlier:
        return earlier.slots
    for destination in action.destinations.values():
        job_id = (destination.appends and options.append_id) or options.job_id
        if job_id and (slots := destination.earlier_slots(job_id)):
            return slots
    return None


def spec_of(action: Action, plan: Plan, options: Options, earlier: JobStatus | None) -> JobSpec:
    retain = any(isinstance(target.output, MaterializeOutput) for target in action.targets)
    places = {name: clean(each.location()) for name, each in action.destinations.items()}
    outputs = tuple(
        OutputSpec(name, stage, places.get(name, ""))
        for name, stage in zip(places or [""] * len(plan.results), plan.results, strict=True)
    )
    adaptive = adaptations(plan)
    stages = tuple(
        StageSpec(
            clean(stage_name(builder)),
            builder.phase,
            builder.tasks,
            builder.needs,
            tuple(map(_split_spec, builder.splits)),
            durable=number in plan.results and not retain,
            branches=tuple(BranchSpec(each.phase, each.tasks) for each in builder.branches),
            persisted=builder.splits[0].persisted if builder.splits and not options.local else "",
            replica=action.persists and number > plan.results[0],
            rate_limited=any(s.calls.rate for each in builder.flattened() for s in each.steps),
            adaptation=adaptive[number],
        )
        for number, builder in enumerate(plan.builders)
    )
    return JobSpec(
        id=options.job_id or uuid.uuid4().hex[:12],
        epoch=max(time.time_ns() // 1000, earlier.epoch + 1 if earlier else 0),
        name=clean(options.name or action.label),
        fingerprint=_fingerprint(action, plan, options),
        stages=stages,
        commits=bool(action.destinations),
        outputs=outputs,
        retain=retain,
        persist=retain and action.persists,
        backups=options.backups and not options.local,
        max_attempts=options.max_attempts,
        max_bad_records=options.max_bad_records,
        task_memory=options.memory,
        task_timeout=options.seconds("task_timeout") or 0.0,
        locality_wait=options.seconds("locality_wait") or 0.0,
        deadline=options.seconds("deadline"),
        lease=options.seconds("lease"),
        owner=options.owner,
        slots=plan.slots,
        secrets=action.secrets(options),
        replay=tuple(tuple(map(clean, words)) for words in options.replay_command),
    )


def _fingerprint(action: Action, plan: Plan, options: Options) -> str:
    """What must be the same for an id to stand for the same job."""
    if not (action.destinations or action.persists or options.job_id):
        return ""
    inputs = [split.identity or split.data for builder in plan.builders for split in builder.splits]
    counts = [len(builder.splits) for builder in plan.builders]
    try:
        return bundle.fingerprint((plan.stages, counts, action.destinations, action.checks), inputs)
    except UserCodeError:
        if not options.local:
            raise
        # Code that stays here may hold a connection or a lock. It then equals no earlier job's.
        return uuid.uuid4().hex


def _committed(
    runner: Runner, spec: JobSpec, earlier: JobStatus | None, outcome: Outcome
) -> JobHandle:
    if earlier and earlier.state == "succeeded" and earlier.fingerprint == spec.fingerprint:
        status = runner.status(spec.id, attempts=True) or earlier
    else:
        now = time.time()
        identity = spec.id, spec.epoch, spec.name, spec.fingerprint, spec.output
        status = JobStatus(*identity, "succeeded", now, now, now, (), outcome.counters)
        outputs = tuple(output for output in spec.outputs if output.name)
        status = replace(status, outputs=outputs, committed_earlier=True)
    return JobHandle(runner, spec.id, (status, outcome))


def _split_spec(split: Split) -> SplitSpec:
    # Dask moves a future, or computes it again, so only a file is bound to its hosts.
    bound = any(key_of(name) is None for name in split.worker_local)
    return SplitSpec(split.size, tuple(split.hosts), bound, clean(split.label))
