"""Share a step's ``rate`` among all the attempts that run it, by giving each call a time."""

from mr_dag.master.state import JobState
from mr_dag.protocol.calls import Grant, PermitRequest

#: A grant covers at most so many seconds, which is all that a killed attempt can waste.
_GRANT_SECONDS = 0.05


def grant(job: JobState, request: PermitRequest, now: float) -> Grant:
    """Give the next free times. Time that nobody asked for is lost, so no burst follows a lull."""
    first = max(now, job.next_permit.get(request.step, now))
    count = max(1, min(request.calls, int(request.rate * _GRANT_SECONDS)))
    job.next_permit[request.step] = first + count / request.rate
    return Grant(first - now, count)
