"""Tie a job to the clients that wait for it, so that a killed client leaves nothing behind.

While all of a job's callers are gone, it does not start its commit. Once they have been gone for
its ``caller_grace``, it is cancelled. If it has ended, its records are released.
"""

from mr_dag.master.state import JobState


def join(job: JobState, caller: str, grace: float) -> None:
    job.callers.add(caller)
    job.caller_grace, job.orphaned_at = grace, None


def leave(job: JobState, caller: str, now: float) -> None:
    if caller in job.callers:
        job.callers.remove(caller)
        if not job.callers:
            job.orphaned_at = now


def overdue(job: JobState, now: float) -> bool:
    return job.orphaned_at is not None and now - job.orphaned_at >= job.caller_grace
