"""Run a job to its end from the calling process, and bring its records back if asked."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from mr_dag.api import job_defaults
from mr_dag.api.options import Options
from mr_dag.errors import ClusterError, Error, InputError, MissingColumnError, UserCodeError

if TYPE_CHECKING:
    import pyarrow as pa

    from mr_dag.api.handle import JobHandle
    from mr_dag.api.result import Result
    from mr_dag.api.submit import Action
    from mr_dag.nodes import Node
    from mr_dag.output.formats.parquet.format import ParquetFormat
    from mr_dag.plan.stages import Plan
    from mr_dag.plan.submission import Runner
    from mr_dag.protocol.status import Outcome

logger = logging.getLogger("mr_dag")


def runner_for(client: Any, options: Options) -> Runner:
    """Call this before importing the engine, so that an embedded cluster starts up meanwhile."""
    if "mr_dag.api.submit" in sys.modules:
        return _runner(client, options)
    from mr_dag.cluster.client.importing import collector_paused

    with collector_paused():
        runner = _runner(client, options)
        import mr_dag.api.submit  # noqa: F401
    return runner


def _runner(client: Any, options: Options) -> Runner:
    if options.local:
        from mr_dag.local import LocalRunner

        return LocalRunner()
    from mr_dag.cluster.client.connect import connect

    return connect(client)


def finish(handle: JobHandle, options: Options) -> Result:
    """The job's result. An interrupt cancels the job."""
    try:
        return handle.result(progress=options.progress)
    except BaseException as error:
        # An error with no status is a lost connection, and the job may still be running.
        if not isinstance(error, Error) or (error.status is None and options.job_id is None):
            with suppress(ClusterError):
                handle.cancel()
        raise


class PlanText(str):
    """Text that a notebook or a prompt shows line by line."""

    __repr__ = str.__str__


def explain(action: Action, client: Any, options: Options) -> str:
    from dask.system import CPU_COUNT

    from mr_dag.api.submit import described
    from mr_dag.cluster.client.connect import current_client

    # Without a client the job would run on an embedded cluster, which need not be started for this.
    client = client or current_client()
    with closing(runner_for(client, Options(local=client is None))) as runner:
        plan = action.plan(runner, None if client else CPU_COUNT, bool(options.cache))
        return PlanText(described(action, plan, options))


def collecting(node: Node, limit: int | None = None) -> Action:
    from mr_dag.api.submit import Action
    from mr_dag.operators.source_sink import CollectOutput

    return Action.of(node, CollectOutput(limit), "collect()" if limit is None else f"take({limit})")


def collect(node: Node, client: Any, options: Options, limit: int | None = None) -> list[Any]:
    with closing(runner_for(client, options)) as runner:
        action = collecting(node, limit)
        plan = action.plan_to_run(runner, options)
        if limit is None:
            return _records(action, plan, runner, options)
        if len(plan.builders) == 1:
            with suppress(MissingColumnError):  # The rows of another task may have the column.
                return _first_records(action, plan, runner, options, limit)
        return _records(action, plan, runner, options)[:limit]


def _first_records(
    action: Action, plan: Plan, runner: Runner, options: Options, n: int
) -> list[Any]:
    """Run growing ranges of the tasks of a one-stage plan until there are ``n`` records."""
    from mr_dag.operators.source_sink import CollectOutput

    (builder,) = plan.builders
    records: list[Any] = []
    start, stop = 0, 1
    while len(records) < n and (part := builder.part(start, stop)).tasks:
        partial_plan = replace(plan, builders=[], stages=[], first_task=start)
        partial_plan.close(part, CollectOutput(n - len(records)))
        try:
            records += _records(action, partial_plan, runner, options)
        except (InputError, UserCodeError) as error:
            if not (failed_task := _get_last_failed_task(error)):
                raise
            stop = start + failed_task  # The tasks before it may have enough records.
        else:
            start, stop = stop, 4 * stop + 1
        options = replace(options, job_id=None)  # The next range is another job.
    return records[:n]


def _get_last_failed_task(error: Error) -> int | None:
    attempts = error.status.attempts if error.status else ()
    failures = [(each.end or 0.0, each.task) for each in attempts if each.outcome == "failed"]
    return max(failures)[1] if failures else None


def _records(action: Action, plan: Plan, runner: Runner, options: Options) -> list[Any]:
    from mr_dag.operators.source_sink import collected

    return list(chain.from_iterable(map(collected, _results(action, plan, runner, options))))


def _results(action: Action, plan: Plan, runner: Runner, options: Options) -> Sequence[bytes]:
    """What each of the last tasks has put in its report."""
    with finished(action, plan, runner, options) as (result, outcome):
        job_id = result.job_id
    # The master chooses the number of tasks, so the plan's estimate cannot be used here.
    if len(outcome.results) == sum(output.tasks for output in outcome.outputs):
        return outcome.results
    if options.job_id is None:
        raise ClusterError(f"The cluster no longer has the records of the job {job_id}.")
    # Another caller with this id has taken the records, and the cluster has dropped them.
    return _results(action, plan, runner, replace(options, job_id=None))


def to_arrow(node: Node, client: Any, options: Options, format: ParquetFormat) -> pa.Table:
    with closing(runner_for(client, options)) as runner:
        from mr_dag.api.submit import Action
        from mr_dag.operators.arrow_output import ArrowOutput, collected_table

        action = Action.of(node, ArrowOutput(format=format), "to_arrow()")
        plan = action.plan_to_run(runner, options)
        return collected_table(_results(action, plan, runner, options), plan.columns, format.schema)


def to_bag(node: Node, client: Any, options: Options) -> Any:
    if options.local:
        import dask.bag

        return dask.bag.from_sequence(collect(node, client, options))
    from mr_dag.cluster.client.connect import connect

    runner = connect(client)
    from mr_dag.api.submit import Action
    from mr_dag.operators.materialize import MaterializeOutput

    action = Action.of(node, MaterializeOutput(), "to_bag()")
    try:
        plan = action.plan_to_run(runner, options)
        with finished(action, plan, runner, options) as (result, _):
            return runner.to_bag(result.job_id)
    except BaseException:
        runner.close()  # Only a bag needs the connection to stay open.
        raise


@contextmanager
def finished(
    action: Action, plan: Plan, runner: Runner, options: Options
) -> Iterator[tuple[Result, Outcome]]:
    """Run a job with no destination. Unless it persists, its records go when the block ends."""
    from mr_dag.api.submit import submit

    job_defaults.current().consulted.extend(plan.files)
    handle = submit(action, runner, options, plan, blocking=True)
    kept = False
    try:
        result = finish(handle, options)
        _, outcome = handle._wait_for_success()
        for check in plan.checks:
            check(outcome)
        if result.profile:  # The caller gets records, and no result to find it in.
            print(result.profile, file=sys.stderr)
        if result.skipped:
            first = result.skipped[0].reason
            logger.warning("Bad records skipped: %d. The first: %s", len(result.skipped), first)
        yield result, outcome
        kept = action.persists
    finally:
        if not kept:
            with suppress(ClusterError):
                runner.release(handle.id)
