"""Take in the report that ends an attempt, and pick each task's one winner."""

from mr_dag.master import (
    attempts,
    backups,
    exclusion,
    failures,
    lineage,
    locality,
    named_columns,
    persistence,
    skipping,
)
from mr_dag.master.cluster_state import ClusterState
from mr_dag.master.profiles import ProfileTotals
from mr_dag.master.state import AttemptState
from mr_dag.protocol.reports import REUSED, Failure, MapOutput, Report, Success


def attempt_ended(
    cluster: ClusterState, attempt: AttemptState, report: Report, seconds: float
) -> Failure | None:
    """Returns the failure that ends the job, if there is one."""
    attempts.vacate(cluster, attempt)
    # Even a loser's count, since its process may use them in a later task without reading again.
    known = attempt.task.stage.job.side_files
    for path, version in report.side_files.items() if isinstance(report, Success) else ():
        known[path] = version if known.get(path, version) == version else ""
    if attempt.outcome is not None:
        attempt.log = report.log
        return None
    seconds = max(seconds, 0.0)
    attempt.start = max(attempt.start, cluster.now - seconds)
    if failure := persistence.changed_side_file(attempt.task.stage.job):
        report = failure
    if isinstance(report, Success):
        if report.reuse != REUSED:  # Beside it, every task that has to run would be a straggler.
            backups.note_win(attempt, report, seconds)
        return _win(cluster, attempt, report)
    attempts.close(cluster, attempt, "lost" if report.cause == "killed" else "failed")
    return failures.attempt_failed(cluster, attempt, report)


def _win(cluster: ClusterState, attempt: AttemptState, result: Success) -> Failure | None:
    task, worker = attempt.task, attempt.worker
    stage, job = task.stage, task.stage.job
    attempts.close(cluster, attempt, "won")
    attempts.kill_all(cluster, task)
    attempt.input_bytes, attempt.output_bytes = result.input_bytes, result.output_bytes
    attempt.log = result.log
    if result.profile and task.result is None:  # A task that runs again counts once.
        job.profile = job.profile or ProfileTotals()
        job.profile.add(result.profile)
    exclusion.clear_strikes(job, worker)

    changed = task.result is not None and task.result.digest != result.digest
    if changed:
        lineage.invalidate_readers(cluster, task)
    lineage.count(task, result, attempt.locality)
    lineage.publish(task, MapOutput(attempt.id, worker.scratch_id, result.digest))
    task.winner = attempt
    job.unsaved = True
    locality.attract_readers(task, result, worker.host)
    if job.stages[-1].spec.replica and stage is job.result_stages[0]:
        locality.keep_apart(job.stages[-1].tasks[task.index], worker)
    if changed or task.branch.complete:
        lineage.update_runnable(cluster, job)
    return skipping.over_budget(job) or named_columns.find_missing_column(stage)
